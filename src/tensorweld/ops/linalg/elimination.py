"""The LU and Cholesky factorisations, and the solutions and determinants that come from triangular factors.

None of these ops raises. A singular matrix has a zero on the diagonal of its factors, which front ends look for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, int64, part_dtype
from tensorweld.ir.graph.contracts import FLAG, SIZE, Contract
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import full, full_like, positions
from tensorweld.ops.elementwise import astype, conjugate, select
from tensorweld.ops.indexing import along_axis, element_at, gather, scatter
from tensorweld.ops.linalg import kernels
from tensorweld.ops.linalg.choosing import by_size
from tensorweld.ops.linalg.matrices import (
    Gradients,
    adjoint,
    as_column,
    as_scale,
    columns_of,
    diagonal_of,
    folded_onto_triangle,
    for_each_matrix,
    identity_like,
    is_complex,
    lower_triangle,
    matrix_count,
    on_diagonal,
    real_part,
    require_matrices,
    require_right_side,
    require_type,
    rows_of,
    shorter_side,
    transposed,
    upper_triangle,
)
from tensorweld.ops.procedures import call_procedure
from tensorweld.ops.reductions import reduce_max, reduce_prod, reduce_sum
from tensorweld.ops.sequences import complex_products
from tensorweld.ops.transcendental import exp, log
from tensorweld.support.errors import DTypeError

# Triangular systems


def _infer_triangular_solve(a: TensorType, b: TensorType, **_: bool) -> TensorType:
    require_matrices("triangular_solve", a, is_square=True)
    require_right_side("triangular_solve", a, b)
    return b


def _reference_triangular_solve(a: Array, b: Array, *, lower: bool, unit: bool) -> Array:
    x, size = b.copy(), a.shape[-1]
    for row in range(size) if lower else reversed(range(size)):
        solved = slice(row) if lower else slice(row + 1, size)
        x[..., row, :] -= (a[..., row, None, solved] @ x[..., solved, :])[..., 0, :]
        x[..., row, :] /= 1 if unit else a[..., row, row, None]
    return x


def _lies_by_columns(a: Value) -> bool:
    part = a.node.operands[0] if a.node and a.op is arithmetic.make_complex else a
    return part.op is views.transpose


def _decompose_triangular_solve(a: Value, b: Value, *, lower: bool, unit: bool) -> Sequence[Value] | None:
    def by_lapack() -> Sequence[Value]:
        by_columns = _lies_by_columns(a)  # BLAS takes either layout, so the triangle need not be copied.
        sizes, options = (matrix_count(a), *b.shape[-2:]), (lower, unit, by_columns)
        return call_procedure("LAPACK.trsm", [transposed(a) if by_columns else a], [], sizes, options, overwritten=b)

    return by_size(triangular_solve, [a, b], {"lower": lower, "unit": unit}, by_lapack, b.shape[-1])


def _triangular_solve_derivative(
    gradient: Value, x: Value, a: Value, _: Value, *, lower: bool, unit: bool
) -> Gradients:
    along_b = solve_adjoint(a, gradient, lower=lower, unit=unit)
    return -(lower_triangle if lower else upper_triangle)(matmul(along_b, adjoint(x)), strictly=unit), along_b


# `x` with `a @ x == b`. It reads one triangle of `a`, and with `unit` takes the diagonal for ones.
triangular_solve: Op = Op(
    name="triangular_solve",
    kind=Kind.OPAQUE,
    contract=Contract(2, {"lower": FLAG, "unit": FLAG}),
    infer=_infer_triangular_solve,
    reference=_reference_triangular_solve,
    lower=kernels.lower_triangular_solve,
    decompose=_decompose_triangular_solve,
    derivative=_triangular_solve_derivative,
    accepts=Category.INEXACT,
)


def solve_adjoint(a: Value, b: Value, *, lower: bool, unit: bool = False) -> Value:
    """`x` with `adjoint(a) @ x == b`. Conjugating the sides instead of the triangle lets it be read in place."""
    return conjugate(triangular_solve(transposed(a), conjugate(b), lower=not lower, unit=unit))


def divided_by_adjoint(b: Value, a: Value, *, lower: bool) -> Value:
    """`x` with `x @ adjoint(a) == b`."""
    return adjoint(triangular_solve(a, adjoint(b), lower=lower, unit=False))


# LU


def permuted_rows(a: Value, order: Value) -> Value:
    return gather(a, *along_axis(a, as_column(order), a.rank - 2))


def inverse_order(order: Value) -> Value:
    last = order.rank - 1
    return scatter(full_like(order, 0), positions(order.shape, last), *along_axis(order, order, last), mode="set")


def _infer_lu(a: TensorType) -> tuple[TensorType, ...]:
    require_matrices("lu", a)
    return a, for_each_matrix(a, shorter_side(a), dtype=int64), for_each_matrix(a, a.shape[-2], dtype=int64)


def _reference_lu(a: Array) -> tuple[Array, Array, Array]:
    factors, (rows, columns) = a.copy(), a.shape[-2:]
    pivots = np.zeros((*a.shape[:-2], min(rows, columns)), int64)
    order = np.broadcast_to(np.arange(rows), a.shape[:-1]).copy()
    for index in np.ndindex(a.shape[:-2]):
        work, products = factors[index], np.zeros((rows, columns), a.dtype)  # Summed apart, as in the kernel.
        for step in range(min(rows, columns)):
            below = work[step:, step]
            below -= products[step:, step]
            pivots[index][step] = best = step + int(np.argmax(abs(below.real) + abs(below.imag)))
            for swapped in (work, products, order[index]):
                swapped[[step, best]] = swapped[[best, step]]
            work[step, step + 1 :] -= products[step, step + 1 :]
            reciprocal = 1 / below[0]
            below[1:] = below[1:] * reciprocal if np.isfinite(reciprocal) else below[1:] / (below[0] or 1)
            products[step + 1 :, step + 1 :] += np.outer(below[1:], work[step, step + 1 :])
    return factors, pivots, order


def _decompose_lu(a: Value) -> Sequence[Value] | None:
    def by_lapack() -> Sequence[Value]:
        sizes = matrix_count(a), *a.shape[-2:]
        columns, *rest = call_procedure("LAPACK.getrf", [], _infer_lu(a.type)[1:], sizes, overwritten=transposed(a))
        return transposed(columns), *rest

    return by_size(lu, [a], {}, by_lapack)


def _lu_derivative(gradients: Gradients, results: Sequence[Value], a: Value) -> Value:
    """The factors are a square, and what lies below it or to its right."""
    (gradient, *_), (factors, _, order), (rows, columns), size = gradients, results, a.shape[-2:], shorter_side(a)
    assert gradient is not None
    top, along_top = rows_of(factors, 0, size), rows_of(gradient, 0, size)
    square, along_square = columns_of(top, 0, size), columns_of(along_top, 0, size)
    along_lower, along_upper, beside, beneath = along_square, along_square, [], []
    if columns != size:
        beside = [solve_adjoint(square, columns_of(along_top, size, columns), lower=True, unit=True)]
        along_lower -= matmul(beside[0], adjoint(columns_of(top, size, columns)))
    if rows != size:
        below, along_below = (columns_of(rows_of(each, size, rows), 0, size) for each in (factors, gradient))
        share = divided_by_adjoint(along_below, square, lower=False)
        along_upper -= matmul(adjoint(below), share)
        beneath = [views.concat(share, full((*share.shape[:-1], columns - size), 0, a.dtype), axis=-1)]
    left, right = lower_triangle(square, strictly=True) + identity_like(square), upper_triangle(square)
    inner = lower_triangle(matmul(adjoint(left), along_lower), strictly=True)
    inner += upper_triangle(matmul(along_upper, adjoint(right)))
    inner = divided_by_adjoint(solve_adjoint(square, inner, lower=True, unit=True), square, lower=False)
    whole = views.concat(views.concat(inner, *beside, axis=-1), *beneath, axis=-2)
    return permuted_rows(whole, inverse_order(order))


# With partial pivoting. It gives L and U in one matrix, the row that each step swapped in, and `order`, for which
# `a[order] == L @ U`.
lu: Op = Op(
    name="lu",
    kind=Kind.OPAQUE,
    contract=Contract(1),
    infer=_infer_lu,
    reference=_reference_lu,
    lower=kernels.lower_lu,
    decompose=_decompose_lu,
    derivative=_lu_derivative,
    accepts=Category.INEXACT,
)


def _infer_pivot_order(pivots: TensorType, *, rows: Size) -> TensorType:
    if pivots.dtype != int64 or not pivots.rank:
        raise DTypeError(f"pivot_order needs rows of int64 pivots, got {pivots}")
    return TensorType(int64, (*pivots.shape[:-1], rows))


def _reference_pivot_order(pivots: Array, *, rows: int) -> Array:
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for *matrix, step in np.ndindex(pivots.shape):
        swapped = [step, pivots[*matrix, step]]
        order[*matrix, swapped] = order[*matrix, swapped[::-1]]
    return order


# The `order` that goes with pivots which the program holds.
pivot_order = Op(
    name="pivot_order",
    kind=Kind.OPAQUE,
    contract=Contract(
        1,
        {"rows": SIZE},
        needs=lambda pivots, rows: [(at_least(rows, pivots.shape[-1]), "a row for each pivot")],
        indexes=lambda _, rows: {0: rows},
    ),
    infer=_infer_pivot_order,
    reference=_reference_pivot_order,
    lower=kernels.lower_pivot_order,
)


def solve_by_factors(factors: Value, order: Value, b: Value, *, transposes: bool) -> Value:
    if not transposes:
        half = triangular_solve(factors, permuted_rows(b, order), lower=True, unit=True)
        return triangular_solve(factors, half, lower=False, unit=False)
    half = triangular_solve(transposed(factors), b, lower=True, unit=False)
    return permuted_rows(triangular_solve(transposed(factors), half, lower=False, unit=True), inverse_order(order))


def _require_factored(name: str, a: TensorType, factors: TensorType, *vectors: TensorType) -> None:
    require_matrices(name, a, is_square=True)
    require_type(name, factors, a)
    for each in vectors:
        require_type(name, each, TensorType(int64, a.shape[:-1]))


def _infer_solve(a: TensorType, factors: TensorType, order: TensorType, b: TensorType, **_: bool) -> TensorType:
    _require_factored("solve", a, factors, order)
    require_right_side("solve", a, b)
    return b


def _solve_derivative(
    gradient: Value, x: Value, a: Value, factors: Value, order: Value, _: Value, *, transposes: bool
) -> Gradients:
    along_b = conjugate(solve(a, factors, order, conjugate(gradient), transposes=not transposes))
    along_a = -matmul(along_b, adjoint(x))
    return transposed(along_a) if transposes else along_a, None, None, along_b


# The ops below take a matrix and then results of its `lu`. They compute with those, but their derivatives go straight
# to the matrix, which is cheaper and more accurate than the way back through the factorisation.

solve: Op = Op(
    name="solve",
    kind=Kind.COMPOSITE,
    contract=Contract(4, {"transposes": FLAG}, indexes=lambda a, *_, **__: {2: a.shape[-1]}),
    infer=_infer_solve,
    decompose=lambda _, *operands, transposes: solve_by_factors(*operands, transposes=transposes),
    derivative=_solve_derivative,
    accepts=Category.INEXACT,
)


def _row_products(x: Value) -> Value:
    last = x.rank - 1
    if not is_complex(x):
        return views.squeeze(reduce_prod(x, axes=[last]), [last])
    padded = views.concat(full((*x.shape[:-1], 1), 1, x.dtype), x, axis=last)  # An empty row has a product too.
    running = complex_products(arithmetic.real(padded), arithmetic.imag(padded))
    parts = element_at(running, running.rank - 1, x.shape[-1])
    return arithmetic.make_complex(element_at(parts, 0, 0), element_at(parts, 0, 1))


def _row_sums(x: Value) -> Value:
    return views.squeeze(reduce_sum(x, axes=[x.rank - 1]), [x.rank - 1])


def _signed_pivots(factors: Value, pivots: Value) -> Value:
    """Their product is the determinant."""
    diagonal = diagonal_of(factors)
    return select(logic.equal(pivots, positions(pivots.shape, pivots.rank - 1)), diagonal, -diagonal)


def _sign_and_logarithm(terms: Value) -> tuple[Value, Value]:
    signs = arithmetic.sign(terms)
    sign = _row_products(signs if is_complex(terms) else select(logic.isnan(terms), 1, signs))
    return select(logic.equal(sign, 0), 0, sign), _row_sums(log(abs(terms)))


def _decompose_determinant(_: Value, factors: Value, pivots: Value, __: Value) -> Value:
    """The product is more accurate than the logarithm, unless a part of it may leave the range of floats."""
    terms = _signed_pivots(factors, pivots)
    sign, logarithm = _sign_and_logarithm(terms)
    stays_in_range = _row_sums(abs(log(abs(terms)))) < -float(np.log(np.finfo(terms.dtype).tiny))
    return select(stays_in_range, _row_products(terms), sign * astype(exp(logarithm), terms.dtype))


def _inverse_adjoint(a: Value, factors: Value, order: Value) -> Value:
    return adjoint(solve(a, factors, order, identity_like(a), transposes=False))


def _determinant_derivative(gradient: Value, _: Value, a: Value, factors: Value, pivots: Value, order: Value) -> Value:
    """The cofactors. Those of a singular matrix are a neighbour's, whose zero pivots are a rounding error instead."""
    axes = [a.rank - 2, a.rank - 1]
    is_zero = on_diagonal(a.shape) & logic.equal(factors, 0)
    peak = reduce_max(abs(upper_triangle(factors)), axes=axes)
    error = select(peak > 0, peak, 1) * float(np.finfo(a.dtype).eps)
    factors = select(is_zero, astype(error, a.dtype), factors)
    # The neighbour's second derivative is lost to cancellation, so it is made NaN.
    a = a * select(reduce_max(is_zero, axes=axes), full_like(astype(peak, a.dtype), np.nan), 1)
    return as_scale(gradient * conjugate(determinant(a, factors, pivots, order))) * _inverse_adjoint(a, factors, order)


