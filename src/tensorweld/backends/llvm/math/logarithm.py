"""Logarithms. Each writes x = 2^n (1 + f) with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math
from fractions import Fraction

from tensorweld.backends.llvm.builder import F32, F64, I32, Reg
from tensorweld.backends.llvm.math.coefficients import LOG1P, LOG_RATIO, LOG_RATIO_TAIL
from tensorweld.backends.llvm.math.constants import LN2, LN10
from tensorweld.backends.llvm.math.exponential import LN2_PIECES
from tensorweld.backends.llvm.math.floats import bits_of, format_of, from_bits, polynomial
from tensorweld.backends.llvm.math.pairs import Pair, exact_product, exact_sum, times_constant


def _decompose(x: Reg) -> tuple[Reg, Reg]:
    """n and f, both exact, for a positive finite x."""
    fn, format = x.fn, format_of(x)
    is_subnormal = x < format.smallest_normal
    bits = bits_of(fn.select(is_subnormal, x * 2.0**format.fraction_bits, x))
    # Counting from sqrt(1/2) makes the exponent step up at sqrt(2) instead of at 2.
    origin = bits_of(fn.const(math.sqrt(0.5), x.type))
    offset = bits - origin
    mantissa = from_bits((offset & ((1 << format.fraction_bits) - 1)) + origin)
    # Through 32 bits, because most targets cannot convert vectors of 64-bit integers.
    n = (offset >> format.fraction_bits).to(I32).to(format.real)
    return fn.select(is_subnormal, n - format.fraction_bits, n), mantissa - 1.0


def _log1p_near_zero(f: Reg) -> Reg:
    fn = f.fn
    if f.type.bits == 32:
        return fn.muladd(f * f, polynomial(f, LOG1P[32]), f)
    # 1 + f = (1 + s) / (1 - s), whose logarithm is odd in s and so needs a third of the terms.
    # Writing its first term 2s as f - sf keeps the division's rounding out of the leading bits.
    s = f / (f + 2.0)
    square = s * s
    return fn.muladd(s, fn.muladd(square, polynomial(square, LOG_RATIO[64]), -f), f)


def _with_special_cases(result: Reg, x: Reg) -> Reg:
    """Corrects any logarithm of x where x is not positive and finite."""
    fn = x.fn
    not_positive = fn.select(x.eq(0.0), fn.const(-math.inf, x.type), math.nan)
    return fn.select(x > 0.0, fn.select(x < math.inf, result, x), not_positive)


def log(x: Reg) -> Reg:
    n, f = _decompose(x)
    return _with_special_cases(x.fn.muladd(n, float(LN2), _log1p_near_zero(f)), x)


def log2(x: Reg) -> Reg:
    n, f = _decompose(x)
    return _with_special_cases(x.fn.muladd(_log1p_near_zero(f), float(1 / LN2), n), x)


def log10(x: Reg) -> Reg:
    """Uses extra precision, so that powers of ten give whole numbers."""
    if x.type.bits == 32:
        return (log(x.to(F64)) * float(1 / LN10)).to(F32)
    high, low = times_constant(log_as_pair(x), 1 / LN10)
    return _with_special_cases(high + low, x)


def log1p(x: Reg) -> Reg:
    fn = x.fn
    rounded = x + 1.0
    n, f = _decompose(rounded)
    correction = (x - (rounded - 1.0)) / rounded
    result = fn.muladd(n, float(LN2), _log1p_near_zero(f) + correction)
    return fn.select(rounded.eq(1.0), x, _with_special_cases(result, rounded))


def log_as_pair(x: Reg) -> Pair:
    """log(x) to about 64 bits. Where x is not positive and finite, only the high part has a meaning."""
    fn = x.fn
    n, f = _decompose(x)

    denominator = exact_sum(fn.const(2.0, x.type), f)
    reciprocal = 1.0 / denominator.high
    s = f * reciprocal
    product = exact_product(s, denominator.high)
    s_low = fn.muladd(-s, denominator.low, f - product.high - product.low) * reciprocal

    square = exact_product(s, s)
    cube = exact_product(square.high, s)
    cubic_term = times_constant(Pair(cube.high, fn.muladd(square.low, s, cube.low)), Fraction(2, 3))
    higher_terms = cube.high * square.high * polynomial(square.high, LOG_RATIO_TAIL[64])
    # The series is evaluated at s, and its slope 2 / (1 - s^2) accounts for the rest of the quotient.
    small_terms = fn.muladd(s_low, polynomial(square.high, (2.0, 2.0, 2.0)), cubic_term.low)

    ln2_high, ln2_low = LN2_PIECES[64]
    series = exact_sum(s + s, cubic_term.high)
    total = exact_sum(n * ln2_high, series.high)
    high, low = exact_sum(total.high, fn.muladd(n, ln2_low, total.low + series.low + small_terms) + higher_terms)
    return Pair(_with_special_cases(high, x), low)
