"""Reorders a plan's steps so that donated memory is written as late as possible."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence
from typing import Any

from tensorweld.ir.graph.nodes import sizes_in
from tensorweld.ir.graph.op import Effect
from tensorweld.ir.shapes.symbolic import Symbol, free
from tensorweld.plan import memory
from tensorweld.plan.steps import CallHost, Check, Launch, Nested, ReadSize, Step, Storage


def is_seen(step: Step) -> bool:
    """Whether the step has an effect or can fail, so that the outside could tell when it ran."""
    if isinstance(step, Launch):
        return any(node.op.failure or node.op.effect is not Effect.NONE for node in step.nodes)
    if isinstance(step, Nested):
        return any(is_seen(each) for body in step.bodies for each in body.steps)
    return isinstance(step, Check | CallHost)


def symbols_of(step: Step) -> frozenset[Any]:
    if isinstance(step, Nested):
        return step.uses
    if isinstance(step, CallHost):
        return free(*sizes_in(step.types))
    return (
        free(*step.sizes) if isinstance(step, Launch) else free(step.condition.size if isinstance(step, Check) else 0)
    )


def postponing(late: Collection[Storage], steps: Sequence[Step], *, has_effects: bool) -> list[Step]:
    """The steps in an order that writes the `late` storages only when nothing else can run.

    In a plan with effects, those and the errors keep their order.
    """
    followers: list[list[int]] = [[] for _ in steps]
    waiting = [0] * len(steps)
    last_change: dict[Any, int] = {}  # By storage, and by symbol for what defines or checks it.
    readers: dict[Storage, list[int]] = {}
    last_seen: list[int] = []
    for position, step in enumerate(steps):
        reads, writes = memory.touched_by(step)
        symbols = symbols_of(step) | free(*(size for storage in (*reads, *writes) for size in storage.type.shape))
        earlier = {last_change[item] for item in (*reads, *writes, *symbols) if item in last_change}
        earlier.update(reader for storage in writes for reader in readers.pop(storage, ()))
        if has_effects and is_seen(step):
            earlier.update(last_seen)
            last_seen = [position]
        for each in earlier:
            followers[each].append(position)
        waiting[position] = len(earlier)
        for storage in reads:
            readers.setdefault(storage, []).append(position)
        defined: Collection[Symbol] = symbols if isinstance(step, Check) else ()
        if isinstance(step, ReadSize | Nested):
            defined = [step.symbol] if isinstance(step, ReadSize) else [symbol for _, _, symbol in step.defines]
        last_change |= dict.fromkeys([*writes, *defined], position)

    def priority(position: int) -> tuple[bool, int]:
        return any(storage in late for storage in memory.touched_by(steps[position])[1]), position

    ready = sorted(priority(position) for position, count in enumerate(waiting) if count == 0)
    ordered = []
    while ready:
        _, position = heapq.heappop(ready)
        ordered.append(steps[position])
        for follower in followers[position]:
            waiting[follower] -= 1
            if waiting[follower] == 0:
                heapq.heappush(ready, priority(follower))
    return ordered
