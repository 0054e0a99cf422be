"""Arrays in a GPU's memory: our own, and views of those that PyTorch, CuPy and others hand over."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorweld.backends.arrays import dlpack
from tensorweld.backends.arrays.owners import DEFAULT_STREAM, UNKNOWN_STREAM, Stream
from tensorweld.backends.protocol import DeviceMemory
from tensorweld.backends.table import backend_named
from tensorweld.ir.dtypes import Array, DType, bfloat16, uint16


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


class DeviceArray:
    """An array on a GPU. `np.asarray` copies it to the host, and `torch.from_dlpack` and its kin share its memory."""

    __slots__ = (
        "__weakref__",
        "_address",
        "_device",
        "_is_borrowed",
        "_is_writeable",
        "_owner",
        "_stream",
        "dtype",
        "shape",
        "strides",
    )

    def __init__(self) -> None:
        raise TypeError("a DeviceArray comes from tw.to_device, or from a compiled function")

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    _device: DeviceMemory
    _address: int
    _owner: Any
    _stream: Stream  # Where its owner uses it.
    _is_writeable: bool
    _is_borrowed: bool  # Its owner is another library's capsule, and not one of our allocations.

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray cannot be seen from the host without a copy")
        low, high = _bounds(self)
        span = np.empty(high - low, np.uint8)
        with in_turn(self._device, [self._stream]):
            self._device.download(span.ctypes.data, low, high - low)
        return np.asarray(np.ndarray(self.shape, self.dtype, span, self._address - low, self.strides), dtype)

    def item(self) -> Any:
        return np.asarray(self).item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __eq__(self, other: object) -> bool:
        raise TypeError("a DeviceArray has no operators; use it in a compiled function, or call np.asarray on it")

    def __reduce__(self) -> tuple[Any, ...]:
        return copied_to, (self.device, np.asarray(self))

    def synchronize(self) -> None:
        """Waits until the array has been computed. Only timing needs this."""
        with self._device:
            self._device.precede(None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack_device

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != dlpack.CPU or copy is False:
                raise BufferError("a DeviceArray is shared only on its own device, and copied only to the host")
            return np.asarray(self).__dlpack__(max_version=max_version)
        if copy:
            return twin_of(self).__dlpack__(stream=stream, max_version=max_version)
        if not self._is_borrowed:  # Whichever stream the consumer names now, it may move to another.
            self._owner.is_used_elsewhere = True
        with in_turn(self._device, [self._stream]):
            if stream not in (None, dlpack.LEGACY_STREAM, dlpack.ANY_STREAM):
                self._device.precede(stream)
        # NumPy makes the capsule, whose deleter then keeps this array alive.
        capsule = (
            outline(self).view(uint16 if self.dtype == bfloat16 else self.dtype).__dlpack__(max_version=max_version)
        )
        tensor, _ = dlpack.opened(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = dlpack.type_code(self.dtype)
        return capsule


def view(
    device: DeviceMemory, owner: Any, address: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]
) -> DeviceArray:
    array = object.__new__(DeviceArray)
    array._device, array._owner, array._address = device, owner, address
    array.dtype, array.shape, array.strides = dtype, shape, strides
    array._stream, array._is_writeable, array._is_borrowed = DEFAULT_STREAM, True, False
    return array


@contextmanager
def in_turn(device: DeviceMemory, streams: Iterable[Stream]) -> Iterator[None]:
    """What is queued inside comes after these streams' work so far, and before their later work."""
    handles = {each.handle for each in streams} - {dlpack.LEGACY_STREAM}
    with device:
        for each in handles - {None}:
            device.follow(each)
        try:
            yield
        finally:
            for each in handles:
                device.precede(each)


def start_of(array: DeviceArray, axis: int, length: int) -> DeviceArray:
    """A view of the first entries along an axis."""
    shape = (*array.shape[:axis], min(length, array.shape[axis]), *array.shape[axis + 1 :])
    part = view(array._device, array._owner, array._address, array.dtype, shape, array.strides)
    part._stream, part._is_writeable, part._is_borrowed = array._stream, array._is_writeable, array._is_borrowed
    return part


def read_only(array: DeviceArray) -> DeviceArray:
    whole = start_of(array, 0, array.shape[0])
    whole._is_writeable = False
    return whole


class _Outline(np.ndarray[Any, Any]):
    def __repr__(self) -> str:
        return f"<outline of a DeviceArray of shape {self.shape}>"


def outline(array: DeviceArray) -> Array:
    """An ndarray at the same addresses, for NumPy to do arithmetic on those. Its elements must never be touched."""
    interface = {
        "version": 3,
        "typestr": f"|V{array.itemsize}",
        "descr": [("", f"|V{array.itemsize}")],  # This is the default, but NumPy 2.1.0 crashes without it.
        "shape": array.shape,
        "strides": array.strides,
        "data": (array._address or array.itemsize, not array._is_writeable),  # An empty array may have no address.
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype, _Outline)


def uploaded(array: Array, device: DeviceMemory) -> DeviceArray:
    """A copy with the same strides."""
    start = array.__array_interface__["data"][0]
    low, high = byte_bounds(array) if array.size else (start, start)
    with device:
        memory = device.allocate(high - low)
        device.upload(memory.address, low, high - low)
    return view(device, memory, memory.address + start - low, array.dtype, array.shape, array.strides)


def empty(device: DeviceMemory, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
    with device:
        memory = device.allocate(prod(shape) * dtype.itemsize)
    return view(device, memory, memory.address, dtype, shape, dense_strides(shape, dtype.itemsize))


def twin_of(array: DeviceArray) -> DeviceArray:
    """A copy with the same strides."""
    low, high = _bounds(array)
    with in_turn(device := array._device, [array._stream]):
        memory = device.allocate(high - low)
        device.copy((memory.address, 0), (low, 0), high - low, 1)
    return view(device, memory, memory.address + array._address - low, array.dtype, array.shape, array.strides)


def _bounds(array: DeviceArray) -> tuple[int, int]:
    return byte_bounds(outline(array)) if array.size else (array._address, array._address)


def memory_named(device: str) -> DeviceMemory:
    memory = backend_named(device).memory()
    assert memory is not None
    return memory


def copied_to(device: str, array: Array) -> DeviceArray:
    return uploaded(array, memory_named(device))


def at_address(
    device: DeviceMemory, address: int, dtype: DType, shape: tuple[int, ...], stream: Stream = UNKNOWN_STREAM
) -> DeviceArray:
    """Dense memory that someone else owns."""
    array = view(device, None, address, dtype, shape, dense_strides(shape, dtype.itemsize))
    array._stream, array._is_borrowed = stream, True
    return array
