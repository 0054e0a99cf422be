"""Floats as a fraction and a power of two. Every function here is exact."""

from __future__ import annotations

from tensorweld.ir.dtypes import float64, int64, uint64
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise.extremes import clip
from tensorweld.ops.arithmetic import copysign, trunc
from tensorweld.ops.bits import float_bits, float_from_bits
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import equal, isfinite, isinf, left_shift, right_shift
from tensorweld.ops.markers import stop_gradient

_FRACTION_BITS = 52
_EXPONENT_BIAS = 1022  # Of a fraction from 1/2 to 1.
_BEYOND_ANY_EXPONENT = 1100


def power_of_two(exponent: Value) -> Value:
    """A float64, from an int64 that leaves it a normal number."""
    return float_from_bits(left_shift(astype(exponent + (_EXPONENT_BIAS + 1), uint64), _FRACTION_BITS))


def _scaled(x: Value, exponent: Value) -> Value:
    """In two steps, since the power itself may be out of range."""
    half = right_shift(exponent, 1)
    return x * power_of_two(half) * power_of_two(exponent - half)


def exponent_of(x: Value) -> Value:
    """The int64 that `frexp` gives for a float64."""
    is_subnormal = abs(x) < 2.0**-_EXPONENT_BIAS
    bits = float_bits(abs(select(is_subnormal, x * 2.0**64, x)))
    biased = astype(right_shift(bits, _FRACTION_BITS), int64)
    return select(equal(x, 0) | ~isfinite(x), 0, select(is_subnormal, biased - 64, biased) - _EXPONENT_BIAS)


def frexp(x: Value) -> tuple[Value, Value]:
    wide = astype(x, float64)
    exponent = exponent_of(wide)
    return astype(_scaled(wide, -exponent), x.dtype), exponent


def ldexp(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, for an int64 exponent, rounded once."""
    fraction, own = frexp(astype(x, float64))
    total = own + clip(exponent, -4 * _BEYOND_ANY_EXPONENT, 4 * _BEYOND_ANY_EXPONENT)
    return astype(_scaled(fraction, clip(total, -_BEYOND_ANY_EXPONENT, _BEYOND_ANY_EXPONENT)), x.dtype)


def modf(x: Value) -> tuple[Value, Value]:
    """The fractional and the whole part, both with the sign of `x`."""
    whole, sign = trunc(x), stop_gradient(copysign(1, x))
    return select(isinf(x), 0, x * sign - whole * sign) * sign, whole


def _halves(x: Value) -> tuple[Value, Value]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def product_error(a: Value, b: Value) -> Value:
    """What rounding takes from the float64 `a * b`, by Dekker's method. Nothing may overflow or underflow."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
