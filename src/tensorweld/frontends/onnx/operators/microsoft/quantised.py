"""ONNX Runtime's own operators on quantised tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tensorweld.frontends.common.operands import as_scalar
from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.operators.images.convolution import PerAxis
from tensorweld.frontends.onnx.operators.images.pooling import average_pool
from tensorweld.frontends.onnx.operators.microsoft.domain import (
    microsoft,
    plus,
    refuse_attributes,
    require_rank,
)
from tensorweld.frontends.onnx.operators.microsoft.norms import embedding_rows, layer_norm, token_counts
from tensorweld.frontends.onnx.operators.quantisation import dequantize_linear, quantize_linear, requantise
from tensorweld.frontends.onnx.operators.recurrent import long_short_term
from tensorweld.frontends.onnx.quantised.integer_products import BYTES, integer_matmul, per_column, per_row
from tensorweld.frontends.onnx.quantised.linear import dequantise, quantise, quantise_dynamically, to_integers
from tensorweld.ir.dtypes import DType, float32, int32
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.networks.activations import leaky_relu
from tensorweld.ops import nn, views
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.indexing import element_at
from tensorweld.ops.reductions import count_along, reduce_sum
from tensorweld.support.errors import DTypeError, FileFormatError


@microsoft("QuantizeLinear")
def quantize(x: Value, scale: Value, zero: Value | Coded | None = None, *, axis: int = 1) -> Value | Coded:
    return quantize_linear(x, scale, zero, axis=axis, opset=21)


@microsoft("DequantizeLinear")
def dequantize(x: Value | Coded, scale: Value, zero: Value | Coded | None = None, *, axis: int = 1) -> Value:
    return dequantize_linear(x, scale, zero, axis=axis)


# Products


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = astype(integer_matmul(a, b, a_zero, b_zero), float32)
    # The optimiser cannot tell the two scales apart, so either may be the one that has a value for each column.
    return astype(plus(sums * views.broadcast_to(widened(a_scale) * widened(b_scale), sums.shape), bias), a_scale.dtype)


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero = quantise_dynamically(a)
    return matmul_integer_to_float(codes, b, scale, per_column(b_scale, b), zero, b_zero, bias)


@microsoft("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    weight_scale: Value,
    weight_zero: Value,
    recurrence_scale: Value,
    recurrence_zero: Value,
    *,
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """The whole input is quantised at once, and the hidden state at each step. Its matrices are transposed."""
    parameters = {"W": (weight_scale, weight_zero), "R": (recurrence_scale, recurrence_zero)}

    def multiply(rows: Value, matrix: Value, name: str, number: int) -> Value:
        return dynamic_quantize_matmul(rows, matrix, *(element_at(each, 0, number) for each in parameters[name]))

    return long_short_term(
        x,
        views.move_axis(weights, -1, -2),
        views.move_axis(recurrence, -1, -2),
        *(bias, lengths, initial_h, initial_c, peepholes),
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
        multiply=multiply,
    )


@microsoft("QGemm")
def quantised_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require_rank("A", a, 2)
    require_rank("B", b, 2)
    a, b = (views.move_axis(x, 0, 1) if is_transposed else x for x, is_transposed in ((a, transA), (b, transB)))
    sums = plus(integer_matmul(a, b, a_zero, b_zero), c)
    scale = per_row(a_scale, a) * alpha * per_column(b_scale, b)
    if y_scale is None and y_zero is None:
        return astype(sums, float32) * scale
    if y_scale is None or y_zero is None:
        raise FileFormatError("expected the result's scale and zero point together, got only one of them")
    return requantise(sums, scale, y_scale, y_zero)


# Operators that dequantise, compute and quantise again


def _as_bytes(x: Value) -> Value:
    if x.dtype not in BYTES:
        raise DTypeError(f"expected int8 or uint8 data, got {x.dtype}")
    return x


def _numbers(x: Value, scale: Value, zero: Value | None) -> Value:
    return dequantise(_as_bytes(x), as_scalar(scale), None if zero is None else as_scalar(zero))


def _codes(y: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    return quantise(y, as_scalar(scale), None if zero is None else as_scalar(zero), dtype)


@microsoft("QLinearAdd")
def quantised_add(
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    """Scales are often twice one another, which makes ties common. This order breaks them as ONNX Runtime does."""
    steps = _numbers(a, a_scale / y_scale, a_zero) + _numbers(b, b_scale / y_scale, b_zero)
    if y_zero is not None:
        steps += astype(as_scalar(y_zero), float32)
    return astype(to_integers(steps, None, a.dtype), a.dtype)


@microsoft("QLinearMul")
def quantised_multiply(
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    return _codes(_numbers(a, a_scale, a_zero) * _numbers(b, b_scale, b_zero), y_scale, y_zero, a.dtype)


@microsoft("QLinearSigmoid")
def quantised_sigmoid(x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None) -> Value:
    return _codes(nn.sigmoid(_numbers(x, scale, zero)), y_scale, y_zero, x.dtype)


@microsoft("QLinearLeakyRelu")
def quantised_leaky_relu(
    x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None, *, alpha: float = 0.01
) -> Value:
    return _codes(leaky_relu(_numbers(x, scale, zero), alpha), y_scale, y_zero, x.dtype)


@microsoft("QLinearSoftmax")
def quantised_softmax(
    x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value, *, axis: int = -1, **rules: int
) -> Value:
    """Its attribute `opset` is that of the `Softmax` that it stands for."""
    axis = views.normalize_axis(axis, x.rank)
    axes = tuple(range(axis, x.rank)) if rules.get("opset", 13) < 13 else (axis,)
    return _codes(nn.softmax(_numbers(x, scale, zero), axes=axes), y_scale, y_zero, x.dtype)


@microsoft("QLinearWhere")
def quantised_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    chosen = select(condition, _numbers(a, a_scale, a_zero), _numbers(b, b_scale, b_zero))
    return _codes(chosen, y_scale, y_zero, a.dtype)


@microsoft("QLinearConcat")
def quantised_concat(y_scale: Value, y_zero: Value, *inputs: Value, axis: int) -> Value:
    if not inputs or len(inputs) % 3 or any(each is None for each in inputs):
        raise FileFormatError("expected each part to come with its scale and zero point")
    parts = (_numbers(*inputs[start : start + 3]) for start in range(0, len(inputs), 3))
    return views.concat(*(_codes(part, y_scale, y_zero, y_zero.dtype) for part in parts), axis=axis)


@microsoft("QEmbedLayerNormalization")
def quantised_embed_layer_norm(
    ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    *parameters: Value | None,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """The parameters are the scales of the three tables, gamma and beta, and then their zero points."""
    if len(parameters) != 10:
        raise FileFormatError(f"expected five scales and five zero points, got {len(parameters)} inputs for them")

    def numbers(position: int, codes: Value) -> Value:
        scale, zero = parameters[position::5]
        if scale is None:
            raise FileFormatError("expected a scale for each quantised input, got none")
        return _numbers(codes, scale, zero)

    rows = embedding_rows(ids, segment_ids, word_table, position_table, segment_table)
    total = reduce(plus, (numbers(position, codes) for position, codes in enumerate(rows)))
    return [layer_norm(total, numbers(3, gamma), numbers(4, beta), epsilon), token_counts(ids, mask)]


@microsoft("QLinearAveragePool")
def quantised_average_pool(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    if count_include_pad:
        refuse_attributes(ceil_mode=ceil_mode)  # Unlike AveragePool, it would count what lies beyond the padding.
    channel_axis = -1 if channels_last else 1
    means = average_pool(
        views.move_axis(_numbers(x, scale, zero), channel_axis, 1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _codes(views.move_axis(means, 1, channel_axis), y_scale, y_zero, x.dtype)


@microsoft("QLinearGlobalAveragePool")
def quantised_global_average_pool(
    x: Value, scale: Value, zero: Value, y_scale: Value, y_zero: Value, *, channels_last: int = 0
) -> Value:
    require_rank("the input", x, 3, 4, 5)
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    count = count_along(x, axes)
    sums = reduce_sum(astype(_as_bytes(x), int32), axes=axes) - astype(as_scalar(zero), int32) * astype(count, int32)
    return requantise(sums, as_scalar(scale), as_scalar(y_scale) * astype(count, float32), y_zero)
