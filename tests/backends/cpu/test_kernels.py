"""The tuned kernels and each schedule variant, around their block sizes, with every buffer fenced."""

import itertools

import numpy as np
import pytest
from backends.cpu import fenced

import tensorweld as tw

generator = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def fence(monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    yield
    assert not fenced.overruns


def whole_numbers(*shape, dtype=np.float32):
    """Sums of their products are exact, so any slip in the blocking shows."""
    return fenced.fenced_copy(generator.integers(-4, 5, shape).astype(dtype))


def assert_matches(function, compiled, *arguments, tolerance=0):
    expected = function(*arguments)
    np.testing.assert_allclose(compiled(*arguments), expected, rtol=tolerance, atol=tolerance, strict=True)


MATMUL_SIZES = [
    *itertools.product((0, 1, 2, 3, 7, 13), (0, 1, 5), (0, 1, 17, 70)),
    *((rows, 515, 131) for rows in (1, 2, 4, 5, 6, 8, 9, 17)),
    (301, 1100, 2),
    (600, 67, 530),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matmul_in_every_layout(instruction_set, dtype):
    def products(a, a_transposed, b, b_transposed):
        return np.stack([a @ b + 1, a_transposed.T @ b, a @ b_transposed.T, (b_transposed @ a_transposed).T])

    compiled = tw.jit(products, threads=3)
    for rows, depth, columns in MATMUL_SIZES:
        shapes = (rows, depth), (depth, rows), (depth, columns), (columns, depth)
        assert_matches(products, compiled, *(whole_numbers(*shape, dtype=dtype) for shape in shapes))
    assert compiled.compile_count == 1


def test_matmul_copies_rows_that_would_crowd_the_cache(instruction_set):
    compiled = tw.jit(np.matmul, threads=1)
    for rows, depth in [(301, 512), (7, 1024)]:
        assert_matches(np.matmul, compiled, whole_numbers(rows, depth), whole_numbers(depth, 531))


def test_matmul_with_packed_weights(instruction_set):
    weights, other = tw.constant([whole_numbers(900, 277), whole_numbers(277, 900)])

    def products(x, bias):
        return np.maximum(x @ weights + bias, 0) + x @ tw.permute_dims(tw.asarray(other), (1, 0))

    compiled = tw.jit(products, threads=3)
    for batch, rows in [(1, 0), (1, 1), (1, 2), (3, 1), (1, 7), (2, 8), (5, 67)]:
        assert_matches(products, compiled, whole_numbers(batch, rows, 900), whole_numbers(rows, 277))
    # Another layout compiles again, from weights that only their packed copy still holds.
    assert_matches(products, compiled, whole_numbers(900, 9, 2).T, whole_numbers(9, 277))


def test_attention_across_blocks(instruction_set):
    def attention(q, k, v, bias):
        scores = q @ k.swapaxes(-1, -2) / 20 + bias
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v

    compiled = tw.jit(attention, threads=3)
    for queries, keys, depth, width in [
        (1, 1, 1, 1),
        (0, 3, 2, 2),
        (7, 17, 5, 3),
        (1, 700, 32, 33),
        (520, 1100, 9, 40),
    ]:
        bias = whole_numbers(queries, keys) + np.linspace(0, 9, keys, dtype=np.float32)  # Later blocks rescale.
        bias[::2, : keys // 2] = -np.inf
        arguments = whole_numbers(2, queries, depth), whole_numbers(2, keys, depth), whole_numbers(2, keys, width)
        assert_matches(attention, compiled, *arguments, bias, tolerance=2e-5)
    assert [kernel.kind for kernel in compiled.explain().kernels] == ["attention"]


def test_attention_over_the_start_of_a_cache_stores_no_scores():
    def attention(q, keys, values, count):
        weights = np.exp(q @ keys[:, :count].mT - 9)
        return weights / weights.sum(-1, keepdims=True) @ values[:, :count]

    compiled = tw.jit(lambda q, keys, values, count: tw.nn.attention(q, keys[:, :count], values[:, :count], scale=1))
    assert_matches(attention, compiled, *(whole_numbers(2, n, 4) for n in (5, 20, 30)), 11, tolerance=2e-5)
    assert [kernel.kind for kernel in compiled.explain().kernels] == ["attention"]


SHAPES = [(5, 9), (4000, 1), (4001, 3), (3001, 7), (2, 300_001), (300_001, 9), (131, 1031)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.max(1, keepdims=True) * x.sum(1, keepdims=True),
        lambda x: x - x.min(0) + x.sum(0),
        lambda x: x * x[0] + x.sum() + x.argmax(1)[:, None].astype(x.dtype),
        lambda x: x.T + 1,
    ],
    ids=["rows", "columns", "mixed", "transposed"],
)
def test_schedule_variants_do_not_count_as_compiles(instruction_set, function):
    compiled = tw.jit(function, threads=3)
    for shape in SHAPES:
        assert_matches(function, compiled, whole_numbers(*shape))
    assert compiled.compile_count == 1


def test_a_row_value_without_a_home_gets_scratch(instruction_set):
    def entropy(x, axis):
        weights = np.exp(x / 4)
        return (weights / weights.sum(axis, keepdims=True) * x).sum(axis)

    for axis in (0, 1):
        compiled = tw.jit(entropy, threads=3)
        for shape in SHAPES:
            x = whole_numbers(*shape)
            np.testing.assert_allclose(compiled(x, axis), entropy(x.astype(np.float64), axis), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("axis", [None, 0])
def test_long_float32_sums_stay_accurate(axis):
    x = np.full((3_000_000, 8), 0.1, np.float32)
    total = tw.jit(lambda x: x.sum(axis))(x)
    np.testing.assert_allclose(total, x.sum(axis, np.float64), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64"])
def test_argsort_is_stable_at_any_length(dtype):
    compiled = tw.jit(lambda x: np.argsort(x, kind="stable"), threads=3)
    for shape in [(2, 0), (3, 1), (3, 95), (3, 96), (40, 1000), (1, 70_000)]:
        # Random bits give NaNs and both ends of the range, and picking among them gives ties.
        pool = np.frombuffer(generator.bytes(4096), "uint8" if dtype == "bool" else dtype).astype(dtype)
        x = generator.choice(np.concatenate([pool, np.array([0.0, -0.0] * 20).astype(dtype)]), shape)
        for rows in (x, np.zeros_like(x), (x > 0).astype(dtype)):
            np.testing.assert_array_equal(compiled(fenced.fenced_copy(rows)), np.argsort(rows, kind="stable"))


def test_results_do_not_depend_on_the_thread_count():
    x, image, weights, dense, depthwise = (
        generator.standard_normal(shape, np.float32)
        for shape in [(700, 900), (2, 3, 70, 90), (900, 300), (32, 3, 3, 3), (32, 1, 5, 5)]
    )
    weights, dense, depthwise = tw.constant([weights, dense, depthwise])

    def kernels(x, image):
        features = tw.nn.conv(tw.nn.conv(image, dense), depthwise, padding=2, groups=32)
        return (
            x.sum(),
            x.sum(0),
            tw.nn.softmax(x) @ x.T,
            x @ weights,
            x @ x.T,
            tw.nn.conv(features, np.ones((4, 32, 1, 1), np.float32)),
        )

    results = [tw.jit(kernels, threads=count)(x, image) for count in (1, 2, 7, 64)]
    for other in results[1:]:
        for got, wanted in zip(other, results[0]):
            np.testing.assert_array_equal(got, wanted)


def test_a_failed_run_frees_what_it_allocated():
    compiled = tw.jit(lambda x, ids: np.cumsum(np.exp(x))[ids])
    before = fenced.live_block_count()
    with pytest.raises(tw.IndexingError):
        compiled(whole_numbers(9), np.array([9]))
    assert fenced.live_block_count() == before
