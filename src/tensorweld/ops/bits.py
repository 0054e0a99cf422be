"""A float's representation, as an integer."""

from __future__ import annotations

from tensorweld.ir.dtypes import Category, DType, as_dtype
from tensorweld.ir.kernel import scalar
from tensorweld.ops.elementwise import define_elementwise
from tensorweld.support.errors import DTypeError


def _unsigned_like(dtype: DType) -> DType:
    return as_dtype(f"u{dtype.itemsize}")


def _float_like(dtype: DType) -> DType:
    if dtype.itemsize < 4:
        raise DTypeError(f"float_from_bits needs 32 or 64 bits, got {dtype}")
    return as_dtype(f"f{dtype.itemsize}")


float_bits = define_elementwise(
    "float_bits",
    lambda x: x.view(_unsigned_like(x.dtype)),
    Category.FLOAT,
    result=_unsigned_like,
    formula=lambda x: scalar.Apply("bits", (x,), _unsigned_like(x.dtype)),
    widens=False,
)

float_from_bits = define_elementwise(
    "float_from_bits",
    lambda bits: bits.view(_float_like(bits.dtype)),
    Category.UNSIGNED,
    result=_float_like,
    formula=lambda bits: scalar.Apply("from_bits", (bits,), _float_like(bits.dtype)),
)
