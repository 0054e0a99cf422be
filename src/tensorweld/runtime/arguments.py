"""Bringing users' arrays into a form that generated code can address."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorweld.backends.arrays.borrowing import borrowed, holder_of
from tensorweld.backends.arrays.device_array import DeviceArray, outline
from tensorweld.backends.arrays.owners import with_values_in_memory
from tensorweld.backends.protocol import Backend
from tensorweld.ir.dtypes import Array, DType, as_dtype
from tensorweld.support.errors import ArgumentError, DTypeError

_FEW_PAIRS = 24  # Beyond this, sorting the arrays by address is quicker than comparing them in pairs.


@dataclass(frozen=True)
class ArrayOutline:
    """All that tracing reads of an argument, so that a call can be traced again without keeping its arrays."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    ndim: int
    itemsize: int


def is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic) or hasattr(item, "__dlpack__") or hasattr(item, "__array__")


def as_array(item: Any) -> Array:
    """A plain ndarray over the same memory, where the item has any."""
    if isinstance(item, np.ma.MaskedArray | np.matrix):
        raise DTypeError(f"a {type(item).__name__} has rules of its own; pass a plain ndarray")
    if isinstance(item, np.ndarray | DeviceArray) or not hasattr(item, "__dlpack__"):
        return np.asarray(item)
    try:
        array = np.from_dlpack(stored := with_values_in_memory(item))
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"cannot read a {type(item).__name__} through DLPack: {error}") from error
    if stored is not item:
        array.flags.writeable = False
    return array


def as_argument(item: Any) -> Array | DeviceArray:
    """Like `as_array`, but what is on a GPU stays there."""
    if type(item) is DeviceArray:
        return item
    return borrowed(item, memory) if (memory := holder_of(item)) else as_array(item)


def has_own_arithmetic(item: Any) -> bool:
    """Whether it would lose its meaning as a plain array, as a masked array or a table would."""
    kind = type(item)
    if issubclass(kind, np.ndarray):
        return kind is not np.ndarray and (kind.__module__, kind.__name__) != ("numpy", "memmap")
    is_convertible = hasattr(kind, "__array__") and not hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)
    return is_convertible and any(hasattr(kind, name) for name in ("__array_ufunc__", "__array_function__", "__add__"))


def as_input(item: Any) -> Any:
    """What a program takes for this array, or None if it is not one."""
    kind = type(item)
    if kind is ArrayOutline:
        return item
    is_one = (hasattr(kind, "__dlpack__") or hasattr(kind, "__array__")) and not issubclass(kind, np.generic)
    return as_argument(item) if is_one and not has_own_arithmetic(item) else None


def require_reachable(arguments: Sequence[Any], backend: Backend) -> None:
    for each in arguments:
        if type(each) is DeviceArray and not backend.can_read(each._device):
            raise ArgumentError(
                f"an array is on the device {each.device!r}, but the program is for {backend.name!r}; "
                f"compile with device={each.device!r}, or move the array with tw.to_device"
            )


def addressable(array: Array) -> Array:
    """The array itself, or a copy if its bytes are swapped or its strides are not whole elements."""
    dtype = as_dtype(array.dtype)
    is_plain = array.dtype.isnative and not any(stride % dtype.itemsize for stride in array.strides)
    return array if is_plain else np.array(array, dtype, order="C")


def _host_views(arguments: Sequence[Any]) -> list[Any]:
    return [outline(each) if type(each) is DeviceArray else each for each in arguments]


def check_donations(arguments: Sequence[Any], donated: Collection[int], names: Sequence[str | None]) -> None:
    """Refuses arrays that are to be overwritten but cannot be, or whose memory another argument can see."""
    arguments = _host_views(arguments)
    for position in donated:
        array = arguments[position]
        if not array.flags.writeable:
            raise ArgumentError(f"{names[position]} is to be written, but it is read-only")
        if not array.flags.forc and _overlaps_itself(array):
            raise ArgumentError(f"{names[position]} is to be written, but it has elements that share memory")
    arrays = {position: item for position, item in enumerate(arguments) if isinstance(item, np.ndarray)}
    if len({id(array) for array in arrays.values() if array.flags.owndata}) == len(arrays):
        return
    for cluster in _clusters(arrays):
        for first, second in combinations(cluster, 2):
            if (first in donated or second in donated) and np.shares_memory(arrays[first], arrays[second]):
                raise ArgumentError(f"{names[first]} and {names[second]} share memory, and one is to be overwritten")


def can_overwrite(count: int, *arrays: Any) -> bool:
    """Whether `check_donations` would pass the first `count` of them."""
    if count * len(arrays) <= _FEW_PAIRS and _are_plainly_apart(count, arrays):
        return True
    try:
        check_donations(arrays, range(count), [None] * len(arrays))
    except ArgumentError:
        return False
    return True


def _are_plainly_apart(count: int, arrays: Sequence[Any]) -> bool:
    for position, array in enumerate(arrays):
        if type(array) is not np.ndarray or (position < count and not ((it := array.flags).writeable and it.forc)):
            return False
        for earlier in arrays[: min(position, count)]:
            if np.may_share_memory(earlier, array):
                return False
    return True


def overlapping(arrays: Sequence[Any], position: int) -> list[int]:
    """The arrays that share memory with one of them. That includes itself if its own elements do."""
    arrays = _host_views(arrays)
    own = arrays[position]
    others = [at for at, each in enumerate(arrays) if at != position and np.shares_memory(own, each)]
    return others + [position] * (own.flags.writeable and not own.flags.forc and _overlaps_itself(own))


def _overlaps_itself(array: Array) -> bool:
    """Errs towards yes, for strides that only `as_strided` can make."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _clusters(arrays: dict[int, Array]) -> list[list[int]]:
    """The keys, in groups whose address ranges touch."""
    clusters: list[list[int]] = []
    reach = 0
    for (start, end), position in sorted((byte_bounds(array), position) for position, array in arrays.items()):
        if not clusters or start >= reach:
            clusters.append([])
        clusters[-1].append(position)
        reach = max(reach, end)
    return clusters
