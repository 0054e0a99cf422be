"""Triangles and diagonals of matrices."""

from __future__ import annotations

from tensorweld.frontends.paddle.arguments import Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.movement.shapes import or_inferred
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import diagonals
from tensorweld.library.scattering import scatter_reduce
from tensorweld.library.splitting import stack
from tensorweld.ops import arithmetic, indexing, logic, views
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import ShapeError, UnsupportedError


@operator("tril", "tril_triu")
def lower_triangle(x: Value, *, diagonal: int = 0, lower: bool = True) -> Value:
    return diagonals.triangle(x, from_size(diagonal), upper=not lower)


@operator("triu")
def upper_triangle(x: Value, *, diagonal: int = 0) -> Value:
    return lower_triangle(x, diagonal=diagonal, lower=False)


def _triangle_indices(shape: Shape, offset: Value, dtype: DType, *, upper: bool) -> Value:
    found = indexing.nonzero(diagonals.is_in_triangle(shape, offset, upper=upper))
    return astype(stack(found, 0), dtype)


@operator("tril_indices")
def lower_indices(*, rows: int, cols: int, offset: int, dtype: DType) -> Value:
    return _triangle_indices((rows, cols), from_size(offset), dtype, upper=False)


@operator("triu_indices")
def upper_indices(*, row: int, col: int, offset: int, dtype: DType) -> Value:
    return _triangle_indices((row, col), from_size(offset), dtype, upper=True)


@operator("eye")
def eye(num_rows: Size, num_columns: Size = -1, *, dtype: DType) -> Value:
    shape = (num_rows, or_inferred(num_columns, num_rows))
    return astype(diagonals.is_on_diagonal(shape, 0), dtype)


@operator("diagonal")
def diagonal_of(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return diagonals.diagonal(x, offset, (axis1, axis2))


@operator("diag")
def diag(x: Value, *, offset: int = 0, padding_value: Scalar | None) -> Value:
    if x.rank > 2:
        raise ShapeError(f"expected a vector or a matrix, got {x.type}")
    if x.rank == 2:
        return diagonal_of(x, offset=offset)
    return diagonals.diagonal_matrices(views.flatten(x), offset, padding_value.to(x.dtype) if padding_value else 0)


@operator("diag_embed")
def diag_embed(input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    moved = dict(zip(views.normalize_axes((dim1, dim2), input.rank + 1), (input.rank - 1, input.rank)))
    others = iter(range(input.rank - 1))
    order = tuple(moved[axis] if axis in moved else next(others) for axis in range(input.rank + 1))
    return views.transpose(diagonals.diagonal_matrices(input, offset), order=order)


@operator("fill_diagonal")
def fill_diagonal(x: Value, *, value: Scalar, offset: int = 0, wrap: bool = False) -> Value:
    """With `wrap`, the diagonal of a tall matrix starts again after a row's gap. The offset only moves it sideways."""
    if x.rank < 2:
        raise ShapeError(f"expected at least two axes, got {x.type}")
    if x.rank > 2:
        if not wrap:
            raise UnsupportedError("fill_diagonal without wrap is only supported for matrices")
        x = views.conform(x, x.shape[:1] * x.rank, "expected equal sizes, got shape ", x.shape)
    rows, *middle, columns = (positions(x.shape, axis) for axis in range(x.rank))
    width = from_size(x.shape[-1])
    rows = arithmetic.remainder(rows, width + 1) if wrap else rows
    is_filled = logic.equal(rows + offset, columns) & (rows < width)
    for each in middle:
        is_filled &= logic.equal(each, rows)
    return select(is_filled, value.to(x.dtype), x)


@operator("fill_diagonal_tensor")
def fill_diagonal_tensor(x: Value, y: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    places = diagonals.diagonal_coordinates(x, offset, (dim1, dim2))
    return scatter_reduce(x, views.flatten(y) if x.rank == 2 else y, places, "set")


old("diag", x="Diagonal")
old("diag_v2", "diag")
old("diagonal", x="Input")
