"""What a procedure is written with: its function, the pool, and scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import optree

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.runtime.abi import Context, Status, report
from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.backends.llvm.builder import I8, I64, PTR, VOID, Function, Reg, Type, round_up
from tensorweld.backends.llvm.scalar_functions import memory_type
from tensorweld.ir.dtypes import DType, part_dtype

_TASK_WORK = 30_000  # In multiplications. Less is done before another thread could start on it.
_TASKS_PER_THREAD = 4


def _flattened(arguments: Any) -> tuple[list[Any], Any]:
    return optree.tree_flatten(arguments)


@dataclass(frozen=True)
class Writer:
    """Each task and subroutine is a function of its own. It gets a writer, and copies of the arguments given for it.

    Those are registers, or named tuples of them.
    """

    fn: Function
    target: Target
    context: Reg
    dtype: DType

    @property
    def part(self) -> Type:
        return memory_type(part_dtype(self.dtype))

    def at(self, address: Reg, count: Reg | int) -> Reg:
        """So many elements further on."""
        return address.offset(count * self.dtype.itemsize, I8)

    def fork(self, count: Reg, task: Callable[..., None], *shared: Any) -> None:
        """Runs `task(writer, number, *shared)` for each number below `count`. Inside another fork it runs in order."""
        leaves, tree = _flattened(shared)
        passed: dict[str, Any] = {f"shared{position}": each for position, each in enumerate(leaves)}

        def run(inner: Scope, number: Reg, _: Reg) -> None:
            writer = replace(self, fn=inner.fn, context=inner.values[CONTEXT])
            task(writer, number, *tree.unflatten([inner.values[name] for name in passed]))

        tasks.fork(Scope(self.fn, self.target, {CONTEXT: self.context}), count, run, **passed)

    def share(self, count: Reg, work: Reg, task: Callable[..., None], *shared: Any, forks: Reg | None = None) -> None:
        """Runs `task(writer, start, stop, *shared)` on runs that cover `count` items, each of which takes `work`.

        If an item `forks` by itself, and they are too few for the threads, they all form one run.
        """
        fn, threads = self.fn, self.fn.word(self.context, Context.THREADS)
        worth = fn.min(work, _TASK_WORK) * count // _TASK_WORK
        runs = fn.min(fn.min(fn.max(worth, 1), threads * _TASKS_PER_THREAD), count)
        runs = runs if forks is None else fn.select(forks & (count < threads), fn.min(count, 1), runs)

        def run(writer: Self, number: Reg, count: Reg, runs: Reg, *shared: Any) -> None:
            task(writer, number * count // runs, (number + 1) * count // runs, *shared)

        self.fork(runs, run, count, runs, *shared)

    def subroutine(self, body: Callable[..., None], *arguments: Any, **options: Any) -> None:
        """Calls `body(writer, *arguments, **options)`, whose code is written once for each set of options."""
        leaves, tree = _flattened(arguments)
        given = [self.context, *(self.fn.coerce(each, I64) for each in leaves)]
        name = ".".join([body.__name__, *map(str, options.values())])
        if name not in self.fn.module.functions:
            fn = self.fn.module.define(name, VOID, [each.type for each in given])
            body(replace(self, fn=fn, context=fn.params[0]), *tree.unflatten(fn.params[1:]), **options)
            fn.ret()
        self.fn.call(name, VOID, *given)

    def if_all_is_well(self) -> AbstractContextManager[None]:
        """Skips what would work on the garbage that is left where memory has run out."""
        return self.fn.when(self.fn.word(self.context, Context.STATUS).eq(Status.OK))

    @contextmanager
    def scratch(self, *byte_counts: Reg) -> Iterator[list[Reg]]:
        """Blocks that last as long as the `with`. If there is no memory, that is reported and the body is skipped.

        The run's workspace would not do, since tasks within tasks need their own.
        """
        fn = self.fn
        *starts, total = accumulate((round_up(count, CACHE_LINE) for count in byte_counts), initial=fn.const(0, I64))
        block = fn.call(fn.word(self.context, Context.ALLOCATE, PTR), PTR, total, fn.const(0, I64))
        with fn.when(block.eq(0), rarely=True):
            report(self.context, Status.OUT_OF_MEMORY, 0, total)
        with fn.when(block.ne(0)):
            yield [block.offset(start, I8) for start in starts]
            fn.call(fn.word(self.context, Context.RELEASE, PTR), VOID, block)
