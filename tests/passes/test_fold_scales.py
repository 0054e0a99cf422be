import weakref

import numpy as np
import pytest
import torch
from ir.graphs import new_builder
from passes.texts import assert_keeps, assert_rewrites
from torch.nn import functional

import tensorweld as tw
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.creation import constant, from_array
from tensorweld.ops.images.convolution import conv
from tensorweld.passes.fold_scales import fold_scales
from tensorweld.runtime.weights import STORE

WINDOW = "groups=1, strides=(1,), dilations=(1,), padding=(0,), sizes=(n,)"


def spread(name, numbers):
    return f"%{name}0 = constant data=f32[1, 2, 1]({numbers}); %{name} = broadcast %{name}0, shape=(1, 2, n)"


def convolved(rest, weights="0.1, 0.7, 2.1, 0.3"):
    return f"""fn(%x: f32[1, 2, n]) {{
        %w = constant data=f32[2, 2, 1]({weights}); %c = conv %x, %w, {WINDOW}; {rest} }}"""


def test_a_shift_and_a_scale_are_folded():
    before = f"{spread('b', '1.0, 3.0')}; %d = subtract %c, %b; {spread('s', '2.0, 0.5')}; %y = multiply %s, %d"
    after = f"{spread('b', '-2.0, -1.5')}; %y = add %c, %b"
    assert_rewrites(
        fold_scales, convolved(f"{before}; return %y"), convolved(f"{after}; return %y", "0.2, 1.4, 1.05, 0.15")
    )


@pytest.mark.parametrize(
    "rest",
    [
        f"{spread('s', '2.0, 0.5')}; %y = multiply %c, %s; return %y, %c",
        f"{spread('s', '2.0, 0.5')}; %y = divide %s, %c; return %y",
        f"{spread('s', '2.0, 0.5')}; %y = add %c, %s; return %y",
        f"{spread('s', '2.0, 0.0')}; %y = divide %c, %s; return %y",
        f"{spread('s', '2.0, 3e38')}; %y = multiply %c, %s; return %y",
        "%y = multiply %c, %c; return %y",
    ],
    ids=["also read unscaled", "as a divisor", "only shifted", "by zero", "weights overflow", "not constant"],
)
def test_near_misses(rest):
    assert_keeps(fold_scales, convolved(rest))


def test_a_filter_that_sums_exactly_is_not_scaled():
    assert_keeps(
        fold_scales, convolved(f"{spread('s', '3.0, 3.0')}; %y = divide %c, %s; return %y", "0.1, 0.7, 1.0, 2.0")
    )


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_batch_norm_after_a_grouped_convolution(name):
    weight, x = normal(6, 3, 2, 2), normal(2, 6, 5, 7)
    bias, mean, root, scale, shift = normal(5, 6, seed=1)

    def layer(convolve, normalise, x, weight, bias, *statistics):
        return normalise(convolve(x, weight, bias, stride=2, groups=2), *statistics)

    constants = tw.constant((weight, bias, mean, root * root + 0.5, scale, shift))
    compiled = tw.jit(lambda x: layer(getattr(tw.nn, name), tw.nn.batch_norm, x, *constants))
    expected = layer(getattr(functional, f"{name}2d"), functional.batch_norm, *map(torch.tensor, (x, *constants)))
    np.testing.assert_allclose(compiled(x), expected.numpy(), rtol=1e-5, atol=1e-5)


def folded_weights(weights, scale):
    builder = new_builder()
    x = builder.parameter("x", TensorType(weights.dtype, (1, 50, 3)))
    window = {"strides": (1,), "dilations": (1,), "padding": (0,), "sizes": (1,)}
    y = conv(x, builder.emit(constant, data=weights), groups=1, **window) * from_array(scale[:, None])
    (node,) = (node for node in fold_scales(builder.finish([y])).nodes if node.op is conv)
    return node.operands[1].node.attributes["data"]


@pytest.mark.parametrize(("first_scale", "is_released"), [(0.3, True), (0, False)])
def test_the_original_weights_are_let_go_only_if_they_can_be_had_back_exactly(first_scale, is_released):
    weights, scale = Constant(normal(40, 50, 3)), normal(40, seed=1)
    scale[0], original = first_scale, weakref.ref(weights.array)
    folded = folded_weights(weights, scale)
    (held,) = STORE.arrays([folded])
    assert (original() is None) == is_released
    np.testing.assert_array_equal(weights.array, normal(40, 50, 3))
    assert STORE.arrays([folded_weights(weights, scale)])[0] is held
