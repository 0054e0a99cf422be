"""The gamma function and its relatives.

Below 10 they step to the neighbourhood of 2 and take a Taylor series there. From 10 on they take Stirling's series, and
negative numbers are reflected. Errors are relative, except near the zeros of `digamma` and `log_beta`, and the negative
zeros of `log_gamma`.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.special.coefficients import LOG_GAMMA
from tensorweld.library.special.series import in_float64, polynomial
from tensorweld.ops.arithmetic import add, copysign, floor, minimum, multiply, rint
from tensorweld.ops.creation import constant, full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import take
from tensorweld.ops.logic import equal, isfinite, isinf, isnan
from tensorweld.ops.markers import stop_gradient
from tensorweld.ops.transcendental import exp, log, log1p, power, sin, tan

# The Bernoulli numbers by index. With these, Stirling's series is exact in float64 from `_STIRLING_START` on.
BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_STIRLING_START = 10
_FACTORIALS = Constant(np.array([float(math.factorial(each)) for each in range(171)]))  # All that float64 holds.
_BEYOND_FLOAT64 = 200  # From here on the function is infinite, and its reflection 0.


def _is_whole(x: Value) -> Value:
    return equal(x, rint(x))


def _is_odd(whole: Value) -> Value:
    return ~_is_whole(whole * 0.5)


def is_pole(x: Value) -> Value:
    return (x <= 0) & _is_whole(x)


def _turn(x: Value) -> Value:
    """`pi * x`, less the nearest multiple of `pi`."""
    return (x - rint(x)) * math.pi


def _stirling_series(x: Value) -> Value:
    inverse = 1 / x
    return polynomial(inverse * inverse, [each / (index * (index - 1)) for index, each in BERNOULLI.items()]) * inverse


class _Reduced(NamedTuple):
    """Where `is_small`, the gamma function of `abs(x)` is `exp(logarithm)` times `factor`, or over it where `divides`.

    Elsewhere it is that of `large`. Numbers from -1/2 to 0 are small as they are, and not reflected.
    """

    is_small: Value
    logarithm: Value
    factor: Value
    divides: Value
    large: Value
    is_reflected: Value
    reflected: Value


def _reduced(x: Value) -> _Reduced:
    is_reflected = x < -0.5
    positive = select(is_reflected, -x, x)
    is_small = positive < _STIRLING_START
    small = select(is_small, positive, 2)
    nearest = rint(small)
    offset = small - nearest
    rising = reduce(multiply, (select(nearest > step, offset + step, 1) for step in range(2, _STIRLING_START)))
    factor = select(nearest < 1, small * (small + 1), select(nearest < 2, small, rising))
    large, reflected = select(is_small, _STIRLING_START, positive), select(is_reflected, x, -0.5)
    return _Reduced(
        is_small, offset * polynomial(offset, LOG_GAMMA), factor, nearest < 2, large, is_reflected, reflected
    )


@in_float64
def log_gamma(x: Value) -> Value:
    """The logarithm of the gamma function's magnitude."""
    it = _reduced(x)
    logarithm = log(select(it.is_small, abs(it.factor), it.large))
    stirling = (it.large - 0.5) * (logarithm - 1) + (math.log(math.tau) - 1) / 2 + _stirling_series(it.large)
    result = select(it.is_small, it.logarithm + select(it.divides, -logarithm, logarithm), stirling)
    mirrored = -log(abs(it.reflected * sin(_turn(it.reflected))) / math.pi) - result
    return select(isinf(x) | is_pole(x), np.inf, select(it.is_reflected, mirrored, result))


