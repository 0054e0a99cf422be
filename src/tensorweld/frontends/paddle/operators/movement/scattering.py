"""Ops that write to part of a tensor: a slice, or positions that come from data."""

from __future__ import annotations

from typing import Any

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Axes, Numbers
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.creation import listed, typed_values
from tensorweld.frontends.paddle.operators.movement.indexing import as_index_list
from tensorweld.frontends.paddle.operators.movement.shapes import from_old_ends, slice_range_of, with_old_ends
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.scattering import Reduction, as_assigned, first_part, put, row_coordinates, scatter_reduce
from tensorweld.ops import indexing, views
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import ShapeError

_REDUCTIONS: dict[str, Reduction] = {
    "assign": "set",
    "add": "add",
    "mul": "multiply",
    "multiply": "multiply",
    "mean": "mean",
    "amax": "maximum",
    "amin": "minimum",
}

# Slices


@operator("set_value")
def set_slice(
    x: Value,
    starts: Shape,
    ends: Shape,
    steps: Axes = (),
    *,
    axes: Axes,
    decrease_axes: Axes = (),
    none_axes: Axes = (),
    shape: Axes = (),
    values: Numbers = (),
    tensor: Value | None = None,
    has_old_ends: bool = False,
) -> Value:
    steps = steps or (1,) * len(axes)
    ends = from_old_ends(x, axes, ends, steps) if has_old_ends else ends
    if tensor is None:
        tensor = listed(None, values=values, shape=shape, dtype=x.dtype)
    return set_slice_to(x, tensor, starts, ends, steps, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes)


@operator("set_value_with_tensor")
def set_slice_to(
    x: Value,
    values: Value,
    starts: Shape,
    ends: Shape,
    steps: Axes,
    *,
    axes: Axes,
    decrease_axes: Axes,
    none_axes: Axes,
) -> Value:
    builder = current_builder()
    if len(lengths := {len(each) for each in (axes, starts, ends, steps)}) > 1:
        raise ShapeError(f"expected as many starts, ends and steps as axes, got lists of {sorted(lengths)}")
    dropped, sizes = views.normalize_axes(decrease_axes, x.rank), list(x.shape)
    moves: dict[int, tuple[Size, int]] = {}
    for axis, start, end, step in zip(views.normalize_axes(axes, x.rank), starts, ends, steps):
        if axis in dropped:
            first, sizes[axis] = indexing.element_position(x, axis, start), 1
        else:
            first, sizes[axis] = slice_range_of(builder.tamed(x.shape[axis]), start, end, step)
        moves[axis] = first, step
    values = as_assigned(astype(values, x.dtype), _as_indexed(sizes, dropped, none_axes))
    values = views.reshape(values, shape=builder.resolve(tuple(sizes)))
    if not moves:
        return values
    places = (positions(values.shape, axis, *moves.get(axis, ())) for axis in range(x.rank))
    return indexing.scatter(x, values, *places, mode="set")


def _as_indexed(sizes: list[Size], dropped: Axes, none_axes: Axes) -> Shape:
    """A slice's shape as Python sees it. Each of `none_axes` adds a size of 1 before that axis of the tensor."""
    shape: list[Size] = []
    for axis, size in enumerate(sizes):
        shape += [1] * none_axes.count(axis) + ([] if axis in dropped else [size])
    return (*shape, *(1 for axis in none_axes if axis >= len(sizes)))


# Masks


@operator("masked_fill")
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return select(mask, astype(value, x.dtype), x)


@operator("index_put")
def index_put(x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    return put(x, indices, value, accumulate=accumulate)


# Indices


def _slices_at(x: Value, index: Value, axis: int) -> list[Value]:
    axis = views.normalize_axis(axis, x.rank)
    return indexing.coordinates(x, {axis: indexing.check_index(index, extent=x.shape[axis])}, axis)


@operator("scatter")
def scatter(x: Value, index: Value, updates: Value, *, overwrite: bool = True) -> Value:
    """Without `overwrite`, a row becomes the sum of its updates. Its old value is lost either way."""
    places = _slices_at(x, views.flatten(as_index_list(index)), 0)
    if index.rank == 0 and updates.rank < x.rank:
        updates = views.expand_dims(updates, [0])
    updates = first_part(updates, places[0].shape[:1] + updates.shape[1:])
    return scatter_reduce(x, updates, places, "set" if overwrite else "add", include_self=False)


@operator("scatter_nd_add")
def scatter_nd_add(x: Value, index: Value, updates: Value) -> Value:
    return scatter_reduce(x, updates, row_coordinates(x, index), "add")


@operator("index_add")
def index_add(x: Value, index: Value, add_value: Value, *, axis: int = 0) -> Value:
    return scatter_reduce(x, add_value, _slices_at(x, views.flatten(index), axis), "add")


@operator("put_along_axis")
def put_along_axis(
    x: Value, indices: Value, values: Value, *, axis: int, reduce: str = "assign", include_self: bool = True
) -> Value:
    places, reduction = indexing.element_coordinates(x, indices, axis), choose("reduce", reduce, _REDUCTIONS)
    return scatter_reduce(x, first_part(values, indices.shape), places, reduction, include_self=include_self)


def _old_assignment(given: dict[str, Any]) -> None:
    typed_values(given)
    with_old_ends(given)


old("set_value", x="Input", tensor="ValueTensor", ignores="dtype", adapt=_old_assignment)
old("scatter", index="Ids")
old("put_along_axis", x="Input", indices="Index", values="Value", results="Result")
