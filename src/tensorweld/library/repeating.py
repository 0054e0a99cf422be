"""Repeating elements, and shifting them in a circle."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.dtypes import Category, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.library.elementwise.extremes import clip
from tensorweld.library.padding import pad_axis
from tensorweld.ops import views
from tensorweld.ops.arithmetic import fmod
from tensorweld.ops.creation import from_size, full, full_like, require_shape
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import gather, scatter, take
from tensorweld.ops.reductions import reduce_min, reduce_sum
from tensorweld.ops.sequences import cumulative
from tensorweld.support.errors import ArgumentError, DTypeError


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
    # An element's source is the number of runs that have ended before it.
    endings = scatter(full((total + 1,), 0, int64), full_like(ends, 1), clip(ends, 0, from_size(total)), mode="add")
    return take(x, cumulative(views.narrow(endings, 0, 0, total), axis=0, combiner="add"), axis, wraps=False)


def cycled(vector: Value, turns: Value) -> Value:
    """The elements at these positions in the vector repeated without end. An empty one gives zeros."""
    length = symbolic.maximum(vector.shape[0], 1)
    return gather(pad_axis(vector, 0, 0, length - vector.shape[0]), fmod(turns, from_size(length)))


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
