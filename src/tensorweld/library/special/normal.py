"""The error function's tails and inverses, and the normal distribution that they describe."""

from __future__ import annotations

import math

import numpy as np

from tensorweld.ir.graph.nodes import Value
from tensorweld.library.special.coefficients import CENTRAL_INVERSE_ERF, SCALED_ERFC, TAIL_INVERSE_ERF
from tensorweld.library.special.series import in_float64, polynomial, unsigned
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import equal
from tensorweld.ops.transcendental import erfc, exp, log, log1p, sqrt

_ROOT_OF_HALF = math.sqrt(0.5)


def _scaled_tail(x: Value) -> Value:
    """For an `x` that is not negative."""
    return polynomial(1 - 7.5 / (x + 3.75), SCALED_ERFC) / (x + 0.5)


@in_float64
def scaled_erfc(x: Value) -> Value:
    """`exp(x * x) * erfc(x)`."""
    tail, negative = _scaled_tail(unsigned(x)), select(x < 0, x, 0)
    return select(x < 0, 2 * exp(negative * negative) - tail, tail)


@in_float64
def normal_probability(x: Value) -> Value:
    """That a standard normal number is less than `x`. Unlike that of the op `normal_cdf`, its error is relative."""
    return erfc(x * -_ROOT_OF_HALF) * 0.5


@in_float64
def log_normal_probability(x: Value) -> Value:
    is_tail = x < -1
    tail, rest = select(is_tail, x, -1), select(is_tail, 0, x)
    in_tail = log(_scaled_tail(tail * -_ROOT_OF_HALF) * 0.5) - tail * 0.5 * tail
    return select(is_tail, in_tail, log1p(erfc(rest * _ROOT_OF_HALF) * -0.5))


def _root(x: Value, gap: Value) -> Value:
    """The inverse of `erf` at `x`. `gap` is `1 - x * x`, which alone has digits left near the ends."""
    depth = -log(gap)
    is_central = depth < 6.25
    deep = select(is_central, 6.25, depth)
    central = x * polynomial(select(is_central, depth, 0) - 3.125, CENTRAL_INVERSE_ERF)
    tail = select(equal(gap, 0), np.inf, sqrt(deep) * polynomial(log(deep) - 4.25, TAIL_INVERSE_ERF))
    return select(is_central, central, select(x < 0, -tail, tail))


@in_float64
def inverse_erf(x: Value) -> Value:
    return _root(x, (1 - x) * (1 + x))


@in_float64
def inverse_erfc(y: Value) -> Value:
    return _root(1 - y, y * (2 - y))


@in_float64
def normal_quantile(probability: Value) -> Value:
    """The inverse of `normal_probability`."""
    return _root(2 * probability - 1, 4 * probability * (1 - probability)) * math.sqrt(2)
