"""Eigenvalues and singular values, and the least squares that come from them.

LAPACK computes these at every size, since the signs of the vectors and the order of `eig` follow from its iterations.
The last result of each is not 0 for a matrix on which those failed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, bool_, complex64, int64, part_dtype
from tensorweld.ir.graph.contracts import FLAG, Contract, one_of
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, conjugate, select
from tensorweld.ops.indexing import along_axis, element_at, gather
from tensorweld.ops.linalg.elimination import lu, solve
from tensorweld.ops.linalg.matrices import (
    Gradients,
    adjoint,
    as_column,
    as_row,
    chain,
    columns_of,
    folded_onto_triangle,
    for_each_matrix,
    from_diagonal,
    is_complex,
    matrix_by_matrix,
    matrix_count,
    on_diagonal,
    or_zeros,
    real_part,
    require_matrices,
    require_right_side,
    require_type,
    results_of,
    rows_of,
    shorter_side,
    transposed,
)
from tensorweld.ops.linalg.orthogonal import without_completion
from tensorweld.ops.procedures import call_procedure
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.sequences import shifted


def _composite(name: str, **rest: Any) -> Op:
    return Op(name=name, kind=Kind.COMPOSITE, accepts=Category.INEXACT, **rest)


def _failures(a: TensorType | Value) -> TensorType:
    return for_each_matrix(a, dtype=int64)


def _real_values(a: TensorType | Value) -> TensorType:
    return for_each_matrix(a, shorter_side(a), dtype=part_dtype(a.dtype))


def _over_gaps(x: Value, values: Value) -> Value:
    """`x[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    is_own = on_diagonal(x.shape)
    return select(is_own, 0, x / astype(select(is_own, 1, as_row(values) - as_column(values)), x.dtype))


def _column_sums(x: Value) -> Value:
    return reduce_sum(x, axes=[x.rank - 2])


def _with_real_anchor(gradient: Value, vectors: Value, is_anchor: Value) -> Value:
    """LAPACK turns each complex vector so that one element is real. This adds what that turn passes on to the element.

    A tiny element would only magnify the rounding errors of a loss that ignores the turn, so it gets nothing.
    """
    if not is_complex(vectors):
        return gradient
    turn = (along := _column_sums(conjugate(vectors) * gradient)) - real_part(along)
    is_anchor &= abs(vectors) > float(np.finfo(vectors.dtype).eps) ** 0.5
    return gradient - select(is_anchor, turn / select(is_anchor, real_part(vectors), 1), 0)


# Hermitian matrices


def _infer_eigh(a: TensorType, *, lower: bool, vectors: bool) -> tuple[TensorType, ...]:
    require_matrices("eigh", a, is_square=True)
    return _real_values(a), *[a] * vectors, _failures(a)


def _reference_eigh(a: Array, *, lower: bool, vectors: bool) -> tuple[Array, ...]:
    side: Any = "L" if lower else "U"
    if vectors:
        return matrix_by_matrix(lambda each: np.linalg.eigh(each, side), [a.shape[-1:], a.shape[-2:]], a)
    return matrix_by_matrix(lambda each: [np.linalg.eigvalsh(each, side)], [a.shape[-1:]], a)


def _decompose_eigh(a: Value, *, lower: bool, vectors: bool) -> tuple[Value, ...]:
    sizes, results = (matrix_count(a), a.shape[-1]), (_real_values(a), _failures(a))
    columns, values, failures = call_procedure(
        "LAPACK.syevd", [], results, sizes, (lower, vectors), overwritten=transposed(a)
    )
    return values, *([transposed(columns)] if vectors else []), failures


def _eigh_derivative(gradients: Gradients, results: Sequence[Value], a: Value, *, lower: bool, vectors: bool) -> Value:
    values, basis, _ = results if vectors else results_of(eigh, a, lower=lower, vectors=True)
    turned = basis * as_row(astype(or_zeros(gradients[0], values), a.dtype))
    if vectors and (gradient := gradients[1]) is not None:
        is_anchor = logic.equal(positions(a.shape[-2:], 0), from_size(0 if lower else a.shape[-1] - 1))
        turned += matmul(
            basis, _over_gaps(matmul(adjoint(basis), _with_real_anchor(gradient, basis, is_anchor)), values)
        )
    return folded_onto_triangle(matmul(turned, adjoint(basis)), lower=lower)


# The eigenvalues in ascending order, and perhaps the vectors as columns, from one triangle.
eigh: Op = _composite(
    "eigh",
    contract=Contract(1, {"lower": FLAG, "vectors": FLAG}),
    infer=_infer_eigh,
    reference=_reference_eigh,
    decompose=_decompose_eigh,
    derivative=_eigh_derivative,
)


# General matrices


def _infer_eig(a: TensorType, *, vectors: bool) -> tuple[TensorType, ...]:
    require_matrices("eig", a, is_square=True)
    dtype = np.result_type(a.dtype, complex64)
    return TensorType(dtype, a.shape[:-1]), *[TensorType(dtype, a.shape)] * vectors, _failures(a)


def _reference_eig(a: Array, *, vectors: bool) -> tuple[Array, ...]:
    if vectors:
        return matrix_by_matrix(np.linalg.eig, [a.shape[-1:], a.shape[-2:]], a)
    return matrix_by_matrix(lambda each: [np.linalg.eigvals(each)], [a.shape[-1:]], a)


def _decompose_eig(a: Value, *, vectors: bool) -> tuple[Value, ...]:
    size, parts = a.shape[-1], 1 if is_complex(a) else 2
    results = for_each_matrix(a, parts, size), for_each_matrix(a, size * vectors, size), _failures(a)
    _, packed, rows, failures = call_procedure(
        "LAPACK.geev", [], results, (matrix_count(a), size), (vectors,), overwritten=transposed(a)
    )
    values, *imaginary = (element_at(packed, a.rank - 2, part) for part in range(parts))
    if imaginary:
        values = arithmetic.make_complex(values, *imaginary)
    if vectors and imaginary:
        # A conjugate pair's vectors are stored as their real part, and then the first one's imaginary part.
        axis, side = a.rank - 2, as_column(imaginary[0])
        before, after = shifted(rows, axis, 0), views.flip(shifted(views.flip(rows, axis), axis, 0), axis)
        rows = arithmetic.make_complex(
            select(side < 0, before, rows), select(side > 0, after, select(side < 0, -rows, 0))
        )
    return values, *([transposed(rows)] if vectors else []), failures


def _first_where(mask: Value, axis: int) -> Value:
    return reduce_min(select(mask, positions(mask.shape, axis), from_size(mask.shape[axis] - 1)), axes=[axis])


def _eig_derivative(gradients: Gradients, results: Sequence[Value], a: Value, *, vectors: bool) -> Value:
    values, basis, _ = results if vectors else results_of(eig, a, vectors=True)
    along_values, rows, columns = or_zeros(gradients[0], values), a.rank - 2, a.rank - 1
    if not vectors:  # With vectors, LAPACK may find the values in another order.
        distances = abs(as_column(values) - as_row(results[0]))
        nearest = _first_where(logic.equal(distances, reduce_min(distances, axes=[columns])), columns)
        along_values = gather(along_values, *along_axis(along_values, views.squeeze(nearest, [columns]), rows))
    inner = from_diagonal(along_values)
    if vectors and (gradient := gradients[1]) is not None:
        sizes = select(logic.equal(arithmetic.imag(basis), 0), abs(basis), 0)  # The largest real element was made so.
        anchors = _first_where(logic.equal(sizes, reduce_max(sizes, axes=[rows])), rows)
        gradient = _with_real_anchor(gradient, basis, logic.equal(positions(basis.shape, rows), anchors))
        gradient -= basis * real_part(_column_sums(conjugate(basis) * gradient))  # The lengths stay 1.
        inner += _over_gaps(matmul(adjoint(basis), gradient), conjugate(values))
    factors, _, order = results_of(lu, basis)
    return conjugate(solve(basis, factors, order, conjugate(matmul(inner, adjoint(basis))), transposes=True))


# The eigenvalues, and perhaps the vectors as columns. Both are complex.
eig: Op = _composite(
    "eig",
    contract=Contract(1, {"vectors": FLAG}),
    infer=_infer_eig,
    reference=_reference_eig,
    decompose=_decompose_eig,
    derivative=_eig_derivative,
)


# Singular values


def _bases(shape: Sequence[Any], vectors: str) -> list[tuple[Any, Any]]:
    """The shapes of U and of the adjoint of V."""
    rows, columns = shape[-2:]
    size = symbolic.minimum(rows, columns)
    return {"none": [], "thin": [(rows, size), (size, columns)], "full": [(rows, rows), (columns, columns)]}[vectors]


def _infer_svd(a: TensorType, *, vectors: str) -> tuple[TensorType, ...]:
    require_matrices("svd", a)
    return _real_values(a), *(for_each_matrix(a, *each) for each in _bases(a.shape, vectors)), _failures(a)


def _reference_svd(a: Array, *, vectors: str) -> tuple[Array, ...]:
    def factored(matrix: Array) -> Sequence[Array]:
        if np.isinf(matrix).any() and not np.isnan(matrix).any():  # LAPACK may never return.
            return []
        if vectors == "none":
            return [np.linalg.svdvals(matrix)]
        u, values, vh = np.linalg.svd(matrix, vectors == "full")
        return values, u, vh

    return matrix_by_matrix(factored, [(min(a.shape[-2:]),), *_bases(a.shape, vectors)], a)


def _decompose_svd(a: Value, *, vectors: str) -> tuple[Value, ...]:
    bases = [for_each_matrix(a, *reversed(each)) for each in _bases(a.shape, vectors) or [(0, 0)] * 2]
    results, sizes = (_real_values(a), *bases, _failures(a)), (matrix_count(a), *a.shape[-2:])
    _, values, u, vh, failures = call_procedure(
        "LAPACK.gesdd", [], results, sizes, (vectors,), overwritten=transposed(a)
    )
    return values, *([] if vectors == "none" else map(transposed, (u, vh))), failures


def _beyond(basis: Value, x: Value) -> Value:
    """The part of `x` that is orthogonal to the basis."""
    has_room = from_size(basis.shape[-2] - basis.shape[-1]) > 0
    return select(has_room, x - matmul(basis, matmul(adjoint(basis), x)), 0)


def _svd_derivative(gradients: Gradients, results: Sequence[Value], a: Value, *, vectors: str) -> Value:
    values, u, vh, _ = results_of(svd, a, vectors="thin") if vectors == "none" else results
    size, v = shorter_side(a), adjoint(vh)
    along_values = astype(or_zeros(gradients[0], values), a.dtype)
    if all(each is None for each in gradients[1:]):
        return matmul(columns_of(u, 0, size) * as_row(along_values), rows_of(vh, 0, size))
    u, along_u = without_completion(u, or_zeros(gradients[1], u), size)
    v, along_v = without_completion(v, adjoint(or_zeros(gradients[2], vh)), size)
    left, right = ((turn := matmul(adjoint(x), along)) - adjoint(turn) for x, along in ((u, along_u), (v, along_v)))
    scales = astype(values, a.dtype)
    inner = _over_gaps(left * as_row(scales) + as_column(scales) * right, values * values) + from_diagonal(along_values)
    if is_complex(a):  # The two vectors of a value share any change in their phases.
        inner += select(on_diagonal(inner.shape), (left - right) / (as_row(scales) * 4), 0)
    gradient = chain(u, inner, adjoint(v))
    if a.shape[-2] != size:
        gradient += matmul(_beyond(u, along_u / as_row(scales)), adjoint(v))
    if a.shape[-1] != size:
        gradient += matmul(u, adjoint(_beyond(v, along_v / as_row(scales))))
    return gradient


# The singular values in descending order, and perhaps U and the adjoint of V.
svd: Op = _composite(
    "svd",
    contract=Contract(1, {"vectors": one_of("none", "thin", "full")}),
    infer=_infer_svd,
    reference=_reference_svd,
    decompose=_decompose_svd,
    derivative=_svd_derivative,
)


def _infer_pseudoinverse(a: TensorType, values: TensorType, u: TensorType, vh: TensorType, kept: TensorType) -> Any:
    for given, wanted in zip((values, u, vh), _infer_svd(a, vectors="thin")):
        require_type("pseudoinverse", given, wanted)
    require_type("pseudoinverse", kept, TensorType(bool_, values.shape))
    return for_each_matrix(a, a.shape[-1], a.shape[-2])


def _reciprocals(values: Value, kept: Value) -> Value:
    return select(kept, 1 / select(kept, values, 1), 0)


def _decompose_pseudoinverse(a: Value, values: Value, u: Value, vh: Value, kept: Value) -> Value:
    return matmul(adjoint(vh), as_column(astype(_reciprocals(values, kept), a.dtype)) * adjoint(u))


def _pseudoinverse_derivative(gradient: Value, _: Value, a: Value, s: Value, u: Value, vh: Value, kept: Value) -> Value:
    """By divided differences of the reciprocal, which stay finite where singular values are equal."""
    f, v, flipped = _reciprocals(s, kept), adjoint(vh), adjoint(gradient)
    differs, is_used = as_column(kept) ^ as_row(kept), as_column(kept) | as_row(kept)
    across = (as_column(f) - as_row(f)) / select(differs, as_column(s) - as_row(s), 1)
    even = select(differs, across, -as_column(f) * as_row(f))
    odd = (as_column(f) + as_row(f)) / select(is_used, as_column(s) + as_row(s), 1)
    core = chain(adjoint(u), flipped, v)
    inner = core * astype((even + odd) * 0.5, a.dtype) + adjoint(core) * astype((even - odd) * 0.5, a.dtype)
    squares = as_row(astype(f * f, a.dtype))
    left, right = _beyond(u, matmul(flipped, v) * squares), _beyond(v, matmul(gradient, u) * squares)
    return matmul(matmul(u, inner) + left, vh) + matmul(u, adjoint(right))


# From a matrix, its thin `svd`, and which values count. As with `solve`, the derivative goes straight to the matrix.
pseudoinverse = _composite(
    "pseudoinverse",
    contract=Contract(5),
    infer=_infer_pseudoinverse,
    decompose=_decompose_pseudoinverse,
    derivative=_pseudoinverse_derivative,
)


def _infer_least_squares(a: TensorType, b: TensorType, cutoff: TensorType) -> tuple[TensorType, ...]:
    require_matrices("least_squares", a)
    require_right_side("least_squares", a, b)
    require_type("least_squares", cutoff, TensorType(part_dtype(a.dtype), ()))
    return for_each_matrix(a, a.shape[-1], b.shape[-1]), _real_values(a), _failures(a), _failures(a)


def _reference_least_squares(a: Array, b: Array, cutoff: Array) -> tuple[Array, ...]:
    def solved(matrix: Array, sides: Array) -> Sequence[Any]:
        if not np.isfinite(matrix).all():
            raise np.linalg.LinAlgError
        x, _, rank, values = np.linalg.lstsq(matrix, sides, float(cutoff))
        return x, values, rank

    return matrix_by_matrix(solved, [(a.shape[-1], b.shape[-1]), (min(a.shape[-2:]),), ()], a, b)


def _decompose_least_squares(a: Value, b: Value, cutoff: Value) -> tuple[Value, ...]:
    rows, columns = a.shape[-2:]
    room = for_each_matrix(a, symbolic.maximum(b.shape[-1], 1), symbolic.maximum(rows, columns))
    results, sizes = (room, *_infer_least_squares(a.type, b.type, cutoff.type)[1:]), (matrix_count(a), rows, columns)
    _, solutions, *rest = call_procedure(
        "LAPACK.gelsd", [transposed(b), cutoff], results, (*sizes, b.shape[-1]), overwritten=transposed(a)
    )
    return transposed(columns_of(rows_of(solutions, 0, b.shape[-1]), 0, columns)), *rest


def _least_squares_derivative(
    gradients: Gradients, results: Sequence[Value], a: Value, b: Value, _: Value
) -> Gradients:
    values, u, vh, _ = results_of(svd, a, vectors="thin")
    along_x, along_values = (or_zeros(*pair) for pair in zip(gradients[:2], results))
    factored = a, values, u, vh, positions(values.shape, values.rank - 1) < as_column(results[2])
    inverse = pseudoinverse(*factored)
    along_a = _pseudoinverse_derivative(matmul(along_x, adjoint(b)), inverse, *factored)
    return along_a + matmul(u * as_row(astype(along_values, a.dtype)), vh), matmul(adjoint(inverse), along_x)


# The shortest `x` that brings `a @ x` closest to `b`, the singular values, and the rank. Those values count that
# exceed the cutoff times the largest.
least_squares = _composite(
    "least_squares",
    contract=Contract(3),
    infer=_infer_least_squares,
    reference=_reference_least_squares,
    decompose=_decompose_least_squares,
    derivative=_least_squares_derivative,
)
