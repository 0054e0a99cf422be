"""Splitting an axis into parts, and stacking parts along a new one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import divided_evenly, require_between
from tensorweld.ops import views
from tensorweld.support.errors import ArgumentError, ShapeError


def split(x: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    axis = views.normalize_axis(axis, x.rank)
    extent = x.shape[axis]
    message = (f"cannot split axis {axis} of shape ", x.shape, " into parts of sizes ", tuple(sizes))
    for size in sizes:
        # The upper bound keeps the sum below from wrapping around.
        require_between(size, 0, extent, ShapeError, *message)
    current_builder().require(equal(sum(sizes), extent), ShapeError, *message)
    return [views.narrow(x, axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes)]


def stack(parts: Iterable[Value], axis: int) -> Value:
    return views.concat(*(views.expand_dims(part, [axis]) for part in parts), axis=axis)


def part_size(x: Value, axis: int, parts: int) -> Size:
    """Of each of so many equal parts of an axis."""
    if parts < 1:
        raise ArgumentError(f"expected a factor of at least 1, got {parts}")
    message = (f"expected a multiple of {parts} as the size of axis {axis}, got shape ", x.shape)
    return divided_evenly(x.shape[axis], parts, *message)
