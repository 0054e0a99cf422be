"""Convolutions, pools and sampling against ONNX Runtime, in forms and sizes that the standard's cases lack."""

from itertools import product

import numpy as np
import onnxruntime
import pytest
from frontends.onnx.models import save

import tensorweld as tw
from tensorweld.support.errors import IndexingError, ShapeError, UnsupportedError

IMAGE = "float[n, 4, h, w] x"
SIZES = [(7, 9), (8, 10), (12, 6), (13, 21)]


def noise(*shape, scale=1):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


def images(**others):
    return [{"x": noise(2, 4, *sizes), **others} for sizes in SIZES]


def model_of(folder, inputs, calls, opset, constants=""):
    """A model with one output for each call."""
    outputs = ", ".join(f"float[?, ?, ?, ?] y{number}" for number in range(len(calls)))
    body = "\n".join(f"y{number} = {call}" for number, call in enumerate(calls))
    return save(folder, f"({inputs}) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {body} }}", opset)


def assert_matches(path, device, feeds, calls):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, model = onnxruntime.InferenceSession(path, options), tw.load(path, device=device)
    for feed in feeds:
        for call, actual, expected in zip(calls, model.run(feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(actual, expected, 2e-5, 2e-5, err_msg=f"{call} {feed['x'].shape}", strict=True)
    assert model.compile_count == 1


def check(folder, device, inputs, calls, feeds, opset=19, constants=""):
    assert_matches(model_of(folder, inputs, calls, opset, constants), device, feeds, calls)


def test_automatic_padding(tmp_path, device):
    calls = [
        f'{operator}<auto_pad="{padding}", strides=[2, 3], kernel_shape=[3, 4]{more}>({operands})'
        for padding in ("SAME_UPPER", "SAME_LOWER", "VALID")
        for operator, more, operands in [
            ("Conv", ", group=2", "x, k, b"),
            ("ConvTranspose", ", group=2", "x, k, b"),
            ("MaxPool", "", "x"),
            ("AveragePool", "", "x"),
            ("AveragePool", ", count_include_pad=1", "x"),
        ]
    ]
    feeds = images(k=noise(4, 2, 3, 4), b=noise(4))
    check(tmp_path, device, f"{IMAGE}, float[4, 2, 3, 4] k, float[4] b", calls, feeds)


def test_pools_in_ceil_mode_and_along_channels(tmp_path, device):
    window = "kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 2, 1], ceil_mode=1"
    calls = [
        f"MaxPool<{window}, dilations=[1, 2]>(x)",
        f"AveragePool<{window}, dilations=[1, 2]>(x)",
        f"AveragePool<{window}, count_include_pad=1>(x)",
        f"LpPool<{window}, p=3>(x)",
        "GlobalLpPool<p=1>(x)",
        "LRN<size=3, alpha=0.5>(x)",
    ]
    check(tmp_path, device, IMAGE, calls, images())


@pytest.mark.parametrize("order", [0, 1])
def test_indices_of_maxima(tmp_path, device, order):
    call = f"MaxPool<kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0], storage_order={order}>(x)"
    path = save(tmp_path, f"({IMAGE}) => (float[?, ?, ?, ?] y, int64[?, ?, ?, ?] i) {{ y, i = {call} }}")
    assert_matches(path, device, [{"x": np.rint(feed["x"])} for feed in images()], [call] * 2)


TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *(f'nearest_mode="{name}"' for name in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    'mode="linear"',
    'mode="cubic"',
    'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5',
]
TARGETS = {
    "doubling": ('x, "", s', "float[4] s = {1, 1, 2, 3}"),
    "plain fractions": ('x, "", s', "float[4] s = {1, 1, 0.5, 1.25}"),
    "other fractions": ('x, "", s', "float[4] s = {1, 1, 1.7, 0.7}"),
    "sizes": ('x, "", "", s', "int64[4] s = {2, 4, 1, 14}"),
}


@pytest.mark.parametrize("target", TARGETS)
def test_resize_in_every_mode(tmp_path, device, target):
    operands, constants = TARGETS[target]
    settings = product(TRANSFORMATIONS, MODES) if device == "reference" else zip(TRANSFORMATIONS, MODES[2:])
    calls = [f'Resize<coordinate_transformation_mode="{each}", {mode}>({operands})' for each, mode in settings]
    check(tmp_path, device, IMAGE, calls, images(), constants=constants)


def test_resize_by_scales_that_are_inputs(tmp_path, device):
    calls = [f'Resize<axes=[2, 3], {mode}>(x, "", s)' for mode in ('mode="nearest"', 'mode="linear"')]
    feeds = [*images(s=np.float32([2, 0.6])), *images(s=np.float32([1.3, 1]))]
    check(tmp_path, device, f"{IMAGE}, float[2] s", calls, feeds)


def test_antialiasing(tmp_path, device):
    calls = [f'Resize<antialias=1, exclude_outside=1, mode="{mode}">(x, "", "", s)' for mode in ("linear", "cubic")]
    check(tmp_path, device, IMAGE, calls, images(), constants="int64[4] s = {2, 4, 3, 8}")


@pytest.mark.parametrize(
    ("opset", "call", "scales"),
    [
        (7, "Upsample<{}, scales=[1.0, 1.0, 2.0, 1.5]>(x)", "1, 1, 1, 1"),
        (9, "Upsample<{}>(x, s)", "1, 1, 2.5, 3"),
        (10, "Resize<{}>(x, s)", "1, 1, 0.6, 1.5"),
    ],
)
def test_resizing_in_old_opsets(tmp_path, opset, call, scales):
    calls = [call.format(f'mode="{mode}"') for mode in ("nearest", "linear")]
    check(tmp_path, "reference", IMAGE, calls, images(), opset, f"float[4] s = {{{scales}}}")


def test_grid_sample_in_and_far_outside_the_image(tmp_path, device):
    settings = list(product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)))
    calls = [
        f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)'
        for mode, padding, corners in settings[:: 1 if device == "reference" else 5]
    ]
    check(tmp_path, device, f"{IMAGE}, float[n, a, b, 2] g", calls, images(g=noise(2, 5, 6, 2, scale=1.5)), 20)


