"""Generates totals down long columns, such as a vector times a matrix, while reading the rows in order.

A strip of columns that fits the registers takes a little of every row, which memory serves at half its speed. Here a
task keeps the totals of a wide block of columns in scratch memory, and adds a few rows to them in each sweep. The rows
are cut into parts by their number alone, so that rounding does not depend on the threads.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, enter_block, even_block, whole
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL, Generator
from tensorweld.backends.cpu.codegen.unrolling import copies
from tensorweld.backends.cpu.codegen.vectorising import choose_vectors
from tensorweld.backends.cpu.products.packing import Span, ranges
from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.backends.llvm.builder import Reg, ceil_div
from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.dtypes import float32, float64
from tensorweld.ir.kernel.loops import Accumulate, Body, Kernel, Loop, Order, Store, expressions, extent, identity_of
from tensorweld.ir.kernel.scalar import Branch, Buffer, Expr, Load, Local, apply, cast, literal
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ir.shapes.types import row_major_strides
from tensorweld.plan.counting import code_size

_MOST_COLUMNS, _FEWEST_COLUMNS = 8192, 512
_PART_ROWS, _MOST_PARTS = 512, 64
_ROWS_A_SWEEP = 8
_TASKS = 2  # For each thread.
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


def margins(row: Symbol, column: Symbol) -> tuple[Size, ...]:
    """It pays if none is negative. A narrow matrix of a known width fits the registers exactly."""
    rows, columns = extent(row), extent(column)
    return rows - 64, columns - (_FEWEST_COLUMNS if isinstance(columns, int) else 8), rows * columns - 100_000


def generate_streaming(scope: Scope, loop: Loop, column: Symbol) -> None:
    fn, (sums, *finish) = scope.fn, loop.body
    assert isinstance(sums, Loop)
    (row,), batch = sums.axes, [axis for axis in loop.axes if axis is not column]
    part = symbolic.loop_variable("part", symbolic.minimum(extent(row) // _PART_ROWS + 1, _MOST_PARTS))
    # Each part's totals start a cache line of their own.
    shape = (*map(extent, (*batch, part)), symbolic.ceil_div(extent(column), CACHE_LINE) * CACHE_LINE)
    place = symbolic.total(map(operator.mul, (*batch, part, column), row_major_strides(shape)))
    totals = {each: Load(_buffer_for(each), place) for each in sums.body if isinstance(each, Accumulate)}
    byte_counts = [scope.first_index(symbolic.product(shape) * each.dtype.itemsize) for each in totals.values()]
    tasks.reserve(scope, byte_counts, scope.first_index(1))
    scope = scope.child(dict(zip((each.buffer for each in totals.values()), tasks.workspace(scope, byte_counts, 0))))

    def task(scope: Scope, number: Reg, worker: Reg) -> None:
        (span,) = enter_block(scope, number, (*batch, part), {column: scope.values["width"]})
        rows = whole(scope, row)
        length = even_block(rows.stop, scope.first_index(extent(part)), _ROWS_A_SWEEP)
        _total_block(scope, sums, totals, rows.part(scope.fn.min(scope.values[part] * length, rows.stop), length), span)

    columns, shares = scope.first_index(extent(column)), batch_count(scope, (*batch, part))
    blocks = fn.max(ceil_div(columns, _MOST_COLUMNS), ceil_div(tasks.thread_count(scope) * _TASKS, fn.max(shares, 1)))
    width = fn.max(even_block(columns, blocks, CACHE_LINE), _FEWEST_COLUMNS)
    tasks.fork(scope, shares * ceil_div(columns, width), task, width=width)
    wide = {each: Local(f"wide_{each.local.name}", total.dtype) for each, total in totals.items()}
    joined = Loop(Order.REDUCE, (part,), tuple(Accumulate(wide[it], it.combiner, totals[it]) for it in totals))
    finished = substituted(tuple(finish), {each.local: cast(wide[each], each.local.dtype) for each in totals})
    Generator(forks=True).loop(scope, replace(loop, body=(joined, *finished)))


def _buffer_for(total: Accumulate) -> Buffer:
    is_widened = total.local.dtype == float32 and total.combiner == "add"
    return Buffer(f"totals_{total.local.name}", float64 if is_widened else total.local.dtype)


def _total_block(scope: Scope, sums: Loop, totals: Mapping[Accumulate, Load], rows: Span, columns: Span) -> None:
    def sweep(scope: Scope, first: Body, value: Callable[[Accumulate, Load], Expr]) -> None:
        stores = (Store(total.buffer, total.offset, value(each, total)) for each, total in totals.items())
        SERIAL.loop(scope, Loop(Order.PARALLEL, (columns.axis,), (*first, *stores)), ranges(columns))

    def updated(each: Accumulate, total: Load) -> Expr:
        return apply(each.combiner, total, cast(each.local, total.dtype))

    sweep(scope, (), lambda each, total: literal(identity_of(each.combiner, total.dtype), total.dtype))
    first, rest = symbolic.symbol("first_row"), rows.start + (rows.length & -_ROWS_A_SWEEP)
    shifted = replace(sums, body=substituted(sums.body, {rows.axis: first + rows.axis}))
    for start, stop, step in ((rows.start, rest, _ROWS_A_SWEEP), (rest, rows.stop, 1)):
        with scope.fn.loop(start, stop, step) as position:
            sweep(scope.child({first: position}), copies(shifted, step), updated)
