"""What may fuse. Each `against_` function gives the reason why something would be wrong, or None if it is allowed.

Nothing here looks at a cost. Fusion may take any choice that these allow, and the program still means the same.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tensorweld.fusion.groups import Group, Role, Use
from tensorweld.fusion.index_patterns import covers, irregular_atoms, multiplies_queries_by_keys
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.scalar import Indirect
from tensorweld.ir.lowering import Names, axes_of
from tensorweld.ir.shapes.symbolic import Symbol, atoms_in, free, product
from tensorweld.ir.shapes.types import Index

# These bound the depth of Python's stack while lowering, and the time that one kernel takes to compile.
_MOST_KERNEL_NODES = 400
_MOST_INLINE_DEPTH = 72


def against_growing(uses: Sequence[Use]) -> str | None:
    is_full = any(use.depth > _MOST_INLINE_DEPTH or len(use.group.members) > _MOST_KERNEL_NODES for use in uses)
    return "its consumer's kernel is large enough already" if is_full else None


def is_score_product(node: Node, uses: Sequence[Use]) -> bool:
    """Whether the contraction can be the product of queries and keys inside its consumer, an attention."""
    is_free = uses[0].role is Role.SCORE and uses[0].group.score_product is None
    return is_free and multiplies_queries_by_keys(node, uses)


def against_epilogue(node: Node, uses: Sequence[Use]) -> str | None:
    """A contraction takes over its consumer's loops."""
    group = uses[0].group
    if any(use.group is not group for use in uses):
        return "several kernels read it"
    if is_score_product(node, uses):
        return None
    if group.anchor is not None:
        return f"its consumer is already built around {group.anchor.op}"
    if group.row_axes is not None:
        return "its consumer needs whole rows, and a contraction makes tiles"
    return None if is_one_more_output(node.result, uses) else "its consumer does not read each element exactly once"


def is_one_more_output(value: Value, uses: Sequence[Use]) -> bool:
    """Whether the consumer's main loop visits each element once, and so can store it."""
    return uses[0].role is Role.MAIN and covers(value, uses)


def has_same_loops(value: Value, group: Group, orders: Mapping[Value, Sequence[int]]) -> bool:
    """Whether the kernel's main loop could write this value beside its first output."""
    first = group.outputs[0] if group.outputs else None
    if first is None or first.target is not first.source or first.target.shape != value.shape:
        return False
    return orders.get(value) == orders.get(first.target)


def keeps_its_bytes(reshaping: Node, strided: Collection[Value], orders: Mapping[Value, Sequence[int]]) -> bool:
    """Whether the reshape moves nothing in memory. With channels last, they and what is before them must stay."""
    source, result = reshaping.operands[0], reshaping.result
    if source not in orders or result not in orders:
        return source not in strided and result not in strided
    first, second = (
        (product(each.shape[: orders[each][-1]]), each.shape[orders[each][-1]]) for each in (source, result)
    )
    return first == second


# Row values


def against_rows(uses: Sequence[Use]) -> str | None:
    group = uses[0].group
    if any(use.group is not group for use in uses):
        return "several kernels read it"
    return None if group.anchor is None else f"its consumer is built around {group.anchor.op}"


def row_use(node: Node, uses: Sequence[Use], row_axes: frozenset[Symbol], names: Names) -> Use | None:
    """The loops that compute, once for each row, all that the row reads of the value. None if there are none."""
    index, group = _row_index(node.result, uses, row_axes, names), uses[0].group
    if index is None or any(use.is_conditional for use in uses):
        return None
    own_axes = tuple(axis for axis in axes_of(index) if axis not in row_axes)
    if own_axes and (node.op.kind is Kind.REDUCTION or not row_axes):
        return None
    outer = tuple(axis for axis in group.axes if axis in row_axes)
    return Use(group, index, outer + own_axes, Role.INNER, depth=max(use.depth for use in uses) + 2)


def _row_index(value: Value, uses: Sequence[Use], row_axes: frozenset[Symbol], names: Names) -> Index | None:
    """An index over all that one row reads of the value, if each row reads a part of its own."""
    inner_axes = {axis for use in uses for axis in use.axes} - row_axes
    index = []
    for size, (position, *others) in zip(value.shape, zip(*(use.index for use in uses))):
        symbols = free(position, *others)
        if symbols.isdisjoint(inner_axes) and all(other == position for other in others):
            index.append(position)
        elif symbols.isdisjoint(row_axes):
            index.append(names.axis(size))
        else:
            return None
    is_picked = any(isinstance(atom, Indirect) for atom in atoms_in(*index))  # The probe only stands in for those.
    is_plain = not is_picked and not irregular_atoms(tuple(index), row_axes)
    return tuple(index) if is_plain and row_axes <= free(*index) else None


def spare_output(value: Value, index: Index, uses: Sequence[Use]) -> Value | None:
    """An output whose row can hold the value until the main loop overwrites it, element by element."""
    group = uses[0].group
    taken = {row.home for row in group.rows.values()}
    for output in (each for each in group.outputs if each.corner is None and not each.places):
        same_rows = all(
            ours == theirs
            for ours, theirs in zip(index, output.index)
            if not free(ours, theirs).isdisjoint(group.row_axes or ())
        )
        in_step = all(use.index == output.index for use in uses if use.role is Role.MAIN)
        if output.target.type == value.type and output.target not in taken and same_rows and in_step:
            return output.target
    return None
