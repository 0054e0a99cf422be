"""Complex numbers in registers. Each lane belongs to another transform, so no arithmetic crosses lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorweld.backends.cpu.procedures.writer import Writer
from tensorweld.backends.llvm.builder import Reg, interleaved, joined, packed

_MOST_LANES = 8  # Each needs a register for its address.


class Point(NamedTuple):
    real: Reg
    imag: Reg

    def plus(self, other: Point) -> Point:
        return Point(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Point) -> Point:
        return Point(self.real - other.real, self.imag - other.imag)

    def times(self, other: Point) -> Point:
        fn = self.real.fn
        return Point(
            fn.muladd(self.real, other.real, -(self.imag * other.imag)),
            fn.muladd(self.real, other.imag, self.imag * other.real),
        )

    def times_i(self) -> Point:
        return Point(-self.imag, self.real)

    def conjugate(self) -> Point:
        return Point(self.real, -self.imag)

    def plus_multiple(self, other: Point, factor: Reg | float) -> Point:
        return Point(*(self.real.fn.muladd(term, factor, total) for term, total in zip(other, self)))

    def scaled(self, factors: Point) -> Point:
        """Part by part. A zero comes out positive, whichever way the transform runs."""
        return Point(*(self.real.fn.muladd(part, factor, 0.0) for part, factor in zip(self, factors)))


def mirrored(read: Callable[[Reg], Point], position: Reg, size: Reg) -> Point:
    """A bin of a real signal's spectrum, from the first half."""
    fn = position.fn
    real, imag = read(fn.min(position, size - position))
    is_own_image = position.eq(0) | (position * 2).eq(size)
    return Point(real, fn.select(is_own_image, 0.0, fn.select(position * 2 > size, -imag, imag)))


class Fourier(Writer):
    """Its dtype is the complex one. A *tray* is scratch that holds points, each as its two vectors."""

    @property
    def lanes(self) -> int:
        return min(self.target.lanes(self.part), _MOST_LANES)

    @property
    def point_bytes(self) -> int:
        return self.lanes * self.dtype.itemsize

    def _halves(self, tray: Reg, position: Reg | int) -> list[Reg]:
        first = self.at(tray, position * self.lanes)
        return [first, first.offset(self.lanes, self.part)]

    def take(self, tray: Reg, position: Reg | int) -> Point:
        return Point(*(self.fn.load(self.part.vector(self.lanes), each) for each in self._halves(tray, position)))

    def put(self, point: Point, tray: Reg, position: Reg | int) -> None:
        for part, address in zip(point, self._halves(tray, position)):
            self.fn.store(part, address)

    def read(self, addresses: Sequence[Reg], *, is_real: bool = False) -> Point:
        """A lane from each address."""
        fn, count = self.fn, len(addresses)
        if is_real:
            reals = packed([fn.load(self.part, each) for each in addresses])
            return Point(reals, fn.const(0, reals.type))
        if count == 1:
            return Point(*(fn.load(self.part, addresses[0].offset(half, self.part)) for half in (0, 1)))
        pairs = joined([fn.load(self.part.vector(2), each) for each in addresses])
        return Point(*(pairs.shuffle(range(half, 2 * count, 2)) for half in (0, 1)))

    def write(self, point: Point, addresses: Sequence[Reg], *, is_real: bool = False) -> None:
        if is_real:
            items = [point.real.lane(lane) for lane in range(len(addresses))]
        elif len(addresses) == 1:
            items = [packed(point)]
        else:
            pairs = interleaved(point)
            items = [pairs.shuffle([2 * lane, 2 * lane + 1]) for lane in range(len(addresses))]
        for item, address in zip(items, addresses):
            self.fn.store(item, address)

    def entry(self, table: Reg, position: Reg | int) -> Point:
        """One complex number."""
        return self.read([self.at(table, position)])
