"""What may be read of an array, and when, if an update of it is to be made in place.

A kernel can work in place only if it reads each array just where it writes it, and no later kernel wants the old
contents. Any other read has to come before it, in a kernel of its own, or the plan would have to copy the whole array.
That kernel stores as little as it can: the last of a chain of views such as `a.T[i]`, a sum and not its terms, and a
stencil's result and not each of its slices.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from tensorweld.fusion.costs import is_view
from tensorweld.fusion.groups import Role, Use
from tensorweld.fusion.probe import behind_views, position_in
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.lowering import Names
from tensorweld.ops.control import cond, loop
from tensorweld.ops.indexing import gather, scatter


class Updates:
    """`donated` has the donated parameters, and the updates of them that will take their place."""

    def __init__(self, graph: Graph, donated: Collection[Value]) -> None:
        self.donated = set(donated)
        self._overwritten: dict[Value, tuple[int, Node]] = {}  # By the first node that could take its memory.
        self._picks: dict[Value, frozenset[tuple[Value, Node]]] = {}  # The arrays behind a value, and who reads them.
        self._names = Names()
        stored = set(donated)
        for position, node in enumerate(graph.nodes):
            for result in filter(_may_be_an_update, node.results):
                stored.add(result)
                for base in stored.intersection(_updated_by(result)):
                    self._overwritten.setdefault(base, (position, node))
                    if base in self.donated:
                        self.donated.add(result)
        for node in graph.nodes if self._overwritten else ():
            if node.op.kind in (Kind.ELEMENTWISE, Kind.INJECTIVE) and len(node.results) == 1:
                own = frozenset((each, node) for each in _arrays_read_by(node) if each in self._overwritten)
                self._picks[node.result] = own if _narrows(node) and own else own.union(self._picks_behind(node))

    def would_force_a_copy(self, node: Node, position: int, use: Use) -> bool:
        """Whether computing the node at this position for this use keeps an update from being made in place."""
        members = use.group.members
        for at, updater in self._overwriters(node):
            # A kernel that only picks from the old contents is as good as it gets. The plan may still move it ahead.
            only_picks = at < position and bool(members) and all(map(_narrows, members))
            if at < use.group.moment.node and updater not in members and not only_picks:
                return True
        updates = (each for _, each in self._overwriters(node) if each in members and each.op is scatter)
        return not all(self._reads_in_step(node, use, each) for each in updates)

    def can_wait(self, view: Node, position: int) -> bool:
        """Whether all that the view reads is still there when the node at this position is about to run."""
        return all(position <= at for at, _ in self._overwriters(view))

    def _reads_in_step(self, node: Node, use: Use, update: Node) -> bool:
        """Whether each iteration reads only the element that it then updates."""
        base, _, *places = update.operands
        if use.role is not Role.MAIN or not _narrows(node):
            return False
        main = replace(use, index=use.group.outputs[0].index)
        if node.op is gather:
            return use.index == main.index and not use.is_conditional and node.operands == (base, *places)
        source, read = behind_views(node.result, use, self._names)
        return source is base and read.index == tuple(position_in(each, main, self._names) for each in places)

    def _picks_behind(self, node: Node) -> frozenset[tuple[Value, Node]]:
        return frozenset(pick for operand in node.operands for pick in self._picks.get(operand, ()))

    def _overwriters(self, node: Node) -> list[tuple[int, Node]]:
        """Of what the node is the best place to store. A broadcast has none, since it would cost more than the copy."""
        if not self._overwritten or node.op.kind is Kind.BROADCAST:
            return []
        least = 1 if node.op.kind in (Kind.REDUCTION, Kind.CONTRACTION) else 2
        counts = Counter(array for array, _ in self._picks_behind(node))
        arrays = (*_arrays_read_by(node), *(array for array, count in counts.items() if count >= least))
        return [self._overwritten[each] for each in arrays if each in self._overwritten]


def _narrows(node: Node) -> bool:
    """Whether it only picks from its first operand."""
    return node.op is gather or (len(node.operands) == 1 and node.op.kind is not Kind.BROADCAST and is_view(node))


def _arrays_read_by(node: Node) -> Iterator[Value]:
    """Its operands, and for a view what lies behind the views before it."""
    yield from node.operands
    while _narrows(node) and (source := node.operands[0].node) and _narrows(source):
        node = source
        yield node.operands[0]


def _may_be_an_update(value: Value) -> bool:
    if (node := value.node) is None:
        return False
    return node.op in (cond, loop) or (node.op.updates_first_operand and value is node.results[0])


def _updated_by(value: Value) -> Iterator[Value]:
    """The values of which this one may be an update. For a branch, those inside it come too."""
    assert value.node is not None
    at = value.node.results.index(value)
    if value.op is not cond:
        yield value.node.operands[at]
        return
    inside = {node for region in value.node.regions for node in region.nodes}
    pending, seen = [region.results[at] for region in value.node.regions], set()
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            yield each
            pending += _updated_by(each) if each.node in inside and _may_be_an_update(each) else ()
