"""Measures what this machine can do at best, with tiny kernels on every thread at once."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.target import CACHE_LINE, describe, runnable_targets
from tensorweld.backends.llvm.builder import F32, I64, PTR, VOID, Module, Type, Variable
from tensorweld.backends.llvm.compiling import compile_object
from tensorweld.system.cores import pin_this_thread

ATTEMPTS = 5
MULTIPLY_ADD_STEPS = 10_000_000
BYTES_PER_ATTEMPT = 200_000_000  # Per thread: long enough that starting the threads does not count.
COPY_STEP = 4 * CACHE_LINE
READ_STREAMS = 4


def _define_multiply_add(module: Module, vector: Type, chain_count: int) -> None:
    """Independent chains hide the instruction's latency. Their values come from memory, so none is folded."""
    fn = module.define("multiply_add", VOID, [PTR, I64], exported=True)
    data, steps = fn.params
    factor = fn.load(vector, data)
    chains = [Variable(fn.load(vector, data.offset(number + 1, vector))) for number in range(chain_count)]
    with fn.loop(0, steps):
        for chain in chains:
            chain.set(fn.muladd(chain.get(), factor, factor))
    for number, chain in enumerate(chains):
        fn.store(chain.get(), data.offset(number + 1, vector))
    fn.ret()


def _define_copy(module: Module, vector: Type) -> None:
    """Copies the first `count` vectors at `data` to the next `count`, `repeats` times."""
    fn = module.define("copy", VOID, [PTR, I64, I64], exported=True)
    data, count, repeats = fn.params
    unroll = COPY_STEP // vector.bytes
    with fn.loop(0, repeats), fn.loop(0, count, unroll) as start:
        for step in range(unroll):
            source = data.offset(start + step, vector)
            fn.store(fn.load(vector, source), source.offset(count, vector))
    fn.ret()


def _define_read(module: Module, vector: Type) -> None:
    """Sums `count` vectors from each of several stretches at once, which keeps more reads in flight than one does."""
    fn = module.define("read", VOID, [PTR, I64], exported=True)
    data, count = fn.params
    totals = [Variable(fn.const(0, vector)) for _ in range(READ_STREAMS)]
    with fn.loop(0, count) as position:
        for stream, total in enumerate(totals):
            total.set(total.get() + fn.load(vector, data.offset(count * stream + position, vector)))
    for stream, total in enumerate(totals):
        fn.store(total.get(), data.offset(stream, vector))
    fn.ret()


class Peaks:
    def __init__(self, cpus: Sequence[int]) -> None:
        self.cpus = cpus
        target = describe(runnable_targets()[0])
        self.instruction_set = target.name
        self._vector = F32.vector(target.lanes(F32))
        chain_count = target.vector_registers * 3 // 4
        module = target.new_module()
        _define_multiply_add(module, self._vector, chain_count)
        _define_copy(module, self._vector)
        _define_read(module, self._vector)
        self._library = Library(compile_object(str(module), target), ["multiply_add", "copy", "read"])

        seconds = self._best_seconds("multiply_add", (chain_count + 1) * self._vector.bytes, MULTIPLY_ADD_STEPS)
        self.flops_per_second = len(cpus) * MULTIPLY_ADD_STEPS * chain_count * self._vector.lanes * 2 / seconds

    def bytes_per_second(self, footprint: int) -> float:
        """Bytes read plus bytes written by a copy that touches `footprint` bytes, which decides the cache."""
        half = max(1, footprint // (2 * len(self.cpus) * COPY_STEP)) * COPY_STEP
        repeats = max(1, BYTES_PER_ATTEMPT // half)
        seconds = self._best_seconds("copy", 2 * half, half // self._vector.bytes, repeats)
        return len(self.cpus) * repeats * 2 * half / seconds

    def read_bytes_per_second(self, footprint: int) -> float:
        share = footprint // len(self.cpus)
        return footprint / self._best_seconds("read", share, share // (READ_STREAMS * self._vector.bytes))

    def _best_seconds(self, name: str, buffer_bytes: int, *counts: int) -> float:
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * len(counts))
        kernel: Callable[..., None] = signature(self._library[name])
        barrier = threading.Barrier(len(self.cpus))

        def attempts_on(cpu: int) -> list[tuple[float, float]]:
            pin_this_thread(cpu)
            buffer = np.full((buffer_bytes + CACHE_LINE) // F32.bytes, 0.5, np.float32)
            aligned = buffer.ctypes.data + -buffer.ctypes.data % CACHE_LINE
            spans = []
            for _ in range(ATTEMPTS):
                barrier.wait()
                start = time.perf_counter()
                kernel(aligned, *counts)
                spans.append((start, time.perf_counter()))
            return spans

        with ThreadPoolExecutor(len(self.cpus)) as pool:
            spans = np.array(list(pool.map(attempts_on, self.cpus)))
        starts, ends = spans[..., 0], spans[..., 1]
        return float((ends.max(axis=0) - starts.min(axis=0)).min())