@in_float64
def gamma(x: Value) -> Value:
    """It is NaN at the negative integers, and gives the factorials correctly rounded."""
    it = _reduced(x)
    large = minimum(it.large, _BEYOND_FLOAT64)
    # The power comes in two halves, since it overflows before the result does.
    half = power(large, large * 0.5 - 0.25)
    rest = half * exp(-large) * exp(_stirling_series(large)) * math.sqrt(math.tau)
    first = select(it.is_small, exp(it.logarithm), rest)
    second = select(it.is_small, select(it.divides, 1 / it.factor, it.factor), half)
    sine = sin(_turn(it.reflected))
    mirrored = (
        select(_is_odd(rint(it.reflected)), math.pi, full_like(x, -math.pi)) / (it.reflected * sine * first) / second
    )
    result = select(it.is_reflected, select(_is_whole(x), np.nan, mirrored), first * second)
    is_listed = _is_whole(x) & (x >= 1) & (x <= _FACTORIALS.shape[0])
    listed = take(current_builder().emit(constant, data=_FACTORIALS), astype(select(is_listed, x - 1, 0), int64), 0)
    return select(is_listed, result + stop_gradient(listed - result), result)  # A sum keeps the slope.


def gamma_sign(x: Value) -> Value:
    sign = select(x > 0, 1, select(_is_odd(floor(x)), -1, full_like(x, 1)))
    return select(equal(x, 0), copysign(1, x), select(is_pole(x) | isnan(x), np.nan, sign))


@in_float64
def reciprocal_gamma(x: Value) -> Value:
    """It passes smoothly through 0 at the poles of `gamma`."""
    is_reflected, is_central = x < -0.5, abs(x) <= 0.5
    other = gamma(select(is_reflected, -x, select(is_central, 1 + x, x)))
    sine = sin(_turn(x))
    mirrored = select(_is_odd(rint(x)), sine, -sine) * x / math.pi * other
    return select(is_pole(x) & isinf(other), 0, select(is_reflected, mirrored, select(is_central, x, 1) / other))


@in_float64
def digamma(x: Value) -> Value:
    """The slope of `log_gamma`. It is NaN at the negative integers, and infinite at zero."""
    positive, turn = select(x < 0, 1 - x, x), _turn(select(x < 0, x, 0.25))
    is_small = positive < _STIRLING_START
    far = select(is_small, positive + _STIRLING_START, positive)
    series = polynomial(1 / (far * far), [each / index for index, each in BERNOULLI.items()]) / (far * far)
    steps = reduce(add, (1 / (positive + step) for step in range(1, _STIRLING_START)), 1 / positive)
    result = log(far) - 0.5 / far - series - select(is_small, steps, 0)
    return select(x < 0, select(equal(turn, 0), np.nan, result - math.pi / tan(turn)), result)


def _off_the_poles(a: Value, b: Value) -> tuple[Value, Value, Value]:
    """The lesser and greater argument of a beta function of the same magnitude, and whether its sign differs.

    At a whole `b` up to `-a`, the poles of `gamma(a)` and `gamma(a + b)` cancel.
    """
    low, high = select(a < b, a, b), select(a < b, b, a)
    cancels = is_pole(low) & _is_whole(high) & (high > 0) & (low + high <= 0)
    low = select(cancels, 1 - low - high, low)
    return select(low < high, low, high), select(low < high, high, low), cancels & _is_odd(select(a < b, b, a))


@in_float64
def log_beta(a: Value, b: Value) -> Value:
    """The logarithm of the beta function's magnitude."""
    low, high, _ = _off_the_poles(a, b)
    # Two large logarithms would cancel, so their difference is taken term by term.
    is_large = (high >= _STIRLING_START) & (low + high >= _STIRLING_START)
    large, shift = select(is_large, high, _STIRLING_START), select(is_large, low, 0)
    series = _stirling_series(large) - _stirling_series(large + shift)
    difference = shift - (large - 0.5) * log1p(shift / large) - shift * log(large + shift) + series
    result = log_gamma(low) + select(is_large, difference, log_gamma(high) - log_gamma(low + high))
    result = select(equal(high, np.inf) & isfinite(low), select(low > 0, -np.inf, full_like(low, np.inf)), result)
    return select(is_pole(low) | is_pole(high), np.inf, result)


@in_float64
def beta(a: Value, b: Value) -> Value:
    low, high, is_negated = _off_the_poles(a, b)
    signs = [select(is_pole(each), 1, gamma_sign(each)) for each in (low, high, low + high)]
    sign = select(is_pole(low) | is_pole(high), 1, reduce(multiply, signs))
    return select(is_negated, -sign, sign) * exp(log_beta(a, b))