def _log_determinant_derivative(
    gradients: Gradients, results: Sequence[Value], a: Value, factors: Value, _: Value, order: Value
) -> Value | None:
    (along_sign, along_logarithm), (sign, _) = gradients, results
    scale = None if along_logarithm is None else astype(along_logarithm, a.dtype)
    if along_sign is not None and is_complex(a):
        turn = (both := conjugate(sign) * along_sign) - real_part(both)
        scale = turn if scale is None else scale + turn
    return None if scale is None else as_scale(scale) * _inverse_adjoint(a, factors, order)


def _of_determinants(name: str, *, has_logarithm: bool, **rest: Any) -> Op:
    def infer(a: TensorType, *factored: TensorType) -> tuple[TensorType, ...]:
        _require_factored(name, a, *factored)
        return (for_each_matrix(a), for_each_matrix(a, dtype=part_dtype(a.dtype)))[: 1 + has_logarithm]

    contract = Contract(4, indexes=lambda a, *_: {3: a.shape[-1]})
    return Op(name=name, kind=Kind.COMPOSITE, contract=contract, infer=infer, accepts=Category.INEXACT, **rest)


determinant: Op = _of_determinants(
    "determinant", has_logarithm=False, decompose=_decompose_determinant, derivative=_determinant_derivative
)
# The sign, and the logarithm of the magnitude.
log_determinant = _of_determinants(
    "log_determinant",
    has_logarithm=True,
    decompose=lambda _, factors, pivots, __: _sign_and_logarithm(_signed_pivots(factors, pivots)),
    derivative=_log_determinant_derivative,
)


