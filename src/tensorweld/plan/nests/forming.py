"""Nests for a processor: the loops in each that threads share, that vectors run, and that go block by block."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from tensorweld.ir.kernel.loops import (
    Assign,
    Body,
    If,
    Loop,
    Statement,
    Store,
    defined_in,
    mentioned_in,
)
from tensorweld.ir.kernel.nests import Iterate, Rarely, Reserve, with_bodies
from tensorweld.ir.kernel.scalar import Local
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.plan.counting import TASK_WORK
from tensorweld.plan.nests import blocking, lanes, skewing
from tensorweld.plan.nests.choosing import Counters, Former, as_nest, may_reach, typical, work_of
from tensorweld.plan.nests.flattening import LoopFacts
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.plan.steps import CallHost, Nest, Plan, Repeat, Unwind

_SCALAR_SLOWNESS = 4
_IN_BLOCKS = "vectorised over blocks of rows"
_IN_TILES = "vectorised, for several steps at a time on tiles of rows, which are parallel"


def form_nests(plan: Plan, modest: Collection[Symbol]) -> None:
    _Former(plan, modest).form_in(plan, {})


def _plain_statements(step: Repeat) -> Body | None:
    """Those of its kernels, if it has only loops and stores of fixed sizes. They may be as large as they like."""
    (body,) = step.bodies
    statements = tuple(statement for each in body.launches for statement in each.kernel.body)
    is_plain = not step.defines and all(isinstance(each, Loop | Assign | Store) for each in statements)
    on_errors = {it for each in body.walk() if isinstance(each, Unwind) for it in each.bodies[0].steps}
    steps = (each for each in body.walk() if each not in on_errors)
    is_straight = not any(isinstance(each, Repeat | CallHost) or getattr(each, "defines", ()) for each in steps)
    return statements if is_plain and is_straight else None


class _Former(Former):
    most_work = 2 * TASK_WORK

    def nest_for(self, step: Repeat, counters: Counters) -> Nest | str:
        if (obstacle := self.obstacle(step, counters)) is None:
            return self._nest(step, counters)
        return self._for_the_cache(step, counters) or obstacle

    def _for_the_cache(self, step: Repeat, counters: Counters) -> Nest | None:
        """A loop of large steps is worth a nest if that can go through them block by block."""
        if (statements := _plain_statements(step)) is None:
            return None
        nest = self._nest(step, counters) if blocking.cuts_across_rows(statements) else None
        return nest if nest and nest.ways[step].startswith(_IN_BLOCKS) else self._stencil(step, counters)

    def _stencil(self, step: Repeat, counters: Counters) -> Nest | None:
        byte_count = symbolic.total(each.type.byte_count for each in step.storages)
        if step.limit is None or self._is_at_most(byte_count, skewing.FEWEST_BYTES, counters):
            return None
        body, flattener, ranges = self.flattened(step, counters, may_assume=True)
        declared = {each.local for each in body if isinstance(each, Assign)}
        for at, statement in enumerate(body):
            match statement:
                case If(flag, (*marks, Iterate() as loop), ()):
                    if tiles := skewing.in_tiles(loop, declared, flattener.counts, ranges, flattener.names):
                        body = (*body[:at], If(flag, (*marks, *tiles), ()), *body[at + 1 :])
                        return as_nest(step, body, flattener, counters, {step: _IN_TILES})
        return None

    def _nest(self, step: Repeat, counters: Counters) -> Nest:
        is_brief = self.is_brief(step, counters)
        body, flattener, ranges = self.flattened(step, counters, may_assume=not is_brief)
        sharing = _Sharing(flattener.loops, self._hints)
        if not is_brief:
            body = sharing.blocked(body, frozenset(), ranges, flattener.names)
        body = sharing.body(body, is_outermost=not counters, is_shared=False)
        return as_nest(step, body, flattener, counters, sharing.ways)


class _Sharing:
    """Threads get the outermost loop that allows them, and vectors the innermost."""

    def __init__(self, loops: dict[Symbol, LoopFacts], hints: Hints) -> None:
        self._loops, self._hints = loops, hints
        self.ways: dict[Repeat, str] = {}
        self._blocks: set[Symbol] = set()

    def blocked(self, body: Body, declared: frozenset[Local], ranges: Ranges, names: Names) -> Body:
        """With the recurrences along rows in blocks, where there are several."""
        result: list[Statement] = []
        for each in body:
            inside = partial(self.blocked, declared=declared, ranges=ranges, names=names)
            if isinstance(each, Assign):
                declared |= {each.local}
            elif isinstance(each, If):
                each = with_bodies(each, inside)
            elif isinstance(each, Iterate):
                rows = blocking.row_count(each, declared) if self._loops[each.symbol].dependence else None
                has_blocks = rows is not None and may_reach(rows, 2 * blocking.BLOCK_ROWS, self._hints)
                if rows is not None and has_blocks and (blocks := blocking.in_blocks(each, rows, ranges, names)):
                    result += (it for it in each.body if isinstance(it, Reserve))
                    self._loops[blocks.symbol] = LoopFacts(self._loops[each.symbol].step)
                    self._blocks.add((each := blocks).symbol)
                else:
                    each = with_bodies(each, inside)
            result.append(each)
        return tuple(result)

    def body(self, body: Body, *, is_outermost: bool, is_shared: bool) -> Body:
        def visit(statement: Statement) -> Statement:
            if isinstance(statement, Iterate):
                return self._loop(statement, is_outermost=is_outermost, is_shared=is_shared)
            if not isinstance(statement, If) or isinstance(statement, Rarely):
                return statement
            return If(statement.condition, tuple(map(visit, statement.body)), tuple(map(visit, statement.otherwise)))

        return tuple(map(visit, body))

    def _loop(self, loop: Iterate, *, is_outermost: bool, is_shared: bool) -> Iterate:
        facts = self._loops[loop.symbol]
        changing = defined_in(loop)
        facts.note_totals(loop)
        total = typical(work_of((loop,)), mentioned_in(loop) - changing)
        against_threads = facts.dependence or ("a loop around it is" if is_shared else facts.against_threads)
        if not (against_threads or is_outermost or may_reach(total, 2 * TASK_WORK, self._hints)):
            against_threads = "it is too short"
        loop = replace(loop, body=self.body(loop.body, is_outermost=False, is_shared=is_shared or not against_threads))
        moving = frozenset() if facts.dependence else lanes.moving_in(loop)
        against_vectors = facts.dependence or lanes.against_vectors(loop, moving)
        blocks = f"{_IN_BLOCKS}, which are {'not ' * bool(against_threads)}parallel"
        self.ways[facts.step] = blocks if loop.symbol in self._blocks else _described(against_threads, against_vectors)
        return replace(
            loop,
            work=None if against_threads else total * (_SCALAR_SLOWNESS if against_vectors else 1),
            moving=() if against_vectors else tuple(sorted(moving, key=lambda each: each.name)),
        )


def _described(against_threads: str | None, against_vectors: str | None) -> str:
    if against_threads and against_threads == against_vectors:
        return f"neither parallel nor vectorised, as {against_threads}"
    ways = ("parallel", against_threads), ("vectorised", against_vectors)
    return "; ".join(f"not {way}, as {reason}" if reason else way for way, reason in ways)
