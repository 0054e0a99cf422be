"""`tw.random` and dropout. Every draw is seeded, and statistics may be off by five standard deviations."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import tensorweld as tw
from tensorweld.ir.kernel import philox

SIGMAS = 5

# Counter, key and result: the `philox4x32 10` lines of Random123's `tests/kat_vectors`.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1",
]


@pytest.fixture(params=["reference", "cpu"])
def jit(request):
    return lambda function: tw.jit(function, device=request.param)


@pytest.fixture
def key():
    return tw.random.key(2024)


def philox_block(counter, key):
    """In Python's integers, which `philox.block` lets grow past 32 bits."""
    words = philox.block(counter, key, lambda word, factor: divmod(word % 2**32 * factor, 2**32))
    return [word % 2**32 for word in words]


def assert_rate(events, p):
    assert abs(events.mean() - p) <= SIGMAS * math.sqrt(p * (1 - p) / events.size)


def assert_uncorrelated(first, second):
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) <= SIGMAS / math.sqrt(first.size)


def assert_independent_along_every_axis(draws):
    for axis, lag in itertools.product(range(draws.ndim), [1, 2, 3, 4, 8, 16]):
        along = np.moveaxis(draws, axis, 0)
        assert_uncorrelated(along[lag:], along[:-lag])


def assert_evenly_spread(bins, count):
    counts = np.bincount(bins.ravel(), minlength=count)
    chi_square = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    assert len(counts) == count
    assert abs(chi_square - (count - 1)) <= SIGMAS * math.sqrt(2 * (count - 1))


# The generator


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_philox_gives_the_published_answers(line):
    words = [int(word, 16) for word in line.split()]
    assert philox_block(words[:4], words[4:6]) == words[6:]


def test_each_element_is_the_philox_word_at_its_position(jit):
    draw = jit(lambda key, rows, columns: tw.random.uniform(key, (rows, columns)))
    key = [0xA4093822, 0x299F31D0]
    words = np.array([philox_block([block, 0, 0, 0], key) for block in range(200)]).ravel()
    for shape in [(5, 128), (7, 37), (1, 1), (130, 3), (0, 4)]:
        expected = np.float32((words[: math.prod(shape)] >> 8) / 2**24).reshape(shape)
        np.testing.assert_array_equal(draw(np.uint32(key), *shape), expected, strict=True)
    assert draw.compile_count == 1


def test_bits_do_not_depend_on_device_threads_or_fusion(key):
    def draws(key, x):
        uniform = tw.random.uniform(key, x.shape)
        return (
            uniform.T + x.T,
            uniform[::-3, 5:].max(axis=0),
            tw.random.uniform(key, x.shape, np.float64),
            tw.random.randint(key, x.shape, -5, 1000),
            tw.nn.dropout(x + 1, 0.5, tw.random.split(key)[1]),
        )

    x = np.zeros((301, 403), np.float32)
    for options in [{"device": "reference"}, {"threads": 1}, {"threads": 3}]:
        for actual, expected in zip(tw.jit(draws, **options)(key, x), draws(key, x)):
            np.testing.assert_array_equal(actual, expected, strict=True)


# Keys


def test_a_key_is_the_two_halves_of_a_run_time_seed(jit):
    make = jit(tw.random.key)
    for seed, words in [(0, [0, 0]), (7 + (9 << 32), [7, 9]), (-2, [2**32 - 2, 2**32 - 1])]:
        np.testing.assert_array_equal(make(seed), np.uint32(words), strict=True)
        np.testing.assert_array_equal(tw.random.key(np.int64(seed)), words)
    assert make.compile_count == 1
    np.testing.assert_array_equal(tw.random.key(2**64 - 2), tw.random.key(-2))


def test_split_keys_are_distinct_and_do_not_depend_on_their_number(jit, key):
    split = jit(tw.random.split)
    many = split(key, 1000)
    assert len({tuple(each) for each in [key, *many]}) == 1001
    np.testing.assert_array_equal(split(key, 3), many[:3], strict=True)
    assert split.compile_count == 1


def test_keys_are_independent(jit, key):
    draw = jit(lambda key: tw.random.uniform(key, (50_000,)))
    keys = [key, *tw.random.split(key), *map(tw.random.key, [0, 1, 2, 1 << 32])]
    for first, second in itertools.combinations(map(draw, keys), 2):
        assert_uncorrelated(first, second)


# Distributions


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
def test_uniform(jit, key, dtype):
    draws = jit(lambda key: tw.random.uniform(key, (40, 50, 64), dtype))(key)
    assert draws.dtype == dtype
    assert_evenly_spread((draws.astype(float) * 128).astype(int), 128)
    assert_independent_along_every_axis(draws.astype(float))


