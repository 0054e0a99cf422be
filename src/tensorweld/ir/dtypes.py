"""The element types of tensors. They are NumPy's own dtypes, with short names for the text form."""

from __future__ import annotations

from enum import Flag, auto
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from tensorweld.support.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]


class Category(Flag):
    BOOL = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    COMPLEX = auto()
    INTEGER = SIGNED | UNSIGNED
    BITS = BOOL | INTEGER
    REAL = INTEGER | FLOAT
    ORDERED = BOOL | REAL
    INEXACT = FLOAT | COMPLEX
    NUMBER = INTEGER | INEXACT
    ANY = BOOL | NUMBER


bool_: DType = np.dtype(np.bool_)
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
complex64, complex128 = (np.dtype(f"complex{bits}") for bits in (64, 128))
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)

_FAMILIES = {
    Category.BOOL: {"bool": bool_},
    Category.SIGNED: {"i8": int8, "i16": int16, "i32": int32, "i64": int64},
    Category.UNSIGNED: {"u8": uint8, "u16": uint16, "u32": uint32, "u64": uint64},
    Category.FLOAT: {"f16": float16, "bf16": bfloat16, "f32": float32, "f64": float64},
    Category.COMPLEX: {"c64": complex64, "c128": complex128},
}
BY_SHORT_NAME = {name: dtype for family in _FAMILIES.values() for name, dtype in family.items()}
SHORT_NAMES = {dtype: name for name, dtype in BY_SHORT_NAME.items()}
_CATEGORIES = {dtype: category for category, family in _FAMILIES.items() for dtype in family.values()}


def as_dtype(description: DTypeLike) -> DType:
    """The supported dtype that NumPy reads `description` as, in native byte order."""
    dtype = np.dtype(description)
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if dtype not in SHORT_NAMES:
        raise DTypeError(f"dtype {dtype} is not supported; use one of {', '.join(map(str, SHORT_NAMES))}")
    return BY_SHORT_NAME[SHORT_NAMES[dtype]]


def from_bytes(data: bytes | memoryview, dtype: DType) -> Array:
    """A view of a file's data if it can be. Generated code counts on alignment, and on a bool's byte being 0 or 1."""
    array = np.frombuffer(data, np.uint8) != 0 if dtype == bool_ else np.frombuffer(data, dtype)
    return array if array.flags.aligned else array.copy()


def is_a(dtype: DType, category: Category) -> bool:
    return _CATEGORIES[dtype] in category


def is_narrow(dtype: DType) -> bool:
    """Whether the dtype is only stored, and computed in float32."""
    return dtype in (float16, bfloat16)


def part_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's two parts; a real dtype is its own."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def limits(dtype: DType) -> tuple[float, float]:
    """The values that nothing of this ordered dtype lies below and above."""
    if is_a(dtype, Category.INTEGER):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == bool_ else (-np.inf, np.inf)
