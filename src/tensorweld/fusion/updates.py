"""What a kernel that updates a donated array at some indices may read of donated arrays.

It can work in place only if it reads each array just where it writes it. Any other read has to come before it,
in a kernel of its own, or the plan would have to copy the whole array to keep the old contents.
"""

from __future__ import annotations

from collections.abc import Collection

from tensorweld.fusion.groups import Role, Use
from tensorweld.fusion.regions import updated_by
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ops.indexing import gather, scatter


def donated_memory(graph: Graph, donated: Collection[Value]) -> set[Value]:
    """The donated parameters, and the indexed updates of them that will take their place."""
    values = set(donated)
    for node in graph.nodes:
        if node.op.updates_first_operand and node.operands[0] in values:
            values.add(node.result)
    return values


def overwritten_at(graph: Graph) -> dict[Value, int]:
    """For each value whose memory another could take, the position of the first node that would write it."""
    found: dict[Value, int] = {}
    for position, node in enumerate(graph.nodes):
        for result in node.results if node.regions or node.op.updates_first_operand else ():
            for base in updated_by(result):
                found.setdefault(base, position)
    return found


def would_force_a_copy(node: Node, use: Use, donated: Collection[Value]) -> bool:
    """Whether computing this node for this use keeps the kernel's updates from being made in place."""
    if not any(operand in donated for operand in node.operands):
        return False
    updates = [each for each in use.group.members if each.op is scatter and each.result in donated]
    if not updates:
        return False
    is_main = use.role is Role.MAIN and not use.is_conditional and use.index == use.group.outputs[0].index
    same_places = ((update.operands[0], *update.operands[2:]) for update in updates)
    return not (node.op is gather and is_main and node.operands in same_places)
