"""What linear algebra demands of its operands, and how its failures become errors."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes
from tensorweld.ops import logic, views
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.reductions import reduce_sum
from tensorweld.support.errors import LinAlgError


def matrices(x: Value) -> Value:
    if x.rank < 2:
        raise LinAlgError(f"{x.rank}-dimensional array given. Array must be at least two-dimensional")
    return widened(x)


def require_square(x: Value) -> None:
    matrices(x)
    current_builder().require(equal(*x.shape[-2:]), LinAlgError, "Last 2 dimensions of the array must be square")


def square(x: Value) -> Value:
    require_square(x)
    return views.conform(widened(x), (*x.shape[:-1], x.shape[-2]))


def count_of(flags: Value) -> Size:
    """How many are not 0."""
    counts = astype(logic.not_equal(flags, 0), int64)
    return as_sizes(reduce_sum(counts, axes=range(flags.rank)) if flags.rank else counts, "failures")[0]


def raise_if_any(failures: Value, message: str) -> None:
    current_builder().require(equal(count_of(failures), 0), LinAlgError, message)


def with_batch(x: Value, batch: Sequence[Size], rank: int = 2) -> Value:
    """Repeated for a larger batch. Each item has this rank."""
    return views.broadcast_to(x, (*batch, *x.shape[x.rank - rank :]))
