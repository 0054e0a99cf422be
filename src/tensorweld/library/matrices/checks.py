"""What linear algebra demands of its operands, and how its failures become errors."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import require_none
from tensorweld.ops import views
from tensorweld.ops.elementwise import widened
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


def raise_if_any(failures: Value, message: str) -> None:
    require_none(failures, LinAlgError, message)


def with_batch(x: Value, batch: Sequence[Size], rank: int = 2) -> Value:
    """Repeated for a larger batch. Each item has this rank."""
    return views.broadcast_to(x, (*batch, *x.shape[x.rank - rank :]))
