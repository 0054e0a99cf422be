"""Activations. Each computes float16 and bfloat16 in float32, and rounds once."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.unary import floating
from tensorweld.frontends.paddle.table import Translation, operator
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.library.elementwise.extremes import clip
from tensorweld.library.guards import divided_evenly
from tensorweld.library.networks import activations
from tensorweld.ops import nn, views
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import reduce_max
from tensorweld.ops.transcendental import tanh
from tensorweld.support.errors import ShapeError, UnsupportedError


def _activation(*names: str, ignores: str = "") -> Callable[[Callable[..., Value]], Translation]:
    def register(formula: Callable[..., Value]) -> Translation:
        @wraps(formula)
        def translate(x: Value, **rest: Any) -> Value:
            return astype(formula(widened(floating(x)), **rest), floating(x).dtype)

        return operator(*names, ignores=ignores)(translate)

    return register


def _define(name: str, formula: Callable[[Value], Value]) -> None:
    @_activation(name)
    def translate(x: Value) -> Value:
        return formula(x)


_define("logsigmoid", activations.log_sigmoid)
_define("sigmoid", nn.sigmoid)
_define("silu", nn.silu)
_define("softsign", nn.softsign)
_define("tanh_shrink", lambda x: x - tanh(x))


@operator("relu")
def relu(x: Value) -> Value:
    """NaN becomes 0."""
    return select(x > 0, x, 0)


@_activation("relu6")
def relu6(x: Value, *, threshold: float = 6) -> Value:
    return clip(x, 0, threshold)


@_activation("leaky_relu")
def leaky_relu(x: Value, *, negative_slope: float = 0.02) -> Value:
    return activations.leaky_relu(x, negative_slope)


@_activation("rrelu", ignores="fix_seed seed")
def random_relu(x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> Value:
    if not is_test:
        raise UnsupportedError("rrelu in training mode is not supported")
    return activations.leaky_relu(x, (lower + upper) / 2)


@_activation("prelu")
def parametric_relu(x: Value, alpha: Value, *, data_format: str = "NCHW", mode: str = "all") -> Value:
    """There is one slope in all, one for each channel, or one for each element of a sample."""
    channel = x.rank - 1 if data_format.endswith("C") else 1
    by_channel = tuple(size if axis == channel else 1 for axis, size in enumerate(x.shape))
    shape = choose("mode", mode, {"all": (), "channel": by_channel, "element": x.shape[1:]})
    return activations.leaky_relu(x, views.reshape_to(astype(alpha, x.dtype), shape))


@_activation("thresholded_relu")
def thresholded_relu(x: Value, *, threshold: float = 1, value: float = 0) -> Value:
    return select(x <= threshold, value, x)


@_activation("elu")
def elu(x: Value, *, alpha: float = 1) -> Value:
    return activations.elu(x, alpha)


@_activation("celu")
def celu(x: Value, *, alpha: float = 1) -> Value:
    return activations.celu(x, alpha)


@_activation("selu")
def selu(x: Value, *, scale: float, alpha: float) -> Value:
    return activations.selu(x, alpha, scale)


@_activation("gelu")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    return nn.tanh_gelu(x) if approximate else nn.gelu(x)


@_activation("swish")
def swish(x: Value, *, beta: float = 1) -> Value:
    return activations.swish(x, beta)


@_activation("hardsigmoid")
def hard_sigmoid(x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return activations.hard_sigmoid(x, slope, offset)


@_activation("hardswish")
def hard_swish(x: Value, *, threshold: float = 6, scale: float = 6, offset: float = 3) -> Value:
    if (threshold, scale, offset) == (6, 6, 3):
        return activations.hard_swish(x)
    return x * clip(x + offset, 0, threshold) / scale


@_activation("hardtanh")
def hard_tanh(x: Value, *, t_min: float = 0, t_max: float = 24) -> Value:
    return clip(x, t_min, t_max)


@_activation("stanh")
def scaled_tanh(x: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return activations.scaled_tanh(x, scale_a, scale_b)


@_activation("softplus")
def softplus(x: Value, *, beta: float = 1, threshold: float = 20) -> Value:
    return activations.softplus(x, beta, threshold)


@_activation("soft_relu")
def soft_relu(x: Value, *, threshold: float = 40) -> Value:
    return activations.softplus(clip(x, -threshold, threshold))


@_activation("mish")
def mish(x: Value, *, lambda_: float = 20) -> Value:
    return activations.mish(x, lambda_)


@_activation("softshrink")
def soft_shrink(x: Value, *, threshold: float = 0.5) -> Value:
    return activations.soft_shrink(x, threshold)


@_activation("hardshrink")
def hard_shrink(x: Value, *, threshold: float = 0.5) -> Value:
    return select(abs(x) < threshold, 0, x)


@_activation("hard_shrink")
def old_hard_shrink(x: Value, *, threshold: float = 0.5) -> Value:
    """Paddle 2 also drops the threshold itself."""
    return select(abs(x) <= threshold, 0, x)


def _in_groups(x: Value, axis: int, size: int) -> Value:
    """The axis as two, of which the second has this size."""
    message = (f"expected a multiple of {size} elements along axis {axis}, got shape ", x.shape)
    if size < 1:
        raise ShapeError(f"expected groups of at least one element, got {size}")
    count = divided_evenly(x.shape[axis], size, *message)
    return views.reshape_to(x, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


@operator("maxout")
def maxout(x: Value, *, groups: int, axis: int = 1) -> Value:
    axis = views.normalize_axis(axis, x.rank)
    return views.squeeze(reduce_max(_in_groups(x, axis, groups), axes=[axis + 1]), [axis + 1])


@_activation("swiglu")
def swiglu(x: Value, y: Value | None) -> Value:
    """Without `y`, the halves of the last axis are the two operands."""
    if y is None:
        last = views.normalize_axis(-1, x.rank)
        half = _in_groups(x, last, 2).shape[last]
        x, y = (views.narrow(x, last, start, half) for start in (0, half))
    return nn.silu(x) * astype(y, x.dtype)


def _define_softmax(op: Op) -> None:
    @operator(op.name, ignores="data_format")
    def translate(x: Value, *, axis: int = -1) -> Value:
        return op(x, axes=[axis] if x.rank else [])


_define_softmax(nn.softmax)
_define_softmax(nn.log_softmax)

old("brelu", "hardtanh")
old("hard_sigmoid", "hardsigmoid")
old("hard_swish", "hardswish")
old("leaky_relu", negative_slope="alpha")
old("mish", lambda_="threshold")
old("softshrink", threshold="lambda")
