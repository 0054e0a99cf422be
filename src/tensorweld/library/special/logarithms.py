"""Logarithms and exponentials of probabilities, with the limits that they have at the ends of their ranges."""

from __future__ import annotations

import numpy as np

from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.library.special.series import in_float64
from tensorweld.ops.creation import full_like
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import equal, isfinite, isinf, isnan
from tensorweld.ops.transcendental import atanh, expm1, log, log1p


def logit(p: Value) -> Value:
    """Near 1/2, the odds would round to 1."""
    is_central = abs(p - 0.5) < 0.25
    return select(is_central, 2 * atanh(2 * select(is_central, p, 0.5) - 1), log(p / (1 - p)))


def _times_logarithm(x: Value, y: Value, logarithm: Op, pole: float) -> Value:
    """It is 0 where `x` is, unless `y` is NaN."""
    vanishes = equal(x, 0) & ((y <= pole) | isinf(y))
    return x * logarithm(select(vanishes, pole + 1, y))


def x_log_y(x: Value, y: Value) -> Value:
    return _times_logarithm(x, y, log, 0)


def x_log1p_y(x: Value, y: Value) -> Value:
    return _times_logarithm(x, y, log1p, -1)


def entropy_term(x: Value) -> Value:
    return select(x < 0, -np.inf, 0 - x_log_y(x, x))


@in_float64
def relative_entropy_term(x: Value, y: Value) -> Value:
    """`x * log(x / y)`, where the ratio may neither round to 1 nor leave the range of floats."""
    is_inside = (x > 0) & (y > 0)
    a, b = select(is_inside, x, 1), select(is_inside, y, 1)
    ratio = a / b
    is_near, is_extreme = (ratio > 0.5) & (ratio < 2), (ratio < 1e-300) | isinf(ratio)
    near = log1p(select(is_near, (a - b) / b, 0))
    logarithm = select(is_near, near, log(select(is_extreme, a, ratio)) - log(select(is_extreme, b, 1)))
    outside = select(isnan(x) | isnan(y), np.nan, select(equal(x, 0) & (y >= 0), 0, full_like(x, np.inf)))
    return select(is_inside, a * logarithm, outside)


@in_float64
def divergence_term(x: Value, y: Value) -> Value:
    return relative_entropy_term(x, y) + select((x >= 0) & (y >= 0) & ((x <= 0) | (y > 0)), y - x, 0)


@in_float64
def relative_exp(x: Value) -> Value:
    """`expm1(x) / x`."""
    is_tiny = abs(x) < 1e-9
    safe = select(is_tiny, 1, x)
    return select(is_tiny, 1 + x * 0.5, select(equal(x, np.inf), np.inf, expm1(safe) / safe))


@in_float64
def box_cox_of_logarithm(logarithm: Value, exponent: Value) -> Value:
    """`(x**exponent - 1) / exponent`, from `log(x)`."""
    is_flat = abs(exponent) < 1e-19
    safe = select(is_flat, 1, exponent)
    limit = logarithm + select(isfinite(logarithm), logarithm * logarithm, 0) * exponent * 0.5
    return select(is_flat, limit, expm1(safe * logarithm) / safe)
