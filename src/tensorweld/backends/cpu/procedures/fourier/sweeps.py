"""Transforms many lines of an array: a vector's worth at a time is read into a tray, transformed and written out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tensorweld.backends.cpu.procedures.fourier.passes import transform_tray
from tensorweld.backends.cpu.procedures.fourier.points import Fourier, Point, mirrored
from tensorweld.backends.cpu.procedures.fourier.roots import SplitRoots
from tensorweld.backends.llvm.builder import I8, Reg, ceil_div

WORK_PER_POINT = 24
_AHEAD = 8  # The processor does not prefetch down a column by itself.


class Lines(NamedTuple):
    """They come in groups of neighbours. Strides are in bytes, and `factors` scale the parts on the way in or out."""

    address: Reg
    group_stride: Reg
    step: Reg
    factors: Point

    def start(self, group: Reg, member: Reg, item_bytes: int) -> Reg:
        return self.address.offset(group * self.group_stride + member * item_bytes, I8)


class Sweep(NamedTuple):
    source: Lines
    target: Lines
    lines: Reg
    group: Reg  # The lines in one.
    size: Reg
    kept: Reg  # How many points of each result are written.


class Plan(NamedTuple):
    """How a tray is transformed: by passes of length `padded`. The other tables may be null.

    With a chirp, it is a convolution. With `pair_roots`, two real samples make one point, which halves the length.
    """

    roots: Reg
    padded: Reg
    chirp: Reg
    response: Reg
    pair_roots: Reg

    @classmethod
    def plain(cls, roots: Reg, size: Reg) -> Plan:
        return cls(roots, size, *[roots.fn.const(0, roots.type)] * 3)


def item_bytes(code: Fourier, form: str) -> tuple[int, int]:
    """Of the source's elements, and of the target's."""
    source, target = (code.part.bytes if form == each else code.dtype.itemsize for each in ("from_real", "to_real"))
    return source, target


def read_point(code: Fourier, lines: Lines, starts: Sequence[Reg], position: Reg, size: Reg, form: str) -> Point:
    def stored(at: Reg) -> Point:
        offset = at * lines.step
        return code.read([each.offset(offset, I8) for each in starts], is_real=form == "from_real")

    real, imag = mirrored(stored, position, size) if form == "to_real" else stored(position)
    return Point(real, imag if form == "from_real" else imag * lines.factors.imag)


def write_point(
    code: Fourier,
    lines: Lines,
    starts: Sequence[Reg],
    position: Reg,
    size: Reg,
    form: str,
    find: Callable[[Reg], Point],
) -> None:
    """A real signal's spectrum is made exactly symmetric."""
    point, offset = mirrored(find, position, size) if form == "from_real" else find(position), position * lines.step
    code.write(point.scaled(lines.factors), [each.offset(offset, I8) for each in starts], is_real=form == "to_real")


