"""Picks the way to compute each op that has several, for a target. Requires a simplified graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.library.fourier_products import by_products
from tensorweld.ops.fourier import fourier
from tensorweld.ops.selection import BY_SORTING
from tensorweld.passes.convolutions import ConvolutionPreferences, choose_convolutions
from tensorweld.passes.products import BlockProducts, choose_products


@dataclass(frozen=True)
class Preferences:
    """What pays on a target. Whether it is allowed is decided here."""

    convolutions: ConvolutionPreferences | None = None  # Without these, each is a product of patches.
    has_procedures: bool = False  # For Fourier transforms, and to call LAPACK.
    selects_by_sorting: bool = False
    block_products: BlockProducts | None = None  # Without these, a launch chooses how to unpack weights.


class _Chooser(Rewriter):
    def __init__(self, source: Graph, preferences: Preferences) -> None:
        super().__init__(source)
        self._preferences = preferences

    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is fourier and not self._preferences.has_procedures:
            with self.within_composite(fourier):
                return [by_products(self.copies[node.operands[0]], **node.attributes)]
        if node.op in BY_SORTING and self._preferences.selects_by_sorting:
            with self.within_composite(node.op):
                return [BY_SORTING[node.op](*(self.copies[each] for each in node.operands))]
        return super().copy_node(node)


def choose_algorithms(graph: Graph, preferences: Preferences) -> Graph:
    if preferences.convolutions:
        graph = choose_convolutions(graph, preferences.convolutions)
    if preferences.block_products:
        graph = choose_products(graph, preferences.block_products)
    has_choice = any(node.op in (fourier, *BY_SORTING) for node in graph.walk())
    return _Chooser(graph, preferences).run() if has_choice else graph
