"""Fourier transforms, and cutting signals into frames and back."""

from __future__ import annotations

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import part_dtype
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.library import fourier, signals
from tensorweld.ops import arithmetic, views
from tensorweld.ops.creation import from_size, full_like
from tensorweld.ops.elementwise import astype, conjugate, widened
from tensorweld.ops.images import sliding
from tensorweld.ops.transcendental import sqrt
from tensorweld.support.errors import ShapeError


def _checked_axes(x: Value, axes: Axes) -> Axes:
    if not axes:
        raise ShapeError("expected at least one axis to transform")
    axes = views.normalize_axes(axes, x.rank)
    for axis in axes:
        current_builder().require(at_least(x.shape[axis], 1), ShapeError, f"cannot transform the empty axis {axis}")
    return axes


def _normalised(result: Value, count: Size, normalization: str, forward: bool) -> Value:
    """`normalization` names the direction that divides by the count. With "ortho", both divide by its root."""
    if not choose("normalization", normalization, {"forward": forward, "backward": not forward, "ortho": True}):
        return result
    divisor = astype(from_size(count), part_dtype(result.dtype))
    return result * astype(1 / (sqrt(divisor) if normalization == "ortho" else divisor), result.dtype)


def _conjugate_if(is_wanted: bool, x: Value) -> Value:
    return conjugate(x) if is_wanted else x


@operator("fft_c2c")
def complex_to_complex(x: Value, *, axes: Axes, normalization: str, forward: bool) -> Value:
    axes = _checked_axes(x, axes)
    result = _conjugate_if(not forward, fourier.transform_axes(_conjugate_if(not forward, x), axes))
    return _normalised(result, product(x.shape[axis] for axis in axes), normalization, forward)


@operator("fft_r2c")
def real_to_complex(x: Value, *, axes: Axes, normalization: str, forward: bool, onesided: bool) -> Value:
    axes = _checked_axes(x, axes)
    rows, length = widened(views.move_axis(x, axes[-1], -1)), x.shape[axes[-1]]
    spectrum = fourier.transform(
        arithmetic.make_complex(rows, full_like(rows, 0)), length // 2 + 1 if onesided else length
    )
    result = _conjugate_if(not forward, fourier.transform_axes(views.move_axis(spectrum, -1, axes[-1]), axes[:-1]))
    return _normalised(result, product(x.shape[axis] for axis in axes), normalization, forward)


@operator("fft_c2r")
def complex_to_real(x: Value, *, axes: Axes, normalization: str, forward: bool, last_dim_size: int = 0) -> Value:
    axes = _checked_axes(x, axes)
    length = last_dim_size or 2 * x.shape[axes[-1]] - 2
    current_builder().require(at_least(length, 1), ShapeError, "expected a positive length, got ", length)
    half = views.move_axis(fourier.transform_axes(_conjugate_if(not forward, x), axes[:-1]), axes[-1], -1)
    signal = arithmetic.real(fourier.transform(fourier.folded_spectrum(half, length), length))
    result = views.move_axis(signal, -1, axes[-1])
    return _normalised(result, product(result.shape[axis] for axis in axes), normalization, forward)


@operator("frame")
def frame(x: Value, *, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    """The frames are counted by the first axis or by the last, whichever the signal ran along."""
    is_last = choose("axis", axis, {0: False, -1: True})
    frames = signals.frames(x, views.normalize_axis(axis, x.rank), frame_length, hop_length)
    return views.move_axis(frames, -1, -2) if is_last else frames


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
