"""Counting elements by the bin that they fall in. An element outside all bins gets the number of bins as its own."""

from __future__ import annotations

from tensorweld.ir.dtypes import float64, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.extremes import clip
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.creation import from_size, full, full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import gather, scatter
from tensorweld.ops.reductions import reduce_max
from tensorweld.ops.sorting import search_sorted
from tensorweld.ops.views import narrow, reshape


def count_beyond(indices: Value) -> Size:
    """One more than the greatest of a vector of indices, or 0 if there is none."""
    greatest = reshape(reduce_max(astype(indices, int64), axes=[0]), shape=())
    return current_builder().define_size(maximum(greatest, -1) + 1, "bins", lower=None)


def totals_by_bin(bins: Value, count: Size, weights: Value | None = None) -> Value:
    """Without weights, each element counts as an int64 1."""
    weights = full_like(bins, 1) if weights is None else weights
    totals = scatter(full((count + 1,), 0, weights.dtype), weights, clip(bins, 0, from_size(count)), mode="add")
    return narrow(totals, 0, 0, count)


def _unless_outside(bins: Value, x: Value, edges: Value) -> Value:
    count = edges.shape[0] - 1
    return select((x >= narrow(edges, 0, 0, 1)) & (x <= narrow(edges, 0, count, 1)), bins, from_size(count))


def bins_by_edges(x: Value, edges: Value) -> Value:
    """For vectors of one dtype, and at least one edge. Each bin has its lower edge, and the last its upper one too."""
    return _unless_outside(minimum(search_sorted(edges, x, right=True), from_size(edges.shape[0] - 1)) - 1, x, edges)


def bins_by_even_edges(x: Value, edges: Value) -> Value:
    """`bins_by_edges` without a search. Arithmetic finds the bin or a neighbour, and the edges themselves decide."""
    count = edges.shape[0] - 1
    first, last = (astype(narrow(edges, 0, end, 1), float64) for end in (0, count))
    highest = astype(from_size(count - 1), float64)
    estimate = (astype(x, float64) - first) / (last - first) * (highest + 1)
    guess = astype(select(estimate > 0, minimum(estimate, highest), 0), int64)
    bins = guess - astype(x < gather(edges, guess), int64) + astype(x >= gather(edges, guess + 1), int64)
    return _unless_outside(minimum(bins, from_size(count - 1)), x, edges)
