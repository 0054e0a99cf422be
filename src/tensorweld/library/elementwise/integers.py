"""Functions of integers that take several steps."""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.logic import right_shift


def count_of_ones(x: Value) -> Value:
    """Among the bits of a uint64. Neighbouring fields are added, until each byte holds its own count."""
    x -= right_shift(x, 1) & 0x5555555555555555
    x = (x & 0x3333333333333333) + (right_shift(x, 2) & 0x3333333333333333)
    x = (x + right_shift(x, 4)) & 0x0F0F0F0F0F0F0F0F
    return right_shift(x * 0x0101010101010101, 56)
