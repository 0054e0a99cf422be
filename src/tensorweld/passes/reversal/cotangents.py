"""Sums the shares of each value's cotangent.

Inside a loop, the share from `x[i]` must not become an array as large as `x`. So it is kept as a *pick*: the gradient
of the elements that were read, with their indices. A pick goes back through views by changing its indices, and is
then added in place to the total that the backward loop carries.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tensorweld.ir.dtypes import DType, float32, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.shapes.symbolic import Size, free, is_nonnegative, product
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.arithmetic import add, truncating_divide
from tensorweld.ops.creation import from_size, full_like, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import coordinates, gather, scatter
from tensorweld.ops.logic import equal
from tensorweld.ops.sparse import add_n, is_sparse, parts, to_dense
from tensorweld.ops.views import assume, reshape, strided_slice, transpose

_MOST_TINY_ELEMENTS = 16  # An array this small is cheaper to handle whole than in parts.

# Each element of their result is one of their first operand, and they are cheap to take of `positions`.
PICKING_OPS = strided_slice, gather, reshape, transpose, assume


def is_tiny(type: TensorType) -> bool:
    return isinstance(count := type.element_count, int) and count <= _MOST_TINY_ELEMENTS


def summing_dtype(value: Value) -> DType:
    """A narrow sum would stop growing."""
    return float32 if is_narrow(value.dtype) else value.dtype


@dataclass(frozen=True)
class Pick:
    gradient: Value
    indices: Sequence[Value]

    def added_to(self, total: Value) -> Value:
        return scatter(total, astype(self.gradient, total.dtype), *self.indices, mode="add")

    def before(self, view: Node) -> Pick:
        """The same elements, as places in the view's operand."""
        x, given = view.operands[0], current_builder().resolve_attributes(view)
        indices = list(self.indices)
        if view.op is gather:
            indices = [gather(each, *indices) for each in view.operands[1:]]
        elif view.op is transpose:
            indices = [indices[given["order"].index(axis)] for axis in range(x.rank)]
        elif view.op is strided_slice:
            indices = list(map(_moved, indices, given["starts"], given["steps"], view.result.shape))
        elif view.op is reshape and [each for each in x.shape if each != 1] == [e for e in given["shape"] if e != 1]:
            long = (index for index, size in zip(indices, given["shape"]) if size != 1)
            indices = [full_like(self.indices[0], 0) if size == 1 else next(long) for size in x.shape]
        elif view.op is reshape:
            indices = [gather(reshape(positions(x.shape, axis), **given), *indices) for axis in range(x.rank)]
        return Pick(self.gradient, indices)


def _moved(index: Value, start: Size, step: int, size: Size) -> Value:
    if size == 1:
        return full_like(index, 0) + from_size(start) if index.rank else from_size(start)
    index = index if step == 1 else index * step
    return index if start == 0 else index + from_size(start)


def pick_of(node: Node, gradient: Value) -> Pick | None:
    """The share of a node that reads only a part of its operand."""
    if node.op is gather:
        return Pick(gradient, node.operands[1:])
    given = current_builder().resolve_attributes(node)
    # The dense gradient of a tiny array fuses, and keeps it in registers.
    if node.op is not strided_slice or (is_tiny(node.operands[0].type) and not free(*given["starts"])):
        return None
    moves = enumerate(zip(given["starts"], given["steps"]))
    if all(size == 1 for size in gradient.shape):
        return Pick(reshape(gradient, shape=()), list(map(from_size, given["starts"])))
    return Pick(gradient, [positions(gradient.shape, axis, *move) for axis, move in moves])


def behind_views(values: Iterable[Value]) -> tuple[list[Value], list[Node]]:
    """The arrays that the values are views of, and the nodes in between, in an order in which they can run.

    A view costs nothing, but a total for its gradient would be as large as it is. So a region adds to the array's.
    """
    arrays: dict[Value, None] = {}
    views: dict[Node, None] = {}
    for value in values:
        chain = []
        while (node := value.node) and node.op in PICKING_OPS and node.op is not gather and not is_tiny(value.type):
            chain.append(node)
            value = node.operands[0]
        arrays[value] = None
        views |= dict.fromkeys(reversed(chain))
    return list(arrays), list(views)


def overwritten(total: Value, indices: Sequence[Value]) -> tuple[Value, Value]:
    """Splits the cotangent of a write to places that may repeat: into that of the array, and that of the updates.

    Only the last write to a place counts. Finding it takes scratch memory as large as the array, and the total itself
    can serve, since those places become 0 anyway. Each write leaves its number there, in digits that a float holds.
    """
    shape, share = indices[0].shape, gather(total, *indices)
    turns, base = reshape(positions([product(shape)], 0), shape=shape), 2 ** int(np.finfo(total.dtype).nmant)
    has_one_digit = base > 2**48 or is_nonnegative(base - product(shape))
    for digit in [turns] if has_one_digit else [turns & (base - 1), truncating_divide(turns, base)]:
        total = scatter(total, written := astype(digit, total.dtype), *indices, mode="set")
        share = select(equal(gather(total, *indices), written), share, 0)
    return scatter(total, full_like(share, 0), *indices, mode="set"), share


class Cotangents:
    """With `in_place`, as inside a loop, each value has one dense total at most, and picks wait for it."""

    def __init__(self, *, in_place: bool) -> None:
        self.in_place = in_place
        self._shares: dict[Value, list[Value]] = defaultdict(list)
        self._picks: dict[Value, list[Pick]] = defaultdict(list)

    def __contains__(self, value: Value) -> bool:
        return value in self._shares or value in self._picks

    def add(self, value: Value, share: Value | Pick) -> None:
        if isinstance(share, Pick):
            self._picks[value].append(share)
        elif self.in_place and is_sparse(share):
            rows, values = parts(share)
            self._picks[value].append(Pick(values, coordinates(share, {0: rows}, 0)))
        else:
            self._shares[value].append(share)
        if self.in_place and value in self._shares:
            shares = self._shares[value]
            total = reduce(add, (astype(each, shares[0].dtype) for each in shares))
            for pick in self._picks.pop(value, ()):
                total = pick.added_to(total)
            self._shares[value] = [total]

    def only_picks(self, value: Value) -> list[Pick]:
        """Its picks, if it has no dense share."""
        return [] if value in self._shares else self._picks.get(value, [])

    def take(self, value: Value) -> Value | None:
        """Removes its dense total, for a region to add to."""
        return self._shares.pop(value)[0] if self.in_place and value in self._shares else None

    def total(self, value: Value) -> Value:
        """It is row-sparse if every share is, and may have a wider dtype than the value."""
        if value not in self._shares:
            self.add(value, full_like(value, 0, summing_dtype(value) if value in self._picks else None))
        shares = self._shares[value]
        return add_n(*shares) if any(map(is_sparse, shares)) else reduce(add, shares)

    def dense(self, value: Value) -> Value:
        return astype(to_dense(self.total(value)), value.dtype)
