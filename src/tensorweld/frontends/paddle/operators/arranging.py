"""Ops that cut a tensor into parts, or that repeat, reverse or shift its elements."""

from __future__ import annotations

from functools import reduce

from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.items import Item, kind_of
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir import limits
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.library import repeating, splitting
from tensorweld.library.guards import decided, require_between
from tensorweld.ops import indexing, views
from tensorweld.ops.creation import require_shape
from tensorweld.support.errors import FileFormatError, ShapeError


def or_inferred(size: Size, inferred: Size) -> Size:
    """`inferred`, where the size is -1."""
    current_builder().require(at_least(size, -1), ShapeError, "expected a size or -1, got ", size)
    if (is_given := decided(at_least(size, 0), likely=True)) is None:
        return views.from_either_end(size, inferred + 1)
    return size if is_given else inferred


# Cutting


@operator("split")
def split(x: Value, sections: Shape = (), axis: int = 0, *, num: int = 0) -> list[Value]:
    if num:
        return split_evenly(x, axis, num=num)
    rest = x.shape[views.normalize_axis(axis, x.rank)] - sum(symbolic.maximum(size, 0) for size in sections)
    return splitting.split(x, [or_inferred(size, rest) for size in sections], axis)


@operator("split_with_num")
def split_evenly(x: Value, axis: int, *, num: int) -> list[Value]:
    if num < 1:
        raise ShapeError(f"expected at least one section, got {num}")
    limits.NODES.enforce(num)
    return splitting.split(x, [x.shape[views.normalize_axis(axis, x.rank)] // num] * num, axis)


@operator("unbind", "unstack")
def unstack(x: Value, *, axis: int = 0, num: int = 0) -> list[Value]:
    axis = views.normalize_axis(axis, x.rank)
    limits.NODES.enforce(count := num or current_builder().pin(x.shape[axis]))
    current_builder().require(equal(x.shape[axis], count), ShapeError, f"expected {count} slices, got ", x.shape[axis])
    return [indexing.element_at(x, axis, each) for each in range(count)]


@operator("crop")
def crop(x: Value, shape: Shape = (), offsets: Shape = ()) -> Value:
    """A size of -1 reaches to the end."""
    shape, offsets = shape or (-1,) * x.rank, offsets or (0,) * x.rank
    message = ("cannot crop shape ", shape, " at offsets ", offsets, " from ", x.shape)
    if not len(shape) == len(offsets) == x.rank:
        raise ShapeError(f"expected a size and an offset for each axis of {x.type}, got {shape} and {offsets}")
    for axis, (size, offset, extent) in enumerate(zip(shape, offsets, x.shape)):
        size = or_inferred(size, extent - offset)
        require_between(offset, 0, extent, ShapeError, *message)
        require_between(size, 0, extent - offset, ShapeError, *message)
        x = views.narrow(x, axis, offset, size)
    return x


# Repeating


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


old("crop_tensor", "crop")
old("expand", "tile", repeat_times="ExpandTimes expand_times_tensor expand_times")
old("expand_v2", "expand", shape="Shape expand_shapes_tensor shape")
old("expand_as_v2", "expand_as")
old("tile", repeat_times="RepeatTimes repeat_times_tensor repeat_times")
old("repeat_interleave", axis="dim")
