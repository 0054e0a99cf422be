"""Evenly spaced numbers between bounds that are tensors."""

from __future__ import annotations

from tensorweld.ir.dtypes import Category, float64, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes, contents
from tensorweld.ops import arithmetic, logic
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import ShapeError


def arange(start: Value, limit: Value, delta: Value) -> Value:
    """For scalars of one dtype."""
    builder, dtype = current_builder(), start.dtype
    start, limit, delta = map(widened, (start, limit, delta))
    first, end, step = (None if (known := contents(x)) is None else known.item() for x in (start, limit, delta))
    if first is not None and end is not None and isinstance(step, int) and step != 0:
        length = symbolic.maximum(symbolic.ceil_div(end - first if step > 0 else first - end, abs(step)), 0)
        return astype(positions([length], 0, first, step), dtype)
    (length,) = as_sizes(_range_length(start, limit, delta), "length")
    builder.require(at_least(length, 0), ShapeError, "expected a finite range, with a delta that is not 0")
    return astype(start + astype(positions([length], 0), start.dtype) * delta, dtype)


def _range_length(start: Value, limit: Value, delta: Value) -> Value:
    """The number of elements, or -1 if there is no end to them."""
    if is_a(start.dtype, Category.INTEGER):
        length = -arithmetic.floor_divide(astype(start, int64) - astype(limit, int64), astype(delta, int64))
    else:
        length = arithmetic.ceil(astype(limit - start, float64) / astype(delta, float64))
    is_finite = logic.not_equal(delta, 0) & (length < 2**62)
    return astype(select(is_finite, arithmetic.maximum(length, 0), -1), int64)


def spaced_from_both_ends(first: Value, last: Value, count: Size) -> Value:
    """In float64. Each half counts from its own end, so that both ends are exact."""
    require_shape([count])
    first, last = astype(first, float64), astype(last, float64)
    index, intervals = positions([count], 0), from_size(symbolic.maximum(count - 1, 1))
    step = (last - first) / astype(intervals, float64)
    is_early = index < from_size(symbolic.maximum(count // 2, 1))
    return select(is_early, first + step * astype(index, float64), last - step * astype(intervals - index, float64))
