"""Identity matrices and determinants."""

from __future__ import annotations

from tensorweld.frontends.onnx.table import OPERATORS, operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ops import logic
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.linalg import determinant


@operator("EyeLike")
def eye_like(x: Value, *, k: int, dtype: int | None = None) -> Value:
    if x.rank != 2:
        raise ShapeError(f"expected a matrix, got {x.type}")
    is_on_diagonal = logic.equal(positions(x.builder, x.shape, 1) - positions(x.builder, x.shape, 0), k)
    return astype(is_on_diagonal, x.dtype if dtype is None else dtype_of(dtype, "the result"))


OPERATORS["Det"] = lambda x: determinant(x)
