"""Complex values as pairs of real ones, which is all that kernels ever see of them."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Op, Value


class Parts(NamedTuple):
    real: Value
    imag: Value


def each_part(op: Op, *operands: Value | Parts, **attributes: Any) -> Parts:
    """The `on_parts` of an op that only moves or adds elements."""
    halves = ([item[half] if isinstance(item, Parts) else item for item in operands] for half in (0, 1))
    return Parts(*(current_builder().emit(op, half, **attributes) for half in halves))
