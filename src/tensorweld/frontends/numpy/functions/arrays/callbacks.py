"""NumPy's functions that call the user's, in plain Python. They are interpreted like the user's code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(np.asarray(arr), axis, -1)
    outer = rows.shape[:-1]
    if math.prod(outer) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(rows[(0,) * len(outer)], *args, **kwargs))
    results = np.zeros((math.prod(outer), *first.shape), first.dtype)
    results[0] = first
    for position in range(1, len(results)):
        index, rest = [], position
        for size in outer[::-1]:
            index.append(rest % size)
            rest //= size
        results[position] = np.asarray(func1d(rows[tuple(index[::-1])], *args, **kwargs))
    inner, start = list(range(len(outer), len(outer) + first.ndim)), axis % rows.ndim
    return np.moveaxis(results.reshape(outer + first.shape), inner, list(range(start, start + first.ndim)))


def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    result = np.asarray(a)
    for given in axes if np.ndim(axes) else [axes]:
        axis = given + result.ndim if given < 0 else given
        reduced = func(result, axis)
        if reduced.ndim not in (result.ndim, result.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        result = reduced if reduced.ndim == result.ndim else np.expand_dims(reduced, axis)
    return result


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    is_single = np.ndim(condlist) <= x.ndim if x.ndim else not isinstance(condlist, (list, tuple, np.ndarray))
    conditions = [np.asarray(each, bool) for each in ([condlist] if is_single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError("piecewise needs a function for each condition, and perhaps one more")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist):
        if not callable(piece):
            result[condition] = piece
        elif condition.any():
            result[condition] = piece(x[condition], *args, **kw)
    return result


def vectorized(function: Any, *args: Any) -> Any:
    """A call of an `np.vectorize`. Without `otypes`, one more call on the first elements gives the dtypes."""
    arrays = np.broadcast_arrays(*[np.asarray(each) for each in args])
    columns, size = [each.ravel() for each in arrays], arrays[0].size
    if function.otypes is not None:
        dtypes = [np.dtype(each) for each in function.otypes]
    elif size == 0:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    else:
        first = function.pyfunc(*[each[0] for each in columns])
        dtypes = [np.asarray(each).dtype for each in (first if isinstance(first, tuple) else (first,))]
    results = [np.zeros(size, dtype) for dtype in dtypes]
    for position in range(size):
        found = function.pyfunc(*[each[position].item() for each in columns])
        for result, element in zip(results, found if len(results) > 1 else (found,)):
            result[position] = element
    shaped = tuple([each.reshape(arrays[0].shape) for each in results])
    return shaped if len(shaped) > 1 else shaped[0]


def mask_indices(n: Any, mask_func: Any, k: Any = 0) -> Any:
    return np.nonzero(mask_func(np.ones((n, n), int), k) != 0)


CALLBACKS = {getattr(np, each.__name__): each for each in (apply_along_axis, apply_over_axes, mask_indices, piecewise)}
