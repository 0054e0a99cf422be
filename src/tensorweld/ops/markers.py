"""Identities that mean something to differentiation, and vanish before fusion."""

from __future__ import annotations

from typing import Any

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import NATURAL, Contract
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind


def _marker(name: str, **rest: Any) -> Op:
    def identity(x: Any, **_: Any) -> Any:
        return x

    return Op(name=name, kind=Kind.COMPOSITE, infer=identity, reference=identity, decompose=identity, **rest)


def _build_watch(op: Op, x: Value) -> Value:
    """The number is one that no visible node has, or the builder would hand back that node's result."""
    taken = [node.attributes["number"] for node in current_builder().nodes if node.op is op]
    return current_builder().emit(op, [x], number=max(taken, default=-1) + 1)


# A value of its own, so that a derivative with respect to it leaves out every other use of the operand.
watch = _marker(
    "watch",
    contract=Contract(1, {"number": NATURAL}),
    build=_build_watch,
    derivative=lambda gradient, *_, number: gradient,
)
stop_gradient = _marker("stop_gradient", contract=Contract(1), derivative=lambda *_: None)
