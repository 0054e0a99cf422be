"""Spreads rows that are too few to fill the GPU over many blocks. Each loop of the row becomes stages of its own.

    parallel i:                        parallel p, i:  reduce j in part p:  t add= x[i, j];  parts[p, i] = t
      reduce j:  t add= x[i, j]   ->   parallel i:     reduce p:  t add= parts[p, i];        totals[i] = t
      parallel j:  y[i, j] = ...t...   parallel i, j:  y[i, j] = ...totals[i]...

A scan first sums its parts in the same way, and then each part starts from the sum of those before it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Stage
from tensorweld.backends.cuda.schedule import choose
from tensorweld.backends.cuda.stages.rows import as_stage, turn_of
from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Assign,
    Body,
    Loop,
    Order,
    Statement,
    Store,
    defined_in,
    extent,
    mentioned_in,
    scan_step,
)
from tensorweld.ir.kernel.scalar import Buffer, Expr, Literal, Load, Local, apply
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol

MOST_STEPS_UNSPLIT = 32  # Per thread. Fewer take less time than the launches that a split adds.
FEWEST_STEPS_IN_A_PART = 8
WAVES = 2


@dataclass(frozen=True)
class _Cut:
    """One axis of a loop, in `count` parts of `length`."""

    axis: Symbol
    count: Symbol
    length: Symbol


def split_long_rows(stage: Stage, facts: Facts) -> Iterator[Stage]:
    loops = [each for each in stage.loop.body if isinstance(each, Loop)]
    if not loops or not _can_split(stage):
        yield stage
        return
    schedule = choose(stage, facts)
    threads = facts.count(stage.loop.axes) // schedule.lanes * schedule.team
    steps = max(facts.count(axes) // walk.lanes for axes, walk in schedule.walks) // schedule.team
    if steps <= MOST_STEPS_UNSPLIT or 2 * threads >= facts.resident_threads:
        yield stage
        return
    wanted = min(-(-WAVES * facts.resident_threads // threads), steps // FEWEST_STEPS_IN_A_PART)
    # A scan's parts have to follow each other, so it is cut along its outermost axis.
    choices = (loop.axes[:1] if loop.order is Order.SCAN else loop.axes for loop in loops)
    split = _split(stage, tuple(max(axes, key=lambda axis: facts(extent(axis)), default=None) for axes in choices))
    for cut in split.cuts:
        whole = max(facts(extent(cut.axis)), 1)
        length = -(-whole // wanted)
        granule = next((each for each in (1024, 8) if length >= 4 * each), 1)  # Parts start on whole vectors.
        facts.values[cut.length] = length = -(-length // granule) * granule
        facts.values[cut.count] = -(-whole // length)
    for buffer, size in split.workspace.items():
        facts.reserve(buffer, facts(size))
    yield from split.stages


@lru_cache(maxsize=4096)
def _can_split(stage: Stage) -> bool:
    return not stage.scratch and all(
        isinstance(each, Assign | Store) or (isinstance(each, Loop) and each.order is not Order.SERIAL)
        for each in stage.loop.body
    )


@lru_cache(maxsize=1024)
def _split(stage: Stage, axes: tuple[Symbol | None, ...]) -> _Split:
    return _Split(stage, axes)


class _Split:
    """`axes` has the axis to cut, for each loop of the row."""

    def __init__(self, stage: Stage, axes: tuple[Symbol | None, ...]) -> None:
        self.stages: list[Stage] = []
        self.cuts: list[_Cut] = []
        self.workspace: dict[Buffer, Size] = {}
        self._names = Names("split")
        self._rows = stage.loop.axes
        self._row, self._row_count = turn_of(self._rows), symbolic.product(map(extent, self._rows))
        self._known: dict[Any, Expr] = {}  # Where the locals of earlier stages are now.
        self._scalars: list[Statement] = []  # The row's own statements, until a loop needs their results.
        body, remaining = stage.loop.body, iter(axes)
        for position, statement in enumerate(body):
            axis = next(remaining) if isinstance(statement, Loop) else None
            if isinstance(statement, Loop) and axis is not None:
                self._end_scalars(body[position:])
                self._loop(statement, axis)
            elif isinstance(statement, Assign) and isinstance(statement.value, Literal):
                self._known[statement.local] = statement.value
            elif isinstance(statement, Assign):  # The pieces of a concatenation all assign the same locals.
                self._scalars.append(Assign(statement.local, substituted(statement.value, self._known)))
                self._known.pop(statement.local, None)
            else:
                self._scalars.append(substituted(statement, self._known))
        self._end_scalars(())

    def _add(self, outer: tuple[Symbol, ...], *body: Statement) -> None:
        self.stages.append(as_stage((Loop(Order.PARALLEL, (*outer, *self._rows), body),)))

    def _room(self, local: Local, parts: Size) -> Buffer:
        buffer = self._names.buffer(local.dtype)
        self.workspace[buffer] = parts * self._row_count
        return buffer

    def _at(self, part: Size) -> Size:
        return part * self._row_count + self._row

    def _end_scalars(self, later: Body) -> None:
        if not self._scalars:
            return
        inner = (each for loop in self._scalars if isinstance(loop, Loop) for each in loop.body)
        made = [each.local for each in self._scalars if isinstance(each, Assign)]
        made += [each.local for each in inner if isinstance(each, Accumulate)]
        needed = mentioned_in(later).difference(self._known)
        places = {local: Load(self._room(local, 1), self._row) for local in made if local in needed}
        self._add((), *self._scalars, *(Store(at.buffer, at.offset, local) for local, at in places.items()))
        self._known |= places
        self._scalars = []

    def _loop(self, loop: Loop, axis: Symbol) -> None:
        running = scan_step(loop)[0] if loop.order is Order.SCAN else None
        own = defined_in(loop)
        loop = substituted(loop, {local: value for local, value in self._known.items() if local not in own})
        if loop.order is Order.PARALLEL:
            self._add((), loop)
            return
        self.cuts.append(cut := _Cut(axis, *(symbolic.symbol(self._names.fresh(), 1) for _ in range(2))))
        part = self._names.axis(cut.count)
        inner = self._names.axis(symbolic.minimum(cut.length, extent(axis) - part * cut.length))
        axes = tuple(inner if each is axis else each for each in loop.axes)
        piece = Loop(loop.order, axes, substituted(loop.body, {axis: part * cut.length + inner}))
        if running is None:
            totals = self._sum_parts(piece, part)
            self._scalars.append(Loop(Order.REDUCE, (part,), totals))
            return
        _, combiner, term = scan_step(piece)
        (total,) = self._sum_parts(Loop(Order.REDUCE, axes, (Accumulate(running, combiner, term),)), part)
        starts = self._room(running, cut.count + 1)
        step = Assign(running, apply(combiner, running, total.value)), Store(starts, self._at(part + 1), running)
        first = Assign(running, self._known[running]), Store(starts, self._at(0), running)
        self._add((), *first, Loop(Order.SCAN, (part,), step))
        self._add((part,), Assign(running, Load(starts, self._at(part))), piece)

    def _sum_parts(self, piece: Loop, part: Symbol) -> tuple[Accumulate, ...]:
        """Stores each part's totals, and gives the statements that combine those."""
        places = {
            each: Load(self._room(each.local, extent(part)), self._at(part))
            for each in piece.body
            if isinstance(each, Accumulate)
        }
        self._add((part,), piece, *(Store(at.buffer, at.offset, each.local) for each, at in places.items()))
        return tuple(replace(each, value=at) for each, at in places.items())
