"""Generates totals down long columns, such as a vector times a matrix, while reading the rows in order.

A strip of columns that fits the registers takes a little of every row, which memory serves at half its speed. Here a
task keeps the totals of a wide block of columns in scratch memory, and adds a few rows to them in each sweep.
"""

from __future__ import annotations

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, enter_block, even_block
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL
from tensorweld.backends.cpu.codegen.unrolling import copies
from tensorweld.backends.cpu.codegen.vectorising import choose_vectors
from tensorweld.backends.cpu.products.packing import ranges
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import Reg, ceil_div, round_up
from tensorweld.backends.llvm.scalar_functions import memory_type
from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.dtypes import float32, float64
from tensorweld.ir.kernel.loops import Accumulate, Body, Kernel, Loop, Order, Store, expressions, extent, identity_of
from tensorweld.ir.kernel.scalar import Branch, Buffer, Load, apply, cast, literal
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.plan.counting import code_size

LEAST_ROWS, LEAST_COLUMNS = 64, 512
_MOST_COLUMNS, _FEWEST_COLUMNS = 8192, 128
_ROWS_A_SWEEP = 8
_MOST_CODE = 8  # More arithmetic than this hides the wait for memory.


def streamed_axes(kernel: Kernel, target: Target) -> tuple[Symbol, Symbol] | None:
    """The rows and the columns, if the kernel does nothing but total its columns and finish the totals."""
    match kernel.body:
        case (Loop(Order.PARALLEL, _, (Loop(Order.REDUCE, (row,)) as sums, *rest)) as loop,) if not kernel.scratch:
            is_plain = is_innermost(sums) and not any(isinstance(each, Branch) for each in expressions(sums))
            if is_plain and code_size(sums) <= _MOST_CODE and is_innermost(Loop(Order.PARALLEL, (), tuple(rest))):
                vectors = choose_vectors(loop, target)
                return (row, vectors.axis) if vectors else None
    return None


def generate_streaming(scope: Scope, loop: Loop, column: Symbol) -> None:
    fn, (sums, *finish) = scope.fn, loop.body
    assert isinstance(sums, Loop)
    (row,), batch = sums.axes, [axis for axis in loop.axes if axis is not column]
    totals = {
        each: Load(
            Buffer(f"totals_{each.local.name}", float64 if each.local.dtype == float32 else each.local.dtype), column
        )
        for each in sums.body
        if isinstance(each, Accumulate)
    }
    columns, batches = scope.first_index(extent(column)), batch_count(scope, batch)
    sharers = ceil_div(tasks.thread_count(scope), fn.max(batches, 1))
    width = even_block(columns, round_up(ceil_div(columns, _MOST_COLUMNS), sharers), _FEWEST_COLUMNS // 8)
    width = fn.max(width, _FEWEST_COLUMNS)
    count = batches * ceil_div(columns, width)

    def scratch(width: Reg) -> list[Reg]:
        return [width * total.dtype.itemsize for total in totals.values()]

    def task(scope: Scope, number: Reg, worker: Reg) -> None:
        fn, width = scope.fn, scope.values["width"]
        (span,) = enter_block(scope, number, batch, {column: width})
        for total, room in zip(totals.values(), tasks.workspace(scope, scratch(width), worker)):
            scope.values[total.buffer] = room.offset(-span.start, memory_type(total.dtype))

        def sweep(scope: Scope, body: Body) -> None:
            SERIAL.loop(scope, Loop(Order.PARALLEL, (column,), body), ranges(span))

        empty = ((it, literal(identity_of(each.combiner, it.dtype), it.dtype)) for each, it in totals.items())
        sweep(scope, tuple(Store(total.buffer, column, value) for total, value in empty))
        kept = tuple(
            Store(total.buffer, column, apply(each.combiner, total, cast(each.local, total.dtype)))
            for each, total in totals.items()
        )
        first, rows = symbolic.symbol("first_row"), scope.first_index(extent(row))
        shifted, whole = substituted(sums.body, {row: first + row}), rows & -_ROWS_A_SWEEP
        for start, stop, step in ((0, whole, _ROWS_A_SWEEP), (whole, rows, 1)):
            with fn.loop(start, stop, step) as position:
                sweep(scope.child({first: position}), (*copies(Loop(Order.REDUCE, (row,), shifted), step), *kept))
        finished = {each.local: cast(total, each.local.dtype) for each, total in totals.items()}
        sweep(scope, substituted(tuple(finish), finished))

    tasks.reserve(scope, scratch(width), count)
    tasks.fork(scope, count, task, width=width)
