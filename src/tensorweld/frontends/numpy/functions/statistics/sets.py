"""Arrays as sets of their elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.statistics.sorting import isin, sort, unique
from tensorweld.frontends.numpy.lifting import as_tracer
from tensorweld.frontends.numpy.promotion import apply
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.views import concat, flatten


def _elements(x: Value, assume_unique: bool) -> Any:
    return as_tracer(flatten(x)) if assume_unique else unique(x)


@array_function(np.union1d)
def union1d(ar1: Value, ar2: Value) -> Any:
    return unique(apply(concat, flatten(ar1), flatten(ar2), axis=0))


@array_function(np.intersect1d)
def intersect1d(ar1: Value, ar2: Value, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (left, left_firsts), (right, right_firsts) = (unique(each, return_index=True) for each in (ar1, ar2))
    is_shared = isin(left, right)
    shared = left[is_shared].astype(np.result_type(left, right))
    return (shared, left_firsts[is_shared], right_firsts[np.searchsorted(right, shared)]) if return_indices else shared


@array_function(np.setdiff1d)
def setdiff1d(ar1: Value, ar2: Value, assume_unique: bool = False) -> Any:
    elements = _elements(ar1, assume_unique)
    return elements[isin(elements, ar2, invert=True)]


@array_function(np.setxor1d)
def setxor1d(ar1: Value, ar2: Value, assume_unique: bool = False) -> Any:
    return sort(np.concatenate([setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)]))
