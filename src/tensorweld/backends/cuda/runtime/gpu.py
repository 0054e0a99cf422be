"""The first visible GPU, through NVIDIA's driver API.

Work goes to the legacy default stream of the primary context. That is where PyTorch and CuPy put theirs unless
told otherwise, so exchanging arrays with them usually needs no synchronisation at all.
"""

from __future__ import annotations

import ctypes
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from cuda.bindings import driver

from tensorweld.backends.arrays.dlpack import CUDA, LEGACY_STREAM
from tensorweld.backends.cuda.codegen import kernel, ptx
from tensorweld.backends.cuda.operations import Gemm, GridLaunch
from tensorweld.backends.cuda.runtime.blas import WORKSPACE_BYTES, Blas
from tensorweld.backends.cuda.runtime.device import Command, Device
from tensorweld.ir.dtypes import Array
from tensorweld.support.errors import AllocationError, DeviceError
from tensorweld.support.memo import cached_property

MOST_GRAPHS = 64
_FEWEST_COMMANDS_IN_A_GRAPH = 3  # Launching fewer takes no longer than launching a graph.
_KEPT_SHARE = 4  # Up to this part of the GPU's memory stays with us when it is released.
_LARGEST_SPARE = 1 << 20  # Small blocks are reused here, since the driver takes longer than their kernels.
_MOST_SPARES = 32
_LARGEST_IMMEDIATE = 16  # Bytes. Numbers and keys go in the queue itself, where a copy would wait for it to drain.
_STREAM = driver.CUstream(LEGACY_STREAM)


def _checked(outcome: tuple[Any, ...]) -> Any:
    status = outcome[0]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise AllocationError("the GPU's memory is exhausted")
    if status:
        raise DeviceError(f"the NVIDIA driver reports {status.name}")
    return outcome[-1]


class _Memory:
    __slots__ = ("_byte_count", "_gpu", "address", "is_used_elsewhere")

    def __init__(self, gpu: Gpu, address: int, byte_count: int) -> None:
        self._gpu, self.address, self._byte_count, self.is_used_elsewhere = gpu, address, byte_count, False

    def __del__(self) -> None:
        self._gpu.release(self.address, self._byte_count, self.is_used_elsewhere)


