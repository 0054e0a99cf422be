"""The innermost loops of every matrix product.

`Tile.multiply` computes `c = a @ b`, or adds to `c`. `a` has contiguous rows. `b` is cut into panels of a tile's width,
each stored row after row. `c` has room for whole vectors. A strip of `a` stays in cache while all panels pass it, and
a tile of `c` stays in registers for the whole depth.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweld.backends.cpu.link.routines import Routine
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.backends.llvm.builder import (
    BOOL,
    I8,
    I64,
    PTR,
    VOID,
    Function,
    Module,
    Reg,
    Type,
    Variable,
    ceil_div,
    round_up,
)
from tensorweld.backends.llvm.scalar_functions import register_type

# An FMA unit needs this many independent sums to stay busy: two units, four cycles each.
_BUSY_SUMS = 8
MOST_DEPTH = 768  # Each stretch of the depth costs a pass over the sums, and a start for each tile.
_CROWDING_STRIDE = 2048  # Rows that lie a multiple of this many bytes apart compete for a few cache sets.
_PANELS_WORTH_A_COPY = 8
_BYTES_AHEAD = 2048


@dataclass(frozen=True)
class Tile:
    """For bytes, an element of `a` or `b` and a step of the depth are a whole group."""

    target: Target
    factors: Factors

    @property
    def element(self) -> Type:
        """That of `a` and `c`."""
        return register_type(self.factors.total)

    @property
    def right_element(self) -> Type:
        return register_type(self.factors.right_word)

    @property
    def vectors(self) -> int:
        """Across a panel. The squarer a tile, the fewer loads for each product: 6 by 4 beats 8 by 2 by a fifth."""
        return self.target.vector_registers // 8

    @property
    def rows(self) -> int:
        """As many as fit beside a row of `b`, a splat of `a` and a spare register."""
        return (self.target.vector_registers - self.vectors - 2) // self.vectors

    @property
    def lanes(self) -> int:
        return self.target.lanes(self.element)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def unroll(self) -> int:
        """Bytes without VNNI take two more registers for each product, and a longer loop would spill the sums."""
        if self.target.multiplies_by_lane:
            return self.lanes  # One vector of each row of `a`, whose lanes the products pick from.
        return 2 if self.factors.group == 4 and not self.target.has_vnni else 8 // self.vectors

    @property
    def strip_rows(self) -> int:
        """So many rows of `a` stay in the second-level cache, beside the next ones and the panels that pass."""
        return (
            max(min(self.target.l2_bytes * 2 // 5 // (MOST_DEPTH * self.element.bytes), 256) // self.rows, 4)
            * self.rows
        )

    def columns_at_once(self, rows: Reg) -> Reg:
        """Very few rows have too few sums, and wait for memory, so they take several panels at once."""
        return rows.fn.max(rows.fn.const(_BUSY_SUMS // self.vectors, I64) // rows.fn.max(rows, 1), 1) * self.columns

    def strip_stride(self, depth: Reg) -> Reg:
        """That of a strip's copy: an odd number of cache lines."""
        line = CACHE_LINE // self.element.bytes
        return round_up(depth, line) | line

    def multiply(
        self,
        *,
        rows: Reg,
        columns: Reg,
        depth: Reg,
        a: tuple[Reg, Reg],
        b: tuple[Reg, Reg],
        c: tuple[Reg, Reg],
        accumulate: Reg,
        upcoming: Reg | None = None,
        is_whole: bool = False,
        strip_room: Reg | None = None,
    ) -> None:
        """Each matrix is its address and its stride, in elements.

        `upcoming` is the panel that the caller will want next, or with `is_whole` as much memory as all of `b`. It is
        prefetched meanwhile, as are the rows after `a`. `strip_room` may be used for a copy of a strip.
        """
        fn = rows.fn
        wanted = b[0] if upcoming is None else upcoming, fn.const(is_whole, BOOL)
        room = fn.const(0, PTR) if strip_room is None else strip_room
        arguments = rows, ceil_div(columns, self.lanes), depth, *a, *b, *c, accumulate, *wanted, room
        self.routine.call(*arguments)

    @property
    def routine(self) -> Routine:
        params = (I64, I64, I64, PTR, I64, PTR, I64, PTR, I64, BOOL, PTR, BOOL, PTR)
        return Routine(f"tensorweld_multiply_{self.factors}", _write_multiply, self.target, (self.factors,), params)


