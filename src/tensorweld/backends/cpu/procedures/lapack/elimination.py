"""LU, Cholesky and triangular systems."""

from __future__ import annotations

from tensorweld.backends.cpu.procedures.lapack.calls import WORD, Lapack, Matrix
from tensorweld.backends.cpu.procedures.lapack.panels import SMALLEST_BLOCKED, block_width, factor_by_panels, in_blocks
from tensorweld.backends.llvm.builder import I64, Reg, ceil_div, round_up

_BLOCKS_OF_SIDES, _FEWEST_SIDES, _MOST_SIDES = 8, 32, 256


# LU


def _factor_lu_panel(code: Lapack, start: Reg, width: Reg, a: Matrix, rows: Reg, pivots: Reg) -> None:
    code.call("getrf", rows - start, width, code.corner(a, start, start), pivots.offset(start, I64), code.slot())
    with code.fn.loop(start, start + width) as step:
        code.fn.set_word(pivots, step, code.fn.word(pivots, step) + start)


def _eliminate(code: Lapack, start: Reg, width: Reg, first: Reg, count: Reg, a: Matrix, rows: Reg, pivots: Reg) -> None:
    below, top = start + width, code.corner(a, start, first)
    code.call("laswp", count, code.corner(a, 0, first), start + 1, below, pivots, 1)
    code.call("trsm", "L", "L", "N", "U", width, count, 1.0, code.corner(a, start, start), top)
    panel, rest = code.corner(a, below, start), code.corner(a, below, first)
    code.call("gemm", "N", "N", rows - below, count, width, -1.0, panel, top, 1.0, rest)


def _swap_later_rows(code: Lapack, first: Reg, count: Reg, a: Matrix, size: Reg, pivots: Reg) -> None:
    code.call("laswp", count, code.corner(a, 0, first), first + count + 1, size, pivots, 1)


def _lu(code: Lapack, address: Reg, pivots: Reg, order: Reg, rows: Reg, columns: Reg) -> None:
    fn, a, size = code.fn, code.matrix(address, rows), code.fn.min(rows, columns)

    def by_panels() -> None:
        factor_by_panels(code, size, columns, _factor_lu_panel, _eliminate, a, rows, pivots)
        in_blocks(code, 0, size, block_width(size), _swap_later_rows, a, size, pivots)

    fn.either(size >= SMALLEST_BLOCKED, by_panels, lambda: code.call("getrf", rows, columns, a, pivots, code.slot()))
    with fn.loop(0, rows) as row:
        fn.set_word(order, row, row)
    with fn.loop(0, size) as step:
        fn.set_word(pivots, step, other := fn.min(fn.max(fn.word(pivots, step) - 1, step), rows - 1))
        upper, lower = fn.word(order, step), fn.word(order, other)
        fn.set_word(order, step, lower)
        fn.set_word(order, other, upper)


def getrf(code: Lapack, a: Reg, pivots: Reg, order: Reg, count: Reg, rows: Reg, columns: Reg) -> None:
    size = code.fn.min(rows, columns)
    arrays = (a, rows * columns * code.dtype.itemsize), (pivots, size * WORD), (order, rows * WORD)
    code.for_each_matrix(count, rows * columns * size, _lu, arrays, rows, columns, forks=size >= SMALLEST_BLOCKED)


# Cholesky. The lower triangle of a row-major matrix is LAPACK's upper one.


def _subtract_earlier_rows(
    code: Lapack, first: Reg, count: Reg, a: Matrix, start: Reg, width: Reg, failure: Reg
) -> None:
    fn, above, block = code.fn, code.corner(a, 0, start), code.corner(a, start, first)

    def on_diagonal() -> None:
        code.call("syrk", "U", code.adjoint, width, start, -1.0, above, 1.0, block)
        code.call("potrf", "U", width, block, info := code.slot())
        with fn.when(fn.load(I64, failure).eq(0) & (fn.load(I64, info) > 0)):
            fn.store(fn.load(I64, info) + start, failure)

    def beside_it() -> None:
        code.call("gemm", code.adjoint, "N", width, count, start, -1.0, above, code.corner(a, 0, first), 1.0, block)

    fn.either(first.eq(start), on_diagonal, beside_it)


def _divide_by_diagonal(code: Lapack, first: Reg, count: Reg, a: Matrix, start: Reg, width: Reg) -> None:
    diagonal, block = code.corner(a, start, start), code.corner(a, start, first)
    code.call("trsm", "L", "U", code.adjoint, "N", width, count, 1.0, diagonal, block)


def _cholesky(code: Lapack, address: Reg, failure: Reg, size: Reg) -> None:
    fn, a, step = code.fn, code.matrix(address, size), block_width(size)

    def by_rows_of_blocks() -> None:
        fn.store(fn.const(0, I64), failure)
        with fn.loop(0, size, step) as start:
            width = fn.min(step, size - start)
            in_blocks(code, start, size, step, _subtract_earlier_rows, a, start, width, failure)
            in_blocks(code, start + width, size, step, _divide_by_diagonal, a, start, width)

    fn.either(size >= SMALLEST_BLOCKED, by_rows_of_blocks, lambda: code.call("potrf", "U", size, a, failure))


def potrf(code: Lapack, a: Reg, failures: Reg, count: Reg, size: Reg) -> None:
    arrays = (a, size * size * code.dtype.itemsize), (failures, WORD)
    code.for_each_matrix(count, size * size * size, _cholesky, arrays, size, forks=size >= SMALLEST_BLOCKED)


# Triangular systems. The sides are row-major, so BLAS sees their transpose and solves from the right.


def trsm(
    code: Lapack, a: Reg, b: Reg, count: Reg, size: Reg, sides: Reg, lower: int, unit: int, by_columns: int
) -> None:
    half, diagonal = "L" if lower == by_columns else "U", "U" if unit else "N"

    def some_sides(inner: Lapack, first: Reg, count: Reg, a: Matrix, b: Matrix, size: Reg) -> None:
        turn = "T" if by_columns else "N"
        inner.call("trsm", "R", half, turn, diagonal, count, size, 1.0, a, inner.corner(b, first, 0))

    def solve(inner: Lapack, a: Reg, b: Reg, size: Reg, sides: Reg) -> None:
        fn, triangle = inner.fn, inner.matrix(a, size)
        width = fn.min(fn.max(round_up(ceil_div(sides, _BLOCKS_OF_SIDES), _FEWEST_SIDES), _FEWEST_SIDES), _MOST_SIDES)
        fn.either(
            sides.eq(1),
            lambda: inner.call("trsv", half, "N" if by_columns else "T", diagonal, size, triangle, b, 1),
            lambda: in_blocks(inner, 0, sides, width, some_sides, triangle, inner.matrix(b, sides), size),
        )

    arrays = (a, size * size * code.dtype.itemsize), (b, size * sides * code.dtype.itemsize)
    code.for_each_matrix(count, size * size * sides, solve, arrays, size, sides, forks=sides > _FEWEST_SIDES)
