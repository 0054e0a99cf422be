"""Eigenvalues, singular values and least squares, by the drivers that NumPy calls unless the matrix is large."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tensorweld.backends.cpu.procedures.lapack.calls import WORD, Arrays, Lapack, Matrix
from tensorweld.backends.cpu.procedures.lapack.large_spectra import (
    is_large,
    large_eigh,
    large_least_squares,
    large_svd,
    needs_no_scaling,
)
from tensorweld.backends.llvm.builder import BOOL, I64, Reg

_ITERATIONS = 10  # About how many times the work of an elimination these take.


@contextmanager
def _if_finite(
    code: Lapack, a: Matrix, rows: Reg, columns: Reg, failure: Reg, *results: tuple[Reg, Reg]
) -> Iterator[Reg]:
    """LAPACK may never return from an infinity, so the results, given with their bytes, are then NaN.

    It gives the largest magnitude. Only a NaN counts as a failure, as in NumPy's `svd`.
    """
    fn, peak = code.fn, code.largest_magnitude(a, rows, columns)
    fn.store(peak.ne(peak).to(I64), failure)
    with fn.when(~(peak < math.inf), rarely=True):
        for address, byte_count in results:
            fn.fill(address, 0xFF, byte_count)
    with fn.when(peak < math.inf):
        yield peak


def _eigh(code: Lapack, address: Reg, values: Reg, failure: Reg, size: Reg, *, lower: int, vectors: int) -> None:
    a, reals, integers = code.matrix(address, size), (size * 2 * vectors + 5) * size + 1, size * 5 + 3
    triangle = "L" if lower else "U"

    def call(work: Reg, length: Reg, real_work: Reg, integer_work: Reg) -> None:
        rest = *code.if_complex(real_work, reals), integer_work, integers, failure
        code.call("syevd", "V" if vectors else "N", triangle, size, a, values, work, length, *rest)

    def by_driver() -> None:
        with code.workspace(call, reals * (code.part.bytes * code.is_complex), integers * WORD) as given:
            call(*given)

    def is_in_range() -> Reg:
        return needs_no_scaling(code, code.call("lansy", "M", triangle, size, a, code.slot(), result=code.part))

    is_shared = code.fn.choose(is_large(size, size), BOOL, is_in_range, lambda: code.fn.const(False, BOOL))
    code.fn.either(
        is_shared, lambda: large_eigh(code, a, size, values, failure, lower=lower, vectors=vectors), by_driver
    )


def syevd(code: Lapack, a: Reg, values: Reg, failures: Reg, count: Reg, size: Reg, lower: int, vectors: int) -> None:
    arrays = (a, size * size * code.dtype.itemsize), (values, size * code.part.bytes), (failures, WORD)
    body = partial(_eigh, lower=lower, vectors=vectors)
    code.for_each_matrix(count, size * size * size * _ITERATIONS, body, arrays, size, forks=is_large(size, size))


def geev(code: Lapack, a: Reg, values: Reg, basis: Reg, failures: Reg, count: Reg, size: Reg, vectors: int) -> None:
    """A real matrix gets a row of real parts and then one of imaginary parts."""

    def byte_counts(size: Reg) -> tuple[Reg, Reg]:
        return size * 2 * code.part.bytes, size * size * (vectors * code.dtype.itemsize)

    def solve(inner: Lapack, address: Reg, values: Reg, basis: Reg, failure: Reg, size: Reg) -> None:
        a, right = inner.matrix(address, size), inner.matrix(basis, size)
        parts = [values] if inner.is_complex else [values, inner.at(values, size)]

        def call(work: Reg, length: Reg, real_work: Reg) -> None:
            rest = work, length, *inner.if_complex(real_work), failure
            inner.call("geev", "N", "V" if vectors else "N", size, a, *parts, right, right, *rest)

        with (
            _if_finite(inner, a, size, size, failure, *zip((values, basis), byte_counts(size))),
            inner.workspace(call, size * 2 * inner.part.bytes) as given,
        ):
            call(*given)

    arrays: Arrays = [
        (a, size * size * code.dtype.itemsize),
        *zip((values, basis), byte_counts(size)),
        (failures, WORD),
    ]
    code.for_each_matrix(count, size * size * size * _ITERATIONS, solve, arrays, size)


def _svd_byte_counts(code: Lapack, rows: Reg, columns: Reg, vectors: str) -> tuple[Reg, Reg, Reg]:
    size, item = code.fn.min(rows, columns), code.dtype.itemsize * (vectors != "none")
    left, right = (rows, columns) if vectors == "full" else (size, size)
    return size * code.part.bytes, rows * left * item, right * columns * item


def _svd(
    code: Lapack,
    address: Reg,
    values: Reg,
    left: Reg,
    right: Reg,
    failure: Reg,
    rows: Reg,
    columns: Reg,
    *,
    vectors: str,
) -> None:
    fn, size, longer = code.fn, code.fn.min(rows, columns), code.fn.max(rows, columns)
    height = columns if vectors == "full" else size
    a, u, vh = code.matrix(address, rows), code.matrix(left, rows), code.matrix(right, height)
    reals = size * 7 if vectors == "none" else size * fn.max(size * 5 + 7, (longer + size) * 2 + 1)

    def call(work: Reg, length: Reg, real_work: Reg, integer_work: Reg) -> None:
        job, rest = (
            {"none": "N", "thin": "S", "full": "A"}[vectors],
            (*code.if_complex(real_work), integer_work, failure),
        )
        code.call("gesdd", job, rows, columns, a, values, u, vh, work, length, *rest)

    def by_driver() -> None:
        with code.workspace(call, reals * (code.part.bytes * code.is_complex), size * 8 * WORD) as given:
            call(*given)

    def by_steps() -> None:
        bases = [] if vectors == "none" else [u, vh]
        large_svd(code, a, rows, columns, values, failure, *bases, is_full=vectors == "full")

    if vectors == "full":
        with fn.when(size.eq(0)):
            for basis, side in ((u, rows), (vh, columns)):
                code.call("laset", "A", side, side, 0.0, 1.0, basis)
    results = zip((values, left, right), _svd_byte_counts(code, rows, columns, vectors))
    with _if_finite(code, a, rows, columns, failure, *results) as peak, fn.when(size > 0):
        fn.either(is_large(rows, columns) & needs_no_scaling(code, peak), by_steps, by_driver)


def gesdd(
    code: Lapack, a: Reg, values: Reg, u: Reg, vh: Reg, failures: Reg, count: Reg, rows: Reg, columns: Reg, vectors: str
) -> None:
    results = zip((values, u, vh), _svd_byte_counts(code, rows, columns, vectors))
    arrays: Arrays = [(a, rows * columns * code.dtype.itemsize), *results, (failures, WORD)]
    work = rows * columns * code.fn.min(rows, columns) * _ITERATIONS
    code.for_each_matrix(
        count, work, partial(_svd, vectors=vectors), arrays, rows, columns, forks=is_large(rows, columns)
    )


def _least_squares(code: Lapack, b: Reg, cutoff: Reg, address: Reg, solutions: Reg, *rest: Reg) -> None:
    values, rank, failure, rows, columns, sides = rest
    fn, size, longer = code.fn, code.fn.min(rows, columns), code.fn.max(rows, columns)
    a, x, padded = code.matrix(address, rows), code.matrix(solutions, longer), fn.max(sides, 1)
    code.call("laset", "A", longer, padded, 0.0, 0.0, x)
    code.call("lacpy", "A", rows, sides, code.matrix(b, rows), x)
    fn.store(fn.const(0, I64), rank)

    def call(work: Reg, length: Reg, real_work: Reg, integer_work: Reg) -> None:
        rest = work, length, *code.if_complex(real_work), integer_work, failure
        code.call("gelsd", rows, columns, padded, a, x, values, cutoff, rank, *rest)

    def by_driver() -> None:
        call(code.number(0.0), fn.const(-1, I64), reals := code.number(0.0), integers := code.slot())
        real_bytes = (fn.load(code.part, reals) * 1.01).to(I64) * code.part.bytes
        with code.workspace(call, real_bytes, fn.load(I64, integers) * WORD) as given:
            call(*given)

    with _if_finite(code, a, rows, columns, failure) as peak, fn.when(size > 0):
        is_in_range = needs_no_scaling(code, peak) & needs_no_scaling(code, code.largest_magnitude(x, rows, padded))
        by_steps = partial(large_least_squares, code, a, x, rows, size, padded, cutoff, values, rank, failure)
        fn.either(is_large(rows, columns) & (rows >= columns) & is_in_range, by_steps, by_driver)
    with fn.when(~(peak < math.inf)):
        fn.store(fn.const(1, I64), failure)


def gelsd(
    code: Lapack, b: Reg, cutoff: Reg, a: Reg, x: Reg, values: Reg, ranks: Reg, failures: Reg, *sizes: Reg
) -> None:
    (count, rows, columns, sides), fn, item = sizes, code.fn, code.dtype.itemsize
    size, room = fn.min(rows, columns), fn.max(rows, columns) * fn.max(sides, 1)
    operands = (b, rows * sides * item), (cutoff, 0), (a, rows * columns * item)
    arrays = *operands, (x, room * item), (values, size * code.part.bytes), (ranks, WORD), (failures, WORD)
    code.for_each_matrix(count, rows * columns * size * _ITERATIONS, _least_squares, arrays, rows, columns, sides)
