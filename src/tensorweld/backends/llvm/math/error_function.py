"""erf and its relatives. erf and normal_cdf fit the tail's logarithm, which is nearly a parabola."""

from __future__ import annotations

import math

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.coefficients import EXP2_SHORT, LOG2_NORMAL_TAIL, LOG_ERFC, SCALED_ERFC
from tensorweld.backends.llvm.math.exponential import exp, expm1_moderate
from tensorweld.backends.llvm.math.floats import bits_of, copysign, format_of, from_bits, polynomial, power_of_two

# From here on, erf rounds to 1.
_ERF_SATURATION = {32: 4.0, 64: 6.0}
# From here on, erfc rounds to 0.
_ERFC_SATURATION = {32: 10.1, 64: 27.3}
# Here a P(a) of LOG2_NORMAL_TAIL rounds to -126, which makes the tail's exponent field, and so the tail, 0.
_NORMAL_TAIL_END = 9.957


def erf(x: Reg) -> Reg:
    fn, width = x.fn, x.type.bits
    a = fn.min(_ERF_SATURATION[width], abs(x))
    log_erfc = fn.muladd(a, polynomial(a, LOG_ERFC[width]), -a)
    return copysign(expm1_moderate(log_erfc), x)


def erfc(x: Reg) -> Reg:
    """exp(-a^2) times a smooth factor. Rounding a^2 would cost a^2 ULP, so a is split to square it exactly."""
    fn, width = x.fn, x.type.bits
    a = fn.min(_ERFC_SATURATION[width], abs(x))
    t = a / (a + 3.0)
    factor = fn.muladd(t, polynomial(t - 0.5, SCALED_ERFC[width]), 1.0) / fn.muladd(a, 2.0, 1.0)
    high = from_bits(bits_of(a) & -(1 << (format_of(x).fraction_bits // 2 + 1)))
    tail = fn.muladd(factor, expm1_moderate((high - a) * (high + a)), factor) * exp(-(high * high))
    return fn.select(x < 0.0, 2.0 - tail, tail)


def normal_cdf(x: Reg) -> Reg:
    """(1 + erf(x / sqrt(2))) / 2, with a small absolute error but not a small relative one."""
    fn, format = x.fn, format_of(x)
    if x.type.bits == 64:
        return fn.muladd(erf(x * math.sqrt(0.5)), 0.5, 0.5)
    a = fn.min(_NORMAL_TAIL_END, abs(x))
    slope = polynomial(a, LOG2_NORMAL_TAIL[32])
    # The tail is 2^(a * slope) / 2. The halving goes into the bias.
    rounder = format.rounder + format.bias - 1
    shifted = fn.muladd(a, slope, rounder)
    fraction = fn.muladd(a, slope, rounder - shifted)
    tail = polynomial(fraction, (1.0, *EXP2_SHORT[32])) * power_of_two(bits_of(shifted))
    return fn.select(x > 0.0, 1.0 - tail, tail)
