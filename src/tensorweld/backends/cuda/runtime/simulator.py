"""`cuda-sim`: a GPU's launches, run on the host.

The kernels are the LLVM IR that would become PTX, with its GPU intrinsics linked to `fibers.py` instead. Only
cuBLASLt is replaced, by a NumPy product over the same leading dimensions, strides and transposes.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from tensorweld.backends.arrays.dlpack import CPU
from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.target import describe, runnable_targets
from tensorweld.backends.cuda.codegen import intrinsics
from tensorweld.backends.cuda.facts import BLOCK_ALIGNMENT
from tensorweld.backends.cuda.operations import ENTRY, Gemm, GridLaunch, Matrix
from tensorweld.backends.cuda.runtime import fibers
from tensorweld.backends.cuda.runtime.device import Command, Device, Loaded, stored_or_compiled
from tensorweld.backends.llvm.compiling import compile_object
from tensorweld.ir.dtypes import Array
from tensorweld.support.errors import AllocationError, DeviceError, InternalError

_ENTRY = "entry"


class _Memory:
    def __init__(self, byte_count: int) -> None:
        try:
            self._room = np.full(byte_count + BLOCK_ALIGNMENT, fibers.POISON, np.uint8)
        except (MemoryError, ValueError) as error:
            raise AllocationError(f"cannot allocate {byte_count:,} bytes") from error
        self.address = self._room.ctypes.data + -self._room.ctypes.data % BLOCK_ALIGNMENT
        self.is_used_elsewhere = False


class Simulator(Device):
    """It has an H100's size, so that it gets an H100's schedules."""

    name = kind = "cuda-sim"
    ordinal = 0
    capability = 90
    resident_threads = 132 * 2048
    dlpack_device = (CPU, 0)

    def __init__(self) -> None:
        self._host = describe(runnable_targets()[0])
        if not self._host.has_fma:
            raise DeviceError("cuda-sim needs a processor with fused multiply-add and float16 conversions")
        self._threads = fibers.Threads(self._host)
        self._running: Future[None] | None = None  # A launch that the host may have to stop.
        super().__init__()

    def allocate(self, byte_count: int) -> _Memory:
        return _Memory(byte_count)

    def upload(self, address: int, host_address: int, byte_count: int) -> None:
        ctypes.memmove(address, host_address, byte_count)

    def download(self, host_address: int, address: int, byte_count: int) -> None:
        ctypes.memmove(host_address, address, byte_count)

    def copy(self, target: tuple[int, int], source: tuple[int, int], row_bytes: int, row_count: int) -> None:
        for row in range(row_count):
            ctypes.memmove(target[0] + row * target[1], source[0] + row * source[1], row_bytes)

    def _host_words(self, count: int) -> Array:
        return np.zeros(count, np.int64)

    def mark(self) -> None:
        pass

    def wait_for_mark(self) -> None:
        if running := self._running:
            wait([running])
            self._running = None
            running.result()

    def is_before_mark(self) -> bool:
        return self._running is not None and not self._running.done()

    def _load(self, texts: Sequence[str]) -> list[Loaded]:
        codes = list(stored_or_compiled(texts, self._host, lambda text: compile_object(_for_host(text), self._host)))
        meet = (any(name in text for name in fibers.MEETING_POINTS) for text in texts)
        return [Loaded((Library(code, [_ENTRY], self._threads.exports), each)) for code, each in zip(codes, meet)]

    def run(self, kernel: Loaded, words: Array, blocks: int, threads: int, shared_bytes: int) -> str:
        """What went wrong, if anything did."""
        library, is_cooperative = kernel.function
        return self._threads.run(library[_ENTRY], words.ctypes.data, blocks, threads, shared_bytes, is_cooperative)

    def _launch(self, kernel: Loaded, call: GridLaunch, words: Array) -> Command:
        def launch(_: Any) -> None:
            if fault := self.run(kernel, words, call.blocks, call.schedule.block, call.shared_bytes):
                raise InternalError(f"{fault}, in\n{call.schedule}")

        def start(_: Any) -> None:
            self._running = (helper := ThreadPoolExecutor(1)).submit(launch, None)
            helper.shutdown(wait=False)

        return start if call.schedule.stage.is_nest else launch

    def _product(self, gemm: Gemm, words: Array, *, tf32: bool) -> Command:
        def multiply(_: Any) -> None:
            a, b, c, d = (_view(*each, gemm.batch) for each in zip(gemm.matrices, words.tolist(), gemm.shapes))
            with np.errstate(all="ignore"):
                result = a.astype(gemm.dtype) @ b.astype(gemm.dtype) * gemm.alpha
                if gemm.c:
                    result += c
                if gemm.bias:
                    result += _view(Matrix(gemm.bias.buffer, 0, gemm.m), int(words[4]), (gemm.m, 1), 1)
                d[...] = result

        return multiply

    def submit(self, commands: Sequence[Command], key: Hashable, fill_words: Callable[[], None]) -> None:
        fill_words()
        for command in commands:
            command(None)

    def time(self, commands: Sequence[Command]) -> list[float]:
        moments = [time.perf_counter()]
        for command in commands:
            command(None)
            self.wait_for_mark()
            moments.append(time.perf_counter())
        return list(np.diff(moments))

    def follow(self, stream: int | None) -> None:
        """There is no other stream."""

    def precede(self, stream: int | None) -> None:
        self.wait_for_mark()


def _for_host(text: str) -> str:
    linked = text.replace(f"@{intrinsics.PREFIX}", f"@{fibers.PREFIX}").replace("ptx_kernel", "internal")
    return linked.replace("x bfloat>", "x i16>") + _entry(text)  # Only their bits are used.


def _entry(text: str) -> str:
    """A function that calls the kernel with the words at one address."""
    header = next(line for line in text.splitlines() if line.startswith("define ptx_kernel"))
    types = [param.split()[0] for param in header[header.index("(") + 1 : header.index(")")].split(",")]
    lines = [f"define void @{_ENTRY}(ptr %words) {{"]
    for at, type in enumerate(types):
        lines += [f"%at{at} = getelementptr i64, ptr %words, i64 {at}", f"%word{at} = load {type}, ptr %at{at}"]
    arguments = ", ".join(f"{type} %word{at}" for at, type in enumerate(types))
    return "\n".join([*lines, f"call void @{ENTRY}({arguments})", "ret void", "}"])


def _view(matrix: Matrix, address: int, shape: tuple[int, int], batch: int) -> Array:
    rows, columns = shape[::-1] if matrix.is_transposed else shape
    if matrix.leading < rows:
        raise InternalError(f"cuBLASLt would refuse a leading dimension of {matrix.leading} for {rows} rows")
    itemsize = matrix.buffer.dtype.itemsize
    reach = (batch - 1) * matrix.batch_stride + (columns - 1) * matrix.leading + rows
    memory = memoryview((ctypes.c_char * (reach * itemsize)).from_address(address))
    strides = [itemsize * each for each in (matrix.batch_stride, 1, matrix.leading)]
    stored: Array = np.ndarray((batch, rows, columns), matrix.buffer.dtype, memory, 0, strides)
    return stored.mT if matrix.is_transposed else stored
