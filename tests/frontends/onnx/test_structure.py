"""What shapes a program while it is imported: pinned inputs, branches, functions, sequences and random keys."""

import numpy as np
import onnx
import pytest
from frontends.onnx.models import parse, save
from frontends.onnx.test_operators import assert_matches_runtime, noise

import tensorweld as tw
from tensorweld.support.errors import DTypeError, FileFormatError, IndexingError, ShapeError, UnsupportedError


def test_axes_from_an_input_get_a_program_for_each_value(device, tmp_path):
    path = save(tmp_path, "(float[a, b] x, int64[n] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    cases = [((2, 3), [0]), ((2, 3), [1]), ((4, 5), [0]), ((2, 3), [1, 0]), ((2, 3), [])]
    feeds = [{"x": noise(*shape), "axes": np.array(axes, np.int64)} for shape, axes in cases]
    assert assert_matches_runtime(path, device, feeds).compile_count == 4


def test_axes_may_be_computed_from_floats_sizes_and_inputs(device, tmp_path):
    body = """n = Shape<end=1>(x) f = Cast<to=1>(n) q = Div(f, k) r = Floor(q) axes = Cast<to=7>(r)
        y = Unsqueeze(x, axes)"""
    path = save(tmp_path, f"(float[a, b] x, float[1] k) => (float[] y) {{ {body} }}")
    feeds = [{"x": noise(a, 3), "k": np.float32([k])} for a, k in ((2, 2), (4, 2), (2, 3))]
    assert_matches_runtime(path, device, feeds)


def test_axes_from_a_large_input_are_refused(tmp_path):
    graph = "(float[2, 3] x, int64[100] i) => (float[] y) { axes = ReduceMax(i) y = Unsqueeze(x, axes) }"
    with pytest.raises(UnsupportedError, match=r"node 'y' \(Unsqueeze\): axes that depend on the model's input data"):
        tw.load(save(tmp_path, graph))


def test_an_initializer_that_is_an_input_can_be_replaced(device, tmp_path):
    graph = (
        "(float[n] x, float[1] w = {1}, int64[1] axes = {0}) => (float[] y) { t = Add(x, w) y = Unsqueeze(t, axes) }"
    )
    model = parse(graph)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "m"
    extras = [{}, {"w": noise(3)}, {"axes": np.array([1])}, {"w": noise(3), "axes": np.array([1])}, {}]
    loaded = assert_matches_runtime(save(tmp_path, model), device, [{"x": noise(3), **extra} for extra in extras])
    assert [port.name for port in loaded.optional_inputs] == ["w", "axes"]


def branches(then, otherwise):
    return f"<then_branch = a () => (float[] p) {{ {then} }}, else_branch = b () => (float[] q) {{ {otherwise} }}>"


def test_a_branch_on_sizes_guards_only_its_answer(device, tmp_path):
    choice = branches("p = Squeeze(x, one)", "q = Neg(x)")
    body = f"n = Shape<start=1>(x) e = Equal(n, one) y = If{choice}(e)"
    path = save(tmp_path, f"(float[a, b] x) => (float[] y) <int64[1] one = {{1}}> {{ {body} }}")
    feeds = [{"x": noise(*shape)} for shape in ((2, 3), (2, 1), (5, 4), (1, 1))]
    assert assert_matches_runtime(path, device, feeds).compile_count == 2


def test_a_branch_on_a_flag_imports_one_side(device, tmp_path):
    choice = branches("p = Concat<axis=0>(x, w)", "q = Mul(x, w)")
    path = save(tmp_path, f"(float[n] x, bool[1] c) => (float[] y) <float[1] w = {{3}}> {{ y = If{choice}(c) }}")
    feeds = [{"x": noise(n), "c": np.array([flag])} for n in (2, 5) for flag in (True, False)]
    assert assert_matches_runtime(path, device, feeds).compile_count == 2


def test_a_branch_on_data_stays_in_the_program(tmp_path):
    choice = branches("p = Add(x, w)", "q = Mul(x, w)")
    body = f"s = ReduceSum<keepdims=0>(x) c = Greater(s, zero) t = If{choice}(c) y = Sub(t, w)"
    path = save(tmp_path, f"(float[2] x) => (float[] y) <float[2] w = {{3, 4}}, float zero = {{0}}> {{ {body} }}")
    feeds = [{"x": np.float32(x)} for x in ([1, 2], [-1, -2], [5, 0])]
    assert assert_matches_runtime(path, "reference", feeds).compile_count == 1


def test_branches_of_different_ranks_pin_the_number_that_chooses(device, tmp_path):
    choice = branches("p = Flatten(x)", "q = Neg(x)")
    body = f"c = Equal(rate, usual) y = If{choice}(c)"
    path = save(tmp_path, f"(float[n] x, int64 rate) => (float[] y) <int64 usual = {{16000}}> {{ {body} }}")
    assert_matches_runtime(path, device, [{"x": noise(3), "rate": np.array(rate)} for rate in (16000, 8000)])


FUNCTIONS = """
<domain: "com.example", opset_import: ["" : 18]>
Leak <slope: float = 0.5> (x, low) => (y, z) { t = LeakyRelu<alpha: float = @slope>(x) y = Clip(t, low) z = Neg(x) }
<domain: "com.example", opset_import: ["" : 18, "com.example" : 1]>
Twice <rate> (x) => (y) { t = com.example.Leak<slope: float = @rate>(x) y = com.example.Leak(t) }
"""


def test_local_functions_take_attributes_defaults_and_optional_inputs(device, tmp_path):
    body = "a = com.example.Twice<rate=0.25>(x) b, c = com.example.Leak<slope=2.0>(x, low)"
    graph = f"(float[n] x, float low) => (float[n] a, float[n] b, float[n] c) {{ {body} }} {FUNCTIONS}"
    x = np.float32([-4, -1, 3])
    results = tw.load(save(tmp_path, graph), device=device)(x=x, low=-3)
    assert [each.tolist() for each in results] == [[-0.5, -0.125, 3], [-3, -2, 3], [4, 1, -3]]


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = com.example.F(x)", FileFormatError, "com.example.F calls itself"),
        ("y = Frobnicate(x)", UnsupportedError, "Frobnicate: node 'y'"),
        ("y = Add(x, outer)", FileFormatError, "'outer' is not an input"),
        ("y = Add(x, extra)", FileFormatError, "needs its input B"),
        ("y = Softmax<axis=3>(x)", ShapeError, r"node 'y' \(Softmax\) in node 'call' \(com.example.F\): axis 3"),
    ],
)
def test_faults_in_a_local_function(body, error, message, tmp_path):
    function = f'<domain: "com.example", opset_import: ["" : 18]> F (x, extra) => (y) {{ {body} }}'
    with pytest.raises(error, match=message):
        tw.load(save(tmp_path, f"(float[2] outer) => (float[] z) {{ [call] z = com.example.F(outer) }} {function}"))


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis=1, keepdims=0>(x) a = SequenceAt(s, two) b = SequenceAt(s, last) y = Sub(a, b)",
        "s = SplitToSequence(x, two) t = SequenceErase(s, zero) u = SequenceInsert(t, x) "
        "y = ConcatFromSequence<axis=0>(u)",
        "s = SplitToSequence<axis=-1>(x, parts) y = SequenceAt(s, i)",
        "s = SplitToSequence<axis=-1>(x) y = SequenceAt(s, i)",
        "e = SequenceEmpty() s = SequenceInsert(e, x) n = Neg(x) t = SequenceInsert(s, n, zero) "
        "y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
        "s = SequenceConstruct(x, x) n = SequenceLength(s) y = Cast<to=1>(n)",
        "s = SplitToSequence(x, two) t = SequenceMap<body = g (float[] e) => (float[] r) { r = Neg(e) }>(s) "
        "y = ConcatFromSequence<axis=0>(t)",
        "o = Optional(x) y = OptionalGetElement(o)",
    ],
)
def test_sequences_and_optionals(body, device, tmp_path):
    weights = "<int64 zero = {0}, int64 two = {2}, int64 last = {-1}, int64[2] parts = {1, 3}>"
    path = save(tmp_path, f"(float[n, 4] x, int64 i) => (float[] y) {weights} {{ {body} }}")
    assert_matches_runtime(path, device, [{"x": noise(n, 4), "i": np.array(i)} for n, i in ((3, 0), (4, -1), (5, 1))])


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = Neg(s)", DTypeError, "cannot be a sequence"),
        ("y = SequenceAt(x, five)", DTypeError, "cannot be a tensor"),
        ("y = SequenceAt(s, five)", IndexingError, "position 5 is out of range for a sequence of 1"),
    ],
)
def test_misused_sequences(body, error, message, tmp_path):
    graph = f"(float[2] x) => (float[] y) <int64 five = {{5}}> {{ s = SequenceConstruct(x) {body} }}"
    with pytest.raises(error, match=message):
        tw.load(save(tmp_path, graph))


