"""Hands parts of a kernel to the thread pool, and gives them scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.runtime.abi import Context, Status, report
from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.builder import BOOL, I8, I64, PTR, VOID, Module, Reg, Variable, round_up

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
    fn = scope.fn
    parts = fn.max(fn.min(task_count, thread_count(scope)), 1)
    has_room = fn.call(_reserver(fn.module), BOOL, scope.values[CONTEXT], _aligned(byte_counts)[-1], parts)
    with fn.when(~has_room, rarely=True):
        fn.ret()


def workspace(scope: Scope, byte_counts: Sequence[Reg], worker: Reg | int) -> list[Reg]:
    """The addresses of a worker's blocks."""
    fn, context = scope.fn, scope.values[CONTEXT]
    start = fn.word(context, Context.WORKSPACE, PTR).offset(fn.word(context, Context.WORKSPACE_PART_BYTES) * worker, I8)
    return [start, *(start.offset(end, I8) for end in _aligned(byte_counts)[:-1])]


def _reserver(module: Module) -> str:
    """The workspace only grows during a run, so each worker keeps meeting the same, cached, memory."""
    if "reserve" in module.functions:
        return "reserve"
    fn = module.define("reserve", BOOL, [PTR, I64, I64])
    context, part_bytes, parts = fn.params
    held_bytes, held_parts = (
        fn.word(context, Context.WORKSPACE_PART_BYTES),
        fn.word(context, Context.WORKSPACE_PARTS),
    )
    with fn.when((part_bytes <= held_bytes) & (parts <= held_parts)):
        fn.ret(True)
    fn.call(fn.word(context, Context.RELEASE, PTR), VOID, fn.word(context, Context.WORKSPACE, PTR))
    # Many small parts and a few huge ones must not multiply.
    part_bytes = fn.select(parts <= held_parts, part_bytes, fn.max(part_bytes, fn.min(held_bytes, 1 << 22)))
    total, overflows = fn.with_overflow("smul", part_bytes, parts)
    block = fn.call(fn.word(context, Context.ALLOCATE, PTR), PTR, fn.select(overflows, -1, total), fn.const(0, I64))
    for field, value in (
        (Context.WORKSPACE, block),
        (Context.WORKSPACE_PART_BYTES, part_bytes),
        (Context.WORKSPACE_PARTS, parts),
    ):
        fn.set_word(context, field, value)
    with fn.when(block.eq(0)):
        report(context, Status.OUT_OF_MEMORY, 0, total)
    fn.ret(block.ne(0))
    return "reserve"
