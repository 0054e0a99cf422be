import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
from backends.llvm.elementwise import (
    ALL_TARGETS,
    LANE_COUNTS,
    assert_same_floats,
    define_loop,
    evaluate,
    undefined_symbols,
)
from backends.llvm.math_accuracy import arity, samples, worst_error

from tensorweld.backends.cpu.target import describe, runnable_targets
from tensorweld.backends.llvm.builder import F32, F64
from tensorweld.backends.llvm.math import FUNCTIONS

each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_target = pytest.mark.parametrize("target", runnable_targets())


def documented_bounds():
    page = (Path(__file__).parents[3] / "docs/accuracy.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| [\d.]+ \| ([\d.]+) \| [\d.]+ \|", page, re.MULTILINE)
    return {name: {np.float32: float(single), np.float64: float(double)} for name, single, double in rows}


BOUNDS = documented_bounds()


def call(name, dtype, target, *operands):
    arrays = np.broadcast_arrays(*(np.array(operand, dtype, ndmin=1) for operand in operands))
    return evaluate(FUNCTIONS[name], [array.ravel() for array in arrays], target)


@each_function
@each_dtype
def test_error_is_within_the_documented_bound(name, dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("the reference needs a long double that is wider than float64")
    error, target, operands = worst_error(name, samples(name, dtype, 4000), runnable_targets())
    assert error <= BOUNDS[name][dtype], f"on {target} at {operands}"


@each_function
@each_dtype
def test_results_depend_on_neither_lane_count_nor_neighbours(name, dtype):
    operands = samples(name, dtype, 200)
    order = np.random.default_rng(0).permutation(operands[0].size)
    shuffled = [operand[order] for operand in operands]
    for target in runnable_targets():
        expected = evaluate(FUNCTIONS[name], operands, target)[order]
        # Wide vectors are slow to compile for narrow registers, and only repeat the same instructions.
        for lanes in LANE_COUNTS if target == runnable_targets()[0] else (1, 8):
            assert_same_floats(evaluate(FUNCTIONS[name], shuffled, target, lanes), expected, *shuffled)


@pytest.mark.parametrize("target", [describe(name) for name in ALL_TARGETS], ids=ALL_TARGETS)
def test_objects_need_no_other_library(target):
    module = target.new_module()
    for name, emit in FUNCTIONS.items():
        for element in (F32, F64):
            for type in (element, element.vector(target.lanes(element))):
                define_loop(module, f"{name}.{type.suffix}", emit, type, arity(name))
    assert undefined_symbols(module, target) == []


def test_the_symbol_check_sees_a_library_call():
    target = describe("baseline")
    module = target.new_module()
    define_loop(module, "loop", lambda x: x.fn.intrinsic("sin", x), F32, 1)
    assert undefined_symbols(module, target) == ["sinf"]


def test_call_sites_share_a_slow_path():
    module = describe("avx2").new_module()
    for name, lanes in [("sin", 8), ("cos", 1), ("tan", 32)]:
        define_loop(module, name, FUNCTIONS[name], F32.vector(lanes), 1)
    assert set(module.functions) == {"sin", "cos", "tan", "tensorweld.reduce_angle.f32"}


def angles_nearest_to_right_angles(dtype):
    """For each exponent, a float very near a multiple of pi/2, found by continued fractions."""
    info = np.finfo(dtype)
    for exponent in range(-info.nmant - 1, info.maxexp - info.nmant):
        rest = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent))
        previous, mantissa = 0, 1
        while (following := int(1 / rest) * mantissa + previous) < 2 ** (info.nmant + 1):
            previous, mantissa, rest = mantissa, following, mpmath.frac(1 / rest)
        yield float(mpmath.ldexp(mantissa, exponent))


@each_dtype
def test_angles_with_the_worst_cancellation(dtype):
    with mpmath.workprec(1300):
        angles = list(angles_nearest_to_right_angles(dtype))
    with mpmath.workprec(100):
        for name in ("sin", "cos", "tan"):
            expected = [getattr(mpmath, name)(angle) for angle in angles]
            for target in runnable_targets():
                for angle, actual, exact in zip(angles, call(name, dtype, target, angles).tolist(), expected):
                    ulp = mpmath.ldexp(1, mpmath.frexp(exact)[1] - np.finfo(dtype).nmant - 1)
                    assert abs(actual - exact) / ulp <= BOUNDS[name][dtype], (name, target, angle)


@each_dtype
@each_target
def test_limits_are_exact(dtype, target):
    huge = np.finfo(dtype).max
    far_left, far_right = [-np.inf, -huge, -1e4, -800], [800, 1e4, huge, np.inf]
    for name, inputs, expected in [
        ("exp", [0.0, -0.0], 1),
        ("exp", far_left, 0),
        ("exp", far_right, np.inf),
        ("expm1", far_left, -1),
        ("exp_nonpositive", [0.0, -0.0], 1),
        ("exp_nonpositive", far_left, 0),
        ("normal_cdf", [*far_left, -10], 0),
        ("normal_cdf", 0, 0.5),
        ("normal_cdf", [9, *far_right], 1),
        ("erf", [6, *far_right], 1),
        ("tanh", [20, *far_right], 1),
        ("cos", [0, 1e-10], 1),
        ("cosh", 0, 1),
        ("log", 1, 0),
        ("acos", 1, 0),
        ("acos", -1, np.pi),
        ("asin", 1, np.pi / 2),
        ("atan", 1, np.pi / 4),
    ]:
        assert (call(name, dtype, target, inputs) == dtype(expected)).all(), (name, inputs)


@each_dtype
@each_target
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_never_pass_one(name, dtype, target):
    assert abs(call(name, dtype, target, np.linspace(-25, 25, 200_001))).max() <= 1


@each_dtype
@each_target
def test_representable_powers_roots_and_logarithms_are_exact(dtype, target):
    info = np.finfo(dtype)
    limit = 2 ** (info.nmant + 1)
    powers = [(base, n, base**n) for base in range(-200, 200) for n in range(54) if abs(base**n) < limit]
    bases, exponents, expected = np.array(powers, dtype).T
    assert (call("pow", dtype, target, bases, exponents) == expected).all()

    roots = np.arange(min(int(limit ** (1 / 3)), 10_000))
    assert (call("cbrt", dtype, target, roots**3) == roots).all()
    assert (call("pow", dtype, target, roots**2, 0.5) == roots).all()

    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    assert (call("exp2", dtype, target, twos) == np.ldexp(1.0, twos)).all()
    assert (call("log2", dtype, target, np.ldexp(1.0, twos)) == twos).all()

    tens = np.arange(-37, 39)
    assert (call("log10", dtype, target, [float(f"1e{n}") for n in tens]) == tens).all()
