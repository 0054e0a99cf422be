"""Puts in the values of sizes that seldom change, such as a model's number of heads, so that kernels know them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.ir.graph.checks import check, define_size, error_type
from tensorweld.ir.graph.nodes import Graph, Node
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.hints import Sizes
from tensorweld.ops.creation import from_size, size_value
from tensorweld.support.errors import TensorweldError


class _Specialiser(Rewriter):
    def __init__(self, source: Graph, values: Sizes) -> None:
        super().__init__(source)
        self._replaced |= values

    def copy_node(self, node: Node) -> Sequence[Any]:
        if node.op is define_size:  # The call still gives the symbol its value, which the variant's guard tests.
            return self.insert(Node(define_size, (self.copies[node.operands[0]],), node.attributes, (), node.location))
        if node.op is size_value:
            return [from_size(node.attributes["size"])]
        if node.op is check and self.open_regions == (self.graph,):  # An equality may now give an input's size.
            condition, error, message = (node.attributes[name] for name in ("condition", "error", "message"))
            self.require(condition, error_type(error), *message)
            return ()
        return super().copy_node(node)

    def resolve_attributes(self, node: Node) -> dict[str, Any]:
        return node.attributes if node.op is define_size else super().resolve_attributes(node)


def specialise(graph: Graph, values: Sizes) -> Graph:
    """The graph's hints then assume these values."""
    try:
        special = _Specialiser(graph, values).run()
    except TensorweldError:
        return graph  # With these values some branch has impossible sizes, so it is never taken.
    for symbol, value in values.items():
        graph.hints.assume(equal(symbol, value))
    return special
