"""Sorting, searching and counting distinct values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.promotion import in_common_dtype
from tensorweld.frontends.numpy.writing import overwrite, writable
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import ordering
from tensorweld.ops import indexing, logic, sorting, views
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


@array_function(np.searchsorted)
def searchsorted(x: Value, v: Value, side: str = "left", sorter: Value | None = None) -> Value:
    """Where each of `v` would be inserted to keep the vector `x` sorted."""
    if side not in ("left", "right"):
        raise ArgumentError(f"expected side to be 'left' or 'right', got {side!r}")
    if x.rank != 1:
        raise ShapeError(f"searchsorted needs a sorted array of rank 1, got rank {x.rank}")
    x, v = in_common_dtype(x if sorter is None else indexing.take(x, sorter, 0, wraps=False), v)
    return sorting.search_sorted(x, v, right=side == "right")


@array_function(np.isin)
def isin(x: Value, test_elements: Value, /, assume_unique: Any = False, invert: bool = False) -> Value:
    """Whether each element of `x` is among the others."""
    x, wanted = in_common_dtype(x, flatten(test_elements))
    ordered = ordering.in_order(wanted, ordering.ascending_order(wanted))
    first, beyond = (sorting.search_sorted(ordered, x, right=right) for right in (False, True))
    found = (first < beyond) & ~logic.isnan(x)
    return ~found if invert else found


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
    *,
    equal_nan: bool = True,
) -> Any:
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(result for result, is_wanted in zip(_distinct(x, equal_nan), wanted) if is_wanted)
    return results if len(results) > 1 else results[0]
