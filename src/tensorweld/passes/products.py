"""Chooses how to multiply by quantised weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Effect
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ops import logic, views
from tensorweld.ops.blocks import block_matmul
from tensorweld.ops.contractions import has_computed_weights, matmul
from tensorweld.ops.control import branch
from tensorweld.ops.creation import constant, from_size

# From rows, and the weights of each `block_matmul` that reads them, to all those products. None if it cannot.
BlockProducts = Callable[..., Sequence[Value] | None]
_MOST_SIBLINGS = 4


def _constant_cone(values: Sequence[Value]) -> list[Node] | None:
    """The nodes that compute these from constants alone, in order."""
    found: dict[Node, None] = {}

    def reach(node: Node | None) -> bool:
        if node is None or node.regions or len(node.results) != 1 or node.op.effect is not Effect.NONE:
            return False
        if node not in found and all(reach(each.node) for each in node.operands):
            found[node] = None
        return node in found

    return list(found) if all(reach(each.node) for each in values) else None


def _depends_on_row_count(node: Node) -> bool:
    is_dequantised = node.op is matmul and has_computed_weights(node.operands[1])
    return is_dequantised and equal(product(node.operands[0].shape[:-1]), 1).truth() is None


class _Chooser(Rewriter):
    def __init__(self, source: Graph, block_products: BlockProducts) -> None:
        super().__init__(source)
        self._block_products = block_products
        self._families: dict[Node, list[Node]] = {}
        siblings: dict[Any, list[Node]] = defaultdict(list)
        for node in (each for each in source.nodes if each.op is block_matmul and _constant_cone(each.operands[1:])):
            siblings[node.operands[0], node.operands[1].shape[1:], *node.attributes.values()].append(node)
        for family in siblings.values():
            for start in range(0, len(family), _MOST_SIBLINGS):
                self._families[family[start]] = family[start : start + _MOST_SIBLINGS]

    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is block_matmul and node.result in self.copies:
            return [self.copies[node.result]]
        if node.op is block_matmul and (self._multiply(self._families.get(node, [node])) or self._multiply([node])):
            return [self.copies[node.result]]
        if self.source.hints.is_served and _depends_on_row_count(node) and _constant_cone(node.operands[1:]):
            return self._by_row_count(self.copies[node.operands[0]], node.operands[1])
        return super().copy_node(node)

    def _recomputed(self, weights: Sequence[Value]) -> list[Value]:
        """Here and now, though the source may have them later or in another region."""
        if (cone := _constant_cone(weights)) is None:
            return [self.copies[each] for each in weights]
        copier = Copier(self, renames=False)
        copier.copy_nodes(cone)
        return copier.copies_of(weights)

    def _multiply(self, family: Sequence[Node]) -> bool:
        """Products of the same rows round them once, and share one round of the threads."""
        weights = [self._recomputed(each.operands[1:]) for each in family]
        with self.within_composite(block_matmul):
            products = self._block_products(self.copies[family[0].operands[0]], weights, **family[0].attributes)
        self.copies.update(zip((each.result for each in family), products or ()))
        return products is not None

    def _by_row_count(self, left: Value, right: Value) -> Sequence[Value]:
        """One row reads the weights as it unpacks them. As another variant, that would stall a model's first token."""

        def unpacked() -> Value:
            """Under other names, or the branch would share the stored weights of the graph around it."""
            copier = Copier(self, renames=False)
            for node in _constant_cone([right]) or ():
                copy, *_ = copier.copy_node(node)
                copier.copies[node.result] = views.afresh(copy) if node.op is constant else copy
            return copier.copies[right]

        def for_one_row() -> list[Value]:
            row, weights = left, unpacked()
            for axis in range(left.rank - 1):
                row = views.narrow(row, axis, 0, 1)
                weights = views.narrow(weights, axis, 0, 1) if axis < left.rank - 2 else weights
            return [views.broadcast(matmul(row, weights), shape=(*left.shape[:-1], right.shape[-1]))]

        is_one = logic.equal(from_size(product(left.shape[:-1])), 1)
        return branch(is_one, for_one_row, lambda: [matmul(left, unpacked())])


def choose_products(graph: Graph, block_products: BlockProducts) -> Graph:
    has_choice = any(
        node.op is block_matmul or (graph.hints.is_served and _depends_on_row_count(node)) for node in graph.walk()
    )
    return _Chooser(graph, block_products).run() if has_choice else graph
