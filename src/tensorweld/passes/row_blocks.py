"""Computes a product that is far larger than its operands, and what is made of it, a block of rows at a time.

The gradient of attention has several values with an element for each query and key. It only ever reduces them again,
so a loop over blocks of queries needs memory that grows with the length, and not with its square.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache

from tensorweld.ir.dtypes import Category, bool_, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, ceil_div, minimum
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.control import repeat
from tensorweld.ops.creation import full, number, positions
from tensorweld.ops.elementwise import is_plainly_elementwise
from tensorweld.ops.indexing import scatter
from tensorweld.ops.nn import log_softmax, softmax
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.views import broadcast, narrow, reshape, transpose

_BLOCK_ROWS = 128
_FEWEST_ELEMENTS, _LEAST_GROWTH = 1 << 22, 8

Users = Mapping[Value, Sequence[Node]]


def _row_axis(node: Node, position: int, axis: int) -> int | None:
    """Where the rows of this operand lie in the result, if each row of that depends on one row alone."""
    if node.op is transpose:
        return int(node.attributes["order"].index(axis))
    if node.op.kind is Kind.REDUCTION or node.op in (softmax, log_softmax):
        return axis if axis not in node.attributes.get("axes", [axis]) else None
    if node.op is matmul:
        return axis if axis != node.result.rank - 1 - position else None
    if node.op is reshape:
        source, result = node.operands[0], node.result
        is_kept = source.shape[-2:] == result.shape[-2:] and axis >= source.rank - 2
        return axis + result.rank - source.rank if is_kept else None
    if node.op is broadcast:
        return axis if node.operands[0].shape[axis] == node.result.shape[axis] else None
    return axis if is_plainly_elementwise(node) else None


class _Family:
    """A product, the values that follow from it row by row, and the nodes that bring those back to a small size."""

    def __init__(self, product: Value, users: Users, results: Collection[Value]) -> None:
        self.axes = {product: product.rank - 2}
        self.ends: dict[Node, tuple[int, int]] = {}  # With the operand that has the rows, and their axis in it.
        self.is_closed = True
        pending, arrivals = [product], dict[Value, tuple[int, int]]()
        while pending:
            axis = self.axes[value := pending.pop()]
            escapes = value in results
            for node in users[value]:
                position = node.operands.index(value)
                own = _row_axis(node, position, axis)
                if node.op is matmul or (node.op is reduce_sum and own is None):
                    self.ends[node] = position, axis
                    self.is_closed &= node.operands.count(value) == 1
                elif own is None:
                    escapes |= node.op is not attend
                elif node.result not in self.axes:
                    self.axes[node.result], arrivals[node.result] = own, (position, axis)
                    pending.append(node.result)
                else:
                    self.is_closed &= self.axes[node.result] == own
            if escapes and value.node and value is not product and value.shape[-1] == 1 and axis == value.rank - 2:
                self.ends[value.node] = arrivals[value]
            else:
                self.is_closed &= not escapes

    def pays(self, product: Value, users: Users, graph: Graph) -> bool:
        """Only a sum over the rows, or an attention's own scores, mark it as more than a layer's ordinary result."""
        sums = any(_row_axis(node, *place) is None for node, place in self.ends.items())
        attends = any(node.op is attend for value in self.axes for node in users[value])
        return self.is_closed and bool(self.ends) and (sums or attends) and dwarfs_its_operands(product, graph.hints)


class _Blocker(Rewriter):
    def __init__(self, source: Graph, families: Sequence[_Family]) -> None:
        super().__init__(source)
        self._axes = {value: axis for family in families for value, axis in family.axes.items()}
        self._ends = {node: place for family in families for node, place in family.ends.items()}
        self._waiting: list[Node] = []

    def copy_region(self, region: Region) -> list[Value]:
        if region is not self.source:
            return super().copy_region(region)
        for param in region.params:
            self.copies[param] = self.parameter(param.name, param.type)
        for node in region.nodes:
            is_needed = bool(node.regions) or any(each.node in self._waiting for each in node.operands)
            if self._waiting and (
                is_needed or (node in self._ends and self._rows(node) != self._rows(self._waiting[0]))
            ):
                self._loop()
            if node in self._ends:
                self._waiting.append(node)
            else:
                with self.at(node.location):
                    self.copies.update(zip(node.results, self.copy_node(node)))
        if self._waiting:
            self._loop()
        return [self.copies[result] for result in region.results]

    def _rows(self, end: Node) -> Size:
        position, axis = self._ends[end]
        operand: Value = self.copies[end.operands[position]]
        return operand.shape[axis]

    def _loop(self) -> None:
        """One for all the ends that wait, which so share their blocks."""
        ends, self._waiting = self._waiting, []
        rows = self._rows(ends[0])

        def step(counter: Size, goes_on: Value, *totals: Value) -> list[Value]:
            start = counter * _BLOCK_ROWS
            blocks = _Blocks(self.copies, self._axes, start, minimum(rows - start, _BLOCK_ROWS))
            return [goes_on, *(blocks.added_to(total, end, *self._ends[end]) for end, total in zip(ends, totals))]

        with self.at(ends[0].location):
            zeros = (full(self.resolve(end.result.shape), 0, end.result.dtype) for end in ends)
            _, *totals = repeat([number(True, bool_), *zeros], step, ceil_div(rows, _BLOCK_ROWS))
        self.copies.update(zip((end.result for end in ends), totals))


class _Blocks:
    """Some rows of the source's values. A large value is computed for them, and a small one is sliced."""

    def __init__(self, copies: Mapping[Value, Value], members: Mapping[Value, int], start: Size, length: Size) -> None:
        self._copies, self._members, self._start, self._length = copies, members, start, length
        self._squares = {shape[-2:] for each in members if 1 not in (shape := each.shape)[-2:]}
        self.of = cache(self._block)

    def added_to(self, total: Value, end: Node, position: int, axis: int) -> Value:
        if (own := _row_axis(end, position, axis)) is None:
            others = {1 - position: end.result.rank - 2 + position} if end.op is matmul else {}
            return total + self._applied(end, {position: axis, **others})
        block = self._computed(end, own)
        places = (positions(block.shape, each, self._start if each == own else 0) for each in range(block.rank))
        return scatter(total, block, *places, mode="set")

    def _block(self, value: Value, axis: int) -> Value:
        node = value.node
        if node and (self._members.get(value) == axis or self._is_made_by_rows(node, axis)):
            return self._computed(node, axis)
        return narrow(self._copies[value], axis, self._start, self._length)

    def _is_made_by_rows(self, node: Node, axis: int) -> bool:
        """As a mask is, which is as large as the product."""
        if node.op is reshape:
            is_kept = node.operands[0].shape[-2:] == node.result.shape[-2:]
            return is_kept and node.result.shape[-2:] in self._squares and axis >= node.result.rank - 2
        if node.op is broadcast:
            return node.operands[0].shape[axis] in (1, node.result.shape[axis])
        return is_plainly_elementwise(node) and node.result.shape[-2:] in self._squares

    def _computed(self, node: Node, axis: int) -> Value:
        first, shape = node.operands[0], with_entry(current_builder().resolve(node.result.shape), axis, self._length)
        if node.op is broadcast:
            return broadcast(self._copies[first] if first.shape[axis] == 1 else self.of(first, axis), shape=shape)
        if node.op is reshape:
            return reshape(self.of(first, axis + first.rank - node.result.rank), shape=shape)
        if node.op is transpose:
            return self._applied(node, {0: node.attributes["order"][axis]})
        if node.op is matmul and axis >= first.rank - 2:
            return self._applied(node, {axis - first.rank + 2: axis})
        return self._applied(node, dict.fromkeys(range(len(node.operands)), axis))

    def _applied(self, node: Node, axes: Mapping[int, int]) -> Value:
        operands = [
            self.of(each, axes[at]) if at in axes else self._copies[each] for at, each in enumerate(node.operands)
        ]
        with current_builder().at(node.location):
            return current_builder().emit(node.op, operands, **node.attributes)


