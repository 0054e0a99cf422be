"""A float's representation, as an integer."""

from __future__ import annotations

from tensorweld.ir.dtypes import Category, DType, as_dtype
from tensorweld.ir.kernel import scalar
from tensorweld.ops.elementwise import define_elementwise


def _unsigned_like(dtype: DType) -> DType:
    return as_dtype(f"u{dtype.itemsize}")


float_bits = define_elementwise(
    "float_bits",
    lambda x: x.view(_unsigned_like(x.dtype)),
    Category.FLOAT,
    result=_unsigned_like,
    formula=lambda x: scalar.Apply("bits", (x,), _unsigned_like(x.dtype)),
    widens=False,
)
