"""Products of bytes, and of float16 and bfloat16 weights, with every buffer fenced, against NumPy."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from backends.cpu import fenced
from onnx import TensorProto, helper, numpy_helper

import tensorweld as tw
from tensorweld.backends.cpu import target
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.tiles import Tile, _tile_function
from tensorweld.backends.llvm.compiling import compile_assembly
from tensorweld.ir.dtypes import int8, int16, int32, uint8
from tensorweld.onnx import InferenceSession

generator = np.random.default_rng(0)


def extreme_bytes(shape, dtype):
    """Mostly the ends of the range, whose pairs of products do not fit 16 bits."""
    limits = np.iinfo(dtype)
    return generator.choice(np.array([limits.min, limits.max, limits.max, 1, 77], dtype), shape)


def integer_product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


@pytest.mark.parametrize(("left", "right"), [(uint8, int8), (int8, uint8)], ids=str)
def test_byte_products_are_exact(left, right, instruction_set, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    function = tw.jit(integer_product)
    for rows, depth, columns in [(13, 31, 50), (3, 1, 3), (7, 1601, 17), (0, 4, 4), (5, 0, 9), (40, 6, 64)]:
        a, b = extreme_bytes((rows, depth), left), extreme_bytes((depth, columns), right)
        np.testing.assert_array_equal(function(fenced.fenced_copy(a), fenced.fenced_copy(b)), integer_product(a, b))
    weights = tw.constant(extreme_bytes((37, 1601), right))
    with_weights = tw.jit(lambda a: integer_product(a, weights.T) - 5)
    for rows in (1, 2, 15):
        a = extreme_bytes((rows, 1601), left)
        np.testing.assert_array_equal(with_weights(fenced.fenced_copy(a)), integer_product(a, weights.T) - 5)
    assert [kernel.kind for kernel in with_weights.explain().kernels] == ["matmul"]
    assert not fenced.overruns


@pytest.mark.parametrize("extreme", [-65, -64, 64, 65])
def test_weights_at_the_edge_of_saturation_are_exact(extreme, instruction_set):
    weights = tw.constant(generator.choice(np.array([extreme, extreme, 3], int8), (1601, 37)))
    function = tw.jit(lambda a: integer_product(a, weights))
    for rows in (1, 15):
        a = extreme_bytes((rows, 1601), uint8)
        np.testing.assert_array_equal(function(fenced.fenced_copy(a)), integer_product(a, weights))


@pytest.mark.parametrize(
    ("name", "feature", "left", "instruction"),
    [
        ("avx2", "", int16, "vpmaddwd"),
        ("avx2", "", uint8, "vpmaddubsw"),
        ("avx512", "", uint8, "vpmaddubsw"),
        ("baseline", "", uint8, "pmaddubsw"),
        ("avx2", "+avxvnni", uint8, "vpdpbusd"),
        ("avx512", "+avx512vnni", uint8, "vpdpbusd"),
        ("baseline", "", int16, "pmaddwd"),
    ],
)
def test_byte_tiles_use_the_processors_dot_products(name, feature, left, instruction):
    cpu = {"avx2": "x86-64-v3", "avx512": "x86-64-v4", "baseline": "x86-64-v2"}[name]
    processor = replace(target.describe(name), cpu=cpu, features=feature, has_vnni=bool(feature))
    module = processor.new_module()
    _tile_function(module, Tile(processor, Factors(int32, left, int8)), 5, 2)
    assembly = compile_assembly(str(module).replace("internal ", ""), processor)
    assert assembly.count(instruction) == 10


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_weights_stay_narrow(dtype, instruction_set):
    weights = tw.constant(generator.integers(-8, 9, (450, 70)).astype(dtype))
    function = tw.jit(lambda x: x @ weights.astype(np.float32))
    for rows in (1, 20):
        x = generator.integers(-8, 9, (rows, 450)).astype(np.float32)
        np.testing.assert_array_equal(function(x), x @ weights.astype(np.float32))
    assert [array.dtype for array in function._dispatcher.latest.executable.image.weights] == [dtype]


@pytest.mark.parametrize(
    ("shape", "groups", "zero_dtype"),
    [((20, 3, 3, 3), 1, None), ((9, 100, 3, 3), 1, uint8), ((5, 91, 3, 3), 1, None), ((6, 4, 1, 1), 2, int8)],
    ids=str,
)
def test_integer_convolutions_run_on_tiles(shape, groups, zero_dtype, instruction_set, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    weight, x = extreme_bytes(shape, zero_dtype or int8), extreme_bytes((2, shape[1] * groups, 5, 7), uint8)
    weights = {"w": weight, "x_zero": np.uint8(3), "w_zero": weight.dtype.type(9 if zero_dtype else 0)}
    graph = helper.make_graph(
        [helper.make_node("ConvInteger", ["x", *weights], ["y"], group=groups, pads=[1, 1, 1, 1])],
        "conv",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, ["n", x.shape[1], "h", "w"])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, None)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    session = InferenceSession(helper.make_model(graph).SerializeToString())
    operands = (
        torch.from_numpy(each.astype(np.float64) - zero) for each, zero in ((x, 3), (weight, weights["w_zero"]))
    )
    expected = torch.nn.functional.conv2d(*operands, padding=1, groups=groups).numpy()
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)
    assert "matmul" in [kernel.kind for kernel in session.model.explain().kernels]
    assert not fenced.overruns
