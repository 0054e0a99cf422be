"""Reading and writing by index."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.failing import fail
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.scalars.conversions import stored
from tensorweld.frontends.numpy.lifting import active_trace, as_value
from tensorweld.frontends.numpy.promotion import common_dtype, convert
from tensorweld.frontends.numpy.selection import Selection
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import overwrite, update, writable
from tensorweld.ir.dtypes import Category, DType, bool_, int64, is_a
from tensorweld.ir.graph.nodes import REGISTRY, Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.promotion import Operand
from tensorweld.library.scattering import as_assigned
from tensorweld.ops import indexing
from tensorweld.ops.arithmetic import maximum, minimum, remainder
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import UpdateMode
from tensorweld.ops.views import flatten, normalize_axis, reshape
from tensorweld.support.errors import ArgumentError, DTypeError

__all__ = ["at", "gather_nd", "take", "take_along_axis"]


@array_function(operator.getitem, name="indexing")
def _read(x: Tracer, index: Any) -> Tracer:
    selection = Selection(x.value, index)
    result = selection.read(x.value)
    is_scalar = selection.gives_scalar(result)
    if selection.is_basic and not is_scalar and not x.is_scalar:
        return x.viewed(selection.read)
    return Tracer(x.origin, result, is_scalar=is_scalar)


def _combined(old: Value, new: Value, mode: UpdateMode) -> Value:
    return new if mode == "set" else REGISTRY[mode](old, new)


def write(target: Tracer, index: Any, updates: Value, mode: UpdateMode) -> None:
    x = target.value
    selection = Selection(x, index)
    mask = selection.only_mask
    if mask is not None and updates.rank == 0:
        overwrite(target, select(mask, _combined(x, updates, mode), x))
    elif selection.is_everything:
        overwrite(target, _combined(x, as_assigned(updates, x.shape), mode))
    elif x.rank == 0:
        single = Tracer(target.origin, reshape(x, shape=(1,)))
        write(single, (0, *(index if isinstance(index, tuple) else (index,))), updates, mode)
        overwrite(target, reshape(single.value, shape=()))
    else:
        coordinates = selection.coordinates()
        update(target, coordinates, as_assigned(updates, coordinates[0].shape), mode)


@array_function(operator.setitem, name="assignment")
def _assign(x: Any, index: Any, value: Any) -> None:
    target = writable(x)
    is_own_view = isinstance(value, Tracer) and value.storage is target.storage
    # `x[i] += v` has written through the view already, and then assigns that view to itself.
    if not (is_own_view and value.value is Selection(target.value, index).read(target.value)):
        write(target, index, stored(value, target.dtype, is_by_position=Selection(target.value, index).is_basic), "set")


def _same_kind(name: str, value: Operand, dtype: DType) -> Value:
    source = common_dtype([value, Operand(astype(value.value, dtype))]) if value.is_weak else value.value.dtype
    if not np.can_cast(source, dtype, "same_kind"):
        raise DTypeError(f"{name} cannot combine {value.value.dtype} into an array of {dtype}; cast with astype")
    return convert(value, dtype)


@array_function(name="at")
def _updated(x: Value, index: Any, value: Operand, mode: UpdateMode) -> Tracer:
    result = Tracer(active_trace(), x)
    updates = convert(value, x.dtype) if mode == "set" else _same_kind(f"an indexed {mode}", value, x.dtype)
    write(result, index, updates, mode)
    return result


@array_function(name="at")
def _copied(x: Tracer, index: Any) -> Value:
    return as_value(x[index])


@dataclass(frozen=True, eq=False)
class Indexed:
    """`x.at[index]`. Updates return a new array. At a repeated index all of them apply, in order."""

    _array: Any
    _index: Any

    def get(self) -> Any:
        return _copied(self._array, self._index)

    def set(self, value: Any) -> Any:
        return _updated(self._array, self._index, value, "set")

    def add(self, value: Any) -> Any:
        return _updated(self._array, self._index, value, "add")

    def multiply(self, value: Any) -> Any:
        return _updated(self._array, self._index, value, "multiply")

    def min(self, value: Any) -> Any:
        return _updated(self._array, self._index, value, "minimum")

    def max(self, value: Any) -> Any:
        return _updated(self._array, self._index, value, "maximum")


@dataclass(frozen=True, eq=False)
class Indexer:
    _array: Any

    def __getitem__(self, index: Any) -> Indexed:
        return Indexed(self._array, index)


def at(x: Any, /) -> Indexer:
    """`tw.at(x)[index].set(v)` is `x.at[index].set(v)`, for plain arrays too."""
    return Indexer(x)


OVERRIDES["at"] = at


def within(index: Value, extent: Size, mode: str) -> Value:
    """int64 indices, wrapped or clipped into an axis. The mode "raise" leaves them for the caller to check."""
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"expected mode to be 'raise', 'wrap' or 'clip', got {mode!r}")
    if mode == "raise":
        return index
    return remainder(index, from_size(extent)) if mode == "wrap" else minimum(maximum(index, 0), from_size(extent - 1))


@array_function(np.take)
def take(x: Value, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Value:
    """The elements at these positions along an axis, or of the flattened array."""
    if axis is None:
        x, axis = flatten(x), 0
    index = as_value(indices)
    if index.dtype == bool_ or (isinstance(indices, list | tuple) and not indices):
        index = astype(index, int64)
    if is_a(index.dtype, Category.INTEGER):
        index = within(astype(index, int64), x.shape[normalize_axis(axis, x.rank)], mode)
    return indexing.take(x, index, axis, check=indexing.check_every_index)


@array_function(np.take_along_axis)
def take_along_axis(x: Value, indices: Value, axis: int | None = -1) -> Value:
    """For each position off the axis, the elements that `indices` picks along it."""
    return indexing.take_along_axis(
        flatten(x) if axis is None else x, indices, axis or 0, check=indexing.check_every_index
    )


@array_function(np.put_along_axis)
def put_along_axis(x: Any, indices: Value, values: Operand, axis: int | None) -> None:
    target = writable(x) if axis is not None else writable(x).viewed(flatten)
    axis = normalize_axis(axis or 0, target.ndim)
    checked = indexing.check_every_index(indices, extent=target.value.shape[axis])
    update(target, indexing.along_axis(target.value, checked, axis), convert(values, target.dtype), "set")


@array_function()
def gather_nd(x: Value, index: Value, batch_dims: int = 0) -> Value:
    """Each row along the last axis of `index` picks from the axes of `x` after the shared batch axes."""
    if index.rank:
        active_trace().pin(index.shape[-1])  # It decides the result's rank.
    return indexing.gather_nd(x, index, batch_dims)


@array_function(np.ndarray.fill)
def fill(x: Any, value: Any) -> None:
    x[...] = value


@array_function(np.copyto)
def copyto(dst: Any, src: Operand, casting: Any = "same_kind", where: Value | None = None) -> None:
    target = writable(dst)
    if (
        casting not in ("same_kind", "unsafe")
        and not src.is_weak
        and not np.can_cast(src.value.dtype, target.dtype, casting)
    ):
        fail(DTypeError, f"cannot cast {src.value.dtype} to {target.dtype} by the rule {casting!r}")
    new = convert(src, target.dtype) if casting == "unsafe" else _same_kind("copyto", src, target.dtype)
    write(target, ..., new if where is None else select(where, new, target.value), "set")
