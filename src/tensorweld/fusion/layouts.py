"""Keeps channels last in memory, from a convolution's result through everything that is made of it.

The graph is left as it is. A stored value merely gets other strides, and its kernel's loops follow them. An op
needs no rule for this: its lowering shows which axis of its result steps along the channels of an operand.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from tensorweld.fusion.groups import Group, Moment, Use
from tensorweld.fusion.probe import reads_of
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.lowering import Names, axes_of
from tensorweld.ir.shapes.symbolic import Symbol, stride
from tensorweld.ops.images.convolution import CHANNEL_AXIS, patch_product
from tensorweld.ops.images.winograd import winograd_pixels
from tensorweld.ops.memory_order import channels_last, dense

Order: TypeAlias = tuple[int, ...]  # A value's axes, from outermost to innermost.


def choose_orders(graph: Graph) -> dict[Value, Order]:
    """For the values that would not be stored row-major. Results and what a loop or an opaque op writes all are."""
    channels: dict[Value, int] = {}
    for node in graph.nodes:
        if node.op is patch_product:
            channels[node.result] = CHANNEL_AXIS
        elif node.op is channels_last:
            channels[node.result] = 1
        elif node.op is winograd_pixels:
            channels[node.result] = node.result.rank - 1
        elif any(operand in channels for operand in node.operands) and (axis := _inherited(node, channels)) is not None:
            channels[node.result] = axis
    return {
        value: (*range(axis), *range(axis + 1, value.rank), axis)
        for value, axis in channels.items()
        if value not in graph.results and value.op is not dense
        if value.shape[axis] != 1 and any(size != 1 for size in value.shape[axis + 1 :])
    }


def _inherited(node: Node, channels: Mapping[Value, int]) -> int | None:
    if node.op.kind in (Kind.OPAQUE, Kind.CONTRACTION):
        return None
    if node.op.kind is Kind.ELEMENTWISE:
        return next(
            (channels[each] for each in node.operands if each in channels and each.rank == node.result.rank), None
        )
    names = Names()
    index = names.index(node.result.shape)
    for operand, use in reads_of(node, Use(Group(Moment(0), axes_of(index)), index, axes_of(index)), names):
        for axis, variable in enumerate(index) if operand in channels else ():
            if isinstance(variable, Symbol) and stride(use.index[channels[operand]], variable) == 1:
                return axis
    return None
