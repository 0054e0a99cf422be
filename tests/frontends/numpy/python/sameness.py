"""Checks that a compiled function does what the plain one does: results, exceptions and arguments afterwards."""

import copy
import dataclasses
import warnings

import numpy as np
import pytest

import tensorweld as tw

DEVICES = ["reference", "cpu", "cuda-sim"]


def assert_identical(got, wanted, where="the result"):
    assert type(got) is type(wanted), f"{where}: got {got!r}, expected {wanted!r}"
    if isinstance(wanted, tuple | list):
        assert len(got) == len(wanted), f"{where}: got {got!r}, expected {wanted!r}"
        for at, pair in enumerate(zip(got, wanted)):
            assert_identical(*pair, f"{where}[{at}]")
    elif isinstance(wanted, dict):
        assert_identical(list(got.items()), list(wanted.items()), where)
    elif isinstance(wanted, np.random.Generator):
        assert got.bit_generator.state == wanted.bit_generator.state, where
    elif isinstance(wanted, np.ndarray | np.generic | float | complex):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"{where}: got {got!r}, expected {wanted!r}"
        bound = 64 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        is_same = np.allclose(got, wanted, bound, bound, equal_nan=True) if bound else np.array_equal(got, wanted)
        assert is_same, f"{where}: got {got!r}, expected {wanted!r}"
    elif (type(wanted).__eq__ is object.__eq__ and hasattr(wanted, "__dict__")) or dataclasses.is_dataclass(wanted):
        assert_identical(vars(got), vars(wanted), where)
    else:
        assert got == wanted, f"{where}: got {got!r}, expected {wanted!r}"


def outcome(function, case):
    """A case is a tuple of arguments, or a function that makes one where they share memory."""
    arguments = case() if callable(case) else copy.deepcopy(case)
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return function(*arguments), None, arguments
    except Exception as error:
        return None, error, arguments


def assert_like_python(function, cases, device="cpu", programs=None):
    compiled = tw.jit(function, device=device)
    for number, case in enumerate(cases):
        (wanted, expected_error, after), (got, error, arguments) = outcome(function, case), outcome(compiled, case)
        if error is not None and not isinstance(error, type(expected_error)):
            raise error
        assert (error is None) == (expected_error is None), f"case {number}: got {got!r}, expected {expected_error!r}"
        if error is not None and type(error) is type(expected_error) and type(error).__module__ != "builtins":
            assert_identical(error.args, expected_error.args, f"case {number}, the exception")
        assert_identical(got, wanted, f"case {number}, the result")
        assert_identical(arguments, after, f"case {number}, the arguments")
    assert programs is None or compiled.compile_count == programs
    return compiled


def program(*cases, programs=None):
    """Makes the function a test of itself, on each device."""

    def decorate(function):
        @pytest.mark.parametrize("device", DEVICES)
        def test(device):
            assert_like_python(function, cases, device, programs)

        test.__doc__ = function.__doc__
        return test

    return decorate


def floats(*values):
    return np.array(values, float)


def ints(*values):
    return np.array(values, int)


def grid(*shape):
    return np.random.default_rng(0).normal(size=shape)


def front_end_program(*cases, programs=None):
    """Like `program`, for what tracing alone decides, so that one device is enough."""

    def decorate(function):
        def test():
            assert_like_python(function, cases, "reference", programs)

        return test

    return decorate


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)
