"""Complex values as pairs of real ones, which is all that kernels ever see of them."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorweld.ir.graph import Value
from tensorweld.ir.op import Op


class Parts(NamedTuple):
    real: Value
    imag: Value


def each_part(op: Op, *operands: Value | Parts, **attributes: Any) -> Parts:
    """The `on_parts` of an op that only moves or adds elements."""
    halves = ([item[half] if isinstance(item, Parts) else item for item in operands] for half in (0, 1))
    return Parts(*(half[0].builder.emit(op, half, **attributes) for half in halves))
