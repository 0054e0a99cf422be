"""Matrix products, and the softmax-weighted product at the heart of attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld import ops  # A derivative uses ops that are defined on top of these.
from tensorweld.ir.dtypes import Array, Category, DType, int8, int16, int32, is_a, uint8
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import FLAG, Contract
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.scalar import Expr
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes import conditions
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import Index, TensorType
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.elementwise import cast, conjugate, select, shared_dtype
from tensorweld.ops.logic import equal
from tensorweld.ops.parts import Parts
from tensorweld.ops.reductions import reduce_dot, reduce_fmax, reduce_sum
from tensorweld.ops.views import (
    broadcast,
    broadcast_shapes,
    broadcast_to,
    conform,
    expand_dims,
    move_axis,
    narrow,
    squeeze,
)
from tensorweld.support.errors import ShapeError


def _infer(name: str, left: TensorType, right: TensorType) -> TensorType:
    if not (left.rank == right.rank >= 2 and left.shape[:-2] + left.shape[-1:] == right.shape[:-1]):
        raise ShapeError(f"{name} needs equal batch and inner sizes, got {left} and {right}")
    return TensorType(shared_dtype(name, (left, right)), left.shape[:-1] + right.shape[-1:])


def _build(op: Op, left: Value, right: Value, **attributes: Any) -> Value:
    """NumPy's rules: a vector is a single row or column, and batch axes broadcast."""
    if left.rank == 0 or right.rank == 0:
        raise ShapeError(f"{op} needs operands of rank 1 or more, got {left.type} and {right.type}")
    inner = right.shape[-min(right.rank, 2)]
    message = (f"{op} needs equal inner sizes, got ", left.shape[-1], " and ", inner)
    message += (" (shapes ", left.shape, " and ", right.shape, ")")  # type: ignore[assignment]
    left = conform(left, (*left.shape[:-1], inner), *message)
    added = [axis for axis, operand in ((-2, left), (-1, right)) if operand.rank == 1]
    left = expand_dims(left, [0]) if left.rank == 1 else left
    right = expand_dims(right, [1]) if right.rank == 1 else right
    batch = broadcast_shapes(left, right, leading=slice(-2))
    operands = [broadcast_to(operand, batch + operand.shape[-2:]) for operand in (left, right)]
    result = current_builder().emit(op, operands, **attributes)
    return squeeze(result, added) if added else result


def _lower_matmul(lowering: Lowering, node: Node, index: Index) -> Expr:
    left, right = node.operands
    return lowering.contract(
        left.shape[-1],
        lambda depth: lowering.read(left, (*index[:-1], depth)),
        lambda depth: lowering.read(right, (*index[:-2], depth, index[-1])),
    )


def _behind_views(value: Value) -> Value:
    while value.node and value.node.op.kind in (Kind.BROADCAST, Kind.INJECTIVE) and len(value.node.operands) == 1:
        value = value.node.operands[0]
    return value


def _source_dtype(value: Value) -> DType:
    node = _behind_views(value).node
    return node.operands[0].dtype if node and node.op is cast else value.dtype


def has_tiles(left: Value, right: Value) -> bool:
    """Whether a back end has register tiles for this product: of floats, or of small integers by bytes."""
    is_small = _source_dtype(left) in (int8, uint8, int16) and _source_dtype(right) in (int8, uint8)
    return is_a(left.dtype, Category.FLOAT) or (left.dtype == int32 and is_small)


def has_computed_weights(right: Value) -> bool:
    """As dequantised ones are. For a single row, they would be stored only to be read once."""
    source = _behind_views(right)
    is_computed = source.op is not None and source.op.kind is Kind.ELEMENTWISE and source.op is not cast
    return is_computed and isinstance(source.type.element_count, int)


def _unpacks_for_one_row(left: Value, right: Value) -> bool:
    """A served model has a branch for each case by now (`passes/products.py`)."""
    hints, is_one = current_builder().graph.hints, conditions.equal(product(left.shape[:-1]), 1)
    return has_computed_weights(right) and (is_one.truth() is True if hints.is_served else hints.assume(is_one))


