"""Compiles the plan into the program's entry point, so that one native call does a whole run."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial, reduce

from tensorweld.backends.cpu.runtime.abi import Argument, Context, Status, Times, report
from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.builder import BOOL, I8, I64, PTR, VOID, Module, Reg, Variable
from tensorweld.backends.llvm.evaluator import size_function
from tensorweld.ir.graph.signature import stride_symbols
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Sym, Symbol, Term
from tensorweld.plan.memory import touched_by
from tensorweld.plan.nests.ranges import may_overflow_by_itself
from tensorweld.plan.steps import (
    Allocate,
    CallHost,
    Check,
    Fork,
    Launch,
    Nest,
    Nested,
    Plan,
    ReadSize,
    Repeat,
    Step,
    Storage,
    Unwind,
)

ENTRY = "tensorweld_entry"
_LONG_SUM, _SUMS_REMEMBERED = 4, 8
Calls = Mapping[Launch, tuple[str, Sequence[int | None]]]


def generate_entry(
    module: Module,
    plan: Plan,
    calls: Calls,
    constants: Mapping[Storage, int],
) -> None:
    """`calls` gives each launch's function and, for each buffer, its position in the table of constants."""
    body = _Body(module, plan, calls, constants)
    body.bind_arguments()
    body.run(plan)
    body.return_results()
    body.fn.is_setup = not body.fn.has_loops
    block_count = body.block_count

    # The body leaves early on any failure, and this frees whatever it had allocated by then.
    fn = module.define(ENTRY, I64, [PTR, PTR, PTR, PTR], exported=True)
    context = fn.params[0]
    blocks = fn.stack(I64, block_count + 1)
    fn.fill(blocks, 0, fn.const(8 * block_count, I64))
    fn.call(body.fn.name, VOID, *fn.params, blocks)
    fn.set_word(blocks, block_count, fn.word(context, Context.WORKSPACE))
    with fn.loop(0, block_count + 1) as position:
        fn.call(fn.word(context, Context.RELEASE, PTR), VOID, fn.word(blocks, block_count - position, PTR))
    fn.ret(fn.word(context, Context.STATUS))


def _word_count(step: Step) -> int:
    """The length of the record that the step passes to what it calls."""
    if isinstance(step, CallHost):
        return 1 + sum(1 + 2 * type.rank for type in step.types)
    return len(step.storages) + len(step.sizes) if isinstance(step, Launch) else 1


