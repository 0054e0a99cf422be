"""Linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, minimum, product
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.library.matrices.checks import matrices, raise_if_any, square, with_batch
from tensorweld.ops import logic, views
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, conjugate, select
from tensorweld.ops.indexing import check_index
from tensorweld.ops.linalg import elimination
from tensorweld.ops.linalg.elimination import solve_adjoint, triangular_solve
from tensorweld.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    columns_of,
    diagonal_of,
    identity_like,
    lower_triangle,
    results_of,
    rows_of,
    shorter_side,
    transposed,
    upper_triangle,
)
from tensorweld.ops.linalg.orthogonal import householder_product
from tensorweld.ops.memory_order import dense
from tensorweld.ops.reductions import reduce_max, reduce_min
from tensorweld.support.errors import ShapeError


def _solved(a: Value, b: Value, solver: Callable[[Shape, Value], Value]) -> Value:
    """`solver(batch, sides)` gets sides with the batch that both broadcast to. A vector serves every matrix."""
    message = "a matrix of shape ", a.shape, " does not fit right-hand sides of shape ", b.shape
    if b.rank <= 1:
        return views.squeeze(_solved(a, as_column(views.conform(b, a.shape[-1:], *message)), solver), [-1])
    b = views.conform(astype(b, a.dtype), with_entry(b.shape, b.rank - 2, a.shape[-1]), *message)
    if a.rank == 2 < b.rank:  # One system with many sides, so that the matrix is not repeated.
        rows = views.move_axis(b, -2, 0)
        x = solver((), views.reshape(rows, shape=(rows.shape[0], product(rows.shape[1:]))))
        return views.move_axis(views.reshape(x, shape=rows.shape), 0, -2)
    batch = views.broadcast_shapes(a, b, leading=slice(-2))
    return solver(batch, with_batch(b, batch))


def first_zero_on_diagonal(a: Value) -> Value:
    """Counted from 1, as LAPACK reports it, or 0 if there is none."""
    diagonal, last, size = diagonal_of(a), a.rank - 2, from_size(shorter_side(a))
    first = reduce_min(select(logic.equal(diagonal, 0), positions(diagonal.shape, last), size), axes=[last])
    return views.squeeze(select(first < size, first + 1, 0), [last])


class Factored(NamedTuple):
    """A matrix with its LU factorisation."""

    a: Value
    factors: Value
    pivots: Value
    order: Value

    @classmethod
    def of(cls, a: Value) -> Factored:
        return cls(a := matrices(a), *results_of(elimination.lu, a))

    def checked(self) -> Factored:
        # With a flag for each matrix, the factors of tiny ones need not be stored for the count.
        is_zero = logic.equal(diagonal_of(self.factors), 0)
        raise_if_any(dense(reduce_max(is_zero, axes=[is_zero.rank - 1])), "Singular matrix")
        return self

    def solve(self, b: Value, *, transposes: bool = False) -> Value:
        def solver(batch: Shape, sides: Value) -> Value:
            known = with_batch(self.a, batch), with_batch(self.factors, batch), with_batch(self.order, batch, 1)
            return elimination.solve(*known, sides, transposes=transposes)

        return _solved(self.a, b, solver)

    def inverse(self) -> Value:
        return self.solve(identity_like(self.a))

    def determinant(self) -> Value:
        return elimination.determinant(*self)

    def log_determinant(self) -> tuple[Value, ...]:
        return results_of(elimination.log_determinant, *self)


def determinant(a: Value) -> Value:
    return astype(Factored.of(square(a)).determinant(), a.dtype)


def inverse(a: Value) -> Value:
    return astype(Factored.of(square(a)).checked().inverse(), a.dtype)


def order_of_pivots(pivots: Value, rows: Value) -> Value:
    """From swaps that are counted from 0, for matrices like `rows`."""
    return elimination.pivot_order(check_index(pivots, extent=rows.shape[-2], wraps=False), rows=rows.shape[-2])


def solve_with_lu(factors: Value, pivots: Value, b: Value, *, transposes: bool, conjugates: bool) -> Value:
    """For factors that the program holds, so that derivatives go to those."""
    factors = square(factors)
    pivots = views.conform(pivots, factors.shape[:-1], "expected a pivot for each row, got shape ", pivots.shape)
    order = order_of_pivots(pivots, factors)

    def solver(batch: Shape, sides: Value) -> Value:
        known = with_batch(factors, batch), with_batch(order, batch, 1)
        x = elimination.solve_by_factors(*known, conjugate(sides) if conjugates else sides, transposes=transposes)
        return conjugate(x) if conjugates else x

    return _solved(factors, b, solver)


def unpacked_lu(factors: Value) -> tuple[Value, Value]:
    """L and U."""
    left, top = columns_of(factors, 0, shorter_side(factors)), rows_of(factors, 0, shorter_side(factors))
    return lower_triangle(left, strictly=True) + identity_like(left), upper_triangle(top)


def permutation_matrix(order: Value) -> Value:
    """The bools of `P` in `a == P @ L @ U`."""
    return logic.equal(positions((order.shape[-1], 1), 0), as_row(order))


def solve_triangular(a: Value, b: Value, *, lower: bool, unit: bool = False) -> Value:
    a = square(a)
    return _solved(a, b, lambda batch, sides: triangular_solve(with_batch(a, batch), sides, lower=lower, unit=unit))


def cholesky(a: Value, *, upper: bool) -> tuple[Value, Value]:
    """From that triangle alone. Then 0, or the size of the first corner that is not positive definite."""
    factor, failures = results_of(elimination.cholesky, transposed(square(a)) if upper else square(a))
    return transposed(factor) if upper else factor, failures


def solve_with_cholesky(factor: Value, b: Value, *, upper: bool) -> Value:
    lower = adjoint(square(factor)) if upper else square(factor)

    def solver(batch: Shape, sides: Value) -> Value:
        repeated = with_batch(lower, batch)
        return solve_adjoint(repeated, triangular_solve(repeated, sides, lower=True, unit=False), lower=True)

    return _solved(lower, b, solver)


def product_of_reflections(vectors: Value, taus: Value, columns: Size) -> Value:
    """The first columns of Q, from what the op `householder` gives, or from the first of those reflections."""
    rows, count, builder = vectors.shape[-2], taus.shape[-1], current_builder()
    for condition in (at_least(minimum(vectors.shape[-1], columns), count), at_least(rows, columns)):
        builder.require(
            condition, ShapeError, "cannot form ", columns, " columns from ", count, " reflections in ", vectors.shape
        )
    vectors = columns_of(vectors, 0, count)
    taus = views.conform(taus, (*vectors.shape[:-2], shorter_side(vectors)), "expected a tau for each reflection")
    return householder_product(vectors, taus, columns=columns)
