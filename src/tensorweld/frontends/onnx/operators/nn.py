"""Matrix products, activations and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

from tensorweld.frontends.onnx.integer_products import matmul_of_dequantised
from tensorweld.frontends.onnx.table import OPERATORS, Translation, operator
from tensorweld.frontends.operands import as_float, choose
from tensorweld.ir.dtypes import float32
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.op import Op
from tensorweld.ops import activations, nn, views
from tensorweld.ops.arithmetic import maximum
from tensorweld.ops.creation import number
from tensorweld.ops.einsum import einsum
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import mean
from tensorweld.ops.transcendental import rsqrt, tanh


def _in_floats(formula: Callable[..., Value]) -> Translation:
    """Computes in float32 or wider, and rounds once to the first input's dtype."""

    @wraps(formula)
    def translate(*inputs: Value, **attributes: Any) -> Value:
        return astype(formula(*map(as_float, inputs), **attributes), inputs[0].dtype)

    return translate


# Matrix products


@operator("Gemm")
def gemm(a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Value:
    if b.rank != 2:
        raise ShapeError(f"expected B to be a matrix, got {b.type}")
    a = views.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    result = matmul_of_dequantised(widened(a), widened(views.move_axis(b, 0, 1) if transB else b))
    is_scaled = alpha != 1 or beta not in (0, 1)

    def scaled(term: Value, factor: float) -> Value:
        term = as_float(term) if is_scaled else widened(term)
        return term if factor == 1 else term * factor

    result = scaled(result, alpha)
    if c is not None and beta != 0:
        result += views.broadcast_to(scaled(c, beta), result.shape)
    return astype(result, a.dtype)


# Activations


def _tanh_gelu(x: Value) -> Value:
    return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Celu": lambda x, *, alpha: activations.celu(x, alpha),
    "Elu": lambda x, *, alpha: activations.elu(x, alpha),
    "Gelu": lambda x, *, approximate: choose("approximate", approximate, _GELUS)(x),
    "HardSigmoid": lambda x, *, alpha, beta: activations.hard_sigmoid(x, alpha, beta),
    "HardSwish": activations.hard_swish,
    "LeakyRelu": lambda x, *, alpha: activations.leaky_relu(x, alpha),
    "Mish": lambda x: activations.mish(x),
    "Selu": lambda x, *, alpha, gamma: activations.selu(x, alpha, gamma),
    "Shrink": lambda x, *, bias, lambd: select(x < -lambd, x + bias, select(x > lambd, x - bias, 0)),
    "Sigmoid": lambda x: nn.sigmoid(x),
    "Softplus": lambda x: activations.softplus(x),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x, *, alpha: activations.swish(x, alpha),
    "ThresholdedRelu": lambda x, *, alpha: select(x > alpha, x, 0),
}
_GELUS: dict[str, Callable[[Value], Value]] = {"none": nn.gelu, "tanh": _tanh_gelu}


def _softmax(op: Op) -> Translation:
    def translate(x: Value, *, axis: int, opset: int) -> Value:
        axis = views.normalize_axis(axis, x.rank)
        # Before opset 13, the input is flattened to a matrix whose rows start at the axis.
        return op(x, axes=[axis] if opset >= 13 else range(axis, x.rank))

    return translate


# Normalisation


def _trailing_axes(x: Value, axis: int) -> range:
    return range(views.normalize_axis(axis, x.rank), x.rank)


def after_channels(x: Value) -> range:
    if x.rank < 2:
        raise ShapeError(f"expected a batch axis and a channel axis, got {x.type}")
    return range(2, x.rank)


@operator("LayerNormalization")
def layer_norm(x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float) -> list[Value]:
    wide, axes = widened(x), _trailing_axes(x, axis)
    result = astype(nn.layer_norm(wide, number(x.builder, epsilon, wide.dtype), axes=axes), x.dtype)
    result *= views.broadcast_to(scale, x.shape)
    if bias is not None:
        result += views.broadcast_to(bias, x.shape)
    centre = mean(wide, axes)
    inverse_deviation = rsqrt(mean((wide - centre) * (wide - centre), axes) + epsilon)
    return [result, astype(centre, float32), astype(inverse_deviation, float32)]


@operator("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int, epsilon: float) -> Value:
    wide = widened(x)
    normal = nn.rms_norm(wide, number(x.builder, epsilon, wide.dtype), axes=_trailing_axes(x, axis))
    return astype(normal, scale.dtype) * views.broadcast_to(scale, x.shape)


@operator("InstanceNormalization")
@_in_floats
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    normal = nn.layer_norm(x, number(x.builder, epsilon, x.dtype), axes=after_channels(x))
    return normal * nn.per_channel(scale, x) + nn.per_channel(bias, x)


OPERATORS.update({name: _in_floats(formula) for name, formula in _ACTIVATIONS.items()})
OPERATORS.update(
    Einsum=lambda *inputs, equation: einsum(*inputs, equation=equation),
    LogSoftmax=_softmax(nn.log_softmax),
    MatMul=matmul_of_dequantised,
    PRelu=lambda x, slope: activations.leaky_relu(x, views.broadcast_to(slope, x.shape)),
    Relu=lambda x: maximum(x, 0),
    Softmax=_softmax(nn.softmax),
)
