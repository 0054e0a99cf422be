"""Compiles the plan into the program's entry point, so that one native call does a whole run."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import reduce

from tensorweld.backends.cpu.abi import Argument, Context, Status, report
from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.builder import BOOL, I8, I64, PTR, VOID, Module, Reg
from tensorweld.backends.llvm.evaluator import size_function
from tensorweld.ir.conditions import Condition
from tensorweld.ir.signature import stride_symbols
from tensorweld.ir.symbolic import Call, Size, Symbol
from tensorweld.kernels.plan import Allocate, Check, Launch, Plan, ReadSize, Storage, reported_symbols

ENTRY = "tensorweld_entry"


def generate_entry(
    module: Module,
    plan: Plan,
    calls: Mapping[Launch, tuple[str, Sequence[int | None]]],
    constants: Mapping[Storage, int],
) -> None:
    """`calls` gives each launch's function and, for each buffer, its position in the table of constants."""
    owned = [step for step in plan.steps if isinstance(step, Allocate)]
    block_count = sum(bool(step.slots) + len(step.separate) for step in owned)
    body = _Body(module, plan)
    body.bind_arguments()
    for step in plan.steps:
        match step:
            case ReadSize(symbol, storage):
                body.sizes[symbol] = body.fn.load(I64, body.address(storage, constants.get(storage)))
            case Check():
                body.check(step)
            case Allocate():
                body.allocate(step)
            case Launch():
                body.launch(step, *calls[step])
    body.return_results()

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


class _Body:
    def __init__(self, module: Module, plan: Plan) -> None:
        self.fn = fn = module.define("run", VOID, [PTR] * 5)
        self.sizes: dict[Size, Reg] = {}
        self._plan = plan
        self._context, self._arguments, self._constants, self._results, self._blocks = fn.params
        self._addresses: dict[Storage, Reg] = {}
        self._block_numbers: dict[object, int] = {}
        self._overflow: Reg | None = None
        self._words = fn.stack(I64, max((len(each.storages) + len(each.sizes) for each in plan.launches), default=1))
        self._launch_count = 0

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
            if isinstance(size, Call):
                self.sizes[size] = size_function(size, [self._size(each) for each in size.arguments])
            else:
                terms = (reduce(self._multiply, map(self._size, atoms), self._size(by)) for atoms, by in size.terms)
                self.sizes[size] = reduce(self._add, terms)
        return self.sizes[size]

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

    def _stop_on_overflow(self) -> None:
        if self._overflow is not None:
            self._fail_if(self._overflow, Status.SIZE_OVERFLOW)
        self._overflow = None

    def _fails(self, condition: Condition) -> Reg:
        size = self._size(condition.size)
        self._stop_on_overflow()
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
            for axis, stride in enumerate(stride_symbols(position, param.type) if layout is None else ()):
                self.sizes[stride] = fn.word(fn.word(record, Argument.STRIDES, PTR), axis) // param.type.dtype.itemsize
        for scalar in plan.scalars:
            self.sizes[scalar.symbol] = fn.load(I64, self._addresses[scalar.storage])
        refused = [self._size(size).ne(actual) for size, actual in promised]
        if refused:
            self._fail_if(reduce(operator.or_, refused), Status.GUARD_FAILED)
        for guard in (*plan.guards, *plan.hints.assumptions):
            self._fail_if(self._fails(guard), Status.GUARD_FAILED)

    def check(self, check: Check) -> None:
        values = map(self._size, reported_symbols(self._plan.sites[check.site]))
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
        block = fn.call(fn.word(self._context, Context.ALLOCATE, PTR), PTR, byte_count)
        self._fail_if(block.eq(0), Status.OUT_OF_MEMORY, 0, byte_count)
        fn.set_word(self._blocks, self._block_numbers.setdefault(owner, len(self._block_numbers)), block)
        return block

    def address(self, storage: Storage, constant: int | None) -> Reg:
        return self._addresses[storage] if constant is None else self.fn.word(self._constants, constant, PTR)

    def launch(self, launch: Launch, function: str, constants: Sequence[int | None]) -> None:
        fn = self.fn
        words = [*map(self.address, launch.storages, constants), *map(self._size, launch.sizes)]
        self._stop_on_overflow()
        for position, word in enumerate(words):
            fn.set_word(self._words, position, word)
        self._between_launches()
        fn.call(function, VOID, self._context, self._words)

    def _between_launches(self) -> None:
        fn = self.fn
        with fn.when(
            fn.call(_checkpoint(fn.module), BOOL, self._context, fn.const(self._launch_count, I64)),
            rarely=True,
        ):
            fn.ret()
        self._launch_count += 1

    def return_results(self) -> None:
        fn = self.fn
        words = [
            each
            for storage, type in self._plan.results
            for each in (self._addresses[storage], *map(self._size, type.shape))
        ]
        self._stop_on_overflow()
        self._between_launches()
        for position, word in enumerate(words):
            fn.set_word(self._results, position, word)
        for storage, _ in self._plan.results:
            if storage.is_result:
                fn.set_word(self._blocks, self._block_numbers[storage], 0)
        fn.ret()


def _checkpoint(module: Module) -> str:
    """Notes the time if asked to, and says whether the run must stop."""
    if "checkpoint" not in module.functions:
        fn = module.define("checkpoint", BOOL, [PTR, I64])
        context, number = fn.params
        with fn.when((times := fn.word(context, Context.TIMES, PTR)).ne(0), rarely=True):
            fn.set_word(times, number, fn.call(fn.word(context, Context.CLOCK, PTR), I64))
        with fn.when(fn.atomic_load(fn.word(context, Context.CANCEL, PTR)).ne(0), rarely=True):
            report(context, Status.CANCELLED)
        fn.ret(fn.word(context, Context.STATUS).ne(Status.OK))
    return "checkpoint"
