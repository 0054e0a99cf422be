"""Pools, and the unpooling that undoes them."""

from __future__ import annotations

import math

import numpy as np

from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.images.layout import channels_first, in_format, place_windows, read_margins
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import float32, int32, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, is_nonnegative
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.images import unpooling
from tensorweld.library.images.fractional import max_pool_between
from tensorweld.ops import random
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.creation import from_size, number, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.images import pooling
from tensorweld.ops.images.convolution import spread_out
from tensorweld.ops.images.sliding import Sliding, changes_of_size, require_image, spatial_axes
from tensorweld.ops.reductions import reduce_max
from tensorweld.ops.transcendental import power
from tensorweld.support.errors import ArgumentError, ShapeError, UnsupportedError

_LOWEST = float(np.finfo(float32).min)


def _may_miss_the_image(x: Value, taps: Shape, sliding: Sliding) -> bool:
    placed = zip(x.shape[2:], taps, sliding["strides"], sliding["padding"], sliding["sizes"])
    return not all(
        is_nonnegative(count - 1 - before) and is_nonnegative(extent - 1 + before - (size - 1) * stride)
        for extent, count, stride, before, size in placed
    )


def _maxima(x: Value, taps: Shape, sliding: Sliding) -> Value:
    """A window outside the image gives the lowest float32."""
    maxima = pooling.max_pool(x, taps=taps, **sliding)
    return maximum(maxima, _LOWEST) if _may_miss_the_image(x, taps, sliding) else maxima


def _norms(x: Value, taps: Shape, sliding: Sliding, order: float) -> Value:
    """As in PyTorch, the elements keep their signs."""
    if order == 0:
        raise ArgumentError("expected a norm_type other than 0")
    return power(pooling.sum_pool(power(x, order), taps=taps, **sliding), 1 / order)


@operator("pool2d", "pool3d", "lp_pool2d")
def pool(
    x: Value,
    kernel_size: Shape,
    *,
    strides: Axes,
    paddings: Axes,
    pooling_type: str,
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    norm_type: float = 0,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    """With `adaptive`, the kernel's size is that of the result."""
    image = widened(channels_first(x, data_format))
    require_image("pool", image)
    kind, ones = "max" if norm_type == math.inf else pooling_type, (1,) * (x.rank - 2)
    if kind == "avg" and (global_pooling or adaptive):
        result = pooling.adaptive_average_pool(image, ones if global_pooling else kernel_size)
    elif kind == "max" and global_pooling:
        changes_of_size("a global pool", image, ones)
        result = reduce_max(image, axes=spatial_axes(image))
    elif kind not in ("avg", "max", "lp") or global_pooling or adaptive:
        raise UnsupportedError(f"the pooling_type {kind!r} is not supported with {global_pooling=} and {adaptive=}")
    else:
        margins = read_margins(image, kernel_size, strides, paddings, padding_algorithm)
        sliding = place_windows("pool", image, kernel_size, strides, ones, margins, ceil_mode)
        if kind == "avg":
            # The divisor takes the padding before the image for that after it too.
            counted = None if exclusive else [(before, before) for before, _ in margins]
            result = pooling.average_pool(image, kernel_size, sliding, counted)
        elif kind == "max":
            result = _maxima(image, kernel_size, sliding)
        else:
            result = _norms(image, kernel_size, sliding, norm_type)
    return in_format(astype(result, x.dtype), data_format)


@operator("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    x: Value,
    *,
    kernel_size: Axes,
    strides: Axes,
    paddings: Axes,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """The indices count through one channel, and are -1 for a window outside the image."""
    ones = (1,) * (x.rank - 2)
    if global_pooling or adaptive:
        maxima, offsets = pooling.adaptive_max_pool(x, ones if global_pooling else kernel_size)
        return maxima, astype(offsets, int32)
    margins = read_margins(x, kernel_size, strides, paddings)
    sliding = place_windows("pool", x, kernel_size, strides, ones, margins, ceil_mode)
    maxima = _maxima(x, kernel_size, sliding)
    offsets = pooling.offsets_of_maxima(x, maxima, kernel_size, sliding)
    return maxima, astype(select(maxima <= _LOWEST, -1, offsets), int32)


@operator("fractional_max_pool2d", "fractional_max_pool3d", ignores="return_mask")
def fractional_max_pool(
    x: Value, *, output_size: Axes, kernel_size: Axes, random_u: float = 0, keys: Keys
) -> tuple[Value, Value]:
    """Without a kernel, the windows tile the image. A `random_u` of 0 is drawn at each call."""
    changes_of_size("a fractional pool", x, output_size)
    share = number(random_u, float32) if random_u else random.uniform(keys.new(None), (), float32)
    edges = [_fractional_edges(*each, share) for each in zip(x.shape[2:], output_size, kernel_size, strict=True)]
    maxima, offsets = max_pool_between(x, edges)
    return maxima, astype(offsets, int32)


def _fractional_edges(extent: Size, count: int, taps: int, share: Value) -> tuple[Value, Value]:
    message = ("expected room for ", count, " windows, got a size of ", extent)
    current_builder().require(at_least(extent, count - 1 + max(taps, 1)), ShapeError, *message)

    def real(size: Size) -> Value:
        return astype(from_size(size), float32)

    step = real(extent - taps) / max(count - (taps > 0), 1)
    if not taps:
        base = extent // count
        share = share * minimum(real(base + 2) / step - 1, real(extent + 1 - base) / step - (count - 1))

    def edges(first: int) -> Value:
        return astype((astype(positions([count], 0, first), float32) + share) * step, int64) - astype(
            share * step, int64
        )

    return edges(0), minimum(edges(0) + taps if taps else edges(1), from_size(extent))


@operator("unpool", "unpool3d", ignores="unpooling_type")
def unpool(
    x: Value,
    indices: Value,
    output_size: Shape = (),
    *,
    ksize: Axes,
    strides: Axes,
    padding: Axes = (),
    paddings: Axes = (),
    data_format: str = "NCHW",
) -> Value:
    """The indices are those of `max_pool_with_index`."""
    if data_format not in ("NCHW", "NCDHW"):
        raise UnsupportedError(f"expected the channels to come first, got the data_format {data_format!r}")
    margins = read_margins(x, ksize, strides, padding or paddings)
    if all(size == 0 for size in output_size):
        output_size = spread_out("unpool", x, ksize, strides, (1,) * len(ksize), margins)["sizes"]
    changes_of_size("unpool", x, output_size)
    return unpooling.unpool(x, indices, (*x.shape[:2], *output_size), 2)


for _rank in ("2d", "3d"):
    old(f"pool{_rank}", kernel_size="ksize")
    old(f"max_pool{_rank}_with_index", kernel_size="ksize", results="Out Mask")
