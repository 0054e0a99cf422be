"""Puts weights in the order in which a kernel wants to read them: once if they are constant, and else each run."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.contracts import Contract
from tensorweld.ir.graph.evaluation import evaluate_node
from tensorweld.ir.graph.nodes import Node, Op, Value, sizes_in
from tensorweld.ir.graph.op import Kind
from tensorweld.ops.creation import constant
from tensorweld.ops.elementwise import astype, cast
from tensorweld.ops.parts import each_part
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
    on_parts=each_part,
    cost=1,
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


def rearranged(weight: Value, order: tuple[int, ...], *, is_dense: bool = False) -> Value:
    """`transpose`, after which a constant lies in that order in memory. With `is_dense`, anything else does too."""
    if weight.node and weight.op is cast and _views_of_a_constant(weight.node.operands[0]):
        return astype(rearranged(weight.node.operands[0], order), weight.dtype)
    moved = transpose(weight, order=order)
    if (chain := _views_of_a_constant(weight)) is None:
        return dense(moved) if is_dense else moved
    original: Constant = chain[0].attributes["data"]
    key = (order, *((node.op, *node.attributes.items()) for node in chain[1:]))
    if key not in original.layouts:
        array: Array = original.array
        for node in chain[1:]:
            (array,) = evaluate_node(node, [array], node.attributes)
        original.layouts[key] = copy = Constant(np.ascontiguousarray(array.transpose(order)))
        if len(chain) == 1:
            original.recover_with(partial(_in_first_order, copy, order))
    return current_builder().emit(constant, data=original.layouts[key])


def _in_first_order(copy: Constant, order: tuple[int, ...]) -> Array:
    return copy.array.transpose(np.argsort(order))
