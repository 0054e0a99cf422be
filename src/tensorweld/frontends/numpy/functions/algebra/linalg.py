"""`np.linalg`. As in NumPy, it computes in double precision, and rounds the results of single-precision operands."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SlogdetResult, SVDResult

from tensorweld.frontends.numpy.functions import products
from tensorweld.frontends.numpy.functions.arrays import shaping
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, as_tracer, as_value
from tensorweld.frontends.numpy.promotion import in_common_dtype
from tensorweld.ir.dtypes import Category, DType, complex64, complex128, float32, float64, int32, is_a, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.library import linalg
from tensorweld.library.contents import as_sizes
from tensorweld.library.elementwise.complex_parts import squared_magnitude
from tensorweld.library.guards import count_of
from tensorweld.library.matrices import powers, solving, spectra
from tensorweld.library.matrices.checks import matrices, raise_if_any, square
from tensorweld.library.matrices.solving import Factored
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, number
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import element_at
from tensorweld.ops.linalg import orthogonal
from tensorweld.ops.linalg.matrices import as_column, is_complex, results_of, transposed
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.support.errors import ArgumentError, DTypeError, LinAlgError, ShapeError

_GIVES_REAL_EIGENVALUES = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"  # If this NumPy does, where all are real.
_NO_TOLERANCE: Any = "default"


class Precision:
    """Of a function's operands."""

    def __init__(self, *operands: Value) -> None:
        for each in operands:
            if is_narrow(each.dtype):
                raise DTypeError(f"array type {each.dtype} is unsupported in linalg")
        self._is_single = all(each.dtype in (float32, complex64) for each in operands)
        self._wide = complex128 if any(map(is_complex, operands)) else float64

    @property
    def epsilon(self) -> float:
        return float(np.finfo(float32 if self._is_single else float64).eps)

    def raised(self, x: Value) -> Value:
        return astype(x, self._wide)

    def rounded(self, x: Value) -> Value:
        return astype(x, complex64 if is_complex(x) else float32) if self._is_single else x


def _in_double(a: Value) -> tuple[Value, Precision]:
    precision = Precision(a)
    return precision.raised(a), precision


# Systems


@array_function(np.linalg.solve)
def solve(a: Value, b: Value) -> Value:
    precision = Precision(a, b)
    factored = Factored.of(square(precision.raised(a)))
    x = factored.solve(b)
    factored.checked()
    return precision.rounded(x)


@array_function(np.linalg.inv)
def inv(a: Value) -> Value:
    a, precision = _in_double(a)
    return precision.rounded(solving.inverse(a))


@array_function(np.linalg.det)
def det(a: Value) -> Value:
    a, precision = _in_double(a)
    return precision.rounded(solving.determinant(a))


@array_function(np.linalg.slogdet)
def slogdet(a: Value) -> Any:
    a, precision = _in_double(a)
    return SlogdetResult(*map(precision.rounded, Factored.of(square(a)).log_determinant()))


@array_function(np.linalg.tensorsolve)
def tensorsolve(a: Value, b: Value, axes: Axes | None = None) -> Any:
    moved = views.normalize_axes(axes or (), a.rank)
    a = views.transpose(a, order=(*(axis for axis in range(a.rank) if axis not in moved), *moved))
    shape, size = a.shape[b.rank :], product(a.shape[b.rank :])
    message = "expected prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim]), got shapes ", a.shape, " and ", b.shape
    current_builder().require(equal(product(a.shape[: b.rank]), size), LinAlgError, *message)
    return views.reshape(solve(views.reshape_to(a, (size, size)), views.flatten(b)).value, shape=shape)


@array_function(np.linalg.tensorinv)
def tensorinv(a: Value, ind: int = 2) -> Value:
    if ind <= 0:
        raise ArgumentError(f"expected a positive ind, got {ind}")
    first, second = a.shape[:ind], a.shape[ind:]
    return views.reshape_to(inv(views.reshape(a, shape=(product(first), product(second)))).value, second + first)


