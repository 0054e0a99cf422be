"""Floats of 8 bits or fewer and integers of fewer than 8, against `ml_dtypes` and ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from frontends.onnx.models import parse
from frontends.onnx.single_nodes import Weight, assert_matches, codes, floats, load, node_model, run_node, scales
from onnx import TensorProto, helper, numpy_helper

from tensorweld.frontends.onnx.quantised.small_types import SMALL_FLOATS, SMALL_TYPES, bit_count
from tensorweld.support.errors import FileFormatError, UnsupportedError


def every(dtype):
    return np.arange(2 ** bit_count(dtype), dtype=np.uint8).view(dtype)


def cast(x, dtype, **attributes):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model, feed = node_model("Cast", [x], to=code, opset=28, **attributes)
    model.graph.output[0].type.tensor_type.elem_type = code
    return load(model).run(feed)[0]


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def around_every_tie(dtype, source):
    numbers = np.unique(every(dtype).astype(np.float64))
    numbers = numbers[np.isfinite(numbers)]
    numbers = np.concatenate([[2 * numbers[0] - numbers[1]], numbers, [2 * numbers[-1] - numbers[-2]]])
    points = np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2]).astype(source)
    special = np.array([-0.0, np.inf, -np.inf, np.nan, 1e30], source)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf), special])


@pytest.mark.parametrize("name", SMALL_TYPES)
def test_every_code_as_an_input_and_as_a_weight(name):
    x = every(SMALL_TYPES[name])
    assert_same(cast(x, np.float32), x.astype(np.float32))
    assert_same(cast(Weight(x[1:]), np.float32), x[1:].astype(np.float32))  # An odd count leaves a byte part full.


@pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")
@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", [name for name in SMALL_FLOATS if name != "float8e8m0"])
def test_rounding_to_small_floats(name, saturate):
    dtype = SMALL_FLOATS[name]
    x = around_every_tie(dtype, np.float32)
    assert_same(
        cast(x, dtype, saturate=saturate), numpy_helper.saturate_cast(x, dtype) if saturate else x.astype(dtype)
    )


def test_a_double_is_rounded_once():
    x = np.array([1.0625 + 2.0**-40, 1.0625, 1.1875 - 2.0**-40])
    assert cast(x, ml_dtypes.float8_e4m3fn).tolist() == [1.125, 1.0, 1.125]


@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_rounding_to_powers_of_two(round_mode):
    dtype = SMALL_FLOATS["float8e8m0"]
    x = around_every_tie(dtype, np.float64)
    x = x[~np.isinf(x) & ~np.signbit(x)]
    assert_same(cast(x, dtype, round_mode=round_mode), numpy_helper.to_float8e8m0(x, round_mode=round_mode))


def test_powers_of_two_out_of_range_follow_the_standards_table():
    dtype, x = SMALL_FLOATS["float8e8m0"], np.array([0, 2.0**-130, 2.0**130, np.inf])
    assert cast(x, dtype).astype(np.float64).tolist() == [2.0**-127] * 2 + [2.0**127] * 2
    assert np.isnan(cast(x, dtype, saturate=0, round_mode="nearest").astype(np.float64)).all()


def test_integers_wrap_around():
    assert cast(np.array([7, 8, -9, 200]), ml_dtypes.int4).tolist() == [7, -8, 7, -8]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_blocks_of_four_bit_weights(dtype):
    weight, zero = (Weight(codes(np.uint8, *shape, high=15).view(dtype)) for shape in ((5, 33), (5, 3)))
    assert_matches("DequantizeLinear", [weight, scales(5, 3), zero], axis=1, block_size=16)


def test_codes_can_be_moved_and_measured():
    model = parse(
        """(float[n, 3] x) => (float8e4m3fn[m] y, int64[1] shape) <int64[1] flat = {-1}> {
            small = Cast<to = 17>(x)
            turned = Transpose(small)
            y = Reshape(turned, flat)
            shape = Shape(y)
        }""",
        opset=21,
    )
    loaded, x = load(model), floats(4, 3)
    y, shape = loaded.run({"x": x})
    assert_same(y, x.T.ravel().astype(ml_dtypes.float8_e4m3fn))
    assert (shape.tolist(), loaded.outputs[0].dtype) == ([12], y.dtype)


def test_other_operators_refuse_them_by_name():
    with pytest.raises(UnsupportedError, match=r"\(IsNaN\): the element type float8_e5m2"):
        run_node("IsNaN", [every(SMALL_FLOATS["float8e5m2"])])


def test_an_output_must_declare_its_small_type():
    with pytest.raises(FileFormatError, match="'out0' to be declared as int4"):
        run_node("Cast", [floats(3)], to=TensorProto.INT4)
