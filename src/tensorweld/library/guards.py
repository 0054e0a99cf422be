"""Questions and demands about sizes, some of which may be known only while the program runs."""

from __future__ import annotations

from typing import Any

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import Condition, at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes
from tensorweld.ops import logic
from tensorweld.ops.elementwise import astype
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.support.errors import ShapeError, TensorweldError


def decided(condition: Condition, *, likely: bool | None = None) -> bool | None:
    """The answer, under a guard. None if it depends on data, which no guard can see."""
    builder = current_builder()
    return builder.decide(condition, likely=likely) if builder.is_known_on_entry(condition.size) else None


def require_between(size: Size, low: Size, high: Size, error: type[TensorweldError], *message: Any) -> None:
    """Both ends are allowed."""
    builder = current_builder()
    builder.require(at_least(size, low), error, *message)
    builder.require(at_least(high, size), error, *message)


def divided_evenly(size: Size, parts: Size, *message: Any) -> Size:
    """`parts` is not 0."""
    current_builder().require(equal(size % parts, 0), ShapeError, *message)
    return size // parts


def largest_size(counts: Value, name: str) -> Size:
    """The largest element of an integer tensor."""
    return as_sizes(reduce_max(counts, axes=range(counts.rank)), name)[0]


def count_of(flags: Value) -> Size:
    """How many are not 0."""
    counts = astype(logic.not_equal(flags, 0), int64)
    return as_sizes(reduce_sum(counts, axes=range(flags.rank)) if flags.rank else counts, "count")[0]


def require_none(flags: Value, error: type[TensorweldError], message: str) -> None:
    current_builder().require(equal(count_of(flags), 0), error, message)
