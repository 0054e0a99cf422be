"""Writes an algorithm on one small matrix as scalar statements, either unrolled or as loops.

    with each_matrix(writer, a) as code:
        work = code.copy_into(node.result, a)
        for row in code.span(1, size):
            work[row, 0] /= work[0, 0]

If the sizes are known and tiny, `span` counts in Python and `work` is a set of locals. The kernel is then straight
code, whose vectors lie across the batch. Otherwise `span` writes one loop, and `work` is the result's memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

from tensorweld.ir.dtypes import Category, DType, int64, is_a, part_dtype
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.kernel.scalar import Apply, Expr, Load, SizeValue, as_index
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Index

MOST_UNROLLED = 4


def is_zero(x: Expr) -> Expr:
    return scalar.apply("equal", x, 0)


@dataclass(frozen=True)
class Number:
    """A real or complex scalar. `parts` has one expression or two."""

    parts: tuple[Expr, ...]

    @classmethod
    def of(cls, value: float, dtype: DType) -> Number:
        parts = (value, 0)[: 1 + is_a(dtype, Category.COMPLEX)]
        return cls(tuple(scalar.literal(each, part_dtype(dtype)) for each in parts))

    @classmethod
    def of_size(cls, size: Size) -> Number:
        return cls((SizeValue(size),))

    @property
    def real(self) -> Expr:
        return self.parts[0]

    @property
    def conjugate(self) -> Number:
        return Number((self.real, *(scalar.apply("negative", each) for each in self.parts[1:])))

    @property
    def magnitude(self) -> Expr:
        """The sum of its parts' absolute values, by which LAPACK picks pivots."""
        first, *rest = (scalar.apply("absolute", each) for each in self.parts)
        return sum(rest, first)

    @property
    def reciprocal(self) -> Number:
        """By Smith's method, in which no square can overflow."""
        if len(self.parts) == 1:
            return Number((1 / self.real,))
        is_tall = scalar.apply("absolute", self.parts[1]) > scalar.apply("absolute", self.real)
        large, small = self.unless(is_tall, Number(self.parts[::-1])).parts
        ratio = small / large
        first = 1 / (large * (1 + ratio * ratio))
        return Number((first, ratio * first)).unless(is_tall, Number((ratio * first, first))).conjugate

    def like(self, real: Expr | float) -> Number:
        """A real number, with as many parts as this one."""
        first = real if isinstance(real, Expr) else scalar.literal(real, self.real.dtype)
        return Number((first, *(scalar.literal(0, first.dtype) for _ in self.parts[1:])))

    def unless(self, condition: Expr, other: Number) -> Number:
        return Number(tuple(scalar.select(condition, *pair) for pair in zip(other.parts, self.parts)))

    def __add__(self, other: Number) -> Number:
        return Number(tuple(left + right for left, right in zip(self.parts, other.parts)))

    def __sub__(self, other: Number) -> Number:
        return Number(tuple(left - right for left, right in zip(self.parts, other.parts)))

    def __mul__(self, other: Number | Expr) -> Number:
        if isinstance(other, Expr) or len(other.parts) == 1:
            return Number(tuple(each * (other if isinstance(other, Expr) else other.real) for each in self.parts))
        (a, b), (c, d) = self.parts, other.parts
        return Number((a * c - b * d, a * d + b * c))

    def __truediv__(self, other: Number | Expr) -> Number:
        if isinstance(other, Expr) or len(other.parts) == 1:
            return Number(tuple(each / (other if isinstance(other, Expr) else other.real) for each in self.parts))
        # Both are scaled first, so that no square overflows. A number divided by itself gives exactly 1.
        scale = scalar.apply("maximum", *(scalar.apply("absolute", each) for each in other.parts))
        unit = other / scale
        return (self / scale) * unit.conjugate / (unit * unit.conjugate).real


class Cell:
    """A variable. In unrolled code each of its values is a local of its own."""

    def __init__(self, code: MatrixCode, initial: Number) -> None:
        self._code = code
        self.value = code.held(initial)

    def set(self, value: Number) -> None:
        held = self._code.held(value)
        if self._code.is_unrolled:
            self.value = held
            return
        for local, part in zip(self.value.parts, held.parts):
            assert isinstance(local, scalar.Local)
            self._code.writer.assign(local, part)


