"""Picks an algorithm for the sizes of each call.

Lines that are short, or many and fit the cache, take one sweep. Any other is folded into a grid. If the length
has a large prime factor, both ways compute Bluestein's convolution with a chirp, at a padded length that has none.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorweld.backends.cpu.procedures.fourier.long_lines import Grid, grid_for, plain_line, transform_line
from tensorweld.backends.cpu.procedures.fourier.passes import LARGEST_RADIX, is_smooth
from tensorweld.backends.cpu.procedures.fourier.points import Fourier, Point
from tensorweld.backends.cpu.procedures.fourier.roots import fill_chirp, fill_roots, table_bytes
from tensorweld.backends.cpu.procedures.fourier.sweeps import (
    WORK_PER_POINT,
    Lines,
    Plan,
    Sweep,
    item_bytes,
    read_point,
    run_sweep,
    write_point,
)
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import BOOL, F64, I64, Function, Reg, ceil_div
from tensorweld.ir.dtypes import complex64
from tensorweld.ir.kernel.libraries import Procedure

# Columns stay in a sweep for longer, since one at a time would use a fraction of each cache line.
_LONGEST_SWEPT_ROW, _LONGEST_SWEPT_COLUMN = 8192, 65536
_SHORTEST_FORKED = 8192
_ODD_PARTS_OF_PADDING = (1, 3, 5, 9, 15)


def _for_each_point(code: Fourier, count: Reg, body: Callable[..., None], *shared: Any) -> None:
    def run(inner: Fourier, start: Reg, stop: Reg, *shared: Any) -> None:
        with inner.fn.loop(start, stop) as position:
            body(inner, position, *shared)

    code.share(count, code.fn.const(4, I64), run, *shared)


def _for_each_line(
    code: Fourier, sweep: Sweep, padded: Reg, form: str, body: Callable[..., None], *shared: Any
) -> None:
    """Runs `body(writer, sweep, first, second, *shared)` with a sweep of one line, and two lines of scratch."""

    def run(inner: Fourier, start: Reg, stop: Reg, sweep: Sweep, padded: Reg, *shared: Any) -> None:
        with inner.scratch(*[padded * inner.dtype.itemsize] * 2) as spares, inner.fn.loop(start, stop) as line:
            source, target = (
                lines._replace(address=lines.start(line // sweep.group, line % sweep.group, item))
                for lines, item in zip((sweep.source, sweep.target), item_bytes(inner, form))
            )
            body(inner, sweep._replace(source=source, target=target), *spares, *shared)

    code.share(sweep.lines, padded * WORK_PER_POINT, run, sweep, padded, *shared, forks=padded >= _SHORTEST_FORKED)


def _read(code: Fourier, position: Reg, line: Sweep, form: str) -> Point:
    return read_point(code, line.source, [line.source.address], position, line.size, form)


def _write(code: Fourier, position: Reg, line: Sweep, form: str, find: Callable[[Reg], Point]) -> None:
    write_point(code, line.target, [line.target.address], position, line.size, form, find)


def _by_grids(code: Fourier, sweep: Sweep, form: str) -> None:
    def unpack(inner: Fourier, position: Reg, line: Sweep, whole: Reg) -> None:
        inner.write(_read(inner, position, line, form), [inner.at(whole, position)])

    def pack(inner: Fourier, position: Reg, line: Sweep, whole: Reg) -> None:
        _write(inner, position, line, form, partial(inner.entry, whole))

    def one_line(inner: Fourier, line: Sweep, first: Reg, second: Reg, grid: Grid) -> None:
        if form == "complex":
            transform_line(inner, grid, line.source, first, line.target)
            return
        _for_each_point(inner, line.size, unpack, line, first)
        transform_line(inner, grid, plain_line(inner, first), first, plain_line(inner, second))
        _for_each_point(inner, line.kept, pack, line, second)

    with grid_for(code, sweep.size) as grid:
        _for_each_line(code, sweep, sweep.size, form, one_line, grid)


def _padded_size(least: Reg) -> Reg:
    fn = least.fn

    def with_odd_part(odd: int) -> Reg:
        return fn.const(odd, I64) << 64 - fn.call("llvm.ctlz.i64", I64, ceil_div(least, odd) - 1, fn.const(False, BOOL))

    return reduce(fn.min, map(with_odd_part, _ODD_PARTS_OF_PADDING))


def _by_chirps(code: Fourier, sweep: Sweep, form: str) -> None:
    """The transform is `chirp * convolve(chirp * x, conj(chirp))`. The inverse inside is a transform of conjugates."""
    size, padded, item = sweep.size, _padded_size(sweep.size * 2 - 1), code.dtype.itemsize

    def wrap(inner: Fourier, position: Reg, chirp: Reg, wrapped: Reg, padded: Reg) -> None:
        places = position, inner.fn.select(position.eq(0), 0, padded - position)
        for place in places:
            inner.write(inner.entry(chirp, position).conjugate(), [inner.at(wrapped, place)])

    def unpack(inner: Fourier, position: Reg, line: Sweep, whole: Reg, chirp: Reg) -> None:
        inner.write(_read(inner, position, line, form).times(inner.entry(chirp, position)), [inner.at(whole, position)])

    def multiply(inner: Fourier, position: Reg, whole: Reg, response: Reg) -> None:
        product = inner.entry(whole, position).times(inner.entry(response, position))
        inner.write(product.conjugate(), [inner.at(whole, position)])

    def pack(inner: Fourier, position: Reg, line: Sweep, whole: Reg, chirp: Reg) -> None:
        _write(inner, position, line, form, lambda at: inner.entry(whole, at).conjugate().times(inner.entry(chirp, at)))

    def one_line(inner: Fourier, line: Sweep, first: Reg, second: Reg, grid: Grid, chirp: Reg, response: Reg) -> None:
        padded = grid.rows * grid.columns
        _for_each_point(inner, line.size, unpack, line, first, chirp)
        inner.fn.fill(inner.at(first, line.size), 0, (padded - line.size) * item)
        transform_line(inner, grid, plain_line(inner, first), first, plain_line(inner, second))
        _for_each_point(inner, padded, multiply, second, response)
        transform_line(inner, grid, plain_line(inner, second), second, plain_line(inner, first))
        _for_each_point(inner, line.kept, pack, line, first, chirp)

    with grid_for(code, padded) as grid, code.scratch(table_bytes(code, size), padded * item) as (chirp, response):
        fill_chirp(code, chirp, size)
        with code.scratch(padded * item) as (wrapped,):
            code.fn.fill(code.at(wrapped, size), 0, (padded - size) * item)
            _for_each_point(code, size, wrap, chirp, wrapped, padded)
            scale = (1 / padded.to(F64)).to(code.part)
            target = plain_line(code, response)._replace(factors=Point(scale, scale))
            transform_line(code, grid, plain_line(code, wrapped), wrapped, target)
        code.fn.either(
            _suits_a_sweep(code, sweep, padded),
            partial(_run_plan, code, sweep, form, padded, chirp=chirp, response=response),
            partial(_for_each_line, code, sweep, padded, form, one_line, grid, chirp, response),
        )


def _suits_a_sweep(code: Fourier, sweep: Sweep, padded: Reg) -> Reg:
    longest = code.fn.select(sweep.group >= code.lanes, code.fn.const(_LONGEST_SWEPT_COLUMN, I64), _LONGEST_SWEPT_ROW)
    return (padded <= LARGEST_RADIX + 1) | ((sweep.lines >= code.lanes) & (padded <= longest))


def _run_plan(code: Fourier, sweep: Sweep, form: str, padded: Reg, **tables: Reg) -> None:
    with code.scratch(table_bytes(code, padded)) as (roots,):
        fill_roots(code, roots, padded)
        run_sweep(code, sweep, Plan.plain(roots, padded)._replace(**tables), form)


def _by_one_sweep(code: Fourier, sweep: Sweep, form: str) -> None:
    def in_pairs() -> None:
        count = (sweep.size >> 2) + 1
        with code.scratch(table_bytes(code, count)) as (table,):
            fill_roots(code, table, sweep.size, count)
            _run_plan(code, sweep, form, sweep.size >> 1, pair_roots=table)

    whole = partial(_run_plan, code, sweep, form, sweep.size)
    if form == "complex":
        whole()
    else:
        code.fn.either((sweep.size & 1).eq(0), in_pairs, whole)


def write(fn: Function, target: Target, procedure: Procedure) -> None:
    """The arrays have the shapes `(groups, given, group)` and `(groups, kept, group)`.

    The inverse is the transform between two conjugations. The result is divided by the size to the power `halves / 2`.
    """
    context, source, result, groups, given, kept, group, is_inverse, halves = fn.params
    code, form = Fourier(fn, target, context, np.result_type(procedure.dtype, complex64)), str(procedure.options[0])
    size, count = kept if form == "to_real" else given, groups * group
    with fn.when(count.eq(0)):
        fn.ret()
    one, whole = fn.const(1, code.part), size.to(F64)
    scale = fn.select(
        halves.eq(0), one, (1 / fn.select(halves.eq(1), fn.intrinsic("sqrt", whole), whole)).to(code.part)
    )
    sign = fn.select(is_inverse.eq(0), one, -one)
    ends = zip((source, result), (given, kept), item_bytes(code, form), (one, scale))
    reading, writing = (
        Lines(at, length * group * item, group * item, Point(by, by * sign)) for at, length, item, by in ends
    )
    sweep = Sweep(reading, writing, count, group, size, kept)
    ways = partial(_by_one_sweep, code, sweep, form), partial(_by_grids, code, sweep, form)
    fn.either(
        is_smooth(size),
        lambda: fn.either(_suits_a_sweep(code, sweep, size), *ways),
        partial(_by_chirps, code, sweep, form),
    )
