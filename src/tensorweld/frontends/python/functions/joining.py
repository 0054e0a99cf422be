"""Functions that arrange the elements of arrays in a new one: joining, repeating, shifting and padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.python.functions.registry import array_function
from tensorweld.frontends.python.functions.shaping import diagonal, with_rank_at_least
from tensorweld.frontends.python.lifting import (
    Axes,
    as_items,
    as_shape,
    as_size,
    as_value,
    is_sequence,
)
from tensorweld.frontends.python.promotion import apply, convert, promote
from tensorweld.frontends.python.tracer import Tracer
from tensorweld.ir import symbolic
from tensorweld.ir.conditions import any_equal, at_least
from tensorweld.ir.dtypes import Category, DType, bool_, int64, is_a
from tensorweld.ir.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import Size
from tensorweld.ir.types import Shape, with_entry
from tensorweld.ops import logic, views
from tensorweld.ops.arithmetic import maximum, minimum, remainder
from tensorweld.ops.creation import from_size, full, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import check_index, coordinates, gather
from tensorweld.ops.promotion import Operand
from tensorweld.ops.reductions import reduce_min, reduce_sum
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import search_sorted
from tensorweld.ops.views import normalize_axis

__all__ = [
    "concat",
    "diag",
    "diff",
    "hstack",
    "pad",
    "repeat",
    "roll",
    "stack",
    "tile",
    "tril",
    "triu",
    "vstack",
]


# Joining


def _joined(parts: list[Any], axis: int, dtype: DType | None) -> Value:
    if dtype is None:
        return apply(views.concat, *parts, axis=axis)
    for part in map(as_value, parts):
        if not np.can_cast(part.dtype, dtype, "same_kind"):
            raise DTypeError(f"cannot join {part.dtype} into dtype={dtype}; cast with astype")
    return views.concat(*(convert(part, dtype) for part in parts), axis=axis)


@array_function(np.concatenate)
def concat(arrays: list[Operand], /, axis: int | None = 0, *, dtype: DType | None = None) -> Value:
    """Joins arrays along an existing axis, or with `axis=None` flattened."""
    if axis is None:
        values = promote(views.concat, *arrays) if dtype is None else [each.value for each in arrays]
        return _joined([views.flatten(value) for value in values], 0, dtype)
    return _joined([as_value(array) for array in arrays], axis, dtype)


@array_function(np.stack)
def stack(arrays: list[Value], /, axis: int = 0, *, dtype: DType | None = None) -> Value:
    """Joins arrays of one shape along a new axis."""
    shape = arrays[0].shape
    parts = [
        views.conform(array, shape, "stack needs equal shapes, got ", shape, " and ", array.shape) for array in arrays
    ]
    return _joined([views.expand_dims(part, [axis]) for part in parts], axis, dtype)


@array_function(np.hstack)
def hstack(arrays: list[Value], /, *, dtype: DType | None = None) -> Value:
    """Joins vectors end to end, and anything else along axis 1."""
    return _joined([with_rank_at_least(1, each) for each in arrays], int(arrays[0].rank > 1), dtype)


@array_function(np.vstack)
def vstack(arrays: list[Value], /, *, dtype: DType | None = None) -> Value:
    """Joins along axis 0, with vectors as rows."""
    return _joined([with_rank_at_least(2, each) for each in arrays], 0, dtype)


@array_function(np.dstack)
def dstack(arrays: list[Value], /) -> Value:
    return _joined([with_rank_at_least(3, each) for each in arrays], 2, None)


@array_function(np.column_stack)
def column_stack(arrays: list[Value], /) -> Value:
    return _joined([each if each.rank > 1 else with_rank_at_least(2, each).T for each in arrays], 1, None)


@array_function(np.append)
def append(x: Value, values: Value, axis: int | None = None) -> Any:
    return concat([x, values], axis)


# Repeating and shifting


def _spread(x: Value, outer: Shape, inner: Shape) -> Value:
    """Each axis tiled `outer` times, with each element repeated `inner` times."""
    require_shape(x.builder, outer + inner)
    # Only axes that are repeated are split, so that the others need no index arithmetic.
    groups = [
        [*([(1, before)] if before != 1 else []), (size, size), *([(1, after)] if after != 1 else [])]
        for before, size, after in zip(outer, x.shape, inner)
    ]
    source, target = (tuple(pair[side] for group in groups for pair in group) for side in (0, 1))
    stretched = views.broadcast_to(views.reshape(x, shape=source), target)
    return views.reshape(stretched, shape=tuple(map(symbolic.product, zip(outer, x.shape, inner))))


@array_function(np.tile)
def tile(x: Value, /, reps: Shape) -> Value:
    """The whole array, repeated along each axis."""
    x = views.expand_dims(x, range(len(reps) - x.rank))
    return _spread(x, (1,) * (x.rank - len(reps)) + reps, (1,) * x.rank)


def _picked(x: Value, axis: int, index: Value) -> Value:
    """`take`, with indices that are known to be in range."""
    return gather(x, *coordinates(x, {axis: index}, axis))


@array_function(np.repeat)
def repeat(x: Value, /, repeats: Any, axis: int | None = None) -> Value:
    """Each element along an axis, repeated one number of times, or each its own."""
    if axis is None:
        x, axis = views.flatten(x), 0
    builder, axis, ones = x.builder, normalize_axis(axis, x.rank), (1,) * x.rank
    if not is_sequence(repeats):
        return _spread(x, ones, with_entry(ones, axis, as_size(repeats)))
    counts = as_value(repeats)
    if not is_a(counts.dtype, Category.BITS):
        raise DTypeError(f"expected integer repeats, got {counts.dtype}")
    counts = views.broadcast_to(astype(counts, int64), x.shape[axis : axis + 1])
    least, total = (
        builder.define_size(views.reshape(op(counts, axes=[0]), shape=()), name, lower=None)
        for op, name in ((reduce_min, "least"), (reduce_sum, "total"))
    )
    builder.require(at_least(least, 0), ArgumentError, "repeats must not be negative, got ", least)
    require_shape(builder, (total,))
    ends = cumulative(counts, axis=0, combiner="add")
    sources = search_sorted(ends, positions(builder, (total,), 0), right=True)
    return _picked(x, axis, check_index(sources, extent=x.shape[axis], wraps=False))


def _rolled(x: Value, shift: Size, axis: int) -> Value:
    length = x.shape[axis]
    moved = symbolic.minimum(shift % symbolic.maximum(length, 1), length)
    parts = views.narrow(x, axis, length - moved, moved), views.narrow(x, axis, 0, length - moved)
    return views.concat(*parts, axis=axis)


@array_function(np.roll)
def roll(x: Value, /, shift: Shape, axis: Axes | None = None) -> Value:
    """Shifts elements along axes; those that leave at one end come back at the other."""
    if axis is None:
        return views.reshape(_rolled(views.flatten(x), sum(shift), 0), shape=x.shape)
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise ShapeError(f"roll needs a shift for each axis, got {len(shift)} for {len(axis)}")
    for step, each in zip(shift * len(axis) if len(shift) == 1 else shift, axis * len(shift)):
        x = _rolled(x, step, normalize_axis(each, x.rank))
    return x


# Padding


def _pairs(name: str, given: Any, rank: int) -> list[list[Any]]:
    """A (before, after) pair for each axis, from anything that broadcasts to those."""
    rows = as_items(given) if is_sequence(given) else [given]
    rows = [as_items(row) for row in rows] if is_sequence(rows[0]) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"expected {name} as a number, a pair, or a pair for each of {rank} axes, got {given}")
    return [[row[0], row[-1]] for row in (rows * rank)[:rank]]


def _margin(x: Value, axis: int, start: Size, size: Size, mode: str) -> Value:
    """The elements at these positions beyond an end of the axis."""
    builder, length = x.builder, x.shape[axis]
    has_source = any_equal((size, 0), (symbolic.minimum(length, 1), 1))
    builder.require(has_source, ShapeError, f"cannot pad the empty axis {axis} with mode={mode!r}")
    index, last = positions(builder, (size,), 0, start), from_size(builder, length - 1)
    if mode == "edge":
        return _picked(x, axis, minimum(maximum(index, 0), last))
    if mode == "wrap":
        return _picked(x, axis, remainder(index, last + 1))
    turn = last * 2 + (1 if mode == "symmetric" else 0)
    index = remainder(index, turn + 1 if mode == "symmetric" else turn)
    return _picked(x, axis, minimum(index, turn - index))


@array_function(np.pad)
def pad(x: Value, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    """Extends each axis, with mode "constant", "edge", "reflect", "symmetric" or "wrap"."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise UnsupportedError(f"pad has modes constant, edge, reflect, symmetric and wrap, got {mode!r}")
    fills = _pairs("constant_values", constant_values, x.rank)
    for axis, widths in enumerate(_pairs("pad_width", pad_width, x.rank)):
        before, after = as_shape(widths)
        require_shape(x.builder, (before, after))
        margins = [
            full(x.builder, with_entry(x.shape, axis, size), astype(as_value(fill), x.dtype), x.dtype)
            if mode == "constant"
            else _margin(x, axis, start, size, mode)
            for start, size, fill in zip((-before, x.shape[axis]), (before, after), fills[axis])
            if size != 0
        ]
        margins.insert(before != 0, x)
        x = views.concat(*margins, axis=axis) if len(margins) > 1 else x
    return x


