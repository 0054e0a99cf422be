"""What an op's `lower` is given to work with."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from tensorweld.ir.dtypes import DType, float32, int64, is_narrow
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.kernel import loops
from tensorweld.ir.kernel.libraries import LibraryFunction, Procedure
from tensorweld.ir.kernel.loops import Combiner, Order, Statement, Taps
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, Local, SizeValue, apply, as_index, cast
from tensorweld.ir.shapes.symbolic import Size, Symbol, loop_variable
from tensorweld.ir.shapes.types import Index


class Lowering(Protocol):
    """Fusion calls an op's `lower` to learn what it reads, and kernel building calls it again for real."""

    def read(self, value: Value, index: Index) -> Expr:
        """An element of an operand, loaded or computed in place."""

    def size(self, size: Size) -> Expr:
        """A size that depends on no loop, as an int64 that is checked for overflow."""

    def checked(self, node: Node, index: Expr, extent: Size, wraps: bool) -> Expr:
        """The index, brought into `range(extent)`. One that does not fit raises the op's `failure`."""

    def branch(self, boundary: Size, below: Callable[[], Expr], above: Callable[[], Expr]) -> Expr:
        """`below()` where `boundary < 0` and `above()` elsewhere; only that side is read."""

    def reduce(self, combiner: Combiner, extents: Sequence[Size], term: Callable[[Index], Expr]) -> Expr:
        """All the terms combined."""

    def contract(self, extent: Size, left: Callable[[Size], Expr], right: Callable[[Size], Expr]) -> Expr:
        """The sum of `left(k) * right(k)`."""

    def convolve(
        self,
        index: Index,
        shape: Sequence[Size],
        image: Callable[[Index], Expr],
        weight: Callable[[Size], Expr] | Combiner,
        *,
        groups: int,
        window: tuple[Taps, ...],
        padding: tuple[Size, ...],
    ) -> Expr:
        """The element at `index` of a convolution or a pool. `shape` is the image's channels and sides."""

    def attend(
        self,
        index: Index,
        extent: Size,
        score: Callable[[Size], Expr],
        value: Callable[[Size], Expr],
        zero: bool,
    ) -> Expr:
        """The sum of `value(k)`, weighted by the softmax of `score(k)`, for the element at `index`."""


class Names:
    """Fresh loop variables, locals and buffers. The `$` keeps them apart from users' size names."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._numbers = itertools.count()

    def fresh(self) -> str:
        return f"${self._prefix}{next(self._numbers):06}"

    def axis(self, extent: Size) -> Symbol:
        return loop_variable(self.fresh(), extent)

    def index(self, shape: Sequence[Size]) -> Index:
        """An index that ranges over a shape. An axis of size 1 needs no loop."""
        return tuple(0 if size == 1 else self.axis(size) for size in shape)

    def local(self, dtype: DType) -> Local:
        return Local(self.fresh(), dtype)

    def buffer(self, dtype: DType) -> Buffer:
        return Buffer(self.fresh(), dtype)


def axes_of(index: Index) -> tuple[Symbol, ...]:
    return tuple(position for position in index if isinstance(position, Symbol) and position.extent is not None)


class StatementWriter:
    """Collects statements, whose nesting is that of Python's `with`."""

    def __init__(self, names: Names) -> None:
        self.statements: list[Statement] = []
        self.scratch_sizes: dict[Buffer, Size] = {}
        self.index = names.index
        self._names = names

    def scratch(self, dtype: DType, size: Size) -> Buffer:
        buffer = self._names.buffer(dtype)
        self.scratch_sizes[buffer] = size
        return buffer

    def variable(self, initial: Expr) -> Local:
        local = self._names.local(initial.dtype)
        self.assign(local, initial)
        return local

    def total(self, combiner: Combiner, term: Expr) -> Local:
        """In a reducing loop: what holds all the terms combined, once the loop has ended."""
        local = self._names.local(term.dtype)
        self.statements.append(loops.Accumulate(local, combiner, term))
        return local

    def assign(self, target: Local | Load, value: Expr) -> None:
        if isinstance(target, Load):
            self.statements.append(loops.Store(target.buffer, target.offset, value))
        else:
            self.statements.append(loops.Assign(target, value))

    def update(self, target: Load, combiner: str, value: Expr) -> None:
        """Sets the target, or combines the value into it. Narrow floats are combined in float32."""
        if combiner != "set":
            wide = float32 if is_narrow(value.dtype) else value.dtype
            value = cast(apply(combiner, cast(target, wide), cast(value, wide)), value.dtype)
        self.assign(target, value)

    @contextmanager
    def _nested(self, wrap: Callable[[loops.Body], Statement]) -> Iterator[None]:
        outer, self.statements = self.statements, []
        yield
        outer.append(wrap(tuple(self.statements)))
        self.statements = outer

    @contextmanager
    def loop(self, order: Order, *extents: Size) -> Iterator[Index]:
        index = self._names.index(extents)
        with self._nested(lambda body: loops.Loop(order, axes_of(index), body)):
            yield index

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._nested(lambda body: loops.If(condition, body, ())):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        previous = self.statements.pop()
        assert isinstance(previous, loops.If)
        with self._nested(lambda body: loops.If(previous.condition, previous.body, body)):
            yield

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        with self._nested(lambda body: loops.While(condition, body)):
            yield

    @contextmanager
    def counting(self, start: Expr, stop: Expr) -> Iterator[Size]:
        """Like `range`, between ends that may depend on data or on the loops around."""
        counter = self.variable(start)
        with self.repeat(counter < stop):
            yield as_index(counter)
            self.assign(counter, counter + 1)


class KernelWriter(StatementWriter):
    """What an opaque op writes its kernel with."""

    def __init__(
        self, names: Names, read: Callable[[Value, Index], Expr], place: Callable[[Value, Index], Load]
    ) -> None:
        super().__init__(names)
        self.read = read
        self.place = place  # Where an element of a result lives.

    def address(self, value: Value, index: Index = (), *, is_written: bool = False) -> loops.Address:
        """Of an element of a result, or of an operand that `dense` made. Both lie in row-major order."""
        place = self.place(value, index + (0,) * (value.rank - len(index)))
        return loops.Address(place.buffer, place.offset, is_written)

    def call(self, function: LibraryFunction | Procedure, *arguments: loops.Address | Size) -> None:
        passed = (each if isinstance(each, loops.Address) else SizeValue(each) for each in arguments)
        self.statements.append(loops.CallLibrary(function, tuple(passed)))

    @contextmanager
    def sort(self, shape: Sequence[Size], key: Callable[[Index], Expr]) -> Iterator[tuple[Index, Expr]]:
        """Visits each index, with the position on the last axis that a stable sort by the uint64 `key` puts there."""
        batch, column, source = self.index(shape[:-1]), self._names.axis(shape[-1]), self._names.local(int64)
        value = key((*batch, column))
        with self._nested(lambda body: loops.Sort(axes_of(batch), column, value, source, body)):
            yield (*batch, column), source
