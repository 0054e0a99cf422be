"""Sums and stores under a mask need no list of its positions."""

import numpy as np
import pytest
from frontends.numpy.python.sameness import DEVICES, assert_like_python, grid


def statistics(x, y):
    picked = x[y > 0]
    return picked.sum(), (picked * y[y > 0]).sum(), (picked > 1).any(), picked.max(), picked.var()


def updated(x, y):
    mask = y > 0
    x[mask] = np.log(y[mask]) * x[mask] ** 2 + 1


def in_a_loop(x, y):
    means = np.zeros(len(x))
    for i in range(len(x)):
        x[y > i / 9] *= 0.5
        means[i] = x[y > i / 9].sum()
    return means


def with_two_masks(x, y):
    return (x[x > 0][:1] + y[y > 0]).sum()


def with_positions(x, y):
    x[y > 0] = np.cumsum(x[y > 0])


def with_powers(x, y):
    exponents = (3 * y).astype(int)
    return ((3 * x).astype(int)[exponents > 0] ** exponents[exponents > 0]).sum()


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("function", [statistics, updated, in_a_loop, with_two_masks, with_positions, with_powers])
def test_only_what_needs_positions_finds_them(function, device):
    x, y = grid(2, 5, 7)
    compiled = assert_like_python(
        function, [(np.where(y > 0, x, np.nan if function is statistics else x), y), (x, -abs(y))], device
    )
    picks = any("true_positions" in each.ops for each in compiled.explain().kernels)
    assert picks == (function not in (statistics, updated, in_a_loop))
