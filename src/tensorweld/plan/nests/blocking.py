"""Runs a recurrence along the rows of arrays, such as `y[:, j] += a * y[:, j - 1]`, for a few rows at a time.

As it is written, each step takes one element from a cache line of every row. If no row reads what another writes, the
whole loop can run for one block of rows, whose lines stay in the cache, and threads can share the blocks.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import (
    Assign,
    Body,
    If,
    Loop,
    Order,
    Statement,
    Store,
    accesses,
    defined_in,
    extent,
    mentioned_in,
)
from tensorweld.ir.kernel.nests import Bind, BindExactly, Fail, Iterate, Rarely, Reserve, walk
from tensorweld.ir.kernel.scalar import Local
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.plan.nests.dependence import Access, Dependence
from tensorweld.plan.nests.ranges import Ranges

BLOCK_ROWS = 16
_LEAST_JUMP = 8


def cuts_across_rows(body: Body) -> bool:
    """Whether a loop among these statements writes one element of each row."""
    return any(
        not isinstance(step := symbolic.stride(access.offset, loop.axes[-1]), int | None) or (step or 0) >= _LEAST_JUMP
        for loop in body
        if isinstance(loop, Loop) and loop.axes
        for access in accesses(loop)
        if isinstance(access, Store)
    )


def is_repeatable(statement: Statement, outer_locals: Collection[Local]) -> bool:
    """Whether each block can do it again. An error is then the same in all, and hands no half-done array to Python."""
    is_plain = all(isinstance(each, Assign | Bind | BindExactly | If | Fail) for each in walk((statement,)))
    return is_plain and defined_in(statement).isdisjoint(outer_locals)


def row_count(loop: Iterate, outer_locals: Collection[Local]) -> Size | None:
    """If each step of the loop goes through that many rows, and nothing else passes from one step to the next."""
    changing, counts = defined_in(loop), set()
    for statement in loop.body:
        match statement:
            case Loop(Order.PARALLEL, (first, *_)):
                counts.add(extent(first))
            case Reserve(_, count) if changing.isdisjoint(free(count)):
                pass
            case Assign() | Bind() | BindExactly() | Rarely() if is_repeatable(statement, outer_locals):
                pass
            case _:
                return None
    is_counted = loop.go is None and loop.symbol.extent is not None
    is_even = len(counts) == 1 and changing.isdisjoint(free(*counts))
    return counts.pop() if is_counted and is_even and cuts_across_rows(loop.body) else None


def in_blocks(loop: Iterate, rows: Size, ranges: Ranges, names: Names) -> Iterate | None:
    """A loop over the blocks, whose iterations are independent, or None if the rows are not."""
    row, outer = names.axis(rows), mentioned_in(loop) - defined_in(loop)
    steps = tuple(each for each in loop.body if not isinstance(each, Reserve))
    touched = [
        Access(each.buffer, (), (each.offset,), isinstance(each, Store), None)
        for each in accesses(tuple(_over(step, row, row) for step in steps))
    ]
    if Dependence(row, outer, ranges).conflict(touched):
        return None
    block = names.axis(symbolic.maximum(symbolic.ceil_div(rows, BLOCK_ROWS), 1))  # Even no rows have errors.
    inside = names.axis(symbolic.minimum(BLOCK_ROWS, rows - block * BLOCK_ROWS))
    steps = tuple(_over(step, inside, block * BLOCK_ROWS + inside) for step in steps)
    return Iterate(block, None, (replace(loop, body=steps),))


def _over(step: Statement, axis: Symbol, row: Size) -> Statement:
    if not isinstance(step, Loop):
        return step
    return Loop(step.order, (axis, *step.axes[1:]), substituted(step.body, {step.axes[0]: row}))
