"""Multiplying and shifting by operands that are often absent or 1."""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.elementwise import astype
from tensorweld.ops.views import broadcast_to


def scaled(x: Value, factor: Value | float | None) -> Value:
    known = uniform_value(factor) if isinstance(factor, Value) else factor
    return x if factor is None or known == 1 else x * factor


def affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    """`x * weight + bias`, with the dtype and shape of `x`."""
    if weight is not None:
        x *= broadcast_to(astype(weight, x.dtype), x.shape)
    if bias is not None:
        x += broadcast_to(astype(bias, x.dtype), x.shape)
    return x
