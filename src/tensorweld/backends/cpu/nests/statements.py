"""A nest's statements, for one iteration at a time or for one in each lane of a vector."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL
from tensorweld.backends.cpu.nests import threads
from tensorweld.backends.cpu.nests.frames import Frame, isolated, may_take_long, poll_host
from tensorweld.backends.cpu.runtime.abi import Context, Status, report
from tensorweld.backends.llvm.builder import BOOL, I64, PTR, Reg, Variable
from tensorweld.backends.llvm.evaluator import Lanes
from tensorweld.backends.llvm.exact_sizes import with_overflow
from tensorweld.backends.llvm.scalar_functions import register_type
from tensorweld.ir.kernel.loops import Address, Assign, Body, If, Loop, Statement, accesses, defined_in, extent
from tensorweld.ir.kernel.nests import (
    AskHost,
    Bind,
    BindExactly,
    CallScalar,
    Fail,
    Heed,
    Iterate,
    Rarely,
    Reserve,
    walk,
)
from tensorweld.ir.kernel.scalar import Local
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.plan.counting import code_size

_LONGEST_STRETCH = 1 << 16  # Of a loop that has nothing else around it to poll.
_LONGEST_WAIT = 1 << 22  # A lane that never leaves its loop must not hide the error of an earlier one.
_MOST_WASTED_WORK = 4  # Computing both sides of so small a branch costs less than to guess wrong now and then.
_VECTORS_IN_FLIGHT = 2  # The second hides the latency of the first.


def generate_nest(scope: Scope, body: Body) -> None:
    scope.fn.module.has_scalar_loops = True
    isolated(scope, body, lambda inner, frame: _Writer(frame).run(inner, body), poll_host)


def _has_loops(body: Body) -> bool:
    return any(isinstance(each, Iterate | Loop) for each in walk(body))


def _is_free(side: Body) -> bool:
    """Whether no harm is done by computing it in vain."""
    return all(isinstance(each, Assign | Bind) for each in side) and not accesses(side)


@dataclass(frozen=True)
class _Writer:
    """In a vector, `give_up` leaves its iterations to scalar code, and `masks` has each local's at its declaration."""

    frame: Frame
    is_in_a_loop: bool = False
    give_up: Callable[[], None] | None = None
    masks: dict[Local, Reg | None] = field(default_factory=dict)
    before_checks: frozenset[Symbol] = frozenset()

    def run(self, scope: Scope, body: Body) -> None:
        for statement in body:
            self._statement(scope, statement)

    def _statement(self, scope: Scope, statement: Statement) -> None:
        fn, context = scope.fn, scope.values[CONTEXT]
        match statement:
            case Assign(local, value):
                self._assign(scope, local, scope.value(value))
            case Bind(symbol, value):
                scope.values[symbol] = scope.value(value)
            case BindExactly(symbol, size):
                scope.values[symbol] = _exactly(scope, size)
            case Reserve(buffer, count):
                scope.values[buffer] = self.frame.reserve(scope, buffer, count)
            case Fail(site, values):
                report(context, Status.CHECK_FAILED, site, *map(scope.first_index, values))
                fn.ret()
            case Heed():
                _heed(scope)
            case CallScalar(local, function, arguments):
                fn.module.libraries[name := f"library_{function.name}"] = function
                scope.assign(local, fn.call(name, register_type(local.dtype), *map(scope.value, arguments)))
            case AskHost():
                _ask_host(scope, statement)
            case Rarely(condition) if self.give_up:
                with fn.when(_among_lanes(scope, scope.value(condition)).any(), rarely=True):
                    self.give_up()
            case If():
                self._branch(scope, statement)
            case Iterate():
                self._iterate(scope, statement)
            case _:
                SERIAL.run(scope, (statement,))
                if isinstance(statement, Loop):
                    self.frame.spend(_bounded_work(scope, statement))

    def _assign(self, scope: Scope, local: Local, value: Reg) -> None:
        mask = scope.lanes.mask if scope.lanes else None
        if local not in scope.locals:
            self.masks[local] = mask
        elif mask is not None and self.masks[local] is not mask:
            value = scope.fn.select(mask, value, scope.value(local))
        scope.assign(local, value)

    def _branch(self, scope: Scope, branch: If) -> None:
        fn, condition = scope.fn, scope.value(branch.condition)
        if isinstance(branch, Rarely):
            with fn.when(condition, rarely=True):
                self.run(scope.child(), branch.body)
        elif scope.lanes is None or not scope.moves(branch.condition):
            sides = branch.body, branch.otherwise
            is_a_choice = all(map(_is_free, sides)) and code_size(sides) <= _MOST_WASTED_WORK
            runs = (partial(self.run, scope.child(), side) for side in sides)
            fn.either(condition.lane(0), *runs, is_predictable=not is_a_choice)
        else:
            for side, is_taken in ((branch.body, condition), (branch.otherwise, ~condition)):
                mask = _among_lanes(scope, is_taken.splat(scope.lanes.count))
                with fn.only_if(None if _is_free(side) else mask.any()):
                    self.run(scope.child(lanes=replace(scope.lanes, mask=mask)), side)
                scope.forget(defined_in(side))
        scope.forget(defined_in(branch))

    # Loops

    def _iterate(self, scope: Scope, loop: Iterate) -> None:
        scope.forget(defined_in(loop))
        if loop.work is not None and scope.lanes is None:
            unit = _lane_count(scope, loop) if loop.moving else 1
            threads.share(scope, loop, unit, lambda inner, frame, *ends: _Writer(frame)._stretch(inner, loop, *ends))
            _heed(scope)
        elif loop.go is not None or loop.symbol.extent is None or scope.moves(loop.symbol.extent):
            self._as_long_as(scope, loop)
        else:
            self._stretch(scope, loop, scope.first_index(0), scope.first_index(extent(loop.symbol)))
        scope.forget(defined_in(loop))

    def _stretch(self, scope: Scope, loop: Iterate, start: Reg, stop: Reg) -> None:
        """Some iterations of a loop that is only counted."""
        fn, has_loops = scope.fn, _has_loops(loop.body)
        if has_loops or (self.is_in_a_loop and not may_take_long(loop)):
            return self._without_pause(scope, loop, start, stop)
        first = Variable(start)
        with fn.repeat(lambda: first.get() < stop):
            end = (begin := first.get()) + fn.min(stop - begin, _LONGEST_STRETCH)
            self._without_pause(scope.child(), loop, begin, end)
            self.frame.poll_if_due()
            first.set(end)

    def _without_pause(self, scope: Scope, loop: Iterate, start: Reg, stop: Reg) -> None:
        fn, has_loops, inner, rest = scope.fn, _has_loops(loop.body), replace(self, is_in_a_loop=True), start
        if loop.moving and scope.lanes is None:
            rest = inner._in_vectors(scope, loop, start, stop)
        with fn.loop(rest, stop) as position:
            inner._iteration(scope.child({loop.symbol: position}), loop, polls=has_loops)
        if not has_loops:
            self.frame.spend(fn.max(stop - start, 0))

    def _iteration(self, scope: Scope, loop: Iterate, *, polls: bool) -> None:
        self.run(scope, loop.body)
        if polls:
            self.frame.spend(1)
            self.frame.poll_if_due()

    def _in_vectors(self, scope: Scope, loop: Iterate, start: Reg, stop: Reg) -> Reg:
        """Gives the first iteration that it has not run. Each lane has totals of its own, which count once it ends."""
        fn, count, done = scope.fn, _lane_count(scope, loop), Variable(start)
        lanes, locals = Lanes(loop.symbol, count, frozenset(loop.moving)), threads.totals_of(loop)
        totals = {each: Variable(fn.const(0, register_type(each.dtype).vector(count))) for each in locals}
        with fn.escapable() as give_up, fn.loop(start, fn.max(stop, start) - (count - 1), count) as position:
            inner = scope.child({loop.symbol: position}, lanes)
            inner.locals |= {local: Variable(each.get()) for local, each in totals.items()}
            writer = replace(self, give_up=give_up, masks=dict.fromkeys(totals), before_checks=_before_checks(loop))
            writer._iteration(inner, loop, polls=_has_loops(loop.body))
            for local, each in totals.items():
                each.set(inner.value(local))
            done.set(position + count)
        for local, each in totals.items():
            whole = fn.call(f"llvm.vector.reduce.add.{each.type.suffix}", each.type.element, each.get())
            scope.assign(local, scope.value(local) + whole)
            scope.forget([local])
        return done.get()

    def _as_long_as(self, scope: Scope, loop: Iterate) -> None:
        """In a vector it goes on until the last lane has left."""
        fn, lanes, limit = scope.fn, scope.lanes, loop.symbol.extent
        counter, parts = Variable(fn.const(0, I64)), [each for each in (loop.go, limit) if each is not None]
        is_masked = lanes is not None and any(map(scope.moves, parts))
        inside = (
            Variable(_among_lanes(scope, fn.const(True, BOOL.vector(lanes.count)))) if lanes and is_masked else None
        )
        end = None if limit is None else scope.index(limit)

        def goes_on() -> Reg:
            flag = fn.const(True, BOOL) if loop.go is None else scope.child().value(loop.go)
            flag = flag if end is None else flag & (counter.get() < end)
            if inside is not None:
                inside.set(flag := flag & inside.get())
            return flag.any()

        polls = may_take_long(loop) or _has_loops(loop.body) or not self.is_in_a_loop
        with fn.repeat(goes_on):
            own = replace(lanes, mask=inside.get()) if lanes and inside else None
            inner = scope.child({loop.symbol: (position := counter.get())}, own)
            replace(self, is_in_a_loop=True)._iteration(inner, loop, polls=polls)
            counter.set(position + 1)
            if self.give_up and loop.symbol in self.before_checks and may_take_long(loop):
                with fn.when(position > _LONGEST_WAIT, rarely=True):
                    self.give_up()
        if not polls:
            self.frame.spend(counter.get())