# Cholesky


def _infer_cholesky(a: TensorType) -> tuple[TensorType, ...]:
    require_matrices("cholesky", a, is_square=True)
    return a, for_each_matrix(a, dtype=int64)


def _reference_cholesky(a: Array) -> tuple[Array, Array]:
    factor, failures = np.tril(a), np.zeros(a.shape[:-2], int64)
    for step in range(a.shape[-1]):
        rest = factor[..., step:, step] - (factor[..., step:, :step] @ factor[..., step, :step, None].conj())[..., 0]
        failures = np.where((failures == 0) & (rest[..., 0].real <= 0), step + 1, failures)
        factor[..., step:, step] = rest / np.sqrt(rest[..., :1].real)
        factor[..., step, step] = np.sqrt(rest[..., 0].real)
    return factor, failures


def _decompose_cholesky(a: Value) -> Sequence[Value] | None:
    def by_lapack() -> Sequence[Value]:
        sizes, failures = (matrix_count(a), a.shape[-1]), _infer_cholesky(a.type)[1:]
        return call_procedure("LAPACK.potrf", [], failures, sizes, overwritten=lower_triangle(a))

    return by_size(cholesky, [a], {}, by_lapack)


def _cholesky_derivative(gradients: Gradients, results: Sequence[Value], _: Value) -> Value:
    (gradient, _), (factor, _) = gradients, results  # type: ignore[assignment]
    inner = lower_triangle(matmul(adjoint(factor), gradient))
    inner = select(on_diagonal(inner.shape), inner * 0.5, inner)
    whole = solve_adjoint(factor, adjoint(solve_adjoint(factor, inner, lower=True)), lower=True)
    return folded_onto_triangle(whole, lower=True)


# The lower factor, from the lower triangle. Then 0, or the size of the first corner that is not positive definite.
cholesky: Op = Op(
    name="cholesky",
    kind=Kind.OPAQUE,
    contract=Contract(1),
    infer=_infer_cholesky,
    reference=_reference_cholesky,
    lower=kernels.lower_cholesky,
    decompose=_decompose_cholesky,
    derivative=_cholesky_derivative,
    accepts=Category.INEXACT,
)
