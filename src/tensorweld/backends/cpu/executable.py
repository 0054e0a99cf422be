"""A compiled program, loaded and ready to call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tensorweld.backends import MOST_THREADS, HostThreads
from tensorweld.backends.cpu.abi import Context, Status, Times
from tensorweld.backends.cpu.codegen import Generated, KernelKey, LoadedKernel
from tensorweld.backends.cpu.entry import ENTRY
from tensorweld.backends.cpu.linker import Library
from tensorweld.backends.cpu.runtime import CLOCK, allocator, routine_address, runtime
from tensorweld.backends.cpu.weights import Weights, pack_weights
from tensorweld.ir.dtypes import Array
from tensorweld.ir.errors import AllocationError
from tensorweld.kernels.plan import Plan

# A later program calls these and does not compile its equal kernels again.
LOADED_KERNELS: WeakValueDictionary[KernelKey, LoadedKernel] = WeakValueDictionary()


class CpuExecutable:
    """Any number of threads may run it at once. Setting `cancel` stops them at their next kernel."""

    def __init__(self, plan: Plan, generated: Generated, code: bytes, threads: int | HostThreads) -> None:
        self.plan = plan
        self.cancel = ctypes.c_int64(0)
        shared = runtime()
        self._host = threads if isinstance(threads, HostThreads) else None
        imports = {each.name: routine_address(each) for each in generated.routines}
        imports |= {name: each.address for name, each in generated.borrowed.items()}
        self._library = Library(code, [ENTRY, *generated.kernels], imports)
        own = {key: LoadedKernel(self._library, self._library[name]) for name, key in generated.kernels.items()}
        self._kernels = [*own.values(), *generated.borrowed.values()]
        LOADED_KERNELS.update(own)
        packed = [entry for entry in generated.constants if isinstance(entry, Weights)]
        pack_weights(packed, {entry for entry in generated.constants if not isinstance(entry, Weights)})
        self._constants = [
            entry.constant.layouts[entry.panels] if isinstance(entry, Weights) else np.ascontiguousarray(entry.array)
            for entry in generated.constants
        ]
        self._table = np.array([array.ctypes.data for array in self._constants], np.uint64)
        self._context = {
            **self._threading(threads if isinstance(threads, int) else threads.current_count()),
            Context.ALLOCATE: shared.library[allocator.ALLOCATE],
            Context.RELEASE: shared.library[allocator.RELEASE],
            Context.CANCEL: ctypes.addressof(self.cancel),
            Context.CLOCK: shared.library[CLOCK],
            Context.TIMES: 0,
        }
        self._record = self._call_record({})
        self._native = shared.make_function(ctypes.addressof(self._record))
        self._records_by_threads: dict[int, tuple[Any, Callable[..., Any]]] = {}
        if self._host is not None:
            self._native = partial(self._on_host_threads, self._host)

    def _threading(self, count: int) -> dict[Context, int]:
        count = min(count, MOST_THREADS)
        parallel = runtime().parallel_function(count, self._host and self._host.openmp_library)
        return {Context.THREADS: count, Context.PARALLEL: parallel}

    def _on_host_threads(self, host: HostThreads, *arguments: Any) -> Any:
        if (count := host.current_count()) not in self._records_by_threads:
            record = self._call_record(self._threading(count))
            self._records_by_threads.setdefault(count, (record, runtime().make_function(ctypes.addressof(record))))
        return self._records_by_threads[count][1](*arguments)

    def _call_record(self, changes: Mapping[Context, int]) -> Any:
        results, donated = self.plan.results, self.plan.signature.donated
        words = [*{**self._context, **changes}.values(), self._library[ENTRY], self._table.ctypes.data]
        words += [len(results), sum(1 + type.rank for _, type in results)]
        for position, (_, type) in enumerate(results):
            words += [id(type.dtype), type.rank, donated.get(position, -1)]
        return (ctypes.c_int64 * len(words))(*words)

    def run(self, *arguments: Any) -> tuple[Array, ...] | None:
        """The results, or None if the arguments fail a guard."""
        return self._results(self._native(*arguments))

    def run_with(self, changes: Mapping[Context, int], arguments: Sequence[Any]) -> tuple[Array, ...] | None:
        """Like `run`, with some words of the context replaced."""
        record = self._call_record(changes)
        return self._results(runtime().make_function(ctypes.addressof(record))(*arguments))

    def _results(self, outcome: tuple[Array, ...] | bytes | None) -> tuple[Array, ...] | None:
        if isinstance(outcome, bytes):
            raise self._error(outcome)
        return outcome

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        """The seconds that each launch of one run took."""
        count = len(self.plan.launches)
        times = np.zeros(Times.TOTALS + count + 1, np.int64)
        times[Times.RUNNING] = count
        self.run_with({Context.TIMES: times.ctypes.data}, arguments)
        return times[Times.TOTALS : -1] * 1e-9

    def _error(self, context: bytes) -> BaseException:
        words = np.frombuffer(context, np.int64).tolist()
        status, values = words[Context.STATUS], words[Context.ERROR_VALUES :]
        if status == Status.CANCELLED:
            return KeyboardInterrupt()
        if status == Status.SIZE_OVERFLOW:
            return AllocationError("a size, or arithmetic on an int argument, does not fit in 64 bits")
        if status == Status.OUT_OF_MEMORY:
            return AllocationError(f"cannot allocate {values[0]:,} bytes")
        return self.plan.failure_at(words[Context.ERROR_SITE], values)
