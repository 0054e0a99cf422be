"""Ops that move an image's elements between its channels, its places and its frames."""

from __future__ import annotations

import numpy as np

from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.images.layout import channels_first, in_format, place_windows
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.images import columns, shuffling
from tensorweld.library.padding import pad_axis
from tensorweld.library.splitting import part_size
from tensorweld.ops import views
from tensorweld.ops.creation import full
from tensorweld.ops.images.sliding import Sliding
from tensorweld.support.errors import ArgumentError, ShapeError


@operator("pixel_shuffle")
def pixel_shuffle(x: Value, *, upscale_factor: int, data_format: str = "NCHW") -> Value:
    return in_format(shuffling.depth_to_space(channels_first(x, data_format), upscale_factor), data_format)


@operator("pixel_unshuffle")
def pixel_unshuffle(x: Value, *, downscale_factor: int, data_format: str = "NCHW") -> Value:
    return in_format(shuffling.space_to_depth(channels_first(x, data_format), downscale_factor), data_format)


@operator("channel_shuffle")
def channel_shuffle(x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    return in_format(shuffling.shuffle_channels(channels_first(x, data_format), groups), data_format)


@operator("temporal_shift")
def temporal_shift(x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Value:
    """The batch is clips of `seg_num` frames. Some channels come from the frame before, and as many from the next."""
    if not 0 <= shift_ratio <= 0.5:
        raise ArgumentError(f"expected a shift_ratio from 0 to 0.5, got {shift_ratio}")
    frames = channels_first(x, data_format, 4)
    clips = views.reshape(frames, shape=(part_size(frames, 0, seg_num), seg_num, *frames.shape[1:]))
    channels, padded = current_builder().pin(frames.shape[1]), pad_axis(clips, 1, 1, 1)
    bounds = [0, *(int(np.float32(channels * count) * np.float32(shift_ratio)) for count in (1, 2)), channels]
    parts = [
        views.narrow(views.narrow(padded, 1, first_frame, seg_num), 2, start, end - start)
        for first_frame, start, end in zip((0, 2, 1), bounds, bounds[1:])
    ]
    return in_format(views.reshape(views.concat(*parts, axis=2), shape=frames.shape), data_format)


def _place_columns(image: Value, taps: Axes, strides: Axes, paddings: Axes, dilations: Axes) -> Sliding:
    """Unlike a convolution's, the paddings are top, left, bottom and right."""
    if len(paddings) != 4 or min(paddings) < 0:
        raise ShapeError(f"expected four paddings of at least 0, got {paddings}")
    margins = list(zip(paddings[:2], paddings[2:]))
    return place_windows("unfolding", channels_first(image, "NCHW", 4), taps, strides, dilations, margins)


@operator("unfold")
def unfold(x: Value, *, kernel_sizes: Axes, strides: Axes, paddings: Axes, dilations: Axes) -> Value:
    return columns.unfold(x, kernel_sizes, _place_columns(x, kernel_sizes, strides, paddings, dilations))


@operator("fold")
def fold(x: Value, *, output_sizes: Axes, kernel_sizes: Axes, strides: Axes, paddings: Axes, dilations: Axes) -> Value:
    image = full((1, 1, *output_sizes), 0, x.dtype)
    return columns.fold(
        x, output_sizes, kernel_sizes, _place_columns(image, kernel_sizes, strides, paddings, dilations)
    )


old("shuffle_channel", "channel_shuffle", groups="group")
