"""Stockham's algorithm, on a tray of points whose number has only small prime factors.

Each pass takes one factor, its *radix*, off the length that is left, and writes to the other of two trays. With `done`
the product of the radices so far, and `rest` the length over `done * radix`:

    target[q + done * (radix * p + j)] = root(p * j * done) * dft(source[q + done * (p + rest * i)] for i < radix)[j]

So the result is in order, and no bits have to be reversed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tensorweld.backends.cpu.procedures.fourier.points import Fourier, Point
from tensorweld.backends.llvm.builder import I64, PTR, Reg, Variable

LARGEST_RADIX = 127  # A pass takes time in proportion to its radix. Beyond this, a convolution is quicker.
_UNROLLED_RADICES = (4, 2, 3, 5)


def _odd_outputs(even: Point, odd: Point) -> tuple[Point, Point]:
    """Outputs `j` and `radix - j`, from their terms with cosines and those with sines."""
    return even.plus(odd.times_i()), even.minus(odd.times_i())


def _butterfly(points: Sequence[Point]) -> list[Point]:
    """A short transform, written out."""
    first, radix = points[0], len(points)
    if radix == 2:
        return [first.plus(points[1]), first.minus(points[1])]
    if radix == 4:
        (even_sum, even_gap), (odd_sum, odd_gap) = _butterfly(points[::2]), _butterfly(points[1::2])
        last, second = _odd_outputs(even_gap, odd_gap)
        return [even_sum.plus(odd_sum), second, even_sum.minus(odd_sum), last]
    pairs = [_butterfly([points[i], points[-i]]) for i in range(1, radix // 2 + 1)]
    outputs = [reduce(Point.plus, (total for total, _ in pairs), first)] * radix
    for j in range(1, radix // 2 + 1):
        angles = [2 * math.pi * min(turn := i * j % radix, turn - radix, key=abs) / radix for i in range(1, radix)]
        even, odd = first, Point(*(part * -math.sin(angles[0]) for part in pairs[0][1]))
        for i, ((total, gap), angle) in enumerate(zip(pairs, angles)):
            even = even.plus_multiple(total, -0.5 if radix == 3 else math.cos(angle))
            odd = odd.plus_multiple(gap, -math.sin(angle)) if i else odd
        outputs[j], outputs[-j] = _odd_outputs(even, odd)
    return outputs


def _unrolled_pass(code: Fourier, source: Reg, target: Reg, roots: Reg, done: Reg, rest: Reg, *, radix: int) -> None:
    def butterflies(p: Reg | int, turns: Sequence[Point | None]) -> None:
        with code.fn.loop(0, done) as q:
            outputs = _butterfly([code.take(source, q + done * (rest * i + p)) for i in range(radix)])
            for j, (point, turn) in enumerate(zip(outputs, turns)):
                code.put(point.times(turn) if turn else point, target, q + done * (p * radix + j))

    butterflies(0, [None] * radix)
    with code.fn.loop(1, rest) as p:
        butterflies(p, [None, *(code.entry(roots, p * done * j) for j in range(1, radix))])


class _Total:
    def __init__(self, initial: Point) -> None:
        self._parts = [Variable(each) for each in initial]

    def get(self) -> Point:
        return Point(*(each.get() for each in self._parts))

    def add(self, term: Point, factor: Reg | float) -> None:
        for variable, part in zip(self._parts, self.get().plus_multiple(term, factor)):
            variable.set(part)


def _odd_pass(code: Fourier, source: Reg, target: Reg, roots: Reg, done: Reg, rest: Reg, radix: Reg) -> None:
    """For any odd radix. Opposite inputs are first replaced by their sum and their difference."""
    fn, gap, half = code.fn, done * rest, (radix >> 1) + 1
    size = gap * radix
    with fn.loop(0, rest) as p, fn.loop(0, done) as q:
        start = q + done * p
        whole = _Total(first := code.take(source, start))
        with fn.loop(1, half) as i:
            places = start + gap * i, start + gap * (radix - i)
            pair = _butterfly([code.take(source, each) for each in places])
            for point, place in zip(pair, places):
                code.put(point, source, place)
            whole.add(pair[0], 1.0)
        code.put(whole.get(), target, q + done * p * radix)
        with fn.loop(1, half) as j:
            even, odd = _Total(first), _Total(Point(*[fn.const(0, first.real.type)] * 2))
            exponent = Variable(fn.const(0, I64))
            with fn.loop(1, half) as i:
                further = exponent.get() + gap * j
                exponent.set(fn.select(further >= size, further - size, further))
                root = code.entry(roots, exponent.get())
                even.add(code.take(source, start + gap * i), root.real)
                odd.add(code.take(source, start + gap * (radix - i)), root.imag)
            for point, at in zip(_odd_outputs(even.get(), odd.get()), (j, radix - j)):
                code.put(point.times(code.entry(roots, p * done * at)), target, q + done * (p * radix + at))


def _take_factors(left: Variable, radix: Reg | int, action: Callable[[], None]) -> None:
    with left.get().fn.repeat(lambda: (left.get() % radix).eq(0)):
        left.set(left.get() // radix)
        action()


def _take_other_factors(left: Variable, action: Callable[[Reg], None]) -> None:
    fn = left.get().fn
    radix = Variable(fn.const(max(_UNROLLED_RADICES) + 2, I64))
    with fn.repeat(lambda: (left.get() > 1) & (radix.get() <= LARGEST_RADIX)):
        _take_factors(left, radix.get(), lambda: action(radix.get()))
        radix.set(radix.get() + 2)


def is_smooth(size: Reg) -> Reg:
    """Whether passes can take all of its factors."""
    left = Variable(size)
    for radix in _UNROLLED_RADICES:
        _take_factors(left, radix, lambda: None)
    _take_other_factors(left, lambda _: None)
    return left.get().eq(1)


def _all_passes(code: Fourier, tray: Reg, spare: Reg, roots: Reg, size: Reg, answer: Reg) -> None:
    source, target, done, left = map(Variable, (tray, spare, code.fn.const(1, I64), size))

    def run(radix: Reg | int) -> None:
        arguments = (before := source.get()), target.get(), roots, done.get(), left.get()
        if isinstance(radix, int):
            _unrolled_pass(code, *arguments, radix=radix)
        else:
            _odd_pass(code, *arguments, radix)
        source.set(target.get())
        target.set(before)
        done.set(done.get() * radix)

    for radix in _UNROLLED_RADICES:
        _take_factors(left, radix, partial(run, radix))
    _take_other_factors(left, run)
    code.fn.store(source.get(), answer)


def transform_tray(code: Fourier, tray: Reg, spare: Reg, roots: Reg, size: Reg) -> Reg:
    """Gives whichever of the two trays ends up with the result."""
    code.subroutine(_all_passes, tray, spare, roots, size, answer := code.fn.stack(PTR))
    return code.fn.load(PTR, answer)
