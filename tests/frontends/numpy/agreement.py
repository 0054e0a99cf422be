"""Checks that a compiled function returns what the plain one does."""

import warnings

import numpy as np
import optree
import pytest

import tensorweld as tw
from tensorweld.ir.dtypes import BY_SHORT_NAME

DTYPES = list(BY_SHORT_NAME.values())
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5}


def sample(dtype, shape, seed=0):
    """Small values of either sign, with repeats and zeros among the integers."""
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "i": (-5, 6), "u": (0, 7)}[dtype.kind]
        return np.asarray(generator.integers(low, high, shape), dtype)
    real, imag = generator.standard_normal((2, *shape))
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real, dtype)


def assert_same(actual, expected, what="", tolerance=None):
    """In nesting, dict keys, Python type, dtype, shape and value."""
    (actual_leaves, actual_nesting), (expected_leaves, expected_nesting) = map(optree.tree_flatten, (actual, expected))
    assert actual_nesting == expected_nesting, f"{what}: got {actual_nesting}, expected {expected_nesting}"
    for got, wanted in zip(actual_leaves, expected_leaves):
        assert type(got) is type(wanted), f"{what}: got {got!r}, expected {wanted!r}"
        if not isinstance(wanted, np.ndarray | np.generic | float | complex):
            assert got == wanted, what
            continue
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted, err_msg=what)
        else:
            bound = tolerance or _TOLERANCES.get(wanted.dtype.name, 1e-12)
            wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), bound, bound, err_msg=what)


def plainly(function, *args, **kwargs):
    """NumPy's answer, without its warnings about NaN and empty arrays."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*args, **kwargs)


def assert_agrees(function, *args, device, **options):
    compiled = tw.jit(function, device=device, **options)
    assert_same(compiled(*args), plainly(function, *args))
    return compiled


def evaluate(source, variables):
    """Runs statements that are separated by `;`, and returns the expression after the last."""
    *statements, expression = source.split("; ")
    scope = {"np": np, "tw": tw, **variables}
    exec(compile("\n".join(statements), source, "exec"), scope)
    return eval(compile(expression, source, "eval"), scope)


def assert_table_agrees(sources, calls, device, tolerance=None):
    """Compiles the sources as one function, and calls it with each dict of variables."""

    def function(variables):
        return [evaluate(source, variables) for source in sources]

    compiled = tw.jit(function, device=device)
    for variables in calls:
        shapes = [np.shape(variable) for variable in variables.values()][:2]
        for source, got, wanted in zip(sources, compiled(variables), plainly(function, variables)):
            assert_same(got, wanted, f"{source} at {shapes}", tolerance)
    return compiled


def batches(table, size):
    """A table's lines, as test parameters of several lines each, which share a compilation."""
    lines = [line.strip() for line in table.strip().splitlines() if line.strip()]
    pieces = (lines[start : start + size] for start in range(0, len(lines), size))
    return [pytest.param(piece, id=piece[0][:40]) for piece in pieces]
