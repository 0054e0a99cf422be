"""Ops that cut a tensor into parts, or a part out of it."""

from __future__ import annotations

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.movement.shapes import or_inferred
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir import limits
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import splitting
from tensorweld.library.guards import require_between
from tensorweld.ops import indexing, views
from tensorweld.support.errors import ShapeError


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
    builder, axis = current_builder(), views.normalize_axis(axis, x.rank)
    limits.NODES.enforce(count := num or builder.pin(x.shape[axis]))
    builder.require(equal(x.shape[axis], count), ShapeError, f"expected {count} slices, got ", x.shape[axis])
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


old("crop_tensor", "crop")
