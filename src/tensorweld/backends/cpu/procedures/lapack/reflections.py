"""The QR factorisation, and products with Householder reflections."""

from __future__ import annotations

from typing import NamedTuple

from tensorweld.backends.cpu.procedures.lapack.calls import Lapack, Matrix
from tensorweld.backends.cpu.procedures.lapack.panels import SMALLEST_BLOCKED, block_width, factor_by_panels, in_blocks
from tensorweld.backends.llvm.builder import Reg

_MANY_ELEMENTS = 8192  # LAPACK takes reflections one at a time until there are 128, which is slow for long ones.
_MOST_JOINED = 128


class Reflections(NamedTuple):
    """`steps` of them, the first of which acts on `rows` rows, and each later one on a row less."""

    vectors: Matrix
    taus: Reg
    rows: Reg
    steps: Reg


def _is_blocked(rows: Reg, size: Reg) -> Reg:
    return rows * size >= _MANY_ELEMENTS


def _reflect_block(
    code: Lapack, start: Reg, width: Reg, by: Reflections, triangles: Matrix, target: Matrix, count: Reg, turn: str
) -> None:
    """Applies a panel of reflections at once. `target` starts at the first row that any of them changes."""
    with code.scratch(count * width * code.dtype.itemsize) as (work,):
        panel = code.corner(by.vectors, start, start), code.corner(triangles, 0, start)
        code.call("larfb", "L", turn, "F", "C", by.rows - start, count, width, *panel, target, Matrix(work, count))


def _factor_qr_panel(code: Lapack, start: Reg, width: Reg, by: Reflections, triangles: Matrix) -> None:
    triangle = code.corner(triangles, 0, start)
    code.call("geqrt3", by.rows - start, width, code.corner(by.vectors, start, start), triangle, code.slot())
    code.call("copy", width, triangle.address, triangle.stride + 1, code.at(by.taus, start), 1)


def _update_qr(
    code: Lapack, start: Reg, width: Reg, first: Reg, count: Reg, by: Reflections, triangles: Matrix
) -> None:
    _reflect_block(code, start, width, by, triangles, code.corner(by.vectors, start, first), count, code.adjoint)


def factor_qr(code: Lapack, address: Reg, taus: Reg, rows: Reg, columns: Reg) -> None:
    a, size = code.matrix(address, rows), code.fn.min(rows, columns)

    def by_panels() -> None:
        with code.scratch(block_width(size) * size * code.dtype.itemsize) as (triangles,):
            shared = Reflections(a, taus, rows, size), Matrix(triangles, block_width(size))
            factor_by_panels(code, size, columns, _factor_qr_panel, _update_qr, *shared)

    def one_by_one() -> None:
        with code.scratch(columns * code.dtype.itemsize) as (work,):
            code.call("geqr2", rows, columns, a, taus, work, code.slot())

    code.fn.either(_is_blocked(rows, size), by_panels, one_by_one)


def geqrf(code: Lapack, a: Reg, taus: Reg, count: Reg, rows: Reg, columns: Reg) -> None:
    size, item = code.fn.min(rows, columns), code.dtype.itemsize
    arrays = (a, rows * columns * item), (taus, size * item)
    code.for_each_matrix(count, rows * columns * size, factor_qr, arrays, rows, columns, forks=size >= SMALLEST_BLOCKED)


def _join_panel(code: Lapack, start: Reg, width: Reg, by: Reflections, triangles: Matrix) -> None:
    vectors, triangle = code.corner(by.vectors, start, start), code.corner(triangles, 0, start)
    code.call("larft", "F", "C", by.rows - start, width, vectors, code.at(by.taus, start), triangle)


def _reflect(code: Lapack, by: Reflections, target: Matrix, columns: Reg, *, adjoint: bool, is_identity: bool) -> None:
    def apply(inner: Lapack, first: Reg, count: Reg, by: Reflections, triangles: Matrix, target: Matrix) -> None:
        fn, step = inner.fn, triangles.stride
        stop = fn.min(by.steps, first + count) if is_identity else by.steps
        with fn.loop(0, stop, step) as done:
            start, turn = (done, inner.adjoint) if adjoint else ((stop - 1) // step * step - done, "N")
            block = inner.corner(target, start, first)
            _reflect_block(inner, start, fn.min(step, by.steps - start), by, triangles, block, count, turn)

    step = code.fn.min(block_width(code.fn.min(by.steps, columns)), _MOST_JOINED)
    with code.scratch(step * by.steps * code.dtype.itemsize) as (address,):
        in_blocks(code, 0, by.steps, step, _join_panel, by, triangles := Matrix(address, step))
        in_blocks(code, 0, columns, block_width(columns), apply, by, triangles, target)


def reflect(
    code: Lapack, by: Reflections, target: Matrix, columns: Reg, *, adjoint: bool = False, is_identity: bool = False
) -> None:
    """Multiplies the target by the product of the reflections. Each leaves an identity's earlier columns alone."""
    code.subroutine(_reflect, by, target, columns, adjoint=adjoint, is_identity=is_identity)


def _form_q(code: Lapack, vectors: Reg, taus: Reg, result: Reg, rows: Reg, size: Reg, columns: Reg) -> None:
    by, q = Reflections(code.matrix(vectors, rows), taus, rows, size), code.matrix(result, rows)

    def by_panels() -> None:
        code.call("laset", "A", rows, columns, 0.0, 1.0, q)
        reflect(code, by, q, columns, is_identity=True)

    def one_by_one() -> None:
        code.call("lacpy", "A", rows, size, by.vectors, q)
        with code.scratch(columns * code.dtype.itemsize) as (work,):
            code.call("org2r", rows, columns, size, q, taus, work, code.slot())

    code.fn.either(_is_blocked(rows, size), by_panels, one_by_one)


def orgqr(code: Lapack, vectors: Reg, taus: Reg, q: Reg, count: Reg, rows: Reg, given: Reg, columns: Reg) -> None:
    size, item = code.fn.min(rows, given), code.dtype.itemsize
    arrays = (vectors, rows * given * item), (taus, size * item), (q, rows * columns * item)
    is_large = columns >= SMALLEST_BLOCKED
    code.for_each_matrix(count, rows * columns * size, _form_q, arrays, rows, size, columns, forks=is_large)
