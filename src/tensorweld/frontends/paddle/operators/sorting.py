"""Ops that rank elements, or that search sorted ones."""

from __future__ import annotations

from tensorweld.frontends.common.axes import finished, merged_last
from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import Category, int32, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import ordering
from tensorweld.ops import arithmetic, logic, reductions, views
from tensorweld.ops.creation import from_size, full_like, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import search_sorted
from tensorweld.support.errors import ShapeError


def _only_element(x: Value) -> tuple[Value, Value]:
    return x, full_like(x, 0, int64)


@operator("argsort", ignores="stable")
def argsort(x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    if x.rank == 0:
        return _only_element(x)
    order = ordering.order_along(x, axis, descending=descending)
    return ordering.in_order(x, order, axis), order


@operator("topk", ignores="sorted")
def top_k(x: Value, k: Size = 1, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    return ordering.top_k(x, k, axis, largest=largest) if x.rank else _only_element(x)


def _chosen(x: Value, position: Value, axis: int, keepdim: bool) -> tuple[Value, Value]:
    return finished(ordering.in_order(x, position, axis), [axis], keepdim), finished(position, [axis], keepdim)


@operator("kthvalue")
def kth_value(x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    if x.rank == 0:
        return _only_element(x)
    axis = views.normalize_axis(axis, x.rank)
    for margin in (k - 1, x.shape[axis] - k):
        current_builder().require(
            at_least(margin, 0), ShapeError, "expected k to be from 1 to ", x.shape[axis], f", got {k}"
        )
    return _chosen(x, views.narrow(ordering.order_along(x, axis), axis, k - 1, 1), axis, keepdim)


@operator("mode")
def most_frequent(x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The least of the most frequent values, where it last occurs."""
    if x.rank == 0:
        return _only_element(x)
    rows, last = views.move_axis(x, axis, -1), x.rank - 1
    order, places = ordering.ascending_order(rows), positions(rows.shape, last)
    is_start = ordering.starts_of_runs(ordering.in_order(rows, order), equal_nan=False)
    earlier_equals = places - cumulative(select(is_start, places, 0), axis=last, combiner="maximum")
    position = ordering.in_order(order, reductions.argmax(earlier_equals, axis=last))
    return _chosen(x, views.move_axis(position, -1, axis), axis, keepdim)


# Medians


def _as_rows(x: Value, axis: Axes, keepdim: bool) -> tuple[Value, Shape]:
    """The axes, or all of them, merged into a last one. It also gives the shape of what reduces them."""
    axes = views.normalize_axes(axis, x.rank) if axis and x.rank else tuple(range(x.rank))
    reductions.require_elements(x, axes, "a median")
    rows, kept = merged_last(x, axes), tuple(1 if each in axes else size for each, size in enumerate(x.shape))
    return rows, kept if keepdim else rows.shape[:-1]


def _middle(rows: Value, count: Value, mode: str) -> tuple[Value, Value]:
    """The median of the `count` least elements of each row, and the position of its lower middle element."""
    order = ordering.ascending_order(rows)
    lower, upper = (ordering.in_order(order, arithmetic.truncating_divide(each, 2)) for each in (count - 1, count))
    low, high = ordering.in_order(rows, lower), ordering.in_order(rows, upper)
    if not choose("mode", mode, {"avg": True, "min": False}):
        return low, lower
    total = widened(low) + widened(high)
    mean = total / 2 if is_a(rows.dtype, Category.FLOAT) else arithmetic.truncating_divide(total, 2)
    return select(logic.equal(lower, upper), low, astype(mean, rows.dtype)), lower


def _median_results(value: Value, position: Value, shape: Shape, mode: str) -> tuple[Value, ...]:
    """The positions that go with an average only serve its gradient."""
    return tuple(views.reshape(each, shape=shape) for each in ((value,) if mode == "avg" else (value, position)))


@operator("median")
def median(x: Value, *, axis: Axes = (), keepdim: bool = True, mode: str = "avg") -> tuple[Value, ...]:
    """That of a row with NaN is its first NaN."""
    rows, shape = _as_rows(x, axis, keepdim)
    value, position = _middle(rows, views.broadcast_to(from_size(rows.shape[-1]), (1,) * rows.rank), mode)
    peak, peak_position = ordering.top_k(rows, 1)
    has_nan = logic.isnan(peak)
    return _median_results(select(has_nan, peak, value), select(has_nan, peak_position, position), shape, mode)


@operator("nanmedian")
def median_of_numbers(x: Value, *, axis: Axes = (), keepdim: bool = True, mode: str = "avg") -> tuple[Value, ...]:
    """That of a row with only NaN is NaN, at position -1."""
    rows, shape = _as_rows(x, axis, keepdim)
    count = reductions.reduce_sum(astype(~logic.isnan(rows), int64), axes=[-1])
    value, position = _middle(rows, count, mode)
    return _median_results(value, select(count > 0, position, -1), shape, mode)


# Searching


@operator("searchsorted")
def searchsorted(sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    """A value that is not finite goes to the end, even if it is negative."""
    if sorted_sequence.rank == 0:
        raise ShapeError("expected a sorted vector or a batch of them, got a scalar")
    if sorted_sequence.rank > 1:
        message = ("expected values for each row of ", sorted_sequence.shape, ", got ", values.shape)
        values = views.conform(values, sorted_sequence.shape[:-1] + values.shape[-1:], *message)
    # As C compares them: a float of any width wins over an integer.
    dtype = max(sorted_sequence.dtype, values.dtype, key=lambda each: (is_a(each, Category.FLOAT), each.itemsize))
    found = search_sorted(astype(sorted_sequence, dtype), astype(values, dtype), right=right)
    found = select(logic.isfinite(values), found, from_size(sorted_sequence.shape[-1]))
    return astype(found, int32 if out_int32 else int64)


for _name in ("argsort", "kthvalue", "mode"):
    old(_name, results="Out Indices")
for _name in ("top_k", "top_k_v2"):
    old(_name, "topk", results="Out Indices")
