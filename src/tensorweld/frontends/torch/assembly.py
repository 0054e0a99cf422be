"""Puts the compiled pieces of a graph, and whatever PyTorch does around them, together as one FX graph."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable
from typing import Any

from torch._guards import TracingContext
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from tensorweld.frontends.torch.fallbacks import report_ops
from tensorweld.frontends.torch.freezing import frozen_piece
from tensorweld.frontends.torch.nodes import attribute_of, is_bookkeeping, name_of, place_of
from tensorweld.frontends.torch.piece import Piece
from tensorweld.frontends.torch.settings import Settings
from tensorweld.frontends.torch.stages import Cut, Stages


def assemble(module: GraphModule, settings: Settings, weights: Collection[Node]) -> GraphModule:
    """`weights` are the inputs to freeze."""
    fake_mode = TracingContext.get().fake_mode
    for node in module.graph.find_nodes(op="get_attr"):
        constant = attribute_of(node)
        if "val" not in node.meta and not isinstance(constant, GraphModule) and fake_mode:
            node.meta["val"] = fake_mode.from_tensor(constant, static_shapes=True)
    refused: dict[Node, str] = {}
    while True:
        stages = Stages(module.graph, refused)
        pieces = [Piece(cut, settings) for cut in stages.cuts()]
        if not (newly := {node: reason for piece in pieces for node, reason in piece.refused.items()}):
            break
        refused |= newly
    in_pytorch = [node for node in module.graph.nodes if node not in stages.floating and not stages.is_compiled(node)]
    fallbacks = _report(
        [node for node in in_pytorch if node.op == "call_function" and not is_bookkeeping(node)], refused, settings
    )
    host = _Host()
    steps = [(stages.of[node], node) for node in in_pytorch if node.op != "output"]
    for _, step in sorted([*steps, *((piece.cut.stage, piece) for piece in pieces)], key=lambda pair: pair[0]):
        if isinstance(step, Node):
            host.copy_of(step)
        else:
            host.call(step.cut, frozen_piece(step, weights) if weights else step.run)
    host.copy_of(module.graph.output_node())
    assembled = GraphModule(module, host.graph)
    assembled.meta["fallbacks"] = fallbacks
    return assembled


class _Host:
    def __init__(self) -> None:
        self.graph = Graph()
        self.graph.set_codegen(_BoxedCodeGen())
        self._copies: dict[Node, Node] = {}

    def copy_of(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self.copy_of)
        return self._copies[node]

    def call(self, cut: Cut, run: Any) -> None:
        def piece(*arguments: Any) -> Any:
            return run(arguments)

        results = self.graph.call_function(piece, tuple(map(self.copy_of, cut.inputs)))
        for position, node in enumerate(cut.outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (results, position))


def _report(fallbacks: Iterable[Node], reasons: dict[Node, str], settings: Settings) -> list[str]:
    users: dict[str, list[str]] = {}
    for node in fallbacks:
        place = place_of(node)
        users.setdefault(name_of(node), []).append(f"{place}, where {reasons[node]}" if node in reasons else place)
    report_ops(users, settings)
    return [f"{name} ({place})" for name, places in users.items() for place in places]
