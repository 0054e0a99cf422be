"""Tables of roots of unity. They are cheap beside a transform, so each call makes its own and nothing is kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorweld.backends.cpu.procedures.fourier.points import Fourier, Point
from tensorweld.backends.llvm.builder import F64, I32, I64, Reg, ceil_div, interleaved
from tensorweld.backends.llvm.math.trigonometric import sin_and_cos_near_zero

_AT_ONCE = 4
_WORK = 40 * _AT_ONCE


def table_bytes(code: Fourier, count: Reg) -> Reg:
    return (count + _AT_ONCE) * code.dtype.itemsize


def _roots(exponents: Reg, period: Reg) -> Point:
    """`exp(-2 pi i exponents / period)` in float64. Whole quarter turns come off exactly, and so do symmetries."""
    fn, whole = exponents.fn, period.to(F64)
    quarters = fn.intrinsic("floor", exponents * 4 / whole + 0.5)
    sine, cosine = sin_and_cos_near_zero((exponents * 4 - quarters * whole) / whole * (math.pi / 2))
    is_odd, is_late = ((quarters.to(I32) & bit).ne(0) for bit in (1, 2))
    real, imag = fn.select(is_odd, -sine, cosine), fn.select(is_odd, cosine, sine)
    return Point(fn.select(is_late, -real, real), fn.select(is_late, imag, -imag))


def _fill_part(code: Fourier, start: Reg, stop: Reg, table: Reg, step: Reg, period: Reg, *, kind: str) -> None:
    fn = code.fn
    with fn.loop(start * _AT_ONCE, stop * _AT_ONCE, _AT_ONCE) as first:
        if kind == "chirp":
            counts = fn.vector(range(_AT_ONCE), I64) + first
            real, imag = _roots((counts * counts % period).to(F64), period)
        else:
            real, imag = _roots((fn.vector(range(_AT_ONCE), F64) + first.to(F64)) * step.to(F64), period)
        if kind == "less_one":
            real = -(imag * imag) / (real + 1)
        fn.store(interleaved([real, imag]).to(code.part), code.at(table, first))


def _fill(code: Fourier, table: Reg, count: Reg, step: Reg, period: Reg, *, kind: str) -> None:
    def part(inner: Fourier, *arguments: Reg) -> None:
        _fill_part(inner, *arguments, kind=kind)

    code.share(ceil_div(count, _AT_ONCE), code.fn.const(_WORK, I64), part, table, step, period)


def fill_roots(code: Fourier, table: Reg, period: Reg, count: Reg | None = None) -> None:
    code.subroutine(_fill, table, period if count is None else count, 1, period, kind="plain")


def fill_chirp(code: Fourier, table: Reg, count: Reg) -> None:
    """`exp(-pi i k**2 / count)`."""
    code.subroutine(_fill, table, count, 1, count * 2, kind="chirp")


class SplitRoots(NamedTuple):
    """All the roots of a long period, in two short tables that the high and the low bits of an exponent index.

    `fine` has its roots less 1, so that their rounding errors vanish in the product.
    """

    coarse: Reg
    fine: Reg
    low_bits: Reg

    def fill(self, code: Fourier, period: Reg) -> None:
        step = code.fn.const(1, I64) << self.low_bits
        code.subroutine(_fill, self.coarse, ceil_div(period, step), step, period, kind="plain")
        code.subroutine(_fill, self.fine, step, 1, period, kind="less_one")

    def at(self, code: Fourier, exponents: Sequence[Reg]) -> Point:
        mask = (code.fn.const(1, I64) << self.low_bits) - 1
        coarse = code.read([code.at(self.coarse, each >> self.low_bits) for each in exponents])
        return coarse.plus(coarse.times(code.read([code.at(self.fine, each & mask) for each in exponents])))
