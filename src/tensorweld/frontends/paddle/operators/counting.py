"""Ops that find the distinct elements, or that count elements by value."""

from __future__ import annotations

from tensorweld.frontends.common.branching import require_value
from tensorweld.frontends.paddle.arguments import Axes, Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import Category, DType, float32, float64, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import ordering
from tensorweld.library.histograms import count_beyond
from tensorweld.library.scattering import scatter_reduce
from tensorweld.ops import arithmetic, indexing, logic, views
from tensorweld.ops.creation import from_size, full, full_like, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.sequences import shifted
from tensorweld.support.errors import ArgumentError, ShapeError

_WANTED = "return_index return_inverse return_counts"  # What nothing reads is never computed.


def _along(x: Value, axis: Axes) -> tuple[Value, int]:
    if len(axis) > 1:
        raise ShapeError(f"expected at most one axis, got {axis}")
    return (x, views.normalize_axis(axis[0], x.rank)) if axis else (views.flatten(x), 0)


@operator("unique", ignores=_WANTED)
def unique(x: Value, *, axis: Axes = (), dtype: DType, is_sorted: bool = False) -> tuple[Value, ...]:
    x, along = _along(x, axis)
    groups = ordering.distinct_slices(x, along, equal_nan=False, is_sorted=is_sorted)
    return indexing.picked(x, groups.firsts, along), *(astype(each, dtype) for each in groups)


@operator("unique_consecutive", ignores=_WANTED)
def unique_consecutive(x: Value, *, axis: Axes = (), dtype: DType) -> tuple[Value, ...]:
    x, along = _along(x, axis)
    others = [each for each in range(x.rank) if each != along]
    differs = views.flatten(reduce_max(logic.not_equal(x, shifted(x, along, 0)), axes=others))
    firsts, inverse, counts = ordering.runs(differs | logic.equal(positions(differs.shape, 0), 0))
    return indexing.picked(x, firsts, along), astype(inverse, dtype), astype(counts, dtype)


def _totals(bins: Value, count: Size, weights: Value) -> Value:
    return scatter_reduce(full([count], 0, weights.dtype), weights, [bins], "add")


@operator("bincount")
def bincount(x: Value, weights: Value | None, minlength: Size = 0) -> Value:
    if x.rank != 1:
        raise ShapeError(f"expected a vector, got {x.type}")
    count = symbolic.maximum(count_beyond(x), minlength)
    bins = indexing.check_index(x, extent=count, wraps=False)
    if weights is None:
        return _totals(bins, count, full_like(bins, 1))
    return _totals(bins, count, astype(weights, float32 if weights.dtype == float32 else float64))


def _histogram_range(x: Value, low: Value, high: Value) -> tuple[Value, Value]:
    """Equal ends stand for those of the data, and if these are equal too, they move apart by 1."""
    is_open = logic.equal(low, high)
    least, greatest = (views.reshape(extreme(x, axes=[0]), shape=()) for extreme in (reduce_min, reduce_max))
    low, high = select(is_open, least, low), select(is_open, greatest, high)
    margin = astype(logic.equal(low, high), x.dtype)
    is_proper = (logic.isfinite(high - low) & (low <= high)) | logic.equal(from_size(x.shape[0]), 0)
    require_value(is_proper, True, ArgumentError("a histogram needs a finite range that does not run backwards"))
    return low - margin, high + margin


@operator("histogram")
def histogram(x: Value, weight: Value | None, *, bins: int, min: Scalar, max: Scalar, density: bool = False) -> Value:
    if bins < 1:
        raise ShapeError(f"expected at least one bin, got {bins}")
    x = views.flatten(x)
    low, high = _histogram_range(x, min.to(x.dtype), max.to(x.dtype))
    if is_a(x.dtype, Category.FLOAT):
        places = astype((x - low) * bins / (high - low), int64)
    else:
        places = arithmetic.truncating_divide(astype(x - low, int64) * bins, astype(high - low, int64))
    places, is_inside = arithmetic.minimum(arithmetic.maximum(places, 0), bins - 1), (x >= low) & (x <= high)
    if weight is None:
        totals = _totals(places, bins, astype(is_inside, int64))
    else:
        totals = _totals(places, bins, select(is_inside, astype(views.flatten(weight), float32), 0))
    if not density:
        return totals
    totals = astype(totals, float32)
    return totals * (bins / astype(high - low, float32) / reduce_sum(totals, axes=[0]))


old("unique", results="Out Indices Index Counts")
old("unique_consecutive", results="Out Index Counts")
