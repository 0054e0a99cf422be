"""Totals down the columns of a large matrix, which are gathered row by row."""

import numpy as np
import pytest

import tensorweld as tw

FUNCTIONS = {
    "vector times matrix": lambda a: a[..., 0] @ a.reshape(-1, *a.shape[-2:])[0],
    "two rows times matrix": lambda a: a[0, :, :2].T @ a[0],
    "finished sums": lambda a: a.sum(-2) * 2 + a[:, 0],
    "sums and maxima": lambda a: (a * a).sum(-2) - a.max(-2),
    "any": lambda a: (a > 8).any(-2),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_totals_of_whole_numbers_are_exact(name, dtype):
    compiled = tw.jit(FUNCTIONS[name], threads=3)
    for shape in (1, 203, 515), (3, 64, 1601), (1, 71, 17_003), (2, 4099, 27):
        a = np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)
        np.testing.assert_array_equal(compiled(a), FUNCTIONS[name](a), strict=True)


def test_long_columns_are_accurate_and_the_same_on_any_number_of_threads():
    a = np.random.default_rng(0).random((20_001, 520), np.float32)
    alone, shared = (tw.jit(lambda a: a.sum(0), threads=threads)(a) for threads in (1, 5))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_allclose(alone, a.sum(0, dtype=np.float64), rtol=2e-7)


def test_a_costly_function_of_many_short_rows():
    def updated(a, x, y):
        y += 1 / (1 + np.exp(-(a @ x)))

    a, x, y = (np.random.default_rng(0).standard_normal(shape) for shape in ((3, 1001, 19), 19, (3, 1001)))
    tw.jit(updated)(a, x, ours := y.copy())
    updated(a, x, y)
    np.testing.assert_allclose(ours, y, atol=1e-14)
