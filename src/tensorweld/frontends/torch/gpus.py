"""CUDA tensors. A piece's results lie in memory from PyTorch's allocator, so its streams and statistics know them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch

from tensorweld.backends.arrays import device_array
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.backends.arrays.owners import DEFAULT_STREAM, pytorchs_stream
from tensorweld.backends.protocol import Caller, called_by
from tensorweld.ir.dtypes import DType
from tensorweld.support.errors import AllocationError


class _Lent:
    def __init__(self, gpu: torch.device, byte_count: int) -> None:
        try:
            self.storage = torch.UntypedStorage(max(byte_count, 1), device=gpu)
        except torch.OutOfMemoryError as error:
            raise AllocationError(str(error)) from error
        self.address, self.is_used_elsewhere = self.storage.data_ptr(), False


def gpus_of(examples: Iterable[Any]) -> list[torch.device]:
    tensors = (each for it in examples for each in (it if isinstance(it, list | tuple) else [it]))
    return list(dict.fromkeys(each.device for each in tensors if isinstance(each, torch.Tensor) and each.is_cuda))


def call_on(gpu: torch.device, call: Callable[..., Any], *arguments: Any) -> Any:
    """The compiled call takes its place in PyTorch's current stream on that GPU."""
    stream = pytorchs_stream(gpu.index).handle
    assert stream is not None
    with called_by(Caller(partial(_Lent, gpu), stream)):
        return call(*arguments)


def as_device_array(tensor: torch.Tensor, address: int, dtype: DType) -> DeviceArray:
    """For use inside `call_on`, which sees to the order of the streams."""
    memory = device_array.memory_named(f"cuda:{tensor.get_device()}")
    array = device_array.at_address(memory, address, dtype, tuple(tensor.shape), DEFAULT_STREAM)
    if not tensor.is_contiguous():
        array.strides = tuple([each * dtype.itemsize for each in tensor.stride()])
    return array


def from_device_array(array: DeviceArray, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    if not isinstance(lent := array._owner, _Lent):  # A loop or a branch has made it.
        return torch.from_dlpack(array).as_strided(shape, strides).detach()
    blank = torch.empty(0, dtype=getattr(torch, array.dtype.name), device=lent.storage.device)
    return blank.set_(lent.storage, 0, shape, strides)
