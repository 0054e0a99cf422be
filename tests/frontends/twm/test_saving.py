"""Functions and models, saved and loaded again."""

import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from frontends.paddle import recordings

import tensorweld as tw
from tensorweld.runtime.saving import container

rng = np.random.default_rng(0)
WEIGHTS = rng.integers(-3, 3, (20, 30)).astype(np.float32)
X = rng.integers(-3, 3, (4, 20)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.twm"


def reloaded(function, path, *calls, device="cpu", **options):
    compiled = tw.jit(function, device="reference", **options)
    for arguments in calls:
        compiled(*arguments)
    compiled.save(path)
    return tw.load(path, device=device)


def onnx_model(tmp_path, text, **weights):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]> m ' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, tmp_path / "model.onnx")
    return tw.load(tmp_path / "model.onnx")


def test_a_function_becomes_a_model_with_named_arrays(path, device):
    def layer(params, x, scale, count):
        return {"y": (x @ WEIGHTS + params["bias"]) * scale, "first": x[:count], "note": None}

    model = reloaded(layer, path, ({"bias": WEIGHTS[0]}, X, 0.5, 2), device=device)
    assert [port.name for port in model.inputs] == ["params.bias", "x", "scale", "count"]
    assert [port.name for port in model.outputs] == ["output.first", "output.y"]
    for rows, scale, count in ((4, 2.0, 3), (1, 0.25, 1), (0, 1.0, 5)):
        expected = layer({"bias": WEIGHTS[1]}, X[:rows], scale, count)
        first, y = model.run({"params.bias": WEIGHTS[1], "x": X[:rows], "scale": scale, "count": count})
        np.testing.assert_array_equal(first, expected["first"], strict=True)
        np.testing.assert_array_equal(y, expected["y"], strict=True)
    assert model.compile_count == 1


def test_packed_weights_are_saved_plain_and_once(path):
    weights = tw.constant(rng.standard_normal((300, 300)).astype(np.float32))
    compiled, x = tw.jit(lambda x, y: x @ weights + y), np.eye(300, dtype=np.float32)
    compiled(x, x), compiled(x, x[:1])
    compiled.save(path)
    assert path.read_bytes().count(weights.tobytes()) == 1
    assert path.stat().st_size < weights.nbytes + 10_000


def test_sizes_may_arrive_as_1_though_no_call_had_them(path):
    model = reloaded(lambda x, y: np.sum(x * y, axis=0), path, (X, X))
    for x, y in ((X, X), (X[:1], X), (X, X[:, :1]), (X[:1], X[:, :1])):
        np.testing.assert_array_equal(model(x=x, y=y)[0], np.sum(x * y, axis=0))
    with pytest.raises(tw.ShapeError, match=r"expected y to have shape \(4, 20\), got \(3, 20\)"):
        model(x=X, y=X[:3])


def test_a_closed_over_array_is_saved_as_it_is_now_in_every_graph(path):
    weights = np.ones(20, np.float32)
    compiled = tw.jit(lambda x, y: (x + y) * weights)
    compiled(X, X)
    weights[:] = 100
    compiled.save(path)
    weights[:] = 7
    for y in (X, X[:1]):
        np.testing.assert_array_equal(tw.load(path)(x=X, y=y)[0], (X + y) * 100)


def test_both_sides_of_a_branch_on_a_number_are_saved(path):
    def function(x, n, scale):
        return x * (2 if scale > 1 else 3) if n > 4 else x + len(x)

    model = reloaded(function, path, (X, 9, 1.5))
    for x, n, scale in ((X[:2], 5, 0.25), (X, 4, 1.5), (X, 100, 2.0), (X[:2], 1, 0.5)):
        np.testing.assert_array_equal(model(x=x, n=n, scale=scale)[0], function(x, n, scale))


def test_each_trace_is_kept_and_a_call_beyond_them_is_refused(path):
    def function(x, axis):
        return x.sum(axis)

    model = reloaded(function, path, (X, 0), (X, 1))
    for x, axis in ((X[:2], 0), (X, 1), (X[:3], 1)):
        np.testing.assert_array_equal(model(x=x, axis=axis)[0], function(x, axis))
    with pytest.raises(tw.ShapeError, match=r"test_saving.py:\d+: .*save again"):
        model(x=X[:2], axis=-1)


def test_a_float_that_python_needed_must_come_again(path):
    model = reloaded(lambda x, scale: x * {1.5: 2}.get(scale, 3), path, (X, 1.5), (X, 0.5))
    assert [model(x=X[:1], scale=scale)[0].tolist() for scale in (1.5, 0.5)] == [(X[:1] * n).tolist() for n in (2, 3)]
    with pytest.raises(tw.ArgumentError, match=r"expected the inputs \{'scale': 1.5\}"):
        model(x=X, scale=0.25)


def test_a_donated_array_becomes_an_output(path):
    def step(state, x):
        state += x
        return x.sum()

    model, state = reloaded(step, path, (X.copy(), X), donate="state"), np.zeros_like(X)
    assert [port.name for port in model.outputs] == ["output", "state"]
    np.testing.assert_equal(model(state=state, x=X), [X.sum(), X])
    assert not state.any()


