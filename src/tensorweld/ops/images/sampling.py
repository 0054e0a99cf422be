"""Reading images between their elements: interpolation, resizing and adaptive pooling.

All of it is gathers with computed indices and weights, so none of it needs an op or a derivative of its own.
Coordinates are floats that count elements, with the first one's centre at 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tensorweld.ir.dtypes import DType, float64, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, ceil_div, maximum
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops import arithmetic
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import gather
from tensorweld.ops.logic import equal, isfinite
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.views import broadcast_together, expand_dims, reshape
from tensorweld.support.errors import ShapeError

_BEYOND_ANY_AXIS = 2.0**48


class Filter(NamedTuple):
    """An element's weight, by its distance from the coordinate. It is zero from `radius` on."""

    radius: int
    weight: Callable[[Value], Value]


LINEAR = Filter(1, lambda distance: select(distance > 1, 0, 1 - distance))


def cubic(slope: float) -> Filter:
    """Keys' cubic convolution, whose one free parameter is its slope at distance 1."""

    def weight(distance: Value) -> Value:
        near = (distance - 1) * ((distance * (slope + 2) - 1) * distance - 1)
        far = (distance - 1) * (distance - 2) * (distance - 2) * slope
        return select(distance >= 2, 0, select(distance > 1, far, near))

    return Filter(2, weight)


class Taps(NamedTuple):
    """The positions to read along one axis, and their weights. The last axis of both counts the taps."""

    position: Value
    weight: Value

    def inside(self, extent: Size) -> Taps:
        """Gives no weight to the taps beyond the axis, which would otherwise read its nearest end."""
        is_inside = (self.position >= 0) & (self.position < from_size(extent))
        return Taps(self.position, select(is_inside, self.weight, 0))

    def normalised(self) -> Taps:
        total = reduce_sum(self.weight, axes=[-1])
        return Taps(self.position, self.weight / select(equal(total, 0), 1, total))


def float_size(like: Value, size: Size, dtype: DType = float64) -> Value:
    return astype(from_size(size), dtype)


def counting(like: Value, rank: int, axis: int, size: Size) -> Value:
    """`range(size)` along one axis of a tensor whose other axes have size 1."""
    return positions(with_entry((1,) * rank, axis % rank, size), axis % rank)


def as_index(whole: Value) -> Value:
    """A float that is a whole number, however large, as an int64."""
    return astype(arithmetic.minimum(arithmetic.maximum(whole, -_BEYOND_ANY_AXIS), _BEYOND_ANY_AXIS), int64)


def rounded_away(x: Value) -> Value:
    """To the nearest whole number, with ties away from zero, as in C."""
    whole = arithmetic.trunc(x)
    return whole + arithmetic.trunc((x - whole) * 2)


def clamped(index: Value, extent: Size) -> Value:
    return arithmetic.minimum(arithmetic.maximum(index, 0), from_size(extent - 1))


def taps_around(coordinate: Value, kernel: Filter, stretch: Value | None = None, most_stretch: Size = 1) -> Taps:
    """The elements near each coordinate. A `stretch` widens the filter, and must not exceed `most_stretch`."""
    radius = kernel.radius * most_stretch
    coordinate = expand_dims(coordinate, [-1])
    steps = counting(coordinate, coordinate.rank, -1, 2 * radius) - from_size(radius - 1)
    below = arithmetic.floor(coordinate)
    ahead = astype(steps, coordinate.dtype) - (coordinate - below)
    distance = select(steps > 0, ahead, -ahead)  # Unlike `abs`, it has a slope on a whole element: that to the next.
    return Taps(as_index(below) + steps, kernel.weight(distance if stretch is None else distance / stretch))


def _require_readable(x: Value, axis: int) -> None:
    message = (f"cannot sample axis {axis} of shape ", x.shape, ", which is empty")
    current_builder().require(at_least(x.shape[axis], 1), ShapeError, *message)


def weighted_taps(x: Value, places: Sequence[Value | Taps]) -> Value:
    """Each combination of taps times its weights, with an axis appended for each axis that has taps.

    There is a place for each axis of `x`: taps, or an index that is in range. All of them broadcast together.
    """
    tapped = [axis for axis, place in enumerate(places) if isinstance(place, Taps)]
    indices, weights = [], []
    for axis, place in enumerate(places):
        added = [number - len(tapped) for number, each in enumerate(tapped) if each != axis]
        if isinstance(place, Taps):
            _require_readable(x, axis)
            weights.append(expand_dims(astype(place.weight, x.dtype), added))
        index = clamped(place.position, x.shape[axis]) if isinstance(place, Taps) else place
        indices.append(expand_dims(index, added))
    weight = reduce(arithmetic.multiply, weights)
    # A tap without weight must not bring in an infinity or a NaN, but its weight still has a gradient.
    read = gather(x, *broadcast_together(*indices))
    return select(equal(weight, 0) & ~isfinite(read), 0, read) * weight


def over_taps(reduction: Callable[..., Value], terms: Value, count: int) -> Value:
    """Reduces the last `count` axes away."""
    return reshape(reduction(terms, axes=range(-count, 0)), shape=terms.shape[:-count])


def interpolate(x: Value, places: Sequence[Value | Taps]) -> Value:
    return over_taps(reduce_sum, weighted_taps(x, places), sum(isinstance(place, Taps) for place in places))


# Resizing one axis. The indices and taps have the rank of `x`, and vary along that axis only.


def _whole_axes(x: Value) -> list[Value]:
    return [counting(x, x.rank, axis, size) for axis, size in enumerate(x.shape)]


def resample(x: Value, axis: int, taps: Taps) -> Value:
    """For floats of 32 bits or more."""
    return interpolate(x, [taps if each == axis else whole for each, whole in enumerate(_whole_axes(x))])


def pick(x: Value, axis: int, whole: Value) -> Value:
    """The elements at coordinates that are whole numbers, or the nearest ones that there are."""
    _require_readable(x, axis)
    indices = _whole_axes(x)
    indices[axis] = clamped(as_index(whole), x.shape[axis])
    return gather(x, *broadcast_together(*indices))


def _stretches(x: Value, axis: int, size: Size) -> tuple[Value, Value, Value]:
    """Of `size` stretches that are as even as whole elements allow: indices that cover each, its start and its end."""
    extent, parts = from_size(x.shape[axis]), from_size(size)
    part = counting(x, x.rank + 1, axis, size)
    start = arithmetic.truncating_divide(part * extent, parts)
    end = arithmetic.truncating_divide((part + 1) * extent + parts - 1, parts)
    return start + counting(x, x.rank + 1, -1, ceil_div(x.shape[axis], maximum(size, 1)) + 1), start, end


def adaptive_mean(x: Value, axis: int, size: Size) -> Value:
    """The mean of each of `size` stretches. For floats of 32 bits or more."""
    index, start, end = _stretches(x, axis, size)
    return resample(x, axis, Taps(index, astype(index < end, x.dtype) / astype(end - start, x.dtype)))


def adaptive_windows(x: Value, axis: int, size: Size) -> Value:
    """The elements of each of `size` stretches, along a new last axis. The shorter ones repeat their last."""
    _require_readable(x, axis)
    index, _, end = _stretches(x, axis, size)
    indices = [expand_dims(each, [-1]) for each in _whole_axes(x)]
    indices[axis] = arithmetic.minimum(index, end - 1)
    return gather(x, *broadcast_together(*indices))
