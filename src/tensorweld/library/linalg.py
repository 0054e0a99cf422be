"""Small linear algebra, as formulas over other ops."""

from __future__ import annotations

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops import indexing, logic, reductions, views
from tensorweld.ops.creation import full, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import ShapeError, UnsupportedError

_LARGEST_DETERMINANT = 64  # The elimination is unrolled, so compiling takes a step for each row.


def kronecker(a: Value, b: Value) -> Value:
    rank = max(a.rank, b.rank)
    a, b = (views.expand_dims(each, range(rank - each.rank)) for each in (a, b))
    outer, inner = (views.expand_dims(each, range(first, 2 * rank, 2)) for each, first in ((a, 1), (b, 0)))
    return views.reshape(outer * inner, shape=tuple(map(product, zip(a.shape, b.shape))))


def cross(a: Value, b: Value, axis: int) -> Value:
    def components(x: Value) -> list[Value]:
        message = (f"expected vectors of 3 elements along axis {axis}, got shape ", x.shape)
        along = views.normalize_axis(axis, x.rank)
        vectors = widened(views.conform(x, with_entry(x.shape, along, 3), *message))
        return [views.narrow(vectors, along, each, 1) for each in range(3)]

    left, right = components(a), components(b)
    areas = (left[first] * right[second] - left[second] * right[first] for first, second in ((1, 2), (2, 0), (0, 1)))
    return astype(views.concat(*areas, axis=axis), a.dtype)


def determinant(x: Value) -> Value:
    """By Gaussian elimination with partial pivoting. Each step leaves a matrix that is one smaller."""
    if x.rank < 2:
        raise ShapeError(f"expected a matrix or a batch of them, got {x.type}")
    builder, rows, columns = current_builder(), x.rank - 2, x.rank - 1
    size = builder.pin(x.shape[-1])
    if size > _LARGEST_DETERMINANT:
        raise UnsupportedError(f"a determinant of more than {_LARGEST_DETERMINANT} rows is not supported, got {size}")
    rest = views.conform(widened(x), (*x.shape[:-2], size, size), "expected square matrices, got shape ", x.shape)
    result = full((*rest.shape[:-2], 1, 1), 1, rest.dtype)
    for left in reversed(range(size)):
        best = reductions.argmax(abs(views.narrow(rest, columns, 0, 1)), axis=rows)
        top = indexing.gather(rest, *indexing.along_axis(rest, best, rows))
        pivot = views.narrow(top, columns, 0, 1)
        result *= select(best > 0, -pivot, pivot)
        below = views.narrow(rest, rows, 1, left)
        is_swapped = logic.equal(positions(below.shape, rows, 1), best)
        below = select(is_swapped, views.narrow(rest, rows, 0, 1), below)
        factors = views.narrow(below, columns, 0, 1) / select(logic.equal(pivot, 0), 1, pivot)
        rest = views.narrow(below, columns, 1, left) - factors * views.narrow(top, columns, 1, left)
    return astype(views.squeeze(result, [rows, columns]), x.dtype)
