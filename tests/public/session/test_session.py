"""`tensorweld.onnx.InferenceSession`, call for call against ONNX Runtime's."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from frontends.onnx.models import parse

import tensorweld as tw
import tensorweld.onnx as runtime
from tensorweld.backends.table import backend_named

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
FEED = {"x": np.arange(6, dtype=np.float32).reshape(2, 1, 3), "count": np.array(4)}


@pytest.fixture(scope="module")
def model():
    model = parse("""(float[n, ?, 3] x, int64 count, float[3] w) => (float[a, b, 3] y, float[?, ?, ?] z, int64 twice)
        <float[3] w = {1, 2, 3}> { y = Add(x, w)  z = Neg(x)  twice = Add(count, count) }""")
    model.producer_name, model.doc_string, model.domain, model.model_version = "maker", "about", "org.example", 7
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    return model


@pytest.fixture(scope="module")
def ours(model):
    return runtime.InferenceSession(model.SerializeToString())


@pytest.fixture(scope="module")
def theirs(model):
    return onnxruntime.InferenceSession(model.SerializeToString())


def assert_same_outputs(actual, expected):
    assert type(actual) is list
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


@pytest.mark.parametrize("names", [None, [], ["z"], ("twice", "y", "twice")], ids=str)
def test_outputs_come_in_the_order_asked_for(ours, theirs, names):
    assert_same_outputs(ours.run(names, FEED), theirs.run(names, FEED))


@pytest.mark.parametrize("more", [{"x": [[[1, 2, 3]]]}, {"unused": None}, {"w": np.ones(3, np.float32)}], ids=str)
def test_lists_nones_and_overridden_weights(ours, theirs, more):
    call = {"output_names": None, "input_feed": FEED | more}
    assert_same_outputs(ours.run(**call, run_options=runtime.RunOptions()), theirs.run(**call))


@pytest.mark.parametrize("getter", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_ports(ours, theirs, getter):
    assert described(getattr(ours, getter)()) == described(getattr(theirs, getter)())


def test_ports_of_unknown_rank():
    data = parse("(float[] x) => (float[] y, float[n, 2] z) { y = Neg(x)  z = Abs(x) }").SerializeToString()
    ours, theirs = runtime.InferenceSession(data), onnxruntime.InferenceSession(data)
    assert described(ours.get_inputs() + ours.get_outputs()) == described(theirs.get_inputs() + theirs.get_outputs())


def test_metadata(ours, theirs):
    for name in (name for name in dir(theirs.get_modelmeta()) if name[0] != "_"):
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_attributes_and_defaults(name):
    ours, theirs = getattr(runtime, name)(), getattr(onnxruntime, name)()
    for attribute in (each for each in dir(theirs) if each[0] != "_" and not callable(getattr(theirs, each))):
        default = getattr(theirs, attribute)
        assert getattr(ours, attribute) == getattr(default, "value", default)
    with pytest.raises(AttributeError):
        ours.intra_op_threads = 1


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums(name):
    expected = {key: int(member) for key, member in getattr(onnxruntime, name).__members__.items()}
    assert getattr(runtime, name).__members__ == expected


@pytest.mark.parametrize("maker", [runtime, onnxruntime], ids=["ours", "theirs"])
def test_a_path_and_either_kind_of_options(model, theirs, tmp_path, maker):
    onnx.save(model, tmp_path / "model.onnx")
    options = maker.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = maker.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(tmp_path / "model.onnx", sess_options=options, providers=[(CPU, {"arena": 1})])
    assert_same_outputs(session.run(None, FEED), theirs.run(None, FEED))
    assert session.model._dispatcher._options.threads == 1
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_provider_options() == theirs.get_provider_options()


def test_a_size_that_is_overridden_is_pinned(model):
    sessions = []
    for maker in (runtime, onnxruntime):
        options = maker.SessionOptions()
        options.add_free_dimension_override_by_name("n", 5)
        options.add_free_dimension_override_by_name("absent", 1)
        sessions.append(maker.InferenceSession(model.SerializeToString(), options))
    assert described(sessions[0].get_inputs()) == described(sessions[1].get_inputs())
    with pytest.raises(tw.ShapeError, match=r"expected x to have shape \(5,"):
        sessions[0].run(None, FEED)


def test_without_a_gpu_the_cpu_runs_the_model(model, monkeypatch):
    monkeypatch.setattr(backend_named("cuda"), "is_available", lambda: False)
    assert (runtime.get_available_providers(), runtime.get_device()) == ([CPU], "CPU")
    with pytest.warns(UserWarning, match=f"{CUDA} is not available") as caught:
        assert runtime.InferenceSession(model, providers=[CUDA]).get_providers() == [CPU]
    assert caught[0].filename == __file__


def test_the_first_available_provider_is_chosen(model, driver):
    assert (runtime.get_available_providers(), runtime.get_device()) == ([CUDA, CPU], "GPU")
    session = runtime.InferenceSession(model, providers=[CUDA, CPU], provider_options=[{"device_id": 0}, {}])
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    assert session.model._dispatcher._options.device == "cuda:0"
    session.set_providers([CPU, CUDA])
    assert (session.get_providers(), session.model._dispatcher._options.device) == ([CPU], "cpu")
    with pytest.raises(tw.ArgumentError, match="expected a GPU's number as device_id, got '-1'"):
        session.set_providers([(CUDA, {"device_id": -1})])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda session: session.run(["nothing"], FEED), "no output 'nothing'"),
        (lambda session: session.run("y", FEED), "a list of output names"),
        (lambda session: session.run(None, {"x": FEED["x"]}), "needs the input 'count'"),
        (lambda session: session.run(None, FEED | {"count": np.array(1.0)}), "count to have dtype int64"),
        (lambda session: session.run(None, FEED, runtime.RunOptions(terminate=True)), "cancelled"),
        (lambda session: session.set_providers([CPU], [{}, {}]), "options for each of 1 providers"),
        (lambda session: session.set_providers([3]), "a provider's name"),
        (lambda session: session.run_with_iobinding(session.io_binding()), "at least one bound output"),
        (lambda session: runtime.InferenceSession(3), "a model's path or bytes"),
        (lambda session: runtime.InferenceSession(b"", [CPU]), "expected SessionOptions"),
        (lambda session: runtime.InferenceSession(b"not a model"), "not an ONNX model"),
    ],
)
def test_bad_calls_name_their_cause(ours, call, message):
    with pytest.raises(tw.TensorweldError, match=message):
        call(ours)


def test_the_optimised_file_is_a_model_for_a_later_session(model, theirs, tmp_path):
    runtime.InferenceSession(model, runtime.SessionOptions(optimized_model_filepath=str(tmp_path / "better.onnx")))
    assert_same_outputs(runtime.InferenceSession(tmp_path / "better.onnx").run(None, FEED), theirs.run(None, FEED))


def test_what_each_import_loads():
    program = """import sys, tensorweld
assert not {"onnx", "tensorweld.onnx"} & sys.modules.keys()
import tensorweld.onnx
assert "onnxruntime" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
