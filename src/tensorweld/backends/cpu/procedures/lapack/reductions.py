"""Reduces a large matrix to two or three diagonals, by the reflections that LAPACK would choose, on all threads.

Each reflection changes the rest of the matrix by an outer product or two. Those are put off, and gathered as columns:
the matrix that the next step sees is `a - left @ adjoint(right)`. Every so often, one matrix product catches up.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensorweld.backends.cpu.procedures.lapack.calls import Lapack, Matrix
from tensorweld.backends.cpu.procedures.lapack.panels import block_width, in_blocks
from tensorweld.backends.cpu.procedures.lapack.reflections import Reflections
from tensorweld.backends.cpu.procedures.lapack.vector_products import MOST_PARTS, general_product, symmetric_product
from tensorweld.backends.llvm.builder import Reg

_STEPS = 24  # Between catching up.


class _Pending(NamedTuple):
    left: Matrix
    right: Matrix
    spare: Reg  # A row of either.

    def flipped(self) -> _Pending:
        """For the adjoint."""
        return _Pending(self.right, self.left, self.spare)


@contextmanager
def _pending_for(code: Lapack, rows: Reg, columns: Reg) -> Iterator[_Pending]:
    lengths = rows, columns, code.fn.const(1, rows.type)
    with code.scratch(*(each * (2 * _STEPS * code.dtype.itemsize) for each in lengths)) as (left, right, spare):
        yield _Pending(Matrix(left, rows), Matrix(right, columns), spare)


def _subtract_pending(code: Lapack, pending: _Pending, count: Reg, first: Reg, y: Reg) -> None:
    """`y -= left[first:] @ spare`."""
    left = code.corner(pending.left, first, 0)
    code.call("gemv", "N", left.stride - first, count, -1.0, left, pending.spare, 1, 1.0, y, 1)


def _update_column(code: Lapack, pending: _Pending, count: Reg, first: Reg, column: Reg, y: Reg) -> None:
    """Brings a column up to date, from row `first` on."""
    code.call("copy", count, code.corner(pending.right, column, 0).address, pending.right.stride, pending.spare, 1)
    code.conjugate(count, pending.spare)
    _subtract_pending(code, pending, count, first, y)


def _update_product(code: Lapack, pending: _Pending, count: Reg, row: Reg, column: Reg, x: Reg, y: Reg) -> None:
    """Brings `y = a[row:, column:] @ x` up to date."""
    right = code.corner(pending.right, column, 0)
    code.call("gemv", code.adjoint, right.stride - column, count, 1.0, right, x, 1, 0.0, pending.spare, 1)
    _subtract_pending(code, pending, count, row, y)


def _find_reflection(code: Lapack, length: Reg, x: Reg, tau: Reg, result: Reg) -> None:
    """`x` becomes its vector, and `result` the one real number that it leaves of `x`."""
    code.call("larfg", length, x, code.at(x, 1), 1, tau)
    code.fn.store(code.fn.load(code.part, x), result)
    code.call("copy", 1, code.number(1.0), 1, x, 1)


def _catch_up(code: Lapack, a: Matrix, pending: _Pending, count: Reg, start: Reg, *, is_symmetric: bool) -> None:
    def block(inner: Lapack, first: Reg, width: Reg, a: Matrix, pending: _Pending, count: Reg, start: Reg) -> None:
        top = first if is_symmetric else start
        left, right = inner.corner(pending.left, top, 0), inner.corner(pending.right, first, 0)
        sizes = left.stride - top, width, count
        inner.call("gemm", "N", inner.adjoint, *sizes, -1.0, left, right, 1.0, inner.corner(a, top, first))

    columns = pending.right.stride
    in_blocks(code, start, columns, block_width(columns - start), block, a, pending, count, start)


def tridiagonalise(code: Lapack, a: Matrix, size: Reg, diagonal: Reg, beside: Reg, taus: Reg) -> Reflections:
    """From the lower triangle. The reflections act on all rows but the first."""
    fn = code.fn
    with (
        _pending_for(code, size, size) as pending,
        code.scratch(size * (MOST_PARTS * code.dtype.itemsize)) as (totals,),
        fn.loop(0, size, _STEPS) as start,
    ):
        with fn.loop(start, stop := fn.min(start + _STEPS, size)) as step:
            count, below, top = (step - start) * 2, step + 1, code.corner(a, step, step).address
            _update_column(code, pending, count, step, step, top)
            fn.store(fn.load(code.part, top), diagonal.offset(step, code.part))
            with fn.when(below < size):
                length, v, tau = size - below, code.at(top, 1), code.at(taus, step)
                w = code.corner(pending.right, below, count).address
                _find_reflection(code, length, v, tau, beside.offset(step, code.part))
                symmetric_product(code, code.corner(a, below, below), length, v, w, Matrix(totals, size))
                _update_product(code, pending, count, below, below, v, w)
                code.call("scal", length, tau, w, 1)
                code.call(
                    "gemv", code.adjoint, length, 1, tau, Matrix(w, length), v, 1, 0.0, dot := code.number(0.0), 1
                )
                code.call("axpy", length, code.number(fn.load(code.part, dot) * -0.5), v, 1, w, 1)
                for vector, side, at in (
                    (v, pending.left, count),
                    (w, pending.left, count + 1),
                    (v, pending.right, count + 1),
                ):
                    code.call("copy", length, vector, 1, code.corner(side, below, at).address, 1)
        _catch_up(code, a, pending, (stop - start) * 2, stop, is_symmetric=True)
    return Reflections(code.corner(a, 1, 0), taus, size - 1, size - 1)


class Bidiagonal(NamedTuple):
    """The reflections on the right act on all columns but the first."""

    diagonal: Reg
    above: Reg
    left: Reflections
    right: Reflections


def _clear_line(
    code: Lapack, a: Matrix, pending: _Pending, count: Reg, line: Reg, first: Reg, *found: Reg, is_row: bool
) -> None:
    """Reflects away a column from row `first` on, or the same in the adjoint. `found` is as for `_find_reflection`."""
    (v, tau, _), own = found, pending.flipped() if is_row else pending
    length, rest = own.left.stride - first, own.right.stride - line - 1
    _update_column(code, own, count, first, line, v)
    _find_reflection(code, length, *found)
    code.call("copy", length, v, 1, code.corner(own.left, first, count).address, 1)
    with code.fn.when(rest > 0):
        y = code.corner(own.right, line + 1, count).address
        block = (
            (code.corner(a, line + 1, first), rest, length)
            if is_row
            else (code.corner(a, first, line + 1), length, rest)
        )
        general_product(code, *block, v, y, adjoint=not is_row)
        _update_product(code, own.flipped(), count, line + 1, first, v, y)
        code.call("scal", rest, tau, y, 1)


def _bidiagonalise(code: Lapack, found: Bidiagonal) -> None:
    fn, (a, _, rows, columns) = code.fn, found.left
    with _pending_for(code, rows, columns) as pending, fn.loop(0, columns, _STEPS) as start:
        with fn.loop(start, stop := fn.min(start + _STEPS, columns)) as step:
            count, later = (step - start) * 2, step + 1
            v, u = (code.corner(each.vectors, step, step).address for each in (found.left, found.right))
            results = v, code.at(found.left.taus, step), found.diagonal.offset(step, code.part)
            _clear_line(code, a, pending, count, step, step, *results, is_row=False)
            with fn.when(later < columns):
                code.call("copy", columns - later, code.corner(a, step, later).address, a.stride, u, 1)
                code.conjugate(columns - later, u)
                results = u, code.at(found.right.taus, step), found.above.offset(step, code.part)
                _clear_line(code, a, pending, count + 1, step, later, *results, is_row=True)
        _catch_up(code, a, pending, (stop - start) * 2, stop, is_symmetric=False)


@contextmanager
def bidiagonalised(code: Lapack, a: Matrix, rows: Reg, columns: Reg) -> Iterator[Bidiagonal]:
    """For at least as many rows as columns. The matrix is overwritten."""
    vector = columns * code.dtype.itemsize
    with code.scratch(*[vector] * 4, vector * columns) as (diagonal, above, left_taus, right_taus, vectors):
        right = Reflections(Matrix(vectors, columns), right_taus, columns - 1, columns - 1)
        _bidiagonalise(code, found := Bidiagonal(diagonal, above, Reflections(a, left_taus, rows, columns), right))
        with code.if_all_is_well():
            yield found
