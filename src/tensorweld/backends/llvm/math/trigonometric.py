"""sin, cos and tan, from the sine and cosine of a reduced angle."""

from __future__ import annotations

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.angle_reduction import reduce_angle
from tensorweld.backends.llvm.math.coefficients import COS, SIN
from tensorweld.backends.llvm.math.floats import bits_of, from_bits, polynomial


def sin_and_cos_near_zero(r: Reg) -> tuple[Reg, Reg]:
    square, width = r * r, r.type.bits
    # A product with r, unlike a sum, keeps the sign of zero.
    return r * polynomial(square, (1.0, *SIN[width])), polynomial(square, (1.0, *COS[width]))


def _sin_in_quadrant(r: Reg, quadrant: Reg) -> Reg:
    sine, cosine = sin_and_cos_near_zero(r)
    value = r.fn.select((quadrant & 1).eq(0), sine, cosine)
    sign_bit = (quadrant & 2) << (r.type.bits - 2)
    return from_bits(bits_of(value) ^ sign_bit)


def sin(x: Reg) -> Reg:
    return _sin_in_quadrant(*reduce_angle(x))


def cos(x: Reg) -> Reg:
    r, quadrant = reduce_angle(x)
    return _sin_in_quadrant(r, quadrant + 1)


def tan(x: Reg) -> Reg:
    r, quadrant = reduce_angle(x)
    sine, cosine = sin_and_cos_near_zero(r)
    is_even = (quadrant & 1).eq(0)
    return x.fn.select(is_even, sine, -cosine) / x.fn.select(is_even, cosine, sine)
