"""erf and the normal distribution function. Both fit the tail's logarithm, which is nearly a parabola."""

from __future__ import annotations

import math

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.coefficients import EXP2_SHORT, LOG2_NORMAL_TAIL, LOG_ERFC
from tensorweld.backends.llvm.math.exponential import expm1_moderate
from tensorweld.backends.llvm.math.floats import bits_of, copysign, format_of, polynomial, power_of_two

# From here on, erf rounds to 1.
_ERF_SATURATION = {32: 4.0, 64: 6.0}
# Here a P(a) of LOG2_NORMAL_TAIL rounds to -126, which makes the tail's exponent field, and so the tail, 0.
_NORMAL_TAIL_END = 9.957


def erf(x: Reg) -> Reg:
    fn, width = x.fn, x.type.bits
    a = fn.min(_ERF_SATURATION[width], abs(x))
    log_erfc = fn.muladd(a, polynomial(a, LOG_ERFC[width]), -a)
    return copysign(expm1_moderate(log_erfc), x)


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
