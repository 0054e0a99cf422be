"""Hurwitz's zeta function, and the derivatives of `digamma`, which it gives."""

from __future__ import annotations

import math

import numpy as np

from tensorweld.ir.dtypes import float64
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.special.gamma import BERNOULLI, is_pole
from tensorweld.library.special.series import in_float64
from tensorweld.library.splitting import stack
from tensorweld.ops import views
from tensorweld.ops.arithmetic import floor, remainder
from tensorweld.ops.creation import full_like, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import equal
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.transcendental import power

_SUMMED_TERMS = 16  # With these, the Euler-Maclaurin formula for the rest is exact in float64.


def _total(terms: Value) -> Value:
    return views.squeeze(reduce_sum(terms, axes=[terms.rank - 1]), [-1])


def _from_positive(s: Value, q: Value) -> Value:
    starts = views.expand_dims(q, [-1]) + astype(positions([_SUMMED_TERMS], 0), float64)
    end = q + _SUMMED_TERMS
    rest, factor = end / (s - 1) + 0.5, s / end
    for order, number in BERNOULLI.items():
        rest += factor * (number / math.factorial(order))
        factor *= (s + (order - 1)) * (s + order) / (end * end)
    first_left_out = power(end, -s)
    return _total(power(starts, -views.expand_dims(s, [-1]))) + select(
        equal(first_left_out, 0), 0, first_left_out * rest
    )


@in_float64
def zeta(s: Value, q: Value) -> Value:
    """The sum of `(q + k) ** -s` from `k = 0` on. A negative `q` needs a whole `s`."""
    s, q = views.broadcast_together(s, q)
    is_negative, fraction, sign = q < 0, q - floor(q), 1 - remainder(s, 2) * 2
    # The negative terms are those of the series from `1 - fraction`, less those of the series from `1 - q`.
    starts = stack([select(is_negative, fraction, q), 1 - fraction, select(is_negative, 1 - q, 1)], -1)
    sums = _from_positive(views.expand_dims(s, [-1]), starts)
    own, whole, beyond = (views.squeeze(views.narrow(sums, q.rank, at, 1), [-1]) for at in range(3))
    result = select(is_negative, select(equal(s, floor(s)), own + sign * (whole - beyond), np.nan), own)
    return select(s < 1, np.nan, select(equal(s, 1) | is_pole(q), np.inf, result))


def polygamma(order: int, x: Value) -> Value:
    """For an order from 1."""
    wide = astype(x, float64)
    return astype(zeta(full_like(wide, order + 1), wide) * float((-1) ** (order + 1) * math.factorial(order)), x.dtype)
