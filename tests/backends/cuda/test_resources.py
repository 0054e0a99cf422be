"""Memory, kernels and graphs on a GPU that is short of them, with the stand-in for the driver."""

import gc
from collections import deque

import numpy as np
import pytest
from backends.cuda.stand_in.driver import Refusal
from backends.cuda.stand_in.neighbours import Library

import tensorweld as tw
import tensorweld.onnx
from tensorweld.backends.cuda.runtime import graphs
from tensorweld.backends.table import backend_named

MB = 1 << 20
X = np.arange(40.0)[::-1].copy()


def three_launches(x):
    return np.cumsum(np.sort(x) * 2)


def assert_right(function, times):
    for turn in range(times):
        np.testing.assert_array_equal(function(X + turn), three_launches(X + turn))


def refuse(name):
    def hook():
        raise Refusal(name)

    return hook


def test_what_is_kept_for_reuse_is_given_up_before_memory_runs_out(machine):
    library = Library(machine(memory=64 * MB))
    spares = [tw.to_device(np.zeros(MB - 4, np.uint8)) for _ in range(30)]
    library.take(tw.to_device(np.zeros(3 * MB // 2, np.uint8)))
    del spares
    large = tw.to_device(np.zeros(63 * MB, np.uint8))
    with pytest.raises(tw.AllocationError, match=r"cannot allocate 2,097,152 bytes on the GPU, which has 1,048,"):
        tw.to_device(np.zeros(2 * MB, np.uint8))
    assert not np.asarray(large).any()


@pytest.mark.parametrize("call", ["cuMemAllocFromPoolAsync", "cuModuleLoadData", "cuLaunchKernel"])
@pytest.mark.parametrize("survivors", range(3))
def test_a_call_that_fails_at_any_point_spoils_no_later_one(call, survivors, driver):
    function = tw.jit(three_launches, device="cuda")
    driver.before[call] = lambda: driver.calls.count(call) > survivors and refuse("OUT_OF_MEMORY")()
    with pytest.raises(tw.AllocationError):
        function(X)
    driver.before.clear()
    assert_right(function, 4)
    assert driver.current is None


def test_a_repeated_call_is_one_graph(driver):
    assert_right(function := tw.jit(three_launches, device="cuda"), 6)
    driver.calls.clear()
    assert_right(function, 2)
    assert (driver.calls.count("cuGraphLaunch"), driver.calls.count("cuLaunchKernel")) == (2, 0)


def test_products_are_replayed_on_new_data(driver):
    function = tw.jit(lambda x, bias: np.tanh(np.tanh(x @ x + bias) @ x), device="cuda")
    for turn in range(6):
        x, bias = np.eye(40) * turn / 7, X / 50
        np.testing.assert_allclose(function(x, bias), np.tanh(np.tanh(x @ x + bias) @ x), rtol=1e-12)
    assert "cuGraphLaunch" in driver.calls


@pytest.mark.parametrize("mishap", ["another thread waits for the GPU", "no memory"])
def test_a_capture_that_fails_costs_only_time(mishap, driver):
    if mishap == "no memory":
        driver.before["cuGraphInstantiate"] = refuse("OUT_OF_MEMORY")
    else:
        driver.before["cuLaunchKernel"] = lambda: driver.entry("cuCtxSynchronize")()
    assert_right(tw.jit(three_launches, device="cuda"), 8)
    assert "cuStreamEndCapture" in driver.calls
    assert "cuGraphLaunch" not in driver.calls


def test_an_array_may_be_dropped_during_a_capture(driver):
    garbage = [tw.to_device(np.zeros(2 * MB, np.uint8))]
    driver.before["cuStreamEndCapture"] = garbage.clear
    assert_right(tw.jit(three_launches, device="cuda"), 6)
    assert not garbage
    assert "cuGraphLaunch" in driver.calls


def test_a_dropped_program_gives_back_its_weights_though_its_graph_remains(driver):
    weights = tw.constant(np.ones(MB))
    function = tw.jit(lambda x: three_launches(x) + weights[np.argmax(x)], device="cuda")
    for _ in range(6):
        function(X)
    assert "cuGraphLaunch" in driver.calls
    assert driver.bytes_in_use(0) > 8 * MB
    del function
    gc.collect()
    assert driver.bytes_in_use(0) < MB


def test_kernels_are_unloaded_once_no_program_or_graph_has_them(driver, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 2)
    backend_named("cuda").memory()._latest_kernels = deque(maxlen=1)
    assert_right(kept := tw.jit(three_launches, device="cuda"), 1)
    x, counts = tw.to_device(X), []
    for factor in range(3, 13):
        function = tw.jit(eval(f"lambda x: np.cumsum(np.sort(x) * {factor}) % {factor}"), device="cuda")
        for _ in range(4):
            function(x)  # It is still queued when its program is dropped.
        del function
        gc.collect()
        counts.append(sum(each.is_loaded for each in driver.modules))
    assert counts[-1] == counts[4] < len(driver.modules)
    assert_right(kept, 3)


def test_a_few_bytes_go_to_an_odd_address(driver):
    whole = tw.to_device(np.zeros(8, np.uint8))
    part = tw.onnx.values.array_at(whole._address + 1, "cuda", np.dtype(np.uint8), [4])
    tw.onnx.OrtValue(part).update_inplace(np.uint8([1, 2, 3, 4]))
    assert np.asarray(whole).tolist() == [0, 1, 2, 3, 4, 0, 0, 0]
