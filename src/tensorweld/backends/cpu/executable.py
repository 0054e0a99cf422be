"""A compiled program, loaded and ready to call."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorweld.backends.cpu.link.image import Code
from tensorweld.backends.cpu.runtime.abi import Context, Status, Times
from tensorweld.backends.cpu.runtime.host_calls import serve
from tensorweld.backends.cpu.runtime.loaded import runtime
from tensorweld.backends.protocol import CANCEL_FLAG, Executable, HostThreads, Image, Threads
from tensorweld.ir.dtypes import Array
from tensorweld.support.errors import AllocationError, TensorweldError
from tensorweld.system.cores import MOST_THREADS, default_thread_count

if TYPE_CHECKING:
    from tensorweld.ir.graph.constant import Constant
    from tensorweld.plan.steps import Plan


class CpuExecutable(Executable):
    def __init__(
        self, image: Image, threads: Threads, plan: Plan | None = None, constants: Sequence[Constant] = ()
    ) -> None:
        self.image, self.plan, self.constants = image, plan, constants
        self._code: Code = image.code
        self._sites = image.sites
        self._callee = partial(serve, image.sites)
        self._runtime = shared = runtime()
        threads = threads or default_thread_count()
        weakref.finalize(self, shared.trim)  # Nobody may need blocks of its sizes again.
        self.fingerprint = shared.fingerprint
        self._host = threads if isinstance(threads, HostThreads) else None
        self._table = np.array([array.ctypes.data for array in image.weights], np.uint64)
        count = threads if isinstance(threads, int) else threads.current_count()
        self._context = shared.context | self._threading(count)
        self._record = self._call_record({})
        self._native = shared.make_function(ctypes.addressof(self._record))
        self._records_by_threads: dict[int, tuple[Any, Callable[..., Any]]] = {}
        if self._host is not None:
            self._native = partial(self._on_host_threads, self._host)

    def _threading(self, count: int) -> dict[Context, int]:
        count = min(count, MOST_THREADS)
        parallel = self._runtime.parallel_function(count, self._host and self._host.openmp_library)
        return {Context.THREADS: count, Context.PARALLEL: parallel}

    def _on_host_threads(self, host: HostThreads, *arguments: Any) -> Any:
        if (count := host.current_count()) not in self._records_by_threads:
            record = self._call_record(self._threading(count))
            self._records_by_threads.setdefault(count, (record, self._runtime.make_function(ctypes.addressof(record))))
        return self._records_by_threads[count][1](*arguments)

    def _call_record(self, changes: Mapping[Context, int]) -> Any:
        context, results = {**self._context, **changes}, self._code.results
        words = [context.get(word, 0) for word in Context if word < Context.STATUS]
        words += [self._code.entry.address, self._table.ctypes.data, id(self._callee)]
        words += [len(results), sum(1 + result.rank for result in results)]
        for result in results:
            words += [id(result.dtype), result.rank, result.donated]
        return (ctypes.c_int64 * len(words))(*words)

    def run(self, *arguments: Any) -> tuple[Array, ...] | None:
        if flag := CANCEL_FLAG.get():
            return self.run_with({Context.CANCEL_FLAG: flag}, arguments)
        outcome = self._native(*arguments)
        return outcome if type(outcome) is tuple else self._results(outcome)

    def run_with(self, changes: Mapping[Context, int], arguments: Sequence[Any]) -> tuple[Array, ...] | None:
        """Like `run`, with some words of the context replaced."""
        record = self._call_record(changes)
        return self._results(self._runtime.make_function(ctypes.addressof(record))(*arguments))

    def _results(self, outcome: tuple[Array, ...] | bytes | None) -> tuple[Array, ...] | None:
        if isinstance(outcome, bytes):
            raise self._error(outcome)
        return outcome

    def _error(self, context: bytes) -> BaseException:
        words = list(memoryview(context).cast("q"))
        status, values = words[Context.STATUS], words[Context.ERROR_VALUES :]
        if status == Status.CANCELLED:
            return TensorweldError("the run was cancelled")
        if status == Status.SIZE_OVERFLOW:
            return AllocationError.of_overflow()
        if status == Status.OUT_OF_MEMORY:
            return AllocationError(f"cannot allocate {values[0]:,} bytes")
        return self._sites[words[Context.ERROR_SITE]].failure(values)

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        assert self.plan is not None
        count = len(self.plan.launches)
        times = np.zeros(Times.TOTALS + count + 1, np.int64)
        times[Times.RUNNING] = count
        self.run_with({Context.TIMES: times.ctypes.data}, arguments)
        return times[Times.TOTALS : -1] * 1e-9
