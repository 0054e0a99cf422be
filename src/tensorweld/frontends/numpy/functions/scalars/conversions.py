"""`float`, `int`, `round` and NumPy's scalar types of a traced number, and its own methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.scalars.numbers import is_python_number, refuse_if_beyond_64_bits, weak
from tensorweld.frontends.numpy.lifting import active_trace, as_int, as_size, as_tracer, as_value, is_python_int
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, DType, bool_, complex128, float64, int64, is_a, limits, uint64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.library.contents import as_sizes
from tensorweld.library.elementwise.exact import MOST_EXACT_DECIMALS, rounded_decimal
from tensorweld.library.elementwise.integers import count_of_ones
from tensorweld.ops import arithmetic, logic
from tensorweld.ops.elementwise import astype, conjugate
from tensorweld.ops.logic import right_shift
from tensorweld.ops.views import reshape
from tensorweld.support.errors import ArgumentError, DTypeError, IntegerOverflowError, ShapeError

_MOST_DIGITS_OF_AN_INT = 18


def _real(item: Any) -> Value:
    value = as_value(item)
    if isinstance(item, complex) and is_python_number(item):
        fail(DTypeError, "must be real number, not complex")
    if value.rank or is_a(value.dtype, Category.COMPLEX):
        raise DTypeError(f"expected a real number, got {value.type}; for an array of one element, use .item()")
    return value


def as_float(item: Any) -> Value:
    return convert(item, float64) if is_python_int(item) else astype(_real(item), float64)


def _require_finite(value: Value) -> None:
    fail_if(logic.isnan(value), ArgumentError, "cannot convert float NaN to integer")
    fail_if(logic.isinf(value), IntegerOverflowError, "cannot convert float infinity to integer")


@array_function(name="float")
def to_float(item: Any) -> Any:
    return weak(as_float(item))


@array_function(name="complex")
def to_complex(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return weak(convert(real, complex128))
    return weak(arithmetic.make_complex(as_float(real), as_float(imag)))


def whole(rounding: Callable[[Value], Value], item: Any) -> Any:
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
    return whole(arithmetic.trunc, item)


@array_function(name="index")
def to_index(item: Any) -> Any:
    """`operator.index`."""
    if not isinstance(item, int) and (item.ndim or not is_a(item.dtype, Category.INTEGER)):
        fail(DTypeError, f"{item.__class__.__name__!r} object cannot be interpreted as an integer")
    return whole(arithmetic.trunc, item)


def is_rounded_by_kernel(ndigits: Any) -> bool:
    """Whether `round` of a float to so many digits can be compiled."""
    return type(ndigits) is int and abs(ndigits) <= MOST_EXACT_DECIMALS


@array_function(name="round")
def rounded(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return whole(arithmetic.rint, number)
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    digits = as_int(ndigits)
    if isinstance(number, float) and is_rounded_by_kernel(digits):
        return weak(rounded_decimal(as_float(number), digits))
    if not isinstance(number, int) or digits < -_MOST_DIGITS_OF_AN_INT:
        return round(number, digits)
    size = as_size(to_int(number))
    if digits >= 0:
        return size
    unit = 10**-digits
    return (size + unit // 2 - 1 + size // unit % 2) // unit * unit  # A half goes up only from an odd multiple.


@array_function(float.is_integer, np.float32.is_integer, np.float64.is_integer)
def is_integer(x: Value, /) -> Any:
    return weak(logic.isfinite(x) & logic.equal(arithmetic.trunc(x), x))


@array_function(float.conjugate, complex.conjugate)
def conjugated(x: Value, /) -> Any:
    return weak(conjugate(x))


def _magnitude(n: Any) -> Value:
    return astype(abs(convert(n, int64)), uint64)


@array_function(int.bit_count)
def bit_count(n: Any, /) -> Size:
    return as_sizes(count_of_ones(_magnitude(n)), "bits")[0]


@array_function(int.bit_length)
def bit_length(n: Any, /) -> Size:
    filled = _magnitude(n)
    for shift in (1, 2, 4, 8, 16, 32):
        filled |= right_shift(filled, shift)
    return as_sizes(count_of_ones(filled), "bits")[0]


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
        return whole(arithmetic.trunc, value)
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
