"""Does without a branch whose side is known, or whose sides are so cheap that computing both is quicker."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.checks import check, define_size
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Node, Value, sizes_in
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.graph.rewrite import Rule
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.ops.control import cond
from tensorweld.ops.creation import from_size, uniform_value
from tensorweld.ops.elementwise import select
from tensorweld.ops.views import assume

# In additions. A branch costs a kernel for its flag and one for its side, and memory for each result.
_MOST_WASTED_WORK = 40


def _taken_side(node: Node) -> Sequence[Value] | None:
    builder = current_builder()
    if (flag := uniform_value(node.operands[0])) is None:
        return None
    side = node.regions[0 if flag else 1]
    if len(builder.open_regions) == 1 and any(each.op is check for each in side.nodes):
        return None  # Out here the check could be taken for a guard, which raises nothing.
    results = Copier(builder).inline(side, [])
    for at, axis, symbol in node.attributes.get("defines", ()):
        builder.emit_node(define_size, [from_size(results[at].shape[axis])], {"symbol": symbol})
    return [new if new.type == old.type else assume(new, shape=old.shape) for new, old in zip(results, node.results)]


def _is_harmless(node: Node) -> bool:
    """Whether it is a scalar that cannot fail. Arithmetic on sizes can, by overflowing or dividing by 0."""
    op, values = node.op, (*node.operands, *node.results)
    is_pure = op.kind is Kind.ELEMENTWISE and op.effect is Effect.NONE and not op.failure and not op.is_users
    has_plain_sizes = all(isinstance(size, Symbol) for size in sizes_in(tuple(node.attributes.values())))
    return is_pure and has_plain_sizes and not any(each.rank for each in values)


def _both_sides(node: Node) -> Sequence[Value] | None:
    builder = current_builder()
    if any(result.rank for result in node.results):
        return None
    for region in node.regions:
        builder.prune(region)
    inner = [each for region in node.regions for each in region.nodes]
    if not all(map(_is_harmless, inner)) or sum(each.op.cost for each in inner) > _MOST_WASTED_WORK:
        return None
    sides = [Copier(builder).inline(region, []) for region in node.regions]
    return [select(node.operands[0], *pair) for pair in zip(*sides)]


BRANCH_RULES = Rule((cond,), _taken_side), Rule((cond,), _both_sides)
