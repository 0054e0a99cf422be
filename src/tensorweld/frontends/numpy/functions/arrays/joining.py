"""Functions that arrange the elements of arrays in a new one: joining, repeating and shifting."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.shaping import diagonal, with_rank_at_least
from tensorweld.frontends.numpy.functions.failing import fail
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, active_trace, as_size, as_value, is_sequence
from tensorweld.frontends.numpy.promotion import apply, convert, promote
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import DType, bool_
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.library import diagonals, repeating
from tensorweld.library.promotion import Operand
from tensorweld.ops import views
from tensorweld.ops.creation import from_size
from tensorweld.ops.views import normalize_axis
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError

__all__ = [
    "concat",
    "diag",
    "diff",
    "hstack",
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


@array_function(np.vstack, *[np.row_stack] if hasattr(np, "row_stack") else [])
def vstack(arrays: list[Value], /, *, dtype: DType | None = None) -> Value:
    """Joins along axis 0, with vectors as rows."""
    return _joined([with_rank_at_least(2, each) for each in arrays], 0, dtype)


@array_function(np.dstack)
def dstack(arrays: list[Value], /) -> Value:
    return _joined([with_rank_at_least(3, each) for each in arrays], 2, None)


@array_function(np.column_stack)
def column_stack(arrays: list[Value], /) -> Value:
    return _joined([each if each.rank > 1 else with_rank_at_least(2, each).T for each in arrays], 1, None)


def _depth(item: Any) -> int:
    if type(item) is tuple:
        fail(DTypeError, "block takes lists, and no tuples")
    if type(item) is not list:
        return 0
    if len(depths := set(map(_depth, item))) != 1:
        fail(ArgumentError, "block needs lists that are not empty, nested to one depth")
    return depths.pop() + 1


def _ranks(item: Any) -> list[int]:
    return [rank for each in item for rank in _ranks(each)] if type(item) is list else [as_value(item).rank]


@array_function(np.block)
def block(arrays: Any) -> Tracer:
    rank = max(depth := _depth(arrays), *_ranks(arrays))

    def joined(item: Any, depth: int) -> Value:
        if depth:
            return _joined([joined(each, depth - 1) for each in item], -depth, None)
        return views.expand_dims(value := as_value(item), range(rank - value.rank))

    return Tracer(active_trace(), joined(arrays, depth))


@array_function(np.append)
def append(x: Value, values: Value, axis: int | None = None) -> Any:
    return concat([x, values], axis)


# Repeating and shifting


@array_function(np.tile)
def tile(x: Value, /, reps: Shape) -> Value:
    """The whole array, repeated along each axis."""
    return repeating.tile(x, reps)


@array_function(np.repeat)
def repeat(x: Value, /, repeats: Any, axis: int | None = None) -> Value:
    """Each element along an axis, repeated one number of times, or each its own."""
    if axis is None:
        x, axis = views.flatten(x), 0
    if is_sequence(repeats):
        return repeating.repeat_each(x, as_value(repeats), axis)
    return repeating.repeat_evenly(x, as_size(repeats), axis)


@array_function(np.roll)
def roll(x: Value, /, shift: Shape, axis: Axes | None = None) -> Value:
    """Shifts elements along axes; those that leave at one end come back at the other."""
    if axis is None:
        return repeating.roll(x, sum(shift), None)
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise ShapeError(f"roll needs a shift for each axis, got {len(shift)} for {len(axis)}")
    for step, each in zip(shift * len(axis) if len(shift) == 1 else shift, axis * len(shift)):
        x = repeating.roll(x, step, each)
    return x


# Triangles, diagonals and differences


def _matrices(name: str, x: Value) -> Value:
    if x.rank == 0:
        raise ShapeError(f"{name} needs an array of rank 1 or more, got rank 0")
    return views.broadcast_to(x, x.shape * 2) if x.rank == 1 else x


@array_function(np.tril)
def tril(x: Value, /, k: Size = 0) -> Value:
    """Zeros above diagonal `k` of the last two axes."""
    return diagonals.triangle(_matrices("tril", x), from_size(k), upper=False)


@array_function(np.triu)
def triu(x: Value, /, k: Size = 0) -> Value:
    """Zeros below diagonal `k` of the last two axes."""
    return diagonals.triangle(_matrices("triu", x), from_size(k), upper=True)


@array_function(np.diag)
def diag(x: Any, /, k: Size = 0) -> Any:
    """Diagonal `k` of a matrix, or the matrix that has this vector there."""
    vector = as_value(x)
    if vector.rank == 2:
        return diagonal(x, k)
    if vector.rank != 1:
        raise ShapeError(f"diag needs an array of rank 1 or 2, got rank {vector.rank}")
    return diagonals.diagonal_matrices(vector, k)


@array_function(np.diagflat)
def diagflat(v: Value, k: Size = 0) -> Value:
    return diagonals.diagonal_matrices(views.flatten(v), k)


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
