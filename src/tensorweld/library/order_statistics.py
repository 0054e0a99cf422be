"""The middle and the most frequent element of each row. Rows lie along the last axis, which is kept, with size 1."""

from __future__ import annotations

from tensorweld.ir.dtypes import Category, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.ordering import ascending_order, in_order, starts_of_runs
from tensorweld.ops.arithmetic import truncating_divide
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.logic import equal, isnan
from tensorweld.ops.reductions import argmax, reduce_sum, require_elements
from tensorweld.ops.selection import at_ranks
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.views import concat, narrow


def median(rows: Value, *, averages: bool, skips_nan: bool = False) -> tuple[Value, Value]:
    """The lower of the middle two elements, or with `averages` their mean; and the position of that lower one.

    A row with NaN gives its first NaN. With `skips_nan`, only a row without any number does.
    """
    require_elements(rows, [rows.rank - 1], "a median")
    count = reduce_sum(astype(~isnan(rows), int64), axes=[-1])
    ranks = [truncating_divide(each, 2) for each in (count - 1, count)]
    if not skips_nan:  # In a stable order, the first NaN comes just after the numbers.
        ranks = [select(count < from_size(rows.shape[-1]), count, rank) for rank in ranks]
    order, both = ascending_order(rows), concat(*ranks, axis=-1)
    # Unless the position is used, nothing needs the order of real numbers.
    found = in_order(rows, in_order(order, both)) if is_a(rows.dtype, Category.COMPLEX) else at_ranks(rows, both)
    (low, high), position = (narrow(found, rows.rank - 1, side, 1) for side in (0, 1)), in_order(order, ranks[0])
    if not averages:
        return low, position
    total = widened(low) + widened(high)
    mean = total / 2 if is_a(rows.dtype, Category.INEXACT) else truncating_divide(total, 2)
    return select(equal(*ranks), low, astype(mean, rows.dtype)), position


def position_of_mode(rows: Value) -> Value:
    """Where the least of the most frequent values last occurs."""
    last = rows.rank - 1
    order, places = ascending_order(rows), positions(rows.shape, last)
    is_start = starts_of_runs(in_order(rows, order), equal_nan=False)
    earlier_equals = places - cumulative(select(is_start, places, 0), axis=last, combiner="maximum")
    return in_order(order, argmax(earlier_equals, axis=last))
