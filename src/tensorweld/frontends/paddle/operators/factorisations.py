"""The solvers and factorisations of `paddle.linalg`."""

from __future__ import annotations

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import float64, int32, int64, part_dtype
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.library.guards import decided
from tensorweld.library.matrices import powers, solving, spectra
from tensorweld.library.matrices.checks import matrices, raise_if_any, square
from tensorweld.library.matrices.solving import Factored
from tensorweld.library.splitting import stack
from tensorweld.ops import views
from tensorweld.ops.creation import full, number
from tensorweld.ops.elementwise import astype
from tensorweld.ops.linalg import orthogonal
from tensorweld.ops.linalg.matrices import as_column, results_of, transposed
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
