"""Python's arithmetic between int64 and float64, which never rounds an operand."""

from __future__ import annotations

from tensorweld.ir.dtypes import float64, int64, uint64
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise.binary_floats import exponent_of, power_of_two, product_error
from tensorweld.library.elementwise.extremes import clip
from tensorweld.ops.arithmetic import copysign, floor, maximum, minimum, rint, truncating_divide
from tensorweld.ops.creation import number
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import equal, left_shift, not_equal

MOST_EXACT_DECIMALS = 22  # Higher powers of ten are not floats.
_DIGIT_BITS = 28


def excess_over_float(whole: Value, x: Value) -> Value:
    """A float that compares with 0 as the integer does with `x`."""
    rounded = astype(whole, float64)
    is_tie = equal(rounded, x)
    lost = astype(whole - astype(select(is_tie & (x < 2.0**63), x, 0), int64), float64)
    return select(is_tie, select(x < 2.0**63, lost, -1), rounded - x)


def true_quotient(a: Value, b: Value) -> Value:
    """The float that is nearest to `a / b`, where `b` is not 0.

    It is a long division with two digits of 28 bits. Floats estimate each digit, and wrapping integers find the
    remainder, which is exact since it is small.
    """
    dividend, divisor = abs(a), abs(b)  # The least int64 wraps to itself, which is right as a uint64.

    def as_float(magnitude: Value) -> Value:
        return astype(astype(magnitude, uint64), float64)

    def digit(estimate: Value, shift: Value) -> Value:
        return astype(rint(estimate * power_of_two(shift)), int64)

    estimate = as_float(dividend) / as_float(divisor)
    exponent = exponent_of(estimate)
    first_shift = maximum(_DIGIT_BITS - exponent, 0)
    whole = astype(truncating_divide(astype(dividend, uint64), astype(divisor, uint64)), int64)
    first = select(first_shift > 0, digit(minimum(estimate, 2.0**_DIGIT_BITS), first_shift), whole)
    rest = left_shift(dividend, first_shift) - first * divisor
    second_shift = clip(2 * _DIGIT_BITS - exponent - first_shift, 0, _DIGIT_BITS)
    second = digit(astype(rest, float64) / as_float(divisor), second_shift)
    rest = left_shift(rest, second_shift) - second * divisor
    floored = left_shift(first, second_shift) + second - astype(rest < 0, int64)
    # The last bit lies below those that a float keeps, and says that the quotient is no tie.
    magnitude = as_float(floored | astype(not_equal(rest, 0), int64)) * power_of_two(-(first_shift + second_shift))
    return select((a < 0) ^ (b < 0), -magnitude, magnitude)


def rounded_decimal(x: Value, decimals: int) -> Value:
    """Rounds `x` itself to decimals. `np.round` rounds a product instead, which may be a false tie."""
    scale = number(10 ** abs(decimals), float64)
    scaled = x * scale if decimals >= 0 else x / scale
    lost = product_error(x, scale) if decimals >= 0 else x - scaled * scale - product_error(scaled, scale)
    is_false_tie = equal(scaled - floor(scaled), 0.5) & not_equal(lost, 0)
    whole = copysign(select(is_false_tie, floor(scaled) + astype(lost > 0, float64), rint(scaled)), x)
    return select(abs(scaled) < 2.0**53, whole / scale if decimals >= 0 else whole * scale, x)
