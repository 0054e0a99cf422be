"""Cuts a convolution of planes into the blocks that tasks own. The numbers were chosen on the convolution sweep."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, even_block, wanted_tasks, whole
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.convolution.plane_tiles import PlaneTile
from tensorweld.backends.cpu.products.product_blocks import EPILOGUE_VECTORS
from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.builder import F32, I64, Reg, ceil_div, round_up
from tensorweld.ir.kernel.loops import Convolution, extent

_MOST_DEPTH, _MOST_LINES, _MOST_FILTERS = 384, 64, 64
_SCRATCH_ELEMENTS, _PIXELS = 64_000, range(192, 3072)
_NARROWEST = 128
BLOCKS_PER_THREAD = 4


@dataclass(frozen=True)
class Cuts:
    """What follows from the filters' shape alone. The counts are those of one group."""

    convolution: Convolution
    tile: PlaneTile
    lanes: int

    @classmethod
    def of(cls, scope: Scope, convolution: Convolution) -> Cuts:
        filters = _fixed(extent(convolution.row)) // convolution.groups
        return cls(convolution, PlaneTile.of(scope.target, filters, convolution), scope.target.lanes(F32))

    @property
    def filters(self) -> int:
        return _fixed(extent(self.convolution.row)) // self.convolution.groups

    @property
    def channels(self) -> int:
        return _fixed(extent(self.convolution.channel)) // self.convolution.groups

    @property
    def taps(self) -> int:
        return math.prod(each.count for each in self.convolution.window)

    @property
    def phases(self) -> int:
        return math.prod(each.phases for each in self.convolution.window)

    @property
    def work_per_pixel(self) -> int:
        """In multiply-adds. A few filters cost about as much as four."""
        return self.taps * self.channels * max(self.filters, 4)

    @property
    def channels_at_once(self) -> int:
        """What a tile reads of so many stays in the first-level cache for the next tile."""
        last = self.convolution.window[-1]
        most = max(min(_MOST_DEPTH // self.taps, _MOST_LINES // (self.taps // last.count * last.phases)), 1)
        return -(-self.channels // -(-self.channels // most))

    @property
    def line_unit(self) -> int:
        """A tile's lines are a dilation apart, so that they share taps, and other tiles take those in between."""
        return 1 if self.tile.lines == 1 else self.tile.lines * self.convolution.window[-2].gap

    @property
    def width_unit(self) -> int:
        """Lines are cut only at multiples of it, since the epilogue may take that many pixels in a step."""
        return EPILOGUE_VECTORS * self.lanes

    def block(self, scope: Scope) -> Block:
        fn, convolution = scope.fn, self.convolution
        sides = [fn.max(whole(scope, axis).stop, 1) for axis in convolution.axes]
        images = fn.max(batch_count(scope, convolution.batch), 1) * convolution.groups
        pixels = math.prod(sides[1:], start=sides[0])
        worth = wanted_tasks(scope, images * pixels * self.work_per_pixel)
        threads = fn.min(worth, tasks.thread_count(scope))
        usual_blocks = -(-self.filters // _MOST_FILTERS)
        planes = -(-self.filters // usual_blocks) + self.channels_at_once * self.phases
        most = min(max(_SCRATCH_ELEMENTS // planes, _PIXELS.start), _PIXELS.stop)
        wanted = ceil_div(fn.select(threads > 1, fn.min(worth, threads * BLOCKS_PER_THREAD), 1), images * usual_blocks)
        count = fn.max(ceil_div(pixels, most), fn.min(wanted, pixels // _PIXELS.start))
        sizes = self._sizes(sides, fn.select(count > 1, round_up(count, ceil_div(threads, images)), 1))
        parts = math.prod((ceil_div(side, size) for side, size in zip(sides, sizes)), start=images)
        # Each block of filters copies the image again, and the sums of a small one leave room for more filters.
        filter_blocks = fn.min(
            ceil_div(fn.min(pixels, most) * self.filters, _PIXELS.start * _MOST_FILTERS), usual_blocks
        )
        needed = fn.select(parts * filter_blocks < threads * BLOCKS_PER_THREAD, ceil_div(threads, parts), 1)
        filters = even_block(fn.const(self.filters, I64), round_up(filter_blocks, needed), self.tile.filters)
        return Block(self, filters, sizes)

    def _sizes(self, sides: list[Reg], count: Reg) -> list[Reg]:
        """About `count` blocks. The outer axes are cut first, until their margins would be much of a block."""
        fn, window, sizes = count.fn, self.convolution.window, []
        for axis, (side, taps) in enumerate(zip(sides[:-1], window)):
            unit = self.line_unit if axis == len(sides) - 2 else 1
            parts = fn.min(count, fn.max(side // max(taps.reach, unit), 1))
            sizes.append(even_block(side, parts, unit))
            count = ceil_div(count, parts)
        width = even_block(sides[-1], fn.min(count, sides[-1] // _NARROWEST), self.width_unit)
        return [*sizes, fn.min(width, sides[-1])]


def _fixed(size: object) -> int:
    assert isinstance(size, int)
    return size


@dataclass(frozen=True)
class Block:
    """So many filters and pixels. Its sums lie in planes of the same shape as the padded copy of the image."""

    cuts: Cuts
    filters: Reg
    sizes: list[Reg]

    @property
    def padded_sizes(self) -> list[Reg]:
        *outer, width = (size + taps.reach for size, taps in zip(self.sizes, self.cuts.convolution.window))
        if self.cuts.tile.lines > 1:  # No vector may reach into the next line, which is another of the tile's.
            width = width.fn.max(width, round_up(self.sizes[-1], self.cuts.lanes))
        return [*outer, width]

    @property
    def strides(self) -> list[Reg]:
        return list(accumulate(self.padded_sizes[:0:-1], mul, initial=self.filters.fn.const(1, I64)))[::-1]

    @property
    def plane(self) -> Reg:
        """With room for a last vector. It is an odd number of cache lines, so that planes share no cache sets."""
        line = CACHE_LINE // F32.bytes
        return round_up(self.padded_sizes[0] * self.strides[0] + self.cuts.lanes, line) | line
