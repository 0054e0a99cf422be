"""The thirteen definitions of a quantile that NumPy has, by its names. Rows lie along the last axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorweld.ir.dtypes import Category, DType, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.ordering import ascending_order, in_order
from tensorweld.library.splitting import stack
from tensorweld.ops.arithmetic import ceil, floor, minimum, remainder, rint
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import element_at
from tensorweld.ops.logic import equal, isnan
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.selection import at_ranks
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import search_sorted
from tensorweld.ops.views import broadcast_to, expand_dims, narrow, reshape

# From the number of elements and a probability, to a position among the sorted elements. It may lie between two.
_Position = Callable[[Value, Value], Value]


def _plotting_position(alpha: float, beta: float) -> _Position:
    """Hyndman and Fan's continuous family."""
    return lambda count, q: count * q + (alpha + q * (1 - alpha - beta)) - 1


def _linear(count: Value, q: Value) -> Value:
    return (count - 1) * q


def _averaged_step(count: Value, q: Value) -> Value:
    position = count * q - 1
    return select(equal(position, floor(position)), position + 0.5, floor(position) + 1)


def _closest_observation(count: Value, q: Value) -> Value:
    position = count * q - 1 - 0.5
    return select(equal(remainder(position, 2), 1), position, floor(position) + 1)


# These pick an element, and so keep its dtype.
PICKING: dict[str, _Position] = {
    "inverted_cdf": lambda count, q: ceil(count * q - 1),
    "closest_observation": _closest_observation,
    "lower": lambda count, q: floor(_linear(count, q)),
    "higher": lambda count, q: ceil(_linear(count, q)),
    "nearest": lambda count, q: rint(_linear(count, q)),
}
POSITIONS: dict[str, _Position] = PICKING | {
    "averaged_inverted_cdf": _averaged_step,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "linear": _linear,
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
    "midpoint": lambda count, q: 0.5 * (floor(_linear(count, q)) + ceil(_linear(count, q))),
}


def _or_nan(result: Value, is_nan: Value) -> Value:
    return select(is_nan, np.nan, result) if is_a(result.dtype, Category.FLOAT) else result


def quantiles(rows: Value, q: Value, method: str, dtype: DType, *, skips_nan: bool = False) -> Value:
    """For rows that are not empty, and a vector of floats from 0 to 1, which takes the place of the last axis.

    `dtype` is that of the result. A row with NaN gives NaN, or with `skips_nan` only a row without any number does.
    """
    numbers = reduce_sum(astype(~isnan(rows), int64), axes=[-1])
    count = numbers if skips_nan else from_size(rows.shape[-1])
    is_nan = equal(numbers, 0) if skips_nan else numbers < count
    position = POSITIONS[method](astype(count, q.dtype), q)
    position = broadcast_to(position, (*rows.shape[:-1], *q.shape))
    rank = astype(floor(position), int64)
    if method in PICKING:
        return _or_nan(astype(at_ranks(rows, minimum(rank, count - 1)), dtype), is_nan)
    # Both neighbours come from one selection, which finds the second almost for nothing.
    pairs = minimum(stack([rank, rank + 1], -1), expand_dims(broadcast_to(count - 1, rank.shape), [-1]))
    found = reshape(at_ranks(rows, reshape(pairs, shape=(*rows.shape[:-1], 2 * q.shape[0]))), shape=pairs.shape)
    low, high = (element_at(found, rows.rank, side) for side in (0, 1))
    share, gap = position - floor(position), astype(high - low, dtype)
    # From the nearer end, so that the result reaches both ends exactly.
    from_low, from_high = (
        astype(end, dtype) + gap * astype(by, dtype) for end, by in ((low, share), (high, share - 1))
    )
    return _or_nan(select(share < 0.5, from_low, from_high), is_nan)


def weighted_quantiles(rows: Value, weights: Value, q: Value, *, skips_nan: bool = False) -> Value:
    """The first element at which the running share of the float64 weights reaches each of `q`."""
    last, order = rows.rank - 1, ascending_order(rows)
    ordered = in_order(rows, order)
    totals = cumulative(select(isnan(ordered), 0, in_order(weights, order)), axis=last, combiner="add")
    shares = astype(totals / narrow(totals, last, rows.shape[last] - 1, 1), q.dtype)
    # Elements without weight come before even the probability 0.
    ranks = search_sorted(
        select(equal(shares, 0), -1, shares), broadcast_to(q, (*rows.shape[:-1], *q.shape)), right=False
    )
    result = in_order(ordered, minimum(ranks, from_size(rows.shape[last] - 1)))
    return _or_nan(result, (reduce_min if skips_nan else reduce_max)(isnan(rows), axes=[last]))
