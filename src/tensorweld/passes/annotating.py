"""Marks the values that a function has just computed, for `tw.checkpoint` and `tw.custom_vjp`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ops.custom_derivatives import checkpoint, custom_vjp
from tensorweld.ops.effects import python_call
from tensorweld.ops.markers import stop_gradient


def _ancestry(values: Sequence[Value], enters: Callable[[Value, Node], bool]) -> tuple[set[Node], list[Value]]:
    """The nodes behind the values as far as they are entered, and the values at which that stops."""
    nodes: set[Node] = set()
    frontier: dict[Value, None] = {}
    pending = list(values)
    while pending:
        node = (value := pending.pop()).node
        if node is None or not enters(value, node):
            frontier[value] = None
        elif node not in nodes:
            nodes.add(node)
            pending += (*node.operands, *node.captured())
    return nodes, list(frontier)


def checkpointed(values: Sequence[Value], earlier: Collection[Node]) -> Sequence[Value]:
    """The same values. A derivative computes them again from what the `earlier` nodes give."""
    builder = current_builder()
    nodes, _ = _ancestry(values, lambda _, node: node not in earlier and node.op is not python_call)
    again, copier = [node for node in builder.nodes if node in nodes], Copier(builder)
    with builder.own_checks(), builder.region(shares_nodes=False) as region:
        copier.copy_nodes(again)
        region.results = copier.copies_of(values)
    return builder.emit_node(checkpoint, values, {"outputs": len(values)}, [region])


def with_pullback(
    outputs: Sequence[Value],
    inputs: Sequence[Value],
    earlier: Collection[Node],
    pullback: Callable[[Sequence[Value]], Sequence[Value]],
) -> Sequence[Value]:
    """The same outputs. A derivative gets the inputs' gradients from the pullback, which is built now."""
    builder = current_builder()

    def is_differentiable(value: Value) -> bool:
        return is_a(value.dtype, Category.INEXACT) and value.op is not stop_gradient and value not in inputs

    _, frontier = _ancestry(outputs, lambda value, node: node not in earlier and is_differentiable(value))
    with builder.region() as region:
        region.results = list(pullback([builder.parameter(None, each.type) for each in outputs]))
    operands = [*outputs, *inputs, *filter(is_differentiable, frontier)]
    return builder.emit_node(custom_vjp, operands, {"outputs": len(outputs)}, [region])