def test_loops_gradients_and_sizes_that_depend_on_data(path):
    def function(x):
        halved = tw.while_loop(lambda x: abs(x).max() > 1, lambda x: x / 2, x)
        return halved[halved > 0], tw.grad(lambda x: np.sum(x**2))(x)

    positive, gradient = reloaded(function, path, (X,))(x=np.float32([[8, -2, 4]]))
    assert (positive.tolist(), gradient.tolist()) == ([1, 0.5], [[16, -4, 8]])


def test_an_onnx_model_is_saved_before_any_run_and_can_be_pinned_and_saved_again(tmp_path, path):
    text = "(float[n, 20] x, float[n, 1] b) => (float[] y) { p = MatMul(x, w)\n y = Add(p, b) }"
    original = onnx_model(tmp_path, text, w=WEIGHTS)
    original.save(path)
    tw.load(path).save(path)
    model = tw.load(path)
    assert (model.inputs, model.outputs, original.compile_count) == (original.inputs, original.outputs, 0)
    for bias in (X[:, :1], X[:1, :1]):
        np.testing.assert_array_equal(model(x=X, b=bias)[0], X @ WEIGHTS + bias)
    assert tw.load(path, shapes={"n": 4}).outputs[0].shape == (4, 30)


def test_inputs_that_decide_the_structure_and_replaced_weights(tmp_path, path):
    text = "(float[n, m] x, int64[1] axes, float[20] w) => (float[] y) { s = Mul(x, w)\n y = ReduceSum(s, axes) }"
    original = onnx_model(tmp_path, text, w=X[0])
    with pytest.raises(tw.ArgumentError, match="run it before you save it"):
        original.save(path)
    original(x=X, axes=[0]), original(x=X, axes=[1], w=X[1])
    original.save(path)
    model = tw.load(path)
    np.testing.assert_array_equal(model(x=X[:2], axes=[0])[0], (X[:2] * X[0]).sum(0, keepdims=True))
    np.testing.assert_array_equal(model(x=X, axes=[1], w=X[2])[0], (X * X[2]).sum(1, keepdims=True))
    with pytest.raises(tw.ArgumentError, match=r"expected the inputs \{'axes': \[0\]\}"):
        model(x=X, axes=[1])


def test_random_operators_and_float8_outputs(tmp_path, path):
    text = "(float[n] x) => (float[] y, float8e4m3fn[] z) { y = RandomUniformLike(x)\n z = Cast<to = 17>(x) }"
    onnx_model(tmp_path, text).save(path)
    model = tw.load(path)
    (first, narrow), (second, _) = (model(x=X[0]) for _ in range(2))
    assert (first != second).all()
    assert (narrow.dtype.name, narrow.tolist()) == ("float8_e4m3fn", X[0].tolist())


def test_a_paddle_model_under_any_name(tmp_path):
    recordings.unpack("models", "cond", tmp_path)
    tw.load(tmp_path).save(tmp_path / "other.json")
    for inputs, (expected,) in recordings.runs(tmp_path):
        np.testing.assert_allclose(tw.load(tmp_path / "other.json").run(inputs)[0], expected, atol=1e-5)


def test_what_cannot_be_saved_is_refused(path):
    with pytest.raises(tw.ArgumentError, match="call it before you save it"):
        tw.jit(np.tanh).save(path)
    with pytest.raises(tw.ArgumentError, match=r"would both be called d\.a\.b"):
        reloaded(lambda d: d["a.b"], path, ({"a.b": X, "a": {"b": X}},))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        reloaded(np.tanh, path.parent / "nowhere" / "f.twm", (X,))
    assert not list(path.parent.iterdir())


@pytest.mark.posix
@pytest.mark.parametrize(("handler", "status"), [("SIG_IGN", 1), ("SIG_DFL", -getattr(signal, "SIGXFSZ", 0))])
def test_a_save_that_fails_or_is_killed_leaves_the_earlier_file(path, handler, status):
    reloaded(np.negative, path, (X,))
    before = path.read_bytes()
    script = (
        "import resource, signal, sys, numpy as np, tensorweld as tw; w = np.ones(10**5);"
        "f = tw.jit(lambda x: x + w, device='reference'); f(w); resource.setrlimit(resource.RLIMIT_FSIZE, (9999,) * 2);"
        f"signal.signal(signal.SIGXFSZ, signal.{handler}); f.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path], capture_output=True).returncode == status
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "truncated or damaged"),
        (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "truncated or damaged"),
        (lambda data: data.replace(b"\r\n", b"\n"), "of another kind, or damaged"),
        (lambda data: b"", "of another kind, or damaged"),
        (
            lambda data: data[:8] + b"\x63" + data[9:],
            f"version 99, and this tensorweld reads version {container.VERSION}",
        ),
    ],
)
def test_a_damaged_or_newer_file_is_refused(path, change, message):
    reloaded(lambda x: x @ WEIGHTS, path, (X,))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(tw.FileFormatError, match=f"program.twm: .*{message}"):
        tw.load(path)


def test_a_write_through_a_flat_view_at_a_constant_index(path, device):
    def marked(x):
        y = x * 2
        y.reshape(-1)[23] = -7
        return y

    (result,) = reloaded(marked, path, (X,), device=device)(x=X)
    np.testing.assert_array_equal(result, marked(X), strict=True)