@array_function(np.linalg.lstsq)
def lstsq(a: Value, b: Value, rcond: Value | None = None) -> Any:
    precision, builder, sides = Precision(a, b), current_builder(), as_column(b) if b.rank == 1 else b
    for each in (a, sides):
        if each.rank != 2:
            raise LinAlgError(f"{each.rank}-dimensional array given. Array must be two-dimensional")
    builder.require(equal(a.shape[0], sides.shape[0]), LinAlgError, "Incompatible dimensions")
    a, (rows, columns) = precision.raised(a), a.shape
    sides = views.conform(precision.raised(sides), (rows, sides.shape[1]))
    cutoff = (
        spectra.size_times(a, np.finfo(float64).eps) if rcond is None else views.reshape_to(astype(rcond, float64), ())
    )
    x, values, rank = spectra.least_squares(a, sides, cutoff)
    squares = views.flatten(reduce_sum(squared_magnitude(sides - matmul(a, x)), axes=[0]))
    has_residuals = logic.equal(rank, from_size(columns)) & (from_size(rows) > from_size(columns))
    (count,) = as_sizes(select(has_residuals, from_size(sides.shape[1]), 0), "residuals")
    residuals = views.narrow(squares, 0, 0, symbolic.minimum(symbolic.maximum(count, 0), sides.shape[1]))
    x = views.squeeze(x, [1]) if b.rank == 1 else x
    return precision.rounded(x), precision.rounded(residuals), astype(rank, int32), precision.rounded(values)


# Factorisations


@array_function(np.linalg.cholesky)
def cholesky(a: Value, /, *, upper: bool = False) -> Value:
    a, precision = _in_double(a)
    factor, failures = solving.cholesky(a, upper=upper)
    raise_if_any(failures, "Matrix is not positive definite")
    return precision.rounded(factor)


