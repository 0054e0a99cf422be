"""Elementwise functions that are short formulas over other ops."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.arithmetic import copysign, imag, make_complex, real, rint, trunc, truncating_divide
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import isnan, not_equal
from tensorweld.ops.transcendental import power, sqrt
from tensorweld.ops.views import concat, conform, expand_dims, narrow, squeeze


def on_each_part(x: Value, change: Callable[[Value], Value]) -> Value:
    if is_a(x.dtype, Category.COMPLEX):
        return make_complex(change(real(x)), change(imag(x)))
    return change(x)


def squared_magnitude(x: Value) -> Value:
    if not is_a(x.dtype, Category.COMPLEX):
        return x * x
    return squared_magnitude(real(x)) + squared_magnitude(imag(x))


def quick_power(base: Value, exponent: Value) -> Value:
    """With the short cuts that NumPy takes too, which differ from `pow` in rounding and at -inf."""
    known = uniform_value(exponent) if exponent.rank == 0 else None
    if known == 2:
        return base * base
    if known == 1:
        return base
    if known == 0.5 and is_a(base.dtype, Category.INEXACT):
        return sqrt(base)
    if known == -1 and is_a(base.dtype, Category.INEXACT):
        return 1 / base
    return power(base, exponent)


def round_to_decimals(x: Value, decimals: int) -> Value:
    """For floats and complex numbers. Halves go to even."""

    def rounded(part: Value) -> Value:
        if decimals > 0:
            return rint(part * 10.0**decimals) / 10.0**decimals
        return rint(part / 10.0**-decimals) * 10.0**-decimals

    return on_each_part(x, rounded) if decimals else rint(x)


def round_half_away(x: Value) -> Value:
    """As C's `round`. Adding a half first would round up the float that is just below it."""
    whole = trunc(x)
    return select(abs(x - whole) >= 0.5, whole + copysign(1, x), whole)


def c_quotient(x: Value, y: Value) -> Value:
    """As C's `/`, which rounds integers towards zero."""
    return truncating_divide(x, y) if is_a(x.dtype, Category.INTEGER) else x / y


def truncated_quotient(x: Value, y: Value) -> Value:
    return truncating_divide(x, y) if is_a(x.dtype, Category.INTEGER) else trunc(x / y)


def truncated_power(base: Value, exponent: Value) -> Value:
    """For integers. A negative power is a fraction, which is truncated to 0 unless the base is 1 or -1."""
    whole = power(base, select(exponent < 0, exponent & 1, exponent))
    return select((exponent < 0) & not_equal(abs(base), 1), 0, whole)


def passing_over_nan(extreme: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: select(isnan(y), x, select(isnan(x), y, extreme(x, y)))


def as_pairs(z: Value) -> Value:
    """The real and the imaginary part, along a new last axis."""
    return concat(*(expand_dims(part(z), [-1]) for part in (real, imag)), axis=-1)


def from_pairs(x: Value) -> Value:
    pairs = conform(x, (*x.shape[:-1], 2), "expected a last axis of size 2, got shape ", x.shape)
    return squeeze(make_complex(*(narrow(pairs, x.rank - 1, half, 1) for half in (0, 1))), [-1])
