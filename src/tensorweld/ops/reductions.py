"""Reductions. Each keeps its reduced axes, with size 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import AXES, NATURAL, Contract, Needs
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import Combiner, identity_of
from tensorweld.ir.kernel.scalar import Expr, apply
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import Index, TensorType
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select, shared_dtype
from tensorweld.ops.logic import equal, isnan
from tensorweld.ops.parts import each_part
from tensorweld.ops.sequences import products_before
from tensorweld.ops.views import broadcast_to, broadcast_together, flip, normalize_axes
from tensorweld.support.errors import ShapeError


def _build(op: Op, x: Value, *, axes: Sequence[int]) -> Value:
    return current_builder().emit(op, [x], axes=tuple(sorted(normalize_axes(axes, x.rank))))


def _combined(lowering: Lowering, node: Node, index: Index, combiner: Combiner, term: Callable[[Index], Expr]) -> Expr:
    axes = node.attributes["axes"]

    def along_axes(inner: Index) -> Expr:
        moving = dict(zip(axes, inner))
        return term(tuple(moving.get(axis, fixed) for axis, fixed in enumerate(index)))

    return lowering.reduce(combiner, [node.operands[0].shape[axis] for axis in axes], along_axes)


def _reduction(name: str, combiner: Combiner, accepts: Category = Category.ORDERED, **rest: Any) -> Op:
    def infer(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
        reduced = normalize_axes(axes, x.rank)
        shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
        return TensorType(shared_dtype(name, (x,)), shape)

    def reference(x: Array, *, axes: tuple[int, ...]) -> Any:
        initial = identity_of(combiner, x.dtype)
        return getattr(np, combiner).reduce(x, axes, x.dtype, keepdims=True, initial=initial)

    def lower(lowering: Lowering, node: Node, index: Index) -> Expr:
        return _combined(lowering, node, index, combiner, partial(lowering.read, node.operands[0]))

    return Op(
        name=name,
        kind=Kind.REDUCTION,
        contract=Contract(1, {"axes": AXES}),
        infer=infer,
        reference=reference,
        lower=lower,
        build=_build,
        promotes=slice(None),
        accepts=accepts,
        widens=True,
        cost=1,
        **rest,
    )


def _sizes_product(x: Array, *, axes: tuple[int, ...]) -> Any:
    return np.multiply.reduce(x, axes, keepdims=True, initial=1)


def _extreme_derivative(gradient: Value, extreme: Value, x: Value, *, axes: tuple[int, ...]) -> Value:
    """Ties share the gradient equally."""
    is_extreme = equal(x, extreme)
    return select(is_extreme, gradient / reduce_sum(astype(is_extreme, x.dtype), axes=axes), 0)


def _product_derivative(gradient: Value, _: Value, x: Value, *, axes: tuple[int, ...]) -> Value:
    """The product of the others, found without dividing, since an element may be zero."""
    if not axes:
        return gradient
    axis, *rest = axes
    partial = reduce_prod(x, axes=[axis])
    others = products_before(x, axis) * flip(products_before(flip(x, axis), axis), axis)
    return _product_derivative(gradient, partial, partial, axes=tuple(rest)) * others


reduce_sum: Op = _reduction(
    "reduce_sum",
    "add",
    Category.ANY,
    on_parts=each_part,
    derivative=lambda gradient, _, x, axes: broadcast_to(gradient, x.shape),
)
reduce_prod: Op = _reduction("reduce_prod", "multiply", on_sizes=_sizes_product, derivative=_product_derivative)
reduce_max = _reduction("reduce_max", "maximum", derivative=_extreme_derivative)
reduce_min = _reduction("reduce_min", "minimum", derivative=_extreme_derivative)
# Passes over NaN, and is cheaper for it.
reduce_fmax = _reduction("reduce_fmax", "fmax", Category.FLOAT, derivative=_extreme_derivative)


def _build_dot(op: Op, left: Value, right: Value, *, axes: Sequence[int]) -> Value:
    operands = broadcast_together(left, right)
    return current_builder().emit(op, operands, axes=tuple(sorted(normalize_axes(axes, operands[0].rank))))


def _lower_dot(lowering: Lowering, node: Node, index: Index) -> Expr:
    def term(place: Index) -> Expr:
        return apply("term_of_dot", *(lowering.read(operand, place) for operand in node.operands))

    return _combined(lowering, node, index, "add", term)


# The sum of products that a thin matmul or a depthwise convolution becomes. As in any matmul, a product need not be
# rounded before it is added. In `reduce_sum(a * b)` it must be, or `a*b - a*b` would not be 0.
reduce_dot = Op(
    name="reduce_dot",
    kind=Kind.REDUCTION,
    contract=None,
    infer=lambda left, right, axes: reduce_sum.infer(left, axes=axes),
    reference=lambda left, right, axes: np.sum(left * right, axes, left.dtype, keepdims=True),
    lower=_lower_dot,
    build=_build_dot,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
    cost=2,
)


def count_along(x: Value, axes: Sequence[int]) -> Value:
    return from_size(product(x.shape[axis] for axis in axes))


def mean(x: Value, axes: Sequence[int]) -> Value:
    """For floats of 32 bits or more, and complex numbers."""
    total = reduce_sum(x, axes=axes)
    return total / astype(count_along(x, axes), x.dtype)


def require_elements(x: Value, axes: Sequence[int], name: str) -> None:
    """For reductions to which NumPy gives no identity."""
    for axis in normalize_axes(axes, x.rank):
        message = (f"{name} needs at least one element along axis {axis}, got shape ", x.shape)
        current_builder().require(at_least(x.shape[axis], 1), ShapeError, *message)


def _position_of(name: str, extreme: Op) -> Op:
    """The first position of the extreme along a non-empty axis. As in NumPy, NaN is the extreme."""

    def decompose(x: Value, *, axis: int) -> Value:
        is_extreme = equal(x, extreme(x, axes=[axis]))
        if is_a(x.dtype, Category.FLOAT):
            is_extreme |= isnan(x)
        last = from_size(x.shape[axis] - 1)
        return reduce_min(select(is_extreme, positions(x.shape, axis), last), axes=[axis])

    def build(op: Op, x: Value, *, axis: int) -> Value:
        require_elements(x, [axis], name)
        return current_builder().emit(op, [x], axis=axis % x.rank)

    def needs(x: TensorType, *, axis: int) -> Needs:
        yield at_least(x.shape[axis], 1), "at least one element along its axis"

    def infer(x: TensorType, *, axis: int) -> TensorType:
        shared_dtype(name, (x,))
        return TensorType(int64, extreme.infer(x, axes=(axis,)).shape)

    return Op(
        name=name,
        kind=Kind.COMPOSITE,
        contract=Contract(1, {"axis": NATURAL}, needs),
        infer=infer,
        reference=lambda x, axis: getattr(np, name)(x, axis, keepdims=True),
        decompose=decompose,
        build=build,
        promotes=slice(None),
        accepts=Category.ORDERED,
        widens=True,
    )


argmax, argmin = _position_of("argmax", reduce_max), _position_of("argmin", reduce_min)
