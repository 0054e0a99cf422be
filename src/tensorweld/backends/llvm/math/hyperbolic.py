"""Hyperbolic functions and their inverses, in forms that neither cancel near zero nor overflow early."""

from __future__ import annotations

import math

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.coefficients import SINH
from tensorweld.backends.llvm.math.constants import LN2
from tensorweld.backends.llvm.math.exponential import expm1_moderate, half_exp
from tensorweld.backends.llvm.math.floats import copysign, polynomial, sqrt
from tensorweld.backends.llvm.math.logarithm import log1p

# From here on, tanh rounds to 1 in either width.
_TANH_SATURATION = 20.0
# From here on, asinh(a) and acosh(a) round to log(2a) in either width.
_INVERSE_ASYMPTOTE = 2.0**28


def tanh(x: Reg) -> Reg:
    growth = expm1_moderate(x.fn.min(_TANH_SATURATION, abs(x)) * 2.0)
    return copysign(growth / (growth + 2.0), x)


def sinh(x: Reg) -> Reg:
    fn, a = x.fn, abs(x)
    square = a * a
    near_zero = fn.muladd(a * square, polynomial(square, SINH[x.type.bits]), a)
    half = half_exp(a)
    return copysign(fn.select(a < 1.0, near_zero, half - 0.25 / half), x)


def cosh(x: Reg) -> Reg:
    half = half_exp(abs(x))
    return half + 0.25 / half


def _log1p_or_asymptote(argument: Reg, a: Reg) -> Reg:
    """log1p(argument), or log(2a) where a is so large that `argument` may have overflowed."""
    fn = a.fn
    is_large = a > _INVERSE_ASYMPTOTE
    logarithm = log1p(fn.select(is_large, a - 1.0, argument))
    return fn.select(is_large, logarithm + float(LN2), logarithm)


def asinh(x: Reg) -> Reg:
    a = abs(x)
    square = a * a
    return copysign(_log1p_or_asymptote(a + square / (1.0 + sqrt(square + 1.0)), a), x)


def acosh(x: Reg) -> Reg:
    excess = x - 1.0
    result = _log1p_or_asymptote(excess + sqrt(x.fn.muladd(excess, excess, excess + excess)), x)
    return x.fn.select(x < 1.0, math.nan, result)


def atanh(x: Reg) -> Reg:
    a = abs(x)
    return copysign(0.5 * log1p((a + a) / (1.0 - a)), x)
