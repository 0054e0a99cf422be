"""The standard's operators on quantised tensors, against ONNX Runtime."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from frontends.onnx import models
from frontends.onnx.models import parse
from frontends.onnx.single_nodes import (
    Weight,
    assert_gives,
    assert_matches,
    codes,
    floats,
    load,
    node_model,
    peer_outputs,
    run_node,
    scales,
)
from onnx import helper, numpy_helper
from onnxruntime import quantization

from tensorweld.ops.contractions import matmul
from tensorweld.ops.elementwise import cast
from tensorweld.ops.views import broadcast, reshape
from tensorweld.support.errors import DTypeError, ShapeError

GRANULARITIES = {
    "tensor": ((), {}),
    "axis": ((10,), {"axis": 1}),
    "last axis": ((37,), {"axis": -1}),
    "blocks": ((3, 5, 37), {"axis": 1, "block_size": 2}),
    "a partial block": ((3, 10, 3), {"axis": 2, "block_size": 16}),
}


def seven_bits(dtype, *shape):
    """Without VNNI, ONNX Runtime's products of uint8 and int8 saturate unless the weights are this small."""
    return codes(dtype, *shape, low=-64, high=63) if dtype == np.int8 else codes(dtype, *shape)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_quantise_and_dequantise(granularity, dtype):
    shape, attributes = GRANULARITIES[granularity]
    parameters = [Weight(scales(*shape)), Weight(codes(dtype, *shape))]
    assert_matches("QuantizeLinear", [floats(3, 10, 37) * 3, *parameters], **attributes)
    assert_matches("DequantizeLinear", [codes(dtype, 3, 10, 37), *parameters], **attributes)


def test_ties_go_to_even_before_the_zero_point_is_added():
    x = np.array([*np.arange(-20, 20) / 4, np.inf, -np.inf, 1e30, -1e30], np.float32)
    assert_matches("QuantizeLinear", [x, np.float32(0.5), np.uint8(7)])
    assert_matches("QuantizeLinear", [x, np.float32(0.5)])


def test_half_precision_and_int32():
    assert_matches("QuantizeLinear", [floats(500, dtype=np.float16), np.float16(0.013), np.int8(3)])
    assert_matches("DequantizeLinear", [codes(np.int8, 500), np.float16(0.013), np.int8(3)])
    assert_matches("DequantizeLinear", [codes(np.int32, 500), np.float32(0.013)])


@pytest.mark.parametrize(
    "x", [floats(70, 300), abs(floats(5, 7)), -abs(floats(5, 7)), floats(5, 7) * 0], ids=["both", "+", "-", "zeros"]
)
def test_dynamic_quantisation(x):
    assert_matches("DynamicQuantizeLinear", [x], outputs=3)


