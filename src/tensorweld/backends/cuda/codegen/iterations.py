"""A nest's statements, for a thread that runs them alone and stops at its first error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tensorweld.backends.cuda.codegen import intrinsics
from tensorweld.backends.cuda.codegen.scope import ERRORS, Scope
from tensorweld.backends.cuda.codegen.statements import Generator
from tensorweld.backends.cuda.codegen.team import Team
from tensorweld.backends.cuda.failures import HIGHEST_RANK, OVERFLOW, PIECE_BITS, PIECES_IN_A_WORD, Record
from tensorweld.backends.cuda.operations import Schedule
from tensorweld.backends.llvm.builder import BOOL, I64, Reg, Variable
from tensorweld.backends.llvm.exact_sizes import with_overflow
from tensorweld.ir.kernel.loops import Address, Body, If, defined_in
from tensorweld.ir.kernel.nests import AskHost, Bind, BindExactly, Fail, Heed, Iterate, Rarely
from tensorweld.ir.shapes.symbolic import Size

_BEFORE_FIRST_POLL, _BETWEEN_POLLS = 1 << 10, 1 << 18  # Iterations. Each poll crosses the bus.


def run_nest(scope: Scope, schedule: Schedule, row: Reg) -> None:
    fn, record = scope.fn, scope.values[ERRORS]
    rank = fn.max(fn.const(HIGHEST_RANK, I64) - row, 1)
    with fn.escapable() as succeed:
        with fn.escapable() as stop:
            writer = _Writer(scope, schedule, rank, stop)
            scope.on_bad_index = lambda *report: writer.fail([report])
            writer.run(scope, schedule.stage.loop.body)
            writer.poll_if_due()
            succeed()
        with fn.when(_first_failed(record) > rank):  # Which spares the bus when many fail.
            fn.ret()
        for number, word in enumerate(writer.reported):
            with fn.loop(0, PIECES_IN_A_WORD) as part:
                piece = word.get() >> part * PIECE_BITS & (1 << PIECE_BITS) - 1
                place = record.offset(part + (Record.PIECES + number * PIECES_IN_A_WORD), I64)
                with fn.when(intrinsics.atomic("max", place, rank << PIECE_BITS | piece) >> PIECE_BITS > rank):
                    fn.ret()
        fn.ret()


class _Writer:
    def __init__(self, scope: Scope, schedule: Schedule, rank: Reg, stop: Callable[[], None]) -> None:
        self._fn, self._record, self._rank, self._stop = scope.fn, scope.values[ERRORS], rank, stop
        self._schedule = replace(schedule, is_huge=True)  # The lengths of its loops are not known at the launch.
        self._budget = scope.fn.function_variable(_BEFORE_FIRST_POLL, I64)
        self.reported: list[Variable] = []

    def fail(self, reports: Sequence[Sequence[Reg]]) -> None:
        count = partial(self._fn.const, type=I64)
        words = [count(len(reports)), *(word for each in reports for word in (count(len(each)), *each))]
        self.reported += (self._fn.function_variable(0, I64) for _ in words[len(self.reported) :])
        for variable, word in zip(self.reported, words):
            variable.set(word)
        self._stop()

    def run(self, scope: Scope, body: Body) -> None:
        fn, calls = self._fn, []
        for statement in body:
            match statement:
                case Bind(symbol, value):
                    scope.values[symbol] = scope.value(value)
                case BindExactly(symbol, size):
                    scope.values[symbol], has_overflowed = with_overflow(scope, size)
                    with fn.when(has_overflowed, rarely=True):
                        self.fail([[fn.const(OVERFLOW, I64)]])
                case AskHost(record):
                    calls.append([_word(scope, each) for each in record])
                case Fail(site, values):
                    self.fail([*calls, [*map(scope.first_index, (site, *values))]])
                case Heed():
                    pass  # A bad index has stopped the thread already.
                case Rarely(condition, inner):
                    with fn.when(scope.value(condition), rarely=True):
                        self.run(scope.child(), inner)
                case If(condition, inner, otherwise):
                    sides = (partial(self.run, scope.child(), side) for side in (inner, otherwise))
                    fn.either(scope.value(condition), *sides)
                case Iterate():
                    self._iterate(scope, statement)
                case _:
                    Generator(self._schedule, Team.alone(fn)).run(scope, (statement,))
            if isinstance(statement, If | Iterate):
                scope.forget(defined_in(statement))

    def _iterate(self, scope: Scope, loop: Iterate) -> None:
        fn, limit, counter = self._fn, loop.symbol.extent, Variable(self._fn.const(0, I64))
        scope.forget(defined_in(loop))
        end = None if limit is None else scope.first_index(limit)

        def goes_on() -> Reg:
            flag = fn.const(True, BOOL) if loop.go is None else scope.child().value(loop.go)
            return flag if end is None else flag & (counter.get() < end)

        with fn.repeat(goes_on):
            self.run(scope.child({loop.symbol: (position := counter.get())}), loop.body)
            counter.set(position + 1)
            self.poll_if_due()

    def poll_if_due(self) -> None:
        """The thread ends if the host says so, or if an earlier iteration has failed."""
        fn = self._fn
        self._budget.set(left := self._budget.get() - 1)
        with fn.when(left < 0, rarely=True):
            self._budget.set(_BETWEEN_POLLS)
            is_stopped = intrinsics.fresh_word(self._record, Record.STOP).ne(0)
            with fn.when(is_stopped | (_first_failed(self._record) > self._rank)):
                fn.ret()


def _first_failed(record: Reg) -> Reg:
    """The rank of the earliest iteration that has failed so far, or 0."""
    return intrinsics.fresh_word(record, Record.PIECES) >> PIECE_BITS


def _word(scope: Scope, item: Address | Size) -> Reg:
    return scope.address(item.buffer, item.offset).to(I64) if isinstance(item, Address) else scope.first_index(item)
