"""The solvers and factorisations of `paddle.linalg`."""

from __future__ import annotations

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir import limits
from tensorweld.ir.dtypes import float64, int32, int64, part_dtype
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal, less
from tensorweld.ir.shapes.symbolic import product
from tensorweld.library.guards import decided, require_none
from tensorweld.library.matrices import powers, solving, spectra
from tensorweld.library.matrices.checks import matrices, raise_if_any, square
from tensorweld.library.matrices.solving import Factored
from tensorweld.library.splitting import stack
from tensorweld.ops import views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, full, number
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.linalg import orthogonal
from tensorweld.ops.linalg.matrices import as_column, results_of, transposed
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.transcendental import sqrt
from tensorweld.support.errors import UnsupportedError

_IS_LOWER = {"L": True, "U": False}


@operator("det")
def determinant(x: Value) -> Value:
    return solving.determinant(x)


@operator("slogdet")
def log_determinant(x: Value) -> Value:
    return stack((astype(each, x.dtype) for each in Factored.of(square(x)).log_determinant()), 0)


@operator("inverse")
def inverse(x: Value) -> Value:
    return solving.inverse(x)


@operator("matrix_power")
def matrix_power(x: Value, *, n: int) -> Value:
    return powers.matrix_power(inverse(x) if n < 0 else x, abs(n))


@operator("solve")
def solve(x: Value, y: Value) -> Value:
    """With the matrices' shape less its last axis, `y` holds a vector for each."""
    has_vectors = y.rank == x.rank - 1 and all(decided(equal(*pair)) for pair in zip(x.shape, y.shape))
    solution = Factored.of(square(x)).checked().solve(as_column(y) if has_vectors else y)
    return views.squeeze(solution, [-1]) if has_vectors else solution


