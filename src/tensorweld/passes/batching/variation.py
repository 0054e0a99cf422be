"""Finds what differs between the examples, and the nodes that must take them one at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Region, Value, sizes_in
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.symbolic import Symbol, free
from tensorweld.ops.control import cond, loop, scan
from tensorweld.ops.custom_derivatives import checkpoint, custom_vjp
from tensorweld.ops.effects import python_call
from tensorweld.ops.sparse import is_sparse
from tensorweld.ops.views import broadcast, reshape
from tensorweld.passes.batching.rules import rule_for


def _symbols_of(node: Node) -> frozenset[Symbol]:
    nodes = list(Region(nodes=[node]).walk())
    spelled = [item for each in nodes for item in each.attributes.values()]
    spelled += [value.type for each in nodes for value in (*each.operands, *each.results)]
    return free(*sizes_in(current_builder().resolve(tuple(spelled))))


def _is_harmless(branch: Node) -> bool:
    """Whether both sides can run for every example: they are only arithmetic on elements, which cannot fail."""

    def is_plain(node: Node) -> bool:
        op, sizes = node.op, sizes_in(tuple(node.attributes.values()))
        if op is cond:
            return "defines" not in node.attributes
        is_arithmetic = op.kind is Kind.ELEMENTWISE and rule_for(node, ()) and not op.failure and not op.is_users
        has_plain_sizes = all(isinstance(size, Symbol) for size in sizes)
        return bool(is_arithmetic or op in (broadcast, reshape)) and has_plain_sizes

    return all(map(is_plain, Region(nodes=[branch]).walk()))


class Variation:
    """`values` and `sizes` differ between the examples. The `singly` nodes have no form for a whole batch."""

    def __init__(self, body: Region, varying: Iterable[Value]) -> None:
        self.values = set(varying)
        self.sizes: set[Symbol] = set()
        self.singly: set[Node] = set()
        self._body = body
        self._visit(body)
        # Whatever lies within a span goes with it, and so all of its results become stacks.
        while more := set(filter(self.reaches, (body.nodes[at] for span in self.spans() for at in span))) - self.singly:
            self.singly |= more
            self._visit(body)

    def reaches(self, node: Node) -> bool:
        return node in self.singly or not self.values.isdisjoint(node.inputs())

    def is_ragged(self, value: Value) -> bool:
        """Whether the examples' values cannot be stacked."""
        return (is_sparse(value) and value in self.values) or not self.sizes.isdisjoint(free(*sizes_in(value.type)))

    def _visit(self, region: Region) -> bool:
        """Says whether all of its nodes take a batch."""
        for node in region.nodes:
            is_sized = bool(self.sizes) and not self.sizes.isdisjoint(_symbols_of(node))
            # Each example makes its own calls, as it would in a loop.
            is_own = any(each.op is python_call for each in Region(nodes=[node]).walk())
            if is_sized or is_own or node in self.singly or (self.reaches(node) and not self._takes_a_batch(node)):
                self.singly.add(node)
                self.values.update(node.results)
                self.sizes.update(node.defined_symbols())
        return self.singly.isdisjoint(region.nodes)

    def _takes_a_batch(self, node: Node) -> bool:
        if not node.regions:
            self.values.update(node.results)
            has_rule = rule_for(node, [each in self.values for each in node.operands]) is not None
            return has_rule and not any(map(is_sparse, (*node.operands, *node.results)))
        if node.op is cond and node.operands[0] in self.values:
            self.values.update(node.results)
            return _is_harmless(node)
        if node.op is cond:
            is_possible = all(map(self._visit, node.regions))
            for side in node.regions:
                self._follow(side.results, node.results)
            return is_possible
        (body,) = node.regions
        if node.op in (custom_vjp, checkpoint):
            self.values.update(node.results, body.params)
            return self._visit(body)
        if node.op not in (loop, scan):
            return False
        carried = body.params[: node.attributes.get("carried")]
        self._follow(node.operands, body.params)
        is_possible = self._visit(body)
        while is_possible and self._follow(body.results, carried):
            is_possible = self._visit(body)
        self._follow(carried, node.results)
        self._follow(body.results, node.results)
        return is_possible and not (node.op is loop and carried[0] in self.values)

    def _follow(self, sources: Iterable[Value], targets: Iterable[Value]) -> bool:
        """Says whether more varies now."""
        more = {target for source, target in zip(sources, targets) if source in self.values} - self.values
        self.values |= more
        return bool(more)

    def spans(self) -> list[range]:
        """The runs of the body's nodes that take one example at a time. Nothing ragged leaves one."""
        nodes, ends = self._body.nodes, {}
        makers: dict[Value | Symbol, int] = {}
        for position, node in enumerate(nodes):
            if node not in self.singly:
                continue
            ends[position] = position + 1
            for item in (*node.inputs(), *_symbols_of(node)):
                if item in makers:
                    ends[makers[item]] = position + 1
            makers |= dict.fromkeys((*filter(self.is_ragged, node.results), *node.defined_symbols()), position)
        calls = [at for at in ends if any(each.op is python_call for each in Region(nodes=[nodes[at]]).walk())]
        if calls:
            ends[calls[0]] = max(ends[calls[0]], calls[-1] + 1)
        return _joined(sorted(ends.items()))


def _joined(intervals: Sequence[tuple[int, int]]) -> list[range]:
    spans: list[range] = []
    for start, stop in intervals:
        if spans and start <= spans[-1].stop:
            spans[-1] = range(spans[-1].start, max(stop, spans[-1].stop))
        else:
            spans.append(range(start, stop))
    return spans
