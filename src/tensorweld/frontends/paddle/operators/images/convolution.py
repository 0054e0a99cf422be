"""Convolutions: plain, transposed and deformable."""

from __future__ import annotations

from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.images.layout import channels_first, in_format, place_windows, read_margins
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.images import grids
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images import convolution
from tensorweld.ops.images.sliding import require_window
from tensorweld.support.errors import ShapeError

# It is 6 in older files, and has an effect only with `fuse_brelu`.
_UNUSED_BOUND = "fuse_brelu_threshold"


def _effective(dilations: Axes, padding_algorithm: str) -> Axes:
    """Paddle drops the dilations under SAME padding."""
    return (1,) * len(dilations) if padding_algorithm == "SAME" else dilations


@operator("conv2d", "conv3d", "depthwise_conv2d", ignores=_UNUSED_BOUND)
def conv(
    input: Value,
    filter: Value,
    *,
    strides: Axes,
    paddings: Axes,
    dilations: Axes,
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    x = channels_first(input, data_format)
    taps = convolution.kernel_size("conv", x, filter)
    margins = read_margins(x, taps, strides, paddings, padding_algorithm)
    sliding = place_windows("conv", x, taps, strides, _effective(dilations, padding_algorithm), margins)
    result = convolution.conv(widened(x), widened(filter), groups=groups, **sliding)
    return in_format(astype(result, x.dtype), data_format)


@operator("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose", ignores=_UNUSED_BOUND)
def conv_transpose(
    input: Value,
    filter: Value,
    output_size: Shape = (),
    *,
    strides: Axes,
    paddings: Axes,
    dilations: Axes,
    output_padding: Axes = (),
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    """SAME takes the padding of a convolution over the input, so the result is not always `stride` times as large."""
    x = channels_first(input, data_format)
    taps, dilations = convolution.kernel_size("conv_transpose", x, filter), _effective(dilations, padding_algorithm)
    require_window("conv_transpose", x, taps, strides, dilations)
    margins = read_margins(x, taps, strides, paddings, padding_algorithm)
    sliding = convolution.spread_out("conv_transpose", x, taps, strides, dilations, margins)
    if {len(output_size), len(output_padding)} - {0, len(taps)}:
        raise ShapeError(f"expected an output size or padding for each spatial axis of {x.type}, or none")
    least = sliding["sizes"]
    sizes = output_size or tuple(size + extra for size, extra in zip(least, output_padding)) or least
    for size, smallest, limit in zip(sizes, least, map(max, strides, dilations)):
        message = (f"expected sizes from 0 to {limit - 1} above ", least, ", got ", sizes)
        slack = symbolic.minimum(size - smallest, smallest + limit - 1 - size)
        current_builder().require(at_least(slack, 0), ShapeError, *message)
    result = convolution.conv_transpose(widened(x), widened(filter), groups=groups, **{**sliding, "sizes": sizes})
    return in_format(astype(result, x.dtype), data_format)


@operator("deformable_conv", ignores="im2col_step")
def deformable_conv(
    input: Value,
    offset: Value,
    filter: Value,
    mask: Value | None,
    *,
    strides: Axes,
    paddings: Axes,
    dilations: Axes,
    deformable_groups: int,
    groups: int,
) -> Value:
    taps = convolution.kernel_size("deformable_conv", input, filter)
    sliding = place_windows(
        "deformable_conv", input, taps, strides, dilations, read_margins(input, taps, strides, paddings)
    )
    return astype(
        grids.deformable_conv(widened(input), filter, offset, mask, groups, deformable_groups, sliding), input.dtype
    )


old("deformable_conv_v1", "deformable_conv")
