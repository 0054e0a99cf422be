"""Generates a row's statements for the team that runs it.

Every thread of the team follows the row's own control flow and computes its scalars. The loops inside are
dealt out: thread `t` of `T` takes vectors `t`, `t + T`, and so on, so that neighbours touch neighbours.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from tensorweld.backends.cuda.codegen.hazards import Hazards
from tensorweld.backends.cuda.codegen.nest import Nest
from tensorweld.backends.cuda.codegen.scope import Scope
from tensorweld.backends.cuda.codegen.team import Team
from tensorweld.backends.cuda.codegen.totals import Totals
from tensorweld.backends.cuda.operations import Atomic, Schedule, Walk
from tensorweld.backends.llvm.builder import Reg, Variable, packed
from tensorweld.backends.llvm.evaluator import always_evaluated
from tensorweld.backends.llvm.scalar_functions import apply, register_type
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Assign,
    Body,
    If,
    Loop,
    Order,
    Statement,
    Store,
    While,
    defined_in,
    identity_of,
    mentioned_in,
    scan_step,
)
from tensorweld.ir.kernel.scalar import Apply, Buffer, Load, Local
from tensorweld.ir.shapes.symbolic import Symbol


class Generator:
    """For one sequence of statements. Where `has_row` is false, the team only takes part in its block's exchanges."""

    def __init__(self, schedule: Schedule, team: Team, has_row: Reg | None = None) -> None:
        self._schedule = schedule
        self._team = team
        self._has_row = has_row
        self._hazards = Hazards(team)
        self._held: dict[tuple[Symbol, ...], list[Scope]] = {}  # The steps of loops that stay in registers.

    def run(self, scope: Scope, body: Body) -> None:
        for statements in _with_neighbours_joined(body):
            first = statements[0]
            for each in statements:
                self._hazards.before(each)
            if isinstance(first, Loop) and (first.order is not Order.SERIAL or self._team.size == 1):
                self._loop(scope, first)
            elif isinstance(first, Loop | If | While):
                self._control_flow(scope, first)
            elif isinstance(first, Store) and self._team.size > 1:
                self._leader_stores(scope, statements)
            else:
                with self._if_it_has_a_row(scope) as inner:
                    _simple(inner, statements)
            changed = [each for each in defined_in(statements) if isinstance(each, Local | Buffer)]
            for step in (step for steps in self._held.values() for step in steps):
                step.forget(changed)
            scope.forget(changed)

    @contextmanager
    def _if_it_has_a_row(self, scope: Scope) -> Iterator[Scope]:
        if self._has_row is None:
            yield scope
            return
        with scope.fn.when(self._has_row):
            yield (inner := scope.child())
        scope.locals = inner.locals

    def _leader_stores(self, scope: Scope, stores: Sequence[Any]) -> None:
        with self._if_it_has_a_row(scope) as inner, scope.fn.when(self._team.rank.eq(0)):
            _simple(inner.child(), stores)

    def _control_flow(self, scope: Scope, statement: Loop | If | While) -> None:
        fn = scope.fn

        def run(inner: Scope, body: Body) -> None:
            self._team.barrier()
            Generator(self._schedule, self._team).run(inner, body)
            self._team.barrier()

        if isinstance(statement, If):
            sides = (partial(run, scope.child(), side) for side in (statement.body, statement.otherwise))
            fn.either(scope.value(statement.condition), *sides)
            return
        scope.forget(defined_in(statement))
        if isinstance(statement, While):
            with fn.repeat(lambda: scope.child().value(statement.condition)):
                run(scope.child(), statement.body)
        else:
            nest = Nest(scope, statement, 1, self._schedule.is_huge)
            with fn.loop(0, nest.count) as position:
                run(nest.enter(position), statement.body)

    # Loops that are dealt out

    def _loop(self, scope: Scope, loop: Loop) -> None:
        changing = defined_in(loop)
        scope.forget(changing)
        walk = dict(self._schedule.walks).get(loop.axes, Walk())
        is_in_order = loop.order.is_sequential and (loop.order is not Order.SCAN or self._team.size == 1)
        if is_in_order or scope.lanes:
            walk = Walk(1, walk.steps)
        if not loop.order.is_sequential:  # Its iterations are independent, so its locals are their own.
            scope.locals = {local: each for local, each in scope.locals.items() if local not in changing}
        totals = Totals(scope, loop, is_one_batch=walk.full_steps is not None)
        with self._if_it_has_a_row(scope) as inner:
            inner.hoist(list(always_evaluated(loop.body)), changing)
            nest = Nest(inner, loop, walk.lanes, self._schedule.is_huge)
            if loop.order is Order.SCAN and not is_in_order:
                self._scan(nest, walk)
            elif walk.full_steps is None:
                self._batches(nest, walk, totals)
            else:
                self._steps(self._held_steps(nest, walk), loop, totals)
        totals.publish(scope, self._team)

    def _batches(self, nest: Nest, walk: Walk, totals: Totals) -> None:
        fn, size = nest.scope.fn, self._team.size
        position = Variable(self._team.rank)
        for steps in dict.fromkeys([walk.steps, 1]):
            with fn.repeat(lambda: position.get() + (steps - 1) * size < nest.count):  # noqa: B023
                first = position.get()
                self._steps([nest.enter(first + step * size) for step in range(steps)], nest.loop, totals)
                position.set(first + steps * size)

    def _held_steps(self, nest: Nest, walk: Walk) -> list[Scope]:
        """The steps of a whole loop. They remember what earlier loops over the same axes have computed."""
        assert walk.full_steps is not None
        positions = [self._team.rank + step * self._team.size for step in range(walk.steps)]
        steps = [nest.enter(at, may_overshoot=step >= walk.full_steps) for step, at in enumerate(positions)]
        for step, earlier in zip(steps, self._held.get(nest.loop.axes, ())):
            step.values = earlier.values | step.values
        self._held[nest.loop.axes] = steps
        return steps

    def _steps(self, steps: Sequence[Scope], loop: Loop, totals: Totals) -> None:
        _load_ahead(steps, loop)
        for step in steps:
            self._iteration(step, loop.body, totals)
        totals.end_batch()

    def _iteration(self, step: Scope, body: Body, totals: Totals | None) -> None:
        for statements in _with_neighbours_joined(body):
            first = statements[0]
            if isinstance(first, Accumulate) and totals is not None:
                totals.accumulate(step, first)
            elif isinstance(first, Assign | Store) and not isinstance(first, Atomic):
                _simple(step, statements)
            else:
                with step.fn.only_if(step.active):
                    inner = step.child()
                    inner.active = None
                    Generator(replace(self._schedule, walks=()), Team.alone(step.fn)).run(inner, statements)
                step.locals = inner.locals
                step.forget(defined_in(statements))

    def _scan(self, nest: Nest, walk: Walk) -> None:
        fn, team, loop = nest.scope.fn, self._team, nest.loop
        local, combiner, term = scan_step(loop)
        combined = partial(apply, combiner)
        identity = fn.const(identity_of(combiner, local.dtype), register_type(local.dtype))
        carry = Variable(nest.scope.value(local))
        with fn.loop(0, nest.count, walk.steps * team.size) as first:
            positions = (first + step * team.size + team.rank for step in range(walk.steps))
            steps = [nest.enter(position, may_overshoot=True) for position in positions]
            _load_ahead(steps, loop)
            for step in steps:
                assert step.active is not None
                terms = fn.select(step.active, step.value(term), identity).splat(walk.lanes)
                running = list(accumulate(map(terms.lane, range(walk.lanes)), combined))
                before, whole = team.scan(combiner, running[-1], identity)
                del step.locals[local]
                step.forget([local])
                step.assign(local, combined(combined(carry.get(), before), packed(running)))
                carry.set(combined(carry.get(), whole))
                self._iteration(step, loop.body[1:], None)


