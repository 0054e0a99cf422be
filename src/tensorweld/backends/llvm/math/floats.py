"""The layout of IEEE floats, and the small steps that every function family shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweld.backends.llvm.builder import F32, F64, I32, I64, U32, U64, Operand, Reg, Type


@dataclass(frozen=True)
class Format:
    real: Type
    signed: Type
    unsigned: Type
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small float to an integer, and leaves that integer in the sum's low bits.

        Unlike a conversion, that is defined for NaN and infinities, and it merges into a multiply-add.
        """
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {32: Format(F32, I32, U32, 23, 127), 64: Format(F64, I64, U64, 52, 1023)}


def format_of(x: Reg) -> Format:
    """The float format that is as wide as `x`'s lanes."""
    return _FORMATS[x.type.bits]


def bits_of(x: Reg) -> Reg:
    return x.view(format_of(x).signed)


def from_bits(bits: Reg) -> Reg:
    return bits.view(format_of(bits).real)


def power_of_two(biased_exponent: Reg) -> Reg:
    """Bits of `biased_exponent` above the sign's place are ignored."""
    return from_bits(biased_exponent << format_of(biased_exponent).fraction_bits)


def is_nan(x: Reg) -> Reg:
    return x.ne(x)


def is_infinite(x: Reg) -> Reg:
    return abs(x).eq(math.inf)


def has_sign_bit(x: Reg) -> Reg:
    return bits_of(x) < 0


def copysign(magnitude: Reg, sign: Reg) -> Reg:
    return sign.fn.intrinsic("copysign", magnitude, sign)


def sqrt(x: Reg) -> Reg:
    return x.fn.intrinsic("sqrt", x)


def trunc(x: Reg) -> Reg:
    return x.fn.intrinsic("trunc", x)


def clamp(x: Reg, low: float, high: float) -> Reg:
    """NaN stays NaN."""
    return x.fn.min(high, x.fn.max(low, x))


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """Horner's rule. The constant term comes first."""
    result: Operand = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = x.fn.muladd(result, x, coefficient)
    return x.fn.coerce(result, x.type)
