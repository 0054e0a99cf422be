"""New arrays, at sizes that may be symbolic, and conversions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.shaping import is_column_major
from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import ArrayFunction, array_function
from tensorweld.frontends.numpy.lifting import (
    active_trace,
    as_operand,
    as_size,
    as_tracer,
    as_value,
    is_sequence,
)
from tensorweld.frontends.numpy.promotion import convert, in_common_dtype
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.stand_in import StandIn, holds_stand_in
from tensorweld.frontends.numpy.strides import is_contiguous, rearranged
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, DType, float64, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import diagonals, repeating
from tensorweld.library.promotion import Operand
from tensorweld.ops import creation, elementwise, logic, views
from tensorweld.ops.arithmetic import ceil, floor, maximum, sign
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import select
from tensorweld.ops.markers import stop_gradient
from tensorweld.ops.transcendental import log10
from tensorweld.support.errors import ArgumentError, DTypeError, UnsupportedError

# fmt: off
__all__ = [
    "arange", "asarray", "astype", "can_cast", "empty", "empty_like", "eye", "from_dlpack", "full",
    "full_like", "linspace", "meshgrid", "ones", "ones_like", "result_type", "zeros", "zeros_like",
]
# fmt: on


def _fresh(value: Value, *, is_row_major: bool = True) -> Tracer:
    return Tracer(active_trace(), value, is_row_major=is_row_major)


# Conversions


@array_function(np.asarray, np.asanyarray)
def asarray(x: Any, /, dtype: DType | None = None, *, copy: bool | None = None) -> Tracer:
    """An array, from an array, a number or nested lists. Inside `jit`, traced values can index it."""
    if isinstance(x, list | tuple) and dtype is not None:
        if not holds_stand_in(x):
            return _fresh(convert(x, dtype))
        return _fresh(as_value([asarray(item, dtype) for item in x]))
    if dtype is not None and as_operand(x).is_weak:
        return _fresh(convert(x, dtype))
    array = as_tracer(x)
    is_converted = array.is_scalar or (dtype is not None and dtype != array.dtype)
    if is_converted and copy is False:
        raise ArgumentError(f"asarray cannot make {dtype or 'an array'} from {array!r} without a copy")
    if copy or is_converted:
        return _fresh(convert(array, dtype or array.dtype), is_row_major=array.is_row_major)
    return array


@array_function(np.array)
def array(x: Any, /, dtype: DType | None = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0) -> Any:
    made = asarray(x, dtype, copy=copy)
    return _in_order(made[(None,) * (ndmin - made.ndim)] if made.ndim < ndmin else made, order)


def _in_order(x: Tracer, order: str | None) -> Any:
    """A column-major array is the transpose of a row-major one."""
    if order == "F":
        return _in_order(x.T, "C").T
    if order != "C" or is_contiguous(x):
        return x
    return rearranged(x, lambda value: value, is_contiguous, is_row_major=True)


@array_function(np.ascontiguousarray)
def ascontiguousarray(x: Any, /, dtype: DType | None = None) -> Any:
    return array(x, dtype, copy=None, order="C", ndmin=1)


@array_function(np.asfortranarray)
def asfortranarray(x: Any, /, dtype: DType | None = None) -> Any:
    return array(x, dtype, copy=None, order="F", ndmin=1)


@array_function(np.from_dlpack)
def from_dlpack(x: Any, /, *, copy: bool | None = None) -> Any:
    """An array over the memory of any DLPack producer."""
    return asarray(x, copy=copy)


@array_function(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    made = asarray(a, dtype)
    fail_if(~logic.isfinite(made.value), ArgumentError, "the array must not contain infinities or NaN")
    return made


@array_function(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    names = [requirements] if isinstance(requirements, str) and "_" in requirements else requirements or ()
    flags = {"C" if name.upper().startswith("CONT") else name[0].upper() for name in names}
    if not flags <= set("ACEF") or flags >= set("CF"):
        raise UnsupportedError(f"require supports the flags A, E, and one of C and F, got {requirements!r}")
    return array(a, dtype, copy=None, order=next(iter(flags & set("CF")), "K"))


@array_function(np.astype, np.ndarray.astype)
def astype(x: Any, /, dtype: DType, *, casting: Any = "unsafe", copy: bool = True) -> Any:
    """The elements in another dtype."""
    if isinstance(x, RowSparse):
        return x.astype(dtype)
    x = as_tracer(x)
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        fail(DTypeError, f"cannot cast {x.dtype} to {dtype} by the rule {casting!r}")
    if not copy and dtype == x.dtype:
        return x
    return Tracer(x.origin, convert(x, dtype), is_scalar=x.is_scalar, is_row_major=x.is_row_major)


@array_function(np.copy)
def copy(x: Tracer, /, order: str = "K") -> Any:
    return _fresh(x.value, is_row_major=x.is_row_major) if order == "K" else _copy_method(asarray(x), order)


@array_function(np.ndarray.copy, name="copy")
def _copy_method(x: Tracer, /, order: str = "C") -> Any:
    if is_column_major(order, x):
        return _copy_method(x.T).T
    return Tracer(x.origin, x.value, is_scalar=x.is_scalar, is_row_major=True)


def _plain_example(item: Any) -> Any:
    """Something that NumPy's dtype functions treat as they would what a stand-in stands for."""
    if not isinstance(item, StandIn):
        return item
    return item.dtype if isinstance(item, Tracer) and not item.is_weak else item.__class__()


