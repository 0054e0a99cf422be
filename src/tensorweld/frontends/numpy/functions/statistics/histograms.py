"""Counting elements in bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.creation import linspace
from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_operand, as_size, as_tracer, as_value, is_sequence
from tensorweld.frontends.numpy.promotion import apply, common_dtype, convert, in_common_dtype
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, bool_, float64, int64, is_a, uint8
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes
from tensorweld.library.histograms import bins_by_edges, bins_by_even_edges, count_beyond, totals_by_bin
from tensorweld.library.promotion import Operand
from tensorweld.library.repeating import grid_lines
from tensorweld.ops.arithmetic import ceil, divide, maximum, minimum, multiply
from tensorweld.ops.creation import from_size, full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import masked
from tensorweld.ops.logic import equal, isfinite
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.sorting import search_sorted
from tensorweld.ops.transcendental import log2, power, sqrt
from tensorweld.ops.views import conform, flatten, flip, reshape, slice_axis, strided_slice
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError


@array_function(np.bincount)
def bincount(x: Value, /, weights: Value | None = None, minlength: Size = 0) -> Value:
    if x.rank != 1:
        raise ShapeError(f"bincount needs a vector, got rank {x.rank}")
    if not is_a(x.dtype, Category.BITS) or (weights is not None and is_a(weights.dtype, Category.COMPLEX)):
        fail(DTypeError, "bincount needs integers, and real weights")
    current_builder().require(at_least(minlength, 0), ArgumentError, "minlength must not be negative")
    bins = astype(x, int64)
    fail_if(reduce_min(bins, axes=[0]) < 0, ArgumentError, "bincount takes no negative elements")
    count = symbolic.maximum(count_beyond(bins), minlength, 0)
    return totals_by_bin(bins, count, None if weights is None else astype(_weights_like(weights, x), float64))


def _weights_like(weights: Value, x: Value) -> Value:
    return flatten(conform(weights, x.shape, "expected weights of shape ", x.shape, ", got ", weights.shape))


def _ascends(edges: Value) -> tuple[Value, Value]:
    """Whether each edge lies above the one before, and whether below."""
    earlier, later = slice_axis(edges, 0, None, -1), slice_axis(edges, 0, 1, None)
    return earlier < later, earlier > later


@array_function(np.digitize)
def digitize(x: Value, bins: Value, right: bool = False) -> Value:
    if bins.rank != 1:
        raise ShapeError(f"digitize needs a vector of edges, got rank {bins.rank}")
    x, bins = in_common_dtype(x, bins)
    rises, falls = (reduce_max(each, axes=[0]) for each in _ascends(bins))
    fail_if(rises & falls, ArgumentError, "the edges must be monotonically increasing or decreasing")
    found = search_sorted(select(falls, flip(bins, 0), bins), x, right=not right)
    return select(reshape(falls, shape=()), from_size(bins.shape[0]) - found, found)


# Edges


def _outer_edges(x: Value, limits: Any) -> tuple[Operand, Operand]:
    """The limits, or those of the data, as floats. Equal ones move apart."""
    if limits is not None:
        first, last = map(as_operand, limits)
    else:
        is_empty = equal(from_size(x.shape[0]), 0)
        ends = (reshape(extreme(x, axes=[0]), shape=()) for extreme in (reduce_min, reduce_max))
        first, last = (Operand(select(is_empty, default, end)) for default, end in enumerate(ends))
    dtype = common_dtype([first, last, as_operand(1.0)])
    low, high = convert(first, dtype), convert(last, dtype)
    is_proper = isfinite(low) & isfinite(high) & (low <= high)
    fail_if(~is_proper, ArgumentError, "a histogram needs a finite range that does not run backwards")
    margin, is_weak = astype(equal(low, high), dtype) * 0.5, first.is_weak and last.is_weak
    return Operand(low - margin, is_weak), Operand(high + margin, is_weak)


def _estimated_width(rule: str, x: Value) -> Value:
    """Of a bin, for float64 data. It is NaN or 0 where the rule has no answer."""
    count, data = astype(from_size(x.shape[0]), float64), as_tracer(x)
    spread = reshape(reduce_max(x, axes=[0]) - reduce_min(x, axes=[0]), shape=())
    if rule == "sqrt":
        return spread / sqrt(count)
    if rule == "sturges":
        return spread / (log2(count) + 1)
    if rule == "rice":
        return spread / (2 * power(count, 1 / 3))
    if rule == "scott":
        return power(24 * math.sqrt(math.pi) / count, 1 / 3) * as_value(np.std(data))
    if rule == "fd":
        upper, lower = np.nanpercentile(data, [75, 25])
        return 2 * as_value(upper - lower) * power(count, -1 / 3)
    if rule == "doane":
        skew = as_value(np.mean(((data - np.mean(data)) / np.std(data)) ** 3))
        noise = sqrt(6 * (count - 2) / ((count + 1) * (count + 3)))
        return select(count > 2, spread / (1 + log2(count) + log2(1 + abs(skew) / noise)), 0)
    if rule == "auto":
        robust = maximum(_estimated_width("fd", x), _estimated_width("sqrt", x) / 2)
        return minimum(robust, _estimated_width("sturges", x))
    raise UnsupportedError(
        f"the number of bins is estimated by auto, doane, fd, rice, scott, sqrt or sturges, got {rule!r}"
    )


def _estimated_count(rule: str, x: Value, first: Value, last: Value, *, is_limited: bool) -> Size:
    data, low, high = (astype(each, float64) for each in (x, first, last))
    width = _estimated_width(rule, masked(data, (data >= low) & (data <= high)) if is_limited else data)
    if is_a(x.dtype, Category.INTEGER):
        width = select(width > 0, maximum(width, 1), width)
    return as_sizes(astype(select(width > 0, ceil((high - low) / width), 1), int64), "bins")[0]


def _given_edges(bins: Any) -> Value:
    if (edges := as_value(bins)).rank != 1:
        raise ShapeError(f"expected a number of bins or a vector of edges, got rank {edges.rank}")
    current_builder().require(at_least(edges.shape[0], 1), UnsupportedError, "a histogram needs at least one edge")
    fail_if(_ascends(edges)[1], ArgumentError, "the edges must increase monotonically")
    return edges


def _even_edges(first: Operand, last: Operand, count: Size) -> Value:
    current_builder().require(at_least(count, 1), ArgumentError, "expected at least one bin, got ", count)
    return as_value(linspace(first, last, count + 1))


def _data(a: Value) -> Value:
    if is_a(a.dtype, Category.COMPLEX):
        raise UnsupportedError("a histogram of complex numbers is not supported; take their real parts")
    return flatten(astype(a, uint8) if a.dtype == bool_ else a)


@array_function(np.histogram_bin_edges)
def histogram_bin_edges(a: Value, bins: Any = 10, range: Any = None, weights: Any = None) -> Value:
    if is_sequence(bins):
        return _given_edges(bins)
    first, last = _outer_edges(x := _data(a), range)
    if isinstance(bins, str) and weights is not None:
        fail(DTypeError, "the number of bins cannot be estimated for weighted data")
    if isinstance(bins, str):
        bins = _estimated_count(bins, x, first.value, last.value, is_limited=range is not None)
    edges = astype(_even_edges(first, last, as_size(bins)), common_dtype([first, last, Operand(x)]))
    fail_if(~_ascends(edges)[0], ArgumentError, "there are too many bins for the range of the data")
    return edges


# Histograms


def _widths(edges: Value) -> Value:
    return astype(slice_axis(edges, 0, 1, None) - slice_axis(edges, 0, None, -1), float64)


@array_function(np.histogram)
def histogram(
    a: Value, bins: Any = 10, range: Any = None, density: bool = False, weights: Value | None = None
) -> tuple[Any, Any]:
    edges = histogram_bin_edges(a, bins, range, weights)
    places = (bins_by_edges if is_sequence(bins) else bins_by_even_edges)(*in_common_dtype(_data(a), edges))
    count = edges.value.shape[0] - 1
    if weights is None:
        totals = totals_by_bin(places, count)
    else:
        # Narrow totals would stop growing.
        wide = np.promote_types(weights.dtype, float64) if is_a(weights.dtype, Category.INEXACT) else int64
        totals = astype(totals_by_bin(places, count, astype(_weights_like(weights, a), wide)), weights.dtype)
    if density:
        totals = apply(divide, apply(divide, totals, _widths(edges.value)), np.sum(as_tracer(totals)))
    return totals, bins if type(bins) is Tracer and bins.ndim else edges


def _histogram_of_points(columns: Sequence[Value], bins: Any, ranges: Any, density: bool, weights: Value | None) -> Any:
    rank, shape = len(columns), columns[0].shape
    given = list(bins) if is_sequence(bins) else [bins] * rank
    if len(given) != rank or (ranges is not None and len(ranges) != rank):
        raise ShapeError(f"expected bins, and any range, for each of {rank} dimensions")
    columns = [
        _data(conform(each, shape, "expected coordinates of one length, got ", shape, " and ", each.shape))
        for each in columns
    ]
    edges = [
        _given_edges(each) if is_sequence(each) else _even_edges(*_outer_edges(column, limits), as_size(each))
        for each, column, limits in zip(given, columns, [None] * rank if ranges is None else ranges)
    ]
    # Each axis has a last bin for the points outside, which is cut off.
    counts = tuple(each.shape[0] for each in edges)
    places = full_like(columns[0], 0, int64)
    for column, axis_edges, count in zip(columns, edges, counts):
        places = places * from_size(count) + bins_by_edges(*in_common_dtype(column, axis_edges))
    amounts = None if weights is None else astype(_weights_like(weights, columns[0]), float64)
    totals = reshape(astype(totals_by_bin(places, symbolic.product(counts), amounts), float64), shape=counts)
    totals = strided_slice(totals, starts=(0,) * rank, steps=(1,) * rank, shape=tuple(each - 1 for each in counts))
    if density:
        volumes = reduce(multiply, grid_lines(list(map(_widths, edges)), range(rank)))
        totals = totals / volumes / reduce_sum(totals, axes=range(rank))
    return totals, edges


@array_function(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Value | None = None
) -> Any:
    points = np.atleast_2d(as_tracer(sample))
    columns = points.T if isinstance(sample, np.ndarray) and sample.ndim == 2 else points
    return _histogram_of_points(list(map(as_value, columns)), bins, range, density, weights)


@array_function(np.histogram2d)
def histogram2d(
    x: Value, y: Value, bins: Any = 10, range: Any = None, density: bool = False, weights: Value | None = None
) -> Any:
    if is_sequence(bins) and (len(bins) if isinstance(bins, list | tuple) else bins.shape[0]) != 2:
        bins = [bins, bins]
    totals, edges = _histogram_of_points(in_common_dtype(x, y), bins, range, density, weights)
    return totals, *edges
