"""Non-maximum suppression. Scores have the axes (image, class, box), and boxes have their corners after those."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.detection.boxes import (
    boxes_at,
    corners_of,
    image_numbers,
    require_fixed,
    required_counts,
    survivors,
    with_shape,
)
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import bool_, int32, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import largest_size
from tensorweld.library.ordering import descending_order, in_order
from tensorweld.library.padding import pad_axis
from tensorweld.ops import logic, views
from tensorweld.ops.arithmetic import truncating_divide
from tensorweld.ops.creation import from_size, full, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.images.sampling import over_taps
from tensorweld.ops.images.suppression import ON_VALUES, closed_overlap
from tensorweld.ops.indexing import gather, nonzero, scatter
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import argsort
from tensorweld.ops.transcendental import exp
from tensorweld.support.errors import UnsupportedError


class _Ranking(NamedTuple):
    """The best of each row, best first. Rows that have fewer than the others end in entries that are not real."""

    place: Value
    score: Value
    is_real: Value


def _count(flags: Value) -> Value:
    return over_taps(reduce_sum, astype(flags, int64), 1)


def _best(scores: Value, is_candidate: Value, most: int) -> _Ranking:
    """A negative `most` sets no limit. Candidates are usually few, so they are packed before they are sorted."""
    last, counts = scores.rank - 1, _count(is_candidate)
    longest = symbolic.maximum(largest_size(counts, "candidates"), 0)
    sources = nonzero(is_candidate)
    slots = gather(cumulative(astype(is_candidate, int64), axis=last, combiner="add") - 1, *sources)

    def packed(entries: Value, fill: float) -> Value:
        blank = full((*counts.shape, longest), fill, entries.dtype)
        return scatter(blank, entries, *sources[:last], slots, mode="set")

    place, score = packed(sources[last], 0), packed(gather(scores, *sources), -math.inf)
    order = views.narrow(descending_order(score), last, 0, longest if most < 0 else symbolic.minimum(longest, most))
    is_real = positions(order.shape, last) < views.expand_dims(counts, [last])
    return _Ranking(in_order(place, order), in_order(score, order), is_real)


@operator("nms")
def nms(boxes: Value, *, threshold: float) -> Value:
    """The boxes are already in order."""
    boxes = with_shape("boxes", boxes, None, 4)
    return nonzero(survivors(boxes, full(boxes.shape[:1], True, bool_), threshold, -1, None))[0]


# Detections of several classes


def _shared_boxes(boxes: Value, scores: Value) -> tuple[Value, Value]:
    """For classes that all have the same boxes."""
    scores = with_shape("scores", scores, None, None, None)
    if boxes.rank == 3 and boxes.shape[2] in (8, 16, 24, 32):
        raise UnsupportedError(f"polygons are not supported in place of boxes, got {boxes.type}")
    return views.expand_dims(with_shape("boxes", boxes, scores.shape[0], scores.shape[2], 4), [1]), scores


def _is_detection(scores: Value, threshold: float, background: int) -> Value:
    return (scores > threshold) & logic.not_equal(positions(scores.shape, 1), background)


def _best_of_all_classes(ranking: _Ranking, most: int) -> tuple[Value, _Ranking]:
    """Each image's labels, and its ranking of the boxes."""
    batch, classes, width = ranking.place.shape
    place, score, is_real = (views.reshape(each, shape=(batch, classes * width)) for each in ranking)
    best = _best(score, is_real, most)
    labels = truncating_divide(best.place, from_size(symbolic.maximum(width, 1)))
    return labels, best._replace(place=in_order(place, best.place))


def _detections(
    boxes: Value, labels: Value, best: _Ranking, strides: tuple[Size, Size, Size]
) -> tuple[Value, Value, Value]:
    """Rows of a label, a score and a box; their offsets by these strides; and how many each image has."""
    image, rank = nonzero(best.is_real)
    label, place, score = (gather(each, image, rank) for each in (labels, best.place, best.score))
    image, label, place, score = (views.expand_dims(each, [1]) for each in (image, label, place, score))
    corners = gather(boxes, *views.broadcast_together(image, label, place, positions((1, 4), 1)))
    first, second, third = (each * from_size(stride) for each, stride in zip((image, label, place), strides))
    rows = views.concat(astype(label, score.dtype), score, corners, axis=1)
    return rows, astype(first + second + third, int32), astype(_count(best.is_real), int32)


