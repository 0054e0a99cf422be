"""What may be read of an array, and when, if an update of it is to be made in place.

A kernel can work in place only if it reads each array just where it writes it, and no later kernel wants the old
contents. Any other read has to come before it, in a kernel of its own, or the plan would have to copy the whole array.
Of a chain of views such as `a.T[i]`, that kernel stores the last, which is the smallest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tensorweld.fusion.costs import is_view
from tensorweld.fusion.groups import Role, Use
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ops.control import cond, loop
from tensorweld.ops.indexing import gather, scatter


class Updates:
    """`donated` has the donated parameters, and the updates of them that will take their place."""

    def __init__(self, graph: Graph, donated: Collection[Value]) -> None:
        self.donated = set(donated)
        self._overwritten: dict[Value, tuple[int, Node]] = {}  # By the first node that could take its memory.
        stored = set(donated)
        for position, node in enumerate(graph.nodes):
            for result in filter(_may_be_an_update, node.results):
                stored.add(result)
                for base in stored.intersection(_updated_by(result)):
                    self._overwritten.setdefault(base, (position, node))
                    if base in self.donated:
                        self.donated.add(result)

    def would_force_a_copy(self, node: Node, position: int, use: Use) -> bool:
        """Whether computing the node at this position for this use keeps an update from being made in place."""
        members = use.group.members
        for at, updater in self._overwriters(node):
            # A kernel that only picks from the old contents is as good as it gets. The plan may still move it ahead.
            only_picks = at < position and bool(members) and all(map(_narrows, members))
            if at < use.group.moment.node and updater not in members and not only_picks:
                return True
        if not self.donated or self.donated.isdisjoint(_arrays_read_by(node)):
            return False
        updates = [each for each in members if each.op is scatter and each.result in self.donated]
        if not updates:
            return False
        is_main = use.role is Role.MAIN and not use.is_conditional and use.index == use.group.outputs[0].index
        same_places = ((update.operands[0], *update.operands[2:]) for update in updates)
        return not (node.op is gather and is_main and node.operands in same_places)

    def can_wait(self, view: Node, position: int) -> bool:
        """Whether all that the view reads is still there when the node at this position is about to run."""
        return all(position <= at for at, _ in self._overwriters(view))

    def _overwriters(self, node: Node) -> list[tuple[int, Node]]:
        """Of what the node reads. A broadcast has none, since storing it would cost more than the copy."""
        if not self._overwritten or node.op.kind is Kind.BROADCAST:
            return []
        return [self._overwritten[each] for each in _arrays_read_by(node) if each in self._overwritten]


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
