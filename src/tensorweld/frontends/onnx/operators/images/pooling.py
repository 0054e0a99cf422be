"""Pools, and the unpooling that undoes them."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.frontends.common.operands import sizes_of
from tensorweld.frontends.onnx.operators.images.convolution import PerAxis, read_margins, read_pads, read_steps
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import Shape, row_major_strides
from tensorweld.library.images.unpooling import unpool
from tensorweld.library.networks import norms
from tensorweld.ops.arithmetic import fmod, truncating_divide
from tensorweld.ops.creation import from_size, full, positions
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images import pooling
from tensorweld.ops.images.convolution import spread_out
from tensorweld.ops.images.sliding import Margins, Sliding, slide, spatial_axes
from tensorweld.ops.reductions import mean, reduce_max, reduce_sum
from tensorweld.ops.transcendental import power
from tensorweld.support.errors import ArgumentError, ShapeError, UnsupportedError


def _place_windows(
    name: str,
    x: Value,
    taps: Shape,
    auto_pad: str,
    ceil_mode: int,
    dilations: PerAxis,
    pads: PerAxis,
    strides: PerAxis,
) -> tuple[Sliding, Margins]:
    steps = read_steps(name, x, taps, strides, dilations)
    margins = read_margins(x, taps, steps, pads, auto_pad)
    return slide(name, x, taps, *steps, margins, ceil_mode=bool(ceil_mode) and "SAME" not in auto_pad), margins


def _column_major(offsets: Value, sizes: Shape) -> Value:
    result = full(offsets.shape, 0, offsets.dtype)
    for axis, (size, stride) in enumerate(zip(sizes, row_major_strides(sizes))):
        position = fmod(truncating_divide(offsets, from_size(stride)), from_size(size))
        result += position * from_size(product(sizes[:axis]))
    return result


@operator("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str,
    output_count: int,
    ceil_mode: int = 0,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    storage_order: int = 0,
    strides: PerAxis = None,
) -> list[Value]:
    """The indices count through the whole input."""
    sliding, _ = _place_windows("MaxPool", x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    maxima = pooling.max_pool(x, taps=kernel_shape, **sliding)
    if output_count == 1:
        return [maxima]
    offsets = pooling.offsets_of_maxima(x, maxima, kernel_shape, sliding)
    offsets = _column_major(offsets, x.shape[2:]) if storage_order else offsets
    for axis in (0, 1):
        offsets += positions(maxima.shape, axis, 0, row_major_strides(x.shape)[axis])
    return [maxima, offsets]


@operator("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    if ceil_mode and count_include_pad and max(dilations or [1]) > 1:
        # The standard's test counts what a last window has beyond the padding, and ONNX Runtime does not.
        raise UnsupportedError("AveragePool with dilations, ceil_mode and count_include_pad together is not supported")
    sliding, margins = _place_windows("AveragePool", x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    return astype(
        pooling.average_pool(widened(x), kernel_shape, sliding, margins if count_include_pad else None), x.dtype
    )


def _norm(x: Value, p: int, add_up: Callable[[Value], Value]) -> Value:
    if p < 1:
        raise ArgumentError(f"expected p to be at least 1, got {p}")
    return astype(power(add_up(power(abs(widened(x)), p)), 1 / p), x.dtype)


@operator("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str,
    p: int,
    ceil_mode: int = 0,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    sliding, _ = _place_windows("LpPool", x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    return _norm(x, p, lambda powers: pooling.sum_pool(powers, taps=kernel_shape, **sliding))


def _image_axes(x: Value) -> tuple[int, ...]:
    norms.require_channels(x)
    return spatial_axes(x)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return astype(mean(widened(x), _image_axes(x)), x.dtype)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reduce_max(x, axes=_image_axes(x))


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int) -> Value:
    return _norm(x, p, lambda powers: reduce_sum(powers, axes=_image_axes(x)))


@operator("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: tuple[int, ...],
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    steps = read_steps("MaxUnpool", x, kernel_shape, strides, None)
    if output_shape is None:
        shape = x.shape[:2] + spread_out("MaxUnpool", x, kernel_shape, *steps, read_pads(x, pads))["sizes"]
    else:
        shape = tuple(sizes_of(output_shape, "size"))
    if len(shape) != x.rank:
        raise ShapeError(f"expected an output_shape of rank {x.rank}, like the input, got {shape}")
    return unpool(x, indices, shape, 0)
