"""Other libraries' arrays in the stand-in's memory, with streams of their own."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from backends.cuda.stand_in.driver import LEGACY
from backends.cuda.stand_in.order import Block, joined

from tensorweld.backends.arrays import dlpack


class Library:
    """It has a current GPU and stream, as PyTorch and CuPy do."""

    def __init__(self, driver):
        self.driver, self.stream = driver, LEGACY

    @property
    def gpu(self):
        return self.driver.current.gpu if self.driver.current else 0

    @contextmanager
    def on(self, gpu):
        earlier = self.driver.current
        self.driver.set_device(gpu)
        try:
            yield
        finally:
            self.driver.set_device(earlier and earlier.gpu)

    def use_new_stream(self, gpu=0):
        self.stream = self.driver.new_stream(gpu)

    def place(self, memory, gpu):
        """Makes the host's memory count as the GPU's."""
        with self.on(gpu):
            return self.driver.order.add(Block(gpu, memory.nbytes, memory.reshape(-1).view(np.uint8)))

    def queue(self, name, gpu, action, **uses):
        spans = {use: [(each.ctypes.data, 0)] for use, each in uses.items()}
        self.driver.order.queue(name, self.driver.stream(self.stream, gpu), action, **spans)

    def fill(self, memory, value, gpu=0):
        self.queue("a neighbour's write", gpu, partial(memory.fill, value), writes=memory)

    def read(self, memory, gpu=0):
        """A function that waits for the copy, and gives it."""
        copy, stream = np.empty_like(memory), self.driver.stream(self.stream, gpu)
        place = np.asarray(SimpleNamespace(__array_interface__=memory.__array_interface__))  # It keeps nothing alive.
        self.queue("a neighbour's read", gpu, partial(np.copyto, copy, place), reads=memory)
        return lambda: self.driver.order.finish(stream.clock) or copy

    def export(self, memory, gpu, stream, **options):
        if gpu != self.gpu:
            raise BufferError("the array is not on the current GPU")
        own, theirs = (self.driver.stream(each, gpu) for each in (self.stream, stream))
        theirs.clock = joined(theirs.clock, own.clock)
        tensor, _ = dlpack.opened(capsule := memory.__dlpack__(**options))
        tensor.device_type, tensor.device_id = dlpack.CUDA, gpu
        return capsule

    def take(self, array):
        """As `from_dlpack` would, on the current stream. The result keeps the array alive."""
        tensor, _ = dlpack.opened(capsule := array.__dlpack__(stream=self.stream, max_version=(1, 0)))
        tensor.device_type, tensor.device_id = dlpack.CPU, 0
        return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))


class Array:
    """An array of a library that the runtime knows nothing about."""

    def __init__(self, library, contents, gpu=0):
        self.library, self.memory, self.gpu = library, np.array(contents), gpu
        library.place(self.memory, gpu)

    def __dlpack_device__(self):
        return dlpack.CUDA, self.gpu

    def __dlpack__(self, *, stream, max_version=None):
        with self.library.on(self.gpu):
            return self.library.export(self.memory, self.gpu, stream, max_version=max_version)


class OldArray(Array):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


class CupyArray(Array):
    @property
    def device(self):
        return self.library.on(self.gpu)

    def __dlpack__(self, *, stream, max_version=None):
        return self.library.export(self.memory, self.gpu, stream, max_version=max_version)


def as_cupy(library):
    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=library.stream * (library.stream != LEGACY)))
    return SimpleNamespace(ndarray=CupyArray, cuda=cuda)


def as_pytorch(library, monkeypatch):
    """Gives a function that makes a CPU tensor pass for one on a GPU. Its clones do too."""

    class CudaTensor(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cpu, is_cuda = False, True

        def get_device(self):
            return self.gpu

        def clone(self):
            return on_gpu(super().clone(), self.gpu)

        def __dlpack_device__(self):
            return dlpack.CUDA, self.gpu

        def __dlpack__(self, *, stream, max_version):
            return library.export(self.as_subclass(torch.Tensor), self.gpu, stream, max_version=max_version)

    def on_gpu(tensor, gpu=0):
        if tensor.const_data_ptr():
            library.place(torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy(), gpu)
        made = tensor.as_subclass(CudaTensor)
        made.gpu = gpu
        return made

    def current_stream(_):
        return SimpleNamespace(cuda_stream=library.stream * (library.stream != LEGACY))

    monkeypatch.setattr(torch.cuda, "device", library.on)
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    return on_gpu
