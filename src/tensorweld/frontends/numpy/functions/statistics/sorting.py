"""Sorting, searching and counting distinct values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import active_trace
from tensorweld.frontends.numpy.promotion import in_common_dtype
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import overwrite, writable
from tensorweld.ir.dtypes import Category, complex64, complex128, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import ordering
from tensorweld.library.padding import pad_axis
from tensorweld.library.splitting import split
from tensorweld.ops import indexing, logic, sorting, views
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype
from tensorweld.ops.views import flatten
from tensorweld.support.errors import ArgumentError, ShapeError

# fmt: off
__all__ = [
    "argsort", "isin", "nonzero", "searchsorted", "sort", "top_k", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]
# fmt: on


@array_function(np.argsort)
def argsort(
    x: Value, /, axis: int | None = -1, kind: Any = None, *, stable: Any = True, descending: bool = False
) -> Value:
    """The positions that sort an axis. The sort is always stable, and NaN is the largest value."""
    return ordering.order_along(flatten(x) if axis is None or x.rank == 0 else x, axis or 0, descending=descending)


@array_function(np.sort)
def sort(
    x: Value, /, axis: int | None = -1, kind: Any = None, *, stable: Any = True, descending: bool = False
) -> Value:
    """The elements in order along an axis. NaN is the largest value."""
    if axis is None:
        x, axis = flatten(x), 0
    return ordering.sort(x, axis, descending=descending)[0]


@array_function(np.ndarray.sort, name="sort")
def _sort_in_place(x: Any, /, axis: int = -1, kind: Any = None, *, stable: Any = True) -> None:
    overwrite(writable(x), sort(x, axis).value)


@array_function(np.sort_complex)
def sort_complex(a: Value) -> Value:
    is_small = is_a(a.dtype, Category.INTEGER) and a.dtype.itemsize <= 2
    dtype = a.dtype if is_a(a.dtype, Category.COMPLEX) else complex64 if is_small else complex128
    return astype(ordering.sort(a, -1)[0], dtype)


@array_function(np.lexsort)
def lexsort(keys: list[Value], axis: int = -1) -> Value:
    """The last key counts most. Each sort is stable, so it keeps the order that the ones before it made."""
    shape = keys[0].shape
    first, *others = (
        views.move_axis(views.conform(key, shape, "all keys need the same shape"), axis, -1) for key in keys
    )
    order = ordering.ascending_order(first)
    for key in others:
        order = ordering.in_order(order, ordering.ascending_order(ordering.in_order(key, order)))
    return views.move_axis(order, -1, axis)


class TopK(NamedTuple):
    values: Any
    indices: Any


@array_function()
def top_k(x: Value, /, k: Size, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` largest or smallest elements along an axis, best first, and their positions."""
    return TopK(*ordering.top_k(x, k, axis, largest=largest))


# Searching


@array_function(np.nonzero)
def nonzero(x: Value, /) -> tuple[Value, ...]:
    """The indices of the non-zero elements, one array for each axis. Their length depends on the data."""
    if x.rank == 0:
        raise ShapeError("nonzero needs an array of rank 1 or more, got rank 0")
    return tuple(indexing.nonzero(x))


@array_function(np.flatnonzero)
def flatnonzero(x: Value, /) -> Value:
    return indexing.nonzero(flatten(x))[0]


@array_function(np.argwhere)
def argwhere(x: Value, /) -> Value:
    return indexing.nonzero_rows(x)


def _as_real_keys(a: Value, b: Value) -> tuple[Value, Value]:
    """Complex numbers are replaced by their ranks among both arrays."""
    if not is_a(a.dtype, Category.COMPLEX):
        return a, b
    ranks = ordering.distinct_values(views.concat(flatten(a), flatten(b), axis=0), equal_nan=True).inverse
    first, second = split(ranks, [symbolic.product(each.shape) for each in (a, b)], 0)
    return views.reshape(first, shape=a.shape), views.reshape(second, shape=b.shape)


@array_function(np.searchsorted)
def searchsorted(x: Value, v: Value, side: str = "left", sorter: Value | None = None) -> Value:
    """Where each of `v` would be inserted to keep the vector `x` sorted."""
    if side not in ("left", "right"):
        raise ArgumentError(f"expected side to be 'left' or 'right', got {side!r}")
    if x.rank != 1:
        raise ShapeError(f"searchsorted needs a sorted array of rank 1, got rank {x.rank}")
    x, v = in_common_dtype(x if sorter is None else indexing.take(x, sorter, 0, wraps=False), v)
    return sorting.search_sorted(*_as_real_keys(x, v), right=side == "right")


@array_function(np.isin)
def isin(
    x: Value, test_elements: Value, /, assume_unique: Any = False, invert: bool = False, *, kind: Any = None
) -> Any:
    """Whether each element of `x` is among the others."""
    keys, wanted = _as_real_keys(*in_common_dtype(x, flatten(test_elements)))
    ordered = ordering.in_order(wanted, ordering.ascending_order(wanted))
    first = sorting.search_sorted(ordered, keys, right=False)
    is_equal = logic.equal(indexing.gather(pad_axis(ordered, 0, 0, 1), first), keys)
    found = is_equal & (first < from_size(ordered.shape[0])) & ~logic.isnan(x)
    return Tracer(active_trace(), ~found if invert else found)


# Distinct values


def _as_result_of(function: Callable[[Any], Any], *fields: Value) -> Any:
    """NumPy's own named tuple, whose class it does not export."""
    return type(function(()))(*fields)


def _distinct(x: Value, equal_nan: bool = False) -> Any:
    """Everything about the distinct values. What the caller leaves unused is never computed."""
    flat = flatten(x)
    firsts, inverse, counts = ordering.distinct_values(flat, equal_nan=equal_nan)
    values = indexing.gather(flat, firsts)
    return _as_result_of(np.unique_all, values, firsts, views.reshape(inverse, shape=x.shape), counts)


@array_function(np.unique_all)
def unique_all(x: Value, /) -> Any:
    """The sorted distinct values, where each first occurs, which one each element is, and their counts."""
    return _distinct(x)


@array_function(np.unique_counts)
def unique_counts(x: Value, /) -> Any:
    """The sorted distinct values, and how often each occurs."""
    found = _distinct(x)
    return _as_result_of(np.unique_counts, found.values, found.counts)


@array_function(np.unique_inverse)
def unique_inverse(x: Value, /) -> Any:
    """The sorted distinct values, and which one each element is."""
    found = _distinct(x)
    return _as_result_of(np.unique_inverse, found.values, found.inverse_indices)


@array_function(np.unique_values)
def unique_values(x: Value, /) -> Any:
    """The sorted distinct values."""
    return _distinct(x).values


@array_function(np.unique)
def unique(
    x: Value,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: Any = True,
) -> Any:
    """With an axis, the size of a slice becomes a guard."""
    if axis is None or (x.rank == 1 and axis in (0, -1)):
        found = _distinct(x, equal_nan)
    else:
        groups = ordering.distinct_slices(
            x, axis := views.normalize_axis(axis, x.rank), equal_nan=False, is_sorted=True
        )
        found = indexing.picked(x, groups.firsts, axis), *groups
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(result for result, is_wanted in zip(found, wanted) if is_wanted)
    return results if len(results) > 1 else results[0]
