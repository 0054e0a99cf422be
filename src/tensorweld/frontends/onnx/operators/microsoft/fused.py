"""The fused activations and products that ONNX Runtime's optimisers write into models."""

from __future__ import annotations

from collections.abc import Mapping

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.onnx.operators.images.convolution import PerAxis, conv
from tensorweld.frontends.onnx.operators.matrices import gemm
from tensorweld.frontends.onnx.operators.microsoft.domain import (
    microsoft,
    plus,
    require_rank,
)
from tensorweld.frontends.onnx.table import OPERATORS
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.networks import activations
from tensorweld.ops import nn, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.transcendental import sqrt
from tensorweld.support.errors import FileFormatError, UnsupportedError

# Activations


@microsoft("Gelu")
def gelu(x: Value) -> Value:
    return nn.gelu(x)


@microsoft("BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return astype(nn.gelu(plus(x, bias)), x.dtype)


@microsoft("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return astype(nn.tanh_gelu(plus(x, bias)), x.dtype)


@microsoft("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return astype(activations.swish(widened(x), alpha), x.dtype)


# The parameters of each activation that can be fused, in the order in which they are listed.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def _parameters_of(activation: str) -> tuple[str, ...]:
    if activation and activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the attribute activation={activation!r} is not supported")
    return _ACTIVATIONS.get(activation, ())


def _activated(x: Value, activation: str, given: Mapping[str, float | None]) -> Value:
    parameters = {name: given.get(name) for name in _parameters_of(activation)}
    if missing := [name for name, value in parameters.items() if value is None]:
        raise FileFormatError(f"the activation {activation} needs its parameter {missing[0]}, got none")
    result = OPERATORS[activation](x, **parameters) if activation else x
    assert isinstance(result, Value)
    return result


# Products


@microsoft("TransposeMatMul")
@microsoft("FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, rows_are_first: int, is_transposed: int) -> Value:
        x = views.move_axis(x, 0, -2) if rows_are_first else x
        return widened(views.move_axis(x, -1, -2) if is_transposed and x.rank > 1 else x)

    return astype(matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)) * alpha, a.dtype)


@microsoft("FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    product = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(product, activation, parameters)


@microsoft("FusedConv")
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    total = plus(conv(x, weight, bias, auto_pad=auto_pad, group=group, **window), residual)
    parameters = dict(zip(_parameters_of(activation), activation_params))
    return astype(_activated(total, activation, parameters), x.dtype)


@microsoft("GemmFastGelu")
def gemm_fast_gelu(x: Value, weight: Value, bias: Value | None = None) -> Value:
    return astype(nn.tanh_gelu(plus(matmul(widened(x), widened(weight)), bias)), x.dtype)


@microsoft("CDist")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    require_rank("A", a, 2)
    require_rank("B", b, 2)
    gaps = views.expand_dims(a, [1]) - views.conform(b, (b.shape[0], a.shape[1]), "expected rows of one length")
    squares = views.squeeze(reduce_sum(gaps * gaps, axes=[2]), [2])
    return sqrt(squares) if choose("metric", metric, {"euclidean": True, "sqeuclidean": False}) else squares
