"""Special functions of floats, from series and iterations in float64.

The errors of `log_gamma` and `digamma` are absolute near their zeros, and relative elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tensorweld.ir.dtypes import float64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.arithmetic import add, copysign, multiply, rint
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import equal, isinf
from tensorweld.ops.transcendental import erf, exp, log, log1p, sin, sqrt, tan

# The Bernoulli numbers by index. With these, Stirling's series is exact in float64 from `_STIRLING_START` on.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_STIRLING_START = 10
_FRACTION_DEPTH = 24
_WINITZKI = 0.147  # The constant of his approximation of `erf`, whose inverse is right to 0.2%.


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]


def _reflected(x: Value) -> tuple[Value, Value]:
    """`x`, or `1 - x` where it is negative; and `pi * x` less the nearest multiple of `pi`."""
    return select(x < 0, 1 - x, x), (x - rint(x)) * math.pi


def _steps_up(x: Value) -> list[Value]:
    return [x + step for step in range(_STIRLING_START)]


def log_gamma(x: Value) -> Value:
    """The logarithm of the gamma function's magnitude."""
    wide = astype(x, float64)
    positive, turn = _reflected(wide)
    is_small = positive < _STIRLING_START
    far = select(is_small, positive + _STIRLING_START, positive)
    series = _polynomial(1 / (far * far), [each / (index * (index - 1)) for index, each in _BERNOULLI.items()]) / far
    result = (far - 0.5) * (log(far) - 1) + (math.log(math.tau) - 1) / 2 + series
    result -= log(select(is_small, reduce(multiply, _steps_up(positive)), 1))
    result = select(wide < 0, math.log(math.pi) - log(abs(sin(turn))) - result, result)
    return astype(select(isinf(wide), np.inf, select(equal(wide, 1) | equal(wide, 2), 0, result)), x.dtype)


def digamma(x: Value) -> Value:
    """The slope of `log_gamma`. It is NaN at the negative integers, and infinite at zero."""
    wide = astype(x, float64)
    positive, turn = _reflected(wide)
    is_small = positive < _STIRLING_START
    far = select(is_small, positive + _STIRLING_START, positive)
    series = _polynomial(1 / (far * far), [each / index for index, each in _BERNOULLI.items()]) / (far * far)
    result = log(far) - 0.5 / far - series
    result -= select(is_small, reduce(add, (1 / each for each in _steps_up(positive))), 0)
    return astype(select(wide < 0, select(equal(turn, 0), np.nan, result - math.pi / tan(turn)), result), x.dtype)


def _tail_over_slope(x: Value) -> Value:
    """`1 - erf(x)` divided by the slope of `erf`, as a continued fraction that is exact from 2 on."""
    base = x * x * 2 + 1
    fraction = base + 4 * _FRACTION_DEPTH
    for level in range(_FRACTION_DEPTH, 0, -1):
        fraction = base + 4 * (level - 1) - (2 * level - 1) * 2 * level / fraction
    return x / fraction


def inverse_erf(x: Value) -> Value:
    """By Halley's method, which triples the digits at each step."""
    target = abs(astype(x, float64))
    depth = -(log1p(target) + log1p(-target))
    middle = 2 / (math.pi * _WINITZKI) - depth * 0.5
    root = sqrt(abs(depth / _WINITZKI / (sqrt(middle * middle + depth / _WINITZKI) + middle)))
    for _ in range(3 if x.dtype == float64 else 2):
        inverse_slope = exp(root * root) * (math.sqrt(math.pi) / 2)
        step = (erf(root) - target) * inverse_slope
        if x.dtype == float64:  # Near 1, only the complements have enough digits left to compare.
            step = select(root < 2, step, (1 - target) * inverse_slope - _tail_over_slope(root))
        root -= step / (1 + root * step)
    return copysign(astype(select(equal(target, 1), np.inf, root), x.dtype), x)
