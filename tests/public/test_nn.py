"""`tw.nn` against float64 formulas. Dropout is with the random numbers, in `test_random.py`."""

import math

import ml_dtypes
import numpy as np
import pytest

import tensorweld as tw

erfc = np.vectorize(math.erfc, otypes=[float])


@pytest.fixture(params=["reference", "cpu"])
def jit(request):
    return lambda function: tw.jit(function, device=request.param)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_close(actual, expected, dtype=np.float32, ulps=8):
    """Within `ulps` of the float64 result, or of 1 if that is smaller."""
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    allowed = ulps * float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(actual.astype(float), expected, rtol=allowed, atol=allowed, equal_nan=False)


def log_softmax(x, axis=-1):
    shifted = x.astype(float) - x.astype(float).max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def rms_norm(x, eps=1e-6, axis=-1):
    return x / np.sqrt((x.astype(float) ** 2).mean(axis, keepdims=True) + eps)


def layer_norm(x, eps=1e-5, axis=-1):
    return rms_norm(x - x.astype(float).mean(axis, keepdims=True), eps, axis)


def attention(query, key, value, bias=0.0, scale=None):
    query, key, value = (each.astype(float) for each in (query, key, value))
    scores = query @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5) + bias
    is_blind = np.isneginf(scores).all(-1, keepdims=True)
    return np.where(is_blind, 0, np.exp(log_softmax(np.where(is_blind, 0, scores))) @ value)


def as_bias(mask):
    return np.where(mask, 0, -np.inf)


# Activations

