"""Powers and roots. float32 goes through float64, which has precision and range to spare."""

from __future__ import annotations

import math

from tensorweld.backends.llvm.builder import F32, F64, Reg, Variable
from tensorweld.backends.llvm.math.exponential import exp, exp_of_pair
from tensorweld.backends.llvm.math.floats import clamp, copysign, format_of, is_infinite, sqrt, trunc
from tensorweld.backends.llvm.math.logarithm import log, log_as_pair
from tensorweld.backends.llvm.math.pairs import Pair, exact_product

# With an exponent this large, every base but 1 overflows or underflows.
_SATURATING_EXPONENT = 2.0**70


def _power_of_magnitude(a: Reg, y: Reg) -> Reg:
    """exp(y log a). The exponential magnifies the product's error up to 745 times, hence the extra bits."""
    if a.type.bits == 32:
        return exp(y.to(F64) * log(a.to(F64))).to(F32)
    y = clamp(y, -_SATURATING_EXPONENT, _SATURATING_EXPONENT)
    logarithm = log_as_pair(a)
    high, low = exact_product(logarithm.high, y)
    return exp_of_pair(Pair(high, a.fn.muladd(logarithm.low, y, low)))


def pow(x: Reg, y: Reg) -> Reg:
    fn, a = x.fn, abs(x)
    is_whole = trunc(y).eq(y)
    half = y * 0.5
    is_odd = is_whole & trunc(half).ne(half)
    is_one = y.eq(0.0) | x.eq(1.0) | (a.eq(1.0) & is_whole)
    magnitude = fn.select(is_one, 1.0, _power_of_magnitude(a, y))
    result = fn.select(is_odd, copysign(magnitude, x), magnitude)
    return fn.select((x < 0.0) & (x > -math.inf) & ~is_whole, math.nan, result)


def cbrt(x: Reg) -> Reg:
    fn, a = x.fn, abs(x).to(F64)
    root = exp(log(a) * (1 / 3))
    if x.type.bits == 64:
        # One Newton step removes the error that the exponential magnified.
        refined = fn.muladd(a / (root * root) - root, 1 / 3, root)
        root = fn.select((a > 0.0) & (a < math.inf), refined, a)
    return copysign(root.to(x.type.element), x)


def hypot(x: Reg, y: Reg) -> Reg:
    fn = x.fn
    if x.type.bits == 32:
        length = _unscaled_length(x.to(F64), y.to(F64)).to(F32)
    else:
        # Scaling by a power of two is exact, and keeps the larger square in range.
        larger = fn.max(abs(x), abs(y))
        scale = fn.select(larger < 2.0**-400, fn.const(2.0**600, x.type), 1.0)
        scale = fn.select(larger > 2.0**400, 2.0**-600, scale)
        length = _unscaled_length(x * scale, y * scale) / scale
    return fn.select(is_infinite(x) | is_infinite(y), math.inf, length)


def modulus(x: Reg, y: Reg) -> Reg:
    """`hypot`, rounded less carefully. Lanes whose squares leave the normal range are rare, and take that."""
    fn, limit = x.fn, 2.0 ** (format_of(x).bias - 27)
    squared = fn.muladd(x, x, y * y)
    is_extreme = ~(squared < limit) | ((squared < 1 / limit) & (x.ne(0) | y.ne(0)))
    length = Variable(sqrt(squared))
    with fn.when(is_extreme.any(), rarely=True):
        length.set(fn.select(is_extreme, hypot(x, y), length.get()))
    return length.get()


def _unscaled_length(x: Reg, y: Reg) -> Reg:
    return sqrt(x.fn.muladd(x, x, y * y))
