"""Convolutions, and the attributes with which they and the pools place their windows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from tensorweld.frontends.common.operands import sizes_of
from tensorweld.frontends.onnx.quantised.integer_products import conv_of_dequantised
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.images.columns import fold
from tensorweld.ops import views
from tensorweld.ops.creation import full
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images import convolution
from tensorweld.ops.images.sliding import Margins, reach, require_window, same_margins, slide
from tensorweld.ops.nn import with_bias
from tensorweld.support.errors import ArgumentError, ShapeError, UnsupportedError

PerAxis: TypeAlias = Sequence[int] | None

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def read_steps(
    name: str, x: Value, taps: Sequence[Size], strides: PerAxis, dilations: PerAxis
) -> tuple[Sequence[int], Sequence[int]]:
    ones = (1,) * (x.rank - 2)
    steps = strides or ones, dilations or ones
    require_window(name, x, taps, *steps)
    return steps


def read_pads(x: Value, pads: PerAxis, auto_pad: str = "NOTSET") -> Margins:
    count = x.rank - 2
    if auto_pad not in _AUTO_PADS:
        raise UnsupportedError(f"expected auto_pad to be one of {list(_AUTO_PADS)}, got {auto_pad!r}")
    if pads and (len(pads) != 2 * count or min(pads) < 0):
        raise ShapeError(f"expected two pads of at least 0 for each spatial axis of {x.type}, got {pads}")
    if pads and any(pads) and auto_pad != "NOTSET":
        raise ArgumentError(f"expected either pads or auto_pad, got {pads} and {auto_pad}")
    return list(zip(pads[:count], pads[count:])) if pads else [(0, 0)] * count


def read_margins(
    x: Value, taps: Sequence[Size], steps: tuple[Sequence[int], Sequence[int]], pads: PerAxis, auto_pad: str
) -> Margins:
    margins = read_pads(x, pads, auto_pad)
    return same_margins(x, taps, *steps, odd_after=auto_pad == "SAME_UPPER") if "SAME" in auto_pad else margins


def _with_kernel_shape(name: str, x: Value, weight: Value, kernel_shape: PerAxis) -> Value:
    taps = convolution.kernel_size(name, x, weight)
    message = (f"expected a weight with the kernel_shape {kernel_shape}, got shape ", weight.shape)
    return views.conform(weight, (*weight.shape[:2], *(kernel_shape or taps)), *message)


def convolve(
    x: Value,
    weight: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: PerAxis = None,
    group: int = 1,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    """Conv's attributes, applied to floats or integers of one dtype. The padding is zero."""
    weight = _with_kernel_shape("Conv", x, weight, kernel_shape)
    taps = weight.shape[2:]
    steps = read_steps("Conv", x, taps, strides, dilations)
    sliding = slide("Conv", x, taps, *steps, read_margins(x, taps, steps, pads, auto_pad))
    return convolution.conv(x, weight, groups=group, **sliding)


@operator("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    window: dict[str, Any] = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    convolution.kernel_size("Conv", x, weight)
    result = conv_of_dequantised(
        widened(x), widened(weight), partial(convolve, auto_pad=auto_pad, group=group, **window)
    )
    return astype(with_bias(result, bias), x.dtype)


def _margins_leaving(sizes: Sequence[Size], covered: Sequence[Size], *, odd_after: bool) -> Margins:
    """A result that is larger than what the windows cover grows at its end."""
    fronts = [(symbolic.maximum(whole - size, 0) + (not odd_after)) // 2 for size, whole in zip(sizes, covered)]
    return [(front, whole - size - front) for front, size, whole in zip(fronts, sizes, covered)]


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    output_padding: PerAxis = None,
    output_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    weight = _with_kernel_shape("ConvTranspose", x, weight, kernel_shape)
    taps = weight.shape[2:]
    strides, dilations = read_steps("ConvTranspose", x, taps, strides, dilations)
    extras = output_padding or (0,) * len(taps)
    if len(extras) != len(taps) or min(extras) < 0:
        raise ShapeError(f"expected an output_padding of at least 0 for each spatial axis of {x.type}, got {extras}")
    if output_shape and len(output_shape) not in (len(taps), x.rank):
        raise ShapeError(f"expected an output_shape for the spatial axes of {x.type}, got {output_shape}")
    margins = read_pads(x, pads, auto_pad)
    if output_shape or "SAME" in auto_pad:
        covered = [
            (size - 1) * stride + reach(count, dilation) + extra
            for size, stride, count, dilation, extra in zip(x.shape[2:], strides, taps, dilations, extras)
        ]
        enlarged = [size * stride for size, stride in zip(x.shape[2:], strides)]
        sizes = output_shape[-len(taps) :] if output_shape else enlarged
        margins = _margins_leaving(sizes, covered, odd_after=auto_pad == "SAME_UPPER")
    margins = [(before, after - extra) for (before, after), extra in zip(margins, extras)]
    sliding = convolution.spread_out("ConvTranspose", x, taps, strides, dilations, margins)
    result = convolution.conv_transpose(widened(x), widened(weight), groups=group, **sliding)
    return astype(with_bias(result, bias), x.dtype)


@operator("Col2Im")
def columns_to_image(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    sizes: Shape = tuple(sizes_of(image_shape, "image"))
    taps: Shape = tuple(sizes_of(block_shape, "block"))
    image = full((1, 1, *sizes), 0, x.dtype)
    steps = read_steps("Col2Im", image, taps, strides, dilations)
    sliding = slide("Col2Im", image, taps, *steps, read_pads(image, pads))
    return fold(x, sizes, taps, sliding)
