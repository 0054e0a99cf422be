"""What LAPACK's drivers do for a large matrix, step by step, so that all threads can share the costly steps.

The steps and the sizes at which they change are the drivers' own, so the vectors have the same signs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorweld.backends.cpu.procedures.lapack.calls import WORD, Lapack, Matrix
from tensorweld.backends.cpu.procedures.lapack.panels import SMALLEST_BLOCKED
from tensorweld.backends.cpu.procedures.lapack.reductions import bidiagonalised, tridiagonalise
from tensorweld.backends.cpu.procedures.lapack.reflections import Reflections, factor_qr, reflect
from tensorweld.backends.llvm.builder import I8, Reg

_MANY_ELEMENTS = 1 << 17
_LEAF, _MOST_LEVELS = 25, 32  # Of LAPACK's tree of subproblems.


def is_large(rows: Reg, columns: Reg) -> Reg:
    size = rows.fn.min(rows, columns)
    return (size >= SMALLEST_BLOCKED) | ((size > 1) & (rows * columns >= _MANY_ELEMENTS))


def needs_no_scaling(code: Lapack, peak: Reg) -> Reg:
    """The drivers scale a matrix whose squares could leave the range of floats, so it is left to them."""
    least: float = float(np.finfo(code.dtype).tiny) ** 0.25
    return (peak > least) & (peak < 1 / least)


def _copy_reals(code: Lapack, size: Reg, source: Matrix, target: Matrix) -> None:
    code.call("lacp2" if code.is_complex else "lacpy", "A", size, size, source, target)


def large_eigh(code: Lapack, a: Matrix, size: Reg, values: Reg, failure: Reg, *, lower: int, vectors: int) -> None:
    """The upper triangle is the lower one of the matrix that is stored backwards."""
    item, square = code.dtype.itemsize, size * size

    def reverse_if_upper(address: Reg, count: Reg, *, real: bool = False) -> None:
        if not lower:
            second_half = address.offset((count - (count >> 1)) * (code.part.bytes if real else item), I8)
            code.call("swap", count >> 1, address, 1, second_half, -1, real=real)

    with code.scratch(size * item, size * item) as (beside, taus):
        reverse_if_upper(a.address, square)
        reflections = tridiagonalise(code, a, size, values, beside, taus)
        reverse_if_upper(values, size, real=True)
        reverse_if_upper(beside, size - 1, real=True)
        if not vectors:
            with code.if_all_is_well():
                code.call("sterf", size, values, beside, failure, real=True)
            return
        reals, integers = square + size * 4 + 1, size * 5 + 3
        byte_counts = square * code.part.bytes, reals * item, integers * WORD
        with code.if_all_is_well(), code.scratch(*byte_counts) as (address, work, integer_work):
            found, basis = Matrix(address, size), Matrix(work, size)
            code.call(
                "stedc", "I", size, values, beside, found, work, reals, integer_work, integers, failure, real=True
            )
            _copy_reals(code, size, found, basis)
            reverse_if_upper(work, square)
            reflect(code, reflections, code.corner(basis, 1, 0), size)
            reverse_if_upper(work, square)
            code.call("lacpy", "A", size, size, basis, a)


@contextmanager
def _made_square(code: Lapack, a: Matrix, rows: Reg, size: Reg, is_tall: Reg) -> Iterator[tuple[Reflections, Matrix]]:
    """Q and R if the matrix `is_tall`. Otherwise no reflections, and the matrix itself."""
    fn, item = code.fn, code.dtype.itemsize
    with code.scratch(size * item, fn.select(is_tall, size * size * item, 0)) as (taus, address):
        r = Matrix(address, size)
        with fn.when(is_tall):
            code.subroutine(factor_qr, a.address, taus, rows, size)
            code.call("laset", "L", size, size, 0.0, 0.0, r)
            code.call("lacpy", "U", size, size, a, r)
        yield Reflections(a, taus, rows, fn.select(is_tall, size, 0)), _either(is_tall, r, a)


def _either(condition: Reg, first: Matrix, second: Matrix) -> Matrix:
    return Matrix(*(condition.fn.select(condition, *pair) for pair in zip(first, second)))


def _copy_adjoint(code: Lapack, rows: Reg, columns: Reg, source: Matrix, target: Matrix, *, real: bool = False) -> None:
    code.call("omatcopy", "C", "T" if real else code.adjoint, rows, columns, 1.0, source, target, real=real)


def _svd_of_core(
    code: Lapack,
    core: Matrix,
    rows: Reg,
    size: Reg,
    is_adjoint: Reg,
    values: Reg,
    failure: Reg,
    *bases: Matrix,
    width: Reg,
) -> None:
    """Of a matrix that is not wide. The bases start as identities, and the left one has `width` columns."""
    fn, square = code.fn, size * size * (code.part.bytes if bases else 0)
    side = code.slot(fn.select(is_adjoint, fn.const(ord("L"), I8), ord("U")))
    byte_counts = square, square, square * 3 + size * 4 * code.part.bytes, size * 8 * WORD
    with (
        bidiagonalised(code, core, rows, size) as found,
        code.scratch(*byte_counts) as (*addresses, work, integer_work),
    ):
        u, vt = (Matrix(each, size) for each in addresses)
        rest = code.slot(), code.slot(), work, integer_work, failure
        code.call("bdsdc", side, "I" if bases else "N", size, found.diagonal, found.above, u, vt, *rest, real=True)
        code.call("copy", size, found.diagonal, 1, values, 1, real=True)
        if bases:
            _copy_adjoint(code, size, size, vt, v := Matrix(work, size), real=True)
            _copy_reals(code, size, _either(is_adjoint, v, u), bases[0])
            _copy_reals(code, size, _either(is_adjoint, u, v), bases[1])
            reflect(code, found.left, bases[0], width)
            reflect(code, found.right, code.corner(bases[1], 1, 0), size)


def large_svd(
    code: Lapack, a: Matrix, rows: Reg, columns: Reg, values: Reg, failure: Reg, *bases: Matrix, is_full: bool
) -> None:
    """`bases` are U and the adjoint of V, if they are wanted. A wide matrix is done by way of its adjoint."""
    fn, item = code.fn, code.dtype.itemsize
    size, longer, is_wide = fn.min(rows, columns), fn.max(rows, columns), rows < columns
    is_long = longer >= (size * 17 // 9 if code.is_complex else size * 11 // 6)
    height = columns if is_full else size
    byte_counts = fn.select(is_wide, rows * columns * item, 0), columns * height * (item * bool(bases))
    with code.scratch(*byte_counts) as (flipped, address):
        with fn.when(is_wide):
            _copy_adjoint(code, rows, columns, a, Matrix(flipped, columns))
        upright, v = _either(is_wide, Matrix(flipped, columns), a), Matrix(address, columns)
        with _made_square(code, upright, longer, size, is_long) as (q, core):
            is_restored, is_adjoint = is_wide & is_long, is_wide & ~is_long
            with fn.when(is_restored):  # LAPACK goes on with the wide matrix's own triangle.
                _copy_adjoint(code, size, size, core, a)
            core, core_rows = _either(is_restored, a, core), fn.select(is_long, size, longer)
            if not bases:
                _svd_of_core(code, core, core_rows, size, is_adjoint, values, failure, width=size)
                return
            u, vh = bases
            code.call("laset", "A", rows, rows if is_full else size, 0.0, 1.0, u)
            code.call("laset", "A", columns, height, 0.0, 1.0, v)
            own = _either(is_adjoint, v, u), _either(is_adjoint, u, v)
            width = core_rows if is_full else size
            _svd_of_core(code, core, core_rows, size, is_adjoint, values, failure, *own, width=width)
            reflect(code, q, _either(is_wide, v, u), longer if is_full else size)
            _copy_adjoint(code, columns, height, v, vh)


def large_least_squares(
    code: Lapack, a: Matrix, x: Matrix, rows: Reg, size: Reg, sides: Reg, cutoff: Reg, *results: Reg
) -> None:
    """For a matrix that is not wide. `x` starts as the right-hand sides."""
    (values, rank, failure), is_tall = results, rows * 5 >= size * 8
    reals = size * (2 * _LEAF + 8 * _MOST_LEVELS + 10) + (size + 3 * _LEAF + 2) * sides + (_LEAF + 1) ** 2
    byte_counts = reals * code.part.bytes, size * sides * code.dtype.itemsize, size * (3 * _MOST_LEVELS + 11) * WORD
    with (
        _made_square(code, a, rows, size, is_tall) as (q, core),
        bidiagonalised(code, core, code.fn.select(is_tall, size, rows), size) as found,
        code.scratch(*byte_counts) as (real_work, complex_work, integer_work),
    ):
        for reflections in (q, found.left):
            reflect(code, reflections, x, sides, adjoint=True)
        works = *code.if_complex(complex_work), real_work, integer_work
        code.call("lalsd", "U", _LEAF, size, sides, found.diagonal, found.above, x, cutoff, rank, *works, failure)
        code.call("copy", size, found.diagonal, 1, values, 1, real=True)
        reflect(code, found.right, code.corner(x, 1, 0), sides)
