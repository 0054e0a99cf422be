"""Builds a region again for a batch of examples.

What is the same for all examples is built once. Most other nodes take the whole batch (`rules.py`), and so does a loop
or branch that all examples go through alike. The rest run in a scan over the examples. That is right for any op, and
lets each example loop for as long as it needs to, without running a branch that it does not take.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.copying import Copier, Unnester
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.control import branch, cond, loop, repeat, scan, scan_along
from tensorweld.ops.custom_derivatives import ANNOTATIONS
from tensorweld.ops.views import move_axis
from tensorweld.passes.batching.rules import Batch, repeated, rule_for
from tensorweld.passes.batching.variation import Variation
from tensorweld.support.errors import ShapeError


def batched(body: Region, stacks: Sequence[Value]) -> list[tuple[Value, bool]]:
    """Each result for these stacks of arguments, and whether it varies, in which case it is a stack too."""
    builder = current_builder()
    builder.prune(body)
    variation = Variation(body)
    if any(map(variation.is_ragged, body.results)):
        raise ShapeError("vmap cannot stack a result whose shape depends on the data of each example")
    batcher, done = _Batcher(variation, stacks[0].shape[0]), 0
    batcher.copies.update(zip(body.params, stacks))
    for span in variation.spans():
        batcher.copy_nodes(body.nodes[done : span.start])
        later = {*body.results, *(each for node in body.nodes[span.stop :] for each in node.inputs())}
        batcher.one_at_a_time(body.nodes[span.start : span.stop], later)
        done = span.stop
    batcher.copy_nodes(body.nodes[done:])
    return [(copy, result in variation.values) for copy, result in zip(batcher.copies_of(body.results), body.results)]


class _Batcher(Unnester):
    def __init__(self, variation: Variation, count: Size) -> None:
        super().__init__(current_builder())
        self._variation, self._varying, self._count = variation, variation.values, count

    def one_at_a_time(self, nodes: Sequence[Node], needed: set[Value]) -> None:
        own = [node for node in nodes if node in self._variation.singly]
        self.copy_nodes(node for node in nodes if node not in self._variation.singly)
        made = [each for node in own for each in node.results]
        read = (each for node in own for each in (*node.operands, *node.captured()))
        rows = [each for each in dict.fromkeys(read) if each in self._varying and each not in made]
        outputs = [each for each in made if each in needed]

        def step(*row: Value) -> list[Value]:
            copier = Copier(self.builder)
            copier.copies, copier.symbols = self.copies | dict(zip(rows, row)), dict(self.symbols)
            copier.copy_nodes(own)
            return copier.copies_of(outputs)

        with self.builder.at(own[0].location), self.builder.own_checks():
            self.copies.update(zip(outputs, scan_along(self.builder, [], self.copies_of(rows), step, self._count)))

    def _stacks_for(self, values: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
        """The values' copies, of which those for a target that varies are stacks."""
        return [
            repeated(copy, self._count) if target in self._varying and value not in self._varying else copy
            for value, copy, target in zip(values, self.copies_of(values), targets)
        ]

    def _results_of(self, region: Region, arguments: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
        self.inline(region, arguments)
        return self._stacks_for(region.results, targets)

    def _bind(self, node: Node, values: Sequence[Value]) -> Sequence[Value]:
        """Names the sizes that the node defines after those of its new results or parameters."""
        for at, axis, symbol in node.attributes.get("defines", ()):
            self.symbols[symbol] = values[at].shape[axis + (node.results[at] in self._varying)]
        return values

    def copy_node(self, node: Node) -> Sequence[Value]:
        if not self._variation.reaches(node):
            return super().copy_node(node)
        attributes = {name: self.builder.resolve(self.respelled(each)) for name, each in node.attributes.items()}
        if node.op is cond:
            sides = (partial(self._results_of, each, [], node.results) for each in node.regions)
            return self._bind(node, branch(self.copies_of(node.operands)[0], *sides))
        if node.op is loop:
            return self._bind(node, self._loop(node, attributes["limit"]))
        if node.op is scan:
            return self._bind(node, self._scan(node, attributes["carried"], attributes["length"]))
        if node.op in ANNOTATIONS:
            return self._annotation(node)
        varies = [each in self._varying for each in node.operands]
        rule = rule_for(node, varies)
        assert rule is not None
        return rule(Batch(node.op, self.copies_of(node.operands), varies, attributes, self._count))

    def _loop(self, node: Node, limit: Size | None) -> Sequence[Value]:
        def step(counter: Symbol, *params: Value) -> list[Value]:
            self.symbols[node.attributes["counter"]] = counter
            return self._results_of(node.regions[0], self._bind(node, params), node.results)

        return repeat(self._stacks_for(node.operands, node.results), step, limit)

    def _scan(self, node: Node, carried: int, length: Size) -> Sequence[Value]:
        def swapped(olds: Sequence[Value], news: Sequence[Value]) -> list[Value]:
            """A scan has its steps on the first axis."""
            pairs = list(zip(olds, news))[carried:]
            return [move_axis(new, 0, 1) if old in self._varying else new for old, new in pairs]

        def step(*params: Value) -> list[Value]:
            return self._results_of(node.regions[0], self._bind(node, params), node.results)

        initials = self._stacks_for(node.operands[:carried], node.results)
        rows = swapped(node.operands, self.copies_of(node.operands))
        results = scan_along(self.builder, initials, rows, step, length, reverse=node.attributes["reverse"])
        return [*results[:carried], *swapped(node.results, results)]

    def _annotation(self, node: Node) -> Sequence[Value]:
        """Every operand becomes a stack, so the gradient of one that the examples share is their sum."""
        (dormant,), varying = node.regions, node.results[0]
        with self.builder.region(shares_nodes=False) as region:
            types = (TensorType(each.dtype, (self._count, *self.respelled(each.shape))) for each in dormant.params)
            params = [self.builder.parameter(None, each) for each in types]
            region.results = self._results_of(dormant, params, [varying] * len(dormant.results))
        operands = self._stacks_for(node.operands, [varying] * len(node.operands))
        return self.builder.emit_node(node.op, operands, node.attributes, [region])
