"""Finding and choosing GPUs, with the stand-in for the driver."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frontends.onnx.models import save

import tensorweld as tw
import tensorweld.onnx
from tensorweld.backends.table import backend_named

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.arange(1200, dtype=np.float32).reshape(40, 30) % 5
NEGATION = "(float[n, 30] x) => (float[n, 30] y) { y = Neg(x) }"


def in_a_child(action):
    """Whether it holds in a forked process."""
    if not (child := os.fork()):
        try:
            os._exit(not action())
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_asking_for_providers_and_loading_leave_cuda_unstarted(driver, tmp_path):
    assert tw.onnx.get_available_providers() == [CUDA, CPU]
    assert backend_named("cuda").describe() == {"cuda": "compute capability 9.0"}
    session = tw.onnx.InferenceSession(save(tmp_path, NEGATION), providers=[CUDA])
    assert not driver.calls
    assert in_a_child(lambda: np.array_equal(session.run(None, {"x": X})[0], -X))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("starter", ["tensorweld", "another library"])
def test_a_child_that_was_forked_too_late_is_told_so(starter, driver):
    tw.to_device(X) if starter == "tensorweld" else driver.set_device(0)

    def is_told():
        with pytest.raises(tw.DeviceError, match=r'forked after CUDA had started.*"spawn"'):
            tw.to_device(X)
        return True

    assert in_a_child(is_told)


@pytest.mark.parametrize(
    ("capabilities", "visible", "is_available"),
    [((), None, False), ((70,), None, False), ((70, 86), "1", True)]
    + [((90,), each, False) for each in ("", "-1", "1,0")]
    + [((90,), each, True) for each in ("0", "0,7", "GPU-8932f937")],
)
def test_which_machines_have_the_provider(capabilities, visible, is_available, machine, monkeypatch):
    machine(capabilities=capabilities)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (CUDA in tw.onnx.get_available_providers()) == is_available


@pytest.mark.parametrize(
    ("capabilities", "device", "message"),
    [
        ((), "cuda", "needs an NVIDIA GPU and its driver: .*NO_DEVICE"),
        ((70,), "cuda", "needs compute capability 7.5 or later, and this GPU has 7.0"),
        ((90, 90), "cuda:2", "no device 'cuda:2': the process sees 2 GPUs"),
    ],
)
def test_an_unusable_gpu_is_named(capabilities, device, message, machine):
    machine(capabilities=capabilities)
    with pytest.raises(tw.DeviceError, match=message):
        tw.jit(np.negative, device=device)(X)


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda:01", "cuda:one", "cuda:0:0", "cpu:0", 0])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(tw.ArgumentError, match="or one such as 'cuda:1'"):
        tw.jit(np.negative, device=name)


def test_a_numbered_device_touches_no_other_gpu(machine):
    driver, weights = machine(capabilities=(90, 75)), tw.constant(X.T)
    result = tw.jit(lambda x: np.tanh(x @ weights), device="cuda:1")(tw.to_device(X, "cuda:1"))
    assert (result.device, result.__dlpack_device__(), copy.deepcopy(result).device) == ("cuda:1", (2, 1), "cuda:1")
    np.testing.assert_allclose(np.asarray(result), np.tanh(X @ X.T), rtol=1e-6)
    assert (list(driver.contexts), driver.current) == ([1], None)


def test_one_compile_serves_each_threads_current_gpu(machine):
    driver, weights = machine(capabilities=(80, 90, 86)), tw.constant(X.T)
    function = tw.jit(lambda x: x @ weights + 1.5, device="cuda")

    def work(gpu):
        driver.set_device(gpu)
        on_host, on_device = function(X), function(tw.to_device(X))
        np.testing.assert_array_equal([on_host, np.asarray(on_device)], [X @ X.T + 1.5] * 2)
        return on_device.device, driver.current and driver.current.gpu

    with ThreadPoolExecutor(4) as threads:
        outcomes = list(threads.map(work, [2, None, 1, 0]))
    assert outcomes == [("cuda:2", 2), ("cuda:0", None), ("cuda:1", 1), ("cuda:0", 0)]
    assert function.compile_count == 1


def test_pytorchs_current_gpu_counts_before_the_driver_has_heard_of_it(machine, monkeypatch):
    import torch

    machine(capabilities=(90, 90)).set_device(0)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert tw.to_device(X).device == "cuda:1"


def test_a_call_goes_where_its_arrays_are_and_they_must_agree(machine):
    machine(capabilities=(90, 90))
    first, second = (tw.to_device(X, each) for each in ("cuda:0", "cuda:1"))
    function = tw.jit(np.add, device="cuda")
    assert function(second, X).device == "cuda:1"
    with pytest.raises(tw.ArgumentError, match="on one GPU, got some on 'cuda:0' and one on 'cuda:1'"):
        function(first, second)
    pinned = tw.jit(np.negative, device="cuda:0")
    pinned(first)
    with pytest.raises(tw.ArgumentError, match="on the device 'cuda:1', but the program is for 'cuda:0'"):
        pinned(second)
    np.testing.assert_array_equal(np.asarray(pinned(tw.to_device(second, "cuda:0"))), -X)


def test_a_session_takes_a_device_id_whichever_gpu_is_current(machine, tmp_path):
    (driver := machine(capabilities=(90, 90, 90))).set_device(2)
    for options, gpu in (({"device_id": 1}, 1), ({}, 0)):
        session = tw.onnx.InferenceSession(save(tmp_path, NEGATION), providers=[(CUDA, options)])
        value = tw.onnx.OrtValue.ortvalue_from_numpy(X, "cuda", gpu)
        (result,) = session.run_with_ort_values(None, {"x": value})
        assert (result.device_name(), result.__dlpack_device__()) == ("cuda", (2, gpu))
        np.testing.assert_array_equal(result.numpy(), -X)
    assert not driver.bytes_in_use(2)


def test_a_first_compile_needs_no_current_context(driver):
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(tw.jit(lambda x: np.sort(x @ x.T), device="cuda"), X).result()
        assert thread.submit(lambda: driver.current).result() is None
    np.testing.assert_array_equal(result, np.sort(X @ X.T))


@pytest.mark.skipif(backend_named("cuda").is_available(), reason="there is a GPU")
def test_a_missing_driver_is_named():
    with pytest.raises(tw.DeviceError, match="needs an NVIDIA GPU and its driver"):
        tw.jit(np.negative, device="cuda")(np.ones(3))


def test_a_missing_package_is_named():
    program = "import sys; sys.modules['cuda'] = None; import tensorweld as tw; tw.to_device(tw.ones(3))"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "DeviceError: the cuda device needs the package cuda" in error
    assert 'pip install ".[cuda]"' in error
