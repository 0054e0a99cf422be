"""Generates a depthwise convolution or a pool of a padded, channels-last image, several pixels at a time.

Neighbouring windows overlap, so a run of pixels shares its loads of the image and of the weights. One pixel alone
would need two loads for each multiply-add. The pixels at the ends of a line are left to the ordinary loops.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import enter_block, whole
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL, TASKS_PER_THREAD
from tensorweld.backends.cpu.codegen.totals import BLOCK_STEPS, Totals
from tensorweld.backends.cpu.convolution.margins import least_over, padding_of
from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.backends.llvm.builder import F32, I64, Reg, Variable
from tensorweld.backends.llvm.evaluator import Lanes
from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.dtypes import float32
from tensorweld.ir.kernel.loops import Accumulate, Loop, Order, Statement, accesses, defined_in, extent
from tensorweld.ir.kernel.scalar import Branch, Local
from tensorweld.ir.shapes.symbolic import Size, free, minimum, product, stride
from tensorweld.plan.counting import TASK_WORK, work

_MOST_PIXELS = 8
_FEWEST_LANES = 4
_MOST_WEIGHT_BYTES = 4096  # Channels are taken in parts, so that their weights stay in the first-level cache.


@dataclass(frozen=True)
class Windows:
    """`loop` ends with the axes of pixels and channels, and starts with `window`, a sum over rows and columns."""

    loop: Loop
    window: Loop
    term: Accumulate
    padding: Branch
    row_margin: Size  # Negative where a row of the window is padding.
    pixel_margin: Size  # Negative where the window reaches past an end of the line.
    lanes: int
    pixels: int

    @classmethod
    def of(cls, loop: Statement, target: Target) -> Windows | None:
        if not isinstance(loop, Loop) or loop.order is not Order.PARALLEL or len(loop.axes) < 3:
            return None
        match loop.body:
            case (Loop(_, (row, column), (Accumulate() as term,)) as window, *rest) if padding := padding_of(window):
                (*_, pixel, channel), (branch, margins) = loop.axes, padding
            case _:
                return None
        channels, taps = extent(channel), extent(row) * extent(column)
        along = [each for each in margins if pixel in free(each)]
        across = [each for each in margins if each not in along]
        if not (
            isinstance(channels, int)
            and isinstance(taps, int)
            and 0 < taps <= BLOCK_STEPS
            and term.local.dtype == float32
            and is_innermost(replace(loop, body=tuple(rest)))
            and all(stride(access.offset, channel) in (0, 1) for access in accesses(loop))
            and along
            and all(isinstance(stride(each, pixel), int) for each in along)
            and free(*along).isdisjoint([*loop.axes[:-2], channel, row])
            and free(*across).isdisjoint([channel, column])
        ):
            return None
        # The registers hold a total for each pixel, as many weights, and one vector of the image.
        lanes, pixels = math.gcd(channels, target.lanes(F32)), min((target.vector_registers - 1) // 2, _MOST_PIXELS)
        pixel_margin = minimum(*(least_over(each, [column]) for each in along))
        found = cls(loop, window, term, branch, minimum(*across, 0), pixel_margin, lanes, pixels)
        return found if lanes >= _FEWEST_LANES else None

    def generate(self, scope: Scope) -> None:
        fn, outer = scope.fn, self.loop.axes[:-2]
        lines, worth = (scope.first_index(each) for each in (product(map(extent, outer)), work(self.loop) // TASK_WORK))
        count = fn.min(fn.min(fn.max(worth, 1), tasks.thread_count(scope) * TASKS_PER_THREAD), lines)
        first, stop = self._whole_runs(scope)

        def task(scope: Scope, number: Reg, _: Reg) -> None:
            share = (each * scope.values["lines"] // scope.values["count"] for each in (number, number + 1))
            with scope.fn.loop(*share) as line:
                enter_block(inner := scope.child(), line, outer, {})
                self._line(inner, scope.values["first"], scope.values["stop"])

        tasks.fork(scope, count, task, lines=lines, count=count, first=first, stop=stop)

    def _whole_runs(self, scope: Scope) -> tuple[Reg, Reg]:
        """The stretch of each line that whole runs cover without meeting its ends."""
        fn, pixel = scope.fn, self.loop.axes[-2]
        width = whole(scope, pixel).stop

        def is_inside(position: Reg) -> Reg:
            return scope.child({pixel: position}).first_index(self.pixel_margin) >= 0

        first = Variable(fn.const(0, I64))
        with fn.repeat(lambda: (first.get() < width) & ~is_inside(first.get())):
            first.set(first.get() + 1)
        stop = Variable(first.get())
        with fn.repeat(lambda: (stop.get() + self.pixels <= width) & is_inside(stop.get() + self.pixels - 1)):
            stop.set(stop.get() + self.pixels)
        return first.get(), stop.get()

    def _line(self, scope: Scope, first: Reg, stop: Reg) -> None:
        fn, (*_, pixel, channel) = scope.fn, self.loop.axes
        channels, width = whole(scope, channel).stop, whole(scope, pixel).stop
        taps = product(map(extent, self.window.axes))
        assert isinstance(taps, int)
        part = max(_MOST_WEIGHT_BYTES // (taps * CACHE_LINE), 1) * CACHE_LINE // F32.bytes
        moving = frozenset([channel, *(each for each in defined_in(self.loop.body) if isinstance(each, Local))])
        with (
            fn.loop(0, channels, part) as first_channel,
            fn.loop(first, stop, self.pixels) as position,
            fn.loop(first_channel, fn.min(first_channel + part, channels), self.lanes) as lane,
        ):
            self._run(scope.child({pixel: position, channel: lane}, Lanes(channel, self.lanes, moving)))
        with fn.loop(0, 2) as side:
            end = fn.select(side.eq(0), 0, stop), fn.select(side.eq(0), first, width)
            SERIAL.loop(scope.child(), replace(self.loop, axes=(pixel, channel)), {pixel: end})

    def _run(self, scope: Scope) -> None:
        fn, pixel, (row, column) = scope.fn, self.loop.axes[-2], self.window.axes
        locals_ = [Local(f"{self.term.local.name}.{number}", float32) for number in range(self.pixels)]
        inside, outside = (
            [
                substituted(
                    substituted(self.term, {self.padding: side}), {pixel: pixel + number, self.term.local: local}
                )
                for number, local in enumerate(locals_)
            ]
            for side in (self.padding.above, self.padding.below)
        )
        totals, taps = Totals.of(scope, replace(self.window, body=tuple(inside))), extent(column)
        assert isinstance(taps, int)

        def read_image(inner: Scope) -> None:
            # In the order of the image, each of whose vectors is then needed only briefly.
            for number, tap in sorted(itertools.product(range(self.pixels), range(taps)), key=sum):
                totals.accumulate(inner, substituted(inside[number], {column: tap}))

        def read_padding(inner: Scope) -> None:
            with fn.loop(0, taps) as tap:
                SERIAL.run(inner.child({column: tap}), tuple(outside), totals)

        with fn.loop(0, whole(scope, row).stop) as position:
            inner = scope.child({row: position})
            sides = (partial(read, inner.child()) for read in (read_padding, read_image))
            fn.either(inner.first_index(self.row_margin) < 0, *sides)

        # The totals pass through memory, so that the rest of the kernel is compiled only once.
        totals.publish(scope)
        vector = F32.vector(self.lanes)
        held = fn.stack(vector, self.pixels)
        for number, local in enumerate(locals_):
            fn.store(scope.value(local), held.offset(number, vector))
        with fn.loop(0, self.pixels) as step:
            (inner := scope.child()).forget([pixel])
            inner.values[pixel] = scope.values[pixel] + step
            inner.assign(self.term.local, fn.load(vector, held.offset(step, vector)))
            SERIAL.run(inner, self.loop.body[1:])
