"""Matrix and vector products, and norms."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.common.axes import finished
from tensorweld.frontends.numpy.functions.arrays.shaping import diagonal
from tensorweld.frontends.numpy.functions.elementwise.ufuncs import define_ufunc
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.statistics import reductions
from tensorweld.frontends.numpy.lifting import Axes, as_axes, as_int, as_tracer, is_sequence
from tensorweld.frontends.numpy.promotion import apply, convert, in_common_dtype, loop_dtypes
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.ir.dtypes import DType, float64, part_dtype
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import conditions
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.library.guards import decided
from tensorweld.library.linalg import cross, kronecker
from tensorweld.library.padding import pad_axis
from tensorweld.library.promotion import Operand
from tensorweld.library.statistics import norm_along
from tensorweld.ops import arithmetic, contractions, views
from tensorweld.ops.elementwise import astype, conjugate, widened
from tensorweld.ops.indexing import element_at
from tensorweld.support.errors import ArgumentError, ShapeError

__all__ = ["dot", "inner", "matmul", "outer", "tensordot", "trace", "vecdot", "vector_norm"]

matmul = define_ufunc(np.matmul, lambda a, b: apply(contractions.matmul, a.value, b.value))
OVERRIDES[np.linalg.matmul] = matmul


def _contract(a: Value, b: Value, left: Axes, right: Axes) -> Value:
    """Sums over pairs of axes, as one matrix product."""
    a, b = in_common_dtype(a, b)
    left, right = views.normalize_axes(left, a.rank), views.normalize_axes(right, b.rank)
    rows = tuple(axis for axis in range(a.rank) if axis not in left)
    columns = tuple(axis for axis in range(b.rank) if axis not in right)
    message = (f"cannot sum axes {left} of shape ", a.shape, f" with axes {right} of shape ", b.shape)
    a, b = views.transpose(a, order=rows + left), views.transpose(b, order=right + columns)
    outer, inner, rest = a.shape[: len(rows)], a.shape[len(rows) :], b.shape[len(right) :]
    b = views.conform(b, inner + rest, *message)
    a = views.reshape(a, shape=(product(outer), product(inner)))
    b = views.reshape(b, shape=(product(inner), product(rest)))
    return views.reshape(contractions.matmul(a, b), shape=outer + rest)


@array_function(np.tensordot, np.linalg.tensordot)
def tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    """Sums over the last `axes` axes of `a` and the first of `b`, or over two listed sets of axes."""
    if is_sequence(axes):
        left, right = map(as_axes, axes)
        return _contract(a, b, left, right)
    count = as_int(axes)
    return _contract(a, b, tuple(range(-count, 0)), tuple(range(count)))


@array_function(np.dot)
def dot(a: Value, b: Value) -> Value:
    """Sums over the last axis of `a` and the second to last, or only, axis of `b`."""
    if a.rank == 0 or b.rank == 0:
        return apply(arithmetic.multiply, a, b)
    if b.rank <= 2:
        return contractions.matmul(*in_common_dtype(a, b))
    return _contract(a, b, (-1,), (-2,))


@array_function(np.inner)
def inner(a: Value, b: Value, /) -> Value:
    """Sums over the last axis of both."""
    return _contract(a, b, (-1,), (-1,)) if a.rank and b.rank else apply(arithmetic.multiply, a, b)


@array_function(np.vdot)
def vdot(a: Value, b: Value, /) -> Value:
    return _contract(conjugate(views.flatten(a)), views.flatten(b), (0,), (0,))


@array_function(np.vecdot, np.linalg.vecdot)
def vecdot(a: Value, b: Value, /, *, axis: int = -1) -> Value:
    """The dot products of vectors along an axis, with `a` conjugated."""
    dtype = loop_dtypes(np.vecdot, [Operand(a), Operand(b)])[0]
    rows = views.expand_dims(views.move_axis(conjugate(astype(a, dtype)), axis, -1), [-2])
    columns = views.expand_dims(views.move_axis(astype(b, dtype), axis, -1), [-1])
    return views.squeeze(contractions.matmul(rows, columns), [-2, -1])


def _matrix_times_vector(matrices: Value, vectors: Value) -> Value:
    if matrices.rank < 2 or vectors.rank < 1:
        raise ShapeError(f"expected matrices and vectors, got ranks {matrices.rank} and {vectors.rank}")
    return views.squeeze(apply(contractions.matmul, matrices, views.expand_dims(vectors, [-1])), [-1])


if hasattr(np, "matvec"):  # From NumPy 2.2 on.
    define_ufunc(np.matvec, lambda a, b: _matrix_times_vector(a.value, b.value))
    define_ufunc(np.vecmat, lambda a, b: _matrix_times_vector(views.move_axis(b.value, -1, -2), conjugate(a.value)))


@array_function(np.outer)
def outer(a: Value, b: Value) -> Value:
    """The product of each element of `a` with each of `b`, as a matrix."""
    return apply(arithmetic.multiply, views.expand_dims(views.flatten(a), [1]), views.flatten(b))


@array_function(np.cross, name="cross")
def cross_product(
    a: Value, b: Value, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    """Vectors of two elements lie in a plane. Whether they have two becomes a guard."""
    if axis is not None:
        axisa = axisb = axisc = axis
    vectors = in_common_dtype(views.move_axis(a, axisa, -1), views.move_axis(b, axisb, -1))
    are_planar = [bool(decided(conditions.equal(each.shape[-1], 2), likely=False)) for each in vectors]
    left, right = (pad_axis(each, each.rank - 1, 0, int(is_planar)) for each, is_planar in zip(vectors, are_planar))
    result = cross(left, right, -1)
    return element_at(result, result.rank - 1, 2) if all(are_planar) else views.move_axis(result, -1, axisc)


@array_function(np.kron)
def kron(a: Value, b: Value) -> Value:
    return kronecker(*in_common_dtype(a, b))


@array_function(np.trace)
def trace(x: Any, /, offset: Size = 0, axis1: int = 0, axis2: int = 1, dtype: DType | None = None) -> Any:
    """The sum of a diagonal."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


