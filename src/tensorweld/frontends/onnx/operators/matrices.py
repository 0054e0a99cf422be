"""Matrix products, identity matrices, determinants and inverses."""

from __future__ import annotations

from tensorweld.frontends.common.operands import as_float
from tensorweld.frontends.onnx.quantised.integer_products import matmul_of_dequantised
from tensorweld.frontends.onnx.table import OPERATORS, operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.diagonals import is_on_diagonal
from tensorweld.library.elementwise.scaling import scaled
from tensorweld.library.matrices.checks import square
from tensorweld.library.matrices.solving import Factored, determinant
from tensorweld.ops import views
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.elementwise import astype, widened
from tensorweld.support.errors import ShapeError


@operator("Gemm")
def gemm(a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Value:
    if b.rank != 2:
        raise ShapeError(f"expected B to be a matrix, got {b.type}")
    a = views.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    result = matmul_of_dequantised(widened(a), widened(views.move_axis(b, 0, 1) if transB else b))
    widen = as_float if alpha != 1 or beta not in (0, 1) else widened
    result = scaled(widen(result), alpha)
    if c is not None and beta != 0:
        result += views.broadcast_to(scaled(widen(c), beta), result.shape)
    return astype(result, a.dtype)


@operator("Inverse", domain="com.microsoft")
def inverse(x: Value) -> Value:
    """A singular matrix gives infinities or NaN, as in ONNX Runtime."""
    return astype(Factored.of(square(x)).inverse(), x.dtype)


@operator("EyeLike")
def eye_like(x: Value, *, k: int, dtype: int | None = None) -> Value:
    if x.rank != 2:
        raise ShapeError(f"expected a matrix, got {x.type}")
    return astype(is_on_diagonal(x.shape, k), x.dtype if dtype is None else dtype_of(dtype, "the result"))


OPERATORS.update(
    Det=lambda x: determinant(x),
    Einsum=lambda *inputs, equation: einsum(*inputs, equation=equation),
    MatMul=matmul_of_dequantised,
)