def _as_reduction(left: Value, right: Value) -> Value | None:
    """Register tiles pay only with more than one column and more than one term."""
    shape = left.shape[:-1] + right.shape[-1:]
    if _unpacks_for_one_row(left, right):
        for axis in range(left.rank - 1):
            left, right = narrow(left, axis, 0, 1), narrow(right, axis, 0, 1) if axis < left.rank - 2 else right
    elif has_tiles(left, right) and right.shape[-1] != 1 and left.shape[-1] != 1:
        return None
    total = squeeze(reduce_dot(expand_dims(left, [-1]), expand_dims(right, [-3]), axes=[-2]), [-2])
    return total if total.shape == shape else broadcast(total, shape=shape)


def _matmul_parts(op: Op, left: Parts, right: Parts) -> Parts:
    # A real operand that was promoted has no imaginary part to multiply by.
    if uniform_value(left.imag) == 0:
        return Parts(op(left.real, right.real), op(left.real, right.imag))
    if uniform_value(right.imag) == 0:
        return Parts(op(left.real, right.real), op(left.imag, right.real))
    return Parts(
        op(left.real, right.real) - op(left.imag, right.imag),
        op(left.real, right.imag) + op(left.imag, right.real),
    )


def _adjoint(x: Value) -> Value:
    return move_axis(conjugate(x), -1, -2)


def _matmul_derivative(gradient: Value, _: Value, left: Value, right: Value) -> tuple[Value, Value]:
    return matmul(gradient, _adjoint(right)), matmul(_adjoint(left), gradient)


matmul: Op = Op(
    name="matmul",
    kind=Kind.CONTRACTION,
    contract=Contract(2),
    infer=lambda left, right: _infer("matmul", left, right),
    reference=np.matmul,
    lower=_lower_matmul,
    decompose=_as_reduction,
    on_parts=_matmul_parts,
    derivative=_matmul_derivative,
    build=_build,
    promotes=slice(None),
    widens=True,
)


def _reference_attend(scores: Array, values: Array, *, zero_if_masked: bool) -> Array:
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - peak)
    result = weights / weights.sum(-1, keepdims=True) @ values
    return np.where(zero_if_masked & (peak == -np.inf), 0, result)


def _lower_attend(lowering: Lowering, node: Node, index: Index) -> Expr:
    scores, values = node.operands
    return lowering.attend(
        index,
        scores.shape[-1],
        lambda key: lowering.read(scores, (*index[:-1], key)),
        lambda key: lowering.read(values, (*index[:-2], key, index[-1])),
        node.attributes["zero_if_masked"],
    )


def _attend_derivative(
    gradient: Value, y: Value, scores: Value, values: Value, *, zero_if_masked: bool
) -> tuple[Value, Value]:
    """The weights are computed again from the scores."""
    axes = [scores.rank - 1]
    is_masked = equal(reduce_fmax(scores, axes=axes), -np.inf)
    # The inner `select` keeps NaN out of this function's own derivative.
    weights = ops.nn.softmax(select(is_masked, 0, scores) if zero_if_masked else scores, axes=axes)
    weights = select(is_masked, 0, weights) if zero_if_masked else weights
    along_weights, along_values = _matmul_derivative(gradient, y, weights, values)
    return weights * (along_weights - reduce_sum(gradient * y, axes=axes)), along_values


# `softmax(scores) @ values`. Fusion pulls whatever makes the scores (the product of queries and keys, scales,
# masks and biases, in any order) into its kernel, so they are never stored.
attend = Op(
    name="attend",
    kind=Kind.CONTRACTION,
    contract=Contract(2, {"zero_if_masked": FLAG}),
    infer=lambda scores, values, zero_if_masked: _infer("attend", scores, values),
    reference=_reference_attend,
    lower=_lower_attend,
    derivative=_attend_derivative,
    build=_build,
    promotes=slice(None),
    accepts=Category.FLOAT,
    widens=True,
)
