"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.common.axes import finished
from tensorweld.frontends.numpy.functions.arrays.shaping import moveaxis
from tensorweld.frontends.numpy.functions.failing import fail_if
from tensorweld.frontends.numpy.functions.registry import ArrayFunction, array_function
from tensorweld.frontends.numpy.functions.scalars.numbers import weak
from tensorweld.frontends.numpy.functions.statistics.complex_products import complex_cumprod, complex_prod
from tensorweld.frontends.numpy.lifting import Axes, active_trace, as_value
from tensorweld.frontends.numpy.promotion import apply, convert
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, DType, bool_, float64, int64, is_a, part_dtype, uint64
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.kernel.loops import Combiner
from tensorweld.ir.shapes.types import with_entry
from tensorweld.library.elementwise.complex_parts import squared_magnitude
from tensorweld.library.promotion import Operand
from tensorweld.ops import arithmetic, logic, reductions, views
from tensorweld.ops.creation import full, full_like
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import count_along, reduce_max, reduce_min, reduce_prod, reduce_sum
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.transcendental import sqrt
from tensorweld.support.errors import ArgumentError, DivisionByZeroError, DTypeError

# fmt: off
__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "max", "mean", "min", "prod", "std", "sum", "var",
]
# fmt: on


def reduced_axes(x: Value, axis: Axes | None) -> Axes:
    if axis is None or (x.rank == 0 and axis in ((0,), (-1,))):
        return tuple(range(x.rank))
    return views.normalize_axes(axis, x.rank)


def flat_at_zero(x: Value, function: Callable[[Value], Value] = sqrt) -> Value:
    """`function(x)` with a slope of 0 at 0, where a norm's or a spread's would be 0 times infinity."""
    if not active_trace().differentiated:
        return function(x)
    is_zero = logic.equal(x, 0)
    return select(is_zero, function(full_like(x, 0)), function(select(is_zero, 1, x)))


def over_axes(op: Op, x: Value, axes: Axes) -> Value:
    if axes and op is reduce_prod and is_a(x.dtype, Category.COMPLEX):
        return complex_prod(x, axes)
    return op(x, axes=axes) if axes else x


def _accumulator(x: Value, dtype: DType | None) -> Value:
    """Sums and products of small integers are taken in 64 bits."""
    if dtype is None and is_a(x.dtype, Category.BITS):
        dtype = uint64 if is_a(x.dtype, Category.UNSIGNED) else int64
    return x if dtype is None else astype(x, dtype)


def masked(x: Value, where: Value | None, identity: Any) -> Value:
    if where is None:
        return x
    if where.dtype != bool_:
        raise DTypeError(f"expected where= to be bool, got {where.dtype}")
    return select(views.broadcast_to(where, x.shape), x, identity)


# Sums, products and extremes


def _total(name: str, op: Op, combine: Op, identity: int, *replaced: Any) -> ArrayFunction:
    def implementation(
        x: Value,
        /,
        axis: Axes | None = None,
        dtype: DType | None = None,
        *,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Value | None = None,
    ) -> Value:
        axes = reduced_axes(x, axis)
        result = over_axes(op, masked(_accumulator(x, dtype), where, identity), axes)
        return finished(combine(result, convert(initial, result.dtype)) if initial else result, axes, keepdims)

    implementation.__doc__ = f"`np.{name}` over these axes, or all of them."
    return array_function(*replaced, name=name)(implementation)


def _complex_extreme(op: Op, z: Value, axes: Axes) -> Value:
    """By real part, and among equals by imaginary part."""
    real, imag = arithmetic.real(z), arithmetic.imag(z)
    best = over_axes(op, select(logic.isnan(imag), imag, real), axes)
    worst = -np.inf if op is reduce_max else np.inf
    return arithmetic.make_complex(best, over_axes(op, select(logic.equal(real, best), imag, worst), axes))


def _extreme(name: str, op: Op, combine: Op, *replaced: Any) -> ArrayFunction:
    def implementation(
        x: Value,
        /,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Value | None = None,
    ) -> Value:
        axes = reduced_axes(x, axis)
        if initial is None:
            if where is not None:
                raise ArgumentError(f"{name} needs initial= to go with where=")
            reductions.require_elements(x, axes, name)
        start = None if initial is None else convert(initial, x.dtype)
        x = masked(x, where, start)
        result = _complex_extreme(op, x, axes) if is_a(x.dtype, Category.COMPLEX) else over_axes(op, x, axes)
        return finished(result if start is None else combine(result, start), axes, keepdims)

    implementation.__doc__ = f"`np.{name}` over these axes, or all of them. NaN wins."
    return array_function(*replaced, name=name)(implementation)


def _truth(name: str, op: Op, identity: bool) -> ArrayFunction:
    def implementation(
        x: Value, /, axis: Axes | None = None, *, keepdims: bool = False, where: Value | None = None
    ) -> Value:
        axes = reduced_axes(x, axis)
        return finished(over_axes(op, masked(astype(x, bool_), where, identity), axes), axes, keepdims)

    implementation.__doc__ = f"Whether {name} of the elements along these axes are non-zero."
    return array_function(getattr(np, name), name=name)(implementation)


