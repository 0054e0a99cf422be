"""Values, bindings, and the other calls that packages make of a session."""

import json
import pickle
import queue
import threading

import numpy as np
import onnxruntime
import pytest
from frontends.onnx.models import parse, save
from frontends.onnx.single_nodes import floats, node_model
from onnx import helper

import tensorweld as tw
import tensorweld.onnx as runtime
from tensorweld.onnx.capi import onnxruntime_pybind11_state as state

TWO = """(float[n, 3] x, int64[m] i) => (float[n, 3] y, float[m, 3] z) <float[3] w = {1, 2, 3}>
    { y = Add(x, w)  z = Gather(x, i) }"""
X, FEED = floats(4, 3), {"x": floats(4, 3), "i": np.array([3, 0])}
Y = X + np.float32([1, 2, 3])


@pytest.fixture
def session():
    return runtime.InferenceSession(parse(TWO).SerializeToString())


def test_only_the_outputs_that_are_asked_for_are_computed(session):
    bad = FEED | {"i": np.array([9])}
    np.testing.assert_array_equal(session.run(["y", "y"], bad), [Y, Y])
    with pytest.raises(IndexError):
        session.run(["z", "y"], bad)
    assert [each.shape for each in session.run(["z", "y"], FEED)] == [(2, 3), (4, 3)]


@pytest.mark.parametrize("module", [runtime, onnxruntime])
def test_bindings_use_the_callers_memory(module):
    session = module.InferenceSession(parse(TWO).SerializeToString())
    x, y, binding = X.copy(), np.zeros((4, 3), np.float32), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("i", module.OrtValue.ortvalue_from_numpy(FEED["i"]))
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    x += 1
    session.run_with_iobinding(binding)
    z, bound = binding.get_outputs()
    assert (bound.data_ptr(), z.shape(), z.data_type(), z.device_name()) == (
        y.ctypes.data,
        [2, 3],
        "tensor(float)",
        "cpu",
    )
    np.testing.assert_array_equal(y, x + np.float32([1, 2, 3]))
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], x[[3, 0]])


@pytest.mark.parametrize("start", [0, 1, 4])
def test_a_buffer_may_overlap_an_input(session, start):
    memory, binding = np.concatenate([X, X]), session.io_binding()
    binding.bind_cpu_input("x", memory[:4])
    binding.bind_cpu_input("i", FEED["i"])
    binding.bind_ortvalue_output("y", runtime.OrtValue.ortvalue_from_numpy(memory[start : start + 4]))
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(memory[start : start + 4], Y)
    np.testing.assert_array_equal(binding.get_outputs()[1].numpy(), X[[3, 0]])


@pytest.mark.parametrize(("shape", "dtype"), [((5, 3), np.float32), ((12,), np.float32), ((4, 3), np.float64)])
def test_a_buffer_that_does_not_fit_is_refused(session, shape, dtype):
    binding = session.io_binding()
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    binding.bind_ortvalue_output("y", runtime.OrtValue.ortvalue_from_shape_and_type(shape, dtype))
    with pytest.raises(state.InvalidArgument, match="expected a buffer"):
        session.run_with_iobinding(binding)


def test_a_cache_that_past_and_present_share_grows_in_place():
    def step(length, total):
        new = [floats(1, length, width, seed=total + width + at) for at, width in enumerate((64, 32, 32))]
        return dict(zip(["in0", "in1", "in2", "in5", "in6"], [*new, np.int32([total - 1]), np.array(total, np.int32)]))

    caches = [np.zeros((1, 2, 12, 16), np.float32) for _ in range(2)]
    first = list(step(5, 5).values())
    model, _ = node_model(
        "com.microsoft.GroupQueryAttention", [*first[:3], *caches, *first[3:]], outputs=3, num_heads=4, kv_num_heads=2
    )
    for at in (0, 1, 2):
        model.graph.output[at].CopyFrom(helper.make_tensor_value_info(f"out{at}", 1, None))
    ours, theirs = (each.InferenceSession(model.SerializeToString()) for each in (runtime, onnxruntime))
    binding, past = ours.io_binding(), [each[:, :, :0] for each in caches]
    binding.bind_output("out0")
    for cache, (before, after) in zip(caches, (("in3", "out1"), ("in4", "out2"))):
        binding.bind_ortvalue_input(before, shared := runtime.OrtValue.ortvalue_from_numpy(cache))
        binding.bind_ortvalue_output(after, shared)
    for length, total in ((5, 5), (1, 6), (3, 9)):
        for name, array in step(length, total).items():
            binding.bind_cpu_input(name, array)
        ours.run_with_iobinding(binding)
        wanted, *past = theirs.run(None, step(length, total) | {"in3": past[0], "in4": past[1]})
        np.testing.assert_allclose(binding.get_outputs()[0].numpy(), wanted, atol=1e-5)
        np.testing.assert_array_equal([each[:, :, :total] for each in caches], past)
    (explanation,) = (each.explain() for each in ours._models.values() if each.compile_count)
    assert not any(each.ops == ("copy",) for each in explanation.kernels)
    for name, array in step(4, 13).items():
        binding.bind_cpu_input(name, array)
    with pytest.raises(tw.ShapeError, match="room for 13 tokens"):
        ours.run_with_iobinding(binding)


