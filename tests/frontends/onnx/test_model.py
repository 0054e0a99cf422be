"""A loaded model's interface: ports, calls, programs, and the errors of a wrong call."""

import subprocess
import sys

import numpy as np
import pytest
from frontends.onnx.models import parse, save

import tensorweld as tw
from tensorweld.ir.text.printer import large_constants
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError

ADD = "(float[n, 2] x, float[n, 2] y) => (float[] sum, float[] x) { [adder] sum = Add(x, y) }"


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.fixture
def model(tmp_path):
    return tw.load(save(tmp_path, ADD))


def test_ports_have_inferred_shapes_before_any_compiling(model):
    described = [(port.name, port.dtype, port.shape) for port in (*model.inputs, *model.outputs)]
    assert described == [(name, np.float32, ("n", 2)) for name in ("x", "y", "sum", "x")]
    assert model.compile_count == 0


def test_any_sizes_strides_and_spellings_share_one_program(model):
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    for each in (x, x[:0], x[:1], x[::-1], np.asfortranarray(x), x.astype(">f4"), x.tolist()):
        total, same = model(y=each, x=each)
        np.testing.assert_array_equal(total, np.multiply(each, 2))
        assert not np.shares_memory(same, x)
    assert model.compile_count == 1


def test_explaining_before_any_run_compiles_the_program_that_runs_use(model):
    assert "add" in model.explain()
    feed = {"x": ones(3, 2), "y": ones(3, 2)}
    assert model.run(feed)[0].sum() == 12
    assert "add" in model.explain(feed)
    assert "add" in model.profile(feed)
    assert model.compile_count == 1


def test_sizes_that_share_a_name_may_still_broadcast(model):
    assert model(x=ones(3, 2), y=ones(3, 2))[0].shape == model(x=ones(3, 2), y=ones(1, 2))[0].shape == (3, 2)
    assert model(x=ones(5, 2), y=ones(1, 2))[0].shape == (5, 2)
    assert model.compile_count == 2


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"z": ones(1)}, ArgumentError, r"has no input 'z': expected \['x', 'y'\], got \['x', 'y', 'z'\]"),
        ({"y": None}, ArgumentError, "needs the input 'y'"),
        ({"y": np.ones((3, 2))}, DTypeError, "expected y to have dtype float32, got float64"),
        ({"y": "text"}, DTypeError, "expected y to have dtype float32, got <U4"),
        ({"y": [[1, 2], [3]]}, ArgumentError, "expected y to be an array of float32"),
        ({"y": ones(3)}, ShapeError, r"expected y to have shape \('n', 2\), got \(3,\)"),
        ({"y": ones(3, 1)}, ShapeError, r"expected y to have shape \('n', 2\), got \(3, 1\)"),
        (
            {"y": ones(4, 2)},
            ShapeError,
            r"node 'adder' \(Add\): cannot broadcast shapes \(3, 2\) and \(4, 2\)",
        ),
    ],
)
def test_a_wrong_call_is_explained_and_changes_nothing(model, change, error, message):
    right = {"x": ones(3, 2), "y": ones(3, 2)}
    for count in (0, 1):
        with pytest.raises(error, match=message):
            model.run({name: item for name, item in (right | change).items() if item is not None})
        assert model.compile_count == count
        assert model.run(right)[0].sum() == 12


@pytest.mark.parametrize("shapes", [{"n": 3}, {"x": (3, None), "y": (3, 2)}])
def test_pinned_sizes_are_known_and_enforced(shapes, tmp_path):
    model = tw.load(save(tmp_path, ADD), shapes=shapes)
    assert model.inputs[0].shape == model.outputs[0].shape == (3, 2)
    with pytest.raises(ShapeError, match=r"expected x to have shape \(3, 2\), got \(4, 2\)"):
        model(x=ones(4, 2), y=ones(4, 2))


def test_a_pin_must_name_something(tmp_path):
    with pytest.raises(ArgumentError, match="shapes lists 'batch'"):
        tw.load(save(tmp_path, ADD), shapes={"batch": 1})


def test_an_input_of_unknown_rank_waits_for_a_call(tmp_path):
    model = tw.load(save(tmp_path, "(float[] x) => (float[] y) { y = Transpose(x) }"))
    assert model.inputs[0].shape is model.outputs[0].shape is None
    with pytest.raises(ArgumentError, match="pass inputs to explain"):
        model.explain()
    assert [model(x=ones(*shape))[0].shape for shape in ((2, 3), (1, 2, 3))] == [(3, 2), (3, 2, 1)]


def test_a_model_is_not_blamed_for_our_assumptions(tmp_path):
    weights = "<float[2] two = {1, 2}, float[3] three = {1, 2, 3}>"
    graph = f"(float[n] x) => (float[] a, float[] b) {weights} {{ a = Add(x, two) b = Add(x, three) }}"
    assert [each.tolist() for each in tw.load(save(tmp_path, graph))(x=[1])] == [[2, 3], [2, 3, 4]]


def test_every_program_shares_the_weights(tmp_path):
    weights = f"float[100] w = {{{', '.join(['1'] * 100)}}}"  # An input with a default counts as a weight.
    model = tw.load(save(tmp_path, parse(f"(float[n] x, {weights}) => (float[] y) {{ y = Add(x, w) }}")))
    constants = set()
    for size in (100, 1):
        model(x=ones(size))
        constants.update(large_constants(model._dispatcher.latest.traced.graph))
    assert (model.compile_count, len(constants), len(model.inputs)) == (2, 1, 1)


def test_importing_tensorweld_leaves_onnx_and_lark_alone():
    program = "import sys, tensorweld; assert not {'onnx', 'lark'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
