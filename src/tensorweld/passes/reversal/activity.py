"""Which values need a cotangent: those that move with the inputs, and that an output follows."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ops.custom_derivatives import custom_vjp
from tensorweld.ops.markers import stop_gradient


def spread(nodes: Iterable[Node], active: set[Value]) -> None:
    """Adds the values that move with the active ones, inside regions too."""
    for node in nodes:
        if node.op is stop_gradient or active.isdisjoint(node.inputs()):
            continue
        if not node.regions or node.op is custom_vjp:
            active.update(result for result in node.results if is_a(result.dtype, Category.INEXACT))
            continue
        for region in node.regions:
            carried = region.params[: node.attributes.get("carried")]
            active.update(param for param, operand in zip(region.params, node.operands) if operand in active)
            spread(region.nodes, active)
            while more := {param for param, result in zip(carried, region.results) if result in active} - active:
                active |= more
                spread(region.nodes, active)
            for sources in (carried, region.results):
                active.update(result for result, source in zip(node.results, sources) if source in active)


def flowing(root: Node, results: Iterable[Value], active: Collection[Value]) -> set[Value]:
    """The values in a node, and those that it reads, which a gradient reaches from these of its results.

    Nothing else may be followed, since a cotangent of zero would turn an infinite slope into NaN.
    """
    sources: dict[Value, list[Value]] = {}
    for node in Region(nodes=[root]).walk():
        if not node.regions or node.op is custom_vjp:
            sources |= {result: list(node.operands) for result in node.results}
            continue
        for at, result in enumerate(node.results):
            sources[result] = [region.results[at] for region in node.regions]
        for param, operand, result in zip(node.regions[0].params, node.operands, node.results):
            sources[result].append(operand)
            sources[param] = sources[result]
    pending, reached = list(results), set()
    while pending:
        if (value := pending.pop()) in active and value not in reached:
            reached.add(value)
            pending += sources.get(value, ())
    return reached
