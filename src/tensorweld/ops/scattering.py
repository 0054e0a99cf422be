"""Indexed updates as the frameworks spell them, on top of `indexing.scatter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from tensorweld.ir.dtypes import Category, float64, int64, is_a
from tensorweld.ir.errors import DTypeError, ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.loops import identity_of
from tensorweld.ir.types import Shape
from tensorweld.ops import views
from tensorweld.ops.arithmetic import floor_divide
from tensorweld.ops.creation import full_like
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import UpdateMode, check_index, coordinates, element_at, scatter

Reduction: TypeAlias = UpdateMode | Literal["mean"]


def as_assigned(value: Value, shape: Shape) -> Value:
    """Broadcasts as an assignment does, which also drops leading axes of size 1."""
    spare = value.rank - len(shape)
    return views.broadcast_to(views.squeeze(value, range(spare)) if spare > 0 else value, shape)


def row_coordinates(x: Value, indices: Value) -> list[Value]:
    """Each row along the last axis of `indices` picks from the first axes of `x`."""
    depth = x.builder.pin(indices.shape[-1]) if indices.rank else 0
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
