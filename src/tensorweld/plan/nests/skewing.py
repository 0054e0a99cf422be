"""Runs several time steps of a stencil on one tile of rows, while that is in the cache.

Each statement of the loop is a *sweep* down the rows of its arrays. If a row of one sweep meets only the rows of others
that are within `reach` of it, a tile can run ahead of its neighbours, by giving up `reach` rows at both ends with each
sweep. A second phase fills the wedges that this leaves between the tiles:

    sweep 2     2 2 1 1 1 1 2 2 2 2 1 1 1 1 2 2
    sweep 1     2 1 1 1 1 1 1 2 2 1 1 1 1 1 1 2
    sweep 0     1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1

Threads share the tiles of a phase. Each element is computed as before, from the same values.
"""

from __future__ import annotations

import itertools

# Chosen on stencils of one to three dimensions. Arrays that a last-level cache holds gain too, from fewer barriers.
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import (
    Body,
    If,
    Loop,
    Order,
    Statement,
    Store,
    accesses,
    defined_in,
    extent,
    leaves,
    mentioned_in,
)
from tensorweld.ir.kernel.nests import Bind, Iterate, Reserve, inner_bodies, walk
from tensorweld.ir.kernel.scalar import Buffer, Local, SizeValue, is_direct
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, ceil_div, exact_quotient, free, maximum, minimum, stride
from tensorweld.plan.counting import work
from tensorweld.plan.nests.blocking import is_repeatable
from tensorweld.plan.nests.ranges import Ranges

FEWEST_BYTES = 1 << 20
_TILE_BYTES = 2 << 20
_FEWEST_SWEEPS, _MOST_STEPS = 8, 64  # At a time.
_FEWEST_TILES = 8
_MOST_REACH = 8


@dataclass(frozen=True)
class _Sweep(Statement):
    """The first axis of `loop` counts rows, from `origin` on."""

    loop: Loop
    origin: Size = 0

    @property
    def row(self) -> Symbol:
        return self.loop.axes[0]


def in_tiles(
    loop: Iterate, outer_locals: Collection[Local], counts: Mapping[Buffer, Size], ranges: Ranges, names: Names
) -> Body | None:
    """None unless the loop is such a stencil. `counts` has the number of elements of each buffer."""
    if loop.go is not None or loop.symbol.extent is None or loop.totals:
        return None
    return _Skewer(loop, counts, ranges, names).run(outer_locals)


