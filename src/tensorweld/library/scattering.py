"""Indexed updates as the frameworks spell them, on top of `indexing.scatter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from tensorweld.ir.dtypes import Category, bool_, float64, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.kernel.loops import identity_of
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops import views
from tensorweld.ops.arithmetic import floor_divide
from tensorweld.ops.creation import full, full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import UpdateMode, check_index, coordinates, element_at, nonzero, scatter
from tensorweld.support.errors import DTypeError, ShapeError

Reduction: TypeAlias = UpdateMode | Literal["mean"]


def as_assigned(value: Value, shape: Shape) -> Value:
    """Broadcasts as an assignment does, which also drops leading axes of size 1."""
    spare = value.rank - len(shape)
    return views.broadcast_to(views.squeeze(value, range(spare)) if spare > 0 else value, shape)


def row_coordinates(x: Value, indices: Value) -> list[Value]:
    """Each row along the last axis of `indices` picks from the first axes of `x`."""
    depth = current_builder().pin(indices.shape[-1]) if indices.rank else 0
    if not 0 < depth <= x.rank:
        raise ShapeError(f"expected indices whose last size is from 1 to {x.rank}, got {indices.type}")
    checked = {
        axis: check_index(element_at(indices, indices.rank - 1, axis), extent=x.shape[axis]) for axis in range(depth)
    }
    return coordinates(x, checked, 0)


def scatter_reduce(
    x: Value, updates: Value, places: Sequence[Value], reduction: Reduction, *, include_self: bool = True
) -> Value:
    """The updates do not broadcast. Without `include_self`, an element that gets any takes no part in their result."""
    shape = places[0].shape
    updates = views.conform(updates, shape, "expected updates of shape ", shape, ", got ", updates.shape)
    if reduction == "mean":
        return _scatter_mean(x, updates, places, include_self=include_self)
    if not include_self and reduction != "set":
        x = scatter(x, full_like(updates, identity_of(reduction, x.dtype)), *places, mode="set")
    return scatter(x, updates, *places, mode=reduction)


def _scatter_mean(x: Value, updates: Value, places: Sequence[Value], *, include_self: bool) -> Value:
    """A mean of integers is rounded down."""
    if not is_a(x.dtype, Category.REAL):
        raise DTypeError(f"a mean needs integers or real floats, got {x.dtype}")
    is_float = is_a(x.dtype, Category.FLOAT)
    wide = float64 if is_float else x.dtype if x.dtype.itemsize == 8 else int64
    totals = scatter_reduce(astype(x, wide), astype(updates, wide), places, "add", include_self=include_self)
    counts = scatter_reduce(
        full_like(x, 1, wide), full_like(updates, 1, wide), places, "add", include_self=include_self
    )
    return astype(totals / counts if is_float else floor_divide(totals, counts), x.dtype)


def reduce_segments(rows: Value, segments: Value, count: Size, reduction: Reduction) -> Value:
    """Combines the rows that have the same number in the vector `segments`. A segment without rows gives zeros."""
    zeros = full((count, *rows.shape[1:]), 0, rows.dtype)
    places = coordinates(zeros, {0: check_index(segments, extent=count, wraps=False)}, 0)
    return scatter_reduce(zeros, rows, places, reduction, include_self=reduction == "add")


def first_part(updates: Value, shape: Shape) -> Value:
    """Updates beyond those that the indices place are passed over."""
    if updates.rank != len(shape):
        raise ShapeError(f"expected updates of rank {len(shape)}, got {updates.type}")
    for size, extent in zip(shape, updates.shape):
        current_builder().require(
            at_least(extent, size), ShapeError, "expected updates of ", shape, ", got ", updates.shape
        )
    return views.strided_slice(updates, starts=(0,) * len(shape), steps=(1,) * len(shape), shape=shape)


def _conformed_mask(mask: Value, x: Value, axis: int) -> Value:
    shape = x.shape[axis : axis + mask.rank]
    return views.conform(mask, shape, "a bool index has shape ", mask.shape, ", but its axes have ", shape)


def listed_coordinates(x: Value, indices: Sequence[Value | None]) -> list[Value]:
    """Advanced indexing of the first axes. None stands for a whole axis, and a mask for as many as it has."""
    checked: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if axis >= x.rank:
            raise ShapeError(f"too many indices for {x.type}")
        if index is None:
            axis += 1
            continue
        if index.dtype == bool_:
            found = nonzero(_conformed_mask(index if index.rank else views.flatten(index), x, axis))
        else:
            found = [check_index(index, extent=x.shape[axis])]
        checked.update(enumerate(found, axis))
        axis += len(found)
    are_adjacent = max(checked) - min(checked) < len(checked)
    return coordinates(x, checked, min(checked) if are_adjacent else 0)


def put(x: Value, indices: Sequence[Value | None], value: Value, *, accumulate: bool) -> Value:
    """Sets or adds to `x` at `listed_coordinates`. One number under one mask needs no positions."""
    value, (first, *others) = astype(value, x.dtype), indices
    if first is not None and first.dtype == bool_ and not others and value.type.element_count == 1:
        mask, value = (
            views.expand_dims(_conformed_mask(first, x, 0), range(first.rank, x.rank)),
            views.reshape(value, shape=()),
        )
        return select(mask, x + value if accumulate else value, x)
    places = listed_coordinates(x, indices)
    return scatter(x, as_assigned(value, places[0].shape), *places, mode="add" if accumulate else "set")
