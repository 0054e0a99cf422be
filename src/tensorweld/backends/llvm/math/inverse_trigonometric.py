"""asin, acos, atan and atan2, each as the angle of a point."""

from __future__ import annotations

import math

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.coefficients import ATAN
from tensorweld.backends.llvm.math.floats import copysign, has_sign_bit, polynomial, sqrt


def _first_quadrant_angle(y: Reg, x: Reg) -> Reg:
    """The angle of a point with no negative coordinate, other than the origin."""
    fn = x.fn
    is_steep = y > x
    slope = fn.select(is_steep, x, y) / fn.select(is_steep, y, x)
    square = slope * slope
    angle = fn.muladd(slope * square, polynomial(square, ATAN[x.type.bits]), slope)
    # The diagonal is exact, and includes the point where both coordinates are infinite.
    return fn.select(y.eq(x), math.pi / 4, fn.select(is_steep, math.pi / 2 - angle, angle))


def _other_leg(x: Reg) -> Reg:
    """sqrt(1 - x^2), without cancellation near 1."""
    return sqrt(x.fn.muladd(-x, x, 1.0) if x.fn.module.has_fma else (1.0 - x) * (1.0 + x))


def atan(x: Reg) -> Reg:
    return copysign(_first_quadrant_angle(abs(x), x.fn.const(1.0, x.type)), x)


def atan2(y: Reg, x: Reg) -> Reg:
    fn = x.fn
    angle = fn.select(y.eq(0.0) & x.eq(0.0), 0.0, _first_quadrant_angle(abs(y), abs(x)))
    return copysign(fn.select(has_sign_bit(x), math.pi - angle, angle), y)


def asin(x: Reg) -> Reg:
    return copysign(_first_quadrant_angle(abs(x), _other_leg(x)), x)


def acos(x: Reg) -> Reg:
    angle = _first_quadrant_angle(_other_leg(x), abs(x))
    return x.fn.select(x < 0.0, math.pi - angle, angle)
