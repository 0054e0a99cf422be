"""Ops that make boxes: from a grid of anchors, and from offsets to other boxes."""

from __future__ import annotations

import math

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Axes, Floats
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.detection.boxes import (
    centre_and_size,
    halves,
    joined,
    moved,
    table,
    with_shape,
)
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.contents import from_sizes
from tensorweld.ops import views
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.nn import sigmoid
from tensorweld.ops.transcendental import exp, log, power
from tensorweld.support.errors import ArgumentError

_SAME_RATIO = 1e-6


def _cells(image: Value) -> Value:
    """The column and the row of each element, in a tensor of shape (height, width, 2)."""
    columns, rows = (positions((*image.shape[2:], 1), axis) for axis in (1, 0))
    return astype(joined(columns, rows), image.dtype)


def _width_and_height(image: Value) -> Value:
    return astype(from_sizes(image.shape[:1:-1]), image.dtype)


@operator("yolo_box")
def yolo_box(
    x: Value,
    img_size: Value,
    *,
    anchors: Axes,
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    """Each anchor has channels for a shift, a growth, a confidence and the classes. Its IoU comes ahead of all."""
    if not anchors or len(anchors) % 2 or class_num < 1:
        raise ArgumentError(f"expected pairs of anchor sizes and at least 1 class, got {anchors} and {class_num}")
    count, fields = len(anchors) // 2, 5 + class_num
    features = with_shape("features", x, None, count * (fields + iou_aware), None, None)
    batch, _, height, width = features.shape
    by_anchor = views.narrow(features, 1, count * iou_aware, count * fields)
    rows = views.move_axis(views.reshape(by_anchor, shape=(batch, count, fields, height, width)), 2, -1)
    (shift, growth), confidence = halves(rows), sigmoid(views.narrow(rows, 4, 4, 1))
    if iou_aware:
        iou = sigmoid(views.expand_dims(views.narrow(features, 1, 0, count), [-1]))
        confidence = power(confidence, 1 - iou_aware_factor) * power(iou, iou_aware_factor)
    image = astype(views.flip(with_shape("img_size", img_size, batch, 2), 1), rows.dtype)
    image, grid = views.expand_dims(image, [1, 2, 3]), _width_and_height(features)
    centre = (_cells(features) + sigmoid(shift) * scale_x_y - (scale_x_y - 1) / 2) * image / grid
    size = exp(growth) * table(rows, anchors, count, 1, 1, 2) * image / (grid * downsample_ratio)
    low, high = centre - size / 2, centre + size / 2
    boxes = joined(maximum(low, 0), minimum(high, image - 1)) if clip_bbox else joined(low, high)

    def listed(each: Value) -> Value:
        kept = astype(select(confidence < conf_thresh, 0, each), x.dtype)
        return views.reshape(kept, shape=(batch, count * height * width, each.shape[-1]))

    return listed(boxes), listed(confidence * sigmoid(views.narrow(rows, 4, 5, class_num)))


def _prior_sizes(smallest: Floats, largest: Floats, ratios: Floats, flip: bool, squares_first: bool) -> list[float]:
    """The width and the height of each box in turn."""
    if not smallest or len(largest) not in (0, len(smallest)) or min(*smallest, *largest, *ratios, 1) <= 0:
        raise ArgumentError(f"expected positive ratios and sizes in pairs, got {ratios}, {smallest} and {largest}")
    distinct = [1.0]
    for ratio in ratios:
        if all(abs(ratio - each) >= _SAME_RATIO for each in distinct):
            distinct += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for number, side in enumerate(smallest):
        pairs = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in distinct]
        if largest:
            between = math.sqrt(side * largest[number])
            pairs.insert(1 if squares_first else len(pairs), (between, between))
        sizes += [each for pair in pairs for each in pair]
    return sizes


@operator("prior_box")
def prior_box(
    input: Value,
    image: Value,
    *,
    min_sizes: Floats,
    variances: Floats,
    max_sizes: Floats = (),
    aspect_ratios: Floats = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0,
    step_h: float = 0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    features, image = (with_shape("images", each, None, None, None, None) for each in (input, image))
    if len(variances) != 4:
        raise ArgumentError(f"expected 4 variances, got {variances}")
    whole = astype(_width_and_height(image), features.dtype)
    step = table(features, (step_w, step_h), 2) if step_w and step_h else whole / _width_and_height(features)
    centre = views.expand_dims((_cells(features) + offset) * step, [2])
    size = table(features, _prior_sizes(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order), -1, 2)
    boxes = joined((centre - size / 2) / whole, (centre + size / 2) / whole)
    boxes = minimum(maximum(boxes, 0), 1) if clip else boxes
    return astype(boxes, input.dtype), views.broadcast_to(table(input, variances, 4), boxes.shape)


@operator("box_coder")
def box_coder(
    prior_box: Value,
    prior_box_var: Value | None,
    target_box: Value,
    *,
    code_type: str,
    box_normalized: bool = True,
    axis: int = 0,
    variance: Floats = (),
) -> Value:
    """Encodes each target against each prior, or decodes a matrix of offsets whose `axis` shares the priors."""
    priors, edge = with_shape("priors", prior_box, None, 4), int(not box_normalized)
    if len(variance) not in ((0, 4) if prior_box_var is None else (0,)):
        raise ArgumentError(f"expected either 4 variances or a tensor of them, got {variance}")
    spread = (
        table(priors, variance or [1] * 4, 1, 4)
        if prior_box_var is None
        else with_shape("variances", prior_box_var, *priors.shape)
    )
    if choose("code_type", code_type, {"encode_center_size": True, "decode_center_size": False}):
        low, high = halves(views.expand_dims(with_shape("targets", target_box, None, 4), [1]))
        centre, size = centre_and_size(priors, edge)
        # The edge lengthens a target, but does not move its centre as it does a prior's.
        offsets = joined(((low + high) / 2 - centre) / size, log(abs((high - low + edge) / size)))
        return astype(offsets / spread, target_box.dtype)
    leading = choose("axis", axis, {0: (None, priors.shape[0]), 1: (priors.shape[0], None)})
    offsets = with_shape("offsets", target_box, *leading, 4) * views.expand_dims(spread, [axis])
    return astype(joined(*moved(views.expand_dims(priors, [axis]), *halves(offsets), edge)), target_box.dtype)


old("yolo_box", results="Boxes Scores")
old("prior_box", results="Boxes Variances")
old("box_coder", results="OutputBox")
