"""Operators that rank their input, and keep the best or the distinct elements."""

from __future__ import annotations

from tensorweld.frontends.common.operands import as_scalar, choose, size_of
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import bool_, float32, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.library import ordering
from tensorweld.library.splitting import stack
from tensorweld.ops import arithmetic, indexing, views
from tensorweld.ops.creation import full_like, number
from tensorweld.ops.images.suppression import suppress_overlaps
from tensorweld.support.errors import ShapeError


@operator("TopK")
def top_k(x: Value, k: Value | int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    return list(ordering.top_k(x, size_of(k, "k"), axis, largest=bool(largest)))


@operator("Unique")
def unique(x: Value, *, sorted: int, axis: int | None = None) -> list[Value]:
    x, axis = (views.flatten(x), 0) if axis is None else (x, axis)
    groups = ordering.distinct_slices(x, axis, equal_nan=True, is_sorted=bool(sorted))
    return [indexing.take(x, groups.firsts, axis), *groups]


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    if scores.rank != 3:
        raise ShapeError(f"expected scores by batch, class and box, got {scores.type}")
    batch, classes, count = scores.shape
    message = ("expected boxes of shape ", (batch, count, 4), ", got ", boxes.shape)
    boxes = views.conform(boxes, (batch, count, 4), *message)
    first, second = (views.narrow(boxes, 2, start, 2) for start in (0, 2))
    if choose("center_point_box", center_point_box, {0: False, 1: True}):
        corners = first - second * 0.5, first + second * 0.5
    else:
        corners = arithmetic.minimum(first, second), arithmetic.maximum(first, second)
    spread = views.expand_dims(views.concat(*corners, axis=2), [1])
    spread = views.broadcast_to(spread, (batch, classes, count, 4))
    order = ordering.descending_order(scores)
    ranked = ordering.in_order(spread, views.expand_dims(order, [3]), 2)
    is_candidate = full_like(scores, True, bool_)
    if score_threshold is not None:
        is_candidate = ordering.in_order(scores, order) > as_scalar(score_threshold)
    kept = suppress_overlaps(
        ranked,
        number(0, float32) if iou_threshold is None else as_scalar(iou_threshold),
        is_candidate,
        number(0, int64) if limit is None else as_scalar(limit),
    )
    sample, label, place = indexing.nonzero(kept)
    columns = (sample, label, indexing.gather(order, sample, label, place))
    return stack(columns, 1)
