"""Functions that write into an array, and go through their values again and again if there are too few."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.creation import asarray
from tensorweld.frontends.numpy.functions.arrays.indexing import within
from tensorweld.frontends.numpy.functions.arrays.shaping import flat
from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_value
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import overwrite, update, writable
from tensorweld.ir.dtypes import Category, bool_, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.library.repeating import cycled
from tensorweld.ops.arithmetic import maximum
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import check_every_index
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.views import conform, flatten, narrow, reshape
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError


def _values(given: Any, target: Tracer) -> Value:
    return flatten(as_value(asarray(given, target.dtype)))


def _has_any(values: Value) -> Value:
    return from_size(values.shape[0]) > 0


def _put(target: Tracer, places: Value, values: Value) -> None:
    """At positions in row-major order. Without values, nothing is written."""
    count = places.shape[0] * symbolic.minimum(values.shape[0], 1)
    places = check_every_index(narrow(places, 0, 0, count), extent=symbolic.product(target.value.shape))
    update(flat(target) if target.ndim != 1 else target, [places], cycled(values, positions((count,), 0)), "set")


@array_function(np.put)
def put(a: Any, ind: Value, v: Any, mode: str = "raise") -> None:
    target = writable(a)
    if not is_a(ind.dtype, Category.BITS) and 0 not in ind.shape:
        fail(DTypeError, f"put needs integer indices, got {ind.dtype}")
    _put(target, within(astype(flatten(ind), int64), symbolic.product(target.value.shape), mode), _values(v, target))


@array_function(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    target = writable(a)
    x, values = target.value, _values(val, target)
    if x.rank < 2:
        raise ShapeError(f"fill_diagonal needs an array of rank 2 or more, got rank {x.rank}")
    if x.rank > 2:
        conform(x, x.shape[:1] * x.rank, "fill_diagonal needs equal sizes, got shape ", x.shape)
    if wrap and x.rank == 2:
        step = x.shape[1] + 1
        _put(target, positions((symbolic.ceil_div(symbolic.product(x.shape), step),), 0, 0, step), values)
    else:
        places = positions((symbolic.minimum(*x.shape) * symbolic.minimum(values.shape[0], 1),), 0)
        update(target, [places] * x.rank, cycled(values, places), "set")


def _flat_mask(mask: Value, target: Tracer) -> Value:
    size = symbolic.product(target.value.shape)
    return conform(flatten(astype(mask, bool_)), (size,), "expected a mask of ", size, " elements, got ", mask.shape)


def _put_where(target: Tracer, mask: Value, values: Value) -> None:
    overwrite(target, reshape(select(mask, values, flatten(target.value)), shape=target.value.shape))


@array_function(np.putmask)
def putmask(a: Any, /, mask: Value, values: Any) -> None:
    target = writable(a)
    if isinstance(values, np.ndarray) and not np.can_cast(values.dtype, target.dtype):
        fail(DTypeError, f"putmask cannot safely cast {values.dtype} to {target.dtype}")
    mask, new = _flat_mask(mask, target), _values(values, target)
    _put_where(target, mask & _has_any(new), cycled(new, positions(mask.shape, 0)))


@array_function(np.place)
def place(arr: Any, mask: Value, vals: Any) -> None:
    target = writable(arr)
    if isinstance(vals, np.ndarray) and not np.can_cast(vals.dtype, target.dtype):
        fail(DTypeError, f"place cannot safely cast {vals.dtype} to {target.dtype}")
    mask, new = _flat_mask(mask, target), _values(vals, target)
    fail_if(mask & ~_has_any(new), ArgumentError, "cannot insert from an empty array")
    turns = cumulative(astype(mask, int64), axis=0, combiner="add") - 1
    _put_where(target, mask, cycled(new, maximum(turns, 0)))
