"""Sorting on a CPU: one thread to a row, by merging if the row is short and by digits otherwise."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorweld.fusion.axes import normalise, substituted
from tensorweld.ir.dtypes import int64, uint64
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Kernel, Loop, Order, Sort, Store, extent
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, Local, SizeValue, as_index
from tensorweld.ir.lowering import Names, StatementWriter
from tensorweld.ir.shapes.symbolic import Size

_DIGIT_BITS = 8
_SHORTEST_RADIX_SORT = 96  # Below this, counting the digits costs more than comparing the keys.


def as_loops(kernel: Kernel, sort: Sort) -> Kernel:
    names = Names()
    writer, column, length = StatementWriter(names), sort.column, extent(sort.column)
    keys, places = writer.scratch(uint64, 2 * length), writer.scratch(int64, 2 * length)
    fill = Store(keys, column, sort.value), Store(places, column, SizeValue(column))
    writer.statements.append(Loop(Order.PARALLEL, (column,), fill))
    pairs = _Pairs(writer, keys, places, length, writer.variable(scalar.literal(0, int64)))
    with writer.when(SizeValue(length) < _SHORTEST_RADIX_SORT):
        _merge_sort(pairs)
    with writer.otherwise():
        _radix_sort(pairs)
    source = Load(places, as_index(pairs.source) + column)
    writer.statements.append(Loop(Order.PARALLEL, (column,), substituted(sort.body, {sort.local: source})))
    rows = Loop(Order.PARALLEL, sort.batch, tuple(writer.statements))
    return replace(kernel, scratch=tuple(writer.scratch_sizes.items()), body=normalise((rows,), names))


@dataclass(frozen=True)
class _Pairs:
    """(key, position) pairs that move between the two halves of the scratch. They start at `source` now."""

    writer: StatementWriter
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
