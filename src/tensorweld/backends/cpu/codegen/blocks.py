"""Cuts axes into blocks, and finds the block that a task's number stands for."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.products.packing import Span
from tensorweld.backends.llvm.builder import I64, Reg, ceil_div, round_up
from tensorweld.ir.kernel.loops import extent
from tensorweld.ir.shapes.symbolic import Symbol, product

# A product of fewer multiply-adds is over before another thread could start on it.
_TASK_MULTIPLY_ADDS = 100_000
_TASKS_PER_THREAD = 12


def whole(scope: Scope, axis: Symbol) -> Span:
    return Span(axis, scope.fn.const(0, I64), scope.first_index(extent(axis)))


def even_block(length: Reg, count: Reg, multiple: Reg | int) -> Reg:
    """The size of about `count` equal blocks that cover the length. It is never 0."""
    return round_up(ceil_div(length.fn.max(length, 1), length.fn.max(count, 1)), multiple)


def batch_count(scope: Scope, batch: Sequence[Symbol]) -> Reg:
    return scope.first_index(product(map(extent, batch)))


def wanted_tasks(scope: Scope, multiply_adds: Reg) -> Reg:
    """Enough to keep every thread busy to the end, if the work is worth it."""
    fn, threads = scope.fn, tasks.thread_count(scope)
    return fn.max(
        fn.min(multiply_adds // _TASK_MULTIPLY_ADDS, fn.select(threads > 1, threads * _TASKS_PER_THREAD, 1)),
        1,
    )


def enter_block(scope: Scope, number: Reg, batch: Sequence[Symbol], blocks: dict[Symbol, Reg]) -> list[Span]:
    """Binds the batch axes in `scope`, and returns a span of each blocked axis. The last one counts fastest."""
    spans = []
    for axis, size in reversed(blocks.items()):
        full = whole(scope, axis)
        count = ceil_div(full.stop, size)
        spans.append(full.part(number % count * size, size))
        number = number // count
    for axis in reversed(batch):
        size = scope.first_index(extent(axis))
        scope.values[axis], number = number % size, number // size
    return spans[::-1]
