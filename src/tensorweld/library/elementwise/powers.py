"""Powers, with the short cuts and integer rules that frameworks have."""

from __future__ import annotations

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import not_equal
from tensorweld.ops.transcendental import power, sqrt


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


def truncated_power(base: Value, exponent: Value) -> Value:
    """For integers. A negative power is a fraction, which is truncated to 0 unless the base is 1 or -1."""
    whole = power(base, select(exponent < 0, exponent & 1, exponent))
    return select((exponent < 0) & not_equal(abs(base), 1), 0, whole)
