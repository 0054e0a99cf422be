"""What the indices at which a kernel reads a value say about that reading. Fusion decides by these."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations

from tensorweld.fusion.groups import Use
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import extent
from tensorweld.ir.kernel.scalar import Indirect
from tensorweld.ir.lowering import axes_of
from tensorweld.ir.shapes.symbolic import (
    Atom,
    SizeFunction,
    Symbol,
    atoms_in,
    exact_quotient,
    free,
    is_nonnegative,
    stride,
)
from tensorweld.ir.shapes.types import Index
from tensorweld.ops.contractions import attend


def irregular_atoms(index: Index, axes: Iterable[Symbol]) -> list[Atom]:
    """The parts of an index that do not grow steadily with these axes."""
    moving = frozenset(axes)
    return [atom for atom in atoms_in(*index) if not isinstance(atom, Symbol) and not moving.isdisjoint(atom.free)]


def splits_a_loop(atom: Atom) -> bool:
    """Whether the atom is a digit of a loop variable, so that two nested loops would make it plain."""
    if not isinstance(atom, SizeFunction) or atom.function not in ("floordiv", "mod"):
        return False
    whole, divisor = atom.arguments
    if isinstance(whole, Symbol):
        return whole.extent is not None and exact_quotient(whole.extent, divisor) is not None
    return isinstance(whole, SizeFunction) and splits_a_loop(whole)


def is_repeated(use: Use) -> bool:
    """Whether the loops come back to the same element, even after invariant code has been hoisted."""
    if any(isinstance(atom, Indirect) for atom in irregular_atoms(use.index, use.axes)):
        return True
    rows, used = use.group.row_axes or (), free(*use.index)
    is_used = [axis in used for axis in sorted(use.axes, key=lambda axis: axis not in rows)]
    return is_used != sorted(is_used, reverse=True)


def overlaps(use: Use) -> bool:
    """Whether two loops step along one axis, and the inner reaches further than a step of the outer."""
    for position in use.index:
        steps = [(axis, stride(position, axis)) for axis in use.axes if axis in free(position)]
        for (outer, step), (inner, small_step) in combinations(steps, 2):
            if isinstance(step, int) and isinstance(small_step, int):
                spans = (abs(step) - abs(small_step) * extent(inner), abs(small_step) - abs(step) * extent(outer))
                if not any(map(is_nonnegative, spans)):
                    return True
    return False


def is_row_sized(node: Node, uses: Sequence[Use]) -> bool:
    """Whether the value may choose its kernel's rows: it is a reduction, or is broadcast along the rest."""
    return node.op.kind is Kind.REDUCTION or all(use.index == uses[0].index and is_repeated(use) for use in uses)


def _reads_each_once(uses: Sequence[Use]) -> bool:
    """Whether these are one use, in which each loop is an axis of the value."""
    use = uses[0]
    axes = axes_of(use.index)
    is_plain = all(position == 0 or position in use.axes for position in use.index)
    return len(uses) == 1 and not use.is_conditional and len(axes) == len(set(axes)) == len(use.axes) and is_plain


def covers(value: Value, uses: Sequence[Use]) -> bool:
    """Whether these are one use, whose loops visit each element of the value exactly once."""
    lengths = (extent(each) if isinstance(each, Symbol) else 1 for each in uses[0].index)
    return _reads_each_once(uses) and tuple(lengths) == value.shape


def multiplies_queries_by_keys(node: Node, uses: Sequence[Use]) -> bool:
    """Whether attention's own tiles can compute this contraction, which its scores read."""
    group, index = uses[0].group, uses[0].index
    assert group.anchor is not None
    *outer, key = uses[0].axes
    batch = outer[:-1] if group.anchor.result.shape[-2] != 1 else outer
    is_alike = node.op is not attend and node.result.dtype == group.anchor.result.dtype
    return is_alike and _reads_each_once(uses) and key in index[-2:] and free(*index[-2:]).isdisjoint(batch)
