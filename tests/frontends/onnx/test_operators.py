"""What the standard's own cases leave out: old opsets, edge values, and many sizes from one program."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from frontends.onnx.models import save

import tensorweld as tw
from tensorweld.frontends.onnx.operators import OPERATORS
from tensorweld.ir.errors import AllocationError, ShapeError

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


@pytest.fixture(params=["reference", "cpu"])
def device(request):
    return request.param


def assert_matches_runtime(path, device, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, model = onnxruntime.InferenceSession(path, options), tw.load(path, device=device)
    for feed in feeds:
        for actual, expected in zip(model.run(feed), session.run(None, feed), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, err_msg=str(feed), strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=str(feed), strict=True)
    return model


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=0>(x)"),
        (13, "y = Softmax<axis=1>(x)"),
        (9, "y = Slice<starts=[1, -3], ends=[9223372036854775807, -1], axes=[0, 2]>(x)"),
        (11, "t = Unsqueeze<axes=[-1, 0]>(x) y = Squeeze<axes=[0]>(t)"),
        (11, "y = ReduceSum<axes=[0, -1], keepdims=0>(x)"),
        (11, "y = ReduceMean<axes=[1]>(x)"),
        (13, "y = ReduceLogSumExp(x)"),
        (7, "y = Clip<min=-0.5>(x)"),
        (7, "y = ArgMax<axis=2>(x) "),
        (7, "y, mask = Dropout<ratio=0.5>(x)"),
        (11, "first, y = Split<axis=-1, split=[1, 3]>(x)"),
        (7, "first, y = Split<axis=2>(x)"),
        (9, "y = Flatten<axis=2>(x)"),
        (11, "s = Constant<value=int64[3]{0, -1, 2}>() y = Reshape(x, s)"),
        (15, "s = Shape<start=1>(x) t = ConstantOfShape<value=float[1]{2}>(s) y = Pow(x, t)"),
        (15, "e = Constant<value_int=3>() y = Pow(x, e)"),
        (13, "r = Constant<value_ints=[2, 1, 2]>() y = Tile(x, r)"),
        (13, "n = Size(x) a = Constant<value_int=1>() d = Constant<value_int=-3>() y = Range(n, a, d)"),
        (14, "t = Relu(x) i = NonZero(t) j = Transpose(i) y = GatherND(x, j)"),
    ],
)
def test_one_program_serves_all_sizes(opset, body, device, tmp_path):
    dtype = "int64" if re.search("ArgMax|Range", body) else "float"
    path = save(tmp_path, f"(float[a, b, 4] x) => ({dtype}[] y) {{ {body} }}", opset)
    feeds = [{"x": noise(a, b, 4)} for a, b in ((2, 3), (1, 1), (5, 17))]
    assert assert_matches_runtime(path, device, feeds).compile_count == 1


# ONNX Runtime departs from the standard where a backward slice ends at INT64_MAX.
SLICE_ENDS = [INT64_MIN, -7, -4, -1, 0, 2, 4, 7, INT64_MAX - 1]


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slice_clamps_ends_that_come_from_data(step, device, tmp_path):
    body = f"axes = Constant<value_ints=[0]>() k = Constant<value_ints=[{step}]>() y = Slice(x, s, e, axes, k)"
    path = save(tmp_path, f"(float[n] x, int64[1] s, int64[1] e) => (float[] y) {{ {body} }}")
    cases = product((0, 1, 4), SLICE_ENDS, SLICE_ENDS)
    feeds = ({"x": noise(n), "s": np.array([start]), "e": np.array([end])} for n, start, end in cases)
    assert assert_matches_runtime(path, device, feeds).compile_count == 1


@pytest.mark.parametrize("step", [1, -2, INT64_MAX])
def test_slice_clamps_constant_ends(step, device, tmp_path):
    pairs = list(product([INT64_MIN, -3, 2, INT64_MAX - 1], repeat=2))
    body = f"axes = Constant<value_ints=[0]>() step = Constant<value_ints=[{step}]>()"
    for at, (start, end) in enumerate(pairs):
        body += f" s{at} = Constant<value_ints=[{start}]>() e{at} = Constant<value_ints=[{end}]>()"
        body += f" y{at} = Slice(x, s{at}, e{at}, axes, step)"
    outputs = ", ".join(f"float[] y{at}" for at in range(len(pairs)))
    path = save(tmp_path, f"(float[n] x) => ({outputs}) {{ {body} }}")
    assert_matches_runtime(path, device, [{"x": noise(n)} for n in (0, 1, 2, 6)])


def test_a_slice_to_the_end_keeps_the_size(tmp_path):
    body = f"y = Slice<starts=[0], ends=[{INT64_MAX}]>(x)"
    assert tw.load(save(tmp_path, f"(float[n] x) => (float[] y) {{ {body} }}", 9)).outputs[0].shape == ("n",)


def test_reshape_to_sizes_from_data(device, tmp_path):
    path = save(tmp_path, "(float[a, b] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }")
    shapes = ([3, 4], [0, -1], [-1, 0], [-1, 3], [0, 0], [12, 1])
    model = assert_matches_runtime(path, device, [{"x": noise(2, 6), "s": np.array(s)} for s in shapes])
    for shape in ([5, -1], [-1, -1], [-2, -6], [0, 5]):
        with pytest.raises(ShapeError, match="cannot reshape"):
            model(x=noise(2, 6), s=shape)
    with pytest.raises((ShapeError, AllocationError)):
        model(x=noise(2, 6), s=[2**62 + 3, 4])  # The product wraps around to 12.
    assert model.compile_count == 1


@pytest.mark.parametrize("allowzero", [0, 1])
def test_reshape_to_a_symbolic_size_that_is_zero(allowzero, device, tmp_path):
    body = f"s = Shape(like) y = Reshape<allowzero={allowzero}>(x, s)"
    path = save(tmp_path, f"(float[a, b] x, float[c, d] like) => (float[] y) {{ {body} }}")
    shapes = [((2, 3), (3, 2)), ((2, 0), (0, 0)), ((2, 0), (0, 5)) if allowzero else ((2, 3), (0, 3))]
    assert_matches_runtime(path, device, [{"x": noise(*x), "like": noise(*like)} for x, like in shapes])


def test_expand_broadcasts_both_ways(device, tmp_path):
    path = save(tmp_path, "(float[a, b] x, int64[3] s) => (float[] y) { y = Expand(x, s) }")
    cases = product([(3, 1), (1, 4), (3, 4)], [[2, 1, 1], [1, 3, 4], [0, 3, 1]])
    assert_matches_runtime(path, device, [{"x": noise(*shape), "s": np.array(s)} for shape, s in cases])


def test_integer_arithmetic(device, tmp_path):
    outputs = ", ".join(f"int32[] {name}" for name in ("quotient", "rest", "mean", "power"))
    body = "quotient = Div(a, b) rest = Mod(a, b) mean = ReduceMean(a) power = Pow(a, b)"
    path = save(tmp_path, f"(int32[n] a, int32[n] b) => ({outputs}) {{ {body} }}")
    a, b = np.int32(list(product([-7, -1, 1, 5], [-3, -2, 2, 3]))).T
    assert_matches_runtime(path, device, [{"a": a.copy(), "b": b.copy()}])


def test_a_power_keeps_the_parity_of_a_large_integer_exponent(device, tmp_path):
    path = save(tmp_path, "(float[n] x, int64[n] e) => (float[] y) { y = Pow(x, e) }")
    assert_matches_runtime(path, device, [{"x": np.float32([-1, -1]), "e": np.array([2**24 + 1, 2**24])}])


def test_a_range_needs_an_end(device, tmp_path):
    path = save(tmp_path, "(float a, float b, float d) => (float[] y) { y = Range(a, b, d) }")
    model = tw.load(path, device=device)
    assert model(a=1, b=2, d=0.25)[0].tolist() == [1, 1.25, 1.5, 1.75]
    for limit, delta in ((2, 0), (np.inf, 1), (np.nan, 1)):
        with pytest.raises(ShapeError, match="expected a finite range"):
            model(a=1, b=limit, d=delta)


def test_the_documented_operators_are_those_of_the_table():
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()
    listed = page.split("## Operators\n\n")[1].split("\n\n")[0]
    assert re.findall(r"\w+", listed) == sorted(OPERATORS)
