"""Mathematical constants as exact fractions, from which the algorithms cut the pieces that they need."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache


def _inverse_tangent(denominator: int, bits: int, *, hyperbolic: bool = False) -> Fraction:
    """atan or atanh of `1 / denominator`, by its Taylor series in fixed point."""
    power, total, index = (1 << bits) // denominator, 0, 0
    while power:
        term = power // (2 * index + 1)
        total += term if hyperbolic or index % 2 == 0 else -term
        power //= denominator**2
        index += 1
    return Fraction(total, 1 << bits)


# Reducing the largest float64 angle takes about 1,200 bits of pi.
PI = 16 * _inverse_tangent(5, 1400) - 4 * _inverse_tangent(239, 1400)
LN2 = 2 * _inverse_tangent(3, 160, hyperbolic=True)
LN10 = 3 * LN2 + 2 * _inverse_tangent(9, 160, hyperbolic=True)


@cache
def pieces(constant: Fraction, *widths: int) -> tuple[float, ...]:
    """Positive floats with `widths` significant bits that add up to nearly `constant`, largest first.

    A narrow piece times a small integer is exact, even without a fused multiply-add.
    """
    result = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(constant)[1] - width)
        piece = constant // unit * unit
        result.append(float(piece))
        constant -= piece
    return tuple(result)
