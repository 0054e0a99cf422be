"""A large matrix times a vector, in parts whose number follows from the matrix's size."""

from __future__ import annotations

from functools import reduce
from operator import add

from tensorweld.backends.cpu.procedures.lapack.calls import Lapack, Matrix
from tensorweld.backends.cpu.procedures.lapack.panels import in_blocks
from tensorweld.backends.llvm.builder import F64, I64, Reg, Variable, ceil_div, round_up

MOST_PARTS = 16
_PART_BYTES = 64 << 10  # A smaller part is done before another thread could start on it.
_COLUMNS_AT_ONCE, _DIAGONAL_BLOCK = 4, 16


def _part_count(code: Lapack, elements: Reg) -> Reg:
    """A power of two, which the usual numbers of threads share evenly."""
    count = code.fn.const(1, I64)
    for parts in (1 << power for power in range(1, MOST_PARTS.bit_length())):
        is_enough = elements * code.dtype.itemsize >= _PART_BYTES * parts * parts // 2
        count = code.fn.select(is_enough, code.fn.const(parts, I64), count)
    return count


def general_product(code: Lapack, a: Matrix, rows: Reg, columns: Reg, x: Reg, y: Reg, *, adjoint: bool) -> None:
    """`y = a @ x`, or the same with the adjoint."""

    def part(inner: Lapack, first: Reg, count: Reg, a: Matrix, depth: Reg, x: Reg, y: Reg) -> None:
        turn, shape = (inner.adjoint, (depth, count)) if adjoint else ("N", (count, depth))
        block = inner.corner(a, 0, first) if adjoint else inner.corner(a, first, 0)
        inner.call("gemv", turn, *shape, 1.0, block, x, 1, 0.0, inner.at(y, first), 1)

    length, depth = (columns, rows) if adjoint else (rows, columns)
    in_blocks(code, 0, length, round_up(ceil_div(length, _part_count(code, rows * columns)), 8), part, a, depth, x, y)


def _both_ways(code: Lapack, a: Matrix, column: Reg, first: Reg, stop: Reg, x: Reg, y: Reg) -> None:
    """Adds what a few columns give from row `first` on, and what their mirror images give, in one pass over them."""
    fn, halves = code.fn, 1 + code.is_complex
    columns = [column + each for each in range(_COLUMNS_AT_ONCE // halves)]
    middle = first + (stop - first & -(code.target.lanes(code.part) // halves))

    def swapped(vector: Reg) -> Reg:
        return vector.shuffle([lane ^ 1 for lane in range(vector.lanes)])

    for lanes, span in ((code.target.lanes(code.part), (first, middle)), (halves, (middle, stop))):
        type, signs = code.part.vector(lanes), [1, -1] * (lanes // 2)
        factors = [
            [fn.load(code.part, code.at(x, at).offset(half, code.part)).splat(lanes) for half in range(halves)]
            for at in columns
        ]
        totals = [[Variable(fn.const(0, type)) for _ in range(halves)] for _ in columns]
        for factor in factors if code.is_complex else ():
            factor[1] *= -fn.vector(signs, code.part)
        with fn.loop(*span, lanes // halves) as row:
            given, result = fn.load(type, code.at(x, row)), fn.load(type, code.at(y, row))
            for at, factor, total in zip(columns, factors, totals):
                entries = fn.load(type, code.corner(a, row, at).address)
                for half in range(halves):
                    result = fn.muladd(swapped(entries) if half else entries, factor[half], result)
                    total[half].set(fn.muladd(entries, swapped(given) if half else given, total[half].get()))
            fn.store(result, code.at(y, row))
        for at, total in zip(columns, totals):
            for half, each in enumerate(total):
                terms = each.get() * fn.vector(signs, code.part) if half else each.get()
                address = code.at(y, at).offset(half, code.part)
                fn.store(reduce(add, map(terms.lane, range(lanes)), fn.load(code.part, address)), address)


def _symmetric_part(code: Lapack, number: Reg, parts: Reg, a: Matrix, size: Reg, x: Reg, totals: Matrix) -> None:
    fn, y = code.fn, code.corner(totals, 0, number).address

    def boundary(part: Reg) -> Reg:
        """Each part has as much of the triangle."""
        share = 1 - fn.intrinsic("sqrt", 1 - part.to(F64) / parts.to(F64))
        return fn.min(round_up((share * size.to(F64)).to(I64), _COLUMNS_AT_ONCE), size)

    fn.fill(y, 0, size * code.dtype.itemsize)
    with fn.loop(boundary(number), stop := boundary(number + 1), _DIAGONAL_BLOCK) as start:
        below = fn.min(start + _DIAGONAL_BLOCK, stop)
        code.call(
            "symv",
            "L",
            below - start,
            1.0,
            code.corner(a, start, start),
            code.at(x, start),
            1,
            1.0,
            code.at(y, start),
            1,
        )
        with fn.when(below < size), fn.loop(start, below, _COLUMNS_AT_ONCE // (1 + code.is_complex)) as column:
            _both_ways(code, a, column, below, size, x, y)


def symmetric_product(code: Lapack, a: Matrix, size: Reg, x: Reg, y: Reg, totals: Matrix) -> None:
    """`y = a @ x`, from the lower triangle. `totals` is scratch, with a column for each part."""
    parts = _part_count(code, size * size >> 1)
    code.fork(parts, _symmetric_part, parts, a, size, x, totals)
    code.call("copy", size, totals.address, 1, y, 1)
    with code.fn.loop(1, parts) as number:
        code.call("axpy", size, 1.0, code.corner(totals, 0, number).address, 1, y, 1)
