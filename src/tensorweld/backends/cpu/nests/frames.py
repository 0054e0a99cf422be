"""What one thread has while it runs a part of a nest: temporary memory, and a budget of work between polls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.runtime.abi import Context, Status, report
from tensorweld.backends.llvm.builder import I64, PTR, VOID, Reg, Variable
from tensorweld.backends.llvm.scalar_functions import memory_type
from tensorweld.ir.kernel.loops import If, accesses, mentioned_in
from tensorweld.ir.kernel.nests import Fail, Iterate, Rarely, Reserve, walk
from tensorweld.ir.kernel.scalar import Buffer, Local
from tensorweld.ir.shapes.symbolic import Size, interval, stride

_BUDGET = 1 << 18  # In iterations.
_MOST_STACK_BYTES = 1024
_MOST_BYTES = 2**60
_BLOCKS = "blocks"

Poll = Callable[[Scope], Reg]  # Says whether to stop.


def poll_host(scope: Scope, context: Reg | None = None) -> Reg:
    fn, context = scope.fn, scope.values[CONTEXT] if context is None else context
    fn.call(fn.word(context, Context.POLL, PTR), VOID, context)
    return fn.word(context, Context.STATUS).ne(Status.OK)


def may_take_long(loop: Iterate) -> bool:
    """A loop that goes along an array in each of its iterations soon comes to the end of memory."""
    if (limit := loop.symbol.extent) is None or interval(limit)[1] <= _BUDGET:
        return limit is None
    always = (each.condition if isinstance(each, If) else each for each in loop.body if not isinstance(each, Iterate))
    index_checks = tuple(it for each in loop.body if isinstance(each, Rarely) for it in each.body if type(it) is Rarely)
    positions = [each.offset for each in accesses(tuple(always))]
    positions += (value for each in walk(index_checks) if isinstance(each, Fail) for value in each.values)
    return all(stride(each, loop.symbol) in (0, None) for each in positions)


def _is_on_stack(buffer: Buffer, count: Size) -> bool:
    return isinstance(count, int) and 0 <= count * buffer.dtype.itemsize <= _MOST_STACK_BYTES


class Frame:
    """A buffer that is too large for the stack has two words among the blocks: its address and its capacity."""

    def __init__(self, scope: Scope, numbers: dict[Buffer, int], poll: Poll) -> None:
        self._scope, self._numbers, self._poll = scope, numbers, poll
        self._budget = Variable(scope.fn.const(_BUDGET, I64))

    def spend(self, iterations: Reg | int) -> None:
        self._budget.set(self._budget.get() - iterations)

    def poll_if_due(self) -> None:
        fn = self._scope.fn
        with fn.when(self._budget.get() < 0, rarely=True):
            self._budget.set(_BUDGET)
            with fn.when(self._poll(self._scope)):
                fn.ret()

    def reserve(self, scope: Scope, buffer: Buffer, count: Size) -> Reg:
        """The block of the iteration before serves again, if it is large enough."""
        fn, context = scope.fn, scope.values[CONTEXT]
        if isinstance(count, int) and _is_on_stack(buffer, count):
            return fn.stack(memory_type(buffer.dtype), max(count, 1))
        block, wanted = (
            scope.values[_BLOCKS].offset(2 * self._numbers[buffer], I64),
            fn.max(scope.first_index(count), 1),
        )
        with fn.when(wanted > fn.word(block, 1), rarely=True):
            capacity = fn.min(fn.max(wanted, 2 * fn.word(block, 1)), _MOST_BYTES // buffer.dtype.itemsize)
            fn.call(fn.word(context, Context.RELEASE, PTR), VOID, fn.word(block, 0, PTR))
            byte_count = capacity * buffer.dtype.itemsize
            memory = fn.call(fn.word(context, Context.ALLOCATE, PTR), PTR, byte_count, fn.const(1, I64))
            fn.set_word(block, 0, memory)
            fn.set_word(block, 1, capacity)
            with fn.when(memory.eq(0)):
                report(context, Status.OUT_OF_MEMORY, 0, byte_count)
                fn.ret()
        return fn.word(block, 0, PTR)


def narrowed(scope: Scope, statements: Any) -> Scope:
    """With only what the statements use, and what has a name of its own."""
    used = mentioned_in(statements)
    inner = Scope(
        scope.fn,
        scope.target,
        {key: it for key, it in scope.values.items() if (key in used and not isinstance(key, Local)) or key == CONTEXT},
    )
    inner.locals = {local: each for local, each in scope.locals.items() if local in used}
    return inner


def isolated(scope: Scope, statements: Any, write: Callable[[Scope, Frame], None], poll: Poll, **passed: Reg) -> None:
    """Writes them as a function, which knows that its buffers do not overlap, and may return at any point."""
    fn, outer = scope.fn, narrowed(scope, statements)
    reserved = (each for each in walk(statements) if isinstance(each, Reserve))
    numbers = {
        each.buffer: at for at, each in enumerate(it for it in reserved if not _is_on_stack(it.buffer, it.count))
    }
    blocks = fn.stack(I64, 2 * len(numbers) + 1)
    fn.fill(blocks, 0, fn.const(16 * len(numbers), I64))
    given: dict[Any, Reg] = outer.values | {local: each.get() for local, each in outer.locals.items()} | passed
    given[_BLOCKS] = blocks
    apart = [at for at, key in enumerate(given) if isinstance(key, Buffer) or key == _BLOCKS]
    name = f"{fn.name}.body{len(fn.module.functions)}"
    body = fn.module.define(name, VOID, [each.type for each in given.values()], apart=apart)
    inner = Scope(body, scope.target, dict(zip(given, body.params)))
    inner.locals = {local: Variable(inner.values[local]) for local in outer.locals}
    write(inner, Frame(inner, numbers, poll))
    body.ret()
    fn.call(name, VOID, *given.values())
    for number in numbers.values():
        fn.call(fn.word(scope.values[CONTEXT], Context.RELEASE, PTR), VOID, fn.word(blocks, 2 * number, PTR))
