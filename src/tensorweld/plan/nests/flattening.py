"""Writes a loop of the plan, with all its steps, as the statements of one kernel."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tensorweld.fusion.axes import substituted
from tensorweld.ir.dtypes import Category, int64, is_a, part_dtype, uint64
from tensorweld.ir.kernel.loops import (
    Address,
    Assign,
    Body,
    CallLibrary,
    If,
    Statement,
    Store,
    expressions,
    leaves,
    mentioned_in,
    transform,
)
from tensorweld.ir.kernel.nests import AskHost, Bind, BindExactly, CallScalar, Fail, Heed, Iterate, Rarely, Reserve
from tensorweld.ir.kernel.scalar import Branch, Buffer, Checked, Expr, Literal, Load, SizeValue, apply, cast
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, less
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.plan.memory import touched_by
from tensorweld.plan.nests.dependence import Access, Dependence
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.plan.nests.spelling import Spelling, Wrapped
from tensorweld.plan.nests.tallies import is_overflow_check
from tensorweld.plan.nests.unrolling import unrolled
from tensorweld.plan.steps import (
    Allocate,
    CallHost,
    Check,
    Fork,
    Launch,
    Nested,
    Plan,
    ReadSize,
    Repeat,
    Step,
    Storage,
    Unwind,
)
from tensorweld.support.errors import Location


def at_line(location: Location | None) -> str:
    return location.text if location and location.text else "a step"


@dataclass
class LoopFacts:
    """Why its iterations are not independent, and the lines that return to Python: on an error, and otherwise."""

    step: Repeat
    dependence: str | None = None
    ordered_failure: str | None = None
    host_call: str | None = None


@dataclass
class _Scope:
    """What the statements so far have established, for those that they dominate."""

    sizes: dict[Symbol, Size] = field(default_factory=dict)
    wrapped: tuple[Wrapped, ...] = ()
    bound: dict[Load, Symbol] = field(default_factory=dict)  # The scalars whose values are symbols.
    exact: dict[Size, Symbol] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)


class Flattener:
    def __init__(self, plan: Plan, ranges: Ranges, counters: Mapping[Symbol, Size]) -> None:
        """`counters` stand for those of the plan's loops around this one."""
        self.names = Names("n")
        self.arguments: dict[Storage, Buffer] = {}
        self.counts: dict[Buffer, Size] = {}
        self.loops: dict[Symbol, LoopFacts] = {}
        self._sites, self._ranges = plan.sites, ranges
        self._buffers: dict[Storage, Buffer] = {}
        self._scope = _Scope(dict(counters))
        self._around = set(counters.values())
        self._accesses: list[Access] = []
        self._open: list[LoopFacts] = []

    def flatten(self, step: Repeat) -> Body:
        self._repeat(step)
        return tuple(self._scope.statements)

    # Writing statements

    def _emit(self, *statements: Statement) -> None:
        self._scope.statements += statements

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer = self._scope
        self._scope = _Scope(dict(outer.sizes), outer.wrapped, {}, dict(outer.exact))
        yield self._scope.statements
        self._scope, outer.bound = outer, {}

    def _spelling(self, known: dict[Any, Any] | None = None) -> Spelling:
        return Spelling(self._scope.sizes if known is None else known, self._scope.wrapped, self._ranges, self.names)

    def _size(self, size: Size) -> Size:
        return self._spelling()(size)  # type: ignore[no-any-return]

    def _new_symbol(self, lower: int | None = None) -> Symbol:
        self._ranges.unbounded.add(made := symbolic.symbol(self.names.fresh(), lower))
        return made

    def _exact(self, size: Size) -> Size:
        """For arithmetic that may be on Python's ints, which never wrap."""
        if self._ranges.fits(size):
            return size
        if size not in self._scope.exact:
            self._scope.exact[size] = made = self._new_symbol(0 if symbolic.is_nonnegative(size) else None)
            self._emit(BindExactly(made, size))
        return self._scope.exact[size]

    # Memory

    def _new_buffer(self, storage: Storage) -> Buffer:
        buffer = self._buffers[storage] = self.names.buffer(part_dtype(storage.type.dtype))
        self.counts[buffer] = self._size(storage.type.element_count) * (1 + is_a(storage.type.dtype, Category.COMPLEX))
        return buffer

    def _buffer(self, storage: Storage) -> Buffer:
        if storage not in self._buffers:
            self.arguments[storage] = self._new_buffer(storage)
        return self._buffers[storage]

    def _reserve(self, storages: Sequence[Storage]) -> None:
        for storage in storages:
            if storage not in self._buffers:  # A branch computes its results where they are wanted.
                buffer = self._new_buffer(storage)
                self._emit(Reserve(buffer, self._exact(self.counts[buffer])))

    def _scalar(self, storage: Storage, location: Location | None = None) -> Load:
        self._accesses.append(Access(buffer := self._buffer(storage), (), None, False, location))
        return Load(buffer, 0)

    # Steps

    def _steps(self, steps: Sequence[Step]) -> None:
        for is_check, run in itertools.groupby(steps, lambda step: isinstance(step, Check | Unwind)):
            if is_check:
                self._checks(list(run))  # type: ignore[arg-type]
                continue
            for step in run:
                match step:
                    case Allocate(slots, separate):
                        self._reserve([*(each for slot in slots for each in slot.tenants), *separate])
                    case ReadSize(symbol, storage):
                        self._scope.sizes[symbol] = self._bound(self._scalar(storage), symbol.lower)
                        if symbol not in self._ranges.unbounded:
                            self._ranges.unbounded.discard(self._scope.sizes[symbol])  # type: ignore[arg-type]
                    case Launch():
                        self._launch(step)
                    case CallHost():
                        self._call_host(step)
                    case Fork():
                        self._fork(step)
                    case Repeat():
                        self._repeat(step)

    def _bound(self, value: Expr, lower: int | None = None) -> Size:
        if isinstance(value, SizeValue):
            return value.size
        if value not in self._scope.bound:
            self._emit(Bind(made := self._new_symbol(lower), value))
            if not isinstance(value, Load):
                return made
            self._scope.bound[value] = made
        return self._scope.bound[value]  # type: ignore[index]

    def _body(self, step: Nested, body: Plan) -> Body:
        self._buffers.update(zip(body.params, map(self._buffer, step.storages)))
        self._buffers |= {body.results[at][0]: self._buffers[storage] for at, storage in step.adopted.items()}
        with self._nested() as statements:
            self._steps(body.steps)
        return tuple(statements)

    def _fork(self, step: Fork) -> None:
        self._reserve(list(step.adopted.values()))
        flag = self._scalar(step.storages[0])
        for side, other, is_taken in ((*step.bodies, flag), (*reversed(step.bodies), ~flag)):
            if not other.steps and any(isinstance(it, Check) and it.condition.truth() is False for it in side.steps):
                with self._on_the_way_out():
                    return self._emit(Rarely(is_taken, self._body(step, side), ()))
        return self._emit(If(flag, *(self._body(step, body) for body in step.bodies)))

    def _depend(self, reason: str) -> None:
        for facts in self._open:
            facts.dependence = facts.dependence or reason

    def _call_host(self, step: CallHost) -> None:
        site = self._sites[step.site]
        if site.call and site.call.native:
            *operands, result = map(self._scalar, step.storages)
            self._emit(CallScalar(local := self.names.local(result.dtype), site.call.native, tuple(operands)))
            self._statement(Store(result.buffer, 0, local))
            return self._depend(f"{at_line(site.location)} draws from a generator")
        record: list[Address | Size] = [step.site]
        for at, (storage, type, strides) in enumerate(zip(step.storages, step.types, step.strides)):
            record += [
                Address(self._buffer(storage), 0, at >= step.operand_count),
                *self._size((*type.shape, *strides)),
            ]  # type: ignore[misc, arg-type]
        self._emit(AskHost(tuple(record)))
        self._scope.bound = {}
        self._open[-1].host_call = line = at_line(self._sites[step.site].location)
        self._depend(f"{line} returns to Python")

    def _launch(self, launch: Launch) -> None:
        kernel, location = (
            launch.kernel,
            next((each.location for each in reversed(launch.nodes) if each.location), None),
        )
        known: dict[Any, Any] = dict(zip(kernel.buffers, map(self._buffer, launch.storages)))
        known |= {name: self._exact(self._size(size)) for name, size in zip(kernel.sizes, launch.sizes)}
        known |= {buffer: self.names.buffer(buffer.dtype) for buffer, _ in kernel.scratch}
        spelling = self._spelling(known)
        for buffer, count in kernel.scratch:
            self.counts[known[buffer]] = spelling(count)
            self._emit(Reserve(known[buffer], self._exact(spelling(count))))
        self._note_accesses(launch, location)
        for statement in unrolled(transform(kernel.body, spelling)):
            self._statement(statement)
        if kernel.library_functions:
            self._depend(f"{at_line(location)} calls a library")

    def _note_accesses(self, launch: Launch, location: Location | None) -> None:
        spelling = self._spelling()
        for buffer, storage, value in zip(launch.kernel.buffers, launch.storages, launch.values):
            shape, is_write = spelling(value.shape), buffer in launch.kernel.written
            for index in (index for each, index in launch.places if each is value):
                self._accesses.append(Access(self._buffers[storage], shape, spelling(index), is_write, location))

    def _statement(self, statement: Statement) -> None:
        """One of a kernel's. Where it can, its indices are checked ahead of it, so that a bad one stops it."""
        while isinstance(statement, Assign | Store):
            found = list(expressions(statement))
            checks = [each for each in found if isinstance(each, Checked)]
            if not checks or any(isinstance(each, Branch) for each in found):
                break
            inner = next(each for each in checks if not any(isinstance(it, Checked) for it in expressions(each.index)))
            statement = substituted(statement, {inner: SizeValue(self._checked(inner))})
        self._emit(statement)
        if any(isinstance(each, Checked | CallLibrary) for each in (*expressions(statement), *leaves(statement))):
            self._emit(Heed())
        written = {each.buffer for each in leaves(statement) if isinstance(each, Store | Address)}
        self._scope.bound = {place: each for place, each in self._scope.bound.items() if place.buffer not in written}

    # Checks

    def _checked(self, checked: Checked) -> Size:
        index, extent = self._bound(checked.index), checked.extent
        if self._ranges.is_nonnegative(index) and self._ranges.holds(less(index, extent)):
            return index
        if checked.wraps and (known := [each for each in self._scope.wrapped if each[:2] == (index, extent)]):
            return known[0].position
        assert isinstance(checked.site, int)
        fail, lowest = (Fail(checked.site, (index, extent)),), -extent * checked.wraps
        conditions = less(index, extent), at_least(index, lowest)
        return self._wrap(index, extent, [Rarely(_fails(each, lambda it: it), fail, ()) for each in conditions])

    def _wrap(self, index: Size, extent: Size, checks: Sequence[Statement]) -> Symbol:
        """One comparison lets the usual index pass, and only the others are looked at closely."""
        given, local = SizeValue(self._exact(index)), self.names.local(int64)
        is_unusual = cast(SizeValue(extent), uint64) <= cast(given, uint64)
        self._emit(Assign(local, given), Rarely(is_unusual, (*checks, Assign(local, given + SizeValue(extent))), ()))
        self._emit(Bind(position := symbolic.symbol(self.names.fresh()), local))
        self._scope.wrapped += (Wrapped(index, extent, position),)
        return position

    def _checks(self, steps: Sequence[Check | Unwind]) -> None:
        """Each condition has a check, and before that maybe an unwinding. Two in a row may be those of an index."""
        pending = []
        for condition, run in itertools.groupby(steps, lambda step: step.condition):
            *_, last = own = list(run)
            if isinstance(last, Check) and is_overflow_check(self._sites[last.site].message):
                continue  # Here all arithmetic is checked as it is done.
            if not self._ranges.holds(condition := Condition(self._size(condition.size), condition.relation)):
                pending.append((condition, own))
        while pending:
            if len(pending) > 1 and (found := _as_index(*pending[0], *pending[1])):
                self._wrap(
                    *found, [Rarely(_fails(it, lambda each: each), self._failing(own), ()) for it, own in pending[:2]]
                )
                del pending[:2]
            else:
                condition, own = pending.pop(0)
                self._emit(Rarely(_fails(condition, self._exact), self._failing(own), ()))

    def _failing(self, steps: Sequence[Check | Unwind]) -> Body:
        body: Body = ()
        with self._on_the_way_out():
            for step in steps:
                if isinstance(step, Check):
                    body += (Fail(step.site, tuple(map(self._size, self._sites[step.site].reported))),)
                else:
                    body += self._body(step, step.bodies[0])
        return body

    @contextmanager
    def _on_the_way_out(self) -> Iterator[None]:
        """What a failing run reads does not tie iterations together. If it returns to Python, it must run alone."""
        outer, start, bound = self._open, len(self._accesses), self._scope.bound
        self._open = [witness := LoopFacts(outer[-1].step)]
        yield
        for facts in outer:
            facts.ordered_failure = facts.ordered_failure or witness.host_call or witness.ordered_failure
        self._open, self._scope.bound = outer, bound
        del self._accesses[start:]

    # Loops

    def _repeat(self, step: Repeat) -> None:
        (plan,), name, flag = step.bodies, self.names.fresh(), self._scalar(step.storages[0])
        limit = None if step.limit is None else self._exact(self._size(step.limit))
        counter = symbolic.symbol(name) if limit is None else symbolic.loop_variable(name, limit)
        self._scope.sizes[step.counter] = counter
        facts = self.loops[counter] = LoopFacts(step)
        if (can_stop := any(plan.params[0] in touched_by(each)[1] for each in plan.steps)) or limit is None:
            facts.dependence = "an iteration decides whether there is another"
        start = len(self._accesses)
        self._open.append(facts)
        body = self._body(step, plan)
        self._open.pop()
        marks, body = ((), body) if facts.dependence else _marks_apart(body)
        totals = tuple(Load(self._buffer(step.storages[at]), 0) for at in step.tallies)
        apart = {each.buffer for each in marks} | {each.buffer for each in totals}
        facts.dependence = facts.dependence or self._conflict(counter, body, self._accesses[start:], apart)
        loop: Body = (Iterate(counter, flag if can_stop else None, body, totals),)
        if marks:
            loop = (If(flag & (SizeValue(0) < SizeValue(limit)), marks, ()), *loop)  # type: ignore[arg-type]
        self._emit(*(loop if can_stop else (If(flag, loop, ()),)))

    def _conflict(self, counter: Symbol, body: Body, accesses: Sequence[Access], apart: set[Buffer]) -> str | None:
        statements = [each for each in leaves(body) if isinstance(each, Statement)]
        own = apart | {each.buffer for each in statements if isinstance(each, Reserve)}
        shared = [each for each in accesses if each.buffer not in own]
        inner = {each.symbol for each in statements if isinstance(each, Iterate | Bind | BindExactly)}
        used = free(*(size for each in shared for size in each.index or ()))
        outer = {each for each in (*used, *mentioned_in(body), *mentioned_in(counter)) if isinstance(each, Symbol)}
        outer = {
            each
            for each in outer - inner - {counter}
            if each.extent is None or each in self.loops or each in self._around
        }
        if (write := Dependence(counter, outer, self._ranges).conflict(shared)) is None:
            return None
        where = write.location or self.loops[counter].step.location
        what = "elements that other iterations use" if write.shape else "a value for the next iteration"
        return f"{at_line(where)} writes {what}"