class Work:
    """The part of a result that belongs to one matrix of the batch, while it is computed."""

    def __init__(self, code: MatrixCode, result: Value, place: Callable[[Index], Index]) -> None:
        self._code, self._result, self._place = code, result, place
        self._held: dict[Index, Number] = {}

    def _loads(self, index: Index) -> list[Load]:
        first = self._code.writer.place(self._result, self._place(index))
        halves = range(1 + is_a(self._result.dtype, Category.COMPLEX))
        return [Load(first.buffer, first.offset + half) for half in halves]

    def __getitem__(self, at: Index | Size) -> Number:
        index = at if isinstance(at, tuple) else (at,)
        return self._held[index] if self._code.is_unrolled else Number(tuple(self._loads(index)))

    def __setitem__(self, at: Index | Size, value: Number) -> None:
        index, held = at if isinstance(at, tuple) else (at,), self._code.held(value)
        if self._code.is_unrolled:
            self._held[index] = held
        else:
            self._store(index, held)

    def _store(self, index: Index, value: Number) -> None:
        for place, part in zip(self._loads(index), value.parts):
            self._code.writer.assign(place, part)

    def flush(self) -> None:
        for index, value in sorted(self._held.items()):
            self._store(index, value)


class MatrixCode:
    def __init__(self, writer: KernelWriter, batch: Index, *, is_unrolled: bool) -> None:
        self.writer, self.batch, self.is_unrolled = writer, batch, is_unrolled
        self.works: list[Work] = []

    def held(self, value: Number) -> Number:
        """Its present value, which later writes do not change."""
        return Number(tuple(map(self.writer.variable, value.parts)))

    def read(self, operand: Value, *index: Size) -> Number:
        if 0 in operand.shape:
            return Number.of(0, operand.dtype)
        element = self.writer.read(operand, (*self.batch[: operand.rank - len(index)], *index))
        is_pair = isinstance(element, Apply) and element.function == "complex"
        return Number(element.arguments if isinstance(element, Apply) and is_pair else (element,))

    def work(self, result: Value, *last: Size) -> Work:
        """With `last`, only the elements whose index ends in those."""
        self.works.append(work := Work(self, result, lambda index: (*self.batch, *index, *last)))
        return work

    def copy_into(self, result: Value, operand: Value) -> Work:
        work = self.work(result)
        for index in self.indices(*operand.shape[-2:]):
            work[index] = self.read(operand, *index)
        return work

    def indices(self, *sizes: Size) -> Iterator[Index]:
        if self.is_unrolled:
            yield from product(*(list(self.span(0, size)) for size in sizes))
            return
        with self.writer.loop(Order.SERIAL, *sizes) as index:
            yield index

    def span(self, start: Size, stop: Size) -> Iterator[Size]:
        """Like `range`. Its bounds may depend on the spans around it."""
        if self.is_unrolled:
            assert isinstance(start, int) and isinstance(stop, int)
            yield from range(start, stop)
            return
        with self.writer.counting(SizeValue(start), SizeValue(stop)) as position:
            yield position

    def swap(self, work: Work, row: Size, other: Expr, rows: Size, *rest: Size) -> None:
        """Exchanges `work[row, *rest]` with the same element of a row that is no higher, which the data picks."""
        assert other.dtype == int64
        if not self.is_unrolled:
            first, second = (row, *rest), (as_index(other), *rest)
            work[first], work[second] = self.held(work[second]), self.held(work[first])
            return
        for candidate in self.span(row + 1, rows):
            is_picked = scalar.apply("equal", other, SizeValue(candidate))
            upper, lower = work[row, *rest], work[candidate, *rest]
            work[row, *rest], work[candidate, *rest] = upper.unless(is_picked, lower), lower.unless(is_picked, upper)


def is_tiny(sizes: Sequence[Size]) -> bool:
    return all(isinstance(size, int) and size <= MOST_UNROLLED for size in sizes)


@contextmanager
def each_matrix(writer: KernelWriter, node: Node, *more: Size) -> Iterator[tuple[MatrixCode, Index]]:
    """A parallel loop over the batch of the node's first operand, and over `more`, whose positions it gives too."""
    a = node.operands[0]
    with writer.loop(Order.PARALLEL, *a.shape[:-2], *more) as index:
        code = MatrixCode(writer, index[: a.rank - 2], is_unrolled=is_tiny(a.shape[-2:]))
        yield code, index[a.rank - 2 :]
        for work in code.works:
            work.flush()
