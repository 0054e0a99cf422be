"""The weight store: each constant once, in the form that programs read, whichever programs those are.

An array stays for as long as a program uses it. Once the store has a form from which a constant's plain contents
can be had back, the constant lets go of its own. So a model's weights are in memory once, packed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from weakref import WeakValueDictionary

import numpy as np

from tensorweld.backends.arrays.device_array import DeviceArray, uploaded
from tensorweld.backends.protocol import DeviceMemory
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.constant import Constant, Derivation, Undoing
from tensorweld.system.memory import Pages

_ALIGNMENT = 64
# Many models have equal small constants, and one of those must not keep a whole block alive.
_SMALLEST_IN_A_BLOCK = 1 << 16


class WeightStore:
    """Arrays go by their constants' digests. Use it under the compile lock, or for uploads in the device's turn."""

    def __init__(self) -> None:
        self._arrays: WeakValueDictionary[str, Array] = WeakValueDictionary()
        self._uploads: WeakValueDictionary[tuple[str, DeviceMemory], DeviceArray] = WeakValueDictionary()

    def arrays(self, constants: Sequence[Constant]) -> list[Array]:
        """The contents of each, in row-major order."""
        found = {each.digest: array for each in constants if (array := self._arrays.get(each.digest)) is not None}
        rooms = _rooms({each.digest: each for each in constants if each.source and each.digest not in found}.values())
        # Those that are read as they are go first, so that no other form takes their place.
        for constant in sorted(constants, key=lambda each: each.source is not None):
            if constant.digest not in found:
                found[constant.digest] = self._arrays[constant.digest] = _made(constant, rooms.get(constant))
            _take_over(constant, found[constant.digest])
        return [found[each.digest] for each in constants]

    def adopt(self, digests: Sequence[str], arrays: Sequence[Array]) -> list[Array]:
        """Takes arrays from the disk cache, and gives the ones to use."""
        return [self._arrays.setdefault(digest, array) for digest, array in zip(digests, arrays)]

    def on_device(self, digest: str, array: Array, memory: DeviceMemory) -> DeviceArray:
        if (copy := self._uploads.get((digest, memory))) is None:
            copy = self._uploads[digest, memory] = uploaded(array, memory)
        return copy


STORE = WeightStore()


def lineage(constant: Constant) -> tuple[Constant, tuple[Derivation, ...]]:
    """The constant that has contents of its own, and the derivations that lead from it to this one."""
    if constant.source is None or constant.derivation is None:
        return constant, ()
    origin, earlier = lineage(constant.source)
    return origin, (*earlier, constant.derivation)


def _byte_count(constant: Constant) -> int:
    return math.prod(constant.shape) * constant.dtype.itemsize


def _rooms(constants: Iterable[Constant]) -> dict[Constant, Array]:
    """Zeroed arrays for the large ones, in one block, which huge pages can cover."""
    large = [each for each in constants if _byte_count(each) >= _SMALLEST_IN_A_BLOCK]
    *starts, end = accumulate((count + -count % _ALIGNMENT for count in map(_byte_count, large)), initial=0)
    block = Pages.of(end) if large else None
    return {each: np.ndarray(each.shape, each.dtype, block, start) for each, start in zip(large, starts)}


def _made(constant: Constant, room: Array | None) -> Array:
    if constant.source is None or constant.derivation is None:
        return np.asarray(constant.array, order="C")
    if room is None:
        spare = np.zeros(_byte_count(constant) + _ALIGNMENT, np.uint8)
        room = np.ndarray(constant.shape, constant.dtype, spare, -spare.ctypes.data % _ALIGNMENT)
    constant.derivation.fill(room, constant.source.array)
    return room


def _take_over(constant: Constant, array: Array) -> None:
    """Lets the constant's origin go, if its contents can be had back from this array."""
    if constant.source is not None and lineage(constant)[0].is_in_store:
        return
    steps: list[Undoing] = []
    while constant.source is not None and constant.derivation is not None:
        if (undoing := constant.derivation.undoing(constant.source)) is None:
            return
        steps.append(undoing)
        constant = constant.source
    constant.move_to_store(partial(_restored, array, steps))


def _restored(array: Array, steps: Sequence[Undoing]) -> Array:
    for undo in steps:
        array = undo(array)
    return array
