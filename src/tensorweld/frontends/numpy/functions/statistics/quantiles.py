"""Medians, quantiles and partitions, which select elements in linear time."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.common.axes import merged_last, reduced_shape
from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import ArrayFunction, array_function
from tensorweld.frontends.numpy.functions.statistics.reductions import averaged, reduced_axes
from tensorweld.frontends.numpy.lifting import Axes, active_trace
from tensorweld.frontends.numpy.promotion import common_dtype
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import overwrite, writable
from tensorweld.ir.dtypes import Category, bool_, float64, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library import order_statistics
from tensorweld.library.ordering import ascending_order, in_order
from tensorweld.library.padding import pad_axis
from tensorweld.library.promotion import Operand
from tensorweld.library.quantiles import PICKING, POSITIONS, quantiles, weighted_quantiles
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import equal, isfinite
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.selection import partition_order
from tensorweld.ops.views import broadcast_to, conform, flatten, move_axis, narrow, reshape
from tensorweld.support.errors import ArgumentError, DTypeError, IndexingError

__all__ = ["median"]


def _never_empty(rows: Value, filler: float = np.nan) -> Value:
    return pad_axis(rows, rows.rank - 1, 0, 1 - symbolic.minimum(rows.shape[-1], 1), filler)


def _median(name: str, *, skips_nan: bool) -> ArrayFunction:
    def implementation(
        x: Value, /, axis: Axes | None = None, *, overwrite_input: Any = False, keepdims: bool = False
    ) -> Value:
        axes = reduced_axes(x, axis)
        rows = _never_empty(averaged(merged_last(x, axes), None))
        value, _ = order_statistics.median(rows, averages=True, skips_nan=skips_nan)
        return reshape(value, shape=reduced_shape(x, axes, keepdims))

    implementation.__doc__ = "The middle value over these axes, or the mean of the middle two."
    return array_function(getattr(np, name), name=name)(implementation)


median = _median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


def _weights_of_rows(weights: Value, x: Value, axis: Axes | None, axes: Axes) -> Value:
    """They have the shape of the array, or of the axes that are reduced."""
    is_whole = weights.rank == x.rank or axis is None
    shape = x.shape if is_whole else tuple(x.shape[each] for each in axes)
    weights = astype(conform(weights, shape, "expected weights of shape ", shape, ", got ", weights.shape), float64)
    fail_if(weights < 0, ArgumentError, "weights must not be negative")
    rows = merged_last(weights, axes) if is_whole else broadcast_to(flatten(weights), merged_last(x, axes).shape)
    totals = reduce_sum(rows, axes=[-1])
    fail_if(equal(totals, 0) | ~isfinite(totals), ArgumentError, "weights must be finite, and not all zero")
    return rows


def _define_quantile(name: str, whole: int, *, skips_nan: bool) -> None:
    @array_function(getattr(np, name), name=name)
    def implementation(
        a: Value,
        q: Operand,
        axis: Axes | None = None,
        *,
        overwrite_input: Any = False,
        method: str = "linear",
        keepdims: bool = False,
        weights: Value | None = None,
    ) -> Any:
        if method not in POSITIONS or (weights is not None and method != "inverted_cdf"):
            wanted = ", ".join(POSITIONS) if weights is None else "inverted_cdf, with weights"
            raise ArgumentError(f"expected the method to be one of {wanted}; got {method!r}")
        is_whole = whole == 1 and is_a(q.value.dtype, Category.BITS)
        method = "lower" if is_whole and method == "linear" else method
        if is_a(a.dtype, Category.COMPLEX) or (a.dtype == bool_ and method not in PICKING):
            fail(DTypeError, f"{name} does not take {a.dtype}")
        shares = astype(q.value, float64) if is_a(q.value.dtype, Category.BITS) else q.value
        shares = shares if whole == 1 else shares / whole
        fail_if(~((shares >= 0) & (shares <= 1)), ArgumentError, f"{name} needs q from 0 to {whole}")
        dtype = a.dtype if method in PICKING else common_dtype([Operand(a), Operand(shares, q.is_weak)])
        axes = reduced_axes(a, axis)
        rows = merged_last(a, axes)
        if skips_nan and is_a(dtype, Category.FLOAT) and weights is None:
            rows = _never_empty(rows if is_a(a.dtype, Category.FLOAT) else astype(rows, dtype))
        current_builder().require(at_least(rows.shape[-1], 1), IndexingError, f"{name} needs at least one element")
        if weights is None:
            found = quantiles(rows, flatten(shares), method, dtype, skips_nan=skips_nan)
        else:
            found = weighted_quantiles(
                rows, _weights_of_rows(weights, a, axis, axes), flatten(shares), skips_nan=skips_nan
            )
        result = reshape(move_axis(found, -1, 0), shape=shares.shape + reduced_shape(a, axes, keepdims))
        return result if weights is None else Tracer(active_trace(), result)


_define_quantile("quantile", 1, skips_nan=False)
_define_quantile("percentile", 100, skips_nan=False)
_define_quantile("nanquantile", 1, skips_nan=True)
_define_quantile("nanpercentile", 100, skips_nan=True)


@array_function(np.argpartition)
def argpartition(a: Value, kth: Value, axis: int | None = -1, kind: Any = None) -> Value:
    if not is_a(kth.dtype, Category.INTEGER) or kth.rank > 1:
        raise DTypeError(f"expected kth to be an integer or a vector of them, got {kth.type}")
    rows = move_axis(flatten(a) if axis is None else a, axis or 0, -1)
    ranks, length = flatten(astype(kth, int64)), from_size(rows.shape[-1])
    is_empty = equal(from_size(symbolic.product(rows.shape)), 0)
    fail_if(((ranks >= length) | (ranks < -length)) & ~is_empty, ArgumentError, "kth is out of bounds")
    if is_a(a.dtype, Category.COMPLEX):
        return move_axis(ascending_order(rows), -1, axis or 0)
    ranks = broadcast_to(select(ranks < 0, ranks + length, ranks), (*rows.shape[:-1], *ranks.shape))
    order = partition_order(_never_empty(rows, 0), ranks)
    return move_axis(narrow(order, rows.rank - 1, 0, rows.shape[-1]), -1, axis or 0)


@array_function(np.partition)
def partition(a: Value, kth: Any, axis: int | None = -1, kind: Any = None) -> Value:
    return in_order(flatten(a) if axis is None else a, argpartition(a, kth, axis).value, axis or 0)


@array_function(np.ndarray.partition, name="partition")
def _partition_in_place(x: Any, /, kth: Any, axis: int = -1, kind: Any = None) -> None:
    overwrite(writable(x), partition(x, kth, axis).value)