def test_uniform_never_reaches_its_run_time_upper_bound(jit, key):
    draw = jit(lambda key, low, high: tw.random.uniform(key, 20_000, minval=low, maxval=high))
    assert_evenly_spread(np.floor(draw(key, -3.0, 5.0)).astype(int) + 3, 8)
    assert set(draw(key, 2.0**24, 2.0**24 + 4).tolist()) == {2**24, 2**24 + 2}
    assert draw.compile_count == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_normal(jit, key, dtype):
    draws = jit(lambda key: tw.random.normal(key, (400, 500), dtype))(key)
    assert draws.dtype == dtype
    for bound in [-3, -2, -1, -0.25, 0, 0.25, 1, 2, 3]:
        assert_rate(draws < bound, math.erfc(-bound / math.sqrt(2)) / 2)
    assert_independent_along_every_axis(draws.astype(float))


def test_bernoulli_with_a_probability_per_column(jit, key):
    p = np.float32([0, 0.01, 0.5, 0.9, 1])
    draw = jit(lambda key, p: tw.random.bernoulli(key, p, (30_000, 5)))
    for column, rate in zip(draw(key, p).T, p):
        assert_rate(column, rate)
    assert tw.random.bernoulli(key, p).shape == p.shape
    with pytest.raises(tw.ArgumentError, match="probability from 0 to 1, got more than 1"):
        draw(key, p * 2)


def test_randint_with_run_time_bounds(jit, key):
    draw = jit(lambda key, low, high: tw.random.randint(key, (300, 200), low, high))
    assert_evenly_spread(draw(key, -3, 34) + 3, 37)
    assert_independent_along_every_axis(draw(key, 0, 1000))
    assert_evenly_spread((draw(key, 1 - 2**63, 2**63 - 1) >> 58) + 32, 64)
    assert (draw(key, 5, 6) == 5).all()
    with pytest.raises(tw.ArgumentError, match="minval < maxval"):
        draw(key, 4, 4)
    assert draw.compile_count == 1


def test_randint_covers_its_dtype_and_no_more(jit, key):
    draw = jit(lambda key, high: tw.random.randint(key, 50_000, 0, high, np.uint8))
    assert draw(key, 256).dtype == np.uint8
    assert_evenly_spread(draw(key, 256), 256)
    with pytest.raises(tw.ArgumentError, match="beyond what its dtype holds"):
        draw(key, 257)


# Dropout


def nonzero_values(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(dtype)


@pytest.mark.parametrize("as_argument", [float, np.float32, np.array], ids=["float", "scalar", "array"])
def test_dropout_in_every_mode_with_a_run_time_p(jit, key, as_argument):
    x = nonzero_values(200, 300)
    drop = jit(
        lambda x, p, key: [
            tw.nn.dropout(x, p, key, training=training, mode=mode)
            for training in (True, False)
            for mode in ("upscale_in_train", "downscale_in_infer")
        ]
    )
    for p in [0.1, 0.75, 0.0, 1.0]:
        upscaled, plain, unchanged, downscaled = results = drop(x, as_argument(p), key)
        assert {result.dtype for result in results} == {x.dtype}
        is_kept = plain != 0
        assert_rate(is_kept, 1 - p)
        np.testing.assert_array_equal(plain, x * is_kept)
        np.testing.assert_allclose(upscaled, plain / (1 - p or 1), rtol=3e-7)
        np.testing.assert_array_equal(unchanged, x)
        np.testing.assert_allclose(downscaled, x * (1 - p), rtol=3e-7)
    assert drop.compile_count == 1


@pytest.mark.parametrize("training", [True, False])
def test_a_bad_run_time_p_raises_without_a_retrace(jit, key, training):
    x = nonzero_values(4, 40)
    drop = jit(lambda x, p, key: tw.nn.dropout(x, p, key, training=training))
    drop(x, 0.5, key)
    for p, problem in [(-1e-60, "a negative number"), (1 + 1e-12, "more than 1"), (math.nan, "NaN")]:
        with pytest.raises(tw.ArgumentError, match=rf"test_random.py:\d+: .* from 0 to 1, got {problem}"):
            drop(x, p, key)
    np.testing.assert_array_equal(drop(x, 0.0, key), x)
    assert drop.compile_count == 1


def test_constant_p_of_0_and_1_and_dropped_nans(jit, key):
    x = np.full(1000, np.nan, np.float32)
    none, half, everything = jit(lambda x, key: [tw.nn.dropout(x, p, key) for p in (0, 0.5, 1)])(x, key)
    assert np.isnan(none).all()
    np.testing.assert_array_equal(half == 0, tw.random.bernoulli(key, 0.5, 1000))
    np.testing.assert_array_equal(everything, np.zeros_like(x))


def test_masks_are_independent_along_every_axis_also_after_transposes(jit, key):
    x = nonzero_values(48, 48, 48)
    before, after = jit(lambda x, key: (tw.nn.dropout(x.transpose(2, 0, 1), 0.3, key), tw.nn.dropout(x, 0.3, key).T))(
        x, key
    )
    for is_kept in (before != 0, after != 0):
        assert_rate(is_kept, 0.7)
        assert_independent_along_every_axis(is_kept)
    np.testing.assert_array_equal(before != 0, after.T != 0)  # Positions are logical, not in memory.


@pytest.mark.parametrize(
    ("axis", "mask_shape"), [(0, (50, 1, 1)), (-1, (1, 1, 70)), ([2, 0], (50, 1, 70)), ((), (1, 1, 1))]
)
def test_the_mask_varies_only_along_axis(jit, key, axis, mask_shape):
    x = nonzero_values(50, 6, 70)
    result = jit(lambda x, key: tw.nn.dropout(x, 0.5, key, axis=axis))(x, key)
    np.testing.assert_array_equal(result, 2 * x * (tw.random.uniform(key, mask_shape) >= 0.5))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.complex64])
