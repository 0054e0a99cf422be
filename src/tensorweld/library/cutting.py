"""Cutting, repeating and shifting elements, and the triangles and diagonals of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from tensorweld.ir.dtypes import Category, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.ops import logic, views
from tensorweld.ops.creation import from_size, full, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import coordinates, gather, picked, take
from tensorweld.ops.reductions import reduce_min, reduce_sum
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import search_sorted
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError

# Cutting


def split(x: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    axis = views.normalize_axis(axis, x.rank)
    extent = x.shape[axis]
    message = (f"cannot split axis {axis} of shape ", x.shape, " into parts of sizes ", tuple(sizes))
    for size in sizes:
        # The upper bound keeps the sum below from wrapping around.
        current_builder().require(at_least(size, 0), ShapeError, *message)
        current_builder().require(at_least(extent, size), ShapeError, *message)
    current_builder().require(equal(sum(sizes), extent), ShapeError, *message)
    return [views.narrow(x, axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes)]


def frames(x: Value, axis: int, size: Size, hop: int) -> Value:
    """The axis becomes two: the frames, which start `hop` apart, and the `size` elements of each."""
    builder, extent = current_builder(), x.shape[axis]
    if hop < 1:
        raise ShapeError(f"expected a positive step between frames, got {hop}")
    require_shape([size])
    builder.require(at_least(extent, size), ShapeError, "expected a frame of ", size, " samples, got ", extent)
    shape = ((extent - size) // hop + 1, size)
    return picked(x, positions(shape, 0, step=hop) + positions(shape, 1), axis)


# Repeating and shifting


def _spread(x: Value, outer: Shape, inner: Shape) -> Value:
    """Each axis tiled `outer` times, with each element repeated `inner` times."""
    require_shape(outer + inner)
    # Only axes that are repeated are split, so that the others need no index arithmetic.
    groups = [
        [*([(1, before)] if before != 1 else []), (size, size), *([(1, after)] if after != 1 else [])]
        for before, size, after in zip(outer, x.shape, inner)
    ]
    source, target = (tuple(pair[side] for group in groups for pair in group) for side in (0, 1))
    stretched = views.broadcast_to(views.reshape(x, shape=source), target)
    return views.reshape(stretched, shape=tuple(map(symbolic.product, zip(outer, x.shape, inner))))


def tile(x: Value, counts: Sequence[Size]) -> Value:
    """The counts and the axes are aligned at the end."""
    x = views.expand_dims(x, range(len(counts) - x.rank))
    return _spread(x, (1,) * (x.rank - len(counts)) + tuple(counts), (1,) * x.rank)


def repeat_evenly(x: Value, count: Size, axis: int) -> Value:
    ones = (1,) * x.rank
    return _spread(x, ones, with_entry(ones, views.normalize_axis(axis, x.rank), count))


def repeat_each(x: Value, counts: Value, axis: int) -> Value:
    """Each element along the axis, its own number of times."""
    builder, axis = current_builder(), views.normalize_axis(axis, x.rank)
    if not is_a(counts.dtype, Category.BITS):
        raise DTypeError(f"expected integer repeats, got {counts.dtype}")
    counts = views.broadcast_to(astype(counts, int64), x.shape[axis : axis + 1])
    least, total = (
        builder.define_size(views.reshape(op(counts, axes=[0]), shape=()), name, lower=None)
        for op, name in ((reduce_min, "least"), (reduce_sum, "total"))
    )
    builder.require(at_least(least, 0), ArgumentError, "repeats must not be negative, got ", least)
    require_shape((total,))
    ends = cumulative(counts, axis=0, combiner="add")
    return take(x, search_sorted(ends, positions((total,), 0), right=True), axis, wraps=False)


def roll(x: Value, shift: Size, axis: int | None) -> Value:
    """Without an axis, the elements move in row-major order."""
    if axis is None:
        return views.reshape(roll(views.flatten(x), shift, 0), shape=x.shape)
    axis = views.normalize_axis(axis, x.rank)
    length = x.shape[axis]
    moved = symbolic.minimum(shift % symbolic.maximum(length, 1), length)
    parts = views.narrow(x, axis, length - moved, moved), views.narrow(x, axis, 0, length - moved)
    return views.concat(*parts, axis=axis)


def grid_lines(vectors: Sequence[Value], axes: Sequence[int]) -> list[Value]:
    """Each vector along its own axis, so that they broadcast to a grid."""
    return [
        views.expand_dims(views.flatten(vector), [other for other in axes if other != axis])
        for vector, axis in zip(vectors, axes)
    ]


# Triangles and diagonals


def _column_minus_row(shape: Shape) -> Value:
    require_shape(shape)
    return positions(shape, 1) - positions(shape, 0)


def is_on_diagonal(shape: Shape, offset: Size) -> Value:
    return logic.equal(_column_minus_row(shape), from_size(offset))


def is_in_triangle(shape: Shape, offset: Value, *, upper: bool) -> Value:
    diagonals = _column_minus_row(shape)
    return diagonals >= offset if upper else diagonals <= offset


def triangle(x: Value, offset: Value, *, upper: bool) -> Value:
    """Zeros beyond a diagonal of the last two axes."""
    if x.rank < 2:
        raise ShapeError(f"expected a matrix or a batch of them, got {x.type}")
    return select(is_in_triangle(x.shape[-2:], offset, upper=upper), x, 0)


def diagonal_coordinates(x: Value, offset: Size, axes: tuple[int, int]) -> list[Value]:
    """Of a diagonal of the matrices over two axes, which runs along a new last axis."""
    rows, columns = views.normalize_axes(axes, x.rank)
    starts = {rows: symbolic.maximum(-offset, 0), columns: symbolic.maximum(offset, 0)}
    length = symbolic.maximum(symbolic.minimum(*(x.shape[axis] - starts[axis] for axis in starts)), 0)
    picks = {axis: positions((length,), 0, start) for axis, start in starts.items()}
    return coordinates(x, picks, x.rank - 2)


def diagonal(x: Value, offset: Size, axes: tuple[int, int]) -> Value:
    return gather(x, *diagonal_coordinates(x, offset, axes))


def diagonal_matrices(x: Value, offset: Size, fill: Value | int = 0) -> Value:
    """The last axis becomes a diagonal of square matrices."""
    margins = (symbolic.maximum(offset, 0), symbolic.maximum(-offset, 0))
    before, after = ([] if size == 0 else [full((*x.shape[:-1], size), 0, x.dtype)] for size in margins)
    rows = views.expand_dims(views.concat(*before, x, *after, axis=-1), [-2])
    return select(is_on_diagonal(rows.shape[-1:] * 2, offset), rows, fill)


# Between channels and places. With `blocks_first`, the place in a block varies slowest among the channels.


def _require_blocks(x: Value, size: int, *divided: Size) -> None:
    if x.rank != 4 or size < 1:
        raise ShapeError(f"expected a batch of images and a positive block size, got {x.type} and {size}")
    for extent in divided:
        current_builder().require(
            equal(extent % size, 0), ShapeError, f"cannot make blocks of {size} from shape ", x.shape
        )


def depth_to_space(x: Value, side: int, *, blocks_first: bool = False) -> Value:
    _require_blocks(x, side * abs(side), *x.shape[1:2])
    batch, channels, height, width = x.shape
    depth = channels // (side * side)
    parts, order = (
        ((side, side, depth), (0, 3, 4, 1, 5, 2)) if blocks_first else ((depth, side, side), (0, 1, 4, 2, 5, 3))
    )
    moved = views.transpose(views.reshape(x, shape=(batch, *parts, height, width)), order=order)
    return views.reshape(moved, shape=(batch, depth, height * side, width * side))


def space_to_depth(x: Value, side: int, *, blocks_first: bool = False) -> Value:
    _require_blocks(x, side, *x.shape[2:])
    batch, channels, height, width = (*x.shape[:2], x.shape[2] // side, x.shape[3] // side)
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    moved = views.transpose(views.reshape(x, shape=(batch, channels, height, side, width, side)), order=order)
    return views.reshape(moved, shape=(batch, channels * side * side, height, width))
