"""Ops that repeat, reverse or shift elements."""

from __future__ import annotations

from functools import reduce

from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.items import Item, kind_of
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.movement.shapes import or_inferred
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.library import repeating
from tensorweld.ops import views
from tensorweld.ops.creation import require_shape
from tensorweld.support.errors import FileFormatError, ShapeError


@operator("expand")
def expand(x: Value, shape: Shape) -> Value:
    """A size of -1 keeps the input's."""
    if (added := len(shape) - x.rank) < 0:
        raise ShapeError(f"cannot expand {x.type} to the rank {len(shape)}")
    require_shape(shape[:added])
    kept = (or_inferred(size, own) for size, own in zip(shape[added:], x.shape))
    return views.broadcast_to(x, (*shape[:added], *kept))


@operator("expand_as")
def expand_as(x: Value, y: Value | None, *, target_shape: Shape = ()) -> Value:
    return expand(x, target_shape if y is None else y.shape)


@operator("broadcast_tensors")
def broadcast_tensors(x: list[Value]) -> list[Value]:
    return views.broadcast_together(*x)


@operator("meshgrid")
def meshgrid(x: list[Value]) -> list[Value]:
    return views.broadcast_together(*repeating.grid_lines(x, range(len(x))))


@operator("tile")
def tile(x: Value, repeat_times: Shape) -> Value:
    return repeating.tile(x, repeat_times)


@operator("repeat_interleave", "repeat_interleave_with_tensor_index")
def repeat_interleave(x: Value, repeats: Item, *, axis: int, output_size: int = -1) -> Value:
    axis = views.normalize_axis(axis, x.rank)
    if isinstance(repeats, Value):
        result = repeating.repeat_each(x, repeats, axis)
    elif isinstance(repeats, int):
        result = repeating.repeat_evenly(x, repeats, axis)
    else:
        raise FileFormatError(f"expected a tensor or an integer as repeats, got {kind_of(repeats)}")
    if output_size < 1:
        return result
    message = (f"expected the repeats to add up to {output_size}, got ", result.shape[axis])
    return views.conform(result, with_entry(x.shape, axis, output_size), *message)


# Reversing and shifting


@operator("flip", "reverse")
def flip(x: Value, axis: Axes) -> Value:
    """An axis that is listed twice is flipped once."""
    return reduce(views.flip, sorted({views.normalize_axis(each, x.rank) for each in axis}), x) if x.rank else x


@operator("roll")
def roll(x: Value, shifts: Shape, *, axis: Axes = ()) -> Value:
    if len(shifts) != max(len(axis), 1):
        raise ShapeError(f"expected a shift for each of the axes {axis}, got {len(shifts)}")
    for shift, each in zip(shifts, axis or [None]):
        x = repeating.roll(x, shift, each)
    return x


old("expand", "tile", repeat_times="ExpandTimes expand_times_tensor expand_times")
old("expand_v2", "expand", shape="Shape expand_shapes_tensor shape")
old("expand_as_v2", "expand_as")
old("tile", repeat_times="RepeatTimes repeat_times_tensor repeat_times")
old("repeat_interleave", axis="dim")