class _Skewer:
    def __init__(self, loop: Iterate, counts: Mapping[Buffer, Size], ranges: Ranges, names: Names) -> None:
        self._loop, self._counts, self._ranges, self._names = loop, counts, ranges, names
        self._changing = defined_in(loop)
        self._outer = mentioned_in(loop) - self._changing
        self._pitches: dict[Buffer, Size] = {}  # From one row to the next, in the buffers that are written.
        self._tied: dict[Buffer, Size] = {}  # Those that only sweeps of one row use, with that row.
        loops = [each for each in leaves(loop.body) if isinstance(each, Loop) and each.axes]
        for each in (it for it in loops if len(it.axes) == max(len(other.axes) for other in loops)):
            self._take_pitches(each, 1)

    def _take_pitches(self, loop: Loop, length: Size) -> None:
        """A row is `length` steps of the loop's first axis."""
        for access in self._accesses(loop):
            if (step := stride(access.offset, loop.axes[0])) not in (None, 0):
                self._pitches.setdefault(access.buffer, step * length)

    def _accesses(self, item: Any) -> list[Any]:
        return [each for each in accesses(item) if each.buffer in self._changing]

    def run(self, outer_locals: Collection[Local]) -> Body | None:
        reserved = tuple(each for each in walk(self._loop.body) if isinstance(each, Reserve))
        if (steps := self._as_steps(self._loop.body, outer_locals)) is None:
            return None
        sweeps = [each for each in leaves(steps) if isinstance(each, _Sweep)]
        sizes = [*(each.count for each in reserved), *(extent(axis) for each in sweeps for axis in each.loop.axes)]
        is_regular = free(*sizes) <= self._outer and self._tied.keys().isdisjoint(self._pitches)
        if not self._pitches or not is_regular or (reach := self._reach(sweeps)) is None:
            return None
        return (*reserved, *self._tiled(steps, sweeps, reach))

    # Sweeps

    def _as_steps(self, body: Body, outer_locals: Collection[Local]) -> Body | None:
        """Sweeps, among statements that each tile can repeat."""
        steps: list[Statement | None] = []
        for statement in (each for each in body if not isinstance(each, Reserve)):
            if isinstance(statement, Loop | Store):
                steps.append(self._as_sweep(statement))
            elif is_repeatable(statement, outer_locals) and not self._accesses(statement):
                steps.append(statement)
            elif type(statement) is If and not self._accesses(statement.condition):
                first, second = (self._as_steps(side, outer_locals) for side in inner_bodies(statement))
                steps.append(None if first is None or second is None else If(statement.condition, first, second))
            else:
                return None
        return None if None in steps else tuple(filter(None, steps))

    def _as_sweep(self, statement: Loop | Store) -> _Sweep | None:
        loop = statement if isinstance(statement, Loop) else Loop(Order.PARALLEL, (), (statement,))
        known = [each for each in self._accesses(loop) if each.buffer in self._pitches]
        if loop.order is not Order.PARALLEL or not known:
            return None
        steps: list[Any] = [stride(each.offset, loop.axes[0]) for each in known] if loop.axes else [0]
        if None not in steps and 0 not in steps:
            length, *others = {exact_quotient(self._pitches[each.buffer], step) for each, step in zip(known, steps)}
            if length is not None and not others and (sweep := self._cut_into_rows(loop, length)):
                self._take_pitches(loop, length)
                return sweep
        return self._at_an_edge(loop, exact_quotient(self._counts[known[0].buffer], self._pitches[known[0].buffer]))

    def _cut_into_rows(self, loop: Loop, length: Size) -> _Sweep | None:
        """A row is longer than one step if the loop's axes were merged."""
        if length == 1:
            return _Sweep(loop)
        if (count := exact_quotient(extent(loop.axes[0]), length)) is None or count == 1:
            return None
        row, column = self._names.axis(count), self._names.axis(length)
        body = substituted(loop.body, {loop.axes[0]: row * length + column})
        return _Sweep(Loop(loop.order, (row, column, *loop.axes[1:]), body))

    def _at_an_edge(self, loop: Loop, rows: Size | None) -> _Sweep | None:
        """A boundary condition, such as `u[-1] = u[-2]`, is a sweep of one row."""
        whole = replace(loop, axes=(self._names.axis(1), *loop.axes))
        for sweep in (_Sweep(whole, origin) for origin in (0, *([] if rows is None else [rows - 1]))):
            if all(self._is_near(sweep, each) for each in self._accesses(loop) if each.buffer in self._pitches):
                loose = (each.buffer for each in self._accesses(loop) if each.buffer not in self._pitches)
                return sweep if all(self._tied.setdefault(it, sweep.origin) == sweep.origin for it in loose) else None
        return None

    def _is_near(self, sweep: _Sweep, access: Any) -> bool:
        span = self._span(sweep, access)
        return span is not None and all(self._is_short(it, access.buffer, _MOST_REACH) for it in (-span[0], span[1]))

    def _span(self, sweep: _Sweep, access: Any) -> tuple[Size, Size] | None:
        """The lowest and the highest element that it may touch, counted from the start of the sweep's row."""
        if access.buffer not in self._pitches:
            return None
        row = sweep.origin + (0 if extent(sweep.row) == 1 else sweep.row)
        rest = access.offset - self._pitches[access.buffer] * row
        low, high = (self._ranges.least(each, self._outer) for each in (rest, -rest))
        is_fixed = is_direct(rest) and low is not None and high is not None and free(low, high) <= self._outer
        return (low, -high) if is_fixed else None  # type: ignore[return-value, operator]

    def _is_short(self, distance: Size, buffer: Buffer, reach: int) -> bool:
        return self._ranges.is_nonnegative((reach + 1) * self._pitches[buffer] - distance - 1)

    def _reach(self, sweeps: list[_Sweep]) -> int | None:
        spans = {
            (access.buffer, isinstance(access, Store), self._span(sweep, access)): None
            for sweep in sweeps
            for access in self._accesses(sweep.loop)
            if self._tied.get(access.buffer) != sweep.origin or extent(sweep.row) != 1
        }
        reach = 1
        for (buffer, is_write, first), (other, _, second) in itertools.product(spans, spans):
            if first is None or second is None:
                return None
            for distance in (first[1] - second[0], second[1] - first[0]) if is_write and buffer is other else ():
                while not self._is_short(distance, buffer, reach):
                    if (reach := reach + 1) > _MOST_REACH:
                        return None
        return reach

    # Tiles

    def _bound(self, size: Size, into: list[Statement], lower: int | None = 0) -> Symbol:
        into.append(Bind(symbol := symbolic.symbol(self._names.fresh(), lower), SizeValue(size)))
        return symbol

    def _tiled(self, steps: Body, sweeps: list[_Sweep], reach: int) -> Body:
        names, time, head = self._names, self._loop.symbol, list[Statement]()
        rows = self._bound(maximum(1, *(each.origin + extent(each.row) for each in sweeps)), head, 1)
        row_bytes = symbolic.total(buffer.dtype.itemsize * pitch for buffer, pitch in self._pitches.items())
        loss = 2 * reach * len(sweeps)  # Rows of a tile, in each step.
        fitting = maximum(_TILE_BYTES // maximum(row_bytes, 1), 2 * reach * _FEWEST_SWEEPS)
        height = self._bound(maximum(minimum(fitting, ceil_div(rows, _FEWEST_TILES)), loss), head, 1)
        depth = self._bound(minimum(height // loss, _MOST_STEPS), head, 1)

        chunk, phase = names.axis(ceil_div(maximum(extent(time), 0), depth)), names.axis(2)
        tile, step = names.axis(ceil_div(rows, height) + 1), names.axis(minimum(depth, extent(time) - chunk * depth))
        numbers = itertools.count()

        def for_the_tile(statements: Body) -> Body:
            body: list[Statement] = []
            for each in statements:
                if isinstance(each, _Sweep):
                    lost = (1 - 2 * phase) * reach * (step * len(sweeps) + next(numbers))
                    each = self._between(each, tile * height + lost, (tile + 1 - phase) * height - lost, body)
                elif isinstance(each, If):
                    each = replace(each, body=for_the_tile(each.body), otherwise=for_the_tile(each.otherwise))
                body.append(each)
            return tuple(body)

        tiles = Iterate(
            tile,
            None,
            (Iterate(step, None, substituted(for_the_tile(steps), {time: chunk * depth + step})),),
            work=depth * symbolic.total(work(each.loop) for each in sweeps),
        )
        return (*head, Iterate(chunk, None, (Iterate(phase, None, (tiles,)),)))

    def _between(self, sweep: _Sweep, start: Size, stop: Size, into: list[Statement]) -> Loop:
        first = self._bound(maximum(start - sweep.origin, 0), into)
        row = self._names.axis(self._bound(maximum(minimum(stop - sweep.origin, extent(sweep.row)) - first, 0), into))
        return Loop(Order.PARALLEL, (row, *sweep.loop.axes[1:]), substituted(sweep.loop.body, {sweep.row: first + row}))
