"""Ways to round a number or a quotient."""

from __future__ import annotations

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise.complex_parts import on_each_part
from tensorweld.ops.arithmetic import copysign, rint, trunc, truncating_divide
from tensorweld.ops.elementwise import select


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
