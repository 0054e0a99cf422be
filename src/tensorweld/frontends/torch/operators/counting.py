"""Histograms, distinct values, and the most frequent one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.frontends.torch.operators.reductions import along_one_axis
from tensorweld.frontends.torch.table import Context, Number, as_value, axis_of, operator
from tensorweld.ir.dtypes import float64, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import histograms, order_statistics, ordering
from tensorweld.library.guards import require_none
from tensorweld.ops import arithmetic, indexing, logic, views
from tensorweld.ops.creation import from_size, full
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum, require_elements
from tensorweld.support.errors import ArgumentError, UnsupportedError


@operator("histc")
def even_histogram(x: Value, bins: int, min: Number, max: Number) -> Value:
    """Equal bounds stand for those of the data. PyTorch finds a bin by arithmetic alone."""
    if not isinstance(min, int | float) or not isinstance(max, int | float) or min > max:
        raise UnsupportedError("its range is symbolic or reversed")
    x = widened(views.flatten(x))
    low, high = (as_value(each, x.dtype) for each in (min, max))
    if min == max:
        low, high = (select(from_size(x.shape[0]) > 0, each(x, axes=[0]), low) for each in (reduce_min, reduce_max))
    require_none(~logic.isfinite(low) | ~logic.isfinite(high), ArgumentError, "the range is not finite")
    margin = astype(logic.equal(low, high), x.dtype)
    low, high = low - margin, high + margin
    found = arithmetic.minimum(
        astype((x - low) * astype(from_size(bins), x.dtype) / (high - low), int64), from_size(bins - 1)
    )
    return histograms.totals_by_bin(select((x >= low) & (x <= high), found, from_size(bins)), bins)


@operator("histogram.bins_tensor")
def histogram(x: Value, bins: Value, weight: Value | None, density: bool) -> Sequence[Value]:
    current_builder().require(at_least(bins.shape[0], 2), UnsupportedError, "it has no bins")
    count, weights = bins.shape[0] - 1, None if weight is None else views.flatten(weight)
    totals = astype(histograms.totals_by_bin(histograms.bins_by_edges(views.flatten(x), bins), count, weights), float64)
    widths = astype(views.narrow(bins, 0, 1, count) - views.narrow(bins, 0, 0, count), float64)
    return totals / reduce_sum(totals, axes=[0]) / widths if density else totals, bins


def _grouped(x: Value, axis: int, groups: ordering.Groups, shape: Sequence[Size], *wanted: bool) -> Sequence[Value]:
    further = zip((views.reshape(groups.inverse, shape=tuple(shape)), groups.counts), wanted)
    return indexing.picked(x, groups.firsts, axis), *(
        each if is_wanted else full([0], 0, int64) for each, is_wanted in further
    )


@operator("_unique2", ignores="sorted")
def distinct(x: Value, return_inverse: bool, return_counts: bool) -> Sequence[Value]:
    groups = ordering.distinct_values(views.flatten(x), equal_nan=False)
    return _grouped(views.flatten(x), 0, groups, x.shape, return_inverse, return_counts)


def _axis_of_slices(x: Value, dim: int, context: Context) -> int:
    if context.example.ndim != x.rank:
        raise UnsupportedError("tracing gives it the wrong shape for a negative dim")
    require_elements(x, range(x.rank), "unique")
    return axis_of(x, dim)


@operator("unique_consecutive")
def runs(x: Value, return_inverse: bool, return_counts: bool, dim: int | None, context: Context) -> Sequence[Value]:
    if dim is None:
        groups = ordering.runs(ordering.starts_of_runs(views.flatten(x), equal_nan=False))
        return _grouped(views.flatten(x), 0, groups, x.shape, return_inverse, return_counts)
    axis = _axis_of_slices(x, dim, context)
    starts = ordering.starts_of_runs(views.move_axis(x, axis, -1), equal_nan=False)
    groups = ordering.runs(views.flatten(reduce_max(starts, axes=range(x.rank - 1))))
    return _grouped(x, axis, groups, [x.shape[axis]], True, True)


@operator("mode")
def most_frequent(x: Value, dim: int, keepdim: bool) -> Any:
    def found(x: Value, axis: int) -> tuple[Value, ...]:
        position = views.move_axis(order_statistics.position_of_mode(views.move_axis(x, axis, -1)), -1, axis)
        return ordering.in_order(x, position, axis), position

    return along_one_axis(found, x, dim, keepdim)
