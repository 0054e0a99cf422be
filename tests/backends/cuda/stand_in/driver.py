"""The driver's calls, as its manual describes them. Kernels run on the simulator, from the IR behind their PTX."""

import ctypes
import os
import re
import threading
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from backends.cuda.stand_in.order import POISON, Block, Order, joined
from cuda.bindings import driver as bindings

from tensorweld.backends.cuda.runtime.simulator import Simulator

Status = bindings.CUresult
LEGACY = 1
_WITHOUT_A_CONTEXT = re.compile(r"cu(Init|Device|CtxPush)")
_sources = {}  # By their PTX.


class Refusal(Exception):
    def __init__(self, name):
        self.status = getattr(Status, f"CUDA_ERROR_{name}")


@dataclass(eq=False)
class Context:
    gpu: int
    legacy: object


@dataclass(eq=False)
class Event:
    context: Context
    is_timed: bool
    clock: dict | None = None
    queries: int = 0


@dataclass(eq=False)
class Module:
    context: Context
    text: str
    clock: dict
    is_loaded: bool = True


@dataclass(eq=False)
class Graph:
    context: Context
    operations: list
    modules: set


_simulator = cache(Simulator)


@cache
def _runnable(text):
    return _simulator()._load([text])[0]


def _bytes_at(address, count):
    return np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(address)) if count else np.empty(0, np.uint8)


