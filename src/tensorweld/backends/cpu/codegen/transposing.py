"""Generates an elementwise loop whose inputs run across its output, a block at a time.

Each such input is first transposed into scratch memory, so that the loop itself sees only contiguous rows.
"""

from __future__ import annotations

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, enter_block
from tensorweld.backends.cpu.codegen.scope import MOST_SHUFFLED_STRIDE, Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL, TASKS_PER_THREAD
from tensorweld.backends.cpu.products.packing import lies_along, pack, ranges, window
from tensorweld.backends.llvm.builder import I64, Reg, ceil_div
from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.kernel.loops import Loop, Order, Statement, accesses, expressions, extent
from tensorweld.ir.kernel.scalar import Branch, Load
from tensorweld.ir.shapes.symbolic import Symbol, stride
from tensorweld.plan.counting import TASK_WORK, work

_BLOCK_ROWS, _BLOCK_COLUMNS = 64, 128
_ROW_STRIDE = _BLOCK_COLUMNS + 16  # Not a power of two, so that a column does not fall into one cache set.


def crosswise_loads(loop: Statement) -> tuple[Symbol, list[Load]] | None:
    """An outer axis, and the loads that are contiguous along it instead of along the last one."""
    if not isinstance(loop, Loop) or loop.order is not Order.PARALLEL or not is_innermost(loop):
        return None
    if any(isinstance(expr, Branch) for expr in expressions(loop)):
        return None
    jumping = [
        access
        for access in accesses(loop)
        if isinstance(access, Load)
        and (step := stride(access.offset, loop.axes[-1])) is not None
        and not (isinstance(step, int) and abs(step) <= MOST_SHUFFLED_STRIDE)
    ]
    for axis in loop.axes[:-1]:
        if loads := [load for load in jumping if lies_along(load, axis)]:
            return axis, loads
    return None


def generate_transposing(scope: Scope, loop: Loop, row: Symbol, loads: list[Load]) -> None:
    fn, column = scope.fn, loop.axes[-1]
    batch = [axis for axis in loop.axes[:-1] if axis is not row]
    blocks = batch_count(scope, batch)
    for axis, size in ((row, _BLOCK_ROWS), (column, _BLOCK_COLUMNS)):
        blocks = blocks * ceil_div(scope.first_index(extent(axis)), size)
    worth = fn.max(scope.first_index(work(loop)) // TASK_WORK, 1)
    count = fn.min(fn.min(worth, tasks.thread_count(scope) * TASKS_PER_THREAD), blocks)

    def scratch(scope: Scope) -> list[Reg]:
        return [scope.first_index(_BLOCK_ROWS * _ROW_STRIDE * load.dtype.itemsize) for load in loads]

    def task(scope: Scope, number: Reg, worker: Reg) -> None:
        fn = scope.fn
        rooms, row_stride = tasks.workspace(scope, scratch(scope), worker), fn.const(_ROW_STRIDE, I64)
        start, stop = (each * scope.values["blocks"] // scope.values["count"] for each in (number, number + 1))
        with fn.loop(start, stop) as block:
            sizes = {row: fn.const(_BLOCK_ROWS, I64), column: fn.const(_BLOCK_COLUMNS, I64)}
            rows, columns = enter_block(scope, block, batch, sizes)
            staged = {}
            for position, (load, room) in enumerate(zip(loads, rooms)):
                pack(scope, load, rows, columns, room, row_stride)
                staged[load] = window(scope, f"staged{position}", load.dtype, room, row_stride, rows, columns)
            SERIAL.loop(
                scope,
                Loop(Order.PARALLEL, (row, column), substituted(loop.body, staged)),
                ranges(rows, columns),
            )

    tasks.reserve(scope, scratch(scope), count)
    tasks.fork(scope, count, task, blocks=blocks, count=count)
