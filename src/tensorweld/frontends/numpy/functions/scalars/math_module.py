"""The `math` module, for traced numbers. It raises where Python does. `loops.py` has the functions that iterate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.scalars.conversions import as_float, whole
from tensorweld.frontends.numpy.functions.scalars.numbers import size_behind, weak
from tensorweld.frontends.numpy.lifting import as_value
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.ir.dtypes import Category, float64, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import REGISTRY, Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library.contents import as_sizes
from tensorweld.library.elementwise import binary_floats
from tensorweld.library.special.gamma import gamma, is_pole, log_gamma
from tensorweld.library.splitting import stack
from tensorweld.ops import arithmetic, logic, transcendental
from tensorweld.ops.creation import full_like, number
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_fmax, reduce_max, reduce_sum
from tensorweld.ops.views import conform, reshape
from tensorweld.support.errors import ArgumentError, DivisionByZeroError, DTypeError, IntegerOverflowError

MATH: dict[Any, Callable[..., Any]] = {}

_DOMAIN_ERROR = ArgumentError, "math domain error"
_RANGE_ERROR = IntegerOverflowError, "math range error"


def _define(name: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: MATH.update({getattr(math, name): array_function(name=f"math.{name}")(function)})


def _all(test: Callable[[Value], Value], values: Sequence[Value]) -> Value:
    return reduce(logic.bitwise_and, map(test, values))


def _define_on_floats(name: str, formula: Callable[..., Value], *, has_domain: bool, may_overflow: bool) -> None:
    """Python raises where numbers give NaN, and where finite ones give an infinity."""

    @_define(name)
    def function(*numbers: Any) -> Any:
        values = list(map(as_float, numbers))
        if len(values) != (count := 2 if name in _OF_TWO else 1):
            fail(DTypeError, f"math.{name} takes {count} arguments, got {len(values)}")
        result = formula(*values)
        if has_domain:
            fail_if(logic.isnan(result) & _all(lambda each: ~logic.isnan(each), values), *_DOMAIN_ERROR)
        if may_overflow:
            fail_if(logic.isinf(result) & _all(logic.isfinite, values), *_RANGE_ERROR)
        return weak(result)


def _within(x: Value, is_outside: Value) -> Value:
    fail_if(is_outside, *_DOMAIN_ERROR)
    return x


def _positive(x: Value, *, or_zero: bool = False) -> Value:
    """A size needs no kernel to check it."""
    if (size := size_behind(x)) is None:
        return _within(x, x < 0 if or_zero else x <= 0)
    current_builder().require(at_least(size, int(not or_zero)), *_DOMAIN_ERROR)
    return x


def _pow(x: Value, y: Value) -> Value:
    _within(x, logic.equal(x, 0) & (y < 0) & logic.isfinite(y))
    # The op may take a square root for the exponent 1/2, as NumPy does, which differs at -0.0 and minus infinity.
    return transcendental.power(select(logic.equal(y, 0.5) & (logic.isinf(x) | logic.equal(x, 0)), abs(x), x), y)


def _remainder(x: Value, y: Value) -> Value:
    """By the nearest multiple, which at a tie is the even one."""
    size = abs(y)
    rest = arithmetic.fmod(abs(x), size)
    is_after_odd = arithmetic.fmod(abs(x), 2 * size) >= size
    is_past_half = (rest > size - rest) | (logic.equal(rest, size - rest) & is_after_odd)
    return select(is_past_half, rest - size, rest) * arithmetic.copysign(1, x)


def _ulp(x: Value) -> Value:
    unit = binary_floats.ldexp(full_like(x, 1), arithmetic.maximum(binary_floats.exponent_of(x) - 53, -1074))
    return select(logic.isfinite(x), select(logic.equal(x, 0), math.ulp(0), unit), abs(x))


_OF_TWO = ("atan2", "copysign", "fmod", "nextafter", "pow", "remainder")
_FORMULAS: dict[str, Callable[..., Value]] = {
    "atanh": lambda x: transcendental.atanh(_within(x, abs(x) >= 1)),
    "degrees": lambda x: x * (180 / math.pi),
    "fabs": abs,
    "gamma": lambda x: gamma(_within(x, is_pole(x))),
    "lgamma": lambda x: log_gamma(_within(x, is_pole(x) & logic.isfinite(x))),
    "log10": lambda x: transcendental.log10(_positive(x)),
    "log1p": lambda x: transcendental.log1p(_within(x, x <= -1)),
    "log2": lambda x: transcendental.log2(_positive(x)),
    "pow": _pow,
    "radians": lambda x: x * (math.pi / 180),
    "remainder": _remainder,
    "sqrt": lambda x: transcendental.sqrt(_positive(x, or_zero=True)),
    "ulp": _ulp,
}
_WITH_DOMAIN = "acos acosh asin cos fmod pow remainder sin tan".split()
_OVERFLOWING = "cosh exp exp2 expm1 gamma lgamma pow sinh".split()
_TOTAL = "asinh atan atan2 cbrt copysign erf erfc isfinite isinf isnan nextafter tanh".split()

for _name in dict.fromkeys([*_FORMULAS, *_WITH_DOMAIN, *_OVERFLOWING, *_TOTAL]):
    _formula = _FORMULAS.get(_name) or REGISTRY[_name]
    _define_on_floats(_name, _formula, has_domain=_name in _WITH_DOMAIN, may_overflow=_name in _OVERFLOWING)

_define("ceil")(lambda x: whole(arithmetic.ceil, x))
_define("floor")(lambda x: whole(arithmetic.floor, x))
_define("trunc")(lambda x: whole(arithmetic.trunc, x))


def _logarithm(item: Any) -> Value:
    """An int may be too large for a float."""
    if type(item) is int and item > 0:
        return number(math.log(item), float64)
    return transcendental.log(_positive(as_float(item)))


@_define("log")
def _log(x: Any, base: Any = None, /) -> Any:
    if base is None:
        return weak(_logarithm(x))
    dividend, divisor = _logarithm(x), _logarithm(base)
    fail_if(logic.equal(divisor, 0), DivisionByZeroError, "float division by zero")
    return weak(dividend / divisor)


@_define("modf")
def _modf(x: Any, /) -> Any:
    return weak(binary_floats.modf(as_float(x)))


@_define("frexp")
def _frexp(x: Any, /) -> Any:
    fraction, exponent = binary_floats.frexp(as_float(x))
    return weak(fraction), as_sizes(exponent, "exponent")[0]


@_define("ldexp")
def _ldexp(x: Any, i: Any, /) -> Any:
    if not isinstance(i, int):
        fail(DTypeError, "Expected an int as second argument to ldexp.")
    exponent = max(-(2**62), min(i, 2**62)) if type(i) is int else i
    result = binary_floats.ldexp(value := as_float(x), convert(exponent, int64))
    fail_if(logic.isinf(result) & logic.isfinite(value), *_RANGE_ERROR)
    return weak(result)


@_define("isclose")
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = map(as_float, (a, b, rel_tol, abs_tol))
    fail_if((relative < 0) | (absolute < 0), ArgumentError, "tolerances must be non-negative")
    gap = abs(y - x)
    is_near = (gap <= abs(relative * y)) | (gap <= abs(relative * x)) | (gap <= absolute)
    return weak(logic.equal(x, y) | (is_near & ~logic.isinf(x) & ~logic.isinf(y)))


def _length(sides: Value) -> Value:
    """Of a vector. Scaling by a power of two prevents overflow, and keeps whole lengths exact."""
    exponent = binary_floats.exponent_of(reduce_fmax(abs(sides), axes=[0]))
    scaled = binary_floats.ldexp(sides, -exponent)
    length = binary_floats.ldexp(transcendental.sqrt(reduce_sum(scaled * scaled, axes=[0])), exponent)
    return reshape(select(reduce_max(logic.isinf(sides), axes=[0]), np.inf, length), shape=())


@_define("hypot")
def _hypot(*coordinates: Any) -> Any:
    sides = list(map(as_float, coordinates))
    return weak(arithmetic.hypot(*sides) if len(sides) == 2 else _length(stack(sides, 0)))


def _point(coordinates: Any) -> Value:
    if isinstance(coordinates, list | tuple) and coordinates:
        return stack(map(as_float, coordinates), 0)
    if (vector := as_value(coordinates)).rank != 1 or is_a(vector.dtype, Category.COMPLEX):
        raise DTypeError(f"expected a sequence of real numbers, got {vector.type}")
    return astype(vector, float64)


@array_function(math.dist)  # Its stand-ins may lie inside tuples, where only an override finds them.
def dist(p: Any, q: Any, /) -> Any:
    first = _point(p)
    second = conform(_point(q), first.shape, "both points must have the same number of dimensions")
    return weak(_length(first - second))
