"""Does without picking the elements under a mask, if they are only summed up or written back.

    x[m].sum()              becomes   where(m, x, 0).sum()
    x[m] = f(x[m], y[m])    becomes   x = where(m, f(x, y), x)

Picking takes several passes that vectors cannot do, which costs more than a cheap `f` does for the other elements.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.checks import check
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.rewrite import Rule
from tensorweld.ir.kernel.loops import Combiner, identity_of
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ops.creation import size_value
from tensorweld.ops.elementwise import is_plainly_elementwise, select
from tensorweld.ops.indexing import gather, scatter, true_count, true_positions, unravelled
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.views import broadcast, broadcast_to, flatten, reshape, respell

_MOST_WASTED_WORK = 100  # In additions, for each element.
_COMBINERS: dict[Op, Combiner] = {reduce_sum: "add", reduce_max: "maximum", reduce_min: "minimum"}


def _count_of(size: object) -> Value | None:
    """The sum over a mask that gave this size."""
    count = current_builder().size_sources.get(size) if isinstance(size, Symbol) else None
    total = count.node.operands[0] if count is not None and count.node and count.op is reshape else None
    return count if total is not None and total.op is reduce_sum else None


def _mask_of(x: Value, indices: Sequence[Value]) -> Value | None:
    """The flattened mask, if the indices are those of `x[mask]`."""
    offsets = indices[-1]
    while (node := offsets.node) and node.operands and node.op.kind is Kind.ELEMENTWISE:
        offsets = node.operands[0]
    if offsets.node is None or offsets.op is not true_positions or (count := _count_of(offsets.shape[0])) is None:
        return None
    (mask,) = offsets.node.operands
    unflattened = mask.node.operands[0] if mask.node and mask.op is reshape else mask
    if count is not true_count(unflattened):
        return None
    is_whole = mask.shape == (x.type.element_count,) or (
        unflattened.rank == x.rank and all(map(_are_equal_here, unflattened.shape, x.shape))
    )
    return mask if is_whole and all(a is b for a, b in zip(indices, unravelled(offsets, x.shape))) else None


def _are_equal_here(a: Size, b: Size) -> bool:
    """Inside a loop or a branch, sizes that a check has found equal keep their own names."""
    nodes = (node for region in current_builder().open_regions for node in region.nodes)
    return a == b or any(
        node.op is check and node.attributes["condition"] in (equal(a, b), equal(b, a)) for node in nodes
    )


class _Spreading:
    """Computes for all elements what was computed for those under one mask."""

    def __init__(self, mask: Value | None = None) -> None:
        self.mask = mask
        self._nodes: dict[Node, None] = {}

    def admits(self, value: Value) -> bool:
        if (node := value.node) is None or node in self._nodes:
            return node is not None
        op = node.op
        if op is gather:
            mask = _mask_of(node.operands[0], node.operands[1:])
            self.mask = mask if self.mask is None else self.mask
            is_fine = mask is not None and mask is self.mask
        elif op is broadcast:
            is_fine = node.operands[0].shape == (1,)
        else:
            can_fail = op.failure is not None and not is_a(value.dtype, Category.INEXACT)
            is_fine = is_plainly_elementwise(node) and not can_fail and all(map(self.admits, node.operands))
        self._nodes[node] = None
        return is_fine and sum(each.op.cost for each in self._nodes) <= _MOST_WASTED_WORK

    def spread(self, value: Value) -> Value:
        assert self.mask is not None
        copies: dict[Value, Value] = {}
        for node in self._nodes:
            if node.op in (gather, broadcast):
                whole = flatten(node.operands[0])
                copies[node.result] = (respell if node.op is gather else broadcast_to)(whole, self.mask.shape)
            else:
                copies[node.result] = current_builder().emit(
                    node.op, [copies[it] for it in node.operands], **node.attributes
                )
        return copies[value]


def _masked_total(node: Node) -> Value | None:
    (terms,), spreading = node.operands, _Spreading()
    if terms.rank != 1 or _count_of(terms.shape[0]) is None or not spreading.admits(terms) or spreading.mask is None:
        return None
    neutral = 0 if node.op is reduce_sum else identity_of(_COMBINERS[node.op], terms.dtype)
    return node.op(select(spreading.mask, spreading.spread(terms), neutral), **node.attributes)


def _masked_store(node: Node) -> Value | None:
    x, updates, *indices = node.operands
    if node.attributes["mode"] != "set" or updates.rank != 1 or _count_of(updates.shape[0]) is None:
        return None
    if (mask := _mask_of(x, indices)) is None or not (spreading := _Spreading(mask)).admits(updates):
        return None
    merged = select(mask, spreading.spread(updates), respell(flatten(x), mask.shape))
    return reshape(respell(merged, (x.type.element_count,)), shape=x.shape)


def _count_as_value(node: Node) -> Value | None:
    """So that a mean can count in the pass that sums."""
    builder, count = current_builder(), _count_of(node.attributes["size"])
    return count if count is not None and any(each is count.node for each in builder.open_regions[-1].nodes) else None


MASK_RULES = (
    Rule(tuple(_COMBINERS), _masked_total),
    Rule((scatter,), _masked_store),
    Rule((size_value,), _count_as_value),
)
