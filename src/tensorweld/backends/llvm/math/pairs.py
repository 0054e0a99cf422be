"""Arithmetic on unevaluated sums of two float64 values, for steps that need more than 53 bits."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.constants import pieces
from tensorweld.backends.llvm.math.floats import bits_of, from_bits


class Pair(NamedTuple):
    high: Reg
    low: Reg


def exact_sum(larger: Reg, smaller: Reg) -> Pair:
    """Exact if `larger` is zero or has at least the exponent of `smaller`."""
    high = larger + smaller
    return Pair(high, smaller - (high - larger))


def halves(x: Reg) -> Pair:
    """The first 26 significant bits and the other 27."""
    high = from_bits(bits_of(x) & -(1 << 27))
    return Pair(high, x - high)


def exact_product(left: Reg, right: Reg) -> Pair:
    """Exact with a fused multiply-add, and good to about 100 bits without."""
    high = left * right
    if left.fn.module.has_fma:
        return Pair(high, left.fn.muladd(left, right, -high))
    first, second = halves(left), halves(right)
    low = first.high * second.high - high + first.high * second.low + first.low * second.high
    return Pair(high, low + first.low * second.low)


def times_constant(pair: Pair, constant: Fraction) -> Pair:
    fn = pair.high.fn
    constant_high, constant_low = pieces(constant, 53, 53)
    high, low = exact_product(pair.high, fn.const(constant_high, pair.high.type))
    return Pair(high, fn.muladd(pair.low, constant_high, fn.muladd(pair.high, constant_low, low)))
