"""What Paddle's detection ops share. A box is (left, top, right, bottom), along a tensor's last axis.

Where coordinates count pixels, a box includes its last one. Its sides are then longer by an `edge` of 1.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.ordering import in_order
from tensorweld.ops import views
from tensorweld.ops.creation import from_array, from_size, number, positions
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images.suppression import suppress_overlaps
from tensorweld.ops.indexing import check_index, element_at
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import search_sorted
from tensorweld.ops.transcendental import exp
from tensorweld.support.errors import ShapeError, UnsupportedError


def with_shape(name: str, x: Value, *shape: Size | None) -> Value:
    """Widened. None stands for any size."""
    if x.rank != len(shape):
        raise ShapeError(f"expected {name} of rank {len(shape)}, got {x.type}")
    wanted = tuple(own if size is None else size for own, size in zip(x.shape, shape))
    return widened(views.conform(x, wanted, f"expected {name} of shape ", wanted, ", got ", x.shape))


def table(like: Value, numbers: Sequence[float], *shape: int) -> Value:
    return from_array(np.reshape(numbers, shape).astype(like.dtype))


def corners_of(boxes: Value) -> list[Value]:
    return [element_at(boxes, boxes.rank - 1, each) for each in range(4)]


def halves(boxes: Value) -> tuple[Value, Value]:
    return views.narrow(boxes, boxes.rank - 1, 0, 2), views.narrow(boxes, boxes.rank - 1, 2, 2)


def joined(first: Value, second: Value) -> Value:
    """Undoes `halves`."""
    return views.concat(*views.broadcast_together(first, second), axis=-1)


def centre_and_size(boxes: Value, edge: int) -> tuple[Value, Value]:
    low, high = halves(boxes)
    size = high - low + edge
    return low + size / 2, size


def moved(boxes: Value, shift: Value, growth: Value, edge: int) -> tuple[Value, Value]:
    """The low and high corners. The shift is relative to the box's size, and the growth is a logarithm."""
    centre, size = centre_and_size(boxes, edge)
    centre, size = shift * size + centre, exp(growth) * size
    return centre - size / 2, centre + size / 2 - edge


def image_numbers(counts: Value, box_count: Size) -> Value:
    """For each box of a list that has `counts` boxes for each image in turn, its image."""
    ends = cumulative(astype(with_shape("numbers of boxes", counts, None), int64), axis=0, combiner="add")
    images = search_sorted(ends, positions((box_count,), 0), right=True)
    return check_index(images, extent=counts.shape[0], wraps=False)


def required_counts(counts: Value | None) -> Value:
    if counts is None:
        raise UnsupportedError("expected the number of boxes in each image as an operand, since LoD is not supported")
    return counts


def boxes_at(boxes: Value, place: Value) -> Value:
    spread = views.broadcast_to(boxes, (*place.shape[:-1], *boxes.shape[-2:]))
    return in_order(spread, views.expand_dims(place, [-1]), -2)


def survivors(boxes: Value, is_candidate: Value, threshold: float, most: int, edge: int | None) -> Value:
    """Of rows of boxes that are in order. A negative `most` sets no limit."""
    limit = from_size(is_candidate.shape[-1] if most < 0 else most)
    return suppress_overlaps(boxes, number(threshold, boxes.dtype), is_candidate, limit, edge=edge)


def require_fixed(threshold: float, eta: float) -> None:
    if eta < 1 and threshold > 0.5:
        raise UnsupportedError(f"a threshold that adapts is not supported, got an eta of {eta}")
