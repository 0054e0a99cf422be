"""A GPU's memory. A block is reused in the order of our stream, unless another library has had it."""

from __future__ import annotations

import sys
from typing import Any

from cuda.bindings import driver

from tensorweld.backends.cuda.runtime.calls import STREAM, checked
from tensorweld.support.errors import AllocationError

_KEPT_SHARE = 4  # Up to this part of the GPU's memory stays with us when it is released.
_LARGEST_SPARE = 1 << 20  # Small blocks are reused here, since the driver takes longer than their kernels.
_MOST_SPARES = 32
_CONTESTED_SHARE, _MOST_CONTESTED = 32, 1024  # It takes a wait for the whole GPU to get such blocks back.


class Block:
    __slots__ = ("_pool", "address", "is_used_elsewhere", "room")

    def __init__(self, pool: Pool, address: int, room: int) -> None:
        self._pool, self.address, self.room, self.is_used_elsewhere = pool, address, room, False

    def __del__(self, is_exiting: Any = sys.is_finalizing) -> None:
        if not is_exiting():  # Globals may be gone by then.
            self._pool.release(self)


class Pool:
    """Its context must be current, except for `release`."""

    def __init__(self, ordinal: int, context: Any, total_bytes: int) -> None:
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        self._handle = checked(driver.cuMemPoolCreate(properties))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(driver.cuMemPoolSetAttribute(self._handle, threshold, driver.cuuint64_t(total_bytes // _KEPT_SHARE)))
        self._context, self._total_bytes = context, total_bytes
        self._spares: dict[int, list[int]] = {1 << power: [] for power in range(_LARGEST_SPARE.bit_length())}
        self._contested: list[int] = []  # Released, but perhaps still in use on a stream that we know nothing of.
        self._contested_bytes = 0
        self.is_inherited = False  # Through a fork, which leaves the driver unusable.

    def allocate(self, byte_count: int) -> Block:
        if len(self._contested) > _MOST_CONTESTED or self._contested_bytes > self._total_bytes // _CONTESTED_SHARE:
            self._free_contested()
        room = byte_count + 4 & -4  # Atomics on narrow types touch the whole word.
        if room <= _LARGEST_SPARE and (spares := self._spares[room := 1 << (room - 1).bit_length()]):
            return Block(self, spares.pop(), room)
        if room <= self._total_bytes:
            if block := self._from_the_driver(room):
                return block
            for spares in self._spares.values():
                _free(spares, len(spares))
            self._free_contested()
            if block := self._from_the_driver(room):
                return block
        free = driver.cuMemGetInfo()[1]
        raise AllocationError(f"cannot allocate {byte_count:,} bytes on the GPU, which has {free:,} free")

    def _from_the_driver(self, room: int) -> Block | None:
        outcome = driver.cuMemAllocFromPoolAsync(room, self._handle, STREAM)
        is_exhausted = outcome[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        return None if is_exhausted else Block(self, int(checked(outcome)), room)

    def _free_contested(self) -> None:
        count, self._contested_bytes = len(self._contested), 0  # What is released during the wait is not covered.
        checked(driver.cuCtxSynchronize())
        _free(self._contested, count)

    def release(self, block: Block) -> None:
        """Any thread may call this at any moment, so it takes no lock and never waits."""
        if block.is_used_elsewhere:
            self._contested.append(block.address)
            self._contested_bytes += block.room
        elif block.room in self._spares and len(self._spares[block.room]) < _MOST_SPARES:
            self._spares[block.room].append(block.address)
        elif not self.is_inherited and not driver.cuCtxPushCurrent(self._context)[0]:
            driver.cuMemFreeAsync(block.address, STREAM)
            driver.cuCtxPopCurrent()


def _free(addresses: list[int], count: int) -> None:
    for _ in range(count):
        checked(driver.cuMemFreeAsync(addresses.pop(0), STREAM))
