"""Functions that give another view of an array: reshaping, transposing, splitting and broadcasting."""

from __future__ import annotations

from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, as_int, as_shape, as_tracer, is_sequence
from tensorweld.frontends.numpy.strides import can_be_viewed, is_contiguous, rearranged
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import diagonals
from tensorweld.library.guards import require_between
from tensorweld.library.signals import sliding_windows
from tensorweld.ops import views
from tensorweld.ops.creation import full, require_shape
from tensorweld.ops.views import normalize_axes, normalize_axis
from tensorweld.support.errors import ArgumentError, ShapeError, UnsupportedError

# fmt: off
__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "diagonal", "expand_dims", "flip",
    "matrix_transpose", "moveaxis", "permute_dims", "ravel", "reshape", "split", "squeeze", "swapaxes",
    "unsqueeze", "unstack",
]
# fmt: on


# Reshaping


def is_column_major(order: str | None, x: Tracer) -> bool:
    """Whether `order=` asks for that. "A" and "K" follow the array's own layout, which must then be known."""
    if order not in (None, "C", "F", "A", "K"):
        raise ArgumentError(f"expected order to be 'C', 'F', 'A' or 'K', got {order!r}")
    if order in (None, "C") or x.ndim < 2 or (order != "F" and is_contiguous(x)):
        return order == "F"
    if order != "F" and not is_contiguous(x.T):
        raise UnsupportedError(f"order={order!r} needs an array that is known to be contiguous; give 'C' or 'F'")
    return order == "F" or not is_contiguous(x, x.origin.decide)


@array_function(np.reshape)
def reshape(x: Tracer, /, shape: Shape, order: str | None = "C", *, copy: bool | None = None) -> Any:
    """The same elements in another shape, of which one size may be -1."""
    if is_column_major(order, x):
        return reshape(x.T, shape[::-1], copy=copy).T
    result = views.reshape_to(x.value, shape)
    if copy or x.is_scalar:
        return Tracer(x.origin, result, is_scalar=x.is_scalar and not shape, is_row_major=True)
    move = partial(views.reshape, shape=result.shape)
    return rearranged(x, move, lambda array, holds: can_be_viewed(array, result.shape, holds))