def _position(op: Op) -> ArrayFunction:
    def implementation(x: Value, /, axis: int | None = None, *, keepdims: bool = False) -> Value:
        if is_a(x.dtype, Category.COMPLEX):
            best = _complex_extreme(
                reduce_max if op is reductions.argmax else reduce_min,
                x,
                reduced_axes(x, None if axis is None else (axis,)),
            )
            is_best = logic.equal(x, best) | logic.isnan(x)
            x = is_best if op is reductions.argmax else ~is_best
        if axis is None or x.rank == 0:
            return views.reshape(op(views.flatten(x), axis=axis or 0), shape=(1,) * x.rank * keepdims)
        return finished(op(x, axis=axis), (axis,), keepdims)

    implementation.__doc__ = f"`np.{op.name}`: the first position of the extreme, or of a NaN."
    return array_function(getattr(np, op.name), name=op.name)(implementation)


sum = _total("sum", reduce_sum, arithmetic.add, 0, np.sum)
prod = _total("prod", reduce_prod, arithmetic.multiply, 1, np.prod)
max = _extreme("max", reduce_max, arithmetic.maximum, np.max, np.amax)
min = _extreme("min", reduce_min, arithmetic.minimum, np.min, np.amin)
all, any = _truth("all", reduce_min, True), _truth("any", reduce_max, False)
argmax, argmin = _position(reductions.argmax), _position(reductions.argmin)


@array_function(np.count_nonzero)
def count_nonzero(x: Value, /, axis: Axes | None = None, *, keepdims: bool = False) -> Any:
    """How many elements are not zero."""
    return sum(astype(x, bool_), axis, keepdims=keepdims)


@array_function(np.ptp)
def ptp(x: Value, /, axis: Axes | None = None, *, keepdims: bool = False) -> Any:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


@array_function(np.array_equal)
def array_equal(a: Tracer, b: Tracer, /, equal_nan: bool = False) -> Any:
    return a.shape == b.shape and weak(all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b))


@array_function(np.array_equiv)
def array_equiv(a1: Tracer, a2: Tracer) -> Any:
    sizes = zip(reversed(a1.shape), reversed(a2.shape))
    clashes = [(left, right) for left, right in sizes if left != right and left != 1 and right != 1]
    return not clashes and weak(all(a1 == a2))


# Means and spreads


def averaged(x: Value, dtype: DType | None) -> Value:
    """`x` in the dtype of its mean."""
    if dtype is not None and not is_a(dtype, Category.INEXACT):
        raise DTypeError(f"a mean is taken in a float or complex dtype, got dtype={dtype}")
    return astype(x, dtype or (float64 if is_a(x.dtype, Category.BITS) else x.dtype))


def _counted(x: Value, axes: Axes, where: Value | None) -> Value:
    if where is None:
        return count_along(x, axes)
    return over_axes(reduce_sum, masked(full_like(x, 1, int64), where, 0), axes)


def _divided(total: Value, count: Value) -> Value:
    return total / astype(count, total.dtype)


def _mean(x: Value, axes: Axes, where: Value | None) -> Value:
    return _divided(over_axes(reduce_sum, masked(x, where, 0), axes), _counted(x, axes, where))


@array_function(np.mean)
def mean(
    x: Value,
    /,
    axis: Axes | None = None,
    dtype: DType | None = None,
    *,
    keepdims: bool = False,
    where: Value | None = None,
) -> Value:
    """The mean over these axes, or all of them."""
    x, axes = averaged(x, dtype), reduced_axes(x, axis)
    return finished(astype(_mean(widened(x), axes, where), x.dtype), axes, keepdims)


def _spread(name: str, finish: Callable[[Value], Value]) -> ArrayFunction:
    def implementation(
        x: Value,
        /,
        axis: Axes | None = None,
        dtype: DType | None = None,
        *,
        ddof: Operand | None = None,
        correction: Operand | None = None,
        keepdims: bool = False,
        where: Value | None = None,
    ) -> Value:
        x, axes = averaged(x, dtype), reduced_axes(x, axis)
        wide = widened(x)
        squares = squared_magnitude(masked(wide - _mean(wide, axes, where), where, 0))
        count = _counted(x, axes, where)
        if lost := correction or ddof:
            count = arithmetic.maximum(apply(arithmetic.subtract, count, lost), 0)
        result = finish(_divided(over_axes(reduce_sum, squares, axes), count))
        return finished(astype(result, dtype or part_dtype(x.dtype)), axes, keepdims)

    implementation.__doc__ = f"`np.{name}`, with `ddof` or `correction` taken off the count."
    return array_function(getattr(np, name), name=name)(implementation)


var, std = _spread("var", lambda variance: variance), _spread("std", flat_at_zero)


