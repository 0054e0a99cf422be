"""Evenly spaced numbers."""

from __future__ import annotations

from tensorweld.frontends.paddle.arguments import Scalar
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import DType, float64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.transcendental import power


def _spaced(start: Scalar, stop: Scalar, count: Size, dtype: DType) -> Value:
    """In float64, between ends that are first cast to the dtype. Each half counts from its own end."""
    require_shape([count])
    first, last = (astype(each.to(dtype), float64) for each in (start, stop))
    index, intervals = positions([count], 0), from_size(symbolic.maximum(count - 1, 1))
    step = (last - first) / astype(intervals, float64)
    is_early = index < from_size(symbolic.maximum(count // 2, 1))
    return select(is_early, first + step * astype(index, float64), last - step * astype(intervals - index, float64))


@operator("linspace")
def linspace(start: Scalar, stop: Scalar, num: Size, *, dtype: DType) -> Value:
    return astype(_spaced(start, stop, num, dtype), dtype)


@operator("logspace")
def logspace(start: Scalar, stop: Scalar, num: Size, base: Scalar, *, dtype: DType) -> Value:
    return astype(power(astype(base.to(dtype), float64), _spaced(start, stop, num, dtype)), dtype)
