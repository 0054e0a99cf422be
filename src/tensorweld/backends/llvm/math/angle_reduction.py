"""Writes an angle as n pi/2 + r with |r| about pi/4 at most, keeping r accurate however much cancels."""

from __future__ import annotations

import itertools
import math

from tensorweld.backends.llvm.builder import F64, I64, U64, Reg, Type
from tensorweld.backends.llvm.math.constants import PI, pieces
from tensorweld.backends.llvm.math.floats import bits_of, format_of, from_bits, has_sign_bit
from tensorweld.backends.llvm.math.pairs import Pair, exact_sum, times_constant
from tensorweld.backends.llvm.math.slow_path import update_rare_lanes

_I128, _U128 = Type("int", 128), Type("uint", 128)

# By float width and FMA: the angle at which subtracting pieces of pi/2 stops being accurate, the width in
# which to subtract, and the pieces. Without FMA, n times each piece but the last must be exact.
_SUBTRACTIONS = {
    (32, True): (2.0**18, 32, pieces(PI / 2, 24, 24, 24)),
    (32, False): (2.0**18, 64, pieces(PI / 2, 35, 53)),
    (64, True): (2.0**32, 64, pieces(PI / 2, 53, 53, 53)),
    (64, False): (2.0**20, 64, pieces(PI / 2, 33, 33, 33, 53)),
}

# The binary expansion of 2/pi. Its leading zeros let small angles read a window that starts before the point.
_WORDS_BEFORE_POINT, _WORDS_AFTER_POINT = 1, 19
_TWO_OVER_PI = math.floor(2 / PI * 2 ** (64 * _WORDS_AFTER_POINT))
_TWO_OVER_PI_WORDS = [
    (_TWO_OVER_PI >> 64 * word) % 2**64 for word in reversed(range(_WORDS_BEFORE_POINT + _WORDS_AFTER_POINT))
]


def reduce_angle(x: Reg) -> tuple[Reg, Reg]:
    """r, and an integer whose two low bits are those of n. r is NaN if x is not finite."""
    fn, format = x.fn, format_of(x)
    limit, width, half_pi = _SUBTRACTIONS[x.type.bits, fn.module.has_fma]
    shifted = fn.muladd(x, float(2 / PI), format.rounder)
    n, r = (value.to(Type("float", width)) for value in (shifted - format.rounder, x))
    for piece in half_pi:
        r = fn.muladd(n, -piece, r)
    is_huge = abs(x) >= limit
    _, r, shifted = update_rare_lanes("reduce_angle", is_huge, [x, r.to(format.real), shifted], _reduce_huge)
    return r, bits_of(shifted)


def _reduce_huge(x: Reg, *_: Reg) -> list[Reg]:
    """Payne and Hanek's method: multiplies by 2/pi in fixed point, modulo 4."""
    fn, format = x.fn, format_of(x)
    quarter_turns = _quarter_turns(abs(x).to(F64))
    quarter_turns = fn.select(has_sign_bit(x), -quarter_turns, quarter_turns)
    n = (quarter_turns + (1 << 125)) >> 126
    # Read as signed, the fraction is the distance to the nearest whole number. Each third converts exactly.
    fraction = (quarter_turns << 2).to(_I128)
    top = (fraction >> 86).to(I64).to(F64) * 2.0**-42
    middle, bottom = (((fraction >> place).to(I64) & (2**43 - 1)).to(F64) * 2.0 ** (place - 128) for place in (43, 0))
    leading = exact_sum(top, middle)
    high, low = times_constant(Pair(leading.high, leading.low + bottom), PI / 2)
    r = fn.select(abs(x) < math.inf, (high + low).to(format.real), math.nan)
    return [x, r, from_bits(n.to(format.unsigned))]


def _quarter_turns(a: Reg) -> Reg:
    """a * 2/pi modulo 4, with 126 bits after the point, for a float64 a >= 1."""
    fn, bits = a.fn, a.view(U64)
    mantissa = (bits & (2**52 - 1) | 2**52).to(_U128)
    # a = mantissa * 2^exponent, so bits of 2/pi worth 2^(2 - exponent) or more add only multiples of 4.
    exponent = (bits >> 52) - (1023 + 52)
    first_bit = exponent - 2 + 64 * _WORDS_BEFORE_POINT
    table = fn.address(fn.module.table("tensorweld.two_over_pi", U64, _TWO_OVER_PI_WORDS))
    words = [fn.load(U64, table.offset((first_bit >> 6) + word, U64)) for word in range(4)]
    top, middle, bottom = (
        fn.intrinsic("fshl", word, following, first_bit).to(_U128) * mantissa
        for word, following in itertools.pairwise(words)
    )
    return (top << 64) + middle + (bottom >> 64)
