"""DLPack's capsules, for memory that NumPy will not handle because the host cannot read it."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

from tensorweld.ir.dtypes import SHORT_NAMES, DType, bfloat16
from tensorweld.support.errors import ArgumentError, DTypeError

CPU, CUDA = 1, 2
LEGACY_STREAM = 1
ANY_STREAM = -1  # The consumer sees to the order.
VERSION = (1, 0)

_VERSIONED_NAME = b"dltensor_versioned"
_VERSIONED_FLAGS, _VERSIONED_TENSOR = 24, 32  # Offsets in a `DLManagedTensorVersioned`.
_READ_ONLY, _IS_COPIED = 1, 2
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BFLOAT = 4

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_uint64, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),  # In elements, or null for a row-major tensor.
        ("byte_offset", c_uint64),
    )


def type_code(dtype: DType) -> int:
    return _BFLOAT if dtype == bfloat16 else _TYPE_CODES[dtype.kind]


_DTYPES = {(type_code(dtype), 8 * dtype.itemsize, 1): dtype for dtype in SHORT_NAMES}


def dtype_of(tensor: Tensor) -> DType:
    if (dtype := _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))) is None:
        raise DTypeError(f"DLPack's type {tensor.code} of {tensor.bits} bits is not supported")
    return dtype


def capsule_of(item: Any) -> Any:
    """The default stream then waits for whatever the array's library has queued for it."""
    try:
        return item.__dlpack__(stream=LEGACY_STREAM, max_version=VERSION)
    except TypeError:  # The protocol's way to say that the library is older than version 1.
        return item.__dlpack__(stream=LEGACY_STREAM)


def opened(capsule: Any) -> tuple[Tensor, bool]:
    """The tensor, which lives as long as the capsule, and whether writes to it are known to reach its owner."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name != _VERSIONED_NAME:
        return Tensor.from_address(address), False
    if (major := c_uint32.from_address(address).value) != VERSION[0]:  # The rest may then be laid out otherwise.
        raise ArgumentError(f"expected version {VERSION[0]} of DLPack, got version {major}")
    flags = c_uint64.from_address(address + _VERSIONED_FLAGS).value
    return Tensor.from_address(address + _VERSIONED_TENSOR), not flags & (_READ_ONLY | _IS_COPIED)
