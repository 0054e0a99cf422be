"""Gives the last few elements of a long, flat loop a launch of their own, so that all the others are vectors."""

from __future__ import annotations

from functools import lru_cache

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Stage
from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import Assign, Loop, Order, Store, extent
from tensorweld.ir.lowering import Names

SHORTEST_LOOP = 1 << 20  # A shorter one loses less to narrow accesses than to another launch.
_MOST_LANES = 8


def with_tail_apart(stage: Stage, facts: Facts) -> tuple[Stage, ...]:
    count = facts.count(stage.loop.axes)
    is_flat = len(stage.loop.axes) == 1 and all(type(each) in (Assign, Store) for each in stage.loop.body)
    return _apart(stage) if is_flat and count >= SHORTEST_LOOP and count % _MOST_LANES else (stage,)


@lru_cache(maxsize=1024)
def _apart(stage: Stage) -> tuple[Stage, ...]:
    (axis,), names = stage.loop.axes, Names("tail")
    whole = extent(axis) // _MOST_LANES * _MOST_LANES
    pieces = ((names.axis(whole), 0), (names.axis(extent(axis) - whole), whole))
    return tuple(
        Stage(Loop(Order.PARALLEL, (piece,), substituted(stage.loop.body, {axis: start + piece})))
        for piece, start in pieces
    )