def _lanes_of(code: Fourier, sweep: Sweep, first: Reg) -> list[tuple[Reg, Reg, Reg]]:
    """Each lane's line, group, and place in the group. Lanes beyond the last line repeat it, so none needs a mask."""
    fn, lanes = code.fn, [(first, first // sweep.group, first % sweep.group)]
    while len(lanes) < code.lanes:
        line, group, member = lanes[-1]
        step = (line + 1 < sweep.lines).to(line.type)
        wraps = (member + step).eq(sweep.group)
        lanes.append((line + step, group + wraps.to(line.type), fn.select(wraps, 0, member + step)))
    return lanes


def _transformed(code: Fourier, tray: Reg, spare: Reg, size: Reg, plan: Plan) -> Reg:
    fn = code.fn

    def change(points: Reg, count: Reg, table: Reg, how: Callable[[Point, Point], Point]) -> None:
        with fn.loop(0, count) as position:
            code.put(how(code.take(points, position), code.entry(table, position)), points, position)

    def convolved() -> Reg:
        change(tray, size, plan.chirp, Point.times)
        fn.fill(code.at(tray, size * code.lanes), 0, (plan.padded - size) * code.point_bytes)
        spectrum = transform_tray(code, tray, spare, plan.roots, plan.padded)
        change(spectrum, plan.padded, plan.response, lambda point, factor: point.times(factor).conjugate())
        result = transform_tray(code, spectrum, fn.select(spectrum.eq(tray), spare, tray), plan.roots, plan.padded)
        change(result, size, plan.chirp, lambda point, factor: point.conjugate().times(factor))
        return result

    return fn.choose(
        plan.chirp.ne(0), tray.type, convolved, lambda: transform_tray(code, tray, spare, plan.roots, size)
    )


def _mix_pairs(code: Fourier, tray: Reg, half: Reg, roots: Reg, form: str) -> None:
    """Between the spectrum of paired samples, and the first `half + 1` bins of the samples' own."""
    if form == "from_real":
        code.put(code.take(tray, 0), tray, half)
    with code.fn.loop(0, (half >> 1) + 1) as position:
        own, image = code.take(tray, position), code.take(tray, half - position).conjugate()
        if form == "from_real":
            own, image = (Point(*(part * 0.5 for part in each)) for each in (own, image))
        even, gap = own.plus(image), image.minus(own) if form == "from_real" else own.minus(image)
        odd = gap.times(code.entry(roots, position)).times_i()
        code.put(even.minus(odd).conjugate(), tray, half - position)
        code.put(even.plus(odd), tray, position)


def _some_trays(
    code: Fourier, start: Reg, stop: Reg, sweep: Sweep, plan: Plan, turns: SplitRoots, *, form: str
) -> None:
    fn, size, source, target = code.fn, sweep.size, sweep.source, sweep.target

    def read(count: Reg, point_at: Callable[[Reg], Point], step: Reg) -> None:
        with fn.loop(0, count) as position:
            fn.prefetch(sources[0].offset((position + _AHEAD) * step, I8), 3)
            code.put(point_at(position), tray, position)

    def sample(position: Reg) -> Point:
        return read_point(code, source, sources, position, size, form)

    def write(find: Callable[[Reg], Point]) -> None:
        with fn.loop(0, sweep.kept) as position:
            fn.prefetch(targets[0].offset((position + _AHEAD) * target.step, I8), 3)
            write_point(code, target, targets, position, size, form, find)

    def whole() -> None:
        read(size, sample, source.step)
        result = _transformed(code, tray, spare, size, plan)
        if form == "complex":
            with fn.when(turns.fine.ne(0)), fn.loop(1, size) as position:
                turn = turns.at(code, [line * position for line, _, _ in lanes])
                code.put(code.take(result, position).times(turn), result, position)
        write(partial(code.take, result))

    def from_pairs() -> None:
        read(plan.padded, lambda at: Point(sample(at * 2).real, sample(at * 2 + 1).real), source.step * 2)
        result = transform_tray(code, tray, spare, plan.roots, plan.padded)
        _mix_pairs(code, result, plan.padded, plan.pair_roots, form)
        write(partial(code.take, result))

    def to_pairs() -> None:
        read(plan.padded + 1, sample, source.step)
        _mix_pairs(code, tray, plan.padded, plan.pair_roots, form)
        result = transform_tray(code, tray, spare, plan.roots, plan.padded)
        write(lambda at: Point(*[fn.load(code.part.vector(code.lanes), result.offset(at * code.lanes, code.part))] * 2))

    # The gap keeps the two trays out of each other's cache sets.
    with code.scratch(*[(plan.padded + 5) * code.point_bytes] * 2) as (tray, spare), fn.loop(start, stop) as number:
        lanes = _lanes_of(code, sweep, number * code.lanes)
        sources, targets = (
            [lines.start(group, member, item) for _, group, member in lanes]
            for lines, item in zip((source, target), item_bytes(code, form))
        )
        if form == "complex":
            whole()
        else:
            fn.either(plan.pair_roots.eq(0), whole, from_pairs if form == "from_real" else to_pairs)


def _sweep(code: Fourier, sweep: Sweep, plan: Plan, turns: SplitRoots, *, form: str) -> None:
    work = plan.padded * (WORK_PER_POINT * code.lanes // 2)
    code.share(ceil_div(sweep.lines, code.lanes), work, partial(_some_trays, form=form), sweep, plan, turns)


def run_sweep(code: Fourier, sweep: Sweep, plan: Plan, form: str, turns: SplitRoots | None = None) -> None:
    """With `turns`, each result is multiplied by the root whose exponent is its line's number times its position."""
    nowhere = code.fn.const(0, plan.roots.type)
    code.subroutine(_sweep, sweep, plan, turns or SplitRoots(nowhere, nowhere, sweep.size), form=form)
