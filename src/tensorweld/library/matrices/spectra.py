"""Eigenvalues and singular values, with NumPy's errors, and what is computed from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorweld.ir.dtypes import float64, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.library.matrices.checks import matrices, raise_if_any, square
from tensorweld.library.ordering import ascending_order, in_order
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype
from tensorweld.ops.linalg import spectral
from tensorweld.ops.linalg.matrices import adjoint, as_column, as_row, hermitian_from, results_of
from tensorweld.ops.reductions import reduce_max, reduce_sum


def _converged(results: Sequence[Value], subject: str) -> Sequence[Value]:
    raise_if_any(results[-1], f"{subject} did not converge")
    return results[:-1]


def eigh(a: Value, *, lower: bool, vectors: bool) -> Sequence[Value]:
    """The values, and perhaps the vectors."""
    return _converged(results_of(spectral.eigh, square(a), lower=lower, vectors=vectors), "Eigenvalues")


def eig(a: Value, *, vectors: bool) -> Sequence[Value]:
    a = square(a)
    raise_if_any(~logic.isfinite(a), "Array must not contain infs or NaNs")
    return _converged(results_of(spectral.eig, a, vectors=vectors), "Eigenvalues")


class Singular(NamedTuple):
    values: Value
    u: Value
    vh: Value


def singular_values(a: Value, *, hermitian: bool = False) -> Value:
    """Of a Hermitian matrix, only the lower triangle is read."""
    if not hermitian:
        return _converged(results_of(spectral.svd, matrices(a), vectors="none"), "SVD")[0]
    sizes = abs(eigh(a, lower=True, vectors=False)[0])
    return in_order(sizes, views.flip(ascending_order(sizes), a.rank - 2))


def svd(a: Value, *, full: bool = False, hermitian: bool = False) -> Singular:
    if not hermitian:
        return Singular(*_converged(results_of(spectral.svd, matrices(a), vectors="full" if full else "thin"), "SVD"))
    signed, vectors = eigh(a, lower=True, vectors=True)
    order = views.flip(ascending_order(abs(signed)), a.rank - 2)
    signed, u = in_order(signed, order), in_order(vectors, views.broadcast_to(as_row(order), vectors.shape))
    return Singular(abs(signed), u, adjoint(u * as_row(astype(arithmetic.copysign(1, signed), u.dtype))))


def largest_of(values: Value) -> Value:
    """Of each matrix's singular values, or 0 if it has none. Their axis stays."""
    return arithmetic.maximum(reduce_max(values, axes=[values.rank - 1]), 0)


def size_times(a: Value, epsilon: float | np.floating[Any]) -> Value:
    """The usual relative tolerance."""
    return astype(from_size(symbolic.maximum(*a.shape[-2:])), float64) * float(epsilon)


def rank_of(significant: Value) -> Value:
    return views.squeeze(reduce_sum(astype(significant, int64), axes=[significant.rank - 1]), [-1])


def are_significant(values: Value, relative: Value, absolute: Value | None = None) -> Value:
    """Whether each singular value exceeds both tolerances, which broadcast with the batch."""
    cutoff = largest_of(values) * as_column(astype(relative, values.dtype))
    return values > (
        cutoff if absolute is None else arithmetic.maximum(cutoff, as_column(astype(absolute, values.dtype)))
    )


def pseudoinverse(a: Value, relative: Value, absolute: Value | None = None, *, hermitian: bool = False) -> Value:
    a = square(a) if hermitian else matrices(a)
    factors = svd(a, hermitian=hermitian)
    whole, kept = hermitian_from(a, lower=True) if hermitian else a, are_significant(factors.values, relative, absolute)
    return spectral.pseudoinverse(whole, *factors, views.broadcast_to(kept, factors.values.shape))


def least_squares(a: Value, b: Value, cutoff: Value) -> Sequence[Value]:
    """The solutions, the singular values and the rank."""
    return _converged(results_of(spectral.least_squares, a, b, cutoff), "SVD in linear least squares")
