"""Finding the elements that a sort would put at some positions, without sorting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Category, DType, float64, int64, uint8, uint64
from tensorweld.ir.graph.contracts import Contract
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, Local, SizeValue, as_index
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.types import Index, TensorType
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.creation import from_size, full_like
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.ops.indexing import along_axis, gather, scatter
from tensorweld.ops.sorting import argsort
from tensorweld.support.errors import ShapeError

# Knuth's linear congruential generator. Its draws only choose pivots, so no result depends on them.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407


@dataclass(frozen=True)
class _Row:
    """Quickselect on a copy of a row. Nothing before a marked position is greater than anything from there on.

    The marks stay from one rank to the next, so `k` ranks of `n` elements take `n * log(k)` steps.
    """

    writer: KernelWriter
    items: Buffer
    places: Buffer | None  # Where each item came from.
    marks: Buffer
    state: Local

    def item(self, position: Expr) -> Load:
        return Load(self.items, as_index(position))

    def mark(self, position: Expr) -> None:
        self.writer.assign(Load(self.marks, as_index(position)), scalar.literal(1, uint8))

    def nearest_mark(self, start: Expr, step: int) -> Local:
        position = self.writer.variable(start)
        with self.writer.repeat(Load(self.marks, as_index(position)) < 1):
            self.writer.assign(position, position + step)
        return position

    def drawn(self, low: Expr, high: Expr) -> Expr:
        self.writer.assign(self.state, self.state * _MULTIPLIER + _INCREMENT)
        share = scalar.cast(scalar.apply("right_shift", self.state, 40), float64) * 2.0**-24
        position = self.writer.variable(low + scalar.cast(share * scalar.cast(high - low, float64), int64))
        return self.writer.variable(self.item(position))

    def pivot(self, low: Expr, high: Expr) -> Expr:
        """The median of three."""
        a, b, c = (self.drawn(low, high) for _ in range(3))
        least, greatest = scalar.select(a < b, a, b), scalar.select(a < b, b, a)
        return self.writer.variable(scalar.select(c < least, least, scalar.select(c < greatest, c, greatest)))

    def swap(self, buffer: Buffer, first: Expr, second: Expr) -> Expr:
        """Gives what was at the first position."""
        moved = self.writer.variable(Load(buffer, as_index(first)))
        self.writer.assign(Load(buffer, as_index(first)), Load(buffer, as_index(second)))
        self.writer.assign(Load(buffer, as_index(second)), moved)
        return moved

    def partition(self, low: Expr, high: Expr, split: Local, goes_first: Callable[[Expr], Expr]) -> None:
        """Every element is swapped, since a branch on its side could not be predicted."""
        writer = self.writer
        position = writer.variable(low)
        with writer.repeat(position < high):
            element = self.swap(self.items, position, split)
            if self.places is not None:
                self.swap(self.places, position, split)
            writer.assign(split, split + scalar.cast(goes_first(element), int64))
            writer.assign(position, position + 1)

    def settle(self, rank: Expr) -> None:
        writer = self.writer
        low, high = self.nearest_mark(rank, -1), self.nearest_mark(rank + 1, 1)
        with writer.repeat(low + 1 < high):
            pivot, split = self.pivot(low, high), writer.variable(low)
            self.partition(low, high, split, lambda element: element < pivot)
            with writer.when(split <= low):  # The pivot is the least, so its equals are all in their places.
                self.partition(low, high, split, lambda element: element <= pivot)
                with writer.repeat(low + 1 < split):
                    writer.assign(low, low + 1)
                    self.mark(low)
            self.mark(split)
            writer.assign(high, scalar.select(rank < split, split, high))
            writer.assign(low, scalar.select(rank < split, low, split))


def _filled(writer: KernelWriter, x: Value, outer: Index, *, keeps_places: bool) -> _Row:
    """A row with its NaNs at the end already, each in its place."""
    length = x.shape[-1]
    items, places = writer.scratch(x.dtype, length), writer.scratch(int64, length) if keeps_places else None
    row = _Row(writer, items, places, writer.scratch(uint8, length + 1), writer.variable(scalar.literal(0, uint64)))
    front, back = writer.variable(scalar.literal(0, int64)), writer.variable(SizeValue(length - 1))
    with writer.loop(Order.SERIAL, length) as (each,):
        element = writer.variable(writer.read(x, (*outer, each)))
        is_number = scalar.apply("equal", element, element)
        target = as_index(writer.variable(scalar.select(is_number, front, back)))
        writer.assign(Load(items, target), element)
        writer.assign(Load(row.marks, target), scalar.cast(~is_number, uint8))
        if places is not None:
            writer.assign(Load(places, target), SizeValue(each))
        writer.assign(front, front + scalar.cast(is_number, int64))
        writer.assign(back, back - scalar.cast(~is_number, int64))
    for end in (0, length):
        row.mark(SizeValue(end))
    return row


def _lower(writer: KernelWriter, node: Node, *, gives_order: bool) -> None:
    x, ranks = node.operands
    with writer.loop(Order.PARALLEL, *x.shape[:-1]) as outer:
        row = _filled(writer, x, outer, keeps_places=gives_order)
        with writer.loop(Order.SERIAL, ranks.shape[-1]) as (each,):
            wanted = scalar.apply("maximum", writer.read(ranks, (*outer, each)), 0)
            row.settle(rank := writer.variable(scalar.apply("minimum", wanted, SizeValue(x.shape[-1] - 1))))
            if row.places is None:
                writer.assign(writer.place(node.result, (*outer, each)), row.item(rank))
        if row.places is not None:
            with writer.loop(Order.SERIAL, x.shape[-1]) as (each,):
                writer.assign(writer.place(node.result, (*outer, each)), Load(row.places, each))


def _sources(x: Value, ranks: Value) -> list[Value]:
    last = x.rank - 1
    within = minimum(maximum(ranks, 0), from_size(x.shape[last] - 1))
    return along_axis(x, gather(argsort(x), *along_axis(x, within, last)), last)


def _rows_and_ranks(name: str, x: TensorType, ranks: TensorType) -> DType:
    if x.rank == 0 or ranks.rank != x.rank or ranks.shape[:-1] != x.shape[:-1] or ranks.dtype != int64:
        raise ShapeError(f"{name} needs int64 ranks for each row of {x}, got {ranks}")
    return shared_dtype(name, (x, ranks))


def _infer_partition_order(x: TensorType, ranks: TensorType) -> TensorType:
    _rows_and_ranks("partition_order", x, ranks)
    return TensorType(int64, x.shape)


def _selection(name: str, **rest: Any) -> Op:
    """Rows lie along the last axis, and NaN comes last. A rank beyond an end of its row stands for that end."""
    contract = Contract(2, needs=lambda x, _: [(at_least(x.shape[-1], 1), "rows that are not empty")])
    return Op(
        name=name, kind=Kind.OPAQUE, contract=contract, promotes=slice(1), accepts=Category.ORDERED, widens=True, **rest
    )


# The elements that so many others precede.
at_ranks = _selection(
    "at_ranks",
    infer=lambda x, ranks: TensorType(_rows_and_ranks("at_ranks", x, ranks), ranks.shape),
    reference=lambda x, ranks: np.take_along_axis(np.sort(x), np.clip(ranks, 0, x.shape[-1] - 1), -1),
    lower=partial(_lower, gives_order=False),
    derivative=lambda gradient, _, x, ranks: scatter(full_like(x, 0), gradient, *_sources(x, ranks), mode="add"),
)
# Any order in which those elements are at their ranks, with none greater before them and none less after.
partition_order = _selection(
    "partition_order",
    infer=_infer_partition_order,
    reference=lambda x, ranks: np.argsort(x, kind="stable"),
    lower=partial(_lower, gives_order=True),
)

# For a target on which many threads sort a row sooner than one selects from it.
BY_SORTING: dict[Op, Callable[[Value, Value], Value]] = {
    at_ranks: lambda x, ranks: gather(x, *_sources(x, ranks)),
    partition_order: lambda x, ranks: argsort(x),
}