class _Body:
    def __init__(self, module: Module, plan: Plan, calls: Calls, constants: Mapping[Storage, int]) -> None:
        self._calls = calls
        self._constant_numbers = constants
        self.fn = fn = module.define("run", VOID, [PTR] * 5)
        self.sizes: dict[Size, Reg] = {}
        self._plan = plan
        self._context, self._arguments, self._constants, self._results, self._blocks = fn.params
        self._addresses: dict[Storage, Reg] = {}
        self._block_numbers: dict[object, int] = {}
        self._overflow: Reg | None = None
        self._long_sums: deque[tuple[Sym, frozenset[Term]]] = deque(maxlen=_SUMS_REMEMBERED)
        self._has_written_arguments = False
        self._open_loops = 0
        self._words = fn.stack(I64, max(map(_word_count, plan.walk()), default=1))
        self._launch_numbers = {launch: number for number, launch in enumerate(plan.launches)}

    @property
    def block_count(self) -> int:
        return len(self._block_numbers)

    def _block(self, owner: object) -> Reg:
        """The word that holds this owner's block, for as long as the run has to release it."""
        return self._blocks.offset(self._block_numbers.setdefault(owner, self.block_count), I64)

    def _fail_if(self, condition: Reg, status: Status, site: int = 0, *values: Reg) -> None:
        with self.fn.when(condition, rarely=True):
            report(self._context, status, site, *values)
            self.fn.ret()

    # Sizes. All their arithmetic is checked, since a size that wrapped around would allocate too little.

    def _size(self, size: Size) -> Reg:
        if isinstance(size, int):
            if not -(2**63) <= size < 2**63:
                self._note_overflow(self.fn.const(True, BOOL))
            return self.fn.const(size, I64)
        if size not in self.sizes:
            assert not isinstance(size, Symbol), f"{size} is not defined yet"
            if isinstance(size, SizeFunction):
                self.sizes[size] = size_function(size, arguments := [self._size(each) for each in size.arguments])
                if may_overflow_by_itself(size):
                    self._note_overflow(arguments[0].eq(-(2**63)) & arguments[1].eq(-1))
            else:
                self.sizes[size] = self._sum(size)
        return self.sizes[size]

    def _sum(self, size: Sym) -> Reg:
        """A long sum goes on from an earlier one, as each offset in a concatenation does from the offset before."""
        terms, start = size.terms, []
        if len(terms) >= _LONG_SUM:
            wanted, known = frozenset(terms), (pair for pair in self._long_sums if pair[0] in self.sizes)
            earlier, held = max(
                (pair for pair in known if pair[1] < wanted), key=lambda pair: len(pair[1]), default=(0, ())
            )
            terms, start = tuple(term for term in terms if term not in held), [self._size(earlier)]
            self._long_sums.append((size, wanted))
        factors: list[Sequence[Size]] = [(*atoms, by) if by != 1 or not atoms else atoms for atoms, by in terms]
        products = (reduce(self._multiply, map(self._size, each)) for each in factors)
        return reduce(self._add, [*start, *products])

    def _note_overflow(self, overflow: Reg) -> None:
        self._overflow = overflow if self._overflow is None else self._overflow | overflow

    def _add(self, left: Reg, right: Reg) -> Reg:
        total, overflow = self.fn.with_overflow("sadd", left, right)
        self._note_overflow(overflow)
        return total

    def _multiply(self, left: Reg, right: Reg) -> Reg:
        product, overflow = self.fn.with_overflow("smul", left, right)
        self._note_overflow(overflow)
        return product

    def _stop_on_overflow(self, status: Status = Status.SIZE_OVERFLOW) -> None:
        if self._overflow is not None:
            self._fail_if(self._overflow, status)
        self._overflow = None

    def _fails(self, condition: Condition, on_overflow: Status = Status.SIZE_OVERFLOW) -> Reg:
        size = self._size(condition.size)
        self._stop_on_overflow(on_overflow)
        return size < 0 if condition.relation == ">=" else size.ne(0) if condition.relation == "==" else size.eq(0)

    # Steps

    def bind_arguments(self) -> None:
        fn, plan = self.fn, self._plan
        promised: list[tuple[Size, Reg]] = []
        for position, (param, layout) in enumerate(zip(plan.params, plan.signature.layouts)):
            record = self._arguments.offset(position * len(Argument), I64)
            self._addresses[param] = fn.word(record, Argument.DATA, PTR)
            for axis, size in enumerate(param.type.shape):
                actual = fn.word(fn.word(record, Argument.SHAPE, PTR), axis)
                if isinstance(size, Symbol) and size not in self.sizes:
                    self.sizes[size] = actual
                else:
                    promised.append((size, actual))
            for axis, stride in enumerate(stride_symbols(position, param.type.rank) if layout is None else ()):
                self.sizes[stride] = fn.word(fn.word(record, Argument.STRIDES, PTR), axis) // param.type.dtype.itemsize
        for scalar in plan.scalars:
            self.sizes[scalar.symbol] = fn.load(I64, self._addresses[scalar.storage])
        refused = [self._size(size).ne(actual) for size, actual in promised]
        self._stop_on_overflow(Status.GUARD_FAILED)  # Another trace may do without this arithmetic.
        if refused:
            self._fail_if(reduce(operator.or_, refused), Status.GUARD_FAILED)
        for guard in (*plan.guards, *plan.hints.assumptions):
            self._fail_if(self._fails(guard, Status.GUARD_FAILED), Status.GUARD_FAILED)

    def run(self, plan: Plan) -> None:
        for step in plan.steps:
            if plan is self._plan and any(storage.param is not None for storage in touched_by(step)[1]):
                self._has_written_arguments = True
            match step:
                case ReadSize(symbol, storage):
                    self.sizes[symbol] = self.fn.load(I64, self._where(storage))
                case Check():
                    self.check(step)
                case Allocate():
                    self.allocate(step)
                case Launch():
                    self.launch(step, *self._calls[step])
                case CallHost():
                    self._call_host(step)
                case Unwind():
                    with self.fn.when(self._fails(step.condition), rarely=True):
                        self._run_body(step, step.bodies[0], {}, ())
                case Fork():
                    self._fork(step)
                case Repeat():
                    self._repeat(step)

    def _where(self, storage: Storage) -> Reg:
        return self.address(storage, self._constant_numbers.get(storage))

    def check(self, check: Check) -> None:
        values = map(self._size, self._plan.sites[check.site].reported)
        self._fail_if(self._fails(check.condition), Status.CHECK_FAILED, check.site, *values)

    def allocate(self, step: Allocate) -> None:
        for storage in step.separate:
            self._addresses[storage] = self._new_block(storage, self._size(storage.type.byte_count))
        if step.slots:
            ends = [self.fn.const(0, I64)]
            for slot in step.slots:
                ends.append(
                    self._add(self._add(ends[-1], self._size(slot.byte_count)), self._size(CACHE_LINE - 1))
                    & -CACHE_LINE
                )
            arena = self._new_block(step, ends[-1])
            for slot, start in zip(step.slots, ends):
                self._addresses |= dict.fromkeys(slot.tenants, arena.offset(start, I8))

    def _new_block(self, owner: object, byte_count: Reg) -> Reg:
        fn = self.fn
        self._stop_on_overflow()
        is_brief = fn.const(isinstance(owner, Allocate), I64)
        block = fn.call(fn.word(self._context, Context.ALLOCATE, PTR), PTR, byte_count, is_brief)
        self._fail_if(block.eq(0), Status.OUT_OF_MEMORY, 0, byte_count)
        fn.store(block, self._block(owner))
        return block

    def address(self, storage: Storage, constant: int | None) -> Reg:
        return self._addresses[storage] if constant is None else self.fn.word(self._constants, constant, PTR)

    def launch(self, launch: Launch, function: str, constants: Sequence[int | None]) -> None:
        fn = self.fn
        words = [*map(self.address, launch.storages, constants), *map(self._size, launch.sizes)]
        for size in launch.fragile:
            self._size(size)
        self._stop_on_overflow()
        for position, word in enumerate(words):
            fn.set_word(self._words, position, word)
        self._checkpoint(launch)
        fn.call(function, VOID, self._context, self._words)
        if isinstance(launch, Nest):  # One that fails has not written its results.
            self._checkpoint()

    def _call_host(self, step: CallHost) -> None:
        fn, context = self.fn, self._context
        words = [fn.const(step.site, I64)]
        for storage, type, strides in zip(step.storages, step.types, step.strides):
            words += [self._where(storage), *map(self._size, (*type.shape, *strides))]
        self._stop_on_overflow()
        self._checkpoint()  # An earlier kernel may have failed.
        for position, word in enumerate(words):
            fn.set_word(self._words, position, word)
        function, host = (fn.word(context, word, PTR) for word in (Context.CALL_HOST, Context.HOST))
        self._fail_if(fn.call(function, I64, host, self._words, fn.const(len(words), I64)).ne(0), Status.INTERRUPTED)

    def _checkpoint(self, upcoming: Launch | None = None) -> None:
        fn, number = self.fn, len(self._launch_numbers) if upcoming is None else self._launch_numbers[upcoming]
        # An interrupt must not leave some donated arrays updated and others not, unless the run might never end.
        polls = fn.const(self._open_loops > 0 or not self._has_written_arguments, BOOL)
        with fn.when(fn.call(_checkpoint(fn.module), BOOL, self._context, fn.const(number, I64), polls), rarely=True):
            fn.ret()

    # Branches and loops

    def _is_true(self, step: Nested) -> Reg:
        self._checkpoint()  # The kernel that was to write the flag may have failed.
        return self.fn.load(I8, self._where(step.storages[0])).ne(0)

    def _hand_over(self, source: Storage, target: Storage) -> None:
        fn = self.fn
        self._release(target)
        fn.store(fn.load(PTR, self._block(source)), self._block(target))
        fn.store(fn.const(0, PTR), self._block(source))

    def _release(self, owner: object) -> None:
        fn = self.fn
        fn.call(fn.word(self._context, Context.RELEASE, PTR), VOID, fn.load(PTR, self._block(owner)))
        fn.store(fn.const(0, PTR), self._block(owner))

    def _run_body(self, step: Nested, body: Plan, known: Mapping[Size, Reg], defined: Sequence[Variable]) -> None:
        outer, self.sizes = self.sizes, {**self.sizes, **known}
        self._addresses.update(zip(body.params, map(self._where, step.storages)))
        for position, storage in step.adopted.items() if isinstance(step, Repeat) else ():
            self._addresses[body.params[position]] = self.fn.load(PTR, self._block(storage))
        self.run(body)
        for variable, (position, axis, _) in zip(defined, step.defines):
            variable.set(self._size(body.results[position][1].shape[axis]))
        self._stop_on_overflow()
        for position, storage in step.adopted.items():
            self._hand_over(body.results[position][0], storage)
        for owner in body.owners:
            self._release(owner)
        self.sizes = outer

    def _adopt(self, step: Nested, defined: Sequence[Variable]) -> None:
        self.sizes |= {symbol: variable.get() for variable, (_, _, symbol) in zip(defined, step.defines)}
        self._addresses |= {storage: self.fn.load(PTR, self._block(storage)) for storage in step.adopted.values()}

    def _fork(self, step: Fork) -> None:
        defined = [Variable(self.fn.const(0, I64)) for _ in step.defines]
        self._stop_on_overflow()
        self.fn.either(self._is_true(step), *(partial(self._run_body, step, body, {}, defined) for body in step.bodies))
        self._adopt(step, defined)

    def _repeat(self, step: Repeat) -> None:
        fn = self.fn
        defined, counter = [Variable(self._size(each)) for each in step.first_sizes], Variable(fn.const(0, I64))
        limit = self._size(2**63 - 1 if step.limit is None else step.limit)
        self._stop_on_overflow()
        for position, storage in step.adopted.items():
            self._hand_over(step.storages[position], storage)
        self._open_loops += 1
        with fn.repeat(lambda: self._is_true(step) & (counter.get() < limit)):
            known: dict[Size, Reg] = {symbol: each.get() for each, (_, _, symbol) in zip(defined, step.defines)}
            self._run_body(step, step.bodies[0], known | {step.counter: counter.get()}, defined)
            counter.set(counter.get() + 1)
        self._open_loops -= 1
        self._adopt(step, defined)

    def return_results(self) -> None:
        fn = self.fn
        words = [
            each
            for storage, type in self._plan.results
            for each in (self._addresses[storage], *map(self._size, type.shape))
        ]
        self._stop_on_overflow()
        self._checkpoint()
        for position, word in enumerate(words):
            fn.set_word(self._results, position, word)
        for storage, _ in self._plan.results:
            if storage.is_result:
                fn.store(fn.const(0, PTR), self._block(storage))
        fn.ret()


def _checkpoint(module: Module) -> str:
    """Notes the time if asked to, lets the host interrupt, and says whether the run must stop."""
    if "checkpoint" not in module.functions:
        fn = module.define("checkpoint", BOOL, [PTR, I64, BOOL])
        context, number, polls = fn.params
        with fn.when((times := fn.word(context, Context.TIMES, PTR)).ne(0), rarely=True):
            now, running = fn.call(fn.word(context, Context.CLOCK, PTR), I64), fn.word(times, Times.RUNNING)
            total = running + Times.TOTALS
            fn.set_word(times, total, fn.word(times, total) + (now - fn.word(times, Times.SINCE)))
            fn.set_word(times, Times.SINCE, now)
            fn.set_word(times, Times.RUNNING, number)
        fn.set_word(context, Context.COUNTDOWN, countdown := fn.word(context, Context.COUNTDOWN) - 1)
        with fn.when(polls & (countdown < 0), rarely=True):
            fn.call(fn.word(context, Context.POLL, PTR), VOID, context)
        fn.ret(fn.word(context, Context.STATUS).ne(Status.OK))
    return "checkpoint"