def _load_ahead(steps: Sequence[Scope], loop: Loop) -> None:
    """Issues every step's loads before anything waits for one, since a thread has few in flight otherwise."""
    changed = {each for each in defined_in(loop.body) if not isinstance(each, Buffer) or loop.order.is_sequential}
    simple = []
    for statement in loop.body:
        if not isinstance(statement, Assign | Accumulate | Store) or isinstance(statement, Atomic):
            break
        simple.append(statement.value)
        if isinstance(statement, Store):
            break
    loads: dict[Load, None] = {}
    seen = set()
    while simple:
        if (expr := simple.pop()) not in seen:
            seen.add(expr)
            simple += expr.arguments if isinstance(expr, Apply) else ()
            loads |= {expr: None} if isinstance(expr, Load) and changed.isdisjoint(expr.free) else {}
    for step in steps:
        for load in loads:
            step.value(load)


def _with_neighbours_joined(body: Body) -> Iterator[tuple[Statement, ...]]:
    """The statements one by one, but for the stores of a complex number's two parts."""
    pending = list(body)
    while pending:
        first, second = (*pending, None)[:2]
        is_pair = (
            type(first) is Store
            and type(second) is Store
            and (second.buffer, second.offset) == (first.buffer, first.offset + 1)
            and first.buffer not in mentioned_in(second.value)
        )
        yield tuple(pending[: 1 + is_pair])
        del pending[: 1 + is_pair]


def _simple(scope: Scope, statements: Sequence[Any]) -> None:
    first = statements[0]
    if isinstance(first, Assign):
        scope.assign(first.local, scope.value(first.value))
    elif isinstance(first, Atomic):
        scope.update(first)
    else:
        scope.store(first.buffer, first.offset, [scope.value(each.value) for each in statements])
