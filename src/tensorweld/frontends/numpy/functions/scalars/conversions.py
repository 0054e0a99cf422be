"""`float`, `int`, `round`, `math.*` and NumPy's scalar types, of a traced number."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.elementwise import ufuncs
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.scalars.numbers import fail_if, refuse_if_beyond_64_bits, size_behind, weak
from tensorweld.frontends.numpy.lifting import active_trace, as_tracer, as_value, is_python_int
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, DType, bool_, complex128, float64, int64, is_a, limits, uint64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import product
from tensorweld.library.contents import as_sizes
from tensorweld.ops import arithmetic, logic
from tensorweld.ops.elementwise import astype
from tensorweld.ops.views import reshape
from tensorweld.support.errors import ArgumentError, DTypeError, IntegerOverflowError, ShapeError


def _real(item: Any) -> Value:
    value = as_value(item)
    if value.rank or is_a(value.dtype, Category.COMPLEX):
        raise DTypeError(f"expected a real number, got {value.type}; for an array of one element, use .item()")
    return value


def _require_finite(value: Value) -> None:
    fail_if(logic.isnan(value), ArgumentError, "cannot convert float NaN to integer")
    fail_if(logic.isinf(value), IntegerOverflowError, "cannot convert float infinity to integer")


@array_function(name="float")
def to_float(item: Any) -> Any:
    return weak(astype(_real(item), float64))


@array_function(name="complex")
def to_complex(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return weak(convert(real, complex128))
    return weak(arithmetic.make_complex(*(astype(_real(each), float64) for each in (real, imag))))


def _whole(rounding: Callable[[Value], Value], item: Any) -> Any:
    if is_python_int(item):
        return item
    value = _real(item)
    if is_a(value.dtype, Category.FLOAT):
        _require_finite(value := astype(value, float64))
        refuse_if_beyond_64_bits(abs(value := rounding(value)) >= 2.0**63)
    elif value.dtype == uint64:
        refuse_if_beyond_64_bits(astype(value, int64) < 0)
    return as_sizes(astype(value, int64), "number")[0]


@array_function(name="int")
def to_int(item: Any) -> Any:
    return _whole(arithmetic.trunc, item)


@array_function(name="round")
def rounded(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole(arithmetic.rint, number)
    return np.round(number, ndigits) if isinstance(number, np.generic) else round(number, int(ndigits))


@array_function(np.ndarray.item)
def item(x: Any, *position: Any) -> Any:
    array = as_tracer(x)
    if position:
        array = (
            array.reshape(-1)[position[0]]
            if len(position) == 1 and not isinstance(position[0], tuple)
            else array[position[0] if len(position) == 1 else position]
        )
    value = array.value
    active_trace().builder.require(
        equal(product(value.shape), 1), ShapeError, "item() needs one element, got shape ", value.shape
    )
    value = reshape(value, shape=()) if value.rank else value
    if is_a(value.dtype, Category.INTEGER):
        return _whole(arithmetic.trunc, value)
    return weak(astype(value, {"b": bool_, "c": complex128}.get(value.dtype.kind, float64)))


def stored(item: Any, dtype: DType, *, is_by_position: bool = True) -> Value:
    """The item as an element of an array. NumPy makes a number a Python int first, and so checks that it fits."""
    is_checked = type(item) is Tracer and item.is_scalar and is_a(dtype, Category.INTEGER)
    if not (is_checked and (item.is_weak or (is_by_position and dtype.kind == "i"))) or np.can_cast(item.dtype, dtype):
        return convert(item, dtype)
    value, (low, high) = item.value, map(int, limits(dtype))
    if is_a(value.dtype, Category.FLOAT):
        _require_finite(value := arithmetic.trunc(astype(value, float64)))
        is_outside = (value < float(low)) | (value >= float(high + 1))
    elif is_a(value.dtype, Category.INTEGER):
        own_low, own_high = map(int, limits(value.dtype))
        is_outside = (value < max(low, own_low)) | (value > min(high, own_high))
    else:
        return convert(item, dtype)
    fail_if(is_outside, IntegerOverflowError, f"a number does not fit {dtype}, which holds {low} to {high}")
    return astype(value, dtype)


@array_function(name="a NumPy scalar type")
def to_scalar(dtype: Any, item: Any) -> Any:
    return (
        stored(item, dtype, is_by_position=False)
        if isinstance(item, Tracer) and item.is_weak
        else _converted(item, dtype)
    )


def _converted(item: Any, dtype: DType) -> Any:
    return (
        OVERRIDES[np.astype](item, dtype, copy=False)
        if isinstance(item, np.ndarray) and item.ndim
        else convert(item, dtype)
    )


# `math`


def _math(name: str, ufunc: Any, at_infinity: type[Any] | None, may_be_nan: bool) -> Callable[..., Any]:
    """`at_infinity` is what Python raises where finite numbers give an infinity."""

    @array_function(name=f"math.{name}")
    def function(*numbers: Any) -> Any:
        values = [astype(_real(each), float64) for each in numbers]
        result, builder = as_value(ufunc(*values)), active_trace().builder
        if (
            name in ("sqrt", "log", "log2", "log10")
            and (size := size_behind(values[0])) is not None
            and len(values) == 1
        ):
            builder.require(at_least(size, int(name != "sqrt")), ArgumentError, "math domain error")
            return weak(result)
        if may_be_nan:
            fail_if(
                reduce(Value.__and__, (~logic.isnan(each) for each in values), logic.isnan(result)),
                ArgumentError,
                "math domain error",
            )
        if at_infinity:
            message = "math domain error" if at_infinity is ArgumentError else "math range error"
            fail_if(reduce(Value.__and__, map(logic.isfinite, values), logic.isinf(result)), at_infinity, message)
        return weak(result)

    return function


def _log(x: Value, base: Value | None = None) -> Any:
    return ufuncs.log(x) if base is None else ufuncs.log(x) / ufuncs.log(base)


def _numpy(name: str) -> Any:
    own = {"erf": ufuncs.erf, "log": _log, "hypot": lambda *parts: reduce(ufuncs.hypot, parts)}
    return own.get(name) or (lambda *values: OVERRIDES[getattr(np, name)](*values))


_KINDS = [
    ("asinh atan atan2 cbrt copysign degrees erf fabs hypot isfinite isinf isnan nextafter radians tanh", None, False),
    ("acos acosh asin cos fmod sin sqrt tan", None, True),
    ("cosh exp exp2 expm1 sinh", IntegerOverflowError, False),
    ("atanh log log10 log1p log2", ArgumentError, True),
    ("pow", IntegerOverflowError, True),
]
MATH: dict[Any, Callable[..., Any]] = {
    getattr(math, name): _math(name, _numpy(name), at_infinity, may_be_nan)
    for names, at_infinity, may_be_nan in _KINDS
    for name in names.split()
}


def _define_rounding(name: str) -> None:
    MATH[getattr(math, name)] = array_function(name=f"math.{name}")(lambda x: _whole(getattr(arithmetic, name), x))


for _name in ("ceil", "floor", "trunc"):
    _define_rounding(_name)
