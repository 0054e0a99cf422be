"""`If`, `Loop`, `Scan` and the recurrent operators, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from frontends.onnx.models import parse
from frontends.onnx.single_nodes import Weight, assert_gives, assert_matches, floats, load, node_model, peer_outputs

import tensorweld as tw
from benchmarks import model_files
from tensorweld.ir.graph.builder import Builder


def assert_runs_alike(graph, device, feeds, opset=18):
    model = parse(graph, opset)
    loaded = load(model, device)
    for feed in feeds:
        feed = {name: np.asarray(each) for name, each in feed.items()}
        for actual, expected in zip(loaded.run(feed), peer_outputs(model, feed), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)
    return loaded


# If


def choice(if_true, if_false):
    return f"""(float[a, b] x, float[c, d] w) => (float[] y) <float zero = {{0}}, int64[1] five = {{5}}> {{
        s = ReduceSum<keepdims=0>(x) t = Greater(s, zero)
        y = If<then_branch = t1 () => (float[] p) {{ {if_true} }},
            else_branch = t2 () => (float[] q) {{ {if_false} }}>(t)
    }}"""


def signed(sign, shape, other):
    return {"x": sign * abs(floats(*shape)), "w": floats(*other)}


def test_branches_may_differ_in_size(device):
    feeds = [signed(sign, (n, 3), (4, 3)) for sign in (1, -1) for n in (2, 5)]
    assert assert_runs_alike(choice("p = Concat<axis=0>(x, w)", "q = Neg(x)"), device, feeds).compile_count == 1


@pytest.mark.parametrize("unsuited", ["p = Add(x, w)", "p = MatMul(x, w)", "p = Squeeze(x, five)"])
def test_a_branch_that_does_not_suit_the_sizes_fails_only_if_taken(device, unsuited):
    graph = choice(unsuited, "q = Neg(x)")
    model = load(parse(graph), device)
    feed = signed(-1, (2, 3), (4, 5))
    np.testing.assert_array_equal(model.run(feed)[0], -feed["x"])
    with pytest.raises(tw.ShapeError, match="node 'p'"):
        model.run(signed(1, (2, 3), (4, 5)))
    if "Squeeze" not in unsuited:
        feed = signed(1, (3, 3), (3, 3))
        np.testing.assert_allclose(model.run(feed)[0], peer_outputs(parse(graph), feed)[0], 1e-5, 1e-6)


# Loop


def looping(operands, body, stacked="float[n] r"):
    return f"""(float[n] x, int64 m, bool c) => (float[] y, float[] rows)
    <float limit = {{1000}}, float rate = {{1.125}}, int64[1] first = {{0}}, int64[1] one = {{1}}> {{
        y, rows = Loop<body = step (int64 i, bool go, float[] v) => (bool on, float[] u, {stacked}) {{ {body} }}>
            ({operands}, x)
    }}"""


GROWS = "u = Mul(v, rate) r = Neg(u) s = ReduceMax<keepdims=0>(u) on = Less(s, limit)"
LOOPS = {
    "counted": looping('m, ""', "f = Cast<to=1>(i) u = Add(v, f) r = Neg(v) on = Identity(go)"),
    "conditional": looping('"", c', GROWS),
    "both": looping("m, c", GROWS),
    "growing": looping("m, c", "u = Concat<axis=0>(v, x) r = ReduceSum<keepdims=0>(u) on = Identity(go)", "float r"),
    "sliced": looping(
        'm, ""',
        "k = Unsqueeze(i, first) e = Add(k, one) u = Concat<axis=0>(v, x) r = Slice(u, k, e) on = Identity(go)",
        "float[1] r",
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops(device, name):
    feeds = [{"x": abs(floats(n)) + 1, "m": m, "c": True} for n, m in ((3, 4), (1, 1), (5, 16), (2, 37), (2, 100))]
    model = assert_runs_alike(LOOPS[name], device, feeds)
    assert model.compile_count == 1
    x = floats(3)
    y, rows = model(x=x, m=-2, c=False)
    assert (y.tolist(), len(rows)) == (x.tolist(), 0)


def test_scan_outputs_must_keep_their_shape(device):
    model = load(parse(looping("m, c", "u = Concat<axis=0>(v, x) r = Neg(u) on = Identity(go)")), device)
    with pytest.raises(tw.ShapeError, match=r"scan outputs of one shape, got \(4,\) and then \(6,\)"):
        model(x=floats(2), m=2, c=True)


def appending(condition):
    return f"""(float[n, d] x) => (float[] y) <bool yes = {{1}}, int64 zero = {{0}}, float small = {{0}}> {{
        shape = Shape(x) n = Gather(shape, zero) empty = SequenceEmpty()
        full = Loop<body = step (int64 i, bool go, seq(float[]) old) => (bool on, seq(float[]) new) {{
            row = Gather(x, i) e = Exp(row) new = SequenceInsert(old, e) {condition}
        }}>(n, yes, empty)
        y = ConcatFromSequence<axis=0, new_axis=1>(full)
    }}"""


def test_a_loop_that_carries_a_sequence_is_unrolled(device):
    model = assert_runs_alike(appending("on = Identity(go)"), device, [{"x": floats(3, 2)}, {"x": floats(2, 5)}])
    with pytest.raises(tw.UnsupportedError, match="more than 256 iterations of a loop that carries a sequence"):
        model(x=floats(300, 2))
    with pytest.raises(tw.UnsupportedError, match="conditions of a loop that carries a sequence"):
        load(parse(appending("s = ReduceSum<keepdims=0>(row) on = Less(s, small)")), device)(x=floats(3, 2))


def nested(depth, trips, *, on="Identity(go{})", start="SequenceEmpty()", innermost="SequenceInsert(old0, x)", row=""):
    """Loops inside loops, each of which hands its state to the next. With `row`, each also has a scan output."""
    step = f"new0 = {innermost}"
    for at in range(depth):
        following = f"old{at + 1}" if at + 1 < depth else "start"
        step = f"""new{at + 1} {row and f", rows{at}"} = Loop<body = step (i{at}, go{at}, old{at}) =>
            (on{at}, new{at} {row and f", row{at}"}) {{ {step} on{at} = {on.format(at)} {row and f"row{at} = {row}"} }}
        >(trips, yes, {following})"""
    return f"""(float[1] x) => (float[?] y) <bool yes = {{1}}, int64 trips = {{{trips}}}, int64 one = {{1}}> {{
        start = {start} {step} y = {"Identity" if row else "ConcatFromSequence<axis=0>"}(new{depth})
    }}"""


@pytest.mark.parametrize(
    "graph",
    [
        nested(3, 100),
        nested(20, 2),
        nested(3, 100, on="Cast<to=9>(one)"),
        nested(20, 2, start="Neg(x)", innermost="Neg(old0)", row="Neg(x)"),
    ],
    ids=["long", "deep", "constant condition", "scan outputs"],
)
def test_nested_loops_beyond_the_limit_are_refused_before_they_are_built(graph, monkeypatch):
    built, emit = [], Builder.emit_node
    monkeypatch.setattr(Builder, "emit_node", lambda *given, **named: built.append(None) or emit(*given, **named))
    with pytest.raises(tw.UnsupportedError, match="more than 250,000 nodes"):
        load(parse(graph), "reference")(x=floats(1))
    assert len(built) < 100


@pytest.mark.parametrize("trips, on, length", [(3, "Identity(go{})", 27), (1000, "Less(i{}, one)", 8)])
def test_nested_loops_within_the_limit_run(trips, on, length):
    (y,) = load(parse(nested(3, trips, on=on)), "reference").run({"x": np.float32([7])})
    assert y.tolist() == [7] * length


# Scan

SUMS = "body = step (float[] s, float[] a, float[] b) => (float[] t, float[] p, float[] q) {"
SUMS += "m = Mul(a, b) t = Add(s, m) p = Neg(t) q = Sub(s, a) }, num_scan_inputs = 2"


@pytest.mark.parametrize(
    "attributes",
    [
        "scan_input_axes = [0, 1]",
        "scan_input_axes = [-2, -1], scan_input_directions = [1, 0], scan_output_directions = [0, 1], "
        "scan_output_axes = [1, -1]",
    ],
)
def test_scans(device, attributes):
    graph = f"""(float[d] h, float[n, d] x, float[d, n] w) => (float[] y, float[] u, float[] v)
        {{ y, u, v = Scan<{SUMS}, {attributes}>(h, x, w) }}"""
    feeds = [{"h": floats(d), "x": floats(n, d), "w": floats(d, n)} for n, d in ((4, 3), (1, 2), (9, 20))]
    assert assert_runs_alike(graph, device, feeds).compile_count == 1


def test_a_scan_of_opset_8_has_a_batch_axis(device):
    graph = f"""(float[b, d] h, float[b, n, d] x, float[b, n, d] w) => (float[] y, float[] u, float[] v)
        {{ y, u, v = Scan<{SUMS.replace("[]", "[d]")}, directions = [0, 1]>("", h, x, w) }}"""
    assert_runs_alike(graph, device, [{"h": floats(2, 3), "x": floats(2, 4, 3), "w": floats(2, 4, 3, seed=1)}], 8)


# Recurrent operators

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 5, 4, 3, 6


def recurrent_inputs(name, directions, lengths=None):
    width = GATES[name] * HIDDEN
    shapes = [(width, FEATURES), (width, HIDDEN), (2 * width,)]
    weights = [Weight(floats(directions, *shape) / 2) for shape in shapes]
    states = [floats(directions, BATCH, HIDDEN, seed=seed) for seed in range(2 if name == "LSTM" else 1)]
    peepholes = [Weight(floats(directions, 3 * HIDDEN))] if name == "LSTM" else []
    return [floats(STEPS, BATCH, FEATURES), *weights, lengths, *states, *peepholes]


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("RNN", {"direction": "reverse", "clip": 0.75}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Softsign"]}),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1, "clip": 1.5}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "ScaledTanh"],
                "activation_alpha": [0.3, 0.9],
                "activation_beta": [0.4, 2.0],
            },
        ),
        ("LSTM", {"direction": "bidirectional", "clip": 0.75}),
        ("LSTM", {"input_forget": 1, "activations": ["Sigmoid", "Elu", "LeakyRelu"], "activation_alpha": [0.5, 0.25]}),
    ],
)
def test_recurrent_operators(name, attributes):
    inputs = recurrent_inputs(name, 1 + (attributes.get("direction") == "bidirectional"), np.int32([5, 2, 0, 1]))
    assert_matches(name, inputs, outputs=2 + (name == "LSTM"), hidden_size=HIDDEN, tolerance=1e-5, **attributes)


def test_the_batch_may_come_first():
    """ONNX Runtime has only the other layout."""
    inputs, attributes = (
        recurrent_inputs("LSTM", 2),
        {"outputs": 3, "hidden_size": HIDDEN, "direction": "bidirectional"},
    )
    y, *states = peer_outputs(*node_model("LSTM", inputs, **attributes))
    swapped = [each.swapaxes(0, 1) if isinstance(each, np.ndarray) else each for each in inputs]
    expected = [np.moveaxis(y, 2, 0), *(each.swapaxes(0, 1) for each in states)]
    assert_gives(*node_model("LSTM", swapped, layout=1, **attributes), expected, 1e-5)


def test_a_sequence_that_is_longer_than_the_input_is_an_error(device):
    model, feed = node_model("RNN", recurrent_inputs("RNN", 1, np.int32([5, 6, 0, 1])), hidden_size=HIDDEN)
    with pytest.raises(tw.IndexingError, match=r"\(RNN\): index 6"):
        load(model, device).run(feed)


def test_silero_vad_hears_what_it_hears_in_onnx_runtime():
    model, session = tw.load(model_files.silero_vad()), onnxruntime.InferenceSession(model_files.silero_vad())
    for rate, window, batch in ((16000, 576, 1), (16000, 576, 3), (8000, 288, 2), (8000, 288, 1), (16000, 512, 2)):
        time = np.arange(8 * window).reshape(8, 1, window) / rate
        phase = 2 * np.pi * (110 + 40 * np.arange(batch)[:, None] + 100 * time) * time
        vowel = sum(np.sin(harmonic * phase) / (1 + abs(harmonic - 5)) for harmonic in range(1, 20)) / 10
        ours = theirs = np.zeros((2, batch, 128), np.float32)
        for chunk in vowel.astype(np.float32):
            actual, ours = model.run({"input": chunk, "state": ours, "sr": np.array(rate)})
            expected, theirs = session.run(None, {"input": chunk, "state": theirs, "sr": np.array(rate)})
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, strict=True)


# Sizes from data


def test_a_bad_size_straight_from_a_scalar_input_is_a_shape_error(device):
    graph = "(int64 n) => (float[?] y) <int64[1] axis = {0}> { shape = Unsqueeze(n, axis) y = ConstantOfShape(shape) }"
    model = assert_runs_alike(graph, device, [{"n": 2}, {"n": 0}])
    with pytest.raises(tw.ShapeError):
        model(n=np.array(-1))
