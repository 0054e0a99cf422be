"""Sharing a GPU with other libraries: their arrays, streams and allocators, with the stand-in for the driver."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from backends.cuda.stand_in import neighbours
from backends.cuda.stand_in.neighbours import Array, CupyArray, Library, OldArray

import tensorweld as tw
from tensorweld.backends.arrays import dlpack
from tensorweld.backends.cuda.runtime import pool
from tensorweld.frontends.torch import gpus, tensors

ONES = np.ones(50, np.float32)


@pytest.fixture
def library(machine, monkeypatch):
    library = Library(machine(capabilities=(90, 90)))
    monkeypatch.setitem(sys.modules, "cupy", neighbours.as_cupy(library))
    return library


@pytest.fixture
def on_gpu(library, monkeypatch):
    return neighbours.as_pytorch(library, monkeypatch)


@pytest.fixture
def double():
    return tw.jit(lambda x: x * 2, device="cuda")


def test_the_stand_in_runs_nothing_early_and_notices_a_race(library, double):
    result = double(tw.to_device(ONES))
    memory = library.take(result)
    assert not (memory == 2).any()
    library.use_new_stream()
    with pytest.raises(AssertionError, match="a neighbour's read is not ordered after a kernel"):
        library.read(memory)
    library.driver.order.violations.clear()


@pytest.mark.parametrize("kind", [Array, OldArray, CupyArray])
@pytest.mark.parametrize("gpu", [0, 1])
def test_a_side_stream_is_waited_for_and_waits(kind, gpu, library, double):
    x = kind(library, ONES, gpu)
    library.use_new_stream(gpu)
    library.fill(x.memory, 3, gpu)
    result = double(x)
    library.fill(x.memory, 7, gpu)
    assert result.device == f"cuda:{gpu}"
    np.testing.assert_array_equal(np.asarray(result), 6 * ONES)


def test_a_library_that_names_its_stream_is_not_waited_for(library, double):
    x = CupyArray(library, ONES)
    library.use_new_stream()
    double(x), double(x)
    assert library.driver.order.waits == 0


def test_a_value_that_is_kept_follows_its_owners_later_work(library, double):
    x = CupyArray(library, ONES)
    library.use_new_stream()
    value = tw.onnx.OrtValue.from_dlpack(x)
    library.fill(x.memory, 4)
    np.testing.assert_array_equal(value.numpy(), 4 * ONES)
    value.update_inplace(5 * ONES)
    np.testing.assert_array_equal(library.read(x.memory)(), 5 * ONES)


def test_only_an_array_that_is_known_to_be_writeable_is_written(library, double):
    increment = tw.jit(lambda x: x + 1, device="cuda", donate=["x"])
    increment(x := Array(library, ONES))
    np.testing.assert_array_equal(x.memory, 2 * ONES)
    x.memory.flags.writeable = False
    np.testing.assert_array_equal(np.asarray(double(x)), 4 * ONES)
    for each in (x, OldArray(library, ONES)):
        with pytest.raises(tw.ArgumentError, match="read-only"):
            increment(each)


@pytest.mark.parametrize(
    ("offset", "word", "message"), [(0, 2, "version 1 of DLPack, got version 2"), (32, 0, "null pointer")]
)
def test_a_capsule_that_cannot_be_read_is_refused(offset, word, message, library, double):
    class Odd(Array):
        def __dlpack__(self, **options):
            tensor, _ = dlpack.opened(capsule := super().__dlpack__(**options))
            ctypes.c_uint64.from_address(ctypes.addressof(tensor) - 32 + offset).value = word
            return capsule

    with pytest.raises(tw.ArgumentError, match=message):
        double(Odd(library, ONES))


@pytest.mark.parametrize("moves_later", [False, True])
@pytest.mark.parametrize("most_contested", [0, 100])
def test_a_result_outlives_its_readers_on_any_stream(moves_later, most_contested, library, double, monkeypatch):
    """A consumer may take it on the default stream, and then count on `record_stream`."""
    monkeypatch.setattr(pool, "_MOST_CONTESTED", most_contested)
    ones, fives = tw.to_device((ONES, 5 * ONES))
    memory = library.take(double(ones)) if moves_later else None
    library.use_new_stream()
    if moves_later:
        library.driver.stream(library.stream, 0).clock = library.driver.contexts[0].legacy.clock
    else:
        memory = library.take(double(ones))
    copy = library.read(memory)
    del memory
    np.testing.assert_array_equal(np.asarray(double(fives)), 10 * ONES)
    np.testing.assert_array_equal(copy(), 2 * ONES)
    assert library.driver.calls.count("cuCtxSynchronize") == (most_contested == 0)


def test_a_consumer_may_ask_for_a_copy(library):
    array = tw.to_device(ONES)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), ONES)
    copy, _ = dlpack.opened(capsule := array.__dlpack__(copy=True))
    array.synchronize()
    assert copy.data != array._address
    assert ctypes.string_at(copy.data, ONES.nbytes) == ONES.tobytes()
    with pytest.raises(BufferError, match="copied only to the host"):
        array.__dlpack__(dl_device=(dlpack.CUDA, 1))
    del capsule


def test_a_call_inside_anothers_capture_is_refused(library, on_gpu, double):
    x = tw.to_device(ONES)
    library.use_new_stream()
    library.driver.stream(library.stream, 0).captured = []
    with pytest.raises(tw.UnsupportedError, match="cannot be captured in a CUDA graph"):
        gpus.call_on(torch.device("cuda", 0), double, x)


FLAGGED = {
    "zeros": (lambda: torch._efficientzerotensor(3), [0, 0, 0]),
    "negated": (lambda: torch.tensor([1j, 2j, 3j]).conj().imag, [-1, -2, -3]),
}


@pytest.mark.parametrize("name", FLAGGED)
def test_a_tensor_whose_values_are_not_in_its_memory(name, on_gpu, double):
    make, values = FLAGGED[name]
    for device, tensor in (("cuda", on_gpu(make(), 1)), ("cpu", make())):
        assert np.asarray(tw.jit(lambda x: x + 1, device=device)(tensor)).tolist() == [each + 1 for each in values]
        with pytest.raises(tw.ArgumentError, match="read-only"):
            tw.jit(lambda x: x + 1, device=device, donate=["x"])(tensor)


def test_a_piece_gets_its_results_from_pytorchs_allocator_on_pytorchs_stream(library, on_gpu, monkeypatch):
    class Storage(torch.UntypedStorage):
        def __new__(cls, size, device):
            storage = torch.empty(size + 3 & -4, dtype=torch.uint8).untyped_storage()
            on_gpu(torch.empty(0, dtype=torch.uint8).set_(storage), device.index)
            return storage

    x, zeros = (on_gpu(each, 1) for each in (torch.ones(5, 4).T, torch._efficientzerotensor(4, 5)))
    monkeypatch.setattr(gpus, "torch", SimpleNamespace(**vars(torch) | {"UntypedStorage": Storage}))
    library.use_new_stream(1)
    library.fill(memory := x.as_subclass(torch.Tensor).numpy(), 3, 1)
    function = tw.jit(lambda x, y: (x + y).T, device="cuda:1")
    array = gpus.call_on(torch.device("cuda", 1), function, *map(tensors.as_array, (x, zeros)))
    library.fill(memory, 9, 1)
    result = tensors.as_tensor(array, (1, 0))
    assert (result.shape, result.stride(), result._is_view()) == ((4, 5), (1, 4), False)
    assert result.untyped_storage().data_ptr() == array._owner.storage.data_ptr()
    assert library.driver.order.waits == 0
    np.testing.assert_array_equal(library.read(result.numpy(), 1)(), np.full((4, 5), 3))
