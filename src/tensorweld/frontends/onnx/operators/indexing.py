"""Operators that pick elements by position."""

from __future__ import annotations

from tensorweld.frontends.common.operands import Integers, as_scalar, known_integers, sizes_of
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import diagonals
from tensorweld.library.contents import contents
from tensorweld.ops import arithmetic, indexing, views
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import ShapeError

# No axis is this long. Exporters write INT64_MAX for "to the end", which must stay out of size arithmetic.
_BEYOND_ANY_AXIS = 2**48


@operator("Slice")
def slice_axes(
    x: Value, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Value:
    firsts, lasts = _slice_ends(starts, "start"), _slice_ends(ends, "end")
    chosen = range(len(firsts)) if axes is None else known_integers(axes, "axes")
    strides = [1] * len(firsts) if steps is None else known_integers(steps, "steps")
    lengths = [len(each) for each in (firsts, lasts, chosen, strides)]
    if len(set(lengths)) > 1:
        raise ShapeError(f"expected as many starts, ends, axes and steps, got {lengths}")
    for axis, start, end, step in zip(views.normalize_axes(chosen, x.rank), firsts, lasts, strides):
        x = _slice_axis(x, axis, start, end, step)
    return x


def _slice_ends(ends: Integers, name: str) -> list[Size]:
    if isinstance(ends, Value) and contents(ends) is None:
        ends = arithmetic.minimum(arithmetic.maximum(astype(ends, int64), -_BEYOND_ANY_AXIS), _BEYOND_ANY_AXIS)
    return sizes_of(ends, name)


def _slice_axis(x: Value, axis: int, start: Size, end: Size, step: int) -> Value:
    extent = x.shape[axis]

    def counted_from_front(position: Size) -> Size:
        if isinstance(position, int) and abs(position) >= _BEYOND_ANY_AXIS:
            return extent if position > 0 else -1
        return views.from_either_end(position, extent)

    start, end = map(counted_from_front, current_builder().resolve((start, end)))
    start = symbolic.maximum(start, 0)  # Even for a backward slice, which Python would leave empty.
    if step > 0:
        distance = symbolic.minimum(end, extent) - start
    elif step < 0:
        start = symbolic.minimum(start, extent - 1)
        distance = start - symbolic.maximum(end, -1)
    else:
        raise ShapeError("a slice's step must not be zero")
    if abs(step) >= _BEYOND_ANY_AXIS:
        distance, step = symbolic.minimum(distance, 1), 1
    return views.narrow(x, axis, start, symbolic.maximum(symbolic.ceil_div(distance, abs(step)), 0), step)


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> Value:
    if indices.rank == 0 and (known := contents(indices)) is not None:
        return indexing.element_at(x, views.normalize_axis(axis, x.rank), known.item())
    return indexing.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    return indexing.gather(x, *indexing.element_coordinates(x, indices, axis))


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return indexing.gather_nd(x, indices, batch_dims)


@operator("NonZero")
def nonzero(x: Value) -> Value:
    rows = [views.expand_dims(index, [0]) for index in indexing.nonzero(x)]
    return views.narrow(rows[0], 0, 0, 0) if x.rank == 0 else views.concat(*rows, axis=0)


@operator("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """The condition may be shorter than the axis."""
    if condition.rank != 1:
        raise ShapeError(f"expected a vector as the condition, got {condition.type}")
    (chosen,) = indexing.nonzero(condition)
    return indexing.take(views.flatten(x), chosen, 0) if axis is None else indexing.take(x, chosen, axis)


@operator("ReverseSequence")
def reverse_prefixes(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise ShapeError(f"expected batch and time as the first two axes, got {batch_axis} and {time_axis} of {x.type}")
    message = ("expected a length for each of ", x.shape[batch_axis], " sequences, got shape ", lengths.shape)
    lengths = views.conform(lengths, [x.shape[batch_axis]], *message)
    lengths = indexing.check_index(lengths, extent=x.shape[time_axis] + 1, wraps=False)
    lengths = views.expand_dims(lengths, [axis for axis in range(x.rank) if axis != batch_axis])
    times = positions(x.shape, time_axis)
    return indexing.take_along_axis(x, select(times < lengths, lengths - 1 - times, times), time_axis)


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int) -> Value:
    return diagonals.triangle(x, from_size(0) if k is None else as_scalar(k), upper=bool(upper))
