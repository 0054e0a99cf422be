"""Generates a convolution that keeps its channels apart, as planes, and has its vectors along the image's lines.

A task copies a block of the image, a few channels at a time, with its padding. A stride splits each channel
into one plane for each phase. Every tap then reads whole vectors, whatever the number of channels or filters.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, enter_block, wanted_tasks, whole
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL
from tensorweld.backends.cpu.convolution import subnormals
from tensorweld.backends.cpu.convolution.plane_blocks import BLOCKS_PER_THREAD, Block, Cuts
from tensorweld.backends.cpu.products.packing import Span, has_plain_rows, left_operand, lies_along, pack, ranges
from tensorweld.backends.llvm.builder import BOOL, F32, I64, Function, Reg, Variable, ceil_div
from tensorweld.backends.llvm.evaluator import Lanes
from tensorweld.fusion.axes import substituted
from tensorweld.ir.dtypes import float32
from tensorweld.ir.kernel.loops import Convolution, Loop, Order, accesses, extent
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, is_direct
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size

_SHORT_LINE = 4  # Lanes, for the lines of a network's last, small images.


def generate_convolution(scope: Scope, convolution: Convolution, *, flushes: bool) -> None:
    fn, cuts = scope.fn, Cuts.of(scope, convolution)
    block, images = cuts.block(scope), batch_count(scope, convolution.batch) * convolution.groups
    sides = [whole(scope, axis).stop for axis in convolution.axes]
    filter_blocks = ceil_div(fn.const(cuts.filters, I64), block.filters)
    units = math.prod(map(ceil_div, sides, block.sizes), start=images * filter_blocks)
    work = math.prod(sides, start=images * cuts.work_per_pixel)
    count = fn.min(fn.min(wanted_tasks(scope, work), tasks.thread_count(scope) * BLOCKS_PER_THREAD), units)

    def task(scope: Scope, number: Reg, worker: Reg) -> None:
        passed = scope.values
        own = Block(cuts, passed["filters"], [passed[f"size{axis}"] for axis in range(len(sides))])
        start, stop = (each * passed["units"] // passed["count"] for each in (number, number + 1))
        _Task(scope, own, worker, flushes=flushes).run(start, stop)

    tasks.reserve(scope, _scratch(block), count)
    sizes = {f"size{axis}": size for axis, size in enumerate(block.sizes)}
    tasks.fork(scope, count, task, units=units, count=count, filters=block.filters, **sizes)


def _scratch(block: Block) -> list[Reg]:
    """The bytes of the image's copy, the sums, the weights' copy, and the tables of offsets and positions."""
    cuts, convolution = block.cuts, block.cuts.convolution
    depth = block.filters.fn.const(cuts.channels_at_once * cuts.taps, I64)
    weight = convolution.weight
    copies_weights = isinstance(weight, Expr) and not has_plain_rows(weight, convolution.row, convolution.depth)
    floats = (
        block.plane * (cuts.channels_at_once * cuts.phases),
        block.plane * block.filters,
        depth * block.filters * int(copies_weights),
    )
    return [*(count * F32.bytes for count in floats), depth * I64.bytes, block.plane // cuts.lanes * I64.bytes]


@contextmanager
def _loops(fn: Function, counts: Sequence[Reg | int]) -> Iterator[list[Reg]]:
    with ExitStack() as stack:
        yield [stack.enter_context(fn.loop(0, each)) for each in counts]


def _dot(start: Reg, positions: Sequence[Reg], strides: Sequence[Reg]) -> Reg:
    return sum((position * stride for position, stride in zip(positions, strides)), start)


class _Task:
    def __init__(self, scope: Scope, block: Block, worker: Reg, *, flushes: bool) -> None:
        self._scope, self._block, self._cuts, self._flushes = scope, block, block.cuts, flushes
        self._convolution = block.cuts.convolution
        self._image, self._sums, self._weights, offsets, positions = tasks.workspace(scope, _scratch(block), worker)
        self._plane, self._strides = block.plane, block.strides
        self._offsets = self._list_offsets(offsets)
        self._positions = positions, self._list_positions(positions)

    def run(self, start: Reg, stop: Reg) -> None:
        """Groups count faster than pixels, since they find the padding in place."""
        fn, cuts, convolution, block = self._scope.fn, self._cuts, self._convolution, self._block
        filter_blocks = ceil_div(fn.const(cuts.filters, I64), block.filters)
        per_place = filter_blocks * convolution.groups
        with fn.loop(start // per_place, ceil_div(stop, per_place)) as place:
            scope = self._scope.child()
            pixels = enter_block(scope, place, convolution.batch, dict(zip(convolution.axes, block.sizes)))
            first = place * per_place
            with fn.when((first <= start) | self._meets_padding(scope, pixels)):
                self._pad()
            with fn.loop(fn.max(start - first, 0), fn.min(stop - first, per_place)) as number:
                group = number if cuts.filters <= cuts.tile.filters else number // filter_blocks
                top = group * cuts.filters
                own = Span(convolution.row, top, top + cuts.filters)
                filters = own.part(top + (number - group * filter_blocks) * block.filters, block.filters)
                self._sum(scope.child(), group, filters, pixels)
                self._finish(scope.child(), filters, pixels)

    # Tables

    def _list_offsets(self, table: Reg) -> Reg:
        """For each channel and tap, in the order of the weights."""
        fn, window, count = self._scope.fn, self._convolution.window, Variable(self._scope.fn.const(0, I64))
        with _loops(fn, [self._cuts.channels_at_once, *(each.count for each in window)]) as (plane, *taps):
            for tap, each in zip(taps, window):
                plane = plane * each.phases + tap % each.phases
            shifts = [tap * each.dilation // each.stride for tap, each in zip(taps, window)]
            fn.set_word(table, count.get(), _dot(plane * self._plane, shifts, self._strides))
            count.set(count.get() + 1)
        return table

    def _list_positions(self, table: Reg) -> Reg:
        """Where vectors start, and how many there are. One that crosses the margin goes on in the next line."""
        fn, cuts, (*outer, width) = self._scope.fn, self._cuts, self._block.sizes
        count, covered = Variable(fn.const(0, I64)), Variable(fn.const(0, I64))
        with _loops(fn, outer) as line:
            start = _dot(fn.const(0, I64), line, self._strides)
            is_first = None if cuts.tile.lines == 1 else line[-1] % cuts.line_unit < cuts.line_unit // cuts.tile.lines
            with fn.only_if(is_first), fn.loop(fn.max(start, covered.get()), start + width, cuts.lanes) as position:
                fn.set_word(table, count.get(), position)
                count.set(count.get() + 1)
                covered.set(position + cuts.lanes)
        return count.get()

    def _positions_before(self, end: Reg) -> tuple[Reg, Reg]:
        """The last block may be shorter than the others."""
        table, count = self._positions[0], Variable(self._positions[1])
        with end.fn.repeat(lambda: end.fn.word(table, count.get() - 1) >= end):
            count.set(count.get() - 1)
        return table, count.get()

    # The image

    def _meets_padding(self, scope: Scope, pixels: Sequence[Span]) -> Reg:
        meets, convolution = scope.fn.const(False, BOOL), self._convolution
        for span, taps, before, place in zip(pixels, convolution.window, convolution.padding, convolution.places):
            first, last = (each * taps.stride - scope.first_index(before) for each in (span.start, span.stop - 1))
            meets |= (first < 0) | (last + (taps.count - 1) * taps.dilation >= scope.first_index(extent(place)))
        return meets

    def _pad(self) -> None:
        fn, vector = self._scope.fn, F32.vector(self._cuts.lanes)
        with fn.loop(0, self._plane * (self._cuts.channels_at_once * self._cuts.phases), vector.lanes) as position:
            fn.store(fn.const(self._cuts.tile.identity, vector), self._image.offset(position, F32))

    def _copy_image(self, scope: Scope, channels: Span, pixels: Sequence[Span]) -> None:
        fn, convolution = scope.fn, self._convolution
        with _loops(fn, [each.phases for each in convolution.window]) as phases:
            number, spans, places = fn.const(0, I64), [], {}
            axes = zip(phases, convolution.window, convolution.padding, convolution.places, pixels)
            for phase, taps, before, place, span in axes:
                number = number * taps.phases + phase
                origin = span.start * taps.stride + phase * taps.dilation % taps.stride - scope.first_index(before)
                first, stop = (
                    ceil_div(fn.max(each - origin, 0), taps.stride) for each in (0, scope.first_index(extent(place)))
                )
                step, corner = (symbolic.symbol(f"{name}_{place}", None) for name in ("step", "origin"))
                scope.values[corner], places[place] = origin, corner + step * taps.stride
                spans.append(Span(step, first, fn.max(fn.min(stop, span.length + taps.reach), first)))
            pixel = substituted(convolution.image, places)
            self._copy_box(scope, pixel, channels, spans, self._image.offset(number * self._plane, F32))

    def _copy_box(self, scope: Scope, pixel: Expr, channels: Span, spans: Sequence[Span], plane: Reg) -> None:
        fn, (*outer, line), apart = scope.fn, spans, self._plane * self._cuts.phases
        is_crosswise = lies_along(pixel, channels.axis) and not lies_along(pixel, line.axis)
        walked, strides = (outer, self._strides) if is_crosswise else ([channels, *outer], [apart, *self._strides])
        with ExitStack() as stack:
            at = [stack.enter_context(fn.loop(span.start, span.stop)) for span in walked]
            inner = scope.child({span.axis: position for span, position in zip(walked, at)})
            if is_crosswise:
                pack(inner, pixel, channels, line, plane.offset(_dot(line.start, at, strides), F32), apart)
            else:
                _copy_line(inner, pixel, line, plane.offset(_dot(-channels.start * apart, at, strides), F32))

    # The result

    def _sum(self, scope: Scope, group: Reg, filters: Span, pixels: Sequence[Span]) -> None:
        fn, cuts, convolution = scope.fn, self._cuts, self._convolution
        gap, positions = cuts.line_unit // cuts.tile.lines, self._positions_before(pixels[0].length * self._strides[0])
        with fn.loop(0, cuts.channels, cuts.channels_at_once) as start:
            stop = fn.min(start + cuts.channels_at_once, cuts.channels)
            channels = Span(convolution.channel, group * cuts.channels + start, group * cuts.channels + stop)
            depth = Span(convolution.depth, start * cuts.taps, stop * cuts.taps)
            self._copy_image(scope.child(), channels, pixels)
            weights = self._offsets, depth.length  # A pool's tiles use none, so any memory of their size will do.
            if isinstance(convolution.weight, Expr):
                weights = left_operand(scope.child(), convolution.weight, filters, depth, self._weights)
            with subnormals.flushed(fn) if self._flushes else nullcontext():
                cuts.tile.sweep(
                    scope.target,
                    positions=positions,
                    offsets=(self._offsets, depth.length),
                    weights=weights,
                    filters=filters.length,
                    image=self._image,
                    sums=(self._sums, self._plane),
                    line_step=self._strides[-2:][0] * gap,
                    window_width=fn.const(convolution.window[-1].count, I64),
                    accumulate=start > 0,
                    upcoming=self._upcoming(scope, channels, filters, pixels),
                )

    def _upcoming(self, scope: Scope, channels: Span, filters: Span, pixels: Sequence[Span]) -> list[Reg]:
        """Where the next channel's block starts, and where this block's result will."""
        convolution = self._convolution
        corner = {span.axis: span.start for span in (filters, *pixels)} | {channels.axis: channels.stop}
        for place, span, taps in zip(convolution.places, pixels, convolution.window):
            corner[place] = span.start * taps.stride
        inner, addresses = scope.child(corner), []
        for access in accesses(convolution.image)[:1] + accesses(convolution.body)[-1:]:
            if is_direct(access.offset) and access.buffer.dtype == float32:
                addresses.append(scope.values[access.buffer].offset(inner.first_index(access.offset), F32))
        return addresses if len(addresses) == 2 else [self._image, self._sums]

    def _finish(self, scope: Scope, filters: Span, pixels: Sequence[Span]) -> None:
        spans = (filters, *pixels)
        total = _view(scope, self._sums, dict(zip(spans, (self._plane, *self._strides))))
        body = substituted(self._convolution.body, {self._convolution.local: total})
        loop = Loop(Order.PARALLEL, tuple(span.axis for span in spans), body)
        SERIAL.loop(scope, loop, ranges(*spans), self._cuts.width_unit)


def _copy_line(scope: Scope, pixel: Expr, line: Span, address: Reg) -> None:
    """The last vector overlaps the one before it, since masked stores are slow on some processors."""
    fn, count = scope.fn, scope.target.lanes(F32)

    scope.hoist([each.offset for each in accesses(pixel) if is_direct(each.offset)], frozenset([line.axis]))

    def copy(count: int) -> None:
        lanes = Lanes(line.axis, count, frozenset([line.axis])) if count > 1 else None

        def copy_at(position: Reg) -> None:
            value = scope.child({line.axis: position}, lanes).value(pixel)
            fn.store(value.splat(count) if lanes else value, address.offset(position, F32))

        with fn.loop(line.start, line.stop - count * (count > 1), count) as position:
            copy_at(position)
        if lanes:
            copy_at(line.stop - count)

    short = partial(fn.either, line.length >= _SHORT_LINE, partial(copy, _SHORT_LINE), partial(copy, 1))
    fn.either(line.length >= count, partial(copy, count), short if count > _SHORT_LINE else partial(copy, 1))


def _view(scope: Scope, address: Reg, strides: Mapping[Span, Reg]) -> Load:
    """Lets expressions address the sums by the kernel's own axes. The last one is contiguous."""
    *outer, last = strides
    buffer = Buffer("sums", float32)
    offset: Size = last.axis
    for number, span in enumerate(outer):
        scope.values[stride := symbolic.symbol(f"sums_stride{number}")] = strides[span]
        offset += span.axis * stride
    corner = _dot(last.start, [span.start for span in outer], [strides[span] for span in outer])
    scope.values[buffer] = address.offset(-corner, F32)
    return Load(buffer, offset)
