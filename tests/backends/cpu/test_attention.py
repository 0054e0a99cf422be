"""Attention that skips hidden keys, and that of a few queries, against NumPy."""

import numpy as np
import pytest
from backends.cpu import fenced

import tensorweld as tw

RANDOM = np.random.default_rng(0)


def windowed(query, key, value, window):
    age = np.arange(key.shape[-2] - query.shape[-2], key.shape[-2])[:, None] - np.arange(key.shape[-2])
    scores = np.where((age >= 0) & (age < window), query @ np.swapaxes(key, -1, -2), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ value


def operands(queries, keys):
    """Three heads share each head of keys."""
    shapes = (2, 3, queries, 20), (2, 1, keys, 20), (2, 1, keys, 13)
    return [RANDOM.standard_normal(shape, np.float32) for shape in shapes]


def grouped(query, key, value, window):
    return windowed(query.reshape(2, 3, -1, 20), key, value, window)


def assert_like_numpy(compiled, *arguments):
    with np.errstate(all="ignore"):
        expected = grouped(*(each.astype(float) for each in arguments[:3]), arguments[3])
    actual = compiled(*map(fenced.fenced_copy, arguments[:3]), arguments[3])
    np.testing.assert_allclose(actual, expected, 3e-5, 1e-5 * np.abs(expected[np.isfinite(expected)]).max(initial=0))
    assert "attention" in [each.kind for each in compiled.explain().kernels]


def test_any_number_of_queries_and_any_window(instruction_set, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    compiled = tw.jit(grouped, threads=3)
    for queries, keys in (70, 1100), (1, 2), (1, 129), (4, 1000), (5, 300), (600, 600), (30, 9):
        for window in 1, 50, 10_000:
            assert_like_numpy(compiled, *operands(queries, keys), window)


@pytest.mark.parametrize("queries", [2, 200])
def test_values_that_are_not_finite_count_even_if_hidden(queries):
    compiled, (query, key, value) = tw.jit(grouped), operands(queries, 700)
    value[0, 0, 3, 1], value[1, 0, -1, 2], key[1, 0, 7, 0], query[0, 1, 1, 0] = np.nan, np.inf, np.nan, np.nan
    assert_like_numpy(compiled, query, key, value, 100)
    query, key, value = operands(queries, 700)
    assert_like_numpy(compiled, query * 0, key, np.full_like(value, 3e38), 500)
