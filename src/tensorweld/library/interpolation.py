"""Values and slopes of a function that is known at some points."""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import select
from tensorweld.ops.indexing import element_at, gather
from tensorweld.ops.logic import equal, isnan
from tensorweld.ops.sorting import search_sorted
from tensorweld.ops.views import concat, expand_dims, narrow


def piecewise_linear(x: Value, knots: Value, heights: Value, left: Value, right: Value) -> Value:
    """Through the points of two float vectors that are not empty. `left` and `right` lie beyond the ascending knots."""
    last = knots.shape[0] - 1
    here = maximum(search_sorted(knots, x, right=True, is_gradual=True) - 1, 0)
    after = minimum(here + 1, from_size(last))
    (x0, x1), (y0, y1) = ((gather(each, here), gather(each, after)) for each in (knots, heights))
    slope = (y1 - y0) / select(equal(here, after), 1, x1 - x0)
    line, from_above = slope * (x - x0) + y0, slope * (x - x1) + y1
    # An infinite knot or height gives NaN from its own side only.
    line = select(isnan(line), select(equal(x, x0) | (isnan(from_above) & equal(y0, y1)), y0, from_above), line)
    line = select(x < element_at(knots, 0, 0), left, select(x > element_at(knots, 0, last), right, line))
    return select(isnan(x) & (from_size(last) > 0), x, line)


def finite_differences(y: Value, axis: int, spacing: Value, edge_order: int) -> Value:
    """The slope along an axis that is longer than `edge_order`, with an error of the second order inside.

    `spacing` is a scalar, or a vector with the distance from each point to the next.
    """
    length = y.shape[axis]

    def at(start: Size, size: Size = 1) -> Value:
        return narrow(y, axis, start, size)

    def gap(start: Size, size: Size = 1) -> Value:
        return expand_dims(narrow(spacing, 0, start, size), range(1, y.rank - axis)) if spacing.rank else spacing

    def at_end(end: Size, inward: int) -> Value:
        near, nearest = gap(end + min(inward, 0)), at(end + inward) - at(end)
        if edge_order == 1:
            return (nearest if inward > 0 else at(end) - at(end + inward)) / near
        far, farther = gap(end + inward + min(inward, 0)), at(end + 2 * inward) - at(end + inward)
        return (nearest / near + (nearest / near - farther / far) * (near / (near + far))) * inward

    before, middle, after = (at(start, length - 2) for start in range(3))
    if spacing.rank:
        behind, ahead = gap(0, length - 2), gap(1, length - 2)
        inside = ((middle - before) * (ahead / behind) + (after - middle) * (behind / ahead)) / (behind + ahead)
    else:
        inside = (after - before) / (2 * spacing)
    return concat(at_end(0, 1), inside, at_end(length - 1, -1), axis=axis)
