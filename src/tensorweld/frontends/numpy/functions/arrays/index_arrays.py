"""Functions that give arrays of indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.indexing import within
from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_tracer
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, bool_, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.diagonals import is_in_triangle
from tensorweld.ops.arithmetic import fmod, truncating_divide
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import nonzero
from tensorweld.ops.views import conform
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError


def _by_significance(rank: int, order: str) -> range:
    """The axes, from the one that changes fastest."""
    if order not in ("C", "F"):
        raise ArgumentError(f"expected order to be 'C' or 'F', got {order!r}")
    return range(rank)[:: -1 if order == "C" else 1]


def _checked(index: Value, extent: Size) -> Value:
    fail_if((index < 0) | (index >= from_size(extent)), ArgumentError, "an index is out of bounds for this shape")
    return index


def _integers(index: Value) -> Value:
    if not is_a(index.dtype, Category.BITS):
        fail(DTypeError, f"expected integer indices, got {index.dtype}")
    return astype(index, int64)


@array_function(np.unravel_index)
def unravel_index(indices: Value, shape: Shape, order: str = "C") -> tuple[Value, ...]:
    require_shape(shape)
    axes, found = _by_significance(len(shape), order), [_checked(_integers(indices), symbolic.product(shape))]
    for axis in axes[:-1]:
        rest, extent = found.pop(), from_size(shape[axis])
        found += [fmod(rest, extent), truncating_divide(rest, extent)]
    return tuple(found[axes.index(axis)] for axis in range(len(shape)))


@array_function(np.ravel_multi_index)
def ravel_multi_index(multi_index: list[Value], dims: Shape, mode: Any = "raise", order: str = "C") -> Value:
    modes = [mode] * len(dims) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(dims):
        raise ShapeError(f"expected indices, and any modes, for each of {len(dims)} axes")
    require_shape(dims)
    offset = from_size(0)
    for axis in reversed(_by_significance(len(dims), order)):
        index = _checked(within(_integers(multi_index[axis]), dims[axis], modes[axis]), dims[axis])
        offset = offset * from_size(dims[axis]) + index
    return offset


@array_function(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    def line(axis: int, given: Any) -> Any:
        vector: Any = as_tracer(given)
        if vector.ndim != 1:
            raise ShapeError(f"ix_ needs vectors, got rank {vector.ndim}")
        vector = np.flatnonzero(vector) if vector.dtype == bool_ else vector
        vector = vector.astype(int64) if isinstance(given, list | tuple) and not given else vector
        return vector[(None,) * axis + (slice(None),) + (None,) * (len(args) - axis - 1)]

    return tuple(line(*each) for each in enumerate(args))


@array_function(np.diag_indices)
def diag_indices(n: Size, ndim: int = 2) -> tuple[Tracer, ...]:
    return (as_tracer(positions((symbolic.maximum(n, 0),), 0)),) * ndim


@array_function(np.diag_indices_from)
def diag_indices_from(arr: Value) -> Any:
    if arr.rank < 2:
        raise ShapeError(f"expected an array of rank 2 or more, got rank {arr.rank}")
    conform(arr, arr.shape[:1] * arr.rank, "expected equal sizes, got shape ", arr.shape)
    return diag_indices(arr.shape[0], arr.rank)


def _define_triangle(name: str, *, upper: bool) -> None:
    @array_function(getattr(np, name), name=name)
    def of_shape(n: Size, k: Size = 0, m: Size | None = None) -> tuple[Value, ...]:
        shape = tuple(symbolic.maximum(each, 0) for each in (n, n if m is None else m))
        return tuple(nonzero(is_in_triangle(shape, from_size(k), upper=upper)))

    @array_function(getattr(np, f"{name}_from"), name=f"{name}_from")
    def of_array(arr: Value, k: Size = 0) -> Any:
        if arr.rank != 2:
            raise ShapeError(f"expected a matrix, got rank {arr.rank}")
        return of_shape(arr.shape[0], k, arr.shape[1])


_define_triangle("tril_indices", upper=False)
_define_triangle("triu_indices", upper=True)
