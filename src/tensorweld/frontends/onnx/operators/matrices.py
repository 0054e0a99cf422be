"""Identity matrices and determinants."""

from __future__ import annotations

from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.errors import ShapeError, UnsupportedError
from tensorweld.ir.graph import Value
from tensorweld.ops import indexing, logic, reductions, views
from tensorweld.ops.creation import full, positions
from tensorweld.ops.elementwise import astype, select, widened

_LARGEST_DETERMINANT = 64  # The elimination is unrolled, so compiling takes a step for each row.


@operator("EyeLike")
def eye_like(x: Value, *, k: int, dtype: int | None = None) -> Value:
    if x.rank != 2:
        raise ShapeError(f"expected a matrix, got {x.type}")
    is_on_diagonal = logic.equal(positions(x.builder, x.shape, 1) - positions(x.builder, x.shape, 0), k)
    return astype(is_on_diagonal, x.dtype if dtype is None else dtype_of(dtype, "the result"))


@operator("Det")
def determinant(x: Value) -> Value:
    """By Gaussian elimination with partial pivoting. Each step leaves a matrix that is one smaller."""
    if x.rank < 2:
        raise ShapeError(f"expected a matrix or a batch of them, got {x.type}")
    builder, rows, columns = x.builder, x.rank - 2, x.rank - 1
    size = builder.pin(x.shape[-1])
    if size > _LARGEST_DETERMINANT:
        raise UnsupportedError(f"a determinant of more than {_LARGEST_DETERMINANT} rows is not supported, got {size}")
    rest = views.conform(widened(x), (*x.shape[:-2], size, size), "expected square matrices, got shape ", x.shape)
    result = full(builder, (*rest.shape[:-2], 1, 1), 1, rest.dtype)
    for left in reversed(range(size)):
        best = reductions.argmax(abs(views.narrow(rest, columns, 0, 1)), axis=rows)
        top = indexing.gather(rest, *indexing.along_axis(rest, best, rows))
        pivot = views.narrow(top, columns, 0, 1)
        result *= select(best > 0, -pivot, pivot)
        below = views.narrow(rest, rows, 1, left)
        is_swapped = logic.equal(positions(builder, below.shape, rows, 1), best)
        below = select(is_swapped, views.narrow(rest, rows, 0, 1), below)
        factors = views.narrow(below, columns, 0, 1) / select(logic.equal(pivot, 0), 1, pivot)
        rest = views.narrow(below, columns, 1, left) - factors * views.narrow(top, columns, 1, left)
    return astype(views.squeeze(result, [rows, columns]), x.dtype)
