"""The fused activations, norms and products that ONNX Runtime's optimisers write into models."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce

from tensorweld.frontends.common.axes import trailing_axes
from tensorweld.frontends.onnx.operators.convolution import PerAxis, conv
from tensorweld.frontends.onnx.operators.matrices import gemm
from tensorweld.frontends.onnx.table import OPERATORS, operator
from tensorweld.ir.dtypes import float32, int32
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library.elementwise.scaling import affine
from tensorweld.library.networks import activations, norms
from tensorweld.ops import indexing, logic, nn, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import full, number
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.reductions import reduce_sum
from tensorweld.support.errors import FileFormatError, ShapeError, UnsupportedError

microsoft = partial(operator, domain="com.microsoft")


def refuse_inputs(**inputs: Value | None) -> None:
    for name, value in inputs.items():
        if value is not None:
            raise UnsupportedError(f"the optional input {name} is not supported")


def refuse_attributes(**attributes: object) -> None:
    """For attributes that are translated only where they are 0."""
    for name, value in attributes.items():
        if value:
            raise UnsupportedError(f"the attribute {name}={value!r} is not supported")


def require_rank(name: str, x: Value, *ranks: int) -> None:
    if x.rank not in ranks:
        raise ShapeError(f"expected {name} to have rank {' or '.join(map(str, ranks))}, got {x.type}")


def plus(x: Value, term: Value | None) -> Value:
    """In float32 or wider. The term may be absent, and is never the larger of the two."""
    return widened(x) if term is None else widened(x) + views.broadcast_to(widened(term), x.shape)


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


# Normalisation


def layer_norm(x: Value, gamma: Value, beta: Value | None, epsilon: float) -> Value:
    return norms.layer_norm(x, [-1], epsilon, gamma, beta)


@operator("SimplifiedLayerNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Value]:
    """ONNX Runtime keeps this one in the standard's domain."""
    if stash_type != 1:
        refuse_attributes(stash_type=stash_type)
    wide, axes = widened(x), trailing_axes(x, axis)
    normal = nn.rms_norm(wide, number(epsilon, wide.dtype), axes=axes)
    result = affine(normal, scale, None)
    return [astype(result, scale.dtype), astype(nn.inverse_rms(wide, epsilon, axes), float32)]


@microsoft("SkipLayerNormalization")
def skip_layer_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    require_rank("the input", x, 2, 3)
    total, axes = plus(plus(x, skip), bias), range(x.rank - 1, x.rank)
    statistics = (astype(each, float32) for each in norms.moments(total, axes, epsilon))
    return [astype(layer_norm(total, gamma, beta, epsilon), x.dtype), *statistics, astype(total, x.dtype)]


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    require_rank("the input", x, 2, 3)
    total = plus(plus(x, skip), bias)
    result, inverse_deviation = rms_norm(total, gamma, epsilon=epsilon)
    return [result, full(inverse_deviation.shape, 0, float32), inverse_deviation, astype(total, x.dtype)]


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(
    ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """`mask_index_type` only says whether a model uses the second output."""
    rows = embedding_rows(ids, segment_ids, word_table, position_table, segment_table, position_ids)
    total = reduce(plus, rows)
    result = layer_norm(total, gamma, beta, epsilon)
    return [astype(result, word_table.dtype), token_counts(ids, mask), astype(total, word_table.dtype)]


def embedding_rows(
    ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    position_ids: Value | None = None,
) -> list[Value]:
    """Those of the words, the positions and, if there are any, the segments."""
    require_rank("the token ids", ids, 2)
    require_rank("the word embeddings", word_table, 2)
    require_rank("the position embeddings", position_table, 2)
    rows = [indexing.take(word_table, ids, 0, wraps=False)]
    if position_ids is None:
        message = ("expected at most ", position_table.shape[0], " tokens, got ", ids.shape[1])
        current_builder().require(at_least(position_table.shape[0], ids.shape[1]), ShapeError, *message)
        rows.append(views.narrow(position_table, 0, 0, ids.shape[1]))
    else:
        rows.append(indexing.take(position_table, position_ids, 0, wraps=False))
    if segment_ids is None and segment_table is None:
        return rows
    if segment_ids is None or segment_table is None:
        raise FileFormatError("expected segment ids and segment embeddings together, got only one of them")
    return [*rows, indexing.take(segment_table, segment_ids, 0, wraps=False)]


def token_counts(ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return full(ids.shape[:1], 0, int32)
    is_token = astype(logic.equal(views.broadcast_to(mask, ids.shape), 1), int32)
    return views.squeeze(reduce_sum(is_token, axes=[1]), [1])
