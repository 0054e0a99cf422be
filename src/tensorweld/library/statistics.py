"""Reductions and running totals that are formulas over simpler ones. Reduced axes are kept, with size 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from tensorweld.ir.dtypes import Category, int64, is_a, part_dtype
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.kernel.loops import Combiner, identity_of
from tensorweld.library.diagonals import is_in_triangle
from tensorweld.library.elementwise.complex_parts import squared_magnitude
from tensorweld.library.elementwise.powers import quick_power
from tensorweld.library.padding import pad_axis
from tensorweld.ops.arithmetic import maximum, sign, truncating_divide
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, number, positions
from tensorweld.ops.elementwise import astype, conjugate, select
from tensorweld.ops.logic import equal, isfinite, isnan, not_equal
from tensorweld.ops.markers import stop_gradient
from tensorweld.ops.memory_order import dense
from tensorweld.ops.nn import log_of_weights
from tensorweld.ops.reductions import count_along, mean, reduce_max, reduce_min, reduce_sum, require_elements
from tensorweld.ops.sequences import cumulative, recurrence, shifted
from tensorweld.ops.transcendental import exp, log
from tensorweld.ops.views import concat, flip, move_axis, narrow

_STRIPS = 4  # They do 5/8 of the whole product's work.


def truncated_mean(x: Value, axes: Sequence[int]) -> Value:
    """`mean`, which for integers is summed in 64 bits and rounded towards zero."""
    if is_a(x.dtype, Category.INEXACT):
        return mean(x, axes)
    total = reduce_sum(x if x.dtype.itemsize == 8 else astype(x, int64), axes=axes)
    return truncating_divide(total, astype(count_along(x, axes), total.dtype))


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    peak = reduce_max(x, axes=axes)
    shift = select(isfinite(peak), peak, 0)  # Subtracting an infinite peak from itself would give NaN.
    return log(reduce_sum(exp(x - shift), axes=axes)) + shift


def signed_log_sum_exp(x: Value, axes: Sequence[int], scales: Value | None = None) -> tuple[Value, Value]:
    """The logarithm of the magnitude of `sum(scales * exp(x))`, and its sign. A scale of 0 beats even an infinity."""
    if scales is None:
        peak = reduce_max(x, axes=axes)
        logarithm = select(isfinite(peak), log_of_weights(select(isfinite(peak), x - peak, 0), axes) + peak, peak)
        return logarithm, select(isnan(peak), peak, astype(peak > -np.inf, x.dtype))
    peak = stop_gradient(reduce_max(select(equal(scales, 0), -np.inf, x), axes=axes))
    shift = select(isfinite(peak), peak, 0)
    is_harmful = equal(scales, 0) & ~(x - shift <= 0)
    total = reduce_sum(scales * exp(select(is_harmful, 0, x - shift)), axes=axes)
    return log(abs(total)) + shift, sign(total)


def _raised(x: Value, exponent: float) -> Value:
    return quick_power(x, number(exponent, x.dtype))


def norm_along(x: Value, axes: Sequence[int], order: float, raised: Callable[[Value, float], Value] = _raised) -> Value:
    """For floats of 32 bits or more, and complex numbers. `raised` takes the powers."""
    if order == 2:
        return raised(reduce_sum(squared_magnitude(x), axes=axes), 0.5)
    if order == np.inf:
        return maximum(reduce_max(abs(x), axes=axes), 0)
    if order == -np.inf:
        require_elements(x, axes, "min")
        return reduce_min(abs(x), axes=axes)
    if order == 0:
        return astype(reduce_sum(astype(not_equal(x, 0), int64), axes=axes), part_dtype(x.dtype))
    return raised(reduce_sum(raised(abs(x), order), axes=axes), 1 / order)


def running_total(x: Value, axis: int, combiner: Combiner, *, exclusive: bool, reverse: bool) -> Value:
    totals = cumulative(flip(x, axis) if reverse else x, axis=axis, combiner=combiner)
    totals = shifted(totals, axis, identity_of(combiner, x.dtype)) if exclusive else totals
    return flip(totals, axis) if reverse else totals


def running_extreme(x: Value, axis: int, combiner: Combiner) -> tuple[Value, Value]:
    """With the position of the latest element that equals it. NaN is the extreme."""
    extremes = cumulative(x, axis=axis, combiner=combiner)
    sources = select(equal(x, extremes) | isnan(x), positions(x.shape, axis), 0)
    return extremes, cumulative(sources, axis=axis, combiner="maximum")


def running_log_sum_exp(x: Value, axis: int) -> Value:
    """Each sum is relative to the peak so far. The whole row's peak would make early terms vanish."""
    rows = move_axis(x, axis, -1)
    peaks = cumulative(rows, axis=x.rank - 1, combiner="maximum")

    def relative(terms: Value) -> Value:
        return exp(select(equal(terms, peaks), 0, terms - peaks))

    sums = recurrence(relative(shifted(peaks, x.rank - 1, -np.inf)), relative(rows))
    return move_axis(log(sums) + peaks, -1, axis)


def hermitian_product(left: Value, right: Value) -> Value:
    """`left @ conj(right).T`, of one shape, where that is its own adjoint. Most of one half is skipped."""
    count = left.shape[0]
    bounds = [count * strip // _STRIPS for strip in range(_STRIPS + 1)]
    left, right = dense(left), dense(conjugate(right))
    strips = (
        pad_axis(
            matmul(narrow(left, 0, start, stop - start), move_axis(narrow(right, 0, 0, stop), 0, 1)), 1, 0, count - stop
        )
        for start, stop in pairwise(bounds)
    )
    lower = concat(*strips, axis=0)
    return select(is_in_triangle(lower.shape, from_size(0), upper=False), lower, conjugate(move_axis(lower, 0, 1)))