def _before_checks(loop: Iterate) -> frozenset[Symbol]:
    """The counters of the loops inside it that a check may follow. Nothing has been stored when they end."""
    statements = list(walk(loop.body))
    last = max((at for at, each in enumerate(statements) if isinstance(each, Rarely)), default=0)
    loops = tuple(each for each in statements[:last] if isinstance(each, Iterate))
    return frozenset(each.symbol for each in walk(loops) if isinstance(each, Iterate))


def _lane_count(scope: Scope, loop: Iterate) -> int:
    is_wide = any(
        isinstance(each, Local) and each.dtype.kind == "f" and each.dtype.itemsize == 8 for each in loop.moving
    )
    is_wide |= any(
        each.buffer.dtype.itemsize == 8 and loop.symbol in getattr(each.offset, "free", ()) for each in accesses(loop)
    )
    return _VECTORS_IN_FLIGHT * scope.target.vector_bits // (64 if is_wide else 32)


def _among_lanes(scope: Scope, flag: Reg) -> Reg:
    return flag if scope.lanes is None or scope.lanes.mask is None else flag & scope.lanes.mask


def _bounded_work(scope: Scope, loop: Loop) -> Reg:
    """Only its own extents are sure to have values out here."""
    return reduce(Reg.__mul__, (scope.first_index(extent(axis)) for axis in loop.axes), scope.first_index(1))


def _heed(scope: Scope) -> None:
    with scope.fn.when(scope.fn.word(scope.values[CONTEXT], Context.STATUS).ne(Status.OK), rarely=True):
        scope.fn.ret()


def _exactly(scope: Scope, size: Size) -> Reg:
    result, has_overflowed = with_overflow(scope, size)
    with scope.fn.when(_among_lanes(scope, has_overflowed).any(), rarely=True):
        report(scope.values[CONTEXT], Status.SIZE_OVERFLOW)
        scope.fn.ret()
    return result


def _ask_host(scope: Scope, call: AskHost) -> None:
    fn, context = scope.fn, scope.values[CONTEXT]
    record = scope.fn.stack(I64, len(call.record))
    for position, word in enumerate(call.record):
        fn.set_word(record, position, scope.argument(word) if isinstance(word, Address) else scope.first_index(word))
    function, host = (fn.word(context, word, PTR) for word in (Context.CALL_HOST, Context.HOST))
    with fn.when(fn.call(function, I64, host, record, fn.const(len(call.record), I64)).ne(0), rarely=True):
        report(context, Status.INTERRUPTED)
        fn.ret()
    scope.forget(defined_in(call))
