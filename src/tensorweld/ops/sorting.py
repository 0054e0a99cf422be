"""Sorting, and searching what is sorted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweld.ir import scalar
from tensorweld.ir.dtypes import Array, Category, as_dtype, int64, is_a, uint64
from tensorweld.ir.graph import Node
from tensorweld.ir.loops import Order
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.op import Kind, Op
from tensorweld.ir.scalar import Buffer, Expr, Load, Local, SizeValue, as_index
from tensorweld.ir.symbolic import Size
from tensorweld.ir.types import TensorType
from tensorweld.ops.elementwise import shared_dtype

_DIGIT_BITS = 8
_SHORTEST_RADIX_SORT = 96  # Below this, counting the digits costs more than comparing the keys.


def _sort_key(x: Expr) -> Expr:
    """A uint64 that is ordered as NumPy orders `x`: both zeros are equal, and NaN comes last."""
    top = 1 << (8 * x.dtype.itemsize - 1)
    if not is_a(x.dtype, Category.FLOAT):
        return scalar.cast(x, uint64) + (top if is_a(x.dtype, Category.SIGNED) else 0)
    bits = scalar.cast(scalar.Apply("bits", (x + 0,), as_dtype(f"u{x.dtype.itemsize}")), uint64)
    ordered = scalar.select(bits < top, bits + top, (2 * top - 1) - bits)
    return scalar.select(scalar.apply("equal", x, x), ordered, scalar.literal(2 * top - 1, uint64))


@dataclass(frozen=True)
class _Pairs:
    """(key, position) pairs that move between the two halves of the scratch. They start at `source` now."""

    writer: KernelWriter
    keys: Buffer
    places: Buffer
    length: Size
    source: Local

    @property
    def other_half(self) -> Expr:
        return SizeValue(self.length) - self.source

    def key(self, position: Expr) -> Expr:
        return Load(self.keys, as_index(position))

    def move(self, position: Expr, output: Expr) -> None:
        for buffer in (self.places, self.keys):
            self.writer.assign(Load(buffer, as_index(output)), Load(buffer, as_index(position)))


def _merge_sort(pairs: _Pairs) -> None:
    writer, source, count = pairs.writer, pairs.source, SizeValue(pairs.length)

    def smaller(left: Expr, right: Expr) -> Expr:
        return scalar.apply("minimum", left, right)

    width = writer.variable(scalar.literal(1, int64))
    with writer.repeat(width < count):
        left, output, end = writer.variable(source), writer.variable(pairs.other_half), source + count
        with writer.repeat(left < end):
            middle = writer.variable(smaller(left + width, end))
            right, stop = writer.variable(middle), writer.variable(smaller(middle + width, end))
            with writer.repeat((left < middle) | (right < stop)):
                is_smaller = pairs.key(smaller(right, end - 1)) < pairs.key(smaller(left, end - 1))
                takes_right = writer.variable((left >= middle) | ((right < stop) & is_smaller))
                pairs.move(scalar.select(takes_right, right, left), output)
                writer.assign(right, right + scalar.cast(takes_right, int64))
                writer.assign(left, left + scalar.cast(~takes_right, int64))
                writer.assign(output, output + 1)
            writer.assign(left, stop)
        writer.assign(source, pairs.other_half)
        writer.assign(width, width * 2)


def _radix_sort(pairs: _Pairs) -> None:
    """From the lowest digit up, for as long as any keys differ. Small ids therefore take few passes."""
    writer, buckets = pairs.writer, 1 << _DIGIT_BITS
    cursors = writer.scratch(int64, buckets)
    differences, shift = (writer.variable(scalar.literal(0, uint64)) for _ in range(2))
    with writer.loop(Order.SERIAL, pairs.length) as (each,):
        writer.assign(
            differences, differences | scalar.apply("bitwise_xor", Load(pairs.keys, each), Load(pairs.keys, 0))
        )

    def cursor_of(position: Expr) -> Load:
        digit = scalar.apply("right_shift", pairs.key(position), shift) & (buckets - 1)
        return Load(cursors, as_index(writer.variable(scalar.cast(digit, int64))))

    with writer.repeat(scalar.apply("right_shift", differences, shift) > 0):
        with writer.loop(Order.PARALLEL, buckets) as (bucket,):
            writer.assign(Load(cursors, bucket), scalar.literal(0, int64))
        with writer.loop(Order.SERIAL, pairs.length) as (each,):
            writer.update(cursor_of(pairs.source + SizeValue(each)), "add", scalar.literal(1, int64))
        start = writer.variable(pairs.other_half)
        with writer.loop(Order.SERIAL, buckets) as (bucket,):
            count = writer.variable(Load(cursors, bucket))
            writer.assign(Load(cursors, bucket), start)
            writer.assign(start, start + count)
        with writer.loop(Order.SERIAL, pairs.length) as (each,):
            cursor = cursor_of(position := pairs.source + SizeValue(each))
            output = writer.variable(cursor)
            pairs.move(position, output)
            writer.assign(cursor, output + 1)
        writer.assign(pairs.source, pairs.other_half)
        writer.assign(shift, shift + _DIGIT_BITS)


def _lower_argsort(writer: KernelWriter, node: Node) -> None:
    (x,) = node.operands
    length = x.shape[-1]
    keys, places = writer.scratch(uint64, 2 * length), writer.scratch(int64, 2 * length)
    with writer.loop(Order.PARALLEL, *x.shape[:-1]) as row:
        with writer.loop(Order.PARALLEL, length) as (position,):
            writer.assign(Load(keys, position), _sort_key(writer.read(x, (*row, position))))
            writer.assign(Load(places, position), SizeValue(position))
        pairs = _Pairs(writer, keys, places, length, writer.variable(scalar.literal(0, int64)))
        with writer.when(SizeValue(length) < _SHORTEST_RADIX_SORT):
            _merge_sort(pairs)
        with writer.otherwise():
            _radix_sort(pairs)
        with writer.loop(Order.PARALLEL, length) as (position,):
            writer.assign(writer.place(node.result, (*row, position)), Load(places, as_index(pairs.source) + position))


def _infer_argsort(x: TensorType) -> TensorType:
    shared_dtype("argsort", (x,))
    return TensorType(int64, x.shape)


def _reference_argsort(x: Array) -> Any:
    return np.argsort(x, axis=-1, kind="stable")


# Stable and ascending, along the last axis.
argsort = Op(
    name="argsort",
    kind=Kind.OPAQUE,
    infer=_infer_argsort,
    reference=_reference_argsort,
    lower=_lower_argsort,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
)


def _precedes(left: Expr, right: Expr) -> Expr:
    """NumPy's order, in which NaN comes last."""
    if not is_a(left.dtype, Category.FLOAT):
        return left < right
    return (left < right) | (scalar.apply("not_equal", right, right) & scalar.apply("equal", left, left))


