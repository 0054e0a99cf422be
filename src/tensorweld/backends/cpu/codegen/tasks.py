"""Hands parts of a kernel to the thread pool, and gives them scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.runtime.abi import Context
from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.builder import I8, I64, PTR, VOID, Reg, Variable, round_up

_MASK = "mask"


def thread_count(scope: Scope) -> Reg:
    return scope.fn.word(scope.values[CONTEXT], Context.THREADS)


def fork(scope: Scope, count: Reg, task: Callable[[Scope, Reg, Reg], None], /, **passed: Reg) -> None:
    """Runs `task(scope, number, worker)` for each number below `count`, in parallel.

    The task is a function of its own. Its scope is a copy of this one, with `passed` added under their names.
    """
    fn, lanes = scope.fn, scope.lanes
    captured: dict[Any, Reg] = scope.values | {local: each.get() for local, each in scope.locals.items()} | passed
    if lanes and lanes.mask is not None:
        captured[_MASK] = lanes.mask
    offsets = list(accumulate((-(-value.type.bytes // 8) for value in captured.values()), initial=0))
    frame = fn.stack(I64, offsets[-1])
    for value, offset in zip(captured.values(), offsets):
        fn.set_word(frame, offset, value)

    body = fn.module.define(f"{fn.name}.task{len(fn.module.functions)}", VOID, [PTR, I64, I64])
    own_frame, number, worker = body.params
    values = {key: body.word(own_frame, offset, value.type) for (key, value), offset in zip(captured.items(), offsets)}
    inner = Scope(body, scope.target, values, replace(lanes, mask=values.get(_MASK)) if lanes else None)
    inner.locals = {local: Variable(values[local]) for local in scope.locals}
    task(inner, number, worker)
    body.ret()

    parallel = fn.word(scope.values[CONTEXT], Context.PARALLEL, PTR)
    fn.call(parallel, VOID, thread_count(scope), fn.address(body.name), frame, count)


def _aligned(byte_counts: Sequence[Reg]) -> list[Reg]:
    return list(accumulate(round_up(count, CACHE_LINE) for count in byte_counts))


def reserve(scope: Scope, byte_counts: Sequence[Reg], task_count: Reg) -> None:
    """Makes room for these blocks for each worker. If there is no memory, the kernel reports it and returns."""
    fn, context = scope.fn, scope.values[CONTEXT]
    parts = fn.max(fn.min(task_count, thread_count(scope)), 1)
    has_room = fn.call(fn.word(context, Context.RESERVE, PTR), I64, context, _aligned(byte_counts)[-1], parts)
    with fn.when(has_room.eq(0), rarely=True):
        fn.ret()


def workspace(scope: Scope, byte_counts: Sequence[Reg], worker: Reg | int) -> list[Reg]:
    """The addresses of a worker's blocks."""
    fn, context = scope.fn, scope.values[CONTEXT]
    start = fn.word(context, Context.WORKSPACE, PTR).offset(fn.word(context, Context.WORKSPACE_PART_BYTES) * worker, I8)
    return [start, *(start.offset(end, I8) for end in _aligned(byte_counts)[:-1])]
