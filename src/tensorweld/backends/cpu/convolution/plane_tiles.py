"""The innermost loops of a convolution whose vectors are neighbouring pixels of one channel.

The image is a flat, padded copy, in which each step of the depth is a fixed offset from a pixel's own position. Both
the offsets and the positions come in tables, so one routine serves every rank, window, stride and dilation.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter

from tensorweld.backends.cpu.link.routines import call_routine
from tensorweld.backends.cpu.products.tiles import write_sums
from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.backends.llvm.builder import F32, I8, I64, Function, Reg, Variable
from tensorweld.backends.llvm.scalar_functions import apply
from tensorweld.ir.dtypes import float32
from tensorweld.ir.kernel.loops import Combiner, Convolution, identity_of

_MOST_VECTORS = 8  # Each takes a register for its address.
_LINES, _MOST_SHARED_TAPS = 4, 15


@dataclass(frozen=True)
class PlaneTile:
    """Sums for `filters` by `lines` by `vectors`. Several lines share their loads over `taps` rows of the window."""

    filters: int
    vectors: int
    lines: int = 1
    taps: int = 1
    phases: int = 1
    pools: Combiner | None = None  # It then has no weights.

    @classmethod
    def of(cls, target: Target, filters: int, convolution: Convolution) -> PlaneTile:
        registers, window = target.vector_registers, convolution.window
        pools = convolution.weight if isinstance(convolution.weight, str) else None
        if filters == 1 and len(window) > 1 and 1 < window[-2].count <= _MOST_SHARED_TAPS:
            held = -(-window[-2].count // window[-2].phases) + 1  # The weights of one phase, and a vector of the image.
            vectors = min(max((registers - held) // _LINES, 2), _MOST_VECTORS // 2)
            return cls(1, vectors, _LINES, window[-2].count, window[-2].phases, pools)
        at_once = -(-filters // -(-filters // (registers // 4)))
        return cls(at_once, min(3 * registers // 4 // at_once, _MOST_VECTORS), pools=pools)

    @property
    def identity(self) -> float:
        return float(identity_of(self.pools or "add", float32))

    def add(self, total: Variable, weight: Reg, pixel: Reg) -> None:
        fn = pixel.fn
        total.set(apply(self.pools, total.get(), pixel) if self.pools else fn.muladd(weight, pixel, total.get()))
        fn.compute_here(total.get())

    def sweep(
        self,
        target: Target,
        *,
        positions: tuple[Reg, Reg],
        offsets: tuple[Reg, Reg],
        weights: tuple[Reg, Reg],
        filters: Reg,
        image: Reg,
        sums: tuple[Reg, Reg],
        line_step: Reg,
        window_width: Reg,
        accumulate: Reg,
        upcoming: list[Reg],
    ) -> None:
        """A table is its address and its length, and a matrix its address and the stride between filters."""
        name = f"planes_{self.filters}x{self.lines}x{self.vectors}_{self.taps}_{self.phases}_{self.pools}"
        arguments = *positions, *offsets, *weights, filters, image, *sums, line_step, window_width, accumulate
        call_routine(name, _write_sweep, target, (self,), *arguments, *upcoming)


def _write_sweep(fn: Function, target: Target, tile: PlaneTile) -> None:
    positions, count, offsets, depth, weights, weight_stride, filters, image, sums, pitch = fn.params[:10]
    line, width, adds, *upcoming = fn.params[10:]
    vector = F32.vector(target.lanes(F32))

    def add_up(tile: PlaneTile, top: Reg, first: Reg) -> None:
        # Beyond the last vector or filter, that one is computed again.
        places = [fn.word(positions, fn.min(first + number, count - 1)) for number in range(tile.vectors)]
        rows = [fn.min(top + number, filters - 1) for number in range(tile.filters)]
        if tile.filters == 1:  # Copying and finishing would otherwise wait for memory as long as this takes.
            for address, ahead in itertools.product(
                upcoming, range(0, tile.vectors * tile.lines * vector.bytes, CACHE_LINE)
            ):
                fn.prefetch(address.offset(first * tile.lines * vector.bytes + ahead, I8), locality=2)
        pixels = [image.offset(each, F32) for each in places]
        own_weights = [weights.offset(row * weight_stride, F32) for row in rows]
        totals = [[Variable(fn.const(tile.identity, vector)) for _ in places] for _ in range(tile.filters * tile.lines)]
        if tile.lines == 1:
            with fn.loop(0, depth) as step:
                _add_tap(tile, totals, own_weights, pixels, fn.word(offsets, step), step)
            starts = [row * pitch for row in rows]
        else:
            with fn.loop(0, depth, tile.taps * width) as corner, fn.loop(corner, corner + width) as step:
                for phase in range(tile.phases):
                    steps = [step + tap * width for tap in range(phase, tile.taps, tile.phases)]
                    factors = [fn.load(F32, own_weights[0].offset(each, F32)).splat(vector.lanes) for each in steps]
                    _add_column(tile, totals, factors, pixels, fn.word(offsets, steps[0], I64), line)
            starts = [line * number for number in range(tile.lines)]
        addresses = (sums.offset(start + place, F32) for start, place in itertools.product(starts, places))
        write_sums(fn, list(zip(itertools.chain(*totals), addresses)), vector, adds)

    # A small image ends in tiles that are a vector narrower, so that none is computed twice.
    narrower = replace(tile, vectors=tile.vectors - 1) if tile.filters > 1 else None
    split = fn.max(count - (tile.vectors - 1 - (count - 1) % tile.vectors) * narrower.vectors, 0) if narrower else count
    with fn.loop(0, filters, tile.filters) as top:
        with fn.loop(0, split, tile.vectors) as first:
            add_up(tile, top, first)
        if narrower:
            with fn.loop(split, count, narrower.vectors) as first:
                add_up(narrower, top, first)


def _add_tap(
    tile: PlaneTile, totals: list[list[Variable]], weights: list[Reg], pixels: list[Reg], offset: Reg, step: Reg
) -> None:
    """Each factor is loaded at its first use, in an order that holds only the fewer kind in registers."""
    fn, vector = step.fn, totals[0][0].get().type
    weight = cache(lambda row: fn.load(F32, weights[row].offset(step, F32)).splat(vector.lanes))
    pixel = cache(lambda column: fn.load(vector, pixels[column].offset(offset, F32)))
    pairs = itertools.product(range(len(weights)), range(len(pixels)))
    for row, column in sorted(pairs, key=itemgetter(len(weights) < len(pixels))):
        tile.add(totals[row][column], weight(row), pixel(column))


def _add_column(
    tile: PlaneTile, totals: list[list[Variable]], factors: list[Reg], pixels: list[Reg], offset: Reg, line: Reg
) -> None:
    """Each line of the image meets a tap for each line of the tile."""
    fn = line.fn
    for row in range(len(totals) + len(factors) - 1):
        for column, pixel in enumerate(pixels):
            loaded = fn.load(factors[0].type, pixel.offset(offset, F32))
            for number in range(max(row - len(factors) + 1, 0), min(row + 1, len(totals))):
                tile.add(totals[number][column], factors[row - number], loaded)
        offset = offset + line