def test_unsorted_nodes_and_careless_annotations(tmp_path):
    graph = """(float[n] x, float[n] z) => (int32[7, 7] y) <float[9] t, float[1] w = {1}> {
        y = Add(t, z) t = Concat<axis=0>(x, w)
    }"""
    model = parse(graph)
    model.graph.output.append(onnx.ValueInfoProto(name="t"))
    results = tw.load(save(tmp_path, model))(x=[1, 2], z=[1, 1, 1])
    assert [each.tolist() for each in results] == [[2, 3, 2], [1, 2, 1]]


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_weights(indices, tmp_path):
    model = parse("() => (float[] y) { y = Neg(w) }")
    parts = (onnx.numpy_helper.from_array(each, "w") for each in (np.float32([5, 6]), np.array(indices)))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    assert tw.load(save(tmp_path, model))()[0].tolist() == [[0, -5], [-6, 0]]


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomUniform<shape=[20000], low=1.0, high=3.0>()", 2, 3**-0.5),
        ("RandomUniformLike<dtype=11>(x)", 0.5, 12**-0.5),
        ("RandomNormal<shape=[20000], mean=1.0, scale=2.0>()", 1, 2),
        ("RandomNormalLike<dtype=10>(x)", 0, 1),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Dropout(x, half, yes)", 0.2, 0.2),
        ("Multinomial<sample_size=20000>(logits)", 1.6, 0.8),
    ],
)
def test_every_node_and_call_draws_afresh(node, mean, deviation, device, tmp_path):
    weights = "<float half = {0.5}, bool yes = {1}, float[1, 3] logits = {0, -1000, 1.3863}>"
    graph = f"(float[n] x) => (float[] a, float[] b) {weights} {{ a = {node} b = {node} }}"
    model = tw.load(save(tmp_path, graph), device=device)
    draws = [each.astype(np.float64) for _ in range(2) for each in model(x=np.full(20000, 0.2, np.float32))]
    assert len({each.tobytes() for each in draws}) == 4
    for each in draws:  # Seven standard errors.
        np.testing.assert_allclose([each.mean(), each.std()], [mean, deviation], atol=0.05 * deviation)
    assert (model.compile_count, len(model.inputs)) == (1, 1)


def test_a_seed_repeats_the_calls_of_another_load(tmp_path):
    path = save(tmp_path, "() => (float[] y) { y = RandomUniform<shape=[8], seed=3.0>() }")
    first, second = ([model()[0].tolist() for _ in range(2)] for model in (tw.load(path), tw.load(path)))
    assert first == second
    assert first[0] != first[1]
