"""Polynomials as vectors of coefficients, with the highest power first."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from tensorweld.frontends.common.axes import at_least_vector
from tensorweld.frontends.numpy.functions.arrays.creation import arange
from tensorweld.frontends.numpy.functions.failing import fail
from tensorweld.frontends.numpy.functions.numerics.signals import convolve
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_tracer, as_value
from tensorweld.frontends.numpy.promotion import apply, in_common_dtype
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, bool_, float64, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import conditions, symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes
from tensorweld.library.padding import pad_axis
from tensorweld.ops.arithmetic import add, real, subtract
from tensorweld.ops.control import scan_along
from tensorweld.ops.creation import from_size, full, number, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import element_at, gather, scatter
from tensorweld.ops.logic import equal
from tensorweld.ops.reductions import reduce_min
from tensorweld.ops.sequences import shifted
from tensorweld.ops.views import broadcast_shapes, broadcast_to, concat, conform, expand_dims, flip, narrow
from tensorweld.support.errors import ArgumentError, DTypeError, IndexingError, ShapeError

_MOST_UNROLLED_TERMS = 32


def _vector(p: Value) -> Value:
    if p.rank > 1:
        raise ShapeError(f"expected a vector of coefficients, got rank {p.rank}")
    return at_least_vector(p)


@array_function(np.polyval)
def polyval(p: Value, x: Value) -> Value:
    """By Horner's rule. A short polynomial of a fixed length is unrolled, so that it fuses."""
    p, x = in_common_dtype(p, x)
    if p.rank == 0:
        fail(DTypeError, "expected a sequence of coefficients")
    start, count = full(broadcast_shapes(x, full(p.shape[1:], 0, x.dtype)), 0, x.dtype), p.shape[0]
    if not isinstance(count, int) or count > _MOST_UNROLLED_TERMS:
        return scan_along(current_builder(), [start], [p], lambda total, term: [total * x + term], count)[0]
    terms = (element_at(p, 0, each) for each in range(count))
    return reduce(lambda total, term: total * x + term, terms, start)


@array_function(np.vander)
def vander(x: Value, N: Size | None = None, increasing: bool = False) -> Value:
    if x.rank != 1:
        raise ShapeError(f"vander needs a vector, got rank {x.rank}")
    require_shape(shape := (x.shape[0], x.shape[0] if N is None else N))
    bases = expand_dims(astype(x, np.promote_types(x.dtype, int64)), [1])
    powers = as_value(np.multiply.accumulate(as_tracer(select(equal(positions(shape, 1), 0), 1, bases)), 1))
    return powers if increasing else flip(powers, 1)


def _aligned(a: Value, b: Value) -> list[Value]:
    vectors = in_common_dtype(_vector(a), _vector(b))
    length = symbolic.maximum(*(each.shape[0] for each in vectors))
    return [conform(pad_axis(each, 0, length - each.shape[0], 0), (length,)) for each in vectors]


@array_function(np.polyadd)
def polyadd(a1: Value, a2: Value) -> Value:
    return add(*_aligned(a1, a2))


@array_function(np.polysub)
def polysub(a1: Value, a2: Value) -> Value:
    return subtract(*_aligned(a1, a2))


def _from_first(p: Value, counts: Value) -> Value:
    """From the first coefficient that counts, or else the last."""
    length = p.shape[0]
    first = reduce_min(select(counts, positions((length,), 0), from_size(length - 1)), axes=[0])
    start = symbolic.minimum(symbolic.maximum(as_sizes(first, "zeros")[0], 0), length - 1)
    return narrow(p, 0, start, length - start)


def _not_empty(p: Value) -> Value:
    return pad_axis(p, 0, 1 - symbolic.minimum(p.shape[0], 1), 0)


@array_function(np.polymul)
def polymul(a1: Value, a2: Value) -> Any:
    factors = (_not_empty(_vector(each)) for each in (a1, a2))
    return convolve(*(_from_first(each, astype(each, bool_)) for each in factors))


@array_function(np.polydiv)
def polydiv(u: Value, v: Value) -> tuple[Value, Value]:
    """Leading coefficients of the remainder that are within 1e-8 of zero are dropped."""
    rest, divisor = in_common_dtype(*(apply(add, _vector(each), 0.0) for each in (u, v)))
    (length,), (count,) = rest.shape, divisor.shape
    scale = 1 / element_at(divisor, 0, 0)
    current_builder().require(at_least(length, 1), IndexingError, "polydiv needs a dividend that is not empty")
    steps = symbolic.maximum(length - count + 1, 0)

    def step(rest: Value, position: Value) -> list[Value]:
        factor = scale * gather(rest, position)
        return [scatter(rest, -(factor * divisor), position + positions((count,), 0), mode="add"), factor]

    rest, quotient = scan_along(current_builder(), [rest], [positions((steps,), 0)], step, steps)
    return _not_empty(quotient), _from_first(rest, ~(abs(rest) <= 1e-8))


