"""The greater or lesser of numbers."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.arithmetic import (
    maximum,
    minimum,
)
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import isnan


def passing_over_nan(extreme: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: select(isnan(y), x, select(isnan(x), y, extreme(x, y)))


def clip(x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    """None sets no bound. Where the bounds cross, `high` wins."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)
