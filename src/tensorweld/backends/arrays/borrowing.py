"""Other libraries' arrays on a GPU, seen through DLPack."""

from __future__ import annotations

from math import prod
from typing import Any

from tensorweld.backends.arrays import dlpack
from tensorweld.backends.arrays.device_array import DeviceArray, at_address
from tensorweld.backends.arrays.owners import on_its_gpu, with_values_in_memory
from tensorweld.backends.protocol import DeviceMemory
from tensorweld.backends.table import backend_holding
from tensorweld.support.errors import ArgumentError


def holder_of(item: Any) -> DeviceMemory | None:
    """The memory in which an array lies, ours or another library's. None if it is the host's."""
    if type(item) is DeviceArray:
        return item._device
    backend = backend_holding(*item.__dlpack_device__()) if hasattr(item, "__dlpack_device__") else None
    return backend.memory() if backend else None


def borrowed(item: Any, device: DeviceMemory) -> DeviceArray:
    """A view of another library's array, after whatever that library has queued for it."""
    name = type(item).__name__
    try:
        with on_its_gpu(item, device.ordinal) as stream:
            capsule = dlpack.capsule_of(stored := with_values_in_memory(item))
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"cannot read a {name} through DLPack: {error}") from error
    tensor, is_writeable = dlpack.opened(capsule)
    dtype, rank, address = dlpack.dtype_of(tensor), tensor.ndim, tensor.data + tensor.byte_offset
    shape = tuple(tensor.shape[:rank]) if rank else ()
    if not tensor.data and prod(shape):
        raise ArgumentError(f"expected a {name} that has memory, got a null pointer")
    if address % dtype.alignment:
        raise ArgumentError(f"expected a {name} whose elements are aligned")
    array = at_address(device, address, dtype, shape, stream)
    array._owner, array._is_writeable = capsule, is_writeable and stored is item
    if rank and tensor.strides:
        array.strides = tuple([each * dtype.itemsize for each in tensor.strides[:rank]])
    return array
