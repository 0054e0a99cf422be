"""Each way of laying a kernel onto a GPU, at the sizes where one gives way to the next, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tensorweld as tw
from tensorweld.backends.cuda.operations import GridLaunch
from tensorweld.backends.cuda.runtime.device import Device

generator = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return generator.standard_normal(shape).astype(dtype)


def softmax(x, axis=-1):
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@pytest.fixture
def schedules(monkeypatch):
    """Those of the launches that the test makes."""
    seen, command = [], Device.command

    def record(self, operation, *rest, **options):
        seen.extend([operation.schedule] if isinstance(operation, GridLaunch) else [])
        return command(self, operation, *rest, **options)

    monkeypatch.setattr(Device, "command", record)
    return seen


@pytest.mark.parametrize(
    ("length", "team"), [(1, 1), (3, 1), (8, 1), (37, 8), (128, 8), (771, 128), (4096, 256), (20_004, 512)]
)
def test_rows_get_a_team_by_their_length(length, team, gpu, schedules):
    x = floats(5, length) * 4
    np.testing.assert_allclose(tw.jit(softmax, device=gpu)(x), softmax(x.astype(np.float64)), rtol=2e-5)
    assert [each.team for each in schedules] == [team]


def test_new_sizes_do_not_compile_the_function_again(gpu):
    function = tw.jit(lambda x: x - x.sum(-1, keepdims=True), device=gpu)
    for shape in [(4, 64), (0, 5), (5, 0), (1, 1), (3, 700)]:
        x = generator.integers(-9, 9, shape)
        np.testing.assert_array_equal(function(x), x - x.sum(-1, keepdims=True))
    assert function.compile_count == 1


@pytest.mark.parametrize("shape", [(20, 300), (300, 20), (301, 3), (70, 133), (2100, 8), (3, 50, 12)], ids=str)
def test_reductions_down_columns(shape, gpu, schedules):
    def function(x):
        return softmax(x, -2), np.argmax(x, -2), np.any(x > 2, -2)

    x = floats(*shape)
    for got, wanted in zip(tw.jit(function, device=gpu)(x), function(x.astype(np.float64))):
        np.testing.assert_allclose(got, wanted, rtol=2e-5)
    assert any(each.is_across for each in schedules)


def test_a_long_sum_takes_two_stages_and_stays_accurate(gpu, schedules):
    x = np.full(400_001, 0.1, np.float32)
    np.testing.assert_allclose(tw.jit(np.sum, device=gpu)(x), x.sum(dtype=np.float64), rtol=3e-7)
    assert len(schedules) == 2


def test_few_long_rows_are_split_between_blocks(gpu, schedules):
    x = floats(2, 70_001)
    np.testing.assert_allclose(tw.jit(softmax, device=gpu)(x), softmax(x.astype(np.float64)), rtol=2e-5)
    assert len(schedules) == 5


def test_columns_that_fill_one_vector(gpu):
    x = generator.integers(-9, 9, (300, 4)).astype(np.float32)
    np.testing.assert_array_equal(tw.jit(lambda x: x.sum(0), device=gpu)(x), x.sum(0))


def test_a_split_row_whose_parts_are_neighbours_in_memory(gpu):
    x = generator.integers(-9, 9, (64, 64, 64)).astype(np.float32)[:63, :63, :63].T
    assert tw.jit(np.sum, device=gpu)(x) == x.sum()


def test_a_split_concatenation_with_several_results(gpu):
    def function(x):
        padded = np.pad(x, 1)
        return padded * 2 + 1, padded - 3

    x = floats(100_001)
    np.testing.assert_array_equal(tw.jit(function, device=gpu)(x), function(x))


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(2, 64, 128), (1, 67, 131), (3, 9, 200)], ids=str)
def test_transposes_go_through_shared_memory(shape, dtype, gpu, schedules):
    x = generator.integers(-50, 50, shape).astype(dtype)
    y = np.ascontiguousarray(x.mT[::-1])
    np.testing.assert_array_equal(tw.jit(lambda x, y: x + y.mT, device=gpu)(x, y), x + y.mT)
    assert schedules[0].has_shared_scratch


@pytest.mark.parametrize(("dtype", "lanes"), [(np.float32, 4), (ml_dtypes.bfloat16, 8), (np.complex64, 2)])
def test_elementwise_kernels_move_sixteen_bytes_at_once(dtype, lanes, gpu, schedules):
    x, y = floats(6, 40, dtype=dtype), floats(40, dtype=dtype)
    np.testing.assert_array_equal(tw.jit(np.subtract, device=gpu)(x, y), x - y)
    assert schedules[0].lanes == lanes
    assert len({buffer for buffer, _ in schedules[0].aligned}) == 3


def test_an_odd_length_leaves_only_its_tail_without_vectors(gpu, schedules):
    x = floats(2**20 + 3)
    np.testing.assert_array_equal(tw.jit(np.negative, device=gpu)(x), -x)
    assert [each.lanes for each in schedules] == [4, 1]


@pytest.mark.parametrize("view", [np.s_[:, 1:33], np.s_[::-1, :32], np.s_[:, ::-1], np.s_[:, ::2]], ids=str)
def test_rows_that_are_not_aligned(view, gpu):
    x = floats(9, 66)
    np.testing.assert_array_equal(tw.jit(lambda x: x[view] * 2, device=gpu)(x), x[view] * 2)
    np.testing.assert_array_equal(tw.jit(lambda x: x * 2, device=gpu)(x[view]), x[view] * 2)


def test_a_row_that_is_read_in_another_order(gpu):
    def function(x):
        weights = softmax(x)
        return weights + np.flip(weights, -1)

    compiled = tw.jit(function, device=gpu)
    for length in (6, 600, 13_000):  # The last is too long for shared memory.
        x = floats(3, length)
        np.testing.assert_allclose(compiled(x), function(x.astype(np.float64)), rtol=2e-5)


@pytest.mark.parametrize(("shape", "axis"), [((4, 5), 1), ((3, 1000), 1), ((9001,), 0), ((700, 6), 0)], ids=str)
def test_scans(shape, axis, gpu):
    def function(x):
        return np.cumsum(x, axis), np.maximum.accumulate(x, axis), *np.nonzero(x > 900)

    x = generator.integers(-1000, 1000, shape)
    for got, wanted in zip(tw.jit(function, device=gpu)(x), function(x), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (2, 1), (40, 7), (3, 100), (2, 1024), (4500,)], ids=str)
def test_sorting_is_stable(shape, gpu):
    x = generator.choice(np.float32([-np.inf, -1, -0.0, 0, 2, 3, np.nan]), shape)
    got = tw.jit(lambda x: np.argsort(x, kind="stable"), device=gpu)(x)
    np.testing.assert_array_equal(got, np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float32", "float64"])
def test_updates_that_collide(dtype, gpu):
    def function(x, ids, rows):
        return x.at[ids].set(rows), x.at[ids].add(rows), x.at[ids].max(rows)

    x, ids, rows = (
        np.ones((7, 5), dtype),
        generator.integers(0, 6, 300),
        generator.integers(0, 9, (300, 5)).astype(dtype),
    )
    expected = [x.copy() for _ in range(3)]
    expected[0][ids] = rows
    np.add.at(expected[1], ids, rows)
    np.maximum.at(expected[2], ids, rows)
    np.testing.assert_array_equal(tw.jit(function, device=gpu)(x, ids, rows), expected)


def test_colliding_sums_keep_subnormal_numbers(gpu):
    x, ids, terms = np.float32([1e-42, 0]), np.array([0, 1, 1, 1]), np.float32([0, 1e-41, 1e-41, 1e-41])
    got = tw.jit(lambda x, ids, terms: x.at[ids].add(terms), device=gpu)(x, ids, terms)
    np.add.at(x, ids, terms)
    np.testing.assert_array_equal(got, x)


@pytest.mark.parametrize("shape", [(3, 64), (5, 37)], ids=str)
def test_random_numbers_have_the_bits_of_the_cpu(shape, gpu):
    def function(x, key):
        return tw.random.uniform(key, x.shape), tw.nn.dropout(x, 0.5, key)[:, 1:]

    arguments = floats(*shape), tw.random.key(7)
    for got, wanted in zip(tw.jit(function, device=gpu)(*arguments), tw.jit(function)(*arguments)):
        np.testing.assert_array_equal(got, wanted)