def _lower_search_sorted(writer: KernelWriter, node: Node) -> None:
    """A bisection, which stays in range whether or not the vector is sorted."""
    ordered, values = node.operands
    with writer.loop(Order.PARALLEL, *values.shape) as index:
        wanted = writer.variable(writer.read(values, index))
        low, high = writer.variable(scalar.literal(0, int64)), writer.variable(SizeValue(ordered.shape[0]))
        with writer.repeat(low < high):
            middle = writer.variable(scalar.apply("right_shift", low + high, 1))
            probe = writer.read(ordered, (as_index(middle),))
            is_before = ~_precedes(wanted, probe) if node.attributes["right"] else _precedes(probe, wanted)
            moves_up = writer.variable(is_before)
            writer.assign(low, scalar.select(moves_up, middle + 1, low))
            writer.assign(high, scalar.select(moves_up, high, middle))
        writer.assign(writer.place(node.result, index), low)


def _infer_search_sorted(ordered: TensorType, values: TensorType, *, right: bool) -> TensorType:
    shared_dtype("search_sorted", (ordered, values))
    return TensorType(int64, values.shape)


# How many elements of a sorted vector precede each value; with `right`, equal ones count too.
search_sorted = Op(
    name="search_sorted",
    kind=Kind.OPAQUE,
    infer=_infer_search_sorted,
    reference=lambda ordered, values, right: np.searchsorted(ordered, values, "right" if right else "left"),
    lower=_lower_search_sorted,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
)
