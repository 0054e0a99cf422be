"""Between tensors and arrays, without copies."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tensorweld.frontends.torch.gpus import as_device_array, from_device_array
from tensorweld.ir.dtypes import SHORT_NAMES, Array, DType, bfloat16, int16
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.shapes.types import strides_in_order
from tensorweld.support.errors import UnsupportedError

DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.name): dtype for dtype in SHORT_NAMES}
# All of memory as one buffer. `Tensor.numpy` would forbid ever resizing the tensor, and DLPack is ten times slower.
_MEMORY: Any = (ctypes.c_char * sys.maxsize).from_address(1)


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in DTYPES:
        raise UnsupportedError(f"the dtype {dtype} is not supported")
    return DTYPES[dtype]


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """With its values in its memory, and so without flags for a lazy conjugate or sign."""
    return tensor.resolve_conj().resolve_neg()


def reflagged(tensor: torch.Tensor, *, is_conj: bool, is_neg: bool) -> torch.Tensor:
    """A view of the same memory, whose values differ if the flags do."""
    tensor = tensor.conj() if tensor.is_conj() != is_conj else tensor
    return tensor._neg_view() if tensor.is_neg() != is_neg else tensor


def as_array(tensor: torch.Tensor, *, is_written: bool = False) -> Any:
    """The memory as it is, whatever the tensor's flags for a lazy conjugate or sign. It does not keep that alive."""
    # Asking for a pointer that can write ends the sharing of copy-on-write memory.
    dtype, address = DTYPES[tensor.dtype], tensor.data_ptr() if is_written else tensor.const_data_ptr()
    if not address:  # It is empty, or one of the zeros that autograd makes without memory.
        return np.zeros(tensor.shape, dtype)
    if not tensor.is_cpu:
        return as_device_array(tensor, address, dtype)
    strides = None if tensor.is_contiguous() else [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, _MEMORY, address - 1, strides)


def as_constant(tensor: torch.Tensor) -> Constant:
    plain = resolved(tensor).cpu()
    return Constant(np.array(as_array(plain), order="C"))


def as_tensor(array: Array, order: Sequence[int]) -> torch.Tensor:
    """The array has the tensor's axes in this order. The tensor is no view, which autograd would not let change."""
    shape = [array.shape[order.index(axis)] for axis in range(array.ndim)]
    strides: Any = strides_in_order([max(size, 1) for size in shape], order)
    if not isinstance(array, np.ndarray):
        return from_device_array(array, shape, strides)
    dtype = int16 if array.dtype == bfloat16 else array.dtype
    if not array.size:
        return torch.empty_strided(shape, strides, dtype=getattr(torch, array.dtype.name))
    tensor = torch.from_numpy(np.ndarray(shape, dtype, array, 0, [stride * dtype.itemsize for stride in strides]))
    return tensor if dtype == array.dtype else tensor.view(torch.bfloat16).detach()