@array_function(np.ndarray.reshape, name="reshape")
def _reshape_method(x: Any, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    return reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@array_function(np.ravel)
def ravel(x: Tracer, /, order: str | None = "C") -> Tracer:
    """The elements as a vector."""
    return rearranged(x.T if is_column_major(order, x) else x, views.flatten, is_contiguous, is_row_major=True)


@array_function()
def flat(x: Tracer, /) -> Tracer:
    """`x.flat`, which reaches the elements of any array."""
    return x.viewed(views.flatten)


@array_function(np.ndarray.flatten)
def flatten(x: Tracer, /, order: str | None = "C") -> Tracer:
    return Tracer(x.origin, views.flatten((x.T if is_column_major(order, x) else x).value), is_row_major=True)


@array_function(np.expand_dims)
def expand_dims(x: Tracer, /, axis: Axes = (0,)) -> Tracer:
    """Adds axes of size 1, at these positions in the result."""
    return x.viewed(lambda value: views.expand_dims(value, axis), is_row_major=x.is_row_major)


unsqueeze = expand_dims


@array_function(np.squeeze)
def squeeze(x: Tracer, /, axis: Axes | None = None) -> Tracer:
    """Drops axes of size 1. Without `axis`, which sizes are 1 becomes a guard."""
    if axis is None:
        axis = tuple(each for each, size in enumerate(x.value.shape) if x.origin.decide(equal(size, 1)))
    if x.ndim == 0 and axis in ((0,), (-1,)):
        return x
    return x.viewed(partial(views.squeeze, axes=axis), is_row_major=x.is_row_major)


# For each rank that is too low, where the new axes go.
_PADDING: dict[int, list[Axes]] = {1: [(0,)], 2: [(0, 1), (0,)], 3: [(0, 1, 2), (0, 2), (2,)]}


def with_rank_at_least(rank: int, x: Any) -> Any:
    array = as_tracer(x)
    return array if array.ndim >= rank else expand_dims(array, _PADDING[rank][array.ndim])


def _define_at_least(rank: int) -> None:
    @array_function(getattr(np, f"atleast_{rank}d"), name=f"atleast_{rank}d")
    def implementation(*arrays: Any) -> Any:
        results = tuple(with_rank_at_least(rank, array) for array in arrays)
        return results[0] if len(results) == 1 else results


for _rank in _PADDING:
    _define_at_least(_rank)


# Transposing and flipping


@array_function(np.transpose)
def permute_dims(x: Tracer, /, axes: Axes | None = None) -> Tracer:
    """The axes in another order, by default reversed."""
    order = tuple(reversed(range(x.ndim))) if axes is None else normalize_axes(axes, x.ndim)
    return x.viewed(partial(views.transpose, order=order))


@array_function(np.ndarray.transpose, name="transpose")
def _transpose_method(x: Any, *axes: Any) -> Any:
    return permute_dims(x, axes[0] if len(axes) == 1 else axes or None)


@array_function(np.swapaxes)
def swapaxes(x: Tracer, /, axis1: int, axis2: int) -> Any:
    """Exchanges two axes."""
    first, second = normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    return permute_dims(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@array_function(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    """Exchanges the last two axes."""
    return swapaxes(x, -2, -1)


@array_function(np.moveaxis)
def moveaxis(x: Tracer, /, source: Axes, destination: Axes) -> Any:
    """Moves axes to new positions, and keeps the others in order."""
    if len(source) != len(destination):
        raise ShapeError(f"moveaxis needs as many destinations as sources, got {destination} for {source}")
    moved = dict(zip(normalize_axes(destination, x.ndim), normalize_axes(source, x.ndim)))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return permute_dims(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


@array_function(np.rollaxis)
def rollaxis(a: Tracer, axis: int, start: int = 0) -> Any:
    if not -a.ndim <= start <= a.ndim:
        raise ShapeError(f"start {start} is out of range for rank {a.ndim}")
    axis, before = normalize_axis(axis, a.ndim), start + a.ndim if start < 0 else start
    return moveaxis(a, axis, before - (axis < before))


@array_function(np.rot90)
def rot90(m: Tracer, k: int = 1, axes: Axes = (0, 1)) -> Any:
    if len(axes) != 2:
        raise ShapeError(f"rot90 needs two axes, got {axes}")
    first, second = normalize_axes(axes, m.ndim)
    turned = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


@array_function(np.flip)
def flip(x: Tracer, /, axis: Axes | None = None) -> Tracer:
    """Reverses the order along these axes, or all of them."""
    axes = range(x.ndim) if axis is None else normalize_axes(axis, x.ndim)
    return x.viewed(lambda value: reduce(views.flip, axes, value))


array_function(np.flipud, name="flipud")(lambda x: flip(x, 0))
array_function(np.fliplr, name="fliplr")(lambda x: flip(x, 1))


@array_function(np.diagonal)
def diagonal(x: Tracer, /, offset: Size = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    """A diagonal of the matrices over two axes, as a new last axis."""
    return x.viewed(partial(diagonals.diagonal, offset=offset, axes=(axis1, axis2)), is_writable=False)


@array_function(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Tracer, window_shape: Shape, axis: Axes | None = None, *, writeable: bool = False) -> Tracer:
    axes = range(x.ndim) if axis is None else [normalize_axis(each, x.ndim) for each in axis]
    if len(axes) != len(window_shape):
        raise ShapeError(f"expected a window size for each of {len(axes)} axes, got {len(window_shape)}")
    if writeable:
        raise UnsupportedError("windows that overlap cannot be written to; write to the array itself")

    def windows(value: Value) -> Value:
        for each, size in zip(axes, window_shape):
            message = ("expected a window of at most ", value.shape[each], f" elements along axis {each}, got ", size)
            require_between(size, 0, value.shape[each], ShapeError, *message)
            value = sliding_windows(value, each, size)
        return value

    return x.viewed(windows, is_writable=False)


# Broadcasting


@array_function(np.broadcast_to)
def broadcast_to(x: Tracer, /, shape: Shape) -> Tracer:
    """A read-only view with this shape."""
    require_shape(shape)
    return x.viewed(partial(views.broadcast_to, shape=shape), is_writable=False)


@array_function(np.broadcast_arrays)
def broadcast_arrays(*arrays: Tracer) -> tuple[Any, ...]:
    """Read-only views, all with the shape that the arrays broadcast to."""
    shape = views.broadcast_shapes(*(array.value for array in arrays)) if arrays else ()
    return tuple(broadcast_to(array, shape) for array in arrays)


@array_function(np.broadcast_shapes)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that these broadcast to."""
    return views.broadcast_shapes(*(full(shape, False, bool_) for shape in ((), *shapes)))


# Splitting


def _pieces(x: Tracer, sections: Any, axis: int, *, is_even: bool) -> list[Tracer]:
    axis = normalize_axis(axis, x.ndim)
    length = x.value.shape[axis]
    if is_sequence(sections):
        bounds = pairwise([None, *as_shape(sections), None])
        return [x.viewed(partial(views.slice_axis, axis=axis, start=start, stop=stop)) for start, stop in bounds]
    if (count := as_int(sections)) < 1:
        raise ArgumentError(f"expected at least one section, got {count}")
    size, spare = symbolic.divide(length, count)
    if is_even:
        message = ("cannot split an axis of size ", length, f" into {count} equal sections")
        x.origin.builder.require(equal(spare, 0), ShapeError, *message)
        spare = 0
    starts = [size * section + symbolic.minimum(spare, section) for section in range(count + 1)]
    return [
        x.viewed(partial(views.narrow, axis=axis, start=start, size=stop - start)) for start, stop in pairwise(starts)
    ]


@array_function(np.split)
def split(x: Tracer, /, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    """Cuts an axis into equal sections, or at the listed positions."""
    return _pieces(x, indices_or_sections, axis, is_even=True)


@array_function(np.array_split)
def array_split(x: Tracer, /, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    return _pieces(x, indices_or_sections, axis, is_even=False)


@array_function(np.hsplit)
def hsplit(x: Tracer, /, indices_or_sections: Any) -> Any:
    return split(x, indices_or_sections, 1 if x.ndim > 1 else 0)


@array_function(np.vsplit)
def vsplit(x: Tracer, /, indices_or_sections: Any) -> Any:
    return split(x, indices_or_sections, normalize_axis(1, x.ndim) - 1)


@array_function(np.dsplit)
def dsplit(x: Tracer, /, indices_or_sections: Any) -> Any:
    return split(x, indices_or_sections, 2)


@array_function(np.unstack)
def unstack(x: Tracer, /, *, axis: int = 0) -> tuple[Any, ...]:
    """The slices along an axis, whose size becomes a guard."""
    return tuple(moveaxis(x, axis, 0))


# Questions about the type

array_function(np.shape, name="shape")(lambda x: as_tracer(x).shape)
array_function(np.iterable, name="iterable")(lambda y: isinstance(y, list | tuple) or as_tracer(y).ndim > 0)
array_function(np.ndim, name="ndim")(lambda x: as_tracer(x).ndim)


@array_function(np.size)
def size(x: Value, /, axis: Axes | None = None) -> Size:
    axes = range(x.rank) if axis is None else normalize_axes(axis, x.rank)
    return symbolic.product(x.shape[each] for each in axes)
