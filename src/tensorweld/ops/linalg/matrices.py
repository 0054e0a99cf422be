"""What the ops on batches of matrices share: their type rules, and the pieces of their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, DType, is_a, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import full, positions
from tensorweld.ops.elementwise import astype, conjugate, select
from tensorweld.ops.indexing import coordinates, gather
from tensorweld.support.errors import DTypeError, ShapeError

Gradients = tuple[Value | None, ...]


def results_of(op: Op, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
    return current_builder().emit_node(op, operands, attributes)


# Type rules


def require_matrices(name: str, a: TensorType, *, is_square: bool = False) -> None:
    if not is_a(a.dtype, Category.INEXACT) or is_narrow(a.dtype):
        raise DTypeError(f"{name} needs float32, float64 or complex numbers, got {a}")
    if a.rank < 2 or (is_square and a.shape[-1] != a.shape[-2]):
        raise ShapeError(f"{name} needs {'square ' * is_square}matrices, got {a}")


def require_type(name: str, given: TensorType, wanted: TensorType) -> None:
    if given != wanted:
        raise ShapeError(f"{name} needs an operand of type {wanted}, got {given}")


def require_right_side(name: str, a: TensorType, b: TensorType) -> None:
    require_type(name, b, TensorType(a.dtype, (*a.shape[:-1], *b.shape[-1:])))


def for_each_matrix(a: TensorType | Value, *sizes: Size, dtype: DType | None = None) -> TensorType:
    """An array of these sizes for each matrix of the batch."""
    return TensorType(a.dtype if dtype is None else dtype, (*a.shape[:-2], *sizes))


def matrix_count(a: Value) -> Size:
    return symbolic.product(a.shape[:-2])


def shorter_side(a: TensorType | Value) -> Size:
    return symbolic.minimum(*a.shape[-2:])


# References


def matrix_by_matrix(
    function: Callable[..., Sequence[Any]], shapes: Sequence[Any], *arrays: Array
) -> tuple[Array, ...]:
    """The results of one of NumPy's functions, and whether it failed. Those of a matrix on which it did are NaN."""
    batch = arrays[0].shape[:-2]
    results = [np.full((*batch, *shape), np.nan, np.complex128) for shape in shapes]
    failures = np.zeros(batch, np.int64)
    for index in np.ndindex(batch):
        try:
            for result, found in zip(results, function(*(each[index] for each in arrays))):
                result[index] = found
        except np.linalg.LinAlgError:
            failures[index] = 1
    return (*(each if each.imag.any() else each.real for each in results), failures)


# Formulas


def is_complex(x: Value) -> bool:
    return is_a(x.dtype, Category.COMPLEX)


def real_part(x: Value) -> Value:
    """In the same dtype."""
    return astype(arithmetic.real(x), x.dtype) if is_complex(x) else x


def transposed(a: Value) -> Value:
    return views.move_axis(a, -1, -2)


def adjoint(a: Value) -> Value:
    return transposed(conjugate(a))


def chain(*factors: Value) -> Value:
    return reduce(matmul, factors)


def as_row(x: Value) -> Value:
    return views.expand_dims(x, [-2])


def as_column(x: Value) -> Value:
    return views.expand_dims(x, [-1])


def as_scale(x: Value) -> Value:
    """A number for each matrix, so that it broadcasts with them."""
    return views.expand_dims(x, [-2, -1])


def rows_of(a: Value, start: Size, stop: Size) -> Value:
    return views.narrow(a, a.rank - 2, start, stop - start)


def columns_of(a: Value, start: Size, stop: Size) -> Value:
    return views.narrow(a, a.rank - 1, start, stop - start)


def _height(shape: Sequence[Size]) -> Value:
    """How far above the diagonal each place is."""
    return positions(shape[-2:], 1) - positions(shape[-2:], 0)


def on_diagonal(shape: Sequence[Size]) -> Value:
    return logic.equal(_height(shape), 0)


def lower_triangle(a: Value, *, strictly: bool = False) -> Value:
    return select(_height(a.shape) <= -strictly, a, 0)


def upper_triangle(a: Value, *, strictly: bool = False) -> Value:
    return select(_height(a.shape) >= int(strictly), a, 0)


def identity_like(a: Value) -> Value:
    return views.broadcast_to(astype(on_diagonal(a.shape), a.dtype), a.shape)


def diagonal_of(a: Value) -> Value:
    steps = positions([shorter_side(a)], 0)
    return gather(a, *coordinates(a, {a.rank - 2: steps, a.rank - 1: steps}, a.rank - 2))


def from_diagonal(x: Value) -> Value:
    return select(on_diagonal(x.shape[-1:] * 2), as_row(x), 0)


def hermitian_from(a: Value, *, lower: bool) -> Value:
    """The whole matrix that one triangle stands for."""
    half = (lower_triangle if lower else upper_triangle)(a, strictly=True)
    return select(on_diagonal(a.shape), real_part(a), half + adjoint(half))


def folded_onto_triangle(gradient: Value, *, lower: bool) -> Value:
    """The pullback of `hermitian_from`."""
    half = (lower_triangle if lower else upper_triangle)(gradient + adjoint(gradient), strictly=True)
    return select(on_diagonal(gradient.shape), real_part(gradient), half)


def or_zeros(gradient: Value | None, like: Value) -> Value:
    return full(like.shape, 0, like.dtype) if gradient is None else gradient
