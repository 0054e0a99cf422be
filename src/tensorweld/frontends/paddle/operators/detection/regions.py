"""Regions of interest: proposing them, sorting them into the levels of a feature pyramid, and pooling over them."""

from __future__ import annotations

import math

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.detection.boxes import (
    boxes_at,
    centre_and_size,
    corners_of,
    halves,
    image_numbers,
    joined,
    moved,
    require_fixed,
    required_counts,
    survivors,
    with_shape,
)
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import int32, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import equal
from tensorweld.library.images import regions
from tensorweld.library.ordering import in_order, top_k
from tensorweld.library.padding import pad_axis
from tensorweld.ops import indexing, logic, views
from tensorweld.ops.arithmetic import floor, maximum, minimum
from tensorweld.ops.creation import full, full_like
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images import sampling
from tensorweld.ops.images.suppression import ON_VALUES, closed_area
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.sorting import argsort
from tensorweld.ops.transcendental import log2, sqrt
from tensorweld.support.errors import ArgumentError, UnsupportedError

_MOST_GROWTH = math.log(1000 / 16)


def _images_of(x: Value, boxes: Value, counts: Value | None) -> Value:
    batch, box_count = (
        with_shape("images", x, None, None, None, None).shape[0],
        with_shape("boxes", boxes, None, 4).shape[0],
    )
    if counts is not None:
        return image_numbers(with_shape("numbers of boxes", counts, batch), box_count)
    message = "expected one image, or the number of boxes in each as an operand, since LoD is not supported"
    current_builder().require(equal(batch, 1), UnsupportedError, message)
    return full((box_count,), 0, int64)


@operator("roi_align")
def roi_align(
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    images, pooled = _images_of(x, rois, rois_num), (pooled_height, pooled_width)
    return regions.roi_align(x, rois, images, pooled, spatial_scale, sampling_ratio, is_centred=aligned)


@operator("psroi_pool", ignores="output_channels")
def position_sensitive_pool(
    x: Value, rois: Value, rois_num: Value | None, *, pooled_height: int, pooled_width: int, spatial_scale: float
) -> Value:
    images = _images_of(x, rois, rois_num)
    return regions.position_sensitive_pool(x, rois, images, (pooled_height, pooled_width), spatial_scale)


@operator("roi_pool")
def roi_pool(
    x: Value, rois: Value, rois_num: Value | None, *, pooled_height: int, pooled_width: int, spatial_scale: float
) -> Value:
    return regions.roi_pool(x, rois, _images_of(x, rois, rois_num), (pooled_height, pooled_width), spatial_scale)


@operator("generate_proposals")
def generate_proposals(
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1,
    pixel_offset: bool = True,
) -> tuple[Value, Value, Value]:
    """The boxes, their scores, and how many each image has. An image without any gets one of zeros."""
    require_fixed(nms_thresh, eta)
    if nms_thresh <= 0:
        raise UnsupportedError(f"proposals without suppression are not supported, got an nms_thresh of {nms_thresh}")
    wide, edge = with_shape("scores", scores, None, None, None, None), int(pixel_offset)
    (batch, per_cell, *cells), count = wide.shape, symbolic.product(wide.shape[1:])
    deltas = with_shape("bbox_deltas", bbox_deltas, batch, 4 * per_cell, *cells)
    flat = views.reshape(views.move_axis(wide, 1, -1), shape=(batch, count))
    best, place = top_k(flat, symbolic.minimum(count, pre_nms_top_n) if pre_nms_top_n > 0 else count)
    deltas = boxes_at(views.reshape(views.move_axis(deltas, 1, -1), shape=(batch, count, 4)), place)
    anchors, variances = (boxes_at(widened(views.reshape_to(each, (count, 4))), place) for each in (anchors, variances))
    shift, growth = halves(deltas * variances)
    image = views.expand_dims(views.flip(with_shape("im_shape", im_shape, batch, 2), 1), [1])
    corners = moved(anchors, shift, minimum(growth, _MOST_GROWTH), edge)
    boxes = joined(*(maximum(minimum(each, image - edge), 0) for each in corners))
    centre, size = centre_and_size(boxes, edge)
    fits = size >= max(min_size, 1)
    is_candidate = sampling.over_taps(reduce_min, fits & (centre <= image) if pixel_offset else fits, 1)
    kept = survivors(boxes, is_candidate, nms_thresh, post_nms_top_n or -1, edge)
    kept = views.concat(kept, ~reduce_max(kept, axes=[1]), axis=1)
    chosen = views.expand_dims(indexing.nonzero(views.flatten(kept))[0], [1])

    def listed(each: Value) -> Value:
        rows = views.reshape(pad_axis(each, 1, 0, 1), shape=(kept.type.element_count, each.shape[2]))
        return astype(in_order(rows, chosen, 0), scores.dtype)

    totals = sampling.over_taps(reduce_sum, astype(kept, int32), 1)
    return listed(boxes), listed(views.expand_dims(best, [2])), totals


@operator("distribute_fpn_proposals")
def distribute_fpn_proposals(
    fpn_rois: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Value], list[Value], Value]:
    """Each level's boxes, its number of them in each image, and where each box lies when the levels are joined."""
    if not 0 <= max_level - min_level < 64:
        raise ArgumentError(f"expected from 1 to 64 levels, got those from {min_level} to {max_level}")
    boxes, counts = with_shape("boxes", fpn_rois, None, 4), required_counts(rois_num)
    images, level_count = image_numbers(counts, boxes.shape[0]), max_level - min_level + 1
    side = sqrt(closed_area(corners_of(boxes), int(pixel_offset), ON_VALUES))
    levels = sampling.as_index(floor(log2(side / refer_scale + 1e-6) + refer_level)) - min_level
    levels = sampling.clamped(levels, level_count)
    by_level = [
        indexing.take(fpn_rois, indexing.nonzero(logic.equal(levels, each))[0], 0) for each in range(level_count)
    ]
    zeros = full((level_count, counts.shape[0]), 0, int32)
    totals = indexing.scatter(zeros, full_like(levels, 1, int32), levels, images, mode="add")
    restoring = views.expand_dims(astype(argsort(argsort(levels)), int32), [1])
    return by_level, [indexing.element_at(totals, 0, each) for each in range(level_count)], restoring


old("distribute_fpn_proposals", results="MultiFpnRois MultiLevelRoIsNum RestoreIndex")
old("generate_proposals_v2", "generate_proposals", results="RpnRois RpnRoiProbs RpnRoisNum")
# It has the name of PIR's op, but takes an image's scale with its size. Its `ImInfo` is refused.
old("generate_proposals", results="RpnRois RpnRoiProbs RpnRoisNum")