def _order(m: int) -> range:
    if m < 0:
        fail(ArgumentError, f"expected an order of 0 or more, got {m}")
    return range(m)


@array_function(np.polyder)
def polyder(p: Tracer, m: int = 1) -> Any:
    for _ in _order(m):
        lower = p[:-1]
        p = lower * (lower.shape[0] - arange(lower.shape[0]))
    return p


@array_function(np.polyint)
def polyint(p: Tracer, m: int = 1, k: Value | None = None) -> Tracer:
    constants = broadcast_to(number(0, float64) if k is None else k, (m,)) if k is None or k.shape in ((), (1,)) else k
    for each in _order(m):
        integral = p / (p.shape[0] - arange(p.shape[0]))
        p = as_tracer(apply(concat, integral, expand_dims(element_at(constants, 0, each), [0]), axis=0))
    return p


# Roots and fits. NumPy gives real results where it can, so what follows them may be compiled for both dtypes.


@array_function(np.poly)
def poly(seq_of_zeros: Tracer) -> Any:
    zeros = np.linalg.eigvals(seq_of_zeros) if seq_of_zeros.ndim == 2 else as_tracer(_vector(seq_of_zeros.value))
    if zeros.shape[0] == 0:
        return 1.0
    are_conjugates = is_a(zeros.dtype, Category.COMPLEX) and bool(np.all(np.sort(zeros) == np.sort(zeros.conj())))
    given = astype(as_value(zeros), zeros.dtype if zeros.dtype.char in "fdFD" else float64)
    one = astype(equal(positions((given.shape[0] + 1,), 0), 0), given.dtype)
    (product,) = scan_along(
        current_builder(), [one], [given], lambda p, zero: [p - zero * shifted(p, 0, 0)], given.shape[0]
    )
    return real(product) if are_conjugates else product


@array_function(np.roots)
def roots(p: Value) -> Any:
    """They are the eigenvalues of the companion matrix, and a 0 for each trailing zero."""
    given = _not_empty(_vector(p))
    whole = _from_first(given, astype(given, bool_))
    backwards = flip(whole, 0)
    inner = as_tracer(flip(_from_first(backwards, astype(backwards, bool_)), 0))
    degree, top = inner.shape[0] - 1, -1.0 * inner[1:] / inner[:1]
    rows = arange(degree)[:, None]
    found = np.linalg.eigvals(np.where(rows == 0, top, rows == arange(degree) + 1))
    return pad_axis(as_value(found), 0, 0, whole.shape[0] - inner.value.shape[0])


@array_function(np.polyfit)
def polyfit(
    x: Tracer, y: Tracer, deg: Size, rcond: Any = None, full: bool = False, w: Tracer | None = None, cov: Any = False
) -> Any:
    builder, count = current_builder(), x.value.shape[:1]
    builder.require(at_least(deg, 0), ArgumentError, "expected a degree of 0 or more, got ", deg)
    if x.ndim != 1 or y.ndim not in (1, 2) or (w is not None and w.ndim != 1):
        fail(DTypeError, "polyfit needs vectors x and w, and a vector or matrix y")
    builder.require(at_least(count[0], 1), DTypeError, "polyfit needs at least one point")
    for each in (y, x if w is None else w):
        builder.require(conditions.equal(each.value.shape[0], count[0]), DTypeError, "x, y and w need one length")
    x, y = x + 0.0, y + 0.0
    rcond = x.shape[0] * np.finfo(x.dtype).eps if rcond is None else rcond
    powers, targets = vander(x, deg + 1), y.T
    if w is not None:
        powers, targets = powers * w[:, None], (targets * (w + 0.0)).astype(y.dtype)
    scale = np.sqrt((powers * powers).sum(0))  # Columns of one length make a better conditioned problem.
    powers = powers / scale
    scaled, residuals, rank, singular_values = np.linalg.lstsq(powers, targets.T, rcond)
    coefficients = (scaled.T / scale).T
    if full or not cov:
        return (coefficients, residuals, rank, singular_values, rcond) if full else coefficients
    factor = 1
    if cov != "unscaled":
        builder.require(at_least(count[0], deg + 2), ArgumentError, "a covariance needs more points than coefficients")
        factor = residuals / (x.shape[0] - powers.shape[1])
    covariances = np.linalg.inv(powers.T @ powers) / np.outer(scale, scale)
    return coefficients, (covariances if y.ndim == 1 else covariances[:, :, None]) * factor
