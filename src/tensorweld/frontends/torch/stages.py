"""Cuts a graph into pieces that we compile, around the nodes that run in PyTorch.

Even stages are PyTorch's and odd ones ours, and each node takes the first stage of its kind at which its arguments
exist. Views, subgraphs and arithmetic on sizes belong to no stage: they cost nothing, so each side repeats them.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from torch.fx import Graph, Node

from tensorweld.frontends.torch.nodes import base_of, is_mutation, is_number, is_subgraph, is_view, source_of
from tensorweld.frontends.torch.operators import translation_of


@dataclass(frozen=True)
class Cut:
    """The nodes that a piece translates, in order, with those that it takes from outside and those that it gives."""

    stage: int
    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]


class Stages:
    """`refused` are nodes whose op has a translation, but not for their arguments."""

    def __init__(self, graph: Graph, refused: Collection[Node]) -> None:
        self._nodes: list[Node] = list(graph.nodes)
        self._refused = refused
        self.of: dict[Node, int] = {}
        self.floating: set[Node] = set()
        for node in self._nodes:
            self._place(node)

    def is_compiled(self, node: Node) -> bool:
        return node not in self.floating and self.of[node] % 2 == 1

    def _place(self, node: Node) -> None:
        stage = max((self.of[each] for each in node.all_input_nodes), default=0)
        if is_mutation(node):  # These come last in the graph, after everything that reads the old contents.
            stage = max(self.of.values())
        is_ours = node.op == "call_function" and node not in self._refused and translation_of(node.target) is not None
        if node.target is operator.getitem:
            is_ours = self.is_compiled(source_of(node)) or source_of(node) in self.floating
        if is_subgraph(node) or (is_ours and self._is_free(node)):
            self.floating.add(node)
        elif node.op != "output":
            stage += stage % 2 != is_ours
        self.of[node] = stage

    def _is_free(self, node: Node) -> bool:
        """A size of a tensor that a piece computes is not: PyTorch would need that tensor for it."""
        if is_view(node):
            return True
        tensors = [each for each in node.all_input_nodes if not is_number(each)]
        reads_a_size = "sym_" in str(node.target) and not any(self.is_compiled(base_of(each)) for each in tensors)
        return is_number(node) and (not tensors or reads_a_size)

    def _reached(self, nodes: Iterable[Node], stage: int | None) -> set[Node]:
        """These and whatever they read, as far as the first nodes that belong to another stage."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += node.all_input_nodes if node in self.floating or self.of[node] == stage else []
        return found

    def cuts(self) -> list[Cut]:
        on_host = [
            each for each in self._nodes if each.op == "output" or not (each in self.floating or self.of[each] % 2)
        ]
        wanted = self._reached((each for node in on_host for each in node.all_input_nodes), None)
        wanted.update(filter(is_mutation, self._nodes))
        wanted = {each for each in wanted if self.is_compiled(each)}
        cuts = []
        for stage in sorted({stage for stage in self.of.values() if stage % 2}, reverse=True):
            outputs = [each for each in self._nodes if each in wanted and self.of[each] == stage]
            reached = self._reached(outputs, stage)
            outside = {each for each in reached if each not in self.floating and self.of[each] != stage}
            nodes, inputs = ([each for each in self._nodes if each in part] for part in (reached - outside, outside))
            wanted.update(filter(self.is_compiled, inputs))
            cuts += [Cut(stage, nodes, inputs, outputs)] if outputs else []
        return cuts[::-1]
