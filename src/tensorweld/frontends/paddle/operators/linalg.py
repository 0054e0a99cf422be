"""Products of vectors and of several matrices, and traces."""

from __future__ import annotations

from functools import reduce

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.binary import promoted
from tensorweld.frontends.paddle.operators.products import matmul
from tensorweld.frontends.paddle.operators.reductions import reduced
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import conditions
from tensorweld.library import linalg
from tensorweld.library.diagonals import diagonal
from tensorweld.library.elementwise.scaling import scaled
from tensorweld.ops import views
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.reductions import reduce_sum
from tensorweld.support.errors import ShapeError

_FIRST_AXIS_OF_THREE = 9  # The axis of a cross product for which none was given.


@operator("dot")
def dot(x: Value, y: Value) -> Value:
    """Of two vectors, or of each pair of rows."""
    y = views.conform(y, x.shape, "expected equal shapes, got ", x.shape, " and ", y.shape)
    return astype(reduced(reduce_sum, widened(x) * widened(y), (-1,)), x.dtype)


@operator("bmm", "mv")
def product(x: Value, y: Value) -> Value:
    return matmul(x, y)


@operator("multi_dot")
def chained_product(x: list[Value]) -> Value:
    """From the left, or from the right where that starts with a vector."""
    if x[-1].rank == 1:
        return reduce(lambda right, left: matmul(left, right), reversed(x))
    return reduce(matmul, x)


@operator("addmm", "baddbmm")
def added_product(input: Value, x: Value, y: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    """As in BLAS, a `beta` of 0 passes over NaN."""
    result = matmul(widened(x), widened(y), alpha=alpha)
    addend = views.broadcast_to(widened(input), result.shape)
    return astype(result if beta == 0 else result + scaled(addend, beta), x.dtype)


@operator("kron")
def kronecker(x: Value, y: Value) -> Value:
    return linalg.kronecker(*promoted(x, y))


@operator("cross")
def cross(x: Value, y: Value, *, axis: int = _FIRST_AXIS_OF_THREE) -> Value:
    if axis != _FIRST_AXIS_OF_THREE:
        return linalg.cross(x, y, axis)
    for candidate, size in enumerate(x.shape):
        if current_builder().decide(conditions.equal(size, 3)):
            return linalg.cross(x, y, candidate)
    raise ShapeError(f"expected an axis of size 3, got {x.type}")


@operator("trace")
def trace(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return reduced(reduce_sum, diagonal(x, offset, (axis1, axis2)), (-1,))


old("mv", y="Vec")
old("cross", axis="dim")
old("trace", x="Input")