def _write_multiply(fn: Function, target: Target, factors: Factors) -> None:
    tile = Tile(target, factors)
    rows, vectors, depth, a, a_stride, b, panel_stride, c, c_stride, accumulate, upcoming, is_whole, room = fn.params
    element, size = tile.element, tile.element.bytes
    strip = round_up(ceil_div(fn.max(rows, 1), fn.max(ceil_div(rows, tile.strip_rows), 1)), tile.rows)
    is_crowded = (a_stride * size % _CROWDING_STRIDE).eq(0)
    is_copied = is_crowded & room.ne(0) & (vectors >= _PANELS_WORTH_A_COPY * tile.vectors) & (rows > tile.rows)
    with fn.loop(0, rows, strip) as top:
        height, is_last, source = fn.min(strip, rows - top), top + strip >= rows, a.offset(top * a_stride, element)
        with fn.when(is_copied), fn.loop(0, height) as row:
            copy = room.offset(row * tile.strip_stride(depth), element)
            fn.copy(copy, source.offset(row * a_stride, element), depth * size)
        _multiply_strip(
            tile,
            (height, vectors, depth),
            left=(fn.select(is_copied, room, source), fn.select(is_copied, tile.strip_stride(depth), a_stride)),
            right=(b, panel_stride),
            result=(c.offset(top * c_stride, element), c_stride, accumulate),
            next_left=(source.offset(height * a_stride, element), a_stride),
            next_right=(fn.select(is_last, upcoming, b), is_last & is_whole),
        )


