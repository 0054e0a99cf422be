"""What the standard's own cases leave out: old opsets, edge values, and many sizes from one program."""

import re
from itertools import product

import numpy as np
import onnxruntime
import pytest
from frontends.onnx.models import save

import tensorweld as tw
from tensorweld.support.errors import AllocationError, IndexingError, ShapeError

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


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
        (7, "y = Pad<pads=[0, 1, -1, 0, 2, 1], value=2.5>(x)"),
        (9, "y, i = TopK<k=1, axis=1>(x)"),
        (11, "y = Hardmax(x)"),
        (9, "y = MeanVarianceNormalization<axes=[1, 2]>(x)"),
        (7, "y = LpNormalization<p=1, axis=1>(x)"),
        (11, "s = Constant<value=float[4]{1, 2, 3, 4}>() y = LayerNormalization(x, s)"),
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


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_from_data(mode, device, tmp_path):
    path = save(tmp_path, f'(float[a, b] x, int64[4] p) => (float[] y) {{ y = Pad<mode="{mode}">(x, p) }}', 19)
    pads = ([0, 0, 0, 0], [1, 2, 2, 1], [0, -1, 0, 2], [-1, 1, 1, -1])
    feeds = [{"x": noise(*shape), "p": np.array(each)} for shape in ((4, 5), (6, 4)) for each in pads]
    model = assert_matches_runtime(path, device, feeds)
    with pytest.raises(ShapeError, match="sizes must not be negative"):
        model(x=noise(2, 2), p=[-3, 0, 0, 0])
    assert model.compile_count == 1


def test_pads_from_sizes_may_turn_negative(device, tmp_path):
    body = "n = Shape(x) after = Sub(five, n) p = Concat<axis=0>(one, after) y = Pad(x, p)"
    path = save(tmp_path, f"(float[n] x) => (float[] y) <int64[1] one = {{1}}, int64[1] five = {{5}}> {{ {body} }}")
    assert assert_matches_runtime(path, device, [{"x": noise(n)} for n in (2, 5, 8, 9)]).compile_count == 1


def ties(*shape):
    return np.random.default_rng(0).integers(0, 3, shape).astype(np.float32)


@pytest.mark.parametrize("attributes", ["axis=0", "largest=0"])
def test_top_k_keeps_the_order_of_ties(attributes, device, tmp_path):
    path = save(
        tmp_path, f"(float[a, b] x, int64[1] k) => (float[] y, int64[] i) {{ y, i = TopK<{attributes}>(x, k) }}"
    )
    feeds = [{"x": ties(n, n), "k": np.array([k])} for n, k in ((5, 3), (5, 0), (130, 130))]
    model = assert_matches_runtime(path, device, feeds)
    with pytest.raises(ShapeError, match="from 0 to the axis's size, 2, got 3"):
        model(x=ties(2, 2), k=[3])
    assert model.compile_count == 1


@pytest.mark.parametrize("attributes", ["sorted=0", "axis=0", "axis=0, sorted=0"])
def test_unique(attributes, device, tmp_path):
    outputs = "float[] y, int64[] first, int64[] inverse, int64[] counts"
    path = save(tmp_path, f"(float[n, 3] x) => ({outputs}) {{ y, first, inverse, counts = Unique<{attributes}>(x) }}")
    model = assert_matches_runtime(path, device, [{"x": ties(n, 3)} for n in (1, 7, 200)])
    assert all(each.size == 0 for each in model(x=ties(0, 3)))
    assert model.compile_count == 1


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_of_many_boxes(centred, device, tmp_path):
    inputs = "float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] iou, float[1] least"
    body = f"y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, iou, least)"
    feeds = [
        {"boxes": abs(noise(2, n, 4)), "scores": noise(2, 3, n), "most": np.array([most])}
        | {"iou": np.float32([0.3]), "least": np.float32([-0.5])}
        for n, most in ((300, 1000), (300, 5), (1, 1), (7, 0), (0, 3))
    ]
    path = save(tmp_path, f"({inputs}) => (int64[] y) {{ {body} }}")
    assert assert_matches_runtime(path, device, feeds).compile_count == 1


def pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


@pytest.mark.parametrize("inverse", [0, 1])
def test_transforms_of_short_composite_and_prime_lengths(inverse, device, tmp_path):
    path = save(tmp_path, f"(float[2, n, 2] x) => (float[] y) {{ y = DFT<inverse={inverse}>(x) }}", 20)
    model = tw.load(path, device=device)
    for length in (1, 6, 511, 1200, 521):
        x = noise(2, length, 2)
        expected = pairs((np.fft.ifft if inverse else np.fft.fft)(x.astype(np.float64) @ [1, 1j]))
        np.testing.assert_allclose(model(x=x)[0], expected, atol=2e-6 * abs(expected).max())
    assert model.compile_count == 1