def test_a_grid_that_is_not_finite_reads_nothing(tmp_path, device):
    path = model_of(tmp_path, f"{IMAGE}, float[n, a, b, 2] g", ["GridSample(x, g)"], 20)
    grid = np.float32([[np.inf, 0], [0, -1e30], [np.nan, np.nan]]).reshape(1, 1, 3, 2)
    (result,) = tw.load(path, device=device).run({"x": noise(1, 4, 5, 5), "g": grid})
    assert np.all((result == 0) | np.isnan(result))


REGIONS = np.float32(
    [[0, 1, 2, 11, 9], [1, 4.5, 3.2, 5.1, 3.9], [1, -6, -5, 40, 7], [0, 50, 50, 60, 60], [1, 3, 3, 3, 3]]
)


def test_regions_of_interest(tmp_path, device):
    size = "output_height=2, output_width=3, spatial_scale=0.75"
    calls = [
        f"RoiAlign<{size}>(x, boxes, batch)",
        f'RoiAlign<{size}, sampling_ratio=2, coordinate_transformation_mode="output_half_pixel">(x, boxes, batch)',
        f'RoiAlign<{size}, mode="max">(x, boxes, batch)',
        "MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.75>(x, both)",
    ]
    feeds = images(boxes=REGIONS[:, 1:], batch=REGIONS[:, 0].astype(np.int64), both=REGIONS)
    check(tmp_path, device, f"{IMAGE}, float[r, 4] boxes, int64[r] batch, float[r, 5] both", calls, feeds)


def test_no_regions_and_a_region_of_no_image(tmp_path, device):
    path = model_of(tmp_path, f"{IMAGE}, float[r, 4] boxes, int64[r] batch", ["RoiAlign(x, boxes, batch)"], 19)
    model, x = tw.load(path, device=device), noise(2, 4, 5, 5)
    assert model(x=x, boxes=REGIONS[:0, 1:], batch=np.int64([]))[0].shape == (0, 4, 1, 1)
    with pytest.raises(IndexingError, match="index 2 is out of range"):
        model(x=x, boxes=REGIONS[:1, 1:], batch=np.int64([2]))


def test_deformable_convolution_in_groups(tmp_path, device):
    call = "DeformConv<group=2, offset_group=2, strides=[1, 2], dilations=[2, 1], pads=[1, 0, 1, 1]>(x, k, o, b, m)"
    inputs = f"{IMAGE}, float[6, 2, 2, 3] k, float[n, 24, p, q] o, float[6] b, float[n, 12, p, q] m"
    feeds = [
        {"x": noise(2, 4, h, w), "k": noise(6, 2, 2, 3), "b": noise(6)}
        | {"o": noise(2, 24, h, w // 2, scale=2), "m": noise(2, 12, h, w // 2)}
        for h, w in SIZES
    ]
    check(tmp_path, device, inputs, [call], feeds)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("Conv<pads=[1, 1]>(x, x)", ShapeError, "two pads of at least 0 for each spatial axis"),
        ("Conv<kernel_shape=[3, 3]>(x, x)", ShapeError, r"kernel_shape \(3, 3\), got shape \(1, 4, 5, 5\)"),
        ('Conv<auto_pad="SAME">(x, x)', UnsupportedError, "auto_pad to be one of"),
        ("MaxPool<kernel_shape=[6, 2]>(x)", ShapeError, r"MaxPool has no room for a kernel of size \(6, 2\)"),
        ("MaxPool<kernel_shape=[2, 2], strides=[0, 1]>(x)", tw.ArgumentError, "each stride to be at least 1"),
        (
            "AveragePool<kernel_shape=[2, 2], dilations=[2, 2], ceil_mode=1, count_include_pad=1>(x)",
            UnsupportedError,
            "dilations, ceil_mode and count_include_pad together",
        ),
        ("Resize(x)", tw.ArgumentError, "either scales or sizes, got neither"),
        ('Resize(x, "", s)', tw.ArgumentError, "scales above 0, got -1"),
    ],
)
def test_bad_attributes_are_named(tmp_path, call, error, message):
    path = model_of(tmp_path, IMAGE, [call], 19, "float[4] s = {1, 1, -1, 1}")
    with pytest.raises(error, match=message):
        tw.load(path, device="reference")(x=noise(1, 4, 5, 5))
