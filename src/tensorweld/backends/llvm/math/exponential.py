"""Exponentials. Each writes x = n ln 2 + r with |r| <= ln(2) / 2, and returns 2^n times a polynomial in r."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.coefficients import EXP_SHORT, EXPM1
from tensorweld.backends.llvm.math.constants import LN2, pieces
from tensorweld.backends.llvm.math.floats import bits_of, clamp, format_of, polynomial, power_of_two
from tensorweld.backends.llvm.math.pairs import Pair, exact_sum

# These leave room for every n in the first piece, so that n times it is exact.
LN2_PIECES = {32: pieces(LN2, 15, 24), 64: pieces(LN2, 41, 53)}
# Beyond these, exp(x) is 0 and exp(x) / 2 overflows.
_SATURATION = {32: (-104.5, 90.0), 64: (-746.0, 711.0)}


class _Rounded(NamedTuple):
    n: Reg
    biased: Reg  # An integer whose low bits hold n plus a bias.


def _round_product(x: Reg, factor: float, bias: int) -> _Rounded:
    rounder = format_of(x).rounder + bias
    shifted = x.fn.muladd(x, factor, rounder)
    return _Rounded(shifted - rounder, bits_of(shifted))


def _remainder(x: Reg, n: Reg, *, rough: bool = False) -> Reg:
    """x - n ln 2. `rough` saves an instruction, for an error that grows to 4 ULP of exp(x) at n = 126."""
    fn = x.fn
    if rough and fn.module.has_fma and x.type.bits == 32:
        return fn.muladd(n, -float(LN2), x)
    high, low = LN2_PIECES[x.type.bits]
    return fn.muladd(n, -low, fn.muladd(n, -high, x))


def _scale(value: Reg, twice_biased: Reg) -> Reg:
    """value * 2^n by two factors, as 2^n itself may be out of range. Only the second product rounds."""
    half = twice_biased >> 1
    return value * power_of_two(half) * power_of_two(twice_biased - half)


def _exp_near_zero(r: Reg) -> Reg:
    return polynomial(r, (1.0, 1.0, *EXPM1[r.type.bits]))


def _expm1_near_zero(r: Reg) -> Reg:
    return r.fn.muladd(r * r, polynomial(r, EXPM1[r.type.bits]), r)


def _scaled_exp(x: Reg, exponent: int) -> Reg:
    x = clamp(x, *_SATURATION[x.type.bits])
    n, twice_biased = _round_product(x, float(1 / LN2), 2 * format_of(x).bias + exponent)
    return _scale(_exp_near_zero(_remainder(x, n)), twice_biased)


def exp(x: Reg) -> Reg:
    return _scaled_exp(x, 0)


def half_exp(x: Reg) -> Reg:
    """exp(x) / 2, also where exp(x) overflows."""
    return _scaled_exp(x, -1)


def exp2(x: Reg) -> Reg:
    format = format_of(x)
    limit = format.bias + format.fraction_bits + 2
    x = clamp(x, -limit, limit)
    n, twice_biased = _round_product(x, 1.0, 2 * format.bias)
    return _scale(_exp_near_zero((x - n) * float(LN2)), twice_biased)


def _short_exp(x: Reg, exponent: int) -> Reg:
    """exp(x) * 2^exponent for x <= 0 or NaN. Results below the smallest normal number may be 0."""
    bias = format_of(x).bias + exponent
    # At the limit n is -bias, and a zero exponent field makes 2^n exactly 0.
    x = x.fn.max(-bias * float(LN2), x)
    n, biased = _round_product(x, float(1 / LN2), bias)
    return polynomial(_remainder(x, n, rough=True), (1.0, *EXP_SHORT[x.type.bits])) * power_of_two(biased)


def exp_nonpositive(x: Reg) -> Reg:
    return _short_exp(x, 0)


def softmax_weight(x: Reg) -> Reg:
    return _short_exp(x, format_of(x).fraction_bits)


def expm1_moderate(x: Reg) -> Reg:
    """expm1(x) for |x| < 80, except for the sign of zero.

    The error grows with x, which does not matter to callers that saturate.
    """
    n, biased = _round_product(x, float(1 / LN2), format_of(x).bias)
    scale = power_of_two(biased)
    return x.fn.muladd(_expm1_near_zero(_remainder(x, n, rough=True)), scale, scale - 1.0)


def expm1(x: Reg) -> Reg:
    fn, format = x.fn, format_of(x)
    bounded = clamp(x, -40.0, (format.bias + 1.25) * float(LN2))
    # Half the result comes first, because 2^n can overflow where the result does not.
    n, biased = _round_product(bounded, float(1 / LN2), format.bias - 1)
    half_scale = power_of_two(biased)
    half = fn.muladd(_expm1_near_zero(_remainder(bounded, n)), half_scale, half_scale - 0.5)
    return fn.select(abs(x) < math.ldexp(0.25, -format.fraction_bits), x, half + half)


def exp_of_pair(x: Pair) -> Reg:
    """The error before the last rounding is well under half a ULP, so representable results are exact."""
    fn = x.high.fn
    bounded = clamp(x.high, *_SATURATION[64])
    low = fn.select(bounded.eq(x.high), x.low, 0.0)
    n, twice_biased = _round_product(bounded, float(1 / LN2), 2 * format_of(bounded).bias)
    ln2_high, ln2_low = LN2_PIECES[64]
    r = exact_sum(fn.muladd(n, -ln2_high, bounded), fn.muladd(n, -ln2_low, low))
    linear = exact_sum(fn.const(1.0, bounded.type), r.high)
    small_terms = fn.muladd(r.low, linear.high, linear.low)
    rest = fn.muladd(r.high * r.high, polynomial(r.high, EXPM1[64]), small_terms)
    return _scale(linear.high + rest, twice_biased)
