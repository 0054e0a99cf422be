"""`cuda-sim`: a GPU's launches, run on the host.

The kernels are the LLVM IR that would become PTX, with its GPU intrinsics linked to `fibers.py` instead. Only
cuBLASLt is replaced, by a NumPy product over the same leading dimensions, strides and transposes.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorweld.backends.arrays.dlpack import CPU
from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.target import describe, runnable_targets
from tensorweld.backends.cuda.codegen import intrinsics, kernel
from tensorweld.backends.cuda.facts import BLOCK_ALIGNMENT
from tensorweld.backends.cuda.operations import Gemm, GridLaunch, Matrix
from tensorweld.backends.cuda.runtime import fibers
from tensorweld.backends.cuda.runtime.device import Command, Device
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

    name = "cuda-sim"
    capability = 90
    resident_threads = 132 * 2048
    dlpack_device = (CPU, 0)

    def __init__(self) -> None:
        self._host = describe(runnable_targets()[0])
        if not self._host.has_fma:
            raise DeviceError("cuda-sim needs a processor with fused multiply-add and float16 conversions")
        self._threads = fibers.Threads(self._host)
        super().__init__()

    def allocate(self, byte_count: int) -> _Memory:
        return _Memory(byte_count)

    def upload(self, address: int, host_address: int, byte_count: int) -> None:
        ctypes.memmove(address, host_address, byte_count)

    def download(self, host_address: int, address: int, byte_count: int) -> None:
        ctypes.memmove(host_address, address, byte_count)

    def _host_words(self, count: int) -> Array:
        return np.zeros(count, np.int64)

    def mark(self) -> Callable[[], None]:
        return lambda: None

    def _load(self, texts: Sequence[str]) -> Iterable[tuple[Library, bool]]:
        for text in texts:
            is_cooperative = any(name in text for name in fibers.MEETING_POINTS)
            for_host = text.replace(f"@{intrinsics.PREFIX}", f"@{fibers.PREFIX}").replace("ptx_kernel", "internal")
            for_host = for_host.replace("x bfloat>", "x i16>")  # Only their bits are used.
            code = compile_object(for_host + _entry(text), self._host)
            yield Library(code, [_ENTRY], self._threads.exports), is_cooperative

    def _launch(self, function: tuple[Library, bool], call: GridLaunch, words: Array) -> Command:
        library, is_cooperative = function

        def launch(_: Any) -> None:
            shape = call.blocks, call.schedule.block, call.shared_bytes
            if fault := self._threads.run(library[_ENTRY], words.ctypes.data, *shape, is_cooperative):
                raise InternalError(f"{fault}, in\n{call.schedule}")

        return launch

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
        self.time(commands)

    def time(self, commands: Sequence[Command]) -> list[float]:
        moments = [time.perf_counter()]
        for command in commands:
            command(None)
            moments.append(time.perf_counter())
        return list(np.diff(moments))

    def precede(self, stream: int | None) -> None:
        """Everything has run by the time it is queued."""


def _entry(text: str) -> str:
    """A function that calls the kernel with the words at one address."""
    header = next(line for line in text.splitlines() if line.startswith("define ptx_kernel"))
    types = [param.split()[0] for param in header[header.index("(") + 1 : header.index(")")].split(",")]
    lines = [f"define void @{_ENTRY}(ptr %words) {{"]
    for at, type in enumerate(types):
        lines += [f"%at{at} = getelementptr i64, ptr %words, i64 {at}", f"%word{at} = load {type}, ptr %at{at}"]
    arguments = ", ".join(f"{type} %word{at}" for at, type in enumerate(types))
    return "\n".join([*lines, f"call void @{kernel.ENTRY}({arguments})", "ret void", "}"])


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
