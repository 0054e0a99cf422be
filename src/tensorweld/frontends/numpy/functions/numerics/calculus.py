"""Interpolating, differentiating and integrating a function that is known at some points."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, as_operand, as_tracer, as_value, is_sequence
from tensorweld.frontends.numpy.promotion import apply, common_dtype, in_common_dtype
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, bool_, float64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library.interpolation import finite_differences, piecewise_linear
from tensorweld.library.promotion import Operand
from tensorweld.ops.arithmetic import add, imag, make_complex, multiply, real, remainder
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import element_at, gather
from tensorweld.ops.logic import equal
from tensorweld.ops.sorting import argsort
from tensorweld.ops.views import (
    concat,
    conform,
    expand_dims,
    flatten,
    narrow,
    normalize_axes,
    normalize_axis,
    slice_axis,
)
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError


def _wrapped_around(knots: Value, heights: Value, period: Value) -> tuple[Value, Value]:
    """The points within one period, in order, and one more beyond each end."""
    knots = remainder(knots, period)
    order, count = argsort(knots), knots.shape[0]
    around = concat(narrow(order, 0, count - 1, 1), order, narrow(order, 0, 0, 1), axis=0)
    place = positions((count + 2,), 0)
    turns = astype(place > from_size(count), float64) - astype(place < 1, float64)
    return gather(knots, around) + turns * period, gather(heights, around)


@array_function(np.interp)
def interp(
    x: Value, xp: Value, fp: Value, left: Value | None = None, right: Value | None = None, period: Value | None = None
) -> Value:
    if xp.rank != 1 or fp.rank != 1:
        raise ShapeError(f"interp needs xp and fp of rank 1, got ranks {xp.rank} and {fp.rank}")
    if is_a(x.dtype, Category.COMPLEX) or is_a(xp.dtype, Category.COMPLEX):
        fail(DTypeError, "interp needs real x and xp")
    fp = conform(fp, xp.shape, "expected xp and fp of one length, got ", xp.shape, " and ", fp.shape)
    current_builder().require(at_least(xp.shape[0], 1), ShapeError, "interp needs at least one point")
    x, xp, fp = astype(x, float64), astype(xp, float64), astype(fp, np.promote_types(fp.dtype, float64))
    if period is not None:
        fail_if(equal(period, 0), ArgumentError, "the period must not be zero")
        period, left, right = abs(astype(period, float64)), None, None
        x, (xp, fp) = remainder(x, period), _wrapped_around(xp, fp, period)
    ends = [element_at(fp, 0, end) if it is None else astype(it, fp.dtype) for it, end in ((left, 0), (right, -1))]
    if fp.dtype == float64:
        return piecewise_linear(x, xp, fp, *ends)
    return make_complex(*(piecewise_linear(x, xp, *map(part, (fp, *ends))) for part in (real, imag)))


def _spacing(given: Any, y: Value, axis: int) -> Operand:
    """One distance, or those between coordinates."""
    if (spacing := as_operand(given)).value.rank == 0:
        return spacing
    message = ("expected ", y.shape[axis], f" coordinates along axis {axis}, got shape ", spacing.value.shape)
    coordinates = conform(spacing.value, (y.shape[axis],), *message)
    coordinates = astype(coordinates, float64) if is_a(coordinates.dtype, Category.BITS) else coordinates
    return Operand(narrow(coordinates, 0, 1, y.shape[axis] - 1) - narrow(coordinates, 0, 0, y.shape[axis] - 1))


@array_function(np.gradient)
def gradient(f: Value, *varargs: Any, axis: Axes | None = None, edge_order: int = 1) -> Any:
    axes = range(f.rank) if axis is None else normalize_axes(axis, f.rank)
    if not varargs or (len(varargs) == 1 and not is_sequence(varargs[0])):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes) or f.dtype == bool_:
        fail(DTypeError, f"gradient needs numbers, and one spacing or one for each of {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ArgumentError(f"expected an edge_order of 1 or 2, got {edge_order}")
    y, slopes = astype(f, float64) if is_a(f.dtype, Category.INTEGER) else f, []
    for each, given in zip(axes, varargs):
        message = (f"gradient needs more than {edge_order} elements along axis {each}, got shape ", y.shape)
        current_builder().require(at_least(y.shape[each], edge_order + 1), ShapeError, *message)
        heights, spacing = in_common_dtype(y, _spacing(given, y, each))
        slopes.append(astype(finite_differences(heights, each, spacing, edge_order), y.dtype))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@array_function(np.trapezoid)
def trapezoid(y: Value, x: Tracer | None = None, dx: Any = 1.0, axis: int = -1) -> Any:
    axis = normalize_axis(axis, y.rank)
    if x is not None:
        dx = (
            np.diff(x, axis=axis - y.rank) if x.ndim > 1 else expand_dims(as_value(np.diff(x)), range(1, y.rank - axis))
        )
    sums = slice_axis(y, axis, 1, None) + slice_axis(y, axis, None, -1)
    return np.sum(as_tracer(apply(multiply, dx, sums)) / 2.0, axis - y.rank)


@array_function(np.ediff1d)
def ediff1d(ary: Value, to_end: Value | None = None, to_begin: Value | None = None) -> Value:
    x = flatten(ary)
    parts = [
        each for each in (to_begin, slice_axis(x, 0, 1, None) - slice_axis(x, 0, None, -1), to_end) if each is not None
    ]
    if not all(np.can_cast(each.dtype, x.dtype, "same_kind") for each in parts):
        fail(DTypeError, f"to_begin and to_end must be of the same kind as {x.dtype}")
    return concat(*(astype(flatten(each), x.dtype) for each in parts), axis=0)


@array_function(np.unwrap)
def unwrap(p: Tracer, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Any:
    steps, axis = np.diff(p, axis=axis), normalize_axis(axis, p.ndim)
    dtype = common_dtype([as_operand(steps), as_operand(period)])
    is_whole = is_a(dtype, Category.INTEGER)
    half = period // 2 if is_whole else period / 2
    folded = (steps + half) % period - half
    # A step of exactly half a period keeps its direction. An odd period has no such step.
    is_ambiguous = (folded == -half) & (steps > 0) & (period % 2 == 0 if is_whole else True)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    corrections = np.where(is_small, 0, np.where(is_ambiguous, half, folded) - steps)
    first, rest = (slice_axis(p.value, axis, *bounds) for bounds in ((None, 1), (1, None)))
    return concat(astype(first, dtype), astype(apply(add, rest, corrections.cumsum(axis)), dtype), axis=axis)