def _multiply_strip(
    tile: Tile,
    sizes: tuple[Reg, Reg, Reg],
    *,
    left: tuple[Reg, Reg],
    right: tuple[Reg, Reg],
    result: tuple[Reg, Reg, Reg],
    next_left: tuple[Reg, Reg],
    next_right: tuple[Reg, Reg],
) -> None:
    (rows, vectors, depth), (a, a_stride), (b, panel_stride), (c, c_stride, accumulate) = sizes, left, right, result
    (next_rows, next_stride), (upcoming, is_whole) = next_left, next_right
    fn, element, word = rows.fn, tile.element, tile.right_element
    panels, no_step = vectors // tile.vectors, fn.const(0, I64)

    def run(height: int, width: int, row: Reg | int, panel: Reg, ahead: Sequence[Reg] = (b, no_step) * 2) -> None:
        operands = (a.offset(a_stride * row, element), a_stride, b.offset(panel * panel_stride, word), panel_stride)
        output = (c.offset(c_stride * row + panel * tile.columns, element), c_stride, accumulate)
        fn.call(_tile_function(fn.module, tile, height, width), VOID, depth, *operands, *output, *ahead)

    done = Variable(fn.const(0, I64))
    for height in range(1, _BUSY_SUMS // (2 * tile.vectors) + 1):  # See `columns_at_once`.
        at_once = _BUSY_SUMS // (tile.vectors * height)
        with fn.when(rows.eq(height)), fn.loop(0, panels - at_once + 1, at_once) as panel:
            run(height, at_once * tile.vectors, 0, panel)
            done.set(panel + at_once)

    # Each tile fetches its share of the next panel, and a row of the next strip, or several if they are adjacent.
    right_step = ceil_div(fn.const(tile.columns * word.bytes, I64), ceil_div(rows, tile.rows))
    share = fn.min(ceil_div(fn.const(tile.rows, I64), fn.max(panels, 1)), tile.unroll)
    rows_fetched, next_row = fn.select(next_stride.eq(depth), share, 1), Variable(fn.const(0, I64))
    with fn.loop(done.get(), panels) as panel:
        is_last = (panel + 1) * tile.vectors >= vectors
        following = fn.select(is_last, upcoming, b.offset((panel + 1) * panel_stride, word))
        right_ahead = Variable(fn.select(is_whole, upcoming.offset(panel * panel_stride, word), following))
        row = Variable(fn.const(0, I64))
        with fn.repeat(lambda: row.get() < rows):
            remaining = rows - row.get()
            # Two short tiles are better than a full one and a sliver.
            is_sliver = (remaining > tile.rows) & (remaining < tile.rows + _BUSY_SUMS // tile.vectors)
            taken = fn.select(is_sliver, (remaining + 1) >> 1, fn.min(remaining, tile.rows))
            left_ahead = next_rows.offset(next_row.get() * next_stride, element), rows_fetched * element.bytes
            for height in range(tile.rows, 0, -1):
                with fn.when(taken.eq(height)):
                    run(height, tile.vectors, row.get(), panel, (right_ahead.get(), right_step, *left_ahead))
            right_ahead.set(right_ahead.get().offset(right_step * depth, I8))
            next_row.set(fn.min(next_row.get() + rows_fetched, rows - 1))
            row.set(row.get() + taken)

    for width in range(1, tile.vectors):  # Part of a panel is left.
        with fn.when((vectors - panels * tile.vectors).eq(width)):
            first: Reg | int = 0
            for height in (_BUSY_SUMS, 2, 1):
                with fn.loop(first, stop := rows & -height, height) as top:
                    run(height, width, top, panels)
                first = stop


def _tile_function(module: Module, tile: Tile, height: int, width: int) -> str:
    """`height` rows by `width` vectors."""
    fn = module.define(f"tile{height}x{width}", VOID, [I64, PTR, I64, PTR, I64, PTR, I64, BOOL, PTR, I64, PTR, I64])
    depth, a, a_stride, b, panel_stride, c, c_stride, accumulate, ahead, ahead_step, left_ahead, left_step = fn.params
    element, word, lanes, factors = tile.element, tile.right_element, tile.lanes, tile.factors
    vector = element.vector(lanes)
    a_rows = [a.offset(a_stride * row, element) for row in range(height)]
    parts = (divmod(column, tile.vectors) for column in range(width))
    b_vectors = [(b.offset(panel_stride * panel, word), part) for panel, part in parts]
    sums = [[Variable(fn.const(0, vector)) for _ in b_vectors] for _ in a_rows]

    def step(k: Reg) -> None:
        rows = ((panel.offset(k * tile.columns, word), part) for panel, part in b_vectors)
        loaded = [factors.load_right(row, part, tile.vectors, lanes) for row, part in rows]
        for a_row, row_sums in zip(a_rows, sums):
            factor = fn.load(element, a_row.offset(k, element)).splat(lanes)
            for b_vector, total in zip(loaded, row_sums):
                total.set(factors.multiply_add(tile.target, factor, b_vector, total.get()))
                fn.compute_here(total.get())  # Or LLVM does all of an iteration's loads first, and spills them.

    def steps_by_lane(k: Reg) -> None:
        held = [fn.load(vector, a_row.offset(k, element)) for a_row in a_rows]
        for lane, (column, (panel, part)) in itertools.product(range(lanes), enumerate(b_vectors)):
            b_vector = factors.load_right(panel.offset((k + lane) * tile.columns, word), part, tile.vectors, lanes)
            for a_vector, row_sums in zip(held, sums):
                factor, total = a_vector.shuffle([lane] * lanes), row_sums[column]
                total.set(factors.multiply_add(tile.target, factor, b_vector, total.get()))
                fn.compute_here(total.get())

    def fetch_ahead(k: Reg, steps: int) -> None:
        """Enough for the next panel to be covered if two tiles share it."""
        count = max(steps * tile.columns * word.bytes // (2 * CACHE_LINE), 1)
        for number in range(count):
            fn.prefetch(ahead.offset(k * ahead_step + number * (ahead_step * steps >> count.bit_length() - 1), I8), 2)

    if factors.lacks_an_offset(tile.target):
        for column, (panel, part) in enumerate(b_vectors):
            column_sums, ones = Variable(fn.const(0, vector)), fn.const(0x01010101, vector)
            with fn.loop(0, depth) as k:
                b_vector = factors.load_right(panel.offset(k * tile.columns, word), part, tile.vectors, lanes)
                column_sums.set(factors.multiply_add(tile.target, ones, b_vector, column_sums.get()))
            for row_sums in sums:
                row_sums[column].set(column_sums.get() << 7)

    first = fn.const(0, I64)
    if height == tile.rows and width == tile.vectors:  # Only the main tile is worth the compile time.
        first = depth & -tile.unroll
        with fn.loop(0, first, tile.unroll) as k:
            fn.prefetch(left_ahead.offset(k * left_step, I8), locality=2)
            fetch_ahead(k, tile.unroll)
            if tile.target.multiplies_by_lane and factors.group == 1:  # For bytes LLVM copies the lanes, and spills.
                steps_by_lane(k)
            else:
                for offset in range(tile.unroll):
                    step(k + offset)
    with fn.loop(first, depth) as k:
        if width == tile.vectors:
            fetch_ahead(k, 1)
        if height == 1:  # It is bound by memory, and the hardware stops prefetching at the end of each page.
            for panel, _ in b_vectors[:: tile.vectors]:
                for line in range(0, tile.columns * word.bytes, CACHE_LINE):
                    fn.prefetch(panel.offset(k * tile.columns, word).offset(_BYTES_AHEAD + line, I8), locality=3)
        step(k)

    places = [
        (total, c.offset(c_stride * row + column * lanes, element))
        for row, row_sums in enumerate(sums)
        for column, total in enumerate(row_sums)
    ]
    write_sums(fn, places, vector, accumulate)
    fn.ret()
    return fn.name


def write_sums(fn: Function, places: list[tuple[Variable, Reg]], vector: Type, accumulate: Reg) -> None:
    with fn.when(accumulate):
        for total, address in places:
            total.set(total.get() + fn.load(vector, address))
    for total, address in places:
        fn.store(total.get(), address)
