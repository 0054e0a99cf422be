"""`OrtValue`: an array that stays where it is, in the host's memory or on a GPU."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.backends.arrays import device_array
from tensorweld.backends.arrays.borrowing import holder_of
from tensorweld.backends.arrays.copying import overwrite
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.backends.table import backend_named
from tensorweld.ir.dtypes import Array, DType
from tensorweld.onnx.providers import device_for
from tensorweld.runtime.arguments import as_argument
from tensorweld.support.errors import ArgumentError, ShapeError

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string", "void": "undefined"}


def type_name(dtype: DType) -> str:
    """As ONNX spells it."""
    return _TYPE_NAMES.get(dtype.name, dtype.name.replace("_", "").replace("e2m1fn", "e2m1").replace("m0fnu", "m0"))


def dtype_named(element_type: Any) -> DType:
    """From a NumPy type, or ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: DType = np.dtype(element_type)
        return dtype
    from onnx import helper

    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))


def array_at(address: int, device: str, dtype: DType, shape: Sequence[int]) -> Array | DeviceArray:
    """Memory that the caller owns, and keeps alive."""
    shape = tuple(map(int, shape))
    byte_count = math.prod(shape) * dtype.itemsize
    if min(shape, default=1) < 0 or (byte_count and not address) or dtype.hasobject:
        raise ArgumentError(f"cannot bind {dtype} of shape {shape} at the address {address}")
    if device != "cpu":
        return device_array.at_address(device_array.memory_named(device), address, dtype, shape)
    if not byte_count:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * byte_count).from_address(address)))


def address_of(array: Array | DeviceArray) -> int:
    return (device_array.outline(array) if isinstance(array, DeviceArray) else array).ctypes.data


def write(target: Array | DeviceArray, contents: Any) -> None:
    if (target.shape, target.dtype) != (contents.shape, contents.dtype):
        raise ShapeError(f"cannot put {contents.dtype} of shape {contents.shape} in {target.dtype} of {target.shape}")
    if isinstance(target, DeviceArray):
        overwrite(target, contents)
    else:
        target[...] = contents


def moved(item: Any, device: str) -> Any:
    """Itself, if it is there already or is not an array."""
    if not isinstance(item, np.ndarray | DeviceArray) or holder_of(item) is (memory := backend_named(device).memory()):
        return item
    return np.asarray(item) if memory is None else device_array.uploaded(np.asarray(item, order="C"), memory)


class OrtValue:
    """It may also hold an output that is a sequence, or an empty optional."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    @classmethod
    def ortvalue_from_numpy(cls, array: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the CPU it shares the memory of a contiguous array."""
        return cls(moved(np.asarray(array, order="C"), device_for(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(data, order="C").view(dtype_named(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_named(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(as_argument(data))

    def numpy(self) -> Array:
        """The same memory, unless it is on a GPU."""
        return np.asarray(self.contents)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.contents, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.contents.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.contents.__dlpack_device__()  # type: ignore[no-any-return]

    def update_inplace(self, data: Array | OrtValue) -> None:
        write(self.contents, as_argument(contents_of(data)))

    def data_ptr(self) -> int:
        return address_of(self.contents)

    def device_name(self) -> str:
        return "cuda" if isinstance(self.contents, DeviceArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self.contents.shape)

    def data_type(self) -> str:
        first = self.contents if self.is_tensor() else next(iter(self.contents or ()), None)
        tensor = f"tensor({type_name(getattr(first, 'dtype', np.dtype(np.void)))})"
        return tensor if self.is_tensor() else f"seq({tensor})"

    def element_type(self) -> int:
        from onnx import helper

        return helper.np_dtype_to_tensor_dtype(self.contents.dtype)

    def tensor_size_in_bytes(self) -> int:
        return int(self.contents.size * self.contents.itemsize)

    def has_value(self) -> bool:
        return self.contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self.contents, np.ndarray | DeviceArray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.contents, list) and not any(isinstance(each, dict) for each in self.contents)

    def is_sparse_tensor(self) -> bool:
        return False


def contents_of(item: Any) -> Any:
    return item.contents if type(item) is OrtValue else item
