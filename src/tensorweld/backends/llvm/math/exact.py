"""fmod and nextafter, whose results involve no rounding."""

from __future__ import annotations

import math

from tensorweld.backends.llvm.builder import F64, I64, U64, Reg, Variable
from tensorweld.backends.llvm.math.floats import (
    bits_of,
    copysign,
    format_of,
    from_bits,
    is_nan,
    power_of_two,
    trunc,
)
from tensorweld.backends.llvm.math.pairs import halves
from tensorweld.backends.llvm.math.slow_path import update_rare_lanes

# How far a 53-bit remainder can move left in a 64-bit word.
_SPARE_BITS = 11


def fmod(x: Reg, y: Reg) -> Reg:
    fn, a, b = x.fn, abs(x), abs(y)
    remainder, is_inexact = _short_remainder(a, b)
    is_long = is_inexact & (a < math.inf) & (b > 0.0)
    remainder, _, _ = update_rare_lanes("fmod", is_long, [remainder, a, b], _long_remainder)
    return copysign(fn.select(a < b, a, remainder), x)


def _short_remainder(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """The remainder by one division, and whether the quotient is too large for that to be exact."""
    fn, format = a.fn, format_of(a)
    if fn.module.has_fma:
        quotient = trunc(a / b)
        remainder = fn.muladd(-quotient, b, a)
        quotient_bits = format.fraction_bits + 1
    else:
        a, b = a.to(F64), b.to(F64)
        quotient = trunc(a / b)
        high, low = halves(b)
        remainder = a - quotient * high - quotient * low
        quotient_bits = 26
    # The division may have rounded up to the next whole number.
    remainder = fn.select(remainder < 0.0, remainder + b, remainder)
    return remainder.to(format.real), quotient >= 2.0**quotient_bits


def _mantissa_and_exponent(a: Reg) -> tuple[Reg, Reg]:
    """Integers with a = mantissa * 2^(exponent - 1075), subnormal numbers included."""
    bits = a.to(F64).view(U64)
    exponent = a.fn.max(bits >> 52, 1)
    return bits - ((exponent - 1) << 52), exponent


def _long_remainder(_: Reg, a: Reg, b: Reg) -> list[Reg]:
    """Long division of the mantissas, for finite a > b > 0."""
    fn = a.fn
    dividend, a_exponent = _mantissa_and_exponent(a)
    divisor, b_exponent = _mantissa_and_exponent(b)
    remainder, places = Variable(dividend % divisor), Variable(a_exponent - b_exponent)
    with fn.repeat(lambda: places.get() > 0):
        step = fn.min(places.get(), _SPARE_BITS)
        remainder.set((remainder.get() << step) % divisor)
        places.set(places.get() - step)
    result = remainder.get().to(I64).to(F64) * 2.0**-52 * power_of_two(b_exponent)
    return [result.to(a.type), a, b]


def nextafter(x: Reg, y: Reg) -> Reg:
    fn, bits = x.fn, bits_of(x)
    moves_toward_zero = (x < y) ^ (x > 0.0)
    neighbour = from_bits(fn.select(moves_toward_zero, bits - 1, bits + 1))
    smallest = from_bits(fn.const(1, bits.type))
    result = fn.select(x.eq(0.0), copysign(smallest, y), neighbour)
    return fn.select(is_nan(x) | is_nan(y), math.nan, fn.select(x.eq(y), y, result))
