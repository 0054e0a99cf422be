"""Operators that read an image at coordinates which come from data."""

from __future__ import annotations

from tensorweld.frontends.common.operands import as_float, sizes_of
from tensorweld.frontends.onnx.operators.images.convolution import PerAxis, read_pads, read_steps
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.images import grids, regions
from tensorweld.ops import views
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images import sampling
from tensorweld.ops.images.convolution import kernel_size
from tensorweld.ops.images.sliding import slide
from tensorweld.ops.indexing import element_at
from tensorweld.ops.nn import with_bias
from tensorweld.support.errors import ShapeError, UnsupportedError


@operator("GridSample")
def grid_sample(x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    return astype(grids.grid_sample(as_float(x), grid, mode, padding_mode, bool(align_corners)), x.dtype)


@operator("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int) -> Value:
    return grids.affine_grid(theta, sizes_of(size, "size"), bool(align_corners))


@operator("DeformConv")
def deformable_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    taps = tuple(map(current_builder().pin, kernel_size("DeformConv", x, weight)))
    if kernel_shape and tuple(kernel_shape) != taps:
        raise ShapeError(f"expected a weight with the kernel_shape {kernel_shape}, got {weight.type}")
    sliding = slide("DeformConv", x, taps, *read_steps("DeformConv", x, taps, strides, dilations), read_pads(x, pads))
    result = grids.deformable_conv(widened(x), weight, offset, mask, group, offset_group, sliding)
    return astype(with_bias(result, bias), x.dtype)


@operator("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise UnsupportedError(f"the modes {mode!r} and {coordinate_transformation_mode!r} are not supported together")
    is_centred, pooled = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    return regions.roi_align(
        x, rois, batch_indices, pooled, spatial_scale, sampling_ratio, is_centred=is_centred, mode=mode
    )


@operator("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: tuple[int, ...], spatial_scale: float) -> Value:
    rois = views.conform(rois, (*rois.shape[:1], 5), "expected rois of shape (regions, 5), got ", rois.shape)
    images = sampling.as_index(widened(element_at(rois, 1, 0)))
    return regions.roi_pool(x, views.narrow(rois, 1, 1, 4), images, pooled_shape, spatial_scale)
