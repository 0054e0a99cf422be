"""Kronecker and cross products."""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops import views
from tensorweld.ops.elementwise import astype, widened


def kronecker(a: Value, b: Value) -> Value:
    rank = max(a.rank, b.rank)
    a, b = (views.expand_dims(each, range(rank - each.rank)) for each in (a, b))
    outer, inner = (views.expand_dims(each, range(first, 2 * rank, 2)) for each, first in ((a, 1), (b, 0)))
    return views.reshape(outer * inner, shape=tuple(map(product, zip(a.shape, b.shape))))


def cross(a: Value, b: Value, axis: int) -> Value:
    def components(x: Value) -> list[Value]:
        message = (f"expected vectors of 3 elements along axis {axis}, got shape ", x.shape)
        along = views.normalize_axis(axis, x.rank)
        vectors = widened(views.conform(x, with_entry(x.shape, along, 3), *message))
        return [views.narrow(vectors, along, each, 1) for each in range(3)]

    left, right = components(a), components(b)
    areas = (left[first] * right[second] - left[second] * right[first] for first, second in ((1, 2), (2, 0), (0, 1)))
    return astype(views.concat(*areas, axis=axis), a.dtype)
