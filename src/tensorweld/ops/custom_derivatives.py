"""Identities that tell differentiation to do something else than follow the nodes behind their operands.

Their regions are *dormant*: only a derivative runs them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.ir.graph.contracts import NATURAL, Contract, Needs
from tensorweld.ir.graph.nodes import Op
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.types import TensorType


def _annotation(name: str) -> Op:
    def needs(*operands: TensorType, outputs: int, **_: Any) -> Needs:
        yield 0 < outputs <= len(operands), "an operand for each result"

    def first_operands(*operands: Any, outputs: int, **_: Any) -> Sequence[Any]:
        return operands[:outputs]

    contract = Contract(1, {"outputs": NATURAL}, needs, is_variadic=True, regions=1)
    return Op(name=name, kind=Kind.COMPOSITE, contract=contract, infer=first_operands, decompose=first_operands)


# Gives its first `outputs` operands. Its region is their pullback: from their cotangents to a gradient for each of the
# next operands. Any further operands are what the outputs read besides, and must not need a gradient.
custom_vjp = _annotation("custom_vjp")

# Gives its operands. Its region computes them again, so that a derivative keeps nothing from the first time.
checkpoint = _annotation("checkpoint")

ANNOTATIONS = custom_vjp, checkpoint
