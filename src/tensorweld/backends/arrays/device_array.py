"""Arrays in a GPU's memory: our own, and views of those that PyTorch, CuPy and others hand over."""

from __future__ import annotations

import sys
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorweld.backends.arrays import dlpack
from tensorweld.backends.protocol import Backend, DeviceMemory
from tensorweld.backends.table import backend_holding, backend_named
from tensorweld.ir.dtypes import Array, DType, bfloat16, uint16
from tensorweld.support.errors import ArgumentError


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
    _stream: int | None  # Where its owner will use it next, or None if there is no telling.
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
        low, high = byte_bounds(outline(self)) if self.size else (self._address, self._address)
        span = np.empty(high - low, np.uint8)
        with self._device:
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
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is only shared, on its own device; np.asarray makes a copy on the host")
        if stream not in (None, dlpack.LEGACY_STREAM):
            if not self._is_borrowed:
                self._owner.is_used_elsewhere = True
            if stream != -1:  # Which says that the consumer sees to the order.
                with self._device:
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
    array._stream, array._is_writeable, array._is_borrowed = dlpack.LEGACY_STREAM, True, False
    return array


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


def overwrite(target: DeviceArray, contents: Array) -> None:
    """Whatever lies between the elements stays as it is."""
    if target.size:
        low, high = byte_bounds(outline(target))
        mirror = np.asarray(target)
        mirror[...] = contents
        with target._device:
            target._device.upload(low, byte_bounds(mirror)[0], high - low)


def copied_to(device: str, array: Array) -> DeviceArray:
    return uploaded(array, _memory_of(backend_named(device)))


def at_address(device: str, address: int, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
    """Dense memory that someone else owns. There is no telling on which stream they use it."""
    array = view(_memory_of(backend_named(device)), None, address, dtype, shape, dense_strides(shape, dtype.itemsize))
    array._stream, array._is_borrowed = None, True
    return array


def _memory_of(backend: Backend) -> DeviceMemory:
    memory = backend.memory()
    assert memory is not None
    return memory


def holder_of(item: Any) -> Backend | None:
    """The back end in whose memory an array lies, ours or another library's. None if it is the host's."""
    if type(item) is DeviceArray:
        return backend_named(item.device)
    return backend_holding(item.__dlpack_device__()[0]) if hasattr(item, "__dlpack_device__") else None


def borrowed(item: Any, backend: Backend) -> DeviceArray:
    """A view of another library's array, after whatever that library has queued for it."""
    try:
        capsule = item.__dlpack__(stream=dlpack.LEGACY_STREAM, max_version=dlpack.VERSION)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"cannot read a {type(item).__name__} through DLPack: {error}") from error
    tensor, is_writeable = dlpack.opened(capsule)
    if tensor.device_id != 0:
        raise ArgumentError(f"expected an array on GPU 0, got GPU {tensor.device_id}; see CUDA_VISIBLE_DEVICES")
    dtype, rank, address = dlpack.dtype_of(tensor), tensor.ndim, tensor.data + tensor.byte_offset
    shape, itemsize = tuple(tensor.shape[:rank]) if rank else (), dtype.itemsize
    if address % dtype.alignment:
        raise ArgumentError(f"expected a {type(item).__name__} whose elements are aligned")
    has_strides = rank and tensor.strides
    strides = (
        tuple([each * itemsize for each in tensor.strides[:rank]]) if has_strides else dense_strides(shape, itemsize)
    )
    array = view(_memory_of(backend), capsule, address, dtype, shape, strides)
    array._stream, array._is_writeable, array._is_borrowed = _current_stream(item), is_writeable, True
    return array


def _current_stream(item: Any) -> int | None:
    """DLPack orders our work after the owner's, but has no way back. These libraries can say where theirs goes."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(item, torch.Tensor):
        return torch.cuda.current_stream(0).cuda_stream or dlpack.LEGACY_STREAM
    if cupy and isinstance(item, cupy.ndarray):
        return cupy.cuda.get_current_stream().ptr or dlpack.LEGACY_STREAM
    return None
