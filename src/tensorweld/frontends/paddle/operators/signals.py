"""Fourier transforms, and cutting signals into frames and back."""

from __future__ import annotations

from typing import Any

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library import fourier, signals
from tensorweld.ops import views
from tensorweld.ops.images import sliding
from tensorweld.support.errors import ShapeError


def _checked_axes(x: Value, axes: Axes) -> Axes:
    if not axes:
        raise ShapeError("expected at least one axis to transform")
    return views.normalize_axes(axes, x.rank)


def _way(normalization: str, forward: bool) -> dict[str, Any]:
    return {"inverse": not forward, "divisor": fourier.divisor_for(normalization, inverse=not forward)}


@operator("fft_c2c")
def complex_to_complex(x: Value, *, axes: Axes, normalization: str, forward: bool) -> Value:
    return fourier.transform(x, _checked_axes(x, axes), **_way(normalization, forward))


@operator("fft_r2c")
def real_to_complex(x: Value, *, axes: Axes, normalization: str, forward: bool, onesided: bool) -> Value:
    transform = fourier.half_spectrum if onesided else fourier.transform
    return transform(x, _checked_axes(x, axes), **_way(normalization, forward))


@operator("fft_c2r")
def complex_to_real(x: Value, *, axes: Axes, normalization: str, forward: bool, last_dim_size: int = 0) -> Value:
    axes = _checked_axes(x, axes)
    return fourier.real_signal(x, axes, last_dim_size or 2 * x.shape[axes[-1]] - 2, **_way(normalization, forward))


@operator("frame")
def frame(x: Value, *, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    """The frames are counted by the first axis or by the last, whichever the signal ran along."""
    is_last = choose("axis", axis, {0: False, -1: True})
    frames = signals.frames(x, views.normalize_axis(axis, x.rank), frame_length, hop_length)
    return views.move_axis(frames, -1, -2) if is_last else frames


@operator("stft")
def short_time_transform(
    x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Value:
    frames = signals.frames(x, x.rank - 1, n_fft, hop_length) * window
    way = "ortho" if normalized else "backward"
    spectra = real_to_complex(frames, axes=(-1,), normalization=way, forward=True, onesided=onesided)
    return views.move_axis(spectra, -1, -2)


@operator("overlap_add")
def overlap_add(x: Value, *, hop_length: int, axis: int = -1) -> Value:
    if x.rank < 2 or hop_length < 1:
        raise ShapeError(f"expected frames and a positive step between them, got {x.type} and {hop_length}")
    frames = views.move_axis(x, choose("axis", axis, {0: 1, -1: -2}), -1)
    along = axis % (x.rank - 1)
    current_builder().require(
        at_least(frames.shape[along], 1), ShapeError, "expected at least one frame, got ", x.shape
    )
    length = (frames.shape[along] - 1) * hop_length + frames.shape[-1]
    return sliding.overlap_add(
        frames, axes=(along,), strides=(hop_length,), dilations=(1,), padding=(0,), sizes=(length,)
    )
