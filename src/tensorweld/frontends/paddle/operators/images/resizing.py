"""Interpolation, and sampling at a grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from tensorweld.frontends.common.operands import as_float, choose
from tensorweld.frontends.common.scales import scalars_of, scaled_size
from tensorweld.frontends.paddle.arguments import Floats
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.images.layout import channels_first, in_format
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import DType, float32, float64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.images import grids, resizing
from tensorweld.ops import logic, views
from tensorweld.ops.creation import from_size, number, uniform_value
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.images import sampling
from tensorweld.ops.images.sliding import changes_of_size, require_image, spatial_axes
from tensorweld.support.errors import ShapeError, UnsupportedError

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


@dataclass(frozen=True)
class _Generation:
    """What has changed between Paddle's interpolation ops.

    steps_by_scale  whether a scale places the samples too, or only decides the size
    centring        the methods that read the middle of an axis to shrink it to one element; others read its start
    """

    steps_by_scale: bool = True
    centring: tuple[str, ...] = ()
    antialias: bool = False
    tensor_scale_dtype: DType = float32


def _read_scales(x: Value, tensor: Value | None, listed: Floats, tensor_dtype: DType) -> list[Value]:
    """One for each spatial axis, or none. Their dtype is that in which Paddle multiplies the sizes."""
    if tensor is not None:
        vector = views.flatten(tensor)
        scales = [
            astype(each, tensor_dtype) for each in scalars_of(vector, current_builder().pin(vector.shape[0]), "scales")
        ]
    else:
        is_narrow = all(float(np.float32(each)) == each for each in listed)
        scales = [number(each, float32 if is_narrow else float64) for each in listed if each > 0]
    if len(scales) not in (0, 1, x.rank - 2):
        raise ShapeError(f"expected one scale, or one for each spatial axis of {x.type}, got {len(scales)}")
    return scales * (x.rank - 2) if len(scales) == 1 else scales


def _steps_by_scale(x: Value, scales: list[Value], sizes: Shape) -> list[Value | None]:
    """None where the ratio of the sizes is the same. An image that keeps all its sizes stays as it is."""
    kept = (logic.equal(from_size(new - extent), 0) for new, extent in zip(sizes, x.shape[2:]))
    is_unchanged = reduce(logic.bitwise_and, kept)

    def is_exact(scale: Value, extent: Size, size: Size) -> bool:
        known = uniform_value(scale)
        return known is not None and known % 1 == 0 and size == extent * int(known)

    return [
        None if is_exact(scale, extent, size) else select(is_unchanged, 1, 1 / astype(scale, float64))
        for scale, extent, size in zip(scales, x.shape[2:], sizes)
    ]


def _nearest(x: Value, axis: int, size: Size, alignment: resizing.Alignment, step: Value | None) -> Value:
    if alignment != "corners":
        return resizing.nearest(x, axis, size, step)
    coordinate = resizing.places(x, axis, size, float32) * resizing.even_step(x, axis, size, alignment, float32)
    return sampling.pick(x, axis, sampling.rounded_away(coordinate))


def _define(generation: _Generation, *names: str) -> None:
    @operator(*names)
    def interpolate(
        x: Value,
        out_size: Shape = (),
        size_tensor: Shape = (),
        scale_tensor: Value | None = None,
        *,
        interp_method: str,
        scale: Floats = (),
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Value:
        image, mode = channels_first(x, data_format), choose("interp_method", interp_method, _MODES)
        require_image("interpolation", image)
        axes = spatial_axes(image)
        scales = [] if size_tensor else _read_scales(image, scale_tensor, scale, generation.tensor_scale_dtype)
        sizes = size_tensor or out_size or tuple(scaled_size(image, *each) for each in zip(axes, scales))
        sizes = sizes or (out_d, out_h, out_w)[-len(axes) :]
        changes_of_size("interpolation", image, sizes)
        alignment: resizing.Alignment = "origin" if mode == "linear" and align_mode != 0 else "edges"
        alignment = "corners" if align_corners else alignment
        if generation.antialias and (scales or alignment != "edges"):
            raise UnsupportedError("antialias is supported only with a size, and without align_corners or align_mode")
        by_scale = scales and generation.steps_by_scale and not align_corners
        steps = _steps_by_scale(image, scales, sizes) if by_scale else [None] * len(axes)
        result = image if mode == "nearest" else as_float(image)
        # The last axis goes first: its gathers are the slow ones, and most resizes enlarge.
        for axis, size, step in reversed(list(zip(axes, sizes, steps))):
            if step is None and size == image.shape[axis]:
                continue
            if mode == "nearest":
                result = _nearest(result, axis, size, alignment, step)
                continue
            if interp_method not in generation.centring:
                step = resizing.even_step(image, axis, size, alignment) if step is None else step
                step = select(from_size(size) > 1, step, 0)
            result = resizing.filtered(result, axis, size, mode, alignment, step, antialias=generation.antialias)
        return in_format(astype(result, x.dtype), data_format)


_define(
    _Generation(centring=("linear", "trilinear"), tensor_scale_dtype=float64), *(f"{each}_interp" for each in _MODES)
)
_define(_Generation(centring=("bilinear", "bicubic"), antialias=True), "interp_antialias")
_define(_Generation(), "interp_v2")
_define(_Generation(steps_by_scale=False), "interp_v1")


@operator("grid_sample")
def grid_sample(
    x: Value, grid: Value, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Value:
    mode = choose("mode", mode, {"bilinear": "linear", "nearest": "nearest"})
    return astype(grids.grid_sample(widened(x), grid, mode, padding_mode, align_corners), x.dtype)


@operator("grid_sampler")
def old_grid_sample(
    x: Value, grid: Value, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Value:
    mode = choose("mode", mode, {"bilinear": "linear", "nearest": grids.NEAREST_AWAY})
    return astype(grids.grid_sample(widened(x), grid, mode, padding_mode, align_corners), x.dtype)


@operator("affine_grid")
def affine_grid(theta: Value, output_shape: Shape, *, align_corners: bool = True) -> Value:
    return grids.affine_grid(theta, output_shape, align_corners)


for _method in _MODES:
    for _suffix, _new in (("", "interp_v1"), ("_v2", "interp_v2")):
        old(f"{_method}_interp{_suffix}", _new, scale_tensor="Scale", scale="scale", data_format="data_layout")