def _marks_apart(body: Body) -> tuple[tuple[Store, ...], Body]:
    """Takes out the stores that only note that the loop has run."""
    stores = [each for each in body if isinstance(each, Store) and isinstance(each.value, Literal)]
    marks = tuple(
        each
        for each in stores
        if isinstance(each.offset, int) and each.buffer not in mentioned_in(tuple(it for it in body if it is not each))
    )
    return marks, tuple(each for each in body if not any(each is mark for mark in marks))


def _as_index(
    first: Condition, first_steps: Sequence[Step], second: Condition, second_steps: Sequence[Step]
) -> tuple[Size, Size] | None:
    """The index and the extent, if the conditions say `index < extent` and `index >= -extent`, and both raise."""
    extent = symbolic.exact_quotient(first.size + second.size + 1, 2)
    both_raise = isinstance(first_steps[-1], Check) and isinstance(second_steps[-1], Check)
    is_pair = both_raise and first.relation == second.relation == ">="
    return (
        (second.size - extent, extent) if is_pair and extent is not None and symbolic.is_nonnegative(extent) else None
    )


def _fails(condition: Condition, exact: Any) -> Expr:
    """As a comparison of two sides, which may fit in 64 bits where their difference does not."""
    is_strict = condition.relation == ">=" and dict(symbolic.terms(condition.size)).get((), 0) < 0
    size = condition.size + is_strict
    high = symbolic.total(symbolic.product(atoms) * by for atoms, by in symbolic.terms(size) if by > 0)
    functions = {">=": "less_equal" if is_strict else "less", "==": "not_equal", "!=": "equal"}
    return apply(functions[condition.relation], SizeValue(exact(high)), SizeValue(exact(high - size)))
