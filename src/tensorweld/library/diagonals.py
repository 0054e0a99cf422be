"""The triangles and diagonals of matrices."""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops import logic, views
from tensorweld.ops.creation import from_size, full, positions, require_shape
from tensorweld.ops.elementwise import select
from tensorweld.ops.indexing import coordinates, gather
from tensorweld.support.errors import ShapeError


def _column_minus_row(shape: Shape) -> Value:
    require_shape(shape)
    return positions(shape, 1) - positions(shape, 0)


def is_on_diagonal(shape: Shape, offset: Size) -> Value:
    return logic.equal(_column_minus_row(shape), from_size(offset))


def is_in_triangle(shape: Shape, offset: Value, *, upper: bool) -> Value:
    diagonals = _column_minus_row(shape)
    return diagonals >= offset if upper else diagonals <= offset


def triangle(x: Value, offset: Value, *, upper: bool) -> Value:
    """Zeros beyond a diagonal of the last two axes."""
    if x.rank < 2:
        raise ShapeError(f"expected a matrix or a batch of them, got {x.type}")
    return select(is_in_triangle(x.shape[-2:], offset, upper=upper), x, 0)


def diagonal_coordinates(x: Value, offset: Size, axes: tuple[int, int]) -> list[Value]:
    """Of a diagonal of the matrices over two axes, which runs along a new last axis."""
    rows, columns = views.normalize_axes(axes, x.rank)
    starts = {rows: symbolic.maximum(-offset, 0), columns: symbolic.maximum(offset, 0)}
    length = symbolic.maximum(symbolic.minimum(*(x.shape[axis] - starts[axis] for axis in starts)), 0)
    picks = {axis: positions((length,), 0, start) for axis, start in starts.items()}
    return coordinates(x, picks, x.rank - 2)


def diagonal(x: Value, offset: Size, axes: tuple[int, int]) -> Value:
    return gather(x, *diagonal_coordinates(x, offset, axes))


def diagonal_matrices(x: Value, offset: Size, fill: Value | int = 0) -> Value:
    """The last axis becomes a diagonal of square matrices."""
    margins = (symbolic.maximum(offset, 0), symbolic.maximum(-offset, 0))
    before, after = ([] if size == 0 else [full((*x.shape[:-1], size), 0, x.dtype)] for size in margins)
    rows = views.expand_dims(views.concat(*before, x, *after, axis=-1), [-2])
    return select(is_on_diagonal(rows.shape[-1:] * 2, offset), rows, fill)
