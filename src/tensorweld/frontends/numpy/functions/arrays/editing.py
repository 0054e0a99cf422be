"""Copies of an array with elements taken out or put in."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.creation import asarray
from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, active_trace, as_size, as_tracer, as_value
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, bool_, int64, is_a
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes import conditions, symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.library.contents import as_sizes
from tensorweld.library.elementwise.extremes import clip
from tensorweld.library.guards import require_between
from tensorweld.library.repeating import cycled
from tensorweld.library.scattering import as_assigned
from tensorweld.ops.creation import from_size, full, full_like, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import (
    check_every_index,
    coordinates,
    element_position,
    nonzero,
    picked,
    scatter,
    take,
    true_positions,
)
from tensorweld.ops.reductions import reduce_max, reduce_min
from tensorweld.ops.sorting import argsort
from tensorweld.ops.views import (
    concat,
    conform,
    expand_dims,
    flatten,
    from_either_end,
    move_axis,
    narrow,
    normalize_axes,
    normalize_axis,
    reshape,
)
from tensorweld.support.errors import ArgumentError, DTypeError, IndexingError, ShapeError


def _along(x: Value, axis: int | None) -> tuple[Value, int]:
    return (flatten(x), 0) if axis is None else (x, normalize_axis(axis, x.rank))


def _indices(given: Any) -> Value:
    """An empty list is integers too."""
    is_empty = isinstance(given, list | tuple | range) and not given
    return astype(as_value(given), int64) if is_empty else as_value(given)


def _sliced_positions(bounds: slice, length: Size) -> Value:
    return as_value(as_tracer(positions((length,), 0))[bounds])


def _is_unlisted(places: Value, length: Size) -> Value:
    return scatter(full((length,), True, bool_), full_like(places, False, bool_), places, mode="set")


@array_function(np.delete)
def delete(arr: Value, obj: Any, axis: int | None = None) -> Value:
    x, axis = _along(arr, axis)
    length = x.shape[axis]
    if isinstance(obj, slice):
        doomed = _sliced_positions(obj, length)
        count = symbolic.maximum(length - doomed.shape[0], 0)
        return picked(x, true_positions(_is_unlisted(doomed, length), count=count), axis)
    doomed = _indices(obj)
    if doomed.dtype == bool_:
        is_kept = ~conform(doomed, (length,), "expected a mask of length ", length, ", got shape ", doomed.shape)
    elif not is_a(doomed.dtype, Category.INTEGER):
        raise IndexingError(f"expected a slice, integers or a mask, got {doomed.dtype}")
    elif doomed.rank == 0:
        at = element_position(x, axis, as_size(obj))
        after = narrow(x, axis, at + 1, length - 1 - at)
        return conform(concat(narrow(x, axis, 0, at), after, axis=axis), with_entry(x.shape, axis, length - 1))
    else:
        is_kept = _is_unlisted(check_every_index(flatten(doomed), extent=length), length)
    return picked(x, nonzero(is_kept)[0], axis)


def _insert_at_one(x: Value, axis: int, position: Size, block: Value) -> Value:
    length = x.shape[axis]
    message = ("index ", position, f" is out of range for axis {axis}, of size ", length)
    require_between(position, -length, length, IndexingError, *message)
    at = from_either_end(position, length)
    block = as_assigned(block, with_entry(x.shape, axis, block.shape[axis]))
    return concat(narrow(x, axis, 0, at), block, narrow(x, axis, at, length - at), axis=axis)


@array_function(np.insert)
def insert(arr: Value, obj: Any, values: Any, axis: int | None = None) -> Value:
    """One position takes any number of values, so whether a vector has just one becomes a guard."""
    x, axis = _along(arr, axis)
    length, new = x.shape[axis], as_value(asarray(values, x.dtype))
    places = _sliced_positions(obj, length) if isinstance(obj, slice) else _indices(obj)
    places = nonzero(places)[0] if places.dtype == bool_ and places.rank == 1 else places
    if places.rank > 1:
        raise ShapeError(f"insert needs one position or a vector of them, got rank {places.rank}")
    if not is_a(places.dtype, Category.INTEGER):
        fail(DTypeError, f"insert needs integer positions, got {places.dtype}")
    if places.rank == 0 or (new.rank >= x.rank - axis and active_trace().decide(conditions.equal(places.shape[0], 1))):
        block = expand_dims(new, range(x.rank - new.rank))
        block = block if places.rank else move_axis(block, 0, axis)
        return _insert_at_one(x, axis, as_sizes(reshape(places, shape=()), "position")[0], block)
    places, (count,) = astype(places, int64), places.shape
    places = select(places < 0, places + from_size(length), places)
    fail_if((places < 0) | (places > from_size(length)), IndexingError, "a position to insert at is out of range")
    # Each value moves on by the number of those that go in before it.
    targets = clip(places + argsort(argsort(places)), 0, from_size(length + count - 1))
    result = full(with_entry(x.shape, axis, length + count), 0, x.dtype)
    for part, at in ((new, targets), (x, true_positions(_is_unlisted(targets, length + count), count=length))):
        index = coordinates(result, {axis: at}, axis)
        result = scatter(result, as_assigned(part, index[0].shape), *index, mode="set")
    return result


@array_function(np.compress)
def compress(condition: Value, a: Value, axis: int | None = None) -> Value:
    if condition.rank != 1:
        raise ShapeError(f"expected a condition of rank 1, got rank {condition.rank}")
    x, axis = _along(a, axis)
    return take(x, nonzero(condition)[0], axis, wraps=False, check=check_every_index)


array_function(np.ndarray.compress, name="compress")(lambda a, condition, axis=None: compress(condition, a, axis))


@array_function(np.extract)
def extract(condition: Value, arr: Value) -> Any:
    return compress(flatten(condition), arr)


@array_function(np.resize)
def resize(a: Value, new_shape: Shape) -> Value:
    require_shape(new_shape)
    return reshape(cycled(flatten(a), positions((symbolic.product(new_shape),), 0)), shape=new_shape)


@array_function(np.trim_zeros)
def trim_zeros(filt: Tracer, trim: str = "fb", axis: Axes | None = None) -> Any:
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ArgumentError(f"expected trim to be 'f', 'b' or 'fb', got {trim!r}")
    counts, bounds = astype(filt.value, bool_), [slice(None)] * filt.ndim

    def extreme(op: Op, places: Value, otherwise: Value) -> Any:
        return as_tracer(reshape(op(select(counts, places, otherwise), axes=range(filt.ndim)), shape=()))

    for each in range(filt.ndim) if axis is None else normalize_axes(axis, filt.ndim):
        places, length = positions(counts.shape, each), filt.shape[each]
        start = np.minimum(extreme(reduce_min, places, as_value(length)), length)
        stop = np.maximum(extreme(reduce_max, places + 1, from_size(0)), 0)
        bounds[each] = slice(start if "f" in trim.lower() else None, stop if "b" in trim.lower() else None)
    return filt[tuple(bounds)]