# Norms


def _inexact(x: Value) -> Value:
    return x if issubclass(x.dtype.type, np.inexact) else astype(x, float64)


def _power(x: Value, exponent: Any) -> Value:
    return reductions.flat_at_zero(x, lambda base: (as_tracer(base) ** exponent).value)


@array_function(np.linalg.vector_norm)
def vector_norm(x: Value, /, *, axis: Axes | None = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """The `ord`-norm of the vectors over these axes, or all of them."""
    x = _inexact(x)
    axes = reductions.reduced_axes(x, axis)
    result = finished(norm_along(widened(x), axes, ord, _power), axes, keepdims)
    return convert(result, part_dtype(x.dtype))


@array_function(np.linalg.norm)
def norm(x: Value, /, ord: Any = None, axis: Axes | None = None, keepdims: bool = False) -> Any:
    axes = reductions.reduced_axes(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ShapeError(f"norm is taken over one or two axes, got {len(axes)}")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) == 1 or ord not in (1, -1, 2, -2, np.inf, -np.inf, "nuc"):
        raise ArgumentError(f"there is no norm with ord={ord!r} over {len(axes)} axes")
    if ord in (2, -2, "nuc"):
        order = (*(axis for axis in range(x.rank) if axis not in axes), *axes)
        values = OVERRIDES[np.linalg.svdvals](views.transpose(x, order=order))
        total = vector_norm(values, axis=-1, ord={2: np.inf, -2: -np.inf, "nuc": 1}[ord]).value
        return views.expand_dims(total, sorted(axes)) if keepdims else total
    sums = vector_norm(x, axis=axes[ord not in (1, -1)], keepdims=True, ord=1)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=np.inf if ord > 0 else -np.inf)
