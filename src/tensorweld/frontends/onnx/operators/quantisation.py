"""Quantising, dequantising, and products of quantised tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorweld.frontends.common.operands import as_scalar
from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.operators.images.convolution import PerAxis, convolve
from tensorweld.frontends.onnx.precision import kept_rounded
from tensorweld.frontends.onnx.quantised.integer_products import (
    BYTES,
    integer_conv,
    integer_matmul,
    is_zero,
    per_column,
    per_row,
)
from tensorweld.frontends.onnx.quantised.linear import (
    dequantise,
    quantise_dynamically,
    spread,
    to_codes,
    to_integers,
)
from tensorweld.frontends.onnx.quantised.small_types import decoded, is_integer, is_small
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.dtypes import Category, DType, float32, float64, is_a, uint8
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops import views
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images.convolution import kernel_size
from tensorweld.ops.nn import with_bias
from tensorweld.support.errors import DTypeError, ShapeError


@operator("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value | Coded,
    zero: Value | Coded | None = None,
    *,
    opset: int,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value | Coded:
    dtype = dtype_of(output_dtype, "the result") if output_dtype else uint8 if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise DTypeError(f"expected a zero point of the result's type, {dtype}, got {zero.dtype}")
    if not is_small(dtype) and not (is_integer(dtype) and dtype.itemsize <= 2):
        raise DTypeError(f"expected to quantise to an integer of up to 16 bits or a float of up to 8, got {dtype}")
    divisor = spread(scale, x, axis, block_size)
    if precision:
        working = _float_type(precision, "the precision")
    elif is_a(divisor.dtype, Category.INTEGER):
        working = float64
    else:
        working = divisor.dtype if opset >= 23 else float32  # Older opsets leave it open.
    steps = widened(kept_rounded(kept_rounded(astype(x, working)) / kept_rounded(astype(divisor, working))))
    offset = None if zero is None else astype(spread(zero, x, axis, block_size), steps.dtype)
    return to_codes(steps, offset, dtype, saturate=bool(saturate))


@operator("DequantizeLinear")
def dequantize_linear(
    x: Value | Coded,
    scale: Value | Coded,
    zero: Value | Coded | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    codes = decoded(x)
    factor = spread(scale, codes, axis, block_size)
    offset = None if zero is None else spread(zero, codes, axis, block_size)
    dtype = _float_type(output_dtype, "the result") if output_dtype else factor.dtype
    return astype(dequantise(codes, factor, offset), dtype)


def _float_type(code: int, owner: str) -> DType:
    dtype = dtype_of(code, owner)
    if is_small(dtype) or not is_a(dtype, Category.FLOAT):
        raise DTypeError(f"expected {owner} to be a float of 16 bits or more, got {dtype}")
    return dtype


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    return quantise_dynamically(x)


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return integer_matmul(a, b, a_zero, b_zero)


@operator("QLinearMatMul")
def quantised_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    scale = per_row(widened(a_scale), a) * per_column(widened(b_scale), b)
    return requantise(integer_matmul(a, b, a_zero, b_zero), scale, y_scale, y_zero)


def _per_filter(name: str, parameter: Value, weight: Value, trailing: int) -> Value:
    if parameter.rank > 1:
        raise ShapeError(f"expected one {name}, or one for each filter, got {parameter.type}")
    return views.expand_dims(views.broadcast_to(parameter, weight.shape[:1]), range(1, trailing + 1))


def _integer_conv(x: Value, weight: Value, x_zero: Value | None, weight_zero: Value | None, **window: Any) -> Value:
    kernel_size("the convolution", x, weight)
    if weight_zero is not None and not is_zero(weight_zero):
        weight_zero = _per_filter("zero point", weight_zero, weight, 0)
    x_zero = None if x_zero is None else as_scalar(x_zero)
    return integer_conv(x, weight, x_zero, weight_zero, partial(convolve, **window))


@operator("ConvInteger")
def conv_integer(
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    return _integer_conv(x, weight, x_zero, weight_zero, auto_pad=auto_pad, group=group, **window)


@operator("QLinearConv")
def quantised_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    sums = _integer_conv(x, weight, x_zero, weight_zero, auto_pad=auto_pad, group=group, **window)
    sums = with_bias(sums, bias)
    scale = as_scalar(x_scale) * _per_filter("scale", weight_scale, weight, weight.rank - 2)
    return requantise(sums, scale, y_scale, y_zero)


def requantise(sums: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    """From int32 sums whose unit is `scale`. The scales meet first, as in ONNX Runtime."""
    if y_zero.dtype not in BYTES:
        raise DTypeError(f"expected the result's zero point to be int8 or uint8, got {y_zero.dtype}")
    steps = astype(sums, float32) * views.broadcast_to(scale / widened(as_scalar(y_scale)), sums.shape)
    return astype(to_integers(steps, as_scalar(y_zero), y_zero.dtype), y_zero.dtype)