@array_function(np.average)
def average(
    x: Tracer,
    /,
    axis: Axes | None = None,
    weights: Tracer | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        result = as_value(mean(x, axis, keepdims=keepdims))
        count = astype(count_along(x.value, reduced_axes(x.value, axis)), result.dtype)
        return (result, views.broadcast_to(count, result.shape)) if returned else result
    dtype = np.result_type(x.dtype, weights.dtype, *([float64] if is_a(x.dtype, Category.BITS) else []))
    axes = reduced_axes(x.value, axis if weights.ndim != x.ndim else None)
    shape, given = tuple(x.value.shape[each] for each in axes), astype(weights.value, dtype)
    given = views.conform(given, shape, "expected weights of shape ", shape, ", got ", given.shape)
    scale = moveaxis(views.expand_dims(given, range(len(axes), x.ndim)), range(len(axes)), axes)
    total = as_value(sum(scale, axis, keepdims=keepdims))
    fail_if(logic.equal(total, 0), DivisionByZeroError, "the weights sum to zero")
    result = as_value(sum(x * scale, axis, keepdims=keepdims)) / total
    return (result, views.broadcast_to(total, result.shape)) if returned else result


# Passing over NaN


def _define_nan_skipping(function: ArrayFunction) -> None:
    name = f"nan{function.__name__}"

    @array_function(getattr(np, name), name=name)
    def implementation(x: Value, /, *args: Any, where: Value | None = None, **kwargs: Any) -> Any:
        is_number = masked(~logic.isnan(x), where, False)
        if function not in (max, min):
            return function(x, *args, where=is_number, **kwargs)
        if not is_a(x.dtype, Category.INEXACT):
            return function(x, *args, where=where, **kwargs)
        result = function(select(is_number, x, -np.inf if function is max else np.inf), *args, **kwargs).value
        if kwargs.pop("initial", None) is not None:
            return result
        return select(any(is_number, *args, **kwargs).value, result, np.nan)


for _function in (sum, prod, mean, var, std, max, min):
    _define_nan_skipping(_function)


def _define_nan_skipping_position(function: ArrayFunction, worst: float) -> None:
    name = f"nan{function.__name__}"

    @array_function(getattr(np, name), name=name)
    def implementation(a: Value, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if is_a(a.dtype, Category.INEXACT):
            fail_if(as_value(all(logic.isnan(a), axis)), ArgumentError, f"{name} found a slice with only NaN")
        return function(_with_nan_as(a, worst), axis, keepdims=keepdims)


def _with_nan_as(x: Value, number: float) -> Value:
    return select(logic.isnan(x), number, x) if is_a(x.dtype, Category.INEXACT) else x


_define_nan_skipping_position(argmax, -np.inf)
_define_nan_skipping_position(argmin, np.inf)


# Running totals


def running(x: Value, axis: int, combiner: Combiner) -> Value:
    along = partial(cumulative, axis=views.normalize_axis(axis, x.rank))
    if combiner == "add" or not is_a(x.dtype, Category.COMPLEX):
        return along(x, combiner=combiner)
    if combiner != "multiply":
        raise DTypeError(f"a running {combiner} does not take {x.dtype}")
    return complex_cumprod(x, views.normalize_axis(axis, x.rank))


def _flattening(name: str, combiner: Combiner) -> ArrayFunction:
    def implementation(x: Value, /, axis: int | None = None, dtype: DType | None = None) -> Value:
        x = views.flatten(x) if axis is None or x.rank == 0 else x
        return running(_accumulator(x, dtype), axis or 0, combiner)

    implementation.__doc__ = f"`np.{name}`: the running total along an axis, or of the flattened array."
    return array_function(getattr(np, name), name=name)(implementation)


def _cumulative(name: str, flattening: ArrayFunction, identity: int) -> ArrayFunction:
    def implementation(
        x: Value, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
    ) -> Value:
        if axis is None and x.rank > 1:
            raise ArgumentError(f"{name} needs an axis for an array of rank {x.rank}")
        result = as_value(flattening(x, axis, dtype))
        if not include_initial:
            return result
        axis = views.normalize_axis(axis or 0, result.rank)
        first = full(with_entry(result.shape, axis, 1), identity, result.dtype)
        return views.concat(first, result, axis=axis)

    implementation.__doc__ = f"`np.{name}`: the running total along an axis."
    return array_function(getattr(np, name), name=name)(implementation)


cumsum, cumprod = _flattening("cumsum", "add"), _flattening("cumprod", "multiply")
cumulative_sum = _cumulative("cumulative_sum", cumsum, 0)
cumulative_prod = _cumulative("cumulative_prod", cumprod, 1)


@array_function(np.nancumsum)
def nancumsum(a: Value, axis: Any = None, dtype: Any = None) -> Any:
    return cumsum(_with_nan_as(a, 0), axis, dtype)


@array_function(np.nancumprod)
def nancumprod(a: Value, axis: Any = None, dtype: Any = None) -> Any:
    return cumprod(_with_nan_as(a, 1), axis, dtype)