class Driver:
    """`before[name]` is called ahead of each such call, and may raise a `Refusal`."""

    def __init__(self, capabilities=(90,), memory=1 << 32):
        self.order, self.capabilities, self.memory = Order(), capabilities, memory
        self.started_in, self.contexts, self.modules, self.calls, self.before = None, {}, [], [], {}
        self._streams, self._host_blocks, self._captured_modules = {}, {}, set()
        self.lock, self._thread = threading.RLock(), threading.local()

    def entry(self, name):
        def call(*arguments):
            self.order.require(hasattr(self, name), f"the stand-in lacks {name}")
            with self.lock:
                self.calls.append(name)
                try:
                    self.before.get(name, lambda: None)()
                    if self.started_in != os.getpid() and (name != "cuInit" or self.started_in):
                        raise Refusal("NOT_INITIALIZED")
                    if not self._stack and not _WITHOUT_A_CONTEXT.match(name):
                        self.order.require(name == "cuCtxGetDevice", f"{name} has no current context")
                        raise Refusal("INVALID_CONTEXT")
                    result = getattr(self, name)(*arguments)
                except Refusal as refusal:
                    return refusal.status, None
            return (Status.CUDA_SUCCESS, *result) if isinstance(result, tuple) else (Status.CUDA_SUCCESS, result)

        return call

    def noting_sources(self, compile_ptx):
        def compile_and_note(text, capability):
            _sources[ptx := compile_ptx(text, capability)] = text
            return ptx

        return compile_and_note

    # Devices and contexts

    @property
    def _stack(self):
        return vars(self._thread).setdefault("contexts", [])

    @property
    def current(self):
        return self._stack[-1] if self._stack else None

    def set_device(self, gpu):
        """What another library's `cudaSetDevice` does."""
        self.started_in = os.getpid()
        self._stack[-1:] = [] if gpu is None else [self.cuDevicePrimaryCtxRetain(gpu)]

    def cuInit(self, flags):
        if not self.capabilities:
            raise Refusal("NO_DEVICE")
        self.started_in = os.getpid()

    def cuDeviceGetCount(self):
        return len(self.capabilities)

    def cuDeviceGet(self, ordinal):
        if ordinal >= len(self.capabilities):
            raise Refusal("INVALID_DEVICE")
        return bindings.CUdevice(ordinal)

    def cuDeviceGetAttribute(self, which, device):
        major, minor = divmod(self.capabilities[int(device)], 10)
        return {
            "COMPUTE_CAPABILITY_MAJOR": major,
            "COMPUTE_CAPABILITY_MINOR": minor,
            "MEMORY_POOLS_SUPPORTED": 1,
            "MULTIPROCESSOR_COUNT": 132,
            "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
        }[which.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDeviceTotalMem(self, device):
        return self.memory

    def cuDevicePrimaryCtxRetain(self, device):
        if (gpu := int(device)) not in self.contexts:
            self.contexts[gpu] = Context(gpu, self.order.new_stream(gpu))
        return self.contexts[gpu]

    def cuCtxPushCurrent(self, context):
        self._stack.append(context)

    def cuCtxPopCurrent(self):
        return self._stack.pop()

    def cuCtxGetDevice(self):
        return bindings.CUdevice(self.current.gpu)

    def cuCtxSynchronize(self):
        streams = [each for each in self.order.streams if each.gpu == self.current.gpu]
        if capturing := [each for each in streams if each.captured is not None]:
            for each in capturing:
                each.is_spoilt = True
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")
        self.order.finish(joined(*(each.clock for each in streams)))

    def _require_own(self, item):
        self.order.require(item.context is self.current, f"a {type(item).__name__} is used in another context")

    # Streams and events

    def new_stream(self, gpu):
        """The handle of one that does not wait for the default stream."""
        self._streams[handle := 0x1000 + len(self._streams)] = self.order.new_stream(gpu)
        return handle

    def stream(self, handle, gpu=None, *, may_capture=False):
        gpu = self.current.gpu if gpu is None else gpu
        stream = self.contexts[gpu].legacy if int(handle) in (0, LEGACY) else self._streams[int(handle)]
        self.order.require(stream.gpu == gpu, "a stream is used in another context")
        self.order.require(may_capture or stream.captured is None, "this call is not expected during a capture")
        if stream.is_spoilt:
            raise Refusal("STREAM_CAPTURE_INVALIDATED")
        return stream

    def cuStreamCreate(self, flags):
        self.order.require(flags == bindings.CUstream_flags.CU_STREAM_NON_BLOCKING, "a blocking stream")
        return bindings.CUstream(self.new_stream(self.current.gpu))

    def cuStreamSynchronize(self, stream):
        self.order.finish(self.stream(stream).clock)

    def cuStreamWaitEvent(self, stream, event, flags):
        waiting = self.stream(stream)
        waiting.clock = joined(waiting.clock, event.clock or {})

    def cuEventCreate(self, flags):
        return Event(self.current, not flags & bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def cuEventRecord(self, event, stream):
        self._require_own(event)
        event.clock, event.queries = self.stream(stream).clock, 0

    def cuEventSynchronize(self, event):
        self.order.finish(event.clock or {})

    def cuEventQuery(self, event):
        """Work that is polled must finish some time."""
        event.queries += 1
        if event.queries < 3 and not self.order.is_finished(event.clock):
            raise Refusal("NOT_READY")
        self.order.finish(event.clock)

    def cuEventElapsedTime(self, start, end):
        self.order.require(start.is_timed and end.is_timed, "an event without timing is timed")
        if not self.order.is_finished(end.clock):
            raise Refusal("NOT_READY")
        return 0.001

    def cuEventDestroy(self, event):
        event.context = None

    # Memory

    def bytes_in_use(self, gpu):
        return sum(each.size for each in self.order.blocks if each.gpu == gpu and not each.is_free)

    def cuMemGetInfo(self):
        return self.memory - self.bytes_in_use(self.current.gpu), self.memory

    def cuMemPoolCreate(self, properties):
        return {"gpu": properties.location.id}

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        self.order.require(isinstance(value, bindings.cuuint64_t), "a pool's attribute has the wrong type")

    def cuMemAllocFromPoolAsync(self, size, pool, stream):
        """Like the real pool, it gives out again what the stream has freed."""
        stream, gpu = self.stream(stream), pool["gpu"]
        if self.bytes_in_use(gpu) + size > self.memory:
            raise Refusal("OUT_OF_MEMORY")
        fitting = (each for each in self.order.blocks if each.is_free and (each.gpu, each.size) == (gpu, size))
        block = next(fitting, None) or self.order.add(Block(gpu, size))
        block.is_free = False
        self.order.queue("an allocation", stream, writes=[(block.address, size)])
        return bindings.CUdeviceptr(block.address)

    def cuMemFreeAsync(self, address, stream):
        block = self.order.block_at(address, 0, self.current.gpu, "a free")
        self.order.require(block.address == address, "a free is not of a block's start")
        self.order.queue("a free", self.stream(stream), partial(block.memory.fill, POISON), writes=[(address, 0)])
        block.is_free = True

    def cuMemHostAlloc(self, size, flags):
        self.order.require(flags & bindings.CU_MEMHOSTALLOC_DEVICEMAP, "host memory is not mapped")
        block = Block(self.current.gpu, size)
        self._host_blocks[block.address] = block
        return block.address

    def cuMemsetD32Async(self, address, word, count, stream):
        if address % 4:
            raise Refusal("INVALID_VALUE")
        action = partial(_bytes_at(address, 4 * count).view(np.uint32).fill, word)
        self.order.queue("a memset", self.stream(stream), action, writes=[(address, 4 * count)])

    def cuMemcpyHtoD(self, address, source, size):
        """It returns once pageable memory has been staged."""
        action = partial(np.copyto, _bytes_at(address, size), _bytes_at(source, size).copy())
        self.order.queue("an upload", self.stream(LEGACY), action, writes=[(address, size)])

    def cuMemcpyDtoH(self, target, address, size):
        action = partial(ctypes.memmove, target, address, size)
        self.order.queue("a download", stream := self.stream(LEGACY), action, reads=[(address, size)])
        self.order.finish(stream.clock)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.order.require(abs(target - source) >= size, "a copy overlaps itself")
        action = partial(ctypes.memmove, target, source, size)
        self.order.queue("a copy", self.stream(stream), action, [(source, size)], [(target, size)])

    def cuMemcpy2DUnaligned(self, rows):
        on_device, pitches = bindings.CUmemorytype.CU_MEMORYTYPE_DEVICE, (rows.dstPitch, rows.srcPitch)
        fits = all(rows.WidthInBytes <= each < 2**31 for each in pitches)
        if not fits or rows.dstMemoryType != on_device or rows.srcMemoryType != on_device:
            raise Refusal("INVALID_VALUE")
        for row in range(rows.Height):
            target, source = (int(it) + row * pitch for it, pitch in zip((rows.dstDevice, rows.srcDevice), pitches))
            self.cuMemcpyDtoDAsync(target, source, rows.WidthInBytes, LEGACY)

    # Kernels

    def cuModuleLoadData(self, image):
        self.order.require(image.endswith(b"\0"), "PTX must end in a NUL")
        ptx = image[:-1].decode()
        if int(re.search(r"\.target sm_(\d+)", ptx)[1]) > self.capabilities[self.current.gpu]:
            raise Refusal("INVALID_PTX")
        self.modules.append(module := Module(self.current, _sources[ptx], {}))
        return module

    def cuModuleGetFunction(self, module, name):
        if f"@{name.decode()}(" not in module.text:
            raise Refusal("NOT_FOUND")
        return module

    def cuModuleUnload(self, module):
        self._require_own(module)
        self.order.require(self.order.is_finished(module.clock), "a module is unloaded before its launch has run")
        module.is_loaded = False

    def cuLaunchKernel(self, module, blocks, _y, _z, threads, _ty, _tz, shared_bytes, stream, pointers, extra):
        self._require_own(module)
        header = re.search(r"define ptx_kernel[^(]*\(([^)]*)\)", module.text)[1].split(",")
        places = (ctypes.c_uint64 * len(header)).from_address(pointers)
        words = np.array([ctypes.c_int64.from_address(each).value for each in places], np.int64)
        self.order.require(self._host_blocks[words[0]].gpu == self.current.gpu, "another GPU's error record")
        reads, writes = [], []
        for param, word in list(zip(header, words.tolist()))[1:]:
            if param.split()[0] == "ptr" and word:  # An empty array may have no address.
                (reads if "readonly" in param else writes).append((word, 0))

        def run():
            fault = _simulator().run(_runnable(module.text), words, blocks, threads, shared_bytes)
            self.order.require(not fault, fault)

        self.order.queue("a kernel", stream := self.stream(stream, may_capture=True), run, reads, writes)
        self._note_launch({module}, stream)

    def _note_launch(self, modules, stream):
        for module in modules:
            self.order.require(module.is_loaded, "a kernel is launched after it was unloaded")
            if stream.captured is None:
                module.clock = joined(module.clock, stream.clock)
            else:
                self._captured_modules.add(module)

    # Graphs

    def cuStreamBeginCapture(self, stream, mode):
        if int(stream) in (0, LEGACY):
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")
        is_relaxed = mode == bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self.order.require(is_relaxed, "a finaliser may free memory during a capture, which only this mode allows")
        self.stream(stream).captured = []

    def cuStreamIsCapturing(self, stream):
        return bindings.CUstreamCaptureStatus(int(self.stream(stream, may_capture=True).captured is not None))

    def cuStreamEndCapture(self, handle):
        stream = self._streams[int(handle)]
        graph, was_spoilt = Graph(self.current, stream.captured, self._captured_modules), stream.is_spoilt
        stream.captured, stream.is_spoilt, self._captured_modules = None, False, set()
        if was_spoilt:
            raise Refusal("STREAM_CAPTURE_INVALIDATED")
        return graph

    def cuGraphInstantiate(self, graph, flags):
        return Graph(graph.context, graph.operations, graph.modules)

    def cuGraphDestroy(self, graph):
        self._require_own(graph)
        graph.context = None

    cuGraphExecDestroy = cuGraphDestroy

    def cuGraphLaunch(self, graph, stream):
        self._require_own(graph)
        for name, *operation in graph.operations:
            self.order.queue(f"{name} in a graph", self.stream(stream), *operation)
        self._note_launch(graph.modules, self.stream(stream))
