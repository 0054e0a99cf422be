"""What pays to fuse. Each `against_` method gives the reason why something would be slow, or None if it is wanted.

Fusion asks only about what `legality.py` allows, so any answers at all give a right program.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorweld.fusion import costs
from tensorweld.fusion.costs import Cone
from tensorweld.fusion.groups import Role, Use
from tensorweld.fusion.index_patterns import irregular_atoms, is_repeated, is_row_sized, overlaps, splits_a_loop
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.lowering import axes_of
from tensorweld.ir.shapes.symbolic import Symbol, free
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import constant, uniform_value
from tensorweld.ops.views import concat

Cones = Mapping[Value, Cone]
_MOST_UNPACKING_STEPS = 16


@dataclass(frozen=True)
class Profit:
    checks_early: bool = False  # A caller waits for the checks of indices, so those should finish soon.
    unpacks_at_launch: bool = False  # A product decides by its sizes whether to store the weights that it computes.

    def _leaves_to_a_product(self, node: Node, uses: Sequence[Use]) -> bool:
        """Whether the value is a step in unpacking a product's weights, to be fused whatever that seems to cost."""
        if not self.unpacks_at_launch:
            return False
        is_operand = all(
            use.role is Role.OPERAND and use.group.anchor and use.group.anchor.op is matmul for use in uses
        )
        return is_operand and _is_made_of_constants(node, _MOST_UNPACKING_STEPS)

    def against_checking_late(self, node: Node, uses: Sequence[Use]) -> str | None:
        is_early = (
            node.op.failure and self.checks_early and any(not free(*use.index).issuperset(use.axes) for use in uses)
        )
        return "it is checked ahead of the rows that it picks" if is_early else None

    def against_fusing(self, node: Node, uses: Sequence[Use]) -> str | None:
        """In whichever way."""
        if node.op.kind is Kind.CONTRACTION or self._leaves_to_a_product(node, uses):
            return None
        anchor = next((use.group.anchor for use in uses if use.role is Role.OPERAND), None)
        if anchor and not _is_conversion(node):
            return f"{anchor.op} reads its operands from memory"
        if node.op is concat:
            return _against_concatenating(node, uses)
        is_computed = node.op.kind is not Kind.REDUCTION and not costs.is_view(node) and not _is_conversion(node)
        return (
            "overlapping windows would compute each element many times"
            if is_computed and any(map(overlaps, uses))
            else None
        )

    def against_reshaping(self, node: Node, use: Use, read: Use, *, is_in_memory: bool) -> str | None:
        """`read` is how a reshape that is computed for `use` reads its operand."""
        digits = set(irregular_atoms(read.index, use.axes)) - set(irregular_atoms(use.index, use.axes))
        # Dividing once per row is harmless, if the rows are picked by index anyway.
        is_harmless = use.role is not Role.OPERAND and all(
            splits_a_loop(digit) or (is_repeated(use) and use.axes[-1] not in digit.free) for digit in digits
        )
        is_slow = digits and not (is_in_memory or is_harmless or self._leaves_to_a_product(node, [use]))
        return "it is reshaped across axes that its consumer's loops do not follow" if is_slow else None

    def prefers_a_row(self, node: Node, uses: Sequence[Use], cones: Cones) -> bool:
        """Whether to keep an elementwise value for the length of a row, and not compute it at each use."""
        is_trivial = not any(map(is_repeated, uses)) and _extra_work(node, uses, cones) <= costs.ROW_ROUND_TRIP
        return not (_is_free(node, uses) or _is_hoisted(uses) or is_trivial or self._leaves_to_a_product(node, uses))

    def against_recomputing(self, node: Node, uses: Sequence[Use], cones: Cones) -> str | None:
        cone = cones[node.result]
        if _is_free(node, uses) or self._leaves_to_a_product(node, uses):
            return None
        if any(map(is_repeated, uses)) and cone.recomputation > costs.BROADCAST_BUDGET:
            return "a broadcast or gather would compute each element many times"
        if _extra_work(node, uses, cones) > cone.budget and not _is_hoisted(uses):
            return f"computing it {_evaluations(uses)} times would cost more than storing it"
        return None

    def may_choose_rows(self, node: Node, uses: Sequence[Use], cones: Cones) -> bool:
        """Whether the value should decide which of its kernel's loops are the outer ones."""
        return cones[node.result].follows_reduction and is_row_sized(node, uses)

    def stores_by_rows(self, use: Use, row_axes: frozenset[Symbol]) -> bool:
        """Whether a row value should also be written to memory. That is slow if it goes column by column."""
        axes = axes_of(use.index)
        return row_axes.issuperset(axes) or axes[-1] not in row_axes

    def shares_a_kernel(self, value: Value, other: Value, cones: Cones) -> bool:
        """Whether one kernel for both saves a pass over an input that they share."""
        return value in cones and other in cones and cones[value].shares_a_pass_with(cones[other])

    def computes_updates_in_order(self, updates: Value, cones: Cones) -> bool:
        """Whether a scatter's serial loop should compute its updates, and not read them."""
        return updates in cones and cones[updates].recomputation <= costs.MEMORY_ROUND_TRIP

    def joins_by_parts(self, joining: Node) -> bool:
        return len(joining.operands) > costs.MOST_BRANCHES


def _is_made_of_constants(node: Node | None, steps: int) -> bool:
    if node is None or not steps or node.op.failure:
        return False
    is_simple = node.op is constant or node.op.kind in (Kind.ELEMENTWISE, Kind.BROADCAST, Kind.INJECTIVE)
    return is_simple and all(_is_made_of_constants(each.node, steps - 1) for each in node.operands)


def _is_conversion(node: Node) -> bool:
    is_simple = len(node.operands) <= 1 and node.op.cost <= 1 and node.op.kind is not Kind.REDUCTION
    return is_simple and costs.growth(node) >= 0


def _is_free(node: Node, uses: Sequence[Use]) -> bool:
    """A view is, and so is a widening cast that happens while an operand is packed."""
    return costs.is_view(node) or (costs.growth(node) > 0 and any(use.role is Role.OPERAND for use in uses))


def _is_hoisted(uses: Sequence[Use]) -> bool:
    return not any(free(*use.index).intersection(use.axes) for use in uses)


def _evaluations(uses: Sequence[Use]) -> int:
    return len({(use.group, use.index) for use in uses})


def _extra_work(node: Node, uses: Sequence[Use], cones: Cones) -> int:
    return (_evaluations(uses) - 1) * cones[node.result].recomputation


def _against_concatenating(node: Node, uses: Sequence[Use]) -> str | None:
    # Each concatenation that is read under another would double the branches.
    if len({use.index for use in uses}) > 1 and any(use.is_conditional for use in uses):
        return "it is a concatenation that another one reads several times"
    is_more_than_padding = sum(uniform_value(operand) is None for operand in node.operands) > 1
    if is_more_than_padding and any(map(overlaps, uses)):
        return "overlapping windows would choose among its parts many times"
    return None
