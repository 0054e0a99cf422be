"""Putting the maxima of a pool back where they came from."""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops import views
from tensorweld.ops.creation import full
from tensorweld.ops.indexing import along_axis, check_index, scatter


def unpool(x: Value, offsets: Value, shape: Shape, first_axis: int) -> Value:
    """Zeros of this shape, with each element at its offset. Offsets count through the axes from `first_axis` on."""
    message = ("expected an index for each element, got shapes ", offsets.shape, " and ", x.shape)
    offsets = views.conform(offsets, x.shape, *message)

    def merged(each: Value) -> Value:
        return views.reshape(each, shape=(*each.shape[:first_axis], product(each.shape[first_axis:])))

    zeros = merged(full(shape, 0, x.dtype))
    places = check_index(merged(offsets), extent=zeros.shape[-1], wraps=False)
    return views.reshape(scatter(zeros, merged(x), *along_axis(zeros, places, first_axis), mode="set"), shape=shape)
