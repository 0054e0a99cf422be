"""The QR factorisation, and the Householder reflections that it is made of."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.ir.dtypes import Array, Category
from tensorweld.ir.graph.contracts import FLAG, SIZE, Contract, Needs
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.linalg import kernels
from tensorweld.ops.linalg.choosing import by_size
from tensorweld.ops.linalg.elimination import divided_by_adjoint
from tensorweld.ops.linalg.matrices import (
    Gradients,
    adjoint,
    chain,
    columns_of,
    for_each_matrix,
    hermitian_from,
    matrix_count,
    or_zeros,
    require_matrices,
    require_type,
    results_of,
    rows_of,
    shorter_side,
    transposed,
    upper_triangle,
)
from tensorweld.ops.procedures import call_procedure


def _infer_householder(a: TensorType) -> tuple[TensorType, ...]:
    require_matrices("householder", a)
    return a, for_each_matrix(a, shorter_side(a))


def _reference_householder(a: Array) -> tuple[Array, Array]:
    columns, taus = np.linalg.qr(a, "raw")
    return columns.mT, taus


def _decompose_householder(a: Value) -> Sequence[Value] | None:
    def by_lapack() -> Sequence[Value]:
        sizes, results = (matrix_count(a), *a.shape[-2:]), _infer_householder(a.type)[1:]
        columns, taus = call_procedure("LAPACK.geqrf", [], results, sizes, overwritten=transposed(a))
        return transposed(columns), taus

    return by_size(householder, [a], {}, by_lapack)


# LAPACK's form of QR: a matrix with R, and below its diagonal the vector `v` of each reflection `1 - tau v v*`,
# without its leading 1. Then each `tau`.
householder: Op = Op(
    name="householder",
    kind=Kind.OPAQUE,
    contract=Contract(1),
    infer=_infer_householder,
    reference=_reference_householder,
    lower=kernels.lower_householder,
    decompose=_decompose_householder,
    accepts=Category.INEXACT,
)


def _infer_householder_product(reflectors: TensorType, taus: TensorType, *, columns: Size) -> TensorType:
    require_matrices("householder_product", reflectors)
    require_type("householder_product", taus, for_each_matrix(reflectors, shorter_side(reflectors)))
    return for_each_matrix(reflectors, reflectors.shape[-2], columns)


def _householder_product_needs(reflectors: TensorType, taus: TensorType, *, columns: Size) -> Needs:
    yield at_least(columns, taus.shape[-1]), "a column for each reflection"
    yield at_least(reflectors.shape[-2], columns), "no more columns than rows"


def _reference_householder_product(reflectors: Array, taus: Array, *, columns: int) -> Array:
    rows = reflectors.shape[-2]
    product = np.broadcast_to(np.eye(rows, columns, dtype=taus.dtype), (*taus.shape[:-1], rows, columns)).copy()
    for step in reversed(range(taus.shape[-1])):
        vector = reflectors[..., step:, step, None].copy()
        vector[..., 0, :] = 1
        product[..., step:, :] -= taus[..., step, None, None] * vector * (vector.mT.conj() @ product[..., step:, :])
    return product


def _decompose_householder_product(reflectors: Value, taus: Value, *, columns: Size) -> Sequence[Value] | None:
    def by_lapack() -> Sequence[Value]:
        result = for_each_matrix(reflectors, columns, reflectors.shape[-2])
        sizes = matrix_count(reflectors), *reflectors.shape[-2:], columns
        return [transposed(*call_procedure("LAPACK.orgqr", [transposed(reflectors), taus], [result], sizes))]

    if columns not in (reflectors.shape[-2], taus.shape[-1]):  # Unrolling knows only those.
        return by_lapack()
    return by_size(householder_product, [reflectors, taus], {"columns": columns}, by_lapack)


# The first columns of the product of the reflections that `householder` gives.
householder_product: Op = Op(
    name="householder_product",
    kind=Kind.OPAQUE,
    contract=Contract(2, {"columns": SIZE}, _householder_product_needs),
    infer=_infer_householder_product,
    reference=_reference_householder_product,
    lower=kernels.lower_householder_product,
    decompose=_decompose_householder_product,
    accepts=Category.INEXACT,
)


def _infer_qr(a: TensorType, *, complete: bool) -> tuple[TensorType, ...]:
    require_matrices("qr", a)
    inner = a.shape[-2] if complete else shorter_side(a)
    return for_each_matrix(a, a.shape[-2], inner), for_each_matrix(a, inner, a.shape[-1])


def _decompose_qr(a: Value, *, complete: bool) -> tuple[Value, Value]:
    (reflectors, taus), inner = results_of(householder, a), a.shape[-2] if complete else shorter_side(a)
    return householder_product(reflectors, taus, columns=inner), upper_triangle(rows_of(reflectors, 0, inner))


def without_completion(basis: Value, gradient: Value, count: Size) -> tuple[Value, Value]:
    """The first columns of an orthonormal basis, and their gradient. The others only stay orthogonal to them."""
    if basis.shape[-1] == count:
        return basis, gradient
    (own, along_own), (rest, along_rest) = (
        [columns_of(each, *span) for each in (basis, gradient)] for span in ((0, count), (count, basis.shape[-1]))
    )
    return own, along_own - chain(rest, matmul(adjoint(along_rest), own))


def _qr_derivative(gradients: Gradients, results: Sequence[Value], a: Value, *, complete: bool) -> Value:
    """The first columns of a wide matrix settle Q, and the others are only multiplied by it."""
    size, columns = shorter_side(a), a.shape[-1]
    q, along_q = without_completion(results[0], or_zeros(gradients[0], results[0]), size)
    r, along_r = (rows_of(each, 0, size) for each in (results[1], or_zeros(gradients[1], results[1])))
    beside = []
    if columns != size:
        along_rest = columns_of(along_r, size, columns)
        along_q += matmul(columns_of(a, size, columns), adjoint(along_rest))
        beside, r, along_r = [matmul(q, along_rest)], columns_of(r, 0, size), columns_of(along_r, 0, size)
    inner = hermitian_from(matmul(along_r, adjoint(r)) - matmul(adjoint(q), along_q), lower=False)
    return views.concat(divided_by_adjoint(along_q + matmul(q, inner), r, lower=False), *beside, axis=-1)


# Q and R. Q is square if `complete`, and else no wider than the matrix.
qr = Op(
    name="qr",
    kind=Kind.COMPOSITE,
    contract=Contract(1, {"complete": FLAG}),
    infer=_infer_qr,
    decompose=_decompose_qr,
    derivative=_qr_derivative,
    accepts=Category.INEXACT,
)