@array_function(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these promote to."""
    return np.result_type(*map(_plain_example, arrays_and_dtypes))


@array_function(np.can_cast)
def can_cast(source: Any, to: DType, casting: Any = "safe") -> bool:
    """Whether a cast from an array or dtype loses nothing."""
    return np.can_cast(_plain_example(source), to, casting)


@array_function(np.common_type)
def common_type(*arrays: Tracer) -> Any:
    return np.common_type(*(np.empty(0, each.dtype) for each in arrays))


@array_function(np.iscomplexobj)
def iscomplexobj(x: Value, /) -> bool:
    return is_a(x.dtype, Category.COMPLEX)


@array_function(np.isrealobj)
def isrealobj(x: Value, /) -> bool:
    return not is_a(x.dtype, Category.COMPLEX)


# Filled arrays


@array_function(np.full)
def full(shape: Shape, fill_value: Operand, dtype: DType | None = None) -> Tracer:
    """An array filled with a number, or with an array that broadcasts to the shape."""
    fill = as_value(fill_value) if dtype is None else convert(fill_value, dtype)
    return _fresh(creation.full(shape, fill, fill.dtype))


@array_function(np.full_like)
def full_like(x: Tracer, /, fill_value: Any, dtype: DType | None = None, *, shape: Any = None) -> Tracer:
    """`full`, with the shape and dtype of `x` unless others are given."""
    filled = full(x.shape if shape is None else shape, fill_value, dtype or x.dtype)
    return _fresh(filled.value, is_row_major=x.is_row_major)


@array_function(np.ndarray, name="ndarray")
def _ndarray(shape: Shape, dtype: DType | None = None) -> Any:
    return full(shape, 0, dtype or float64)


def _filled(name: str, fill: int) -> tuple[ArrayFunction, ArrayFunction]:
    def with_shape(shape: Shape, dtype: DType | None = None, order: str = "C") -> Any:
        return full(shape[::-1], fill, dtype or float64).T if order == "F" else full(shape, fill, dtype or float64)

    def like(x: Any, /, dtype: DType | None = None, *, shape: Any = None) -> Any:
        return full_like(x, fill, dtype, shape=shape)

    with_shape.__doc__ = f"An array of {fill}s, by default float64."
    like.__doc__ = f"An array of {fill}s, with the shape and dtype of `x` unless others are given."
    return (
        array_function(getattr(np, name), name=name)(with_shape),
        array_function(getattr(np, f"{name}_like"), name=f"{name}_like")(like),
    )


zeros, zeros_like = _filled("zeros", 0)
ones, ones_like = _filled("ones", 1)
empty, empty_like = _filled("empty", 0)


@array_function(np.eye)
def eye(N: Size, M: Size | None = None, k: Size = 0, dtype: DType | None = None) -> Tracer:
    """A matrix with ones on diagonal `k`."""
    on_diagonal = diagonals.is_on_diagonal((N, N if M is None else M), k)
    return _fresh(elementwise.astype(on_diagonal, dtype or float64))


@array_function(np.identity)
def identity(n: Any, dtype: DType | None = None) -> Any:
    return eye(n, dtype=dtype)


@array_function(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: DType | None = None) -> Any:
    return astype(arange(N)[:, None] + k >= arange(N if M is None else M), dtype or float64)


# Ranges


def _integer_range(start: Size, stop: Size, step: Size) -> Value:
    builder = current_builder()
    builder.require(Condition(step, "!="), ArgumentError, "arange needs a step that is not zero")
    if builder.decide(at_least(step, 0), likely=True):
        length = symbolic.ceil_div(stop - start, step)
    else:
        length = symbolic.ceil_div(start - stop, -step)
    return positions((symbolic.maximum(length, 0),), 0, start, step)


def _float_range(start: Value, stop: Value, step: Value, dtype: DType) -> Value:
    builder = current_builder()
    steps = ceil((stop - start) / step)
    # NaN and infinity, which a zero step gives too, become a negative length.
    length = elementwise.astype(select(abs(steps) < 2.0**62, maximum(steps, 0), -1), int64)
    count = builder.define_size(length, "steps", lower=None)
    builder.require(at_least(count, 0), ArgumentError, "arange needs finite bounds and a step that is not zero")
    # NumPy rounds the first two elements, and goes on by their difference.
    first, second = (elementwise.astype(each, dtype) for each in (start, start + step))
    return first + elementwise.astype(positions((count,), 0), dtype) * (second - first)


@array_function(np.arange)
def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: DType | None = None) -> Tracer:
    """Evenly spaced values from `start` up to `stop`, or with one bound from 0 up to it."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    values = [as_value(bound) for bound in bounds]
    if any(value.rank or not is_a(value.dtype, Category.ORDERED) for value in values):
        raise DTypeError(f"arange needs real scalars, got {', '.join(str(value.type) for value in values)}")
    dtype = dtype or np.result_type(int64, *(value.dtype for value in values))
    if all(is_a(value.dtype, Category.INTEGER) for value in values):
        return _fresh(elementwise.astype(_integer_range(*map(as_size, bounds)), dtype))
    if not holds_stand_in(bounds) and step != 0:
        return _fresh(as_value(np.arange(*bounds, dtype=dtype)))
    first, last, stride = (elementwise.astype(value, float64) for value in values)
    return _fresh(_float_range(first, last, stride, dtype))


@array_function(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: Size = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType | None = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values, along a new axis if the ends are arrays."""
    require_shape((num,))
    first, last, _ = in_common_dtype(start, stop, 1.0)
    first, last = views.broadcast_together(first, last)
    index = positions((num, *first.shape), 0)
    intervals = from_size(symbolic.maximum(num - endpoint, 1))
    step = (last - first) / elementwise.astype(intervals, first.dtype)
    result = elementwise.astype(index, first.dtype) * step + first
    if endpoint:
        result = select(logic.equal(index, intervals), last, result)
    if dtype is not None and is_a(dtype, Category.INTEGER):
        result = floor(result)
    points = _fresh(
        views.move_axis(elementwise.astype(result, dtype or result.dtype), 0, axis), is_row_major=first.rank == 0
    )
    return (points, select(from_size(num - endpoint) > 0, step, np.nan)) if retstep else points


@array_function(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DType | None = None,
    axis: int = 0,
) -> Any:
    if is_sequence(base):
        start, stop, base = np.broadcast_arrays(*map(as_tracer, (start, stop, base)))
    powers = np.moveaxis(np.power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return astype(powers, dtype or powers.dtype, copy=False)


@array_function(np.geomspace)
def geomspace(
    start: Value, stop: Value, num: Size = 50, endpoint: bool = True, dtype: DType | None = None, axis: int = 0
) -> Value:
    first, last = (
        elementwise.astype(each, np.result_type(start.dtype, stop.dtype, dtype or float64, float64))
        for each in (start, stop)
    )
    fail_if(logic.equal(first, 0) | logic.equal(last, 0), ArgumentError, "a geometric sequence cannot include zero")
    direction = stop_gradient(sign(first))
    points = as_value(logspace(log10(first / direction), log10(last / direction), num, endpoint)) * direction
    index = positions(points.shape, 0)
    if endpoint:
        points = select(logic.equal(index, from_size(num - 1)), last, points)
    points = select(logic.equal(index, 0), first, points)
    return views.move_axis(elementwise.astype(points, dtype or points.dtype), 0, axis)


@array_function(np.meshgrid)
def meshgrid(*vectors: Value, indexing: str = "xy", sparse: bool = False) -> tuple[Value, ...]:
    """For each vector, a grid that runs through it along one axis."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"expected indexing to be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = repeating.grid_lines(vectors, axes)
    return tuple(lines if sparse else views.broadcast_together(*lines))
