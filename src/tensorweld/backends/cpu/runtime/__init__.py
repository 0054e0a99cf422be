"""The native code that all programs in a process share: the pool, the allocator and the bridge to Python."""

from __future__ import annotations

import ctypes
import os
import threading
from functools import partial
from typing import TypeVar

from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.link.routines import compile_once
from tensorweld.backends.cpu.runtime import allocator, bridge, pool, signals
from tensorweld.backends.cpu.target import Target, describe, runnable_targets
from tensorweld.backends.llvm.builder import Module
from tensorweld.backends.llvm.compiling import once

T = TypeVar("T")
_EXPORTS = (
    *(pool.PARALLEL, pool.PARALLEL_IN_OPENMP, pool.USE_OPENMP, pool.WORKER, pool.RESET),
    *(allocator.ALLOCATE, allocator.RELEASE, allocator.TRIM, allocator.RESET),
    *(bridge.CALL, bridge.FINGERPRINT),
    *(signals.CLOCK, signals.POLL, signals.SET_MAIN_THREAD),
)


def build_runtime(target: Target) -> Module:
    module = target.new_module()
    pool.define_pool(module, target.is_x86)
    allocator.define_allocator(module)
    bridge.define_bridge(module)
    signals.define_signals(module)
    return module


def _immortal(item: T) -> T:
    """Workers and results can outlast the interpreter's shutdown, so the code that they run is never unloaded."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


class Runtime:
    def __init__(self) -> None:
        target = describe(runnable_targets()[0])
        code = compile_once("runtime", partial(build_runtime, target), target)
        self.library = Library(code, _EXPORTS, bridge.imports())
        self.make_function = bridge.function_maker(self.library[bridge.CALL])
        self._make_fingerprint = bridge.function_maker(self.library[bridge.FINGERPRINT])
        self.fingerprint = self._make_fingerprint(0)
        self.trim = ctypes.CFUNCTYPE(None)(self.library[allocator.TRIM])  # Frees the blocks that are kept for reuse.
        self._lock = threading.Lock()
        self._threads = self._wanted_threads = 1
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Workers do not survive a fork, so the child starts its own."""
        for name in (pool.RESET, allocator.RESET):
            ctypes.CFUNCTYPE(None)(self.library[name])()
        ctypes.CFUNCTYPE(None, ctypes.c_ulong)(self.library[signals.SET_MAIN_THREAD])(threading.main_thread().ident)
        self._lock, self._threads = threading.Lock(), 1
        self.start_workers(self._wanted_threads)

    def parallel_function(self, threads: int, openmp: str | None) -> int:
        """The address of what runs a job. `openmp` is a loaded library whose pool to use, if it has one."""
        calls = [getattr(ctypes.CDLL(openmp), name, None) for name in pool.OPENMP_CALLS] if openmp else [None]
        if None in calls:
            self.start_workers(threads)
            return self.library[pool.PARALLEL]
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.library[pool.USE_OPENMP])(*calls)
        return self.library[pool.PARALLEL_IN_OPENMP]

    def start_workers(self, threads: int) -> None:
        """A worker that the system refuses costs only speed: the others take its tasks."""
        create = ctypes.CDLL(None).pthread_create
        create.argtypes = [ctypes.c_void_p] * 4
        with self._lock:
            self._wanted_threads = max(self._wanted_threads, threads)
            while self._threads < threads:
                if create(ctypes.byref(ctypes.c_size_t()), None, self.library[pool.WORKER], self._threads):
                    return
                self._threads += 1


@once
def runtime() -> Runtime:
    return _immortal(Runtime())
