"""Writes a loop of the plan, with all its steps, as the statements of one kernel."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tensorweld.ir.dtypes import Category, is_a, part_dtype
from tensorweld.ir.kernel.loops import (
    Address,
    Body,
    If,
    Statement,
    Store,
    leaves,
    mentioned_in,
    transform,
)
from tensorweld.ir.kernel.nests import AskHost, Bind, BindExactly, CallScalar, Fail, Iterate, Rarely, Reserve
from tensorweld.ir.kernel.scalar import Buffer, Literal, Load, Local, SizeValue
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.plan.memory import touched_by
from tensorweld.plan.nests.dependence import Access, Dependence
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.plan.nests.tallies import is_overflow_check
from tensorweld.plan.nests.unrolling import unrolled
from tensorweld.plan.nests.writing import NestWriter, fails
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


def always_fails(plan: Plan) -> bool:
    return any(isinstance(each, Check) and each.condition.truth() is False for each in plan.steps)


@dataclass
class LoopFacts:
    """Why its iterations are not independent, and the lines that return to Python: on an error, and otherwise."""

    step: Repeat
    dependence: str | None = None
    ordered_failure: str | None = None
    host_call: str | None = None

    def note_totals(self, loop: Iterate) -> None:
        """Once it is known which of them are in registers."""
        if not all(isinstance(each, Local) for each in loop.totals):
            self.dependence = self.dependence or f"{at_line(self.step.location)} keeps a total in memory"

    @property
    def against_threads(self) -> str | None:
        failure = self.ordered_failure
        return self.dependence or (failure and f"an error at {failure} must find the writes in order")


class Flattener:
    def __init__(self, plan: Plan, ranges: Ranges, counters: Mapping[Symbol, Size]) -> None:
        """`counters` stand for those of the plan's loops around this one."""
        self._writer = NestWriter(ranges, counters)
        self.names = self._writer.names
        self.arguments: dict[Storage, Buffer] = {}
        self.counts: dict[Buffer, Size] = {}
        self.loops: dict[Symbol, LoopFacts] = {}
        self._sites, self._ranges = plan.sites, ranges
        self._buffers: dict[Storage, Buffer] = {}
        self._around = set(counters.values())
        self._accesses: list[Access] = []
        self._open: list[LoopFacts] = []

    def flatten(self, step: Repeat) -> Body:
        self._repeat(step)
        return tuple(self._writer.scope.statements)

    # Memory

    def _new_buffer(self, storage: Storage) -> Buffer:
        buffer = self._buffers[storage] = self.names.buffer(part_dtype(storage.type.dtype))
        parts = 2 if is_a(storage.type.dtype, Category.COMPLEX) else 1
        self.counts[buffer] = parts * self._writer.size(storage.type.element_count)
        return buffer

    def _buffer(self, storage: Storage) -> Buffer:
        if storage not in self._buffers:
            self.arguments[storage] = self._new_buffer(storage)
        return self._buffers[storage]

    def _reserve(self, storages: Sequence[Storage]) -> None:
        for storage in storages:
            if storage not in self._buffers:  # A branch computes its results where they are wanted.
                buffer = self._new_buffer(storage)
                self._writer.emit(Reserve(buffer, self._writer.exact(self.counts[buffer])))

    def _scalar(self, storage: Storage, location: Location | None = None) -> Load:
        self._accesses.append(Access(buffer := self._buffer(storage), (), None, False, location))
        return Load(buffer, 0)

    # Steps

    def _steps(self, steps: Sequence[Step]) -> None:
        for is_check, run in itertools.groupby(steps, lambda step: isinstance(step, Check | Unwind)):
            if is_check:
                self._checks([each for each in run if isinstance(each, Check | Unwind)])
                continue
            for step in run:
                match step:
                    case Allocate(slots, separate):
                        self._reserve([*(each for slot in slots for each in slot.tenants), *separate])
                    case ReadSize(symbol, storage):
                        self._writer.scope.sizes[symbol] = self._writer.bound(self._scalar(storage), symbol.lower)
                        if symbol not in self._ranges.unbounded:
                            self._ranges.unbounded.discard(self._writer.scope.sizes[symbol])
                    case Launch():
                        self._launch(step)
                    case CallHost():
                        self._call_host(step)
                    case Fork():
                        self._fork(step)
                    case Repeat():
                        self._repeat(step)

    def _body(self, step: Nested, body: Plan) -> Body:
        self._buffers.update(zip(body.params, map(self._buffer, step.storages)))
        self._buffers |= {body.results[at][0]: self._buffers[storage] for at, storage in step.adopted.items()}
        with self._writer.nested() as statements:
            self._steps(body.steps)
        return tuple(statements)

    def _fork(self, step: Fork) -> None:
        self._reserve(list(step.adopted.values()))
        flag = self._scalar(step.storages[0])
        for side, other, is_taken in zip(step.bodies, reversed(step.bodies), (flag, ~flag)):
            if not other.steps and always_fails(side):
                with self._on_the_way_out():
                    return self._writer.emit(Rarely(is_taken, self._body(step, side), ()))
        return self._writer.emit(If(flag, *(self._body(step, body) for body in step.bodies)))

    def _depend(self, reason: str) -> None:
        for facts in self._open:
            facts.dependence = facts.dependence or reason

    def _call_host(self, step: CallHost) -> None:
        site = self._sites[step.site]
        if site.call and site.call.native:
            *operands, result = map(self._scalar, step.storages)
            self._writer.emit(CallScalar(local := self.names.local(result.dtype), site.call.native, tuple(operands)))
            self._writer.add_checked(Store(result.buffer, 0, local))
            return self._depend(f"{at_line(site.location)} draws from a generator")
        record: list[Address | Size] = [step.site]
        for at, (storage, type, strides) in enumerate(zip(step.storages, step.types, step.strides)):
            record.append(Address(self._buffer(storage), 0, at >= step.operand_count))
            record += map(self._writer.size, (*type.shape, *strides))
        self._writer.emit(AskHost(tuple(record)))
        self._writer.scope.bound = {}
        self._open[-1].host_call = line = at_line(self._sites[step.site].location)
        self._depend(f"{line} returns to Python")

    def _launch(self, launch: Launch) -> None:
        kernel, location = launch.kernel, launch.location
        for call in (each for size in launch.fragile for each in self._ranges.unfit_calls(self._writer.size(size))):
            self._writer.exact(call)
        known: dict[Any, Any] = dict(zip(kernel.buffers, map(self._buffer, launch.storages)))
        known |= {name: self._writer.exact(self._writer.size(size)) for name, size in zip(kernel.sizes, launch.sizes)}
        known |= {buffer: self.names.buffer(buffer.dtype) for buffer, _ in kernel.scratch}
        spelling = self._writer.spelling(known)
        for buffer, count in kernel.scratch:
            self.counts[known[buffer]] = spelling(count)
            self._writer.emit(Reserve(known[buffer], self._writer.exact(spelling(count))))
        self._note_accesses(launch, location)
        for statement in unrolled(transform(kernel.body, spelling)):
            self._writer.add_checked(statement)
        if kernel.library_functions:
            self._depend(f"{at_line(location)} calls a library")

    def _note_accesses(self, launch: Launch, location: Location | None) -> None:
        spelling = self._writer.spelling()
        for buffer, storage, value in zip(launch.kernel.buffers, launch.storages, launch.values):
            shape, is_write = spelling(value.shape), buffer in launch.kernel.written
            for index in (index for each, index in launch.places if each is value):
                self._accesses.append(Access(self._buffers[storage], shape, spelling(index), is_write, location))

    # Checks

    def _checks(self, steps: Sequence[Check | Unwind]) -> None:
        """Each condition has a check, and before that maybe an unwinding. Two in a row may be those of an index."""
        pending = []
        for condition, run in itertools.groupby(steps, lambda step: step.condition):
            *_, last = own = list(run)
            if isinstance(last, Check) and is_overflow_check(self._sites[last.site].message):
                continue  # Here all arithmetic is checked as it is done.
            if not self._ranges.holds(condition := Condition(self._writer.size(condition.size), condition.relation)):
                pending.append((condition, own))
        while pending:
            if len(pending) > 1 and (found := _as_index(*pending[0], *pending[1])):
                self._writer.wrap(*found, [Rarely(fails(it), self._failing(own), ()) for it, own in pending[:2]])
                del pending[:2]
            else:
                condition, own = pending.pop(0)
                self._writer.emit(Rarely(fails(condition, self._writer.exact), self._failing(own), ()))

    def _failing(self, steps: Sequence[Check | Unwind]) -> Body:
        body: Body = ()
        with self._on_the_way_out():
            for step in steps:
                if isinstance(step, Check):
                    body += (Fail(step.site, tuple(map(self._writer.size, self._sites[step.site].reported))),)
                else:
                    body += self._body(step, step.bodies[0])
        return body

    @contextmanager
    def _on_the_way_out(self) -> Iterator[None]:
        """What a failing run reads does not tie iterations together. If it returns to Python, it must run alone."""
        outer, start, bound = self._open, len(self._accesses), self._writer.scope.bound
        self._open = [witness := LoopFacts(outer[-1].step)]
        yield
        for facts in outer:
            facts.ordered_failure = facts.ordered_failure or witness.host_call or witness.ordered_failure
        self._open, self._writer.scope.bound = outer, bound
        del self._accesses[start:]

    # Loops

    def _repeat(self, step: Repeat) -> None:
        (plan,), name, flag = step.bodies, self.names.fresh(), self._scalar(step.storages[0])
        limit = None if step.limit is None else self._writer.exact(self._writer.size(step.limit))
        counter = symbolic.symbol(name) if limit is None else symbolic.loop_variable(name, limit)
        self._writer.scope.sizes[step.counter] = counter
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
        self._writer.emit(*(loop if can_stop else (If(flag, loop, ()),)))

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
    if not is_pair or extent is None:
        return None
    is_like_a_length = all(
        by > 0 and all(it.extent is None for it in free(*atoms)) for atoms, by in symbolic.terms(extent) if atoms
    )
    return (
        (second.size - extent, extent)
        if symbolic.is_nonnegative(extent) or (free(extent) and is_like_a_length)
        else None
    )
