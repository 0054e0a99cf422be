"""Indexed updates whose places may collide.

Those that combine become atomic. Where the last write must win, the updates first agree on which is the last:
each raises a table's entry for its place to its own turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Atomic, Stage
from tensorweld.backends.cuda.stages.rows import as_stage, turn_of
from tensorweld.ir.dtypes import int32, int64
from tensorweld.ir.kernel.loops import Body, If, Loop, Order, Statement, Store, leaves
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, SizeValue, apply, cast, literal, subexpressions


def without_collisions(stage: Stage, facts: Facts) -> Iterator[Stage]:
    loop, overwritten = _colliding(stage)
    if loop is None:
        yield stage
    elif overwritten is None:
        yield _combining(stage)
    else:
        turns = Buffer("turns", int32 if facts.count(loop.axes) < 2**31 else int64)
        facts.reserve(turns, facts.capacities[overwritten])
        yield from _last_wins(stage, turns)


@lru_cache(maxsize=4096)
def _colliding(stage: Stage) -> tuple[Loop | None, Buffer | None]:
    """The colliding loop, and its target if it sets places instead of combining into them."""
    for loop in leaves(stage.loop):
        if isinstance(loop, Loop) and loop.order is Order.COLLIDING:
            stores = [leaf for leaf in leaves(loop) if isinstance(leaf, Store)]
            setting = [each for each in stores if Load(each.buffer, each.offset) not in subexpressions(each.value)]
            return loop, setting[0].buffer if setting else None
    return None, None


def _with_stores(stage: Stage, change: Callable[[Store], Statement]) -> Stage:
    def changed(body: Body) -> Body:
        return tuple(
            Loop(Order.PARALLEL, each.axes, changed(each.body))
            if isinstance(each, Loop)
            else change(each)
            if isinstance(each, Store)
            else each
            for each in body
        )

    return as_stage((replace(stage.loop, body=changed(stage.loop.body)),))


@lru_cache(maxsize=1024)
def _combining(stage: Stage) -> Stage:
    return _with_stores(stage, lambda store: Atomic(store.buffer, store.offset, store.value))


@lru_cache(maxsize=1024)
def _last_wins(stage: Stage, turns: Buffer) -> tuple[Stage, ...]:
    loop, _ = _colliding(stage)
    assert loop is not None
    turn = cast(SizeValue(turn_of(loop.axes)), turns.dtype)

    def latest(store: Store) -> Expr:
        return Load(turns, store.offset)

    return (
        _with_stores(stage, lambda store: Store(turns, store.offset, literal(0, turns.dtype))),
        _with_stores(stage, lambda store: Atomic(turns, store.offset, apply("maximum", latest(store), turn))),
        _with_stores(stage, lambda store: If(apply("equal", latest(store), turn), (store,), ())),
    )
