"""The core and the bridge, loaded into this process."""

from __future__ import annotations

import ctypes
import threading
from functools import partial

from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.link.routines import compile_once
from tensorweld.backends.cpu.runtime import allocator, bridge, callbacks, core, pool, signals
from tensorweld.backends.cpu.runtime.abi import Context
from tensorweld.backends.cpu.target import describe, runnable_targets
from tensorweld.backends.llvm.compiling import once
from tensorweld.system.libraries import function_addresses
from tensorweld.system.process import call_in_forked_children
from tensorweld.system.threads import start_native_thread


class Runtime:
    def __init__(self) -> None:
        target = describe(runnable_targets()[0])
        self._core = Library(compile_once("core", partial(core.build_core, target), target), core.EXPORTS)
        code = compile_once("bridge", partial(bridge.build_bridge, target), target)
        self._bridge = Library(code, bridge.EXPORTS, bridge.imports())
        self.context = {word: self._core[name] for word, name in core.CONTEXT_FUNCTIONS.items()}
        self.context[Context.SHOULD_STOP] = self._bridge[signals.RUN_HANDLERS]
        self.context[Context.CALL_HOST] = self._bridge[callbacks.CALL_PYTHON]
        self.make_function = bridge.function_maker(self._bridge[bridge.CALL])
        self._make_fingerprint = bridge.function_maker(self._bridge[bridge.FINGERPRINT])
        self.fingerprint = self._make_fingerprint(0)
        self.trim = ctypes.CFUNCTYPE(None)(self._core[allocator.TRIM])  # Frees the blocks that are kept for reuse.
        self._wanted_threads = 1
        self._reset()
        call_in_forked_children(self._reset)

    def _reset(self) -> None:
        """Workers do not survive a fork, so the child starts its own."""
        for name in core.RESETS:
            ctypes.CFUNCTYPE(None)(self._core[name])()
        ctypes.CFUNCTYPE(None, ctypes.c_uint64)(self._bridge[signals.SET_MAIN_THREAD])(threading.main_thread().ident)
        self._lock, self._threads = threading.Lock(), 1
        self._start_workers(self._wanted_threads)

    def parallel_function(self, threads: int, openmp: str | None) -> int:
        """The address of what runs a job. `openmp` is a loaded library whose pool to use, if it has one."""
        if openmp and (calls := function_addresses(openmp, pool.OPENMP_CALLS)):
            ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._core[pool.USE_OPENMP])(*calls)
            return self._core[pool.PARALLEL_IN_OPENMP]
        self._start_workers(threads)
        return self._core[pool.PARALLEL]

    def _start_workers(self, threads: int) -> None:
        """A worker that the system refuses costs only speed: the others take its tasks."""
        with self._lock:
            self._wanted_threads = max(self._wanted_threads, threads)
            while self._threads < threads and start_native_thread(self._core[pool.WORKER], self._threads):
                self._threads += 1


@once
def runtime() -> Runtime:
    """Workers and results can outlast the interpreter's shutdown, so the code that they run is never unloaded."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(immortal := Runtime()))
    return immortal