@operator("multiclass_nms3")
def multiclass_nms(
    bboxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1,
    background_label: int = 0,
) -> tuple[Value, Value, Value]:
    """An image's detections are ordered by class, and then by score.

    With scores of shape (box, class), all images' boxes are in one list, each class has boxes of its own, and they
    stay in their order.
    """
    require_fixed(nms_threshold, nms_eta)
    is_one_list = scores.rank == 2
    if is_one_list:
        (count, classes), counts = scores.shape, required_counts(rois_num)
        boxes, images = (
            views.move_axis(with_shape("boxes", bboxes, count, classes, 4), 0, 1),
            image_numbers(counts, count),
        )
        scores = views.broadcast_to(
            views.move_axis(with_shape("scores", scores, None, None), 0, 1), (*counts.shape, classes, count)
        )
        is_own = logic.equal(images, positions(scores.shape, 0))
        is_candidate = _is_detection(scores, score_threshold, background_label) & is_own
        strides: tuple[Size, Size, Size] = (0, 1, classes)
    else:
        boxes, scores = _shared_boxes(bboxes, scores)
        is_candidate, strides = _is_detection(scores, score_threshold, background_label), (scores.shape[2], 0, 1)
    boxes, ranking = views.broadcast_to(boxes, (*scores.shape, 4)), _best(scores, is_candidate, nms_top_k)
    kept = survivors(boxes_at(boxes, ranking.place), ranking.is_real, nms_threshold, keep_top_k, int(not normalized))
    labels, best = _best_of_all_classes(ranking._replace(is_real=kept), keep_top_k)
    key = labels * from_size(scores.shape[2]) + best.place if is_one_list else labels
    order = argsort(select(best.is_real, key, from_size(scores.shape[1] * (scores.shape[2] + 1))))
    rows, offsets, totals = _detections(
        boxes, in_order(labels, order), _Ranking(*(in_order(each, order) for each in best)), strides
    )
    return astype(rows, bboxes.dtype), offsets, totals


@operator("multiclass_nms")
def first_multiclass_nms(
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1,
    background_label: int = 0,
) -> Value:
    """Without any detection, it gives `[[-1]]`."""
    rows, _, _ = multiclass_nms(
        bboxes,
        scores,
        None,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    count = rows.shape[0]
    at_least_one = views.narrow(pad_axis(rows, 0, 0, 1, -1), 0, 0, symbolic.maximum(count, 1))
    return views.narrow(at_least_one, 1, 0, 1 + 5 * symbolic.minimum(count, 1))


@operator("matrix_nms")
def matrix_nms(
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Value, Value, Value]:
    """Scores decay by their overlaps with better boxes, less so where those are overlapped themselves."""
    boxes, scores = _shared_boxes(bboxes, scores)
    ranking = _best(scores, _is_detection(scores, score_threshold, background_label), nms_top_k)
    ranked = boxes_at(boxes, ranking.place)
    # The last two axes are a box and its rival. Comparisons pass over a NaN.
    own, rivals = (corners_of(views.expand_dims(ranked, [axis])) for axis in (3, 2))
    overlap = closed_overlap(own, rivals, int(not normalized), ON_VALUES)
    is_better = positions(overlap.shape, 3) < positions(overlap.shape, 2)
    worst = views.move_axis(reduce_max(select(is_better & (overlap > 0), overlap, 0), axes=[3]), 2, 3)
    decay = exp((worst * worst - overlap * overlap) * gaussian_sigma) if use_gaussian else (1 - overlap) / (1 - worst)
    decayed = ranking.score * over_taps(reduce_min, select(is_better & (decay < 1), decay, 1), 1)
    kept = ranking.is_real & (decayed > post_threshold)
    labels, best = _best_of_all_classes(_Ranking(ranking.place, decayed, kept), keep_top_k)
    rows, offsets, totals = _detections(
        views.broadcast_to(boxes, (*scores.shape, 4)), labels, best, (scores.shape[2], 0, 1)
    )
    return astype(rows, bboxes.dtype), offsets, totals


old("nms", threshold="iou_threshold", results="KeepBoxesIdxs")
old("multiclass_nms2", "multiclass_nms3", results="Out Index")
old("multiclass_nms3", results="Out Index NmsRoisNum")
old("matrix_nms", results="Out Index RoisNum")