@array_function(np.linalg.qr)
def qr(a: Value, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ArgumentError(f"expected the mode 'reduced', 'complete', 'r' or 'raw', got {mode!r}")
    a, precision = _in_double(a)
    if mode == "raw":
        reflectors, taus = results_of(orthogonal.householder, matrices(a))
        return precision.rounded(transposed(reflectors)), precision.rounded(taus)
    q, r = map(precision.rounded, results_of(orthogonal.qr, matrices(a), complete=mode == "complete"))
    return r if mode == "r" else QRResult(q, r)  # type: ignore[arg-type]


def _hermitian_spectrum(a: Value, triangle: Any, *, vectors: bool) -> list[Any]:
    if triangle not in ("L", "U", "l", "u"):
        raise ArgumentError(f"expected UPLO to be 'L' or 'U', got {triangle!r}")
    a, precision = _in_double(a)
    return list(map(precision.rounded, spectra.eigh(a, lower=triangle in "Ll", vectors=vectors)))


@array_function(np.linalg.eigh)
def eigh(a: Value, UPLO: Any = "L") -> Any:
    return EighResult(*_hermitian_spectrum(a, UPLO, vectors=True))


@array_function(np.linalg.eigvalsh)
def eigvalsh(a: Value, UPLO: Any = "L") -> Any:
    return _hermitian_spectrum(a, UPLO, vectors=False)[0]


def _spectrum(a: Value, *, vectors: bool, may_be_real: bool = _GIVES_REAL_EIGENVALUES) -> list[Any]:
    """Its dtype may depend on the data, and the program then branches."""
    a, precision = _in_double(a)
    results = spectra.eig(a, vectors=vectors)
    may_be_real &= not is_complex(a)
    if may_be_real and not as_tracer(reduce_max(abs(arithmetic.imag(results[0])) > 0, axes=range(a.rank - 1))):
        results = list(map(arithmetic.real, results))
    return list(map(precision.rounded, results))


@array_function(np.linalg.eig)
def eig(a: Value) -> Any:
    return EigResult(*_spectrum(a, vectors=True))


@array_function(np.linalg.eigvals)
def eigvals(a: Value) -> Any:
    return _spectrum(a, vectors=False)[0]


@array_function(name="eig")
def complex_eig(x: Value, /) -> Any:
    """`np.linalg.eig`, with complex results for any matrix, as the array API standard has them."""
    return EigResult(*_spectrum(x, vectors=True, may_be_real=False))


@array_function(name="eigvals")
def complex_eigvals(x: Value, /) -> Any:
    """`np.linalg.eigvals`, with a complex result for any matrix, as the array API standard has it."""
    return _spectrum(x, vectors=False, may_be_real=False)[0]


@array_function(np.linalg.svd)
def svd(a: Value, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a, precision = _in_double(a)
    if not compute_uv:
        return precision.rounded(spectra.singular_values(a, hermitian=hermitian))
    values, u, vh = map(precision.rounded, spectra.svd(a, full=full_matrices, hermitian=hermitian))
    return SVDResult(u, values, vh)  # type: ignore[arg-type]


@array_function(np.linalg.svdvals)
def svdvals(x: Value, /) -> Any:
    return svd(x, compute_uv=False)


# What follows from singular values


@array_function(np.linalg.pinv)
def pinv(a: Value, rcond: Value | None = None, hermitian: bool = False, *, rtol: Any = _NO_TOLERANCE) -> Value:
    if rcond is not None and rtol is not _NO_TOLERANCE:
        raise ArgumentError("rtol and rcond cannot both be set")
    a, precision = _in_double(matrices(a) if a.rank < 2 else a)
    if rcond is None:
        rcond = (
            spectra.size_times(a, precision.epsilon)
            if rtol is None
            else as_value(1e-15 if rtol is _NO_TOLERANCE else rtol)
        )
    return precision.rounded(spectra.pseudoinverse(a, rcond, hermitian=hermitian))


@array_function(np.linalg.matrix_rank)
def matrix_rank(A: Value, tol: Value | None = None, hermitian: bool = False, *, rtol: Value | None = None) -> Any:
    if tol is not None and rtol is not None:
        raise ArgumentError("tol and rtol cannot both be set")
    if A.rank < 2:
        return symbolic.minimum(symbolic.maximum(count_of(A), 0), 1)
    values = svd(A, compute_uv=False, hermitian=hermitian).value
    if tol is None:
        counted = spectra.are_significant(values, spectra.size_times(A, Precision(A).epsilon) if rtol is None else rtol)
    else:
        counted = logic.less(*in_common_dtype(as_column(tol), values))
    return spectra.rank_of(counted)


@array_function(np.linalg.cond)
def cond(x: Value, p: Any = None) -> Value:
    x, precision = _in_double(x)
    shorter = symbolic.minimum(*matrices(x).shape[-2:])
    current_builder().require(at_least(shorter, 1), LinAlgError, "cond is not defined on empty arrays")
    if p in (None, 2, -2):
        values = spectra.singular_values(x)
        largest, least = (element_at(values, values.rank - 1, at) for at in (0, values.shape[-1] - 1))
        ratio = least / largest if p == -2 else largest / least
    else:
        factored = Factored.of(square(x))
        is_singular = solving.first_zero_on_diagonal(factored.factors) > 0
        inverse = select(views.expand_dims(is_singular, [-2, -1]), np.nan, factored.inverse())
        ratio = matrix_norm(x, ord=p).value * matrix_norm(inverse, ord=p).value
    has_nan = views.squeeze(reduce_max(logic.isnan(x), axes=[x.rank - 2, x.rank - 1]), [-2, -1])
    return precision.rounded(select(logic.isnan(ratio) & ~has_nan, number(np.inf, float64), ratio))


@array_function(np.linalg.matrix_norm)
def matrix_norm(x: Value, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return products.norm(x, ord, (-2, -1), keepdims)


# Products


@array_function(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    power = powers.matrix_power(inv(a).value if n < 0 else as_value(a), abs(n))
    return a if n == 1 else power


@array_function(np.linalg.multi_dot, takes_out=True)
def multi_dot(arrays: list[Value]) -> Any:
    if len(arrays) < 2:
        raise ArgumentError("expected at least two arrays to multiply")
    if len(arrays) == 2:
        return products.dot(*arrays)
    for position, each in enumerate(arrays):
        if each.rank != 2 and not (each.rank == 1 and position in (0, len(arrays) - 1)):
            raise LinAlgError(f"{each.rank}-dimensional array given. Array must be two-dimensional")
    return powers.chained_product(in_common_dtype(*arrays))


@array_function(np.linalg.outer)
def outer(x1: Value, x2: Value, /) -> Any:
    if x1.rank != 1 or x2.rank != 1:
        raise ShapeError(f"expected two vectors, got arrays with {x1.rank} and {x2.rank} axes")
    return products.outer(x1, x2)


@array_function(np.linalg.cross)
def cross(x1: Value, x2: Value, /, *, axis: int = -1) -> Value:
    first, second = (views.move_axis(each, axis, -1) for each in in_common_dtype(x1, x2))
    if not is_a(first.dtype, Category.NUMBER):
        raise DTypeError(f"a cross product needs numbers, got {first.dtype}")
    return views.move_axis(linalg.cross(first, second, -1), -1, axis)


@array_function(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: Size = 0) -> Any:
    return shaping.diagonal(x, offset, -2, -1)


@array_function(np.linalg.trace)
def trace(x: Any, /, *, offset: Size = 0, dtype: DType | None = None) -> Any:
    return products.trace(x, offset, -2, -1, dtype)
