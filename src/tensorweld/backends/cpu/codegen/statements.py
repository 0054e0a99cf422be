"""Generates a kernel's statements: vector loops with their tails, reductions, and the split into tasks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.prefetching import prefetch_rows
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.totals import BLOCK_STEPS, Totals
from tensorweld.backends.cpu.codegen.vectorising import Vectors, choose_vectors
from tensorweld.backends.cpu.convolution.margins import interior_of
from tensorweld.backends.cpu.procedures.table import call_procedure
from tensorweld.backends.llvm.builder import I32, I64, VOID, Reg, Variable, ceil_div
from tensorweld.backends.llvm.evaluator import Lanes, always_evaluated
from tensorweld.fusion.axes import is_innermost
from tensorweld.ir.kernel.libraries import Procedure
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Assign,
    Body,
    CallLibrary,
    If,
    Loop,
    Statement,
    Store,
    While,
    defined_in,
    expressions,
    extent,
)
from tensorweld.ir.kernel.scalar import Branch, Buffer, Local
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.plan.counting import TASK_WORK, code_size, work

TASKS_PER_THREAD = 8
FEW_TASKS = 4
# A reduction's parts depend on its size alone, so that its rounding does not depend on the thread count.
_MOST_REDUCTION_TASKS = 64
_MOST_UNROLLED_CODE = 40


@dataclass(frozen=True)
class Generator:
    """`forks` says whether the next loop may go to the pool. With `forks_inside`, only innermost ones do.

    With `forks_twice` the loops in its body may too, and they are left the threads if it has few iterations.
    `private` is scratch that each iteration of the next loop has to itself.
    """

    forks: bool = False
    forks_inside: bool = False
    private: Mapping[Buffer, Size] = field(default_factory=dict)
    forks_twice: bool = False

    def run(self, scope: Scope, body: Body, totals: Totals | None = None) -> None:
        pending = list(body)
        while pending:
            if count := _neighbouring_stores(scope, pending):
                stores = [each for each in pending[:count] if isinstance(each, Store)]
                scope.store_neighbours(stores[0].buffer, stores[0].offset, [scope.value(each.value) for each in stores])
                del pending[:count]
            else:
                self._statement(scope, pending.pop(0), totals)

    def _statement(self, scope: Scope, statement: Statement, totals: Totals | None) -> None:
        fn = scope.fn
        match statement:
            case Assign(local, value):
                scope.assign(local, scope.value(value))
            case Store(buffer, offset, value):
                scope.store(buffer, offset, scope.value(value))
            case Accumulate():
                assert totals is not None
                totals.accumulate(scope, statement)
            case If(condition, body, otherwise):
                sides = (partial(SERIAL.run, scope.child(), side) for side in (body, otherwise))
                fn.either(scope.value(condition), *sides)
                scope.forget(defined_in(statement))
            case While(condition, body):
                scope.forget(defined_in(statement))
                with fn.repeat(lambda: scope.child().value(condition)):
                    SERIAL.run(scope.child(), body)
            case CallLibrary(Procedure() as procedure, arguments):
                call_procedure(scope, procedure, [scope.argument(each) for each in arguments])
                scope.forget(defined_in(statement))
            case CallLibrary(function, arguments):
                fn.module.libraries[name := f"library_{function.name}"] = function
                fn.call(name, VOID, *(scope.argument(each) for each in arguments))
                scope.forget(defined_in(statement))
            case Loop():
                self.loop(scope, statement)

    def loop(
        self, scope: Scope, loop: Loop, ranges: Mapping[Symbol, tuple[Reg, Reg]] | None = None, multiple: int = 1
    ) -> None:
        """Runs the loop, over just `ranges` for the axes listed there. The last axis is cut only at each `multiple`."""
        changing = defined_in(loop)
        scope.forget(changing)
        if not loop.order.is_sequential:  # Its iterations are independent, so its locals are their own.
            scope.locals = {local: each for local, each in scope.locals.items() if local not in changing}
        scope.hoist(list(always_evaluated(loop.body)), changing)
        parts = {axis: multiple if axis in loop.axes[-1:] else 1 for axis in ranges or ()}
        vectors = None if scope.lanes else choose_vectors(loop, scope.target, parts)
        if vectors:
            loop = replace(loop, axes=(*(axis for axis in loop.axes if axis is not vectors.axis), vectors.axis))
        totals = Totals.of(scope, loop)
        if not loop.axes:
            self.run(scope.child(), loop.body, totals)
        elif self.forks and not loop.order.is_sequential and (is_innermost(loop) or not self.forks_inside):
            self._fork(scope, loop, vectors, totals)
        elif totals.is_short and not vectors and (interior := interior_of(loop)) and not scope.moves(interior[0]):
            sides = (partial(_short_sum, scope.child(), each, totals) for each in (loop, interior[1]))
            scope.fn.either(scope.index(interior[0]) < 0, *sides)
        elif totals and totals.is_short and not vectors and not ranges:
            _short_sum(scope, loop, totals)
        else:
            nest = _Nest(replace(self, private={}), loop, vectors, frozenset(self.private), ranges is None)
            bounds = {axis: (scope.first_index(0), scope.first_index(extent(axis))) for axis in loop.axes}
            nest.run(self._with_scratch(scope, vectors, None), bounds | dict(ranges or {}), totals)
        totals.publish(scope)

    def _scratch_bytes(self, scope: Scope, vectors: Vectors | None) -> list[Reg]:
        copies = vectors.wide if vectors else 1
        return [scope.first_index(size * copies * buffer.dtype.itemsize) for buffer, size in self.private.items()]

    def _with_scratch(self, scope: Scope, vectors: Vectors | None, worker: Reg | None) -> Scope:
        if not self.private:
            return scope
        byte_counts = self._scratch_bytes(scope, vectors)
        if worker is None:
            tasks.reserve(scope, byte_counts, scope.first_index(1))
        return scope.child(
            dict(zip(self.private, tasks.workspace(scope, byte_counts, 0 if worker is None else worker)))
        )

    def _fork(self, scope: Scope, loop: Loop, vectors: Vectors | None, totals: Totals) -> None:
        """Cuts the nest's iterations, counted in whole vectors, into equal runs."""
        fn, nest = scope.fn, _Nest(Generator(self.forks_twice), loop, vectors, frozenset(self.private))
        units = nest.unit_count(scope)
        most = _MOST_REDUCTION_TASKS if totals else tasks.thread_count(scope) * TASKS_PER_THREAD
        worth = scope.first_index(work(loop) * (scope.lanes.count if scope.lanes else 1)) // TASK_WORK
        count = fn.min(fn.min(fn.max(worth, 1), most), units)
        if self.forks_twice:
            count = fn.select(units < FEW_TASKS, fn.min(units, 1), count)
        if self.private:
            tasks.reserve(scope, self._scratch_bytes(scope, vectors), count)
        parts = totals.room_for(_MOST_REDUCTION_TASKS)

        def task(inner: Scope, number: Reg, worker: Reg) -> None:
            own = Totals.of(inner, loop)
            start, stop = (each * inner.values["units"] // inner.values["count"] for each in (number, number + 1))
            nest.run_units(self._with_scratch(inner, vectors, worker), start, stop, own)
            own.save(inner.values["parts"], number)

        tasks.fork(scope, count, task, units=units, count=count, parts=parts)
        totals.add_saved(parts, count)


SERIAL = Generator()


def _short_sum(scope: Scope, loop: Loop, totals: Totals, level: int = 0) -> None:
    """A reduction of a known, small length needs no blocks. A last axis as short as a window's is unrolled."""
    if level == len(loop.axes):
        SERIAL.run(scope, loop.body, totals)
        return
    axis, length = loop.axes[level], extent(loop.axes[level])
    assert isinstance(length, int)
    is_straight = not any(isinstance(expr, Branch) for expr in expressions(loop.body))
    if axis is loop.axes[-1] and is_straight and length * code_size(loop.body) <= _MOST_UNROLLED_CODE:
        for tap in range(length):
            _short_sum(scope.child({axis: scope.first_index(tap)}), loop, totals, level + 1)
        return
    with scope.fn.loop(0, length) as position:
        _short_sum(scope.child({axis: position}), loop, totals, level + 1)


def _neighbouring_stores(scope: Scope, statements: Sequence[Statement]) -> int:
    """How many of the first statements together fill whole vectors, as the parts of complex numbers do."""
    first, lanes = statements[0], scope.lanes
    if lanes is None or lanes.mask is not None or not isinstance(first, Store) or first.buffer in lanes.moving:
        return 0
    count = lanes.stride(first.offset)
    if not isinstance(count, int) or not 2 <= count <= len(statements):
        return 0
    places = [(each.buffer, each.offset) if isinstance(each, Store) else None for each in statements[:count]]
    return count if places == [(first.buffer, first.offset + step) for step in range(count)] else 0


@dataclass(frozen=True)
class _Nest:
    """The loops of one `Loop` statement. If it has vectors, they lie along its last axis."""

    inner: Generator
    loop: Loop
    vectors: Vectors | None
    private: frozenset[Buffer]
    prefetches: bool = True

    @property
    def _unit(self) -> int:
        return self.vectors.wide if self.vectors else 1

    def _enter(self, scope: Scope, bindings: dict[Any, Reg]) -> Scope:
        inner = scope.child(bindings)
        inner.hoist(
            list(always_evaluated(self.loop.body)),
            defined_in(self.loop).difference(inner.values.keys() & set(self.loop.axes)),
        )
        return inner

    def run(self, scope: Scope, bounds: Mapping[Symbol, tuple[Reg, Reg]], totals: Totals, level: int = 0) -> None:
        axis = self.loop.axes[level]
        if level == len(self.loop.axes) - 1:
            self._last_axis(scope, *bounds[axis], totals)
            return
        with scope.fn.loop(*bounds[axis]) as position:
            self.run(self._enter(scope, {axis: position}), bounds, totals, level + 1)

    def unit_count(self, scope: Scope) -> Reg:
        *outer, last = (scope.first_index(extent(axis)) for axis in self.loop.axes)
        count = ceil_div(last, self._unit)
        for size in outer:
            count = count * size
        return count

    def run_units(self, scope: Scope, start: Reg, stop: Reg, totals: Totals) -> None:
        """Runs a stretch of the flattened nest. It divides once, and then counts like an odometer."""
        fn, (*outer, last) = scope.fn, self.loop.axes
        length = scope.first_index(extent(last))
        if not outer:
            self._last_axis(scope, start * self._unit, fn.min(stop * self._unit, length), totals)
            return
        row_units = ceil_div(length, self._unit)
        sizes = [scope.first_index(extent(axis)) for axis in outer]
        remaining, column, row = Variable(stop - start), Variable(start % row_units), start // row_units
        digits: list[Variable] = []
        for size in reversed(sizes):
            digits.insert(0, Variable(row % size))
            row = row // size
        with fn.repeat(lambda: remaining.get() > 0):
            first, end = column.get(), column.get() + remaining.get()
            inner = self._enter(scope, {axis: digit.get() for axis, digit in zip(outer, digits)})
            self._last_axis(inner, first * self._unit, fn.min(end * self._unit, length), totals)
            remaining.set(end - row_units)
            column.set(0)
            carry = fn.const(1, I64)
            for digit, size in zip(reversed(digits), reversed(sizes)):
                wraps = (stepped := digit.get() + carry).eq(size)
                digit.set(fn.select(wraps, 0, stepped))
                carry = wraps.to(I64)

    def _last_axis(self, scope: Scope, start: Reg, stop: Reg, totals: Totals) -> None:
        fn = scope.fn
        if not totals:
            self._block(scope, start, stop, None)
            return
        block = BLOCK_STEPS * self._unit
        with fn.loop(start, stop, block) as first:
            totals.add(self._block(scope, first, fn.min(first + block, stop), totals.for_block))

    def _block(self, scope: Scope, start: Reg, stop: Reg, new_totals: Callable[[int], Totals] | None) -> Any:
        """Steps from `start` to `stop` in ever narrower vectors. Returns the totals, folded to the scope's lanes."""
        fn, axis, vectors = scope.fn, self.loop.axes[-1], self.vectors
        own_lanes = scope.lanes.count if scope.lanes else 1
        phases = [(1, False)]
        if vectors and vectors.exact:
            phases = [(count, False) for count in vectors.exact]
        elif vectors:
            tail = [(vectors.narrow, True)] if vectors.masks_tail else [(vectors.narrow, False), (1, False)]
            phases = list(dict.fromkeys([(vectors.wide, False), (min(vectors.wide, 8 * vectors.narrow), False), *tail]))
        moving = (
            frozenset(each for each in defined_in(self.loop.body) if isinstance(each, Local)) | self.private | {axis}
        )
        totals = None
        for count, is_masked in phases:
            if new_totals is not None:
                totals = new_totals(count * own_lanes) if totals is None else totals.folded(count)
            end = stop if (count, is_masked) == phases[-1] else start + ((stop - start) & -count)
            with fn.loop(start, end, count) as position:
                mask = fn.vector(range(count), I32) < (stop - position).to(I32) if is_masked else None
                lanes = Lanes(axis, count, moving, mask, vectors.records) if vectors and count > 1 else None
                inner = scope.child({axis: position}, lanes)
                if self.prefetches and count == phases[0][0] and is_innermost(self.loop):
                    prefetch_rows(inner, self.loop)
                self.inner.run(inner, self.loop.body, totals)
            start = end
        return None if totals is None else totals.folded(own_lanes)
