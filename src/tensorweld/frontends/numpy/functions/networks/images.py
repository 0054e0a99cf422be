"""The functions of `tw.nn` for images of shape (batch, channels, *spatial), with PyTorch's meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, as_shape, is_sequence
from tensorweld.frontends.numpy.promotion import common_dtype, convert, numpy_promotion
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.images import resizing
from tensorweld.library.promotion import Operand
from tensorweld.ops import nn
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images import convolution, pooling
from tensorweld.ops.images.sliding import (
    Margins,
    Sliding,
    changes_of_size,
    reach,
    require_image,
    require_window,
    same_margins,
    slide,
)
from tensorweld.support.errors import ArgumentError, ShapeError

_Entry = TypeVar("_Entry")


def _per_axis(name: str, entries: Sequence[_Entry], x: Value) -> tuple[_Entry, ...]:
    if len(entries) not in (1, x.rank - 2):
        raise ShapeError(f"expected one {name}, or one for each spatial axis of {x.type}, got {len(entries)}")
    return tuple(entries) * ((x.rank - 2) // len(entries))


def _steps(name: str, x: Value, taps: Shape, stride: Axes, dilation: Axes) -> tuple[Axes, Axes]:
    steps = _per_axis("stride", stride, x), _per_axis("dilation", dilation, x)
    require_window(name, x, taps, *steps)
    return steps


def _margins(x: Value, padding: Any) -> Margins:
    if isinstance(padding, str):
        raise ArgumentError(f"expected padding to be ints or pairs of ints, got {padding!r}")
    amounts = [as_shape(each) for each in _per_axis("padding", list(padding) if is_sequence(padding) else [padding], x)]
    if any(len(amount) not in (1, 2) for amount in amounts):
        raise ArgumentError(f"expected each axis's padding to be an int or a pair (before, after), got {padding}")
    for size in (size for amount in amounts for size in amount):
        current_builder().require(at_least(size, 0), ArgumentError, "expected padding of at least 0, got ", size)
    return [(amount[0], amount[-1]) for amount in amounts]


def _in_floats(x: Value) -> Value:
    return astype(x, numpy_promotion(nn.layer_norm, [Operand(x)]))


# Convolutions


def _convolve(op: Op, x: Value, weight: Value, bias: Value | None, groups: int, sliding: Sliding) -> Value:
    dtype = common_dtype([Operand(each) for each in (x, weight, bias) if each is not None])
    result = op(widened(astype(x, dtype)), widened(astype(weight, dtype)), groups=groups, **sliding)
    return astype(nn.with_bias(result, bias), dtype)


@array_function()
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Axes = (1,),
    padding: Any = 0,
    dilation: Axes = (1,),
    groups: int = 1,
) -> Value:
    """Slides filters over an image with any number of spatial axes, as PyTorch's `conv1d` to `conv3d` do.

    weight   of shape (output channels, input channels / groups, *kernel)
    padding  zeros: an int; an int or a pair (before, after) for each axis; `"valid"` for none; or `"same"`,
             which leaves `ceil(size / stride)` positions
    """
    taps = convolution.kernel_size("conv", x, weight)
    steps = _steps("conv", x, taps, stride, dilation)
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ArgumentError(f"expected padding to be 'same', 'valid', ints or pairs of ints, got {padding!r}")
    if isinstance(padding, str):
        margins = same_margins(x, taps, *steps) if padding == "same" else _margins(x, 0)
    else:
        margins = _margins(x, padding)
    return _convolve(convolution.conv, x, weight, bias, groups, slide("conv", x, taps, *steps, margins))


@array_function()
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Axes = (1,),
    padding: Any = 0,
    output_padding: Shape = (0,),
    dilation: Axes = (1,),
    groups: int = 1,
) -> Value:
    """The adjoint of `conv` with the same arguments, as PyTorch's `conv_transpose1d` to `conv_transpose3d`.

    weight          of shape (input channels, output channels / groups, *kernel)
    padding         what is cut from the result: an int, or an int or a pair (before, after) for each axis
    output_padding  what is added to the end of each axis of the result
    """
    taps = convolution.kernel_size("conv_transpose", x, weight)
    steps = _steps("conv_transpose", x, taps, stride, dilation)
    extras = _per_axis("output_padding", output_padding, x)
    for extra, limit in zip(extras, map(max, *steps)):
        message = (f"expected output_padding from 0 to {limit - 1}, below the stride or the dilation, got ", extra)
        current_builder().require(at_least(symbolic.minimum(extra, limit - 1 - extra), 0), ArgumentError, *message)
    margins = [(before, after - extra) for (before, after), extra in zip(_margins(x, padding), extras)]
    sliding = convolution.spread_out("conv_transpose", x, taps, *steps, margins)
    return _convolve(convolution.conv_transpose, x, weight, bias, groups, sliding)


# Pools


def _pool_windows(
    name: str, x: Value, kernel_size: Axes, stride: Axes | None, padding: Any, dilation: Axes, ceil_mode: bool
) -> tuple[Shape, Sliding, Margins]:
    require_image(name, x)
    taps = _per_axis("kernel_size", kernel_size, x)
    strides, dilations = _steps(name, x, taps, kernel_size if stride is None else stride, dilation)
    margins = _margins(x, padding)
    for margin, span in zip(margins, map(reach, taps, dilations)):
        message = (f"{name} needs padding smaller than its window, which spans {span}, got ", margin)
        current_builder().require(at_least(span - 1, symbolic.maximum(*margin)), ArgumentError, *message)
    return taps, slide(name, x, taps, strides, dilations, margins, ceil_mode=ceil_mode), margins


@array_function()
def max_pool(
    x: Value,
    kernel_size: Axes,
    *,
    stride: Axes | None = None,
    padding: Any = 0,
    dilation: Axes = (1,),
    ceil_mode: bool = False,
) -> Value:
    """The largest element of each window. The stride defaults to the kernel's size.

    With `ceil_mode`, a last window may stick out of the padded image.
    """
    taps, sliding, _ = _pool_windows("max_pool", x, kernel_size, stride, padding, dilation, ceil_mode)
    return pooling.max_pool(x, taps=taps, **sliding)


@array_function()
def avg_pool(
    x: Value,
    kernel_size: Axes,
    *,
    stride: Axes | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Value:
    """The mean of each window, placed as for `max_pool`. With `count_include_pad`, the padding counts as zeros."""
    taps, sliding, margins = _pool_windows("avg_pool", x, kernel_size, stride, padding, (1,), ceil_mode)
    x = _in_floats(x)
    return astype(pooling.average_pool(widened(x), taps, sliding, margins if count_include_pad else None), x.dtype)


def _new_sizes(name: str, x: Value, size: Shape) -> Shape:
    require_image(name, x)
    return _per_axis("size", size, x)


@array_function()
def adaptive_avg_pool(x: Value, size: Shape) -> Value:
    """Means over windows that are chosen to give a result of this size. A size of 1 is global pooling."""
    sizes = _new_sizes("adaptive_avg_pool", x, size)
    x = _in_floats(x)
    return astype(pooling.adaptive_average_pool(widened(x), sizes), x.dtype)


# Resizing


@array_function()
def resize(
    x: Value, size: Shape, *, mode: str = "nearest", align_corners: bool = False, antialias: bool = False
) -> Value:
    """The image at another size, as PyTorch's `interpolate` gives it.

    mode           `"nearest"`, `"linear"` or `"cubic"`, along any number of axes
    align_corners  whether the corner elements' centres stay in place, and not their outer edges
    antialias      whether the filter widens where the image shrinks
    """
    if mode not in ("nearest", "linear", "cubic"):
        raise ArgumentError(f"expected mode to be 'nearest', 'linear' or 'cubic', got {mode!r}")
    if mode == "nearest" and (align_corners or antialias):
        raise ArgumentError("align_corners and antialias need the mode 'linear' or 'cubic', got 'nearest'")
    if align_corners and antialias:
        raise ArgumentError("expected either align_corners or antialias, got both")
    changes = changes_of_size("resize", x, _new_sizes("resize", x, size))
    x = x if mode == "nearest" else _in_floats(x)
    result = x if mode == "nearest" else widened(x)
    for axis, count in changes:
        if mode == "nearest":
            result = resizing.nearest(result, axis, count)
        else:
            result = resizing.filtered(
                result, axis, count, mode, "corners" if align_corners else "edges", antialias=antialias
            )
    return astype(result, x.dtype)


# Normalising


@array_function()
def batch_norm(
    x: Value,
    mean: Value | None = None,
    variance: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Any = 1e-5,
) -> Value:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with one of each for every channel.

    Without a mean and a variance it takes the batch's own, as in training.
    """
    if x.rank < 2:
        raise ShapeError(f"batch_norm needs a batch axis and a channel axis, got {x.type}")
    if (mean is None) != (variance is None):
        raise ArgumentError("batch_norm needs both a mean and a variance, or neither")
    given = [Operand(each) for each in (x, mean, variance, weight, bias) if each is not None]
    dtype = numpy_promotion(nn.layer_norm, given)
    x = widened(astype(x, dtype))
    statistics = nn.batch_statistics(x) if mean is None or variance is None else (mean, variance)
    return astype(nn.batch_norm(x, *statistics, weight, bias, convert(eps, x.dtype)), dtype)
