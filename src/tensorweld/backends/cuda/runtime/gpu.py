"""A GPU, through NVIDIA's driver API.

Work goes to the legacy default stream of the primary context. That is where PyTorch and CuPy put theirs unless
told otherwise, so exchanging arrays with them usually needs no synchronisation at all.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from cuda.bindings import driver

from tensorweld.backends.arrays.dlpack import CUDA
from tensorweld.backends.arrays.owners import pytorchs_gpu
from tensorweld.backends.cuda.operations import ENTRY, Gemm, GridLaunch
from tensorweld.backends.cuda.runtime.blas import WORKSPACE_BYTES, Blas
from tensorweld.backends.cuda.runtime.calls import FORKED, STREAM, checked
from tensorweld.backends.cuda.runtime.device import Command, Device, Loaded, stored_or_compiled
from tensorweld.backends.cuda.runtime.graphs import Graphs
from tensorweld.backends.cuda.runtime.pool import Block, Pool
from tensorweld.backends.cuda.runtime.visible import NO_DRIVER, require_capability
from tensorweld.ir.dtypes import Array
from tensorweld.support.errors import DeviceError, UnsupportedError
from tensorweld.support.memo import cached_property
from tensorweld.system.cores import default_thread_count
from tensorweld.system.process import call_in_forked_children, hold_across_forks
from tensorweld.system.threads import map_as_they_come

_LARGEST_IMMEDIATE = 16  # Bytes. Numbers and keys go in the queue itself, where a copy would wait for it to drain.

_gpus: dict[int, Gpu] = {}
_opening = threading.RLock()


def opened(ordinal: int | None) -> Gpu:
    """With None, this thread's current one."""
    if (gpu := _gpus.get(ordinal := _current_ordinal() if ordinal is None else ordinal)) is None:
        with _opening:
            gpu = _gpus[ordinal] = _gpus.get(ordinal) or Gpu(ordinal)
    return gpu


@cache
def _handles() -> list[int]:
    """Starts the driver."""
    try:
        checked(driver.cuInit(0))
    except RuntimeError as error:
        raise DeviceError(FORKED if FORKED in str(error) else f"{NO_DRIVER}: {error}") from error
    return [int(checked(driver.cuDeviceGet(each))) for each in range(checked(driver.cuDeviceGetCount()))]


def _current_ordinal() -> int:
    if (chosen := pytorchs_gpu()) is not None:
        return chosen
    handles, (has_no_context, handle) = _handles(), driver.cuCtxGetDevice()
    return 0 if has_no_context else handles.index(int(handle))


def _disown() -> None:
    for gpu in _gpus.values():
        gpu.pool.is_inherited = True


hold_across_forks(_opening)
call_in_forked_children(_disown)