@pytest.mark.parametrize("length", [4, 7, 12])
def test_real_transforms_are_cut_or_padded(length, device, tmp_path):
    body = "y = DFT<onesided=1>(x, n) z = DFT<onesided=1, inverse=1>(c, n)"
    graph = f"(float[2, a, 1] x, float[2, b, 2] c, int64 n) => (float[] y, float[] z) {{ {body} }}"
    x, c = noise(2, 7, 1), noise(2, 4, 2)
    y, z = tw.load(save(tmp_path, graph, 20), device=device)(x=x, c=c, n=length)
    np.testing.assert_allclose(y, pairs(np.fft.rfft(x[..., 0], length)), atol=1e-6)
    np.testing.assert_allclose(z[..., 0], np.fft.irfft(c @ [1, 1j], length), atol=1e-6)


def test_a_short_time_transform_serves_all_signal_lengths(device, tmp_path):
    weights = "<int64 hop = {3}, float[5] window = {1, 2, 3, 2, 1}>"
    path = save(tmp_path, f"(float[b, n, 1] x) => (float[] y) {weights} {{ y = STFT(x, hop, window) }}")
    model = tw.load(path, device=device)
    for x in (noise(2, n, 1) for n in (5, 9, 40)):
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 5, axis=1)[:, ::3]
        np.testing.assert_allclose(model(x=x)[0], pairs(np.fft.rfft(frames * [1, 2, 3, 2, 1])), 1e-5, 1e-6)
    assert model.compile_count == 1


def test_an_empty_bin_has_a_phase(device, tmp_path):
    weights = "<int64 hop = {4}, float[4] window = {1, 1, 1, 1}, int64 zero = {0}, int64 one = {1}>"
    steps = """s = STFT(x, hop, window) t = Transpose<perm = [0, 2, 1, 3]>(s)
        a = Gather<axis = -1>(t, zero) b = Gather<axis = -1>(t, one)
        q = Div(b, a) y = Atan(q) r = Div(x, x) z = Atan(r)"""
    path = save(tmp_path, f"(float[b, n, 1] x) => (float[] y, float[] z) {weights} {{ {steps} }}")
    x = np.float32([3, 2, 0, 1])
    phase, other = tw.load(path, device=device)(x=x.reshape(1, 4, 1))
    np.testing.assert_allclose(phase.ravel(), np.angle(np.fft.rfft(x)), atol=1e-6)
    assert np.isnan(other.ravel()).tolist() == [False, False, True, False]


def test_determinants_that_need_pivoting(device, tmp_path):
    model = tw.load(save(tmp_path, "(double[b, n, n] x) => (double[] y) { y = Det(x) }"), device=device)
    x = np.stack([noise(5, 5), np.eye(5)[[1, 2, 0, 4, 3]], np.zeros((5, 5)), np.ones((5, 5))])
    np.testing.assert_allclose(model(x=x)[0], np.linalg.det(x), rtol=1e-12)


def test_attention_runs_on_the_fused_kernel_at_all_sizes(tmp_path):
    inputs = "float[b, 4, q, 8] x, float[b, 2, k, 8] keys, bool[b, 1, q, k] mask"
    path = save(tmp_path, f"({inputs}) => (float[] y) {{ y = Attention<is_causal=1>(x, keys, keys, mask) }}", 23)
    feeds = [
        {"x": noise(b, 4, n, 8), "keys": noise(b, 2, n, 8), "mask": (noise(b, 1, n, n) > 0) | np.eye(n, dtype=bool)}
        for b, n in ((2, 5), (1, 1), (3, 70))
    ]
    model = assert_matches_runtime(path, "cpu", feeds)
    assert model.compile_count == 1
    assert "attend" in model.explain()


def test_group_norm_with_a_large_mean(device, tmp_path):
    body = "y = GroupNormalization<num_groups=2>(x, one, one)"
    path = save(tmp_path, f"(float[n, 4, w] x) => (float[] y) <float[4] one = {{1, 1, 1, 1}}> {{ {body} }}", 21)
    x = noise(3, 4, 50) + 1000
    groups = x.astype(np.float64).reshape(3, 2, 100)
    expected = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5) + 1
    np.testing.assert_allclose(tw.load(path, device=device)(x=x)[0], expected.reshape(x.shape), atol=1e-3)


@pytest.mark.parametrize(
    "body",
    [
        "y = ScatterElements(x, i, x)",
        "j = Unsqueeze(i, one) y = ScatterND(x, j, x)",
        "t = Unsqueeze(x, one) n = Slice(i, zero, one) y = ReverseSequence(t, n)",
        "c = Cast<to=9>(i) t = Slice(x, zero, one) y = Compress(t, c)",
    ],
)
def test_positions_from_data_are_checked(body, device, tmp_path):
    graph = f"(float[n] x, int64[n] i) => (float[] y) <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{ {body} }}"
    with pytest.raises(IndexingError, match="node 'y'"):
        tw.load(save(tmp_path, graph), device=device)(x=noise(2), i=[3, 1])
