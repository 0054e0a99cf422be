"""Operators that rank their input, and keep the best or the distinct elements."""

from __future__ import annotations

from tensorweld.frontends.onnx.operators.padding import pad_axis
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.operands import as_scalar, choose, size_of
from tensorweld.ir.conditions import at_least
from tensorweld.ir.dtypes import Category, bool_, float32, int64, is_a
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import product
from tensorweld.ops import arithmetic, indexing, logic, reductions, views
from tensorweld.ops.creation import from_size, full, full_like, number, positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.sequences import cumulative, shifted
from tensorweld.ops.sorting import argsort
from tensorweld.ops.suppression import suppress_overlaps


def _descending_order(x: Value) -> Value:
    """Along the last axis. Among equal elements, the earlier comes first."""
    last = x.rank - 1
    return from_size(x.builder, x.shape[last] - 1) - views.flip(argsort(views.flip(x, last)), last)


def _in_order(x: Value, order: Value) -> Value:
    return indexing.gather(x, *indexing.along_axis(x, order, x.rank - 1))


@operator("TopK")
def top_k(x: Value, k: Value | int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    rows, count = views.move_axis(x, axis, -1), size_of(k, "k")
    message = ("expected k to be from 0 to ", rows.shape[-1], ", got ", count)
    x.builder.require(at_least(count, 0), ShapeError, *message)
    x.builder.require(at_least(rows.shape[-1], count), ShapeError, *message)
    if count == 1 and largest:
        order = reductions.argmax(rows, axis=x.rank - 1)
    else:
        order = views.narrow(_descending_order(rows) if largest else argsort(rows), x.rank - 1, 0, count)
    return [views.move_axis(each, -1, axis) for each in (_in_order(rows, order), order)]


def _starts_of_runs(ordered: Value) -> Value:
    """Whether each element differs from the one before it along the last axis. NaNs count as equal."""
    last = ordered.rank - 1
    previous = shifted(ordered, last, 0)
    differs = logic.not_equal(ordered, previous)
    if is_a(ordered.dtype, Category.FLOAT):
        differs &= ~logic.isnan(previous)
    return differs | logic.equal(positions(ordered.builder, ordered.shape, last), 0)


def _dense_ranks(x: Value) -> Value:
    """For each element, how many distinct values in its row are smaller."""
    order, last = argsort(x), x.rank - 1
    ranks = cumulative(astype(_starts_of_runs(_in_order(x, order)), int64), axis=last, combiner="add") - 1
    return indexing.scatter(full_like(ranks, 0), ranks, *indexing.along_axis(x, order, last), mode="set")


def _lexical_keys(slices: Value) -> Value:
    """One number for each slice along the first axis, ordered as the slices are. Each round halves their width."""
    builder, count = slices.builder, slices.shape[0]
    width = builder.pin(product(slices.shape[1:]))
    if width == 0:
        return full(builder, [count], 0, int64)
    columns = views.move_axis(views.reshape(slices, shape=(count, width)), 0, 1)
    while width > 1:
        ranks, width = pad_axis(_dense_ranks(columns), 0, 0, width % 2), (width + 1) // 2
        major, minor = (views.narrow(ranks, 0, start, width, 2) for start in (0, 1))
        columns = major * from_size(builder, count) + minor
    return views.flatten(columns)


@operator("Unique")
def unique(x: Value, *, sorted: int, axis: int | None = None) -> list[Value]:
    x, axis = (views.flatten(x), 0) if axis is None else (x, axis)
    keys = _lexical_keys(views.move_axis(x, axis, 0))
    order, inverse = argsort(keys), _dense_ranks(keys)
    (starts,) = indexing.nonzero(_starts_of_runs(indexing.gather(keys, order)))
    firsts = indexing.take(order, starts, 0)
    groups = indexing.check_index(inverse, extent=starts.shape[0], wraps=False)
    counts = indexing.scatter(full_like(starts, 0), full_like(inverse, 1), groups, mode="add")
    if not sorted:
        by_appearance = argsort(firsts)
        firsts, counts = (indexing.gather(each, by_appearance) for each in (firsts, counts))
        inverse = indexing.gather(argsort(by_appearance), groups)
    return [indexing.take(x, firsts, axis), firsts, inverse, counts]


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
    builder = boxes.builder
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
    order = _descending_order(scores)
    ranked = indexing.gather(spread, *indexing.along_axis(spread, views.expand_dims(order, [3]), 2))
    is_candidate = full_like(scores, True, bool_)
    if score_threshold is not None:
        is_candidate = _in_order(scores, order) > as_scalar(score_threshold)
    kept = suppress_overlaps(
        ranked,
        number(builder, 0, float32) if iou_threshold is None else as_scalar(iou_threshold),
        is_candidate,
        number(builder, 0, int64) if limit is None else as_scalar(limit),
    )
    sample, label, place = indexing.nonzero(kept)
    columns = (sample, label, indexing.gather(order, sample, label, place))
    return views.concat(*(views.expand_dims(each, [1]) for each in columns), axis=1)