class Gpu(Device):
    name = "cuda"
    dlpack_device = (CUDA, 0)

    def __init__(self) -> None:
        try:
            _checked(driver.cuInit(0))
        except RuntimeError as error:
            raise DeviceError(f"the cuda device needs an NVIDIA GPU and its driver: {error}") from error
        device = _checked(driver.cuDeviceGet(0))

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(driver.cuDeviceGetAttribute(which, device)))

        self.capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        if self.capability < ptx.OLDEST_ARCHITECTURE:
            oldest, found = ptx.OLDEST_ARCHITECTURE / 10, self.capability / 10
            raise DeviceError(f"the cuda device needs compute capability {oldest} or later, and this GPU has {found}")
        self.resident_threads = attribute("MULTIPROCESSOR_COUNT") * attribute("MAX_THREADS_PER_MULTIPROCESSOR")
        self.context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self._total_bytes = int(_checked(driver.cuDeviceTotalMem(device)))
        self._graphs: OrderedDict[Hashable, Any] = OrderedDict()  # None for what has been seen only once.
        self._contested: list[int] = []  # Released, but perhaps still being read on another stream.
        self._spares: dict[int, list[int]] = {1 << power: [] for power in range(_LARGEST_SPARE.bit_length())}
        super().__init__()

    def __enter__(self) -> None:
        super().__enter__()
        driver.cuCtxPushCurrent(self.context)

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()
        super().__exit__()

    # Memory

    @cached_property
    def _pool(self) -> Any:
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = 0
        pool = _checked(driver.cuMemPoolCreate(properties))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(self._total_bytes // _KEPT_SHARE)))
        return pool

    def allocate(self, byte_count: int) -> _Memory:
        if count := len(self._contested):
            _checked(driver.cuCtxSynchronize())
            for _ in range(count):
                _checked(driver.cuMemFreeAsync(self._contested.pop(0), _STREAM))
        room = byte_count + 4 & -4  # Atomics on narrow types touch the whole word.
        if room <= _LARGEST_SPARE and (spares := self._spares[room := 1 << (room - 1).bit_length()]):
            return _Memory(self, spares.pop(), room)
        if room <= self._total_bytes:
            outcome = driver.cuMemAllocFromPoolAsync(room, self._pool, _STREAM)
            if outcome[0] != driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                return _Memory(self, int(_checked(outcome)), room)
        free = driver.cuMemGetInfo()[1]
        raise AllocationError(f"cannot allocate {byte_count:,} bytes on the GPU, which has {free:,} free")

    def release(self, address: int, room: int, is_used_elsewhere: bool, is_exiting: Any = sys.is_finalizing) -> None:
        """Any thread may call this at any moment, so it takes no lock and never waits."""
        if is_exiting():  # Globals may be gone by then.
            return
        if is_used_elsewhere:
            self._contested.append(address)
        elif room in self._spares and len(self._spares[room]) < _MOST_SPARES:
            self._spares[room].append(address)
        else:
            driver.cuCtxPushCurrent(self.context)
            driver.cuMemFreeAsync(address, _STREAM)
            driver.cuCtxPopCurrent()

    def upload(self, address: int, host_address: int, byte_count: int) -> None:
        if byte_count <= _LARGEST_IMMEDIATE and byte_count % 4 == 0:
            for at, word in enumerate((ctypes.c_uint32 * (byte_count // 4)).from_address(host_address)):
                _checked(driver.cuMemsetD32Async(address + 4 * at, word, 1, _STREAM))
        else:  # The asynchronous copy would return early if the caller's memory happened to be page-locked.
            _checked(driver.cuMemcpyHtoD(address, host_address, byte_count))

    def download(self, host_address: int, address: int, byte_count: int) -> None:
        _checked(driver.cuMemcpyDtoH(host_address, address, byte_count))

    def _host_words(self, count: int) -> Array:
        address = _checked(driver.cuMemHostAlloc(8 * count, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        words: Array = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(int(address)))
        words[:] = 0
        return words

    # Code

    def _load(self, texts: Sequence[str]) -> Iterable[Any]:
        def load(text: str) -> Any:
            image = ptx.compile_ptx(text, self.capability).encode() + b"\0"
            _checked(driver.cuCtxSetCurrent(self.context))
            return _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(image)), kernel.ENTRY.encode()))

        with ThreadPoolExecutor() as threads:  # The driver's compiler is the slow part, and releases the GIL.
            return list(threads.map(load, texts))

    def _launch(self, function: Any, call: GridLaunch, words: Array) -> Command:
        pointers = words.ctypes.data + 8 * np.arange(len(words))
        shape = (call.blocks, 1, 1, call.schedule.block, 1, 1, call.shared_bytes)

        def launch(stream: Any, address: int = pointers.ctypes.data, _: Array = pointers) -> None:
            _checked(driver.cuLaunchKernel(function, *shape, stream, address, 0))

        return launch

    @cached_property
    def _blas(self) -> Blas:
        return Blas(self.allocate(WORKSPACE_BYTES))

    def _product(self, gemm: Gemm, words: Array, *, tf32: bool) -> Command:
        return self._blas.product(gemm, words, tf32=tf32)

    # Running

    def submit(self, commands: Sequence[Command], key: Hashable, fill_words: Callable[[], None]) -> None:
        """What comes a second time, at the same addresses, is recorded as a graph and replayed from then on."""
        if len(commands) >= _FEWEST_COMMANDS_IN_A_GRAPH:
            if key in self._graphs:
                if self._graphs[key] is None:
                    fill_words()
                    self._graphs[key] = self._record(commands)
                self._graphs.move_to_end(key)
                _checked(driver.cuGraphLaunch(self._graphs[key], _STREAM))
                return
            self._graphs[key] = None
            if len(self._graphs) > MOST_GRAPHS and (oldest := self._graphs.popitem(last=False)[1]) is not None:
                _checked(driver.cuGraphExecDestroy(oldest))
        fill_words()
        for command in commands:
            command(_STREAM)

    @cached_property
    def _recorder(self) -> Any:
        """The default stream cannot be captured."""
        return _checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def _record(self, commands: Sequence[Command]) -> Any:
        _checked(driver.cuStreamBeginCapture(self._recorder, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for command in commands:
                command(self._recorder)
        finally:
            captured = driver.cuStreamEndCapture(self._recorder)
        executable = driver.cuGraphInstantiate(graph := _checked(captured), 0)
        _checked(driver.cuGraphDestroy(graph))
        return _checked(executable)

    def time(self, commands: Sequence[Command]) -> list[float]:
        events = [_checked(driver.cuEventCreate(0)) for _ in range(len(commands) + 1)]
        _checked(driver.cuEventRecord(events[0], _STREAM))
        for command, event in zip(commands, events[1:]):
            command(_STREAM)
            _checked(driver.cuEventRecord(event, _STREAM))
        self.precede(None)
        seconds = [_checked(driver.cuEventElapsedTime(*pair)) * 1e-3 for pair in pairwise(events)]
        for event in events:
            _checked(driver.cuEventDestroy(event))
        return seconds

    @cached_property
    def _marker(self) -> Any:
        return _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def mark(self) -> Callable[[], None]:
        _checked(driver.cuEventRecord(self._marker, _STREAM))
        return lambda: _checked(driver.cuEventSynchronize(self._marker))

    def precede(self, stream: int | None) -> None:
        if stream is None:
            _checked(driver.cuStreamSynchronize(_STREAM))
        else:
            _checked(driver.cuEventRecord(self._marker, _STREAM))
            _checked(driver.cuStreamWaitEvent(stream, self._marker, 0))
