"""Transforms one line with whole vectors and all threads, by folding it into a grid that fits the cache row by row.

The grid's columns are transformed, each element is turned by a root of unity, and the rows are transformed and
written out as columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensorweld.backends.cpu.procedures.fourier.points import Fourier, Point
from tensorweld.backends.cpu.procedures.fourier.roots import SplitRoots, fill_roots, table_bytes
from tensorweld.backends.cpu.procedures.fourier.sweeps import Lines, Plan, Sweep, run_sweep
from tensorweld.backends.llvm.builder import BOOL, F64, I64, Reg, Variable


class Grid(NamedTuple):
    rows: Reg
    columns: Reg
    column_roots: Reg
    row_roots: Reg
    turns: SplitRoots


@contextmanager
def grid_for(code: Fourier, size: Reg) -> Iterator[Grid]:
    """For a smooth size. It is as nearly square as the factors allow."""
    fn = code.fn
    side = fn.intrinsic("sqrt", size.to(F64)).to(I64)
    divisor = Variable(side)
    with fn.repeat(lambda: (size % divisor.get()).ne(0)):
        divisor.set(divisor.get() - 1)
    rows, columns = divisor.get(), size // divisor.get()
    low_bits = 63 - fn.call("llvm.ctlz.i64", I64, side, fn.const(False, BOOL))
    counts = rows, columns, (size >> low_bits) + 1, side
    with code.scratch(*(table_bytes(code, each) for each in counts)) as (column_roots, row_roots, coarse, fine):
        fill_roots(code, column_roots, rows)
        fill_roots(code, row_roots, columns)
        (turns := SplitRoots(coarse, fine, low_bits)).fill(code, size)
        yield Grid(rows, columns, column_roots, row_roots, turns)


def plain_line(code: Fourier, address: Reg) -> Lines:
    """Complex numbers, side by side."""
    item, one = code.fn.const(code.dtype.itemsize, I64), code.fn.const(1, code.part)
    return Lines(address, item, item, Point(one, one))


def transform_line(code: Fourier, grid: Grid, source: Lines, spare: Reg, target: Lines) -> None:
    """`spare` has room for the line, and may be the source."""
    rows, columns, one, middle = grid.rows, grid.columns, code.fn.const(1, I64), plain_line(code, spare)

    def across(line: Lines, length: Reg) -> Lines:
        return line._replace(group_stride=line.step, step=line.step * length)

    down = Sweep(across(source, columns), across(middle, columns), columns, one, rows, rows)
    run_sweep(code, down, Plan.plain(grid.column_roots, rows), "complex", grid.turns)
    along = Sweep(
        middle._replace(group_stride=middle.step * columns), across(target, rows), rows, one, columns, columns
    )
    run_sweep(code, along, Plan.plain(grid.row_roots, columns), "complex")
