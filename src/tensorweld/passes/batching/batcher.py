"""Builds a region again for a batch of examples.

What is the same for all examples is built once. Most other nodes take the whole batch (`rules.py`), and so does a loop
or branch that all examples go through alike. A branch of plain arithmetic computes both sides. The rest run in a scan
over the examples. That is right for any op, and lets each example loop for as long as it needs to.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.copying import Copier, Unnester
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.control import branch, cond, loop, repeat, scan, scan_along
from tensorweld.ops.custom_derivatives import ANNOTATIONS
from tensorweld.ops.elementwise import select
from tensorweld.ops.markers import stop_gradient
from tensorweld.ops.views import move_axis, reshape
from tensorweld.passes.batching.rules import Batch, repeated, rule_for
from tensorweld.passes.batching.variation import Variation
from tensorweld.support.errors import ShapeError


def batched(body: Region, stacks: Sequence[Value]) -> list[tuple[Value, bool]]:
    """Each result for these stacks of arguments, and whether it varies, in which case it is a stack too."""
    builder = current_builder()
    builder.prune(body)
    variation = Variation(body, body.params)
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

    def _stack_of(self, value: Value) -> Value:
        copy = self.copies.get(value, value)
        return copy if value in self._varying else repeated(copy, self._count)

    def _stacks_for(self, values: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
        """The values' copies, of which those for a target that varies are stacks."""
        pairs = zip(values, self.copies_of(values), targets)
        return [self._stack_of(value) if target in self._varying else copy for value, copy, target in pairs]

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
        if node.op is cond and node.operands[0] in self._varying:
            return self._both_sides(node)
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

    def _both_sides(self, node: Node) -> list[Value]:
        """A side's slope may be NaN for an example that does not take it, so there no gradient leaves the side."""
        (flags,), captured = self.copies_of(node.operands), node.captured()

        def where(flags: Value, first: Value, second: Value) -> Value:
            return select(reshape(flags, shape=(self._count, *(1 for _ in first.shape[1:]))), first, second)

        def side(region: Region, is_taken: Value) -> list[Value]:
            moving = [each for each in captured if each in self._varying or is_a(each.dtype, Category.INEXACT)]
            inner = _Batcher(Variation(region, moving), self._count)
            inner.copies, inner.symbols = dict(self.copies), self.symbols
            for value, stack in zip(moving, map(self._stack_of, moving)):
                inner.copies[value] = where(is_taken, stack, stop_gradient(stack))
            inner.copy_nodes(region.nodes)
            return list(map(inner._stack_of, region.results))

        return list(map(partial(where, flags), *map(side, node.regions, (flags, ~flags))))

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
        (dormant,) = node.regions
        with self.builder.region(shares_nodes=False) as region:
            types = (TensorType(each.dtype, (self._count, *self.respelled(each.shape))) for each in dormant.params)
            params = [self.builder.parameter(None, each) for each in types]
            self.inline(dormant, params)
            region.results = list(map(self._stack_of, dormant.results))
        return self.builder.emit_node(node.op, list(map(self._stack_of, node.operands)), node.attributes, [region])