def test_every_dtype_has_the_same_mask(jit, key, dtype):
    x = nonzero_values(500, dtype=dtype)
    expected = np.where(tw.random.uniform(key, 500) >= 0.75, x + x + (x + x), 0).astype(dtype)
    np.testing.assert_array_equal(jit(tw.nn.dropout)(x, 0.75, key), expected, strict=True)


def test_dropout_before_a_layer_norm_sees_one_mask(jit, key):
    def block(x, residual, p, key):
        return tw.nn.layer_norm(tw.nn.dropout(x, p, key) + residual)

    x, residual = nonzero_values(2, 33, 770)
    np.testing.assert_allclose(jit(block)(x, residual, 0.1, key), block(x, residual, 0.1, key), atol=3e-6)


@pytest.mark.parametrize("p", [0.1, np.array(0.1, np.float32)], ids=["float", "array"])
@pytest.mark.parametrize("training", [True, False])
def test_dropout_residual_and_layer_norm_are_one_kernel_with_no_mask_in_memory(key, p, training):
    @tw.jit
    def block(x, residual, weight, p, key):
        return tw.nn.layer_norm(tw.nn.dropout(x, p, key, training=training) + residual, weight)

    x, residual = nonzero_values(2, 64, 768)
    (kernel,) = block.explain(x, residual, x[0], p, key).kernels
    assert len(kernel.writes) == 1


# Errors

X = nonzero_values(3, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda key: tw.random.key(1.5), tw.DTypeError, "integer seed, got float64"),
        (lambda key: tw.random.key([1, 2]), tw.ShapeError, r"one seed, got shape \(2,\)"),
        (lambda key: tw.random.key(2**64), OverflowError, "fits no integer dtype"),
        (lambda key: tw.random.uniform(0, 3), tw.DTypeError, "expected a key from tw.random.key"),
        (lambda key: tw.random.normal(tw.random.split(key), 3), tw.ShapeError, r"one key.*\(2, 2\)"),
        (lambda key: tw.random.uniform(key, (2, -1)), tw.ShapeError, "must not be negative"),
        (lambda key: tw.random.uniform(key, 3, int), tw.DTypeError, "floating-point dtype, got int64"),
        (lambda key: tw.random.randint(key, 3, 0, 5, float), tw.DTypeError, "integer dtype, got float64"),
        (lambda key: tw.random.randint(key, 3, 0, 2.5), tw.DTypeError, "integer bounds.*float64"),
        (lambda key: tw.random.randint(key, 3, 0, [4, 5]), tw.ShapeError, r"\(2,\) to \(3,\)"),
        (lambda key: tw.nn.dropout(X, 1.5, key), tw.ArgumentError, "from 0 to 1, got 1.5"),
        (lambda key: tw.nn.dropout(X, math.nan, key, training=False), tw.ArgumentError, "got nan"),
        (lambda key: tw.nn.dropout(X, X / 2, key), tw.ShapeError, r"one probability, got shape \(3, 4\)"),
        (lambda key: tw.nn.dropout(X, 0.5, None), tw.ArgumentError, "needs a key"),
        (lambda key: tw.nn.dropout(X, 0.5, key, mode="up"), tw.ArgumentError, "upscale_in_train.*got 'up'"),
        (lambda key: tw.nn.dropout(X, 0.5, key, axis=2), tw.ShapeError, "axis 2 is out of range"),
        (lambda key: tw.nn.dropout(X.astype(int), 0.5, key), tw.DTypeError, "got int64"),
    ],
)
def test_errors(key, call, error, message):
    with pytest.raises(error, match=message):
        call(key)
