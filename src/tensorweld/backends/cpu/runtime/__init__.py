"""The native code that all programs in a process share: the pool, the allocator, the bridge and the routines."""

from __future__ import annotations

import ctypes
import math
import os
import threading
import time
from functools import cache
from pathlib import Path
from typing import TypeVar

from tensorweld.backends import MOST_THREADS
from tensorweld.backends.cpu.linker import Library
from tensorweld.backends.cpu.routines import Routine
from tensorweld.backends.cpu.runtime import allocator, bridge, pool
from tensorweld.backends.cpu.target import Target, describe, runnable_targets
from tensorweld.backends.llvm.builder import I32, I64, Module
from tensorweld.backends.llvm.compiling import compile_object
from tensorweld.ir.errors import ArgumentError

T = TypeVar("T")
CLOCK = "tensorweld_clock"


def default_thread_count() -> int:
    """`TENSORWELD_THREADS`, or else the cores that affinity and a container's quota leave us."""
    if setting := os.environ.get("TENSORWELD_THREADS"):
        if not setting.isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
            raise ArgumentError(f"expected TENSORWELD_THREADS from 1 to {MOST_THREADS}, got {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limits.read_text().split() if limits.exists() else ("max", "")
    return min(cores, MOST_THREADS if quota == "max" else math.ceil(int(quota) / int(period)), MOST_THREADS)


def build_runtime(target: Target) -> Module:
    module = target.new_module()
    pool.define_pool(module, target.is_x86)
    allocator.define_allocator(module)
    bridge.define_bridge(module)
    fn = module.define(CLOCK, I64, [], exported=True)
    now = fn.stack(I64, 2)
    fn.call("clock_gettime", I32, fn.const(time.CLOCK_MONOTONIC, I32), now)
    fn.ret(fn.word(now, 0) * 1_000_000_000 + fn.word(now, 1))
    return module


def _immortal(item: T) -> T:
    """Workers and results can outlast the interpreter's shutdown, so the code that they run is never unloaded."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


class Runtime:
    def __init__(self) -> None:
        target = describe(runnable_targets()[0])
        exports = [
            pool.PARALLEL,
            pool.PARALLEL_IN_OPENMP,
            pool.USE_OPENMP,
            pool.WORKER,
            pool.RESET,
            allocator.ALLOCATE,
            allocator.RELEASE,
            allocator.RESET,
        ]
        code = compile_object(str(build_runtime(target)), target)
        self.library = Library(code, [*exports, bridge.CALL, bridge.FINGERPRINT, CLOCK], bridge.imports())
        self.make_function = bridge.function_maker(self.library[bridge.CALL])
        self._make_fingerprint = bridge.function_maker(self.library[bridge.FINGERPRINT])
        self.fingerprint = self._make_fingerprint(0)
        self._lock = threading.Lock()
        self._threads = self._wanted_threads = 1
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Workers do not survive a fork, so the child starts its own."""
        for name in (pool.RESET, allocator.RESET):
            ctypes.CFUNCTYPE(None)(self.library[name])()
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


@cache
def runtime() -> Runtime:
    return _immortal(Runtime())


@cache
def routine_address(routine: Routine) -> int:
    return _immortal(Library(compile_object(str(routine.build()), routine.target), [routine.name]))[routine.name]
