"""Device arrays, errors, and what is kept between calls."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorweld as tw
from tensorweld.backends.arrays import device_array
from tensorweld.backends.arrays.copying import overwrite
from tensorweld.backends.cuda import walker
from tensorweld.backends.cuda.codegen import ptx
from tensorweld.backends.cuda.runtime import simulator
from tensorweld.backends.table import backend_named
from tensorweld.compiler import pipeline

pytestmark = pytest.mark.parametrize("gpu", ["device", "stand-in"], indirect=True)


def test_results_stay_where_the_arguments_are(gpu):
    function = tw.jit(lambda x, y, scale: (x * scale + y, x.sum(), x.shape[0] * 2), device=gpu)
    x = np.arange(6, dtype=np.float32)
    assert [type(each) for each in function(x, x, 2.0)] == [np.ndarray, np.float32, int]
    result, total, count = function(tw.to_device(x, gpu), x, 3.0)
    assert repr(result) == f"DeviceArray(shape=(6,), dtype=float32, device={gpu!r})"
    np.testing.assert_array_equal(np.asarray(result), 4 * x)
    assert (float(total), count, function.compile_count) == (15, 12, 1)


def test_to_device_keeps_the_nesting(gpu):
    x = np.arange(6).reshape(2, 3).T
    moved = tw.to_device({"x": x, "sparse": tw.RowSparse(np.array([1]), np.ones((1, 2)), 3), "rate": 0.5}, gpu)
    assert (moved["rate"], moved["sparse"].values.device, moved["x"].shape) == (0.5, gpu, (3, 2))
    assert tw.to_device(moved["x"], gpu) is moved["x"]
    np.testing.assert_array_equal(tw.to_device(moved, "cpu")["x"], x, strict=True)
    np.testing.assert_array_equal(np.asarray(copy.deepcopy(moved["x"])), x)
    np.testing.assert_array_equal(
        np.asarray(tw.jit(tw.RowSparse.to_dense, device=gpu)(moved["sparse"])), [[0, 0], [1, 1], [0, 0]]
    )


@pytest.mark.parametrize("dtype", [np.bool_, np.int32, ml_dtypes.bfloat16, np.complex64])
def test_dlpack_shares_the_memory_and_keeps_it_alive(dtype, gpu):
    if gpu == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch's CUDA build")
    array = tw.to_device(np.ones((2, 3), dtype), gpu)
    tensor = torch.from_dlpack(array)
    assert str(tensor.dtype) == f"torch.{np.dtype(dtype)}"
    tensor[0] = 0
    np.testing.assert_array_equal(np.asarray(array), np.array([[0] * 3, [1] * 3], dtype))
    del array
    gc.collect()
    tw.to_device(np.zeros((2, 3), dtype), gpu)
    assert tensor.tolist() == [[0] * 3, [1] * 3]


def test_a_device_array_is_refused_by_a_program_for_the_cpu(gpu):
    function = tw.jit(np.negative)
    function(np.ones(3))
    with pytest.raises(tw.ArgumentError, match=f"on the device '{gpu}', but the program is for 'cpu'"):
        function(tw.to_device(np.ones(3), gpu))


def test_a_bad_index_is_reported_before_a_donated_array_is_written(gpu):
    function = tw.jit(lambda x, ids: x.at[ids].add(1), device=gpu, donate=["x"])
    x = tw.to_device(np.zeros(5, np.float32), gpu)
    with pytest.raises(tw.IndexingError, match=r"test_runtime.py:\d+: index 7 is out of range.* size 5"):
        function(x, np.array([0, 7, 2]))
    assert function(x, np.array([0, -1, 0])) is x
    np.testing.assert_array_equal(np.asarray(x), [2, 0, 0, 0, 1])


def test_a_donated_array_may_not_overlap_another(gpu):
    x = tw.to_device(np.zeros(5), gpu)
    with pytest.raises(tw.ArgumentError, match="x and y share memory"):
        tw.jit(lambda x, y: x + y[::-1], device=gpu, donate=["x"])(x, x)


def test_a_size_that_depends_on_the_data_is_checked(gpu):
    function = tw.jit(lambda x, y: x[x > 0] + y, device=gpu)
    np.testing.assert_array_equal(function(np.array([1, 0, 2]), np.array([10, 20])), [11, 22])
    with pytest.raises(tw.ShapeError, match="3"):
        function(np.array([1, 3, 2]), np.array([10, 20]))


def test_exhausted_memory_is_an_error_and_the_device_goes_on(gpu):
    function = tw.jit(lambda x, count: tw.zeros((count, count)) + x, device=gpu)
    with pytest.raises(tw.AllocationError, match="cannot allocate 800,000,000,000,000 bytes"):
        function(np.ones(()), 10**7)
    with pytest.raises(tw.AllocationError, match="does not fit in 64 bits"):
        function(np.ones(()), 2**40)
    np.testing.assert_array_equal(function(np.ones(()), 2), np.ones((2, 2)))


def three_launches(x):
    return np.cumsum(np.sort(x) * 2)


def test_repeated_calls_see_new_data_at_new_and_old_addresses(gpu, monkeypatch):
    monkeypatch.setattr(walker, "MOST_SCRIPTS", 3)
    function, generator, kept = tw.jit(three_launches, device=gpu), np.random.default_rng(0), []
    for turn in range(150):
        x = generator.integers(0, 99, 9 + turn // 30)
        result = function(tw.to_device(x, gpu))
        kept += [(result, three_launches(x))] if turn % 3 == 0 else []
        np.testing.assert_array_equal(np.asarray(result), three_launches(x))
    for result, expected in kept:
        np.testing.assert_array_equal(np.asarray(result), expected)


def test_threads_share_a_function(gpu):
    function = tw.jit(three_launches, device=gpu)
    inputs = [np.random.default_rng(seed).integers(0, 99, 20) for seed in range(40)]
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(function, inputs)), list(map(three_launches, inputs)))


def test_profile_times_each_kernel_and_leaves_donated_arrays(gpu):
    x = tw.to_device(np.ones(300), gpu)
    profile = tw.jit(lambda x: np.cumsum(x) + 1, device=gpu, donate=["x"]).profile(x)
    assert len(profile.kernels) == 2
    assert all(each.seconds > 0 for each in profile.kernels)
    np.testing.assert_array_equal(np.asarray(x), np.ones(300))


def test_the_dump_has_each_stage(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_DUMP", str(tmp_path))
    tw.jit(lambda x: x * 0.8125 + 3, device=gpu)(np.ones(8, np.float32))
    (listing,) = tmp_path.glob("*/*.ptx")
    assert "ld.global.nc.v4" in listing.read_text()


def test_a_copy_stays_on_the_device_and_leaves_what_lies_between(gpu):
    whole, part = np.arange(60, dtype=np.int16).reshape(3, 5, 4), -np.arange(24, dtype=np.int16).reshape(3, 2, 4)
    for contents in (tw.to_device(part, gpu), part):
        target = tw.to_device(whole, gpu)
        overwrite(device_array.start_of(target, 1, 2), contents)
        np.testing.assert_array_equal(np.asarray(target), np.concat([part, whole[:, 2:]], axis=1))


def test_a_program_comes_back_from_the_disk_cache(gpu, tmp_path, monkeypatch):
    table = tw.constant(np.arange(1200, dtype=np.float32).reshape(40, 30) % 7)

    def function(x, ids):
        total = 0.0
        for each in ids:
            total += x[each, 0] * 0.625
        return np.maximum(x @ table, 3.25), total

    def forbidden(*_, **__):
        raise AssertionError("it was compiled again")

    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "1000")
    x, ids, device = np.ones((9, 40), np.float32), np.arange(9), backend_named(gpu).memory()

    def check():
        device._kernels.clear()
        compiled = tw.jit(function, device=gpu)
        for got, wanted in zip(compiled(x, ids), function(x, ids)):
            np.testing.assert_array_equal(got, wanted)
        with pytest.raises(tw.IndexingError, match=r"test_runtime.py:\d+: index 9"):
            compiled(x, ids + 1)

    check()
    with monkeypatch.context() as patch:
        for module, name in ((pipeline, "build"), (ptx, "compile_assembly"), (simulator, "compile_object")):
            patch.setattr(module, name, forbidden)
        check()


def test_the_cache_tells_tf32_from_float32(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "1000")
    x, asked, device = np.ones((40, 40), np.float32), [], backend_named(gpu).memory()
    product = device._product
    monkeypatch.setattr(device, "_product", lambda *given, tf32: asked.append(tf32) or product(*given, tf32=tf32))
    for tf32 in (True, False, True):
        tw.jit(np.matmul, device=gpu, tf32=tf32)(x, x)
    assert asked == [True, False, True]