# Triangles, diagonals and differences


def column_minus_row(x: Value, shape: Shape) -> Value:
    rows, columns = (positions(x.builder, shape[-2:], axis) for axis in (0, 1))
    return columns - rows


def _matrices(name: str, x: Value) -> Value:
    if x.rank == 0:
        raise ShapeError(f"{name} needs an array of rank 1 or more, got rank 0")
    return views.broadcast_to(x, x.shape * 2) if x.rank == 1 else x


@array_function(np.tril)
def tril(x: Value, /, k: Size = 0) -> Value:
    """Zeros above diagonal `k` of the last two axes."""
    x = _matrices("tril", x)
    return select(column_minus_row(x, x.shape) <= from_size(x.builder, k), x, 0)


@array_function(np.triu)
def triu(x: Value, /, k: Size = 0) -> Value:
    """Zeros below diagonal `k` of the last two axes."""
    x = _matrices("triu", x)
    return select(column_minus_row(x, x.shape) >= from_size(x.builder, k), x, 0)


@array_function(np.diag)
def diag(x: Any, /, k: Size = 0) -> Any:
    """Diagonal `k` of a matrix, or the matrix that has this vector there."""
    vector = as_value(x)
    if vector.rank == 2:
        return diagonal(x, k)
    if vector.rank != 1:
        raise ShapeError(f"diag needs an array of rank 1 or 2, got rank {vector.rank}")
    row = as_value(pad(vector, (symbolic.maximum(k, 0), symbolic.maximum(-k, 0))))
    return select(logic.equal(column_minus_row(row, row.shape * 2), from_size(row.builder, k)), row, 0)


@array_function(np.diff)
def diff(
    a: Tracer, /, n: int = 1, axis: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value | Tracer:
    """The differences between neighbours along an axis, taken `n` times."""
    if n < 0:
        raise ArgumentError(f"diff needs an order of 0 or more, got {n}")
    if n == 0:
        return a
    x, axis = a.value, normalize_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [part for part in (prepend, x, append) if part is not None]
        edge = with_entry(x.shape, axis, 1)
        x = _joined([part if part.rank else views.broadcast_to(part, edge) for part in parts], axis, None)
    for _ in range(n):
        length = symbolic.maximum(x.shape[axis] - 1, 0)
        later, earlier = views.narrow(x, axis, 1, length), views.narrow(x, axis, 0, length)
        x = later ^ earlier if x.dtype == bool_ else later - earlier
    return x