ACTIVATIONS = [
    (tw.nn.relu, lambda x: np.maximum(x, 0)),
    (tw.nn.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
    (tw.nn.silu, lambda x: x * (1 + np.tanh(x / 2)) / 2),
    (tw.nn.softsign, lambda x: x / (1 + abs(x))),
    (tw.nn.gelu, lambda x: x * erfc(-x / math.sqrt(2)) / 2),
    (
        lambda x: tw.nn.gelu(x, approximate="tanh"),
        lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    ),
]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_activations(jit, dtype):
    x = np.concatenate([np.linspace(-12, 12, 1001), [0, -100, 100, -6e4, 6e4]]).astype(dtype)
    results = jit(lambda x: [activation(x) for activation, _ in ACTIVATIONS])(x)
    for result, (_, formula) in zip(results, ACTIVATIONS):
        assert_close(result, formula(x.astype(float)), dtype)


def test_integers_become_floats_as_in_numpy_except_in_relu():
    x = np.arange(-3, 4)
    assert_close(tw.nn.softmax(x), np.exp(log_softmax(x)), np.float64)
    assert tw.nn.sigmoid(x.astype(np.int16)).dtype == np.exp(x.astype(np.int16)).dtype
    np.testing.assert_array_equal(tw.nn.relu(x), np.maximum(x, 0), strict=True)


# Softmax


@pytest.mark.parametrize("axis", [-1, 0, (0, 2), None])
def test_softmax_along_any_axes(jit, axis):
    x = normal(3, 5, 37) * 3
    probabilities, logs = jit(lambda x: (tw.nn.softmax(x, axis), tw.nn.log_softmax(x, axis)))(x)
    assert_close(probabilities, np.exp(log_softmax(x, axis)))
    assert_close(logs, log_softmax(x, axis))


def test_softmax_compiles_once_for_all_sizes(jit):
    softmax = jit(tw.nn.softmax)
    for shape in [(4, 100), (1, 1), (3, 17), (0, 5), (2, 5000)]:
        assert_close(softmax(normal(*shape)), np.exp(log_softmax(normal(*shape))))
    assert softmax(normal(3, 0)).shape == (3, 0)
    assert softmax.compile_count == 1


def test_softmax_stays_finite_for_huge_and_masked_logits(jit):
    x = normal(6, 300)
    x[0] *= 1e30
    x[1] += 1e4
    x[2, :280] = -np.inf
    x[3, 1:] = -np.inf
    x[4] = np.finfo(np.float32).min
    x[5] -= 1e4
    probabilities, logs = jit(lambda x: (tw.nn.softmax(x), tw.nn.log_softmax(x)))(x)
    assert_close(probabilities, np.exp(log_softmax(x)))
    assert_close(logs, log_softmax(x))
    assert not probabilities[2, :280].any()


def test_a_nan_spoils_only_its_own_row(jit):
    x = normal(3, 40)
    x[1, 33] = np.nan
    np.testing.assert_array_equal(np.isnan(jit(tw.nn.softmax)(x)).sum(axis=1), [0, 40, 0])


# Norms


def test_norms_with_weights_at_many_sizes(jit):
    both = jit(lambda x, w, b, eps: (tw.nn.layer_norm(x, w, b, eps), tw.nn.rms_norm(x, w, eps)))
    for rows, width, eps in [(5, 768, 1e-5), (1, 1, 1e-5), (3, 17, 0.5), (0, 8, 1e-5)]:
        x, w, b = normal(rows, width), normal(width, seed=1), normal(width, seed=2)
        centred, scaled = both(x, w, b, eps)
        assert_close(centred, layer_norm(x, eps) * w + b)
        assert_close(scaled, rms_norm(x, eps) * w)
    assert both.compile_count == 1


def test_norms_over_several_axes(jit):
    x = normal(3, 4, 9)
    centred, scaled = jit(lambda x: (tw.nn.layer_norm(x, axis=(1, 2)), tw.nn.rms_norm(x, axis=0)))(x)
    assert_close(centred, layer_norm(x, axis=(1, 2)))
    assert_close(scaled, rms_norm(x, axis=0))


def test_layer_norm_of_large_means_and_constant_rows(jit):
    x = normal(3, 1000) + np.float32([[1e4], [-1e4], [0]])
    x[2] = 7
    # The mean itself is rounded, by a few times float32's spacing at 1e4.
    np.testing.assert_allclose(jit(tw.nn.layer_norm)(x), layer_norm(x), atol=4 * np.spacing(np.float32(1e4)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_rounded_once(jit, dtype):
    # The squares of these overflow float16, and the default epsilons are subnormal in it.
    x, w, b = (normal(7, 130) * 300).astype(dtype), normal(130, dtype=dtype), normal(130, dtype=dtype, seed=1)
    results = jit(
        lambda x, w, b: (
            tw.nn.layer_norm(x, w, b),
            tw.nn.rms_norm(x, w),
            tw.nn.log_softmax(x),
            tw.nn.attention(w[None], x, x, scale=1e-4),
        )
    )(x, w, b)
    x, w, b = (each.astype(float) for each in (x, w, b))
    expected = [layer_norm(x) * w + b, rms_norm(x) * w, log_softmax(x), attention(w[None], x, x, scale=1e-4)]
    for result, exact in zip(results, expected):
        assert_close(result, exact, dtype, ulps=0.6)


def test_weights_promote_with_the_input():
    assert tw.nn.layer_norm(normal(2, 4, dtype=np.float16), normal(4)).dtype == np.float32
    assert tw.nn.rms_norm(normal(2, 4), 2.0, eps=np.float64(0.1)).dtype == np.float32


# Attention

KEY_COUNTS = [1, 5, 17, 130, 300, 600]


def heads(queries, keys):
    return normal(2, 3, queries, 24), normal(2, 3, keys, 24, seed=1), normal(2, 3, keys, 20, seed=2)


def test_attention_around_block_edges(jit):
    attend = jit(tw.nn.attention)
    for queries, keys in [*zip([33, 1, 17, 130, 5, 70], KEY_COUNTS), (0, 5)]:
        assert_close(attend(*heads(queries, keys)), attention(*heads(queries, keys)), ulps=16)
    np.testing.assert_array_equal(attend(*heads(4, 0)), np.zeros((2, 3, 4, 20)))
    assert attend.compile_count == 1


@pytest.mark.parametrize("kind", ["bool", "float"])
def test_masked_stretches_and_fully_masked_rows(jit, kind):
    attend = jit(tw.nn.attention)
    for keys in KEY_COUNTS:
        mask = normal(2, 1, 9, keys) > -1
        mask[0, 0, 0] = False
        mask[0, 0, 1] = np.arange(keys) == keys - 1
        mask[1, 0, 2] = np.arange(keys) == 0
        result = attend(*heads(9, keys), mask if kind == "bool" else as_bias(mask).astype(np.float32))
        assert_close(result, attention(*heads(9, keys), as_bias(mask)), ulps=16)
        assert not result[0, :, 0].any()


def test_causal_attention_with_a_bias_and_a_run_time_scale(jit):
    attend = jit(lambda q, k, v, bias, scale: tw.nn.attention(q, k, v, bias, scale=scale, causal=True))
    for queries, keys, scale in [(17, 17, 0.2), (300, 300, 0.1), (5, 130, 0.3), (130, 5, 0.2)]:
        bias = normal(queries, keys)
        expected = attention(*heads(queries, keys), bias + as_bias(np.tri(queries, keys)), scale)
        assert_close(attend(*heads(queries, keys), bias, scale), expected, ulps=16)
    assert attend.compile_count == 1


def test_attention_with_huge_scores(jit):
    query, key, value = heads(7, 300)
    query, key = np.rint(query * 50), np.rint(key * 50)  # Whole numbers, so that the scores are exact.
    result = jit(lambda q, k, v: tw.nn.attention(q, k, v, scale=1.0))(query, key, value)
    assert_close(result, attention(query, key, value, scale=1.0))


def test_heads_can_share_keys_and_values(jit):
    query, key, value = (each.astype(np.float64) for each in heads(6, 17))
    result = jit(tw.nn.attention)(query, key[:, :1], value[0, 0])
    assert_close(result, attention(query, key[:, :1], value[0, 0]), np.float64, ulps=16)


# Embedding


def test_embedding_looks_up_rows_and_checks_ids(jit):
    table, ids = normal(10, 19), np.int32([[0, 9, 3], [3, 3, 1]])
    lookup = jit(lambda table, ids: tw.nn.embedding(table, ids, sparse=True))
    for bad in (10, -1):
        with pytest.raises(tw.IndexingError, match=rf"test_nn.py:\d+: index {bad} is out of range.* 10"):
            lookup(table, np.where(ids == 9, bad, ids))
    np.testing.assert_array_equal(lookup(table, ids), table[ids], strict=True)


@pytest.mark.parametrize("padding_idx", [3, -7])
def test_padding_gives_zeros(jit, padding_idx):
    table, ids = normal(10, 19), np.array([0, 3, 9, 3])
    table[3] = np.nan
    result = jit(lambda table, ids: tw.nn.embedding(table, ids, padding_idx=padding_idx))(table, ids)
    np.testing.assert_array_equal(result, np.nan_to_num(table)[ids], strict=True)


# Errors

X = normal(3, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tw.nn.softmax(X, 2), tw.ShapeError, "axis 2 is out of range for rank 2"),
        (lambda: tw.nn.softmax(X * 1j), tw.DTypeError, "softmax does not take complex64"),
        (lambda: tw.nn.gelu(X, approximate="fast"), tw.ArgumentError, "'none' or 'tanh', got 'fast'"),
        (lambda: tw.nn.layer_norm(X, normal(3)), tw.ShapeError, r"\(3,\) to \(3, 4\)"),
        (lambda: tw.nn.rms_norm(X, eps=normal(4)), tw.ShapeError, "scalar epsilon"),
        (lambda: tw.nn.attention(X, X.T, X.T), tw.ShapeError, r"one width, got shapes \(3, 4\) and \(4, 3\)"),
        (lambda: tw.nn.attention(X, X, X.T), tw.ShapeError, "as many keys as values"),
        (lambda: tw.nn.attention(X[0], X, X), tw.ShapeError, "ranks of 2 or more"),
        (lambda: tw.nn.attention(X, X, X, np.ones((3, 3), int)), tw.DTypeError, "bool mask.*got int64"),
        (lambda: tw.nn.attention(X, X, X, X > 0), tw.ShapeError, r"\(3, 4\) to \(3, 3\)"),
        (lambda: tw.nn.embedding(X, X), tw.DTypeError, "integer indices, got float32"),
        (lambda: tw.nn.embedding(X, [0], padding_idx=3), tw.IndexingError, "index 3 is out of range"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