def test_values_go_in_and_come_out(session):
    feed = {name: runtime.OrtValue.ortvalue_from_numpy(each.copy()) for name, each in FEED.items()}
    feed["x"].update_inplace(X * 0)
    (value,) = session.run_with_ort_values(["y"], feed)
    np.testing.assert_array_equal(np.from_dlpack(value), [[1, 2, 3]] * 4)
    assert (value.element_type(), value.tensor_size_in_bytes(), value.is_tensor()) == (1, 48, True)


def test_an_asynchronous_run_calls_back(session):
    answers = queue.Queue()
    session.run_async(["y"], FEED, lambda *given: answers.put(given), "mine")
    (y,), data, message = answers.get(timeout=60)
    assert (y.tolist(), data, message) == (Y.tolist(), "mine", "")
    session.run_async(None, {}, lambda *given: answers.put(given), None)
    assert "needs the input 'x'" in answers.get(timeout=60)[2]


def test_a_weight_can_be_replaced(tmp_path):
    options = runtime.SessionOptions()
    options.add_initializer("w", runtime.OrtValue.ortvalue_from_numpy(np.zeros(3, np.float32)))
    np.testing.assert_array_equal(runtime.InferenceSession(save(tmp_path, TWO), options).run(["y"], FEED), [X])
    options.add_initializer("w", np.zeros(4, np.float32))
    with pytest.raises(tw.ArgumentError, match=r"shape \(3,\) for 'w'"):
        runtime.InferenceSession(parse(TWO), options)


def test_a_profile_has_runs_and_kernels(tmp_path):
    options = runtime.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "run"))
    session = runtime.InferenceSession(parse(TWO), options)
    for _ in range(2):
        session.run(None, FEED)
    with open(session.end_profiling(), encoding="utf-8") as file:
        events = json.load(file)
    assert [each["name"] for each in events if each["cat"] == "Session"] == [
        "session_initialization",
        *["model_run"] * 2,
    ]
    assert any("node 'y' (Add)" in each["args"]["nodes"] for each in events if each["cat"] == "Node")


def test_terminate_stops_a_run_that_has_started():
    body = "g (int64 i, bool c, float s) => (bool d, float t) { d = Identity(c)  t = Cos(s) }"
    session = runtime.InferenceSession(
        parse(f'(int64 n, float x) => (float y) {{ y = Loop<body = {body}>(n, "", x) }}')
    )
    options, feed = runtime.RunOptions(), {"n": np.array(3), "x": np.array(0, np.float32)}
    session.run(None, feed, options)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(state.Fail, match="cancelled"):
        session.run(None, feed | {"n": np.array(2**62)}, options)
    options.terminate = False
    assert session.run(None, feed, options)[0] == pytest.approx(np.cos(np.cos(1)))


def test_a_seed_makes_sessions_repeatable(monkeypatch):
    monkeypatch.setattr("tensorweld.runtime.models.model._default_seed", None)
    runtime.set_seed(3)
    sessions = [runtime.InferenceSession(parse("() => (float[9] y) { y = RandomNormal<shape = [9]>() }")) for _ in "ab"]
    first, second = ([each.run(None, {})[0].tolist() for _ in range(2)] for each in sessions)
    assert first == second and first[0] != first[1]


def test_errors_are_the_runtimes_too(session, tmp_path):
    real = onnxruntime.capi.onnxruntime_pybind11_state
    with pytest.raises(real.NoSuchFile):
        runtime.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(real.InvalidArgument) as caught:
        session.run(None, FEED | {"x": X.astype(float)})
    again = pickle.loads(pickle.dumps(caught.value))
    assert (
        isinstance(again, state.InvalidArgument)
        and isinstance(again, tw.DTypeError)
        and str(again) == str(caught.value)
    )
