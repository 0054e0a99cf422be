"""Makes the regions of a branch or a loop into graphs of their own, which are planned like any other."""

from __future__ import annotations

from dataclasses import dataclass

from tensorweld.ir.builder import Builder
from tensorweld.ir.copying import Copier
from tensorweld.ir.graph import Graph, Node, Value
from tensorweld.ir.hints import Hints
from tensorweld.kernels.costs import is_view


@dataclass(frozen=True)
class Bodies:
    """Each graph's parameters stand for the node's operands, and then for `captured`."""

    node: Node
    graphs: tuple[Graph, ...]
    captured: tuple[Value, ...]


def bodies_of(node: Node, hints: Hints) -> Bodies:
    """Constants and views from outside move in, since they cost nothing there and fusion must see them."""
    moved: dict[Node, None] = {}
    captured: dict[Value, None] = {}

    def reach(value: Value) -> None:
        source = value.node
        is_free = (
            source and not source.regions and (not source.operands or (len(source.operands) == 1 and is_view(source)))
        )
        if source is None or not is_free:
            captured[value] = None
        elif source not in moved:
            for operand in source.operands:
                reach(operand)
            moved[source] = None

    for value in node.captured():
        reach(value)
    graphs = []
    for region in node.regions:
        copier = Copier(builder := Builder(hints), renames=False)
        own = [builder.parameter(None, each.type) for each in region.params or node.operands]
        copier.copies |= {each: builder.parameter(each.name, each.type) for each in captured}
        copier.copy_nodes(moved)
        graphs.append(builder.finish(copier.inline(region, own[: len(region.params)])))
    return Bodies(node, tuple(graphs), tuple(captured))