class Gpu(Device):
    kind = "cuda"

    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := len(_handles())):
            raise DeviceError(f"there is no device 'cuda:{ordinal}': the process sees {count} GPU{'s' * (count != 1)}")
        self.ordinal, self.dlpack_device = ordinal, (CUDA, ordinal)
        self.name = self.kind if count == 1 else f"{self.kind}:{ordinal}"
        device = checked(driver.cuDeviceGet(ordinal))

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(driver.cuDeviceGetAttribute(which, device)))

        self.capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        require_capability(self.capability)
        if not attribute("MEMORY_POOLS_SUPPORTED"):
            raise DeviceError("the cuda device needs memory pools, which the driver does not offer for this GPU")
        self.resident_threads = attribute("MULTIPROCESSOR_COUNT") * attribute("MAX_THREADS_PER_MULTIPROCESSOR")
        self._context = checked(driver.cuDevicePrimaryCtxRetain(device))
        total_bytes = int(checked(driver.cuDeviceTotalMem(device)))
        self.pool: Pool = self._in_context(Pool, ordinal, self._context, total_bytes)
        self._graphs = Graphs()
        self._unused_modules: list[Any] = []
        super().__init__()

    def _in_context(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """For a thread that does not take a turn."""
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            return action(*arguments)
        finally:
            driver.cuCtxPopCurrent()

    def __enter__(self) -> None:
        if self.pool.is_inherited:  # A thread of the parent may have had the turn.
            raise DeviceError(FORKED)
        super().__enter__()
        if (outcome := driver.cuCtxPushCurrent(self._context))[0]:
            super().__exit__()
            checked(outcome)

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()
        super().__exit__()

    # Memory

    def allocate(self, byte_count: int) -> Block:
        return self.pool.allocate(byte_count)

    def upload(self, address: int, host_address: int, byte_count: int) -> None:
        if byte_count <= _LARGEST_IMMEDIATE and (byte_count | address) % 4 == 0:
            for at, word in enumerate((ctypes.c_uint32 * (byte_count // 4)).from_address(host_address)):
                checked(driver.cuMemsetD32Async(address + 4 * at, word, 1, STREAM))
        else:  # The asynchronous copy would return early if the caller's memory happened to be page-locked.
            checked(driver.cuMemcpyHtoD(address, host_address, byte_count))

    def download(self, host_address: int, address: int, byte_count: int) -> None:
        if byte_count:
            checked(driver.cuMemcpyDtoH(host_address, address, byte_count))

    def copy(self, target: tuple[int, int], source: tuple[int, int], row_bytes: int, row_count: int) -> None:
        if not row_bytes:
            return
        if row_count == 1:
            checked(driver.cuMemcpyDtoDAsync(target[0], source[0], row_bytes, STREAM))
            return
        rows = driver.CUDA_MEMCPY2D()
        rows.dstMemoryType = rows.srcMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
        (rows.dstDevice, rows.dstPitch), (rows.srcDevice, rows.srcPitch) = target, source
        rows.WidthInBytes, rows.Height = row_bytes, row_count
        checked(driver.cuMemcpy2DUnaligned(rows))  # The other forms may refuse a pitch that the driver did not choose.

    def _host_words(self, count: int) -> Array:
        address = checked(driver.cuMemHostAlloc(8 * count, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        words: Array = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(int(address)))
        words[:] = 0
        return words

    # Code

    def _load(self, texts: Sequence[str]) -> list[Loaded]:
        from tensorweld.backends.cuda.codegen import ptx

        def load(image: bytes) -> Loaded:
            module = checked(driver.cuModuleLoadData(image + b"\0"))
            loaded = Loaded(checked(driver.cuModuleGetFunction(module, ENTRY.encode())))
            weakref.finalize(loaded, self._unused_modules.append, module)
            return loaded

        if count := len(self._unused_modules):
            self.precede(None)  # Their last launches may still be queued.
            for _ in range(count):
                checked(driver.cuModuleUnload(self._unused_modules.pop(0)))
        images = stored_or_compiled(texts, self.capability, lambda it: ptx.compile_ptx(it, self.capability).encode())
        # The driver's compiler is the slow part, and releases the GIL.
        return map_as_they_come(partial(self._in_context, load), images, default_thread_count())

    def _launch(self, kernel: Loaded, call: GridLaunch, words: Array) -> Command:
        pointers = words.ctypes.data + 8 * np.arange(len(words))
        shape = (call.blocks, 1, 1, call.schedule.block, 1, 1, call.shared_bytes)

        def launch(stream: Any, address: int = pointers.ctypes.data, _: Any = (pointers, words)) -> None:
            checked(driver.cuLaunchKernel(kernel.function, *shape, stream, address, 0))

        return launch

    @cached_property
    def _blas(self) -> Blas:
        return Blas(self.allocate(WORKSPACE_BYTES))

    def _product(self, gemm: Gemm, words: Array, *, tf32: bool) -> Command:
        return self._blas.product(gemm, words, tf32=tf32)

    # Running

    def submit(self, commands: Sequence[Command], key: Hashable, fill_words: Callable[[], None]) -> None:
        if not self._graphs.replay(commands, key, fill_words):
            fill_words()
            for command in commands:
                command(STREAM)

    def time(self, commands: Sequence[Command]) -> list[float]:
        events = [checked(driver.cuEventCreate(0)) for _ in range(len(commands) + 1)]
        try:
            checked(driver.cuEventRecord(events[0], STREAM))
            for command, event in zip(commands, events[1:]):
                command(STREAM)
                checked(driver.cuEventRecord(event, STREAM))
            self.precede(None)
            return [checked(driver.cuEventElapsedTime(*pair)) * 1e-3 for pair in pairwise(events)]
        finally:
            for event in events:
                driver.cuEventDestroy(event)

    @cached_property
    def _marker(self) -> Any:
        return checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    @cached_property
    def _baton(self) -> Any:
        """For the order between streams. A wait is for what an event held at the time, so one serves them all."""
        return checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def mark(self) -> None:
        checked(driver.cuEventRecord(self._marker, STREAM))

    def wait_for_mark(self) -> None:
        checked(driver.cuEventSynchronize(self._marker))

    def is_before_mark(self) -> bool:
        return bool(driver.cuEventQuery(self._marker)[0] == driver.CUresult.CUDA_ERROR_NOT_READY)

    def follow(self, stream: int | None) -> None:
        if stream is None:
            checked(driver.cuCtxSynchronize())
            return
        if checked(driver.cuStreamIsCapturing(stream)) != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
            raise UnsupportedError("a compiled call cannot be captured in a CUDA graph; it replays graphs of its own")
        checked(driver.cuEventRecord(self._baton, stream))
        checked(driver.cuStreamWaitEvent(STREAM, self._baton, 0))

    def precede(self, stream: int | None) -> None:
        if stream is None:
            checked(driver.cuStreamSynchronize(STREAM))
        else:
            checked(driver.cuEventRecord(self._baton, STREAM))
            checked(driver.cuStreamWaitEvent(stream, self._baton, 0))
