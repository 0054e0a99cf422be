"""Max pools whose windows start at irregular places."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.types import row_major_strides
from tensorweld.library.guards import largest_size
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import select
from tensorweld.ops.indexing import take
from tensorweld.ops.reductions import reduce_max, reduce_min


def max_pool_between(x: Value, edges: Sequence[tuple[Value, Value]]) -> tuple[Value, Value]:
    """`edges` has the starts and the ends for each spatial axis. With each maximum's first offset in its channel."""
    strides, axes = row_major_strides(x.shape), range(2, x.rank)
    places = sum(
        (positions(x.shape, axis, 0, strides[axis]) for axis in axes[1:]), positions(x.shape, 2, 0, strides[2])
    )
    beyond = from_size(strides[1])
    for axis, (starts, ends) in zip(axes, edges):
        taps = positions([largest_size(ends - starts, "taps")], 0)
        index = arithmetic.minimum(views.expand_dims(starts, [1]) + taps, views.expand_dims(ends, [1]) - 1)
        windows, places = (take(each, index, axis, wraps=False) for each in (x, places))
        largest = reduce_max(windows, axes=[axis + 1])
        first = reduce_min(
            select(logic.equal(windows, largest) | logic.isnan(windows), places, beyond), axes=[axis + 1]
        )
        x, places = (views.squeeze(each, [axis + 1]) for each in (largest, first))
    return x, places
