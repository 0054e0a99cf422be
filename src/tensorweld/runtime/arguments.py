"""Bringing users' arrays into a form that generated code can address."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorweld.backends.arrays.device_array import DeviceArray, borrowed, holder_of, outline
from tensorweld.ir.dtypes import Array, as_dtype
from tensorweld.support.errors import ArgumentError, DTypeError

RUN_TIME_TYPES = frozenset([np.ndarray, DeviceArray, float])  # A call of only these needs no taking apart.


@dataclass(frozen=True, eq=False)
class ByIdentity:
    """Lets an object that has no hash, such as a dataclass whose method is compiled, be a constant."""

    item: Any

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.item is self.item


def has_hash(item: object) -> bool:
    """A frozen dataclass claims to be `Hashable` even if it holds an array."""
    try:
        hash(item)
    except TypeError:
        return False
    return True


def is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic) or hasattr(item, "__dlpack__") or hasattr(item, "__array__")


def as_array(item: Any) -> Array:
    """A plain ndarray over the same memory, where the item has any."""
    if isinstance(item, np.ma.MaskedArray | np.matrix):
        raise DTypeError(f"a {type(item).__name__} has rules of its own; pass a plain ndarray")
    if isinstance(item, np.ndarray | DeviceArray) or not hasattr(item, "__dlpack__"):
        return np.asarray(item)
    try:
        return np.from_dlpack(item)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"cannot read a {type(item).__name__} through DLPack: {error}") from error


def as_argument(item: Any) -> Array | DeviceArray:
    """Like `as_array`, but what is on a GPU stays there."""
    if type(item) is DeviceArray:
        return item
    return borrowed(item, backend) if (backend := holder_of(item)) else as_array(item)


def require_reachable(arguments: Sequence[Any], device: str) -> None:
    for each in arguments:
        if type(each) is DeviceArray and each.device != device:
            raise ArgumentError(
                f"an array is on the device {each.device!r}, but the program is for {device!r}; "
                f"compile with device={each.device!r}, or copy the array to the host"
            )


def addressable(array: Array) -> Array:
    """The array itself, or a copy if its bytes are swapped or its strides are not whole elements."""
    dtype = as_dtype(array.dtype)
    is_plain = array.dtype.isnative and not any(stride % dtype.itemsize for stride in array.strides)
    return array if is_plain else np.array(array, dtype, order="C")


def check_donations(arguments: Sequence[Any], donated: Collection[int], names: Sequence[str | None]) -> None:
    """Refuses donated arrays that cannot be written, or whose memory another argument can see."""
    arguments = [outline(each) if type(each) is DeviceArray else each for each in arguments]
    for position in donated:
        array = arguments[position]
        if not array.flags.writeable:
            raise ArgumentError(f"the donated array {names[position]} is read-only")
        if not array.flags.forc and _overlaps_itself(array):
            raise ArgumentError(f"the donated array {names[position]} has elements that share memory")
    arrays = {position: item for position, item in enumerate(arguments) if isinstance(item, np.ndarray)}
    if len({id(array) for array in arrays.values() if array.flags.owndata}) == len(arrays):
        return
    for cluster in _clusters(arrays):
        for first, second in combinations(cluster, 2):
            if (first in donated or second in donated) and np.shares_memory(arrays[first], arrays[second]):
                raise ArgumentError(f"{names[first]} and {names[second]} share memory, and one is donated")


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
