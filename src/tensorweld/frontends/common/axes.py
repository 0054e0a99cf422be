"""Axes as the libraries that we translate treat them, where that differs from the IR."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops import views


def at_least_vector(x: Value) -> Value:
    return x if x.rank else views.flatten(x)


def lenient_axis(x: Value, axis: int) -> int:
    """PyTorch and Paddle let a scalar have the axes of a vector, 0 and -1."""
    return views.normalize_axis(axis, max(x.rank, 1))


def trailing_axes(x: Value, first: int) -> range:
    return range(views.normalize_axis(first, x.rank), x.rank)


def merged_last(x: Value, axes: tuple[int, ...]) -> Value:
    """These axes as one, after all the others."""
    others = tuple(each for each in range(x.rank) if each not in axes)
    shape = (*(x.shape[each] for each in others), product(x.shape[each] for each in axes))
    return views.reshape(views.transpose(x, order=others + axes), shape=shape)


def reduced_shape(x: Value, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)


def finished(result: Value, axes: Sequence[int], keepdims: bool | int) -> Value:
    """Drops the reduced axes, which the IR's reductions keep."""
    return result if keepdims or not axes else views.squeeze(result, axes)