def in_row_blocks(graph: Graph) -> Graph:
    if not (products := [node.result for node in graph.nodes if node.op is matmul and _may_be_blocked(node.result)]):
        return graph
    users: defaultdict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for operand in dict.fromkeys(node.operands):
            users[operand].append(node)
    kept = {*graph.results, *(each for node in graph.nodes if node.regions for each in node.captured())}
    families = [it for each in products if (it := _Family(each, users, kept)).pays(each, users, graph)]
    return _Blocker(graph, families).run() if families else graph


def _may_be_blocked(product: Value) -> bool:
    assert product.node is not None
    depth = product.node.operands[0].shape[-1]
    least = _LEAST_GROWTH * (depth if isinstance(depth, int) else 1)
    is_wide = is_a(product.dtype, Category.FLOAT) and product.dtype.itemsize >= 4
    return is_wide and not any(isinstance(side, int) and side < least for side in product.shape[-2:])


def dwarfs_its_operands(product: Value, hints: Hints) -> bool:
    assert product.node is not None
    (rows, depth), columns = product.node.operands[0].shape[-2:], product.shape[-1]
    margins = rows * columns - _FEWEST_ELEMENTS, rows * columns - _LEAST_GROWTH * depth * (rows + columns)
    return _may_be_blocked(product) and hints.choose(at_least(minimum(*margins), 0))
