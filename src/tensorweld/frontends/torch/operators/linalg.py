"""`torch.linalg`. Most of its ops give LAPACK's `info` as a result, from which PyTorch raises its own error."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorweld.frontends.torch.nodes import example_of, source_of
from tensorweld.frontends.torch.table import Context, cpu_operator
from tensorweld.ir.dtypes import int64, is_narrow, part_dtype
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.matrices import solving, spectra
from tensorweld.library.matrices.checks import matrices, raise_if_any, square, with_batch
from tensorweld.library.matrices.solving import Factored, first_zero_on_diagonal
from tensorweld.ops import logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import full, full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.linalg import orthogonal
from tensorweld.ops.linalg.matrices import adjoint, as_column, identity_like, is_complex, results_of, transposed
from tensorweld.support.errors import UnsupportedError


def _wide(a: Value) -> Value:
    if is_narrow(a.dtype):
        raise UnsupportedError(f"its matrix is {a.dtype}")
    return matrices(a)


def _nothing(like: Value) -> Value:
    """For a result that was not asked for."""
    return full([0], 0, like.dtype)


def _from_either_side(b: Value, left: bool, solve: Callable[[Value], Value]) -> Value:
    """Unless `left`, `solve` must be for the transposed matrix."""
    return solve(b) if left else transposed(solve(transposed(b)))


# LU


def _reported(factored: Factored, check_errors: bool = False) -> tuple[Value, Value, Value]:
    """The factors, the pivots counted from 1, and `info`."""
    if check_errors:
        factored.checked()
    return factored.factors, factored.pivots + 1, first_zero_on_diagonal(factored.factors)


def _require_pivoting(pivot: bool) -> None:
    if not pivot:
        raise UnsupportedError("it does not pivot")


@cpu_operator("linalg_lu_factor_ex")
def lu_factor(A: Value, pivot: bool, check_errors: bool) -> Sequence[Value]:
    _require_pivoting(pivot)
    return _reported(Factored.of(_wide(A)), check_errors)


@cpu_operator("linalg_lu")
def lu(A: Value, pivot: bool) -> Sequence[Value]:
    _require_pivoting(pivot)
    factored = Factored.of(_wide(A))
    return solving.permutation_matrix(factored.order), *solving.unpacked_lu(factored.factors)


@cpu_operator("lu_unpack")
def lu_unpack(LU_data: Value, LU_pivots: Value, unpack_data: bool, unpack_pivots: bool) -> Sequence[Value]:
    swaps = _nothing(LU_data)
    if unpack_pivots:
        swaps = solving.permutation_matrix(solving.order_of_pivots(astype(LU_pivots, int64) - 1, LU_data))
    return swaps, *(solving.unpacked_lu(LU_data) if unpack_data else [_nothing(LU_data)] * 2)


@cpu_operator("linalg_lu_solve")
def lu_solve(LU: Value, pivots: Value, B: Value, left: bool, adjoint: bool) -> Value:
    def solve(sides: Value) -> Value:
        swaps = astype(pivots, int64) - 1
        return solving.solve_with_lu(_wide(LU), swaps, sides, transposes=adjoint == left, conjugates=adjoint)

    return _from_either_side(B, left, solve)


@cpu_operator("_linalg_solve_ex")
def solve(A: Value, B: Value, left: bool, check_errors: bool, context: Context) -> Sequence[Value]:
    factored, has_vectors = Factored.of(square(_wide(A))), context.example.ndim < max(A.rank, B.rank)
    sides = as_column(B) if has_vectors else B
    x = _from_either_side(sides, left, lambda each: factored.solve(each, transposes=not left))
    return views.squeeze(x, [-1]) if has_vectors else x, *_reported(factored, check_errors)


@cpu_operator("linalg_inv_ex")
def inverse(A: Value, check_errors: bool) -> Sequence[Value]:
    factored = Factored.of(square(_wide(A)))
    return factored.inverse(), _reported(factored, check_errors)[2]


def _factored_for_determinant(a: Value, context: Context) -> Factored:
    """PyTorch factors the transpose of a real row-major matrix, and its derivatives count on that."""
    is_turned = example_of(source_of(context.node)).is_contiguous() and not is_complex(a)
    return Factored.of(transposed(square(_wide(a))) if is_turned else square(_wide(a)))


@cpu_operator("_linalg_det")
def determinant(A: Value, context: Context) -> Sequence[Value]:
    factored = _factored_for_determinant(A, context)
    return factored.determinant(), *_reported(factored)[:2]


@cpu_operator("_linalg_slogdet")
def log_determinant(A: Value, context: Context) -> Sequence[Value]:
    factored = _factored_for_determinant(A, context)
    return *factored.log_determinant(), *_reported(factored)[:2]


# Triangles


@cpu_operator("linalg_solve_triangular")
def solve_triangular(x: Value, B: Value, upper: bool, left: bool, unitriangular: bool) -> Value:
    a = _wide(x) if left else transposed(_wide(x))
    return _from_either_side(B, left, lambda b: solving.solve_triangular(a, b, lower=upper != left, unit=unitriangular))


@cpu_operator("triangular_solve")
def old_solve_triangular(x: Value, A: Value, upper: bool, transpose: bool, unitriangular: bool) -> Sequence[Value]:
    solution = solve_triangular(transposed(A) if transpose else A, x, upper != transpose, True, unitriangular)
    return solution, with_batch(A, solution.shape[:-2])


@cpu_operator("linalg_cholesky_ex")
def cholesky(x: Value, upper: bool, check_errors: bool) -> Sequence[Value]:
    """Unlike NumPy, PyTorch counts a NaN as a failure."""
    factor, failures = solving.cholesky(_wide(x), upper=upper)
    first_nan = first_zero_on_diagonal(select(logic.isnan(factor), 0, full_like(factor, 1)))
    failures = select(failures > 0, failures, first_nan)
    if check_errors:
        raise_if_any(failures, "the input is not positive-definite")
    return factor, failures


@cpu_operator("cholesky")
def old_cholesky(x: Value, upper: bool) -> Value:
    return cholesky(x, upper, True)[0]


@cpu_operator("cholesky_solve")
def cholesky_solve(x: Value, input2: Value, upper: bool) -> Value:
    return solving.solve_with_cholesky(_wide(input2), x, upper=upper)


@cpu_operator("cholesky_inverse")
def cholesky_inverse(x: Value, upper: bool) -> Value:
    raise_if_any(first_zero_on_diagonal(square(_wide(x))), "the factor is singular")
    return solving.solve_with_cholesky(x, identity_like(x), upper=upper)


# Reflections


@cpu_operator("linalg_qr")
def qr(A: Value, mode: str) -> Sequence[Value]:
    q, r = results_of(orthogonal.qr, _wide(A), complete=mode == "complete")
    return _nothing(A) if mode == "r" else q, r


@cpu_operator("geqrf")
def householder(x: Value) -> Sequence[Value]:
    return results_of(orthogonal.householder, _wide(x))


@cpu_operator("linalg_householder_product")
def householder_product(x: Value, tau: Value) -> Value:
    return solving.product_of_reflections(_wide(x), tau, x.shape[-1])


@cpu_operator("ormqr")
def reflected(x: Value, input2: Value, input3: Value, left: bool, transpose: bool) -> Value:
    q = solving.product_of_reflections(_wide(x), input2, x.shape[-2])
    q = adjoint(q) if transpose else q
    return matmul(q, input3) if left else matmul(input3, q)


# Spectra. The vectors are left to PyTorch, whose LAPACK often gives them other signs than ours.


@cpu_operator("_linalg_eigh", ignores="compute_v")
def eigh(A: Value, UPLO: str) -> Sequence[Value]:
    return spectra.eigh(_wide(A), lower=UPLO in "Ll", vectors=False)


@cpu_operator("linalg_eig")
def eig(x: Value) -> Sequence[Value]:
    return spectra.eig(_wide(x), vectors=False)


@cpu_operator("_linalg_eigvals")
def eigenvalues(x: Value) -> Value:
    return eig(x)[0]


@cpu_operator("_linalg_svd", ignores="full_matrices compute_uv")
def svd(A: Value) -> Sequence[Value | None]:
    return None, spectra.singular_values(_wide(A))


@cpu_operator("linalg_pinv.atol_rtol_tensor")
def pseudoinverse(x: Value, atol: Value | None, rtol: Value | None, hermitian: bool) -> Value:
    if rtol is None:
        rtol = spectra.size_times(x, np.finfo(part_dtype(x.dtype)).eps)
        rtol = rtol if atol is None else select(atol > 0, 0, rtol)
    return spectra.pseudoinverse(_wide(x), rtol, atol, hermitian=hermitian)
