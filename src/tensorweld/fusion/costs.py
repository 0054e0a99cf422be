"""The one cost rule of fusion: recompute a value while that is cheaper than keeping it.

Costs are per element, in additions. Changing one changes speed, never results.
"""

from __future__ import annotations

from dataclasses import dataclass

from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ops.elementwise import cast
from tensorweld.ops.indexing import complete

LOAD = 2
ROW_ROUND_TRIP = 2  # A store and a load that stay in the first-level cache.
MEMORY_ROUND_TRIP = 12  # The same through another kernel; about what `exp` costs.
# What is made from next to nothing, as a dropout mask is, would also cost memory for as long as it is kept.
GENERATED_BUDGET = 120
BROADCAST_BUDGET = 4  # A broadcast repeats a value an unknown number of times, so only this much is redone.

MOST_BRANCHES = 8  # Each side of a concatenation is compiled by itself.


def is_view(node: Node) -> bool:
    """Whether the node costs nothing but index arithmetic."""
    return node.op.kind in (Kind.BROADCAST, Kind.INJECTIVE, Kind.ELEMENTWISE) and node.op.cost == 0


def growth(node: Node) -> int:
    """How many bytes a cast adds to each element. What has to be stored had better be stored narrow."""
    return node.result.dtype.itemsize - node.operands[0].dtype.itemsize if node.op is cast else 0


@dataclass(frozen=True)
class Cone:
    """What computing a value takes if everything that can be inlined into it is."""

    arithmetic: int = 0
    sources: frozenset[Value] = frozenset()  # The full-size tensors that it loads.
    reduced: frozenset[Value] | None = None  # What the reductions behind it load, if there are any.

    @property
    def follows_reduction(self) -> bool:
        return self.reduced is not None

    def shares_a_pass_with(self, other: Cone) -> bool:
        """Whether one kernel for both would read some input once instead of twice."""
        if self.reduced is None or other.reduced is None:
            return self.reduced is other.reduced and not self.sources.isdisjoint(other.sources)
        return not self.reduced.isdisjoint(other.reduced)

    @property
    def budget(self) -> int:
        """How much recomputation is better than storing the value."""
        return MEMORY_ROUND_TRIP if self.sources else GENERATED_BUDGET

    @property
    def recomputation(self) -> int:
        """The cost of one more evaluation, over that of loading the finished value."""
        return self.arithmetic + LOAD * max(len(self.sources) - 1, 0)


def cones(region: Region) -> dict[Value, Cone]:
    consumers: dict[Value, set[Node]] = {}
    for node in region.nodes:
        for operand in () if node.op is complete else node.operands:
            consumers.setdefault(operand, set()).add(node)
    found: dict[Value, Cone] = {}

    def as_operand(value: Value) -> Cone:
        cone = found.get(value)
        if cone is None or value.node is None:
            return Cone(0, frozenset([value]))
        is_kept = len(consumers[value]) > 1 and bool(cone.sources) and cone.recomputation > ROW_ROUND_TRIP
        if is_kept or value.node.op.kind is Kind.REDUCTION:
            return Cone(0, frozenset([value]), cone.reduced)
        return cone

    for node in region.nodes:
        if node.op.kind is Kind.BROADCAST:
            found[node.result] = Cone()  # Its operand is smaller, and is judged by itself.
        elif node.op.kind in (Kind.ELEMENTWISE, Kind.INJECTIVE, Kind.REDUCTION):
            is_elementwise = node.op.kind is Kind.ELEMENTWISE  # Then an operand of another shape is a small key.
            read = (each for each in node.operands if not is_elementwise or each.shape == node.result.shape)
            parts = [as_operand(operand) for operand in dict.fromkeys(read)]
            sources = frozenset[Value]().union(*(part.sources for part in parts))
            behind = [part.reduced for part in parts if part.reduced is not None]
            reduced = (
                sources if node.op.kind is Kind.REDUCTION else frozenset[Value]().union(*behind) if behind else None
            )
            found[node.result] = Cone(node.op.cost + sum(part.arithmetic for part in parts), sources, reduced)
    return found
