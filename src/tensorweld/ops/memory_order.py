"""Puts weights in the order in which a kernel wants to read them: once if they are constant, and else each run."""

from __future__ import annotations

from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.constant import Constant, Derivation, Undoing
from tensorweld.ir.graph.contracts import Contract
from tensorweld.ir.graph.nodes import REGISTRY, Node, Op, Value, sizes_in
from tensorweld.ir.graph.op import Kind
from tensorweld.ops.creation import constant
from tensorweld.ops.elementwise import astype, cast
from tensorweld.ops.views import transpose

# The operand, which fusion stores row-major instead of computing it where it is read.
dense = Op(
    name="dense",
    kind=Kind.INJECTIVE,
    contract=Contract(1),
    infer=lambda x: x,
    reference=lambda x: x,
    lower=lambda lowering, node, index: lowering.read(node.operands[0], index),
    derivative=lambda gradient, *_: gradient,
    keeps_complex=True,
    cost=1,
)

# The operand, an image. What is made of it is stored with the second axis innermost.
channels_last = Op(
    name="channels_last",
    kind=Kind.INJECTIVE,
    contract=None,
    infer=lambda x: x,
    reference=lambda x: x,
    lower=dense.lower,
    cost=0,
)


def _views_of_a_constant(value: Value) -> list[Node] | None:
    """The constant's node, and then each view that leads to the value."""
    node = value.node
    if node is None or sizes_in(tuple(node.attributes.values())):
        return None
    if node.op is constant:
        return [node]
    is_view = node.op.kind is Kind.INJECTIVE and len(node.operands) == 1
    return [*chain, node] if is_view and (chain := _views_of_a_constant(node.operands[0])) else None


def is_constant(weight: Value) -> bool:
    """Whether it can be reordered ahead of time."""
    source = weight.node.operands[0] if weight.node and weight.op is cast else weight
    return _views_of_a_constant(source) is not None


def reordered(weight: Value, order: tuple[int, ...], *, is_dense: bool = False) -> Value:
    """`transpose`, after which a constant lies in that order in memory. With `is_dense`, anything else does too."""
    if weight.node and weight.op is cast and _views_of_a_constant(weight.node.operands[0]):
        return astype(reordered(weight.node.operands[0], order), weight.dtype)
    moved = transpose(weight, order=order)
    if (chain := _views_of_a_constant(weight)) is None:
        return dense(moved) if is_dense else moved
    original: Constant = chain[0].attributes["data"]
    views = tuple((node.op.name, tuple(node.attributes.items())) for node in chain[1:])
    shape: Any = moved.shape
    return constant(data=original.derived(Reordered(original.dtype, shape, views, order)))


@dataclass(frozen=True)
class Reordered(Derivation):
    """Each of the `views`, given by its op's name and its attributes, and then a transpose."""

    views: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...]
    order: tuple[int, ...]

    def fill(self, result: Array, source: Array) -> None:
        for name, attributes in self.views:
            reference = REGISTRY[name].reference
            assert reference is not None
            source = reference(source, **dict(attributes))
        result[...] = source.transpose(self.order)

    def undoing(self, source: Constant) -> Undoing | None:
        return None if self.views else methodcaller("transpose", np.argsort(self.order))