@pytest.mark.parametrize(
    ("left", "right", "zero_shape", "is_weight"),
    [
        ((2, 9, 70), (70, 33), (), True),
        ((2, 9, 70), (70, 33), (33,), True),
        ((2, 9, 70), (2, 70, 33), (2, 1, 33), False),
        ((70,), (70, 33), (1,), False),
        ((9, 70), (70,), (), False),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_matmul(left, right, zero_shape, is_weight, dtype):
    b, b_zero = seven_bits(dtype, *right), seven_bits(dtype, *zero_shape)
    b, b_zero = (Weight(b), Weight(b_zero)) if is_weight else (b, b_zero)
    assert_matches("MatMulInteger", [codes(np.uint8, *left), b, np.uint8(131), b_zero])


@pytest.mark.parametrize("left", [np.uint8, np.int8])
def test_integer_matmul_never_saturates_and_takes_a_zero_point_for_each_row(left):
    a, b, a_zero, b_zero = codes(left, 9, 300), codes(np.int8, 300, 9), codes(left, 9), codes(np.int8, 9, seed=1)
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    assert_gives(*node_model("MatMulInteger", [a, Weight(b), a_zero, b_zero]), [expected])


@pytest.mark.parametrize(("dtype", "shape"), [(np.uint8, ()), (np.int8, ()), (np.int8, (33,))])
def test_quantised_matmul(dtype, shape):
    a = [codes(np.uint8, 2, 40, 70), scales(), np.uint8(120)]
    b = map(Weight, (seven_bits(dtype, 70, 33), scales(*shape, seed=1), seven_bits(dtype, *shape)))
    assert_matches("QLinearMatMul", [*a, *b, np.float32(1.3), np.uint8(99)])


WINDOWS = {
    "padded": ((6, 4, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    "depthwise": ((4, 1, 3, 3), {"group": 4, "auto_pad": "SAME_UPPER"}),
    "pointwise": ((6, 4, 1, 1), {}),
}


@pytest.mark.parametrize("window", WINDOWS)
def test_quantised_convolutions(window):
    shape, attributes = WINDOWS[window]
    x, x_zero, count = codes(np.uint8, 2, 4, 9, 11), np.uint8(101), shape[0]
    assert_matches("ConvInteger", [x, codes(np.uint8, *shape), x_zero, np.uint8(77)], **attributes)
    weight = map(Weight, (seven_bits(np.int8, *shape), scales(count), np.zeros(count, np.int8)))
    bias = Weight(codes(np.int32, count, low=-5000, high=5000))
    assert_matches("QLinearConv", [x, scales(), x_zero, *weight, np.float32(0.3), np.uint8(128), bias], **attributes)


def test_a_convolution_whose_sums_do_not_fit_float32():
    x, weight = codes(np.uint8, 1, 128, 5, 5, low=200), codes(np.uint8, 3, 128, 3, 3, low=200)
    assert_matches("ConvInteger", [x, Weight(weight)])


def products_in(model, feed):
    """For each matmul, the dtypes that its operands were cast from, or None where one was computed."""

    def source(value):
        while value.op in (broadcast, reshape):
            value = value.node.operands[0]
        return value.node.operands[0].dtype.name if value.op is cast else None

    loaded = load(model, "reference")
    loaded.run(feed)
    nodes = loaded._dispatcher.latest.traced.graph.nodes
    return [(node.result.dtype.name, *map(source, node.operands)) for node in nodes if node.op is matmul]


def test_zero_points_stay_outside_the_product():
    inputs = [codes(np.uint8, 2, 9, 70), Weight(codes(np.int8, 70, 33)), np.uint8(3), Weight(codes(np.int8, 33))]
    assert products_in(*node_model("MatMulInteger", inputs)) == [("int32", "uint8", "int8")]


@pytest.mark.parametrize(
    ("product", "axis", "is_integer"),
    [
        ("MatMul(a, b)", 1, True),
        ("Gemm<transB = 1, alpha = 0.5>(a, b, scale)", 0, True),
        ("MatMul(a, b)", 0, False),
        ("Gemm<transB = 1>(a, b)", 1, False),
    ],
)
def test_dequantised_operands_are_multiplied_as_integers_where_their_scales_allow(product, axis, is_integer):
    model = parse(f"""(uint8[n, 24] x) => (float[n, 24] y) <float step = {{0.02}}, uint8 middle = {{119}}> {{
        a = DequantizeLinear(x, step, middle)
        b = DequantizeLinear<axis = {axis}>(weight, scale, zero)
        y = {product}
    }}""")
    weights = {"weight": codes(np.int8, 24, 24), "scale": scales(24), "zero": codes(np.int8, 24)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    feed = {"x": codes(np.uint8, 5, 24)}
    assert_gives(model, feed, peer_outputs(model, feed), tolerance=1e-5)
    assert products_in(model, feed) == [("int32", "uint8", "int8") if is_integer else ("float32", None, None)]


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_network_as_onnx_runtime_quantises_it(form, tmp_path):
    model = parse("""(float[n, 3, h, w] x) => (float[n, 10] y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, filters, bias)
        active = Relu(first)
        gate = Sigmoid(active)
        gated = Mul(active, gate)
        total = Add(gated, active)
        smaller = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(total)
        means = GlobalAveragePool(smaller)
        flat = Flatten(means)
        y = Gemm(flat, dense)
    }""")
    weights = {"filters": floats(8, 3, 3, 3), "bias": floats(8), "dense": floats(8, 10)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    feeds = [{"x": floats(2, 3, 8, 8)}, {"x": floats(3, 3, 5, 12)}]
    samples = SimpleNamespace(get_next=partial(next, iter(feeds), None))
    path, uint8 = tmp_path / "quantised.onnx", quantization.QuantType.QUInt8
    settings = {"per_channel": True, "reduce_range": True, "activation_type": uint8}
    quantization.quantize_static(model, path, samples, quantization.QuantFormat[form], **settings)
    model = onnx.load(path)
    for feed in feeds:
        assert_gives(model, feed, peer_outputs(model, feed))


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "error", "message"),
    [
        ("QuantizeLinear", [floats(2, 6), scales(5)], {}, ShapeError, r"\(5,\) to \(6,\)"),
        ("QuantizeLinear", [floats(2, 6), scales(2, 6)], {}, ShapeError, "a scalar or a vector"),
        ("QuantizeLinear", [floats(2, 6), scales(2, 2)], {"block_size": 2}, ShapeError, "for each block of 2"),
        ("QuantizeLinear", [floats(6), scales(), np.int8(0)], {"output_dtype": 2}, DTypeError, "zero point"),
        ("QuantizeLinear", [floats(6), scales()], {"output_dtype": 1}, DTypeError, "got float32"),
        ("MatMulInteger", [codes(np.int8, 2, 6), codes(np.int8, 5, 3)], {}, ShapeError, "inner sizes"),
    ],
)
def test_bad_nodes_are_named(operator, inputs, attributes, error, message):
    with pytest.raises(error, match=rf"\({operator}\).*{message}"):
        run_node(operator, inputs, **attributes)


def test_one_row_of_a_model_with_dequantised_weights_needs_no_other_code():
    layers = "\n".join(f"x{at + 1} = MatMul(x{at}, w)" for at in range(16))
    model = models.parse(f"(float[b, n, 320] x0) => (float[] x16) {{ w = DequantizeLinear(q, s)\n {layers} }}")
    model.graph.initializer.extend(map(numpy_helper.from_array, (codes(np.int8, 320, 320), scales(320) / 50), "qs"))
    loaded, variants = load(model), set()
    for shape in ((1, 9, 320), (1, 1, 320), (2, 1, 320), (0, 1, 320)):
        feed = {"x0": floats(*shape)}
        np.testing.assert_allclose(loaded.run(feed)[0], peer_outputs(model, feed)[0], 1e-4, 1e-4, strict=True)
        variants.add(loaded._dispatcher.latest)
    assert len(variants) == 1 and len(loaded.explain().branches) == 16


@pytest.mark.parametrize("level", [0, 4])
def test_packed_products_of_the_same_rows_are_one_step(level):
    widths = {"a": 70, "b": 8, "c": 33}
    nodes = "\n".join(
        f"{it} = com.microsoft.MatMulNBits<K=64, N={width}, block_size=32, accuracy_level={level}>(x, q{it}, s{it})"
        for it, width in widths.items()
    )
    model = models.parse(f"(float[n, 64] x) => (float[] a, float[] b, float[] c) {{ {nodes} }}")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for name, width in widths.items():
        weights = codes(np.uint8, width, 2, 16), scales(width * 2)
        model.graph.initializer.extend(map(numpy_helper.from_array, weights, (f"q{name}", f"s{name}")))
    loaded = load(model)
    for rows in (1, 5, 130):
        feed = {"x": floats(rows, 64)}
        for ours, theirs in zip(loaded.run(feed), peer_outputs(model, feed), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.05 if level else 1e-4)
    assert len(loaded.explain().kernels) == 1
