"""Factors a matrix one panel of columns at a time, on all threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorweld.backends.cpu.procedures.lapack.calls import Lapack
from tensorweld.backends.llvm.builder import I64, Reg, ceil_div

# A smaller matrix is left to one call. These were chosen on the benchmark's `linalg` suite.
SMALLEST_BLOCKED = 160
_WIDTHS = {0: 32, 384: 64, 1024: 128, 3072: 256}


def block_width(size: Reg) -> Reg:
    """It depends on nothing but the size, so neither does the rounding."""
    width = size.fn.const(0, I64)
    for least, each in _WIDTHS.items():
        width = size.fn.select(size >= least, size.fn.const(each, I64), width)
    return width


def in_blocks(code: Lapack, start: Reg | int, stop: Reg, width: Reg, task: Callable[..., None], *shared: Any) -> None:
    """Runs `task(writer, first, count, *shared)` in parallel, for each block of `width` from `start` to `stop`."""

    def run(inner: Lapack, number: Reg, start: Reg, stop: Reg, width: Reg, *shared: Any) -> None:
        first = start + number * width
        task(inner, first, inner.fn.min(width, stop - first), *shared)

    code.fork(ceil_div(stop - start, width), run, code.fn.coerce(start, I64), stop, width, *shared)


def factor_by_panels(
    code: Lapack, size: Reg, columns: Reg, factor: Callable[..., None], update: Callable[..., None], *shared: Any
) -> None:
    """`factor(writer, start, width, *shared)` does a panel, and `update(writer, start, width, first, count, *shared)`
    applies it to later columns. The task that updates the next panel goes on to factor it, while the others still work.
    """
    fn, step = code.fn, block_width(size)

    def advance(inner: Lapack, first: Reg, count: Reg, start: Reg, width: Reg, size: Reg, *shared: Any) -> None:
        update(inner, start, width, first, count, *shared)
        with inner.fn.when(first.eq(start + width) & (first < size)):
            inner.subroutine(factor, first, inner.fn.min(count, size - first), *shared)

    code.subroutine(factor, 0, fn.min(step, size), *shared)
    with fn.loop(0, size, step) as start:
        width = fn.min(step, size - start)
        in_blocks(code, start + width, columns, step, advance, start, width, size, *shared)