@operator("triangular_solve")
def solve_triangular(
    x: Value, y: Value, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Value:
    a = transposed(matrices(x)) if transpose else x
    return solving.solve_triangular(a, y, lower=upper == transpose, unit=unitriangular)


@operator("cholesky")
def cholesky(x: Value, *, upper: bool = False) -> Value:
    factor, failures = solving.cholesky(x, upper=upper)
    raise_if_any(failures, "the matrix is not positive definite")
    return factor


@operator("cholesky_solve")
def cholesky_solve(x: Value, y: Value, *, upper: bool = False) -> Value:
    return solving.solve_with_cholesky(y, x, upper=upper)


@operator("lu")
def lu(x: Value, *, pivot: bool = True) -> tuple[Value, ...]:
    if not pivot:
        raise UnsupportedError("a factorisation without pivoting is not supported, as on Paddle's CPU")
    _, factors, pivots, _ = Factored.of(x)
    return factors, astype(pivots + 1, int32), astype(solving.first_zero_on_diagonal(factors), int32)


@operator("lu_unpack", ignores="unpack_ludata unpack_pivots")
def lu_unpack(x: Value, y: Value) -> tuple[Value, ...]:
    order = solving.order_of_pivots(astype(y, int64) - 1, matrices(x))
    return astype(solving.permutation_matrix(order), x.dtype), *solving.unpacked_lu(x)


@operator("qr")
def qr(x: Value, *, mode: str = "reduced") -> tuple[Value, Value]:
    complete = choose("mode", mode, {"reduced": False, "r": False, "complete": True})
    q, r = results_of(orthogonal.qr, matrices(x), complete=complete)
    return full([0], 0, x.dtype) if mode == "r" else q, r


@operator("svd")
def svd(x: Value, *, full_matrices: bool = False) -> tuple[Value, ...]:
    values, u, vh = spectra.svd(x, full=full_matrices)
    return u, values, vh


@operator("svdvals")
def singular_values(x: Value) -> Value:
    return spectra.singular_values(x)


@operator("eigh")
def eigh(x: Value, *, UPLO: str = "L") -> tuple[Value, ...]:
    return tuple(spectra.eigh(x, lower=choose("UPLO", UPLO, _IS_LOWER), vectors=True))


@operator("eigvalsh", ignores="is_test")
def eigvalsh(x: Value, *, uplo: str = "L") -> Value:
    return spectra.eigh(x, lower=choose("uplo", uplo, _IS_LOWER), vectors=False)[0]


@operator("matrix_rank")
def matrix_rank(
    x: Value, *, tol: float = 0, use_default_tol: bool = True, hermitian: bool = False, gives_int32: bool = False
) -> Value:
    values = spectra.singular_values(x, hermitian=hermitian)
    relative = spectra.size_times(x, np.finfo(part_dtype(x.dtype)).eps * use_default_tol)
    rank = spectra.rank_of(spectra.are_significant(values, relative, number(0 if use_default_tol else tol, float64)))
    return astype(rank, int32) if gives_int32 else rank


@operator("matrix_rank_tol")
def rank_above(x: Value, atol_tensor: Value, *, use_default_tol: bool = True, hermitian: bool = False) -> Value:
    if use_default_tol:
        return matrix_rank(x, hermitian=hermitian)
    return rank_within(x, atol_tensor, number(0, float64), hermitian=hermitian)


@operator("matrix_rank_atol_rtol")
def rank_within(x: Value, atol: Value, rtol: Value | None, *, hermitian: bool = False) -> Value:
    if rtol is None:
        rtol = select(atol > 0, 0, spectra.size_times(x, np.finfo(part_dtype(x.dtype)).eps))
    return spectra.rank_of(spectra.are_significant(spectra.singular_values(x, hermitian=hermitian), rtol, atol))


@operator("slogdet_v2")
def sign_and_log_determinant(x: Value) -> tuple[Value, ...]:
    return tuple(Factored.of(square(x)).log_determinant())


@operator("lu_solve")
def lu_solve(b: Value, lu: Value, pivots: Value, *, trans: str) -> Value:
    transposes = choose("trans", trans, {"N": False, "T": True, "C": True})
    return solving.solve_with_lu(lu, astype(pivots, int64) - 1, b, transposes=transposes, conjugates=trans == "C")


@operator("eig")
def eig(x: Value) -> tuple[Value, ...]:
    return tuple(spectra.eig(x, vectors=True))


@operator("eigvals")
def eigvals(x: Value) -> Value:
    return spectra.eig(x, vectors=False)[0]


@operator("lstsq")
def least_squares(x: Value, y: Value, rcond: Scalar, *, driver: str = "gels") -> tuple[Value, ...]:
    """Every driver is served by the singular values. The residuals are there only for tall matrices of full rank."""
    values = spectra.singular_values(x)
    cutoff = number(0, float64) if driver == "gels" else rcond.to(float64)
    solution = matmul(spectra.pseudoinverse(x, cutoff), y)
    rank = spectra.rank_of(spectra.are_significant(values, cutoff))
    residuals = full([0], 0, x.dtype)
    if driver != "gelsy" and decided(less(x.shape[-1], x.shape[-2]), likely=True):
        if driver != "gels":
            require_none(
                rank < from_size(x.shape[-1]), UnsupportedError, "the matrix must have full rank for its residuals"
            )
        errors = matmul(x, solution) - y
        residuals = views.squeeze(reduce_sum(errors * errors, axes=[x.rank - 2]), [-2])
    return solution, residuals, astype(rank, int32), values


@operator("spectral_norm")
def spectral_norm(
    weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    """The weight over an estimate of its largest singular value. The vectors are not updated between calls."""
    limits.UNROLLED_ITERATIONS.enforce(power_iters)
    rows = views.move_axis(weight, views.normalize_axis(dim, weight.rank), 0)
    matrix, u, v = (
        views.reshape(rows, shape=(rows.shape[0], product(rows.shape[1:]))),
        views.flatten(u),
        views.flatten(v),
    )

    def unit(vector: Value) -> Value:
        return vector / (sqrt(reduce_sum(vector * vector, axes=[0])) + eps)

    for _ in range(power_iters):
        v = unit(matmul(u, matrix))
        u = unit(matmul(matrix, v))
    return weight / matmul(u, matmul(matrix, v))


old("eig", results="Eigenvalues Eigenvectors")
old("determinant", "det", x="Input")
old("slogdeterminant", "slogdet", x="Input")
old("inverse", x="Input", results="Output")
old("lu", pivot="pivots", results="Out Pivots Infos")
old("lu_unpack", y="Pivots", results="Pmat L U")
old("qr", results="Q R")
old("svd", results="U S VH")
old("eigvalsh", results="Eigenvalues")
old("eigh", results="Eigenvalues Eigenvectors")
old("matrix_rank", adapt=lambda given: given.update(gives_int32=True))
