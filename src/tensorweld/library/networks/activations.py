"""Activations that are formulas over other ops, for floats of 32 bits or more. `ops/nn.py` has the rest."""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.library.elementwise.extremes import clip
from tensorweld.library.elementwise.scaling import scaled
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.elementwise import select
from tensorweld.ops.nn import gelu, sigmoid, silu, tanh_gelu
from tensorweld.ops.transcendental import expm1, logaddexp, tanh

# By the argument `approximate`.
GELUS: dict[str, Op] = {"none": gelu, "tanh": tanh_gelu}


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return select(x < 0, x * slope, x)


def elu(x: Value, alpha: float) -> Value:
    return select(x < 0, expm1(x) * alpha, x)


def celu(x: Value, alpha: float) -> Value:
    return select(x > 0, x, expm1(x / alpha) * alpha)


def selu(x: Value, alpha: Value | float, scale: Value | float, input_scale: Value | float = 1) -> Value:
    return scaled(select(x > 0, x, expm1(scaled(x, input_scale)) * alpha), scale)


def hard_sigmoid(x: Value, slope: float, offset: float) -> Value:
    return maximum(minimum(x * slope + offset, 1), 0)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


def swish(x: Value, beta: float) -> Value:
    return silu(x) if beta == 1 else x * sigmoid(x * beta)


def softplus(x: Value, beta: float = 1, threshold: float | None = None) -> Value:
    """It is `x` itself where `beta * x` is above the threshold."""
    smooth = logaddexp(x, 0) if beta == 1 else logaddexp(x * beta, 0) / beta
    return smooth if threshold is None else select(x * beta > threshold, x, smooth)


def log_sigmoid(x: Value) -> Value:
    return -softplus(-x)


def mish(x: Value, threshold: float | None = None) -> Value:
    return x * tanh(softplus(x, threshold=threshold))


def scaled_tanh(x: Value, input_scale: float, scale: float) -> Value:
    return tanh(x * input_scale) * scale


def soft_shrink(x: Value, threshold: float) -> Value:
    return x - clip(x, -threshold, threshold)
