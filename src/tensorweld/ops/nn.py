"""The building blocks of networks, as composites. Without a `reference`, the decomposition is the meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Category, bool_, float32, is_narrow
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.op import Kind, Op
from tensorweld.ir.types import TensorType
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select, shared_dtype
from tensorweld.ops.reductions import mean, reduce_fmax, reduce_sum
from tensorweld.ops.transcendental import exp, exp_nonpositive, log, normal_cdf, rsqrt
from tensorweld.ops.views import broadcast_to, move_axis, normalize_axes


def _composite(decompose: Callable[..., Value]) -> Op:
    """An op with its first operand's type, named after the function. Any other operand is a scalar."""
    name = decompose.__name__

    def infer(*operands: TensorType, **_: Any) -> TensorType:
        if any(operand.rank for operand in operands[1:]):
            raise ShapeError(f"{name} needs a scalar epsilon, got {operands[1]}")
        return TensorType(shared_dtype(name, operands), operands[0].shape)

    def build(op: Op, *operands: Value, **attributes: Sequence[int]) -> Value:
        normal = {
            key: tuple(sorted(normalize_axes(axes, operands[0].rank))) for key, axes in attributes.items()
        }
        return operands[0].builder.emit(op, operands, **normal)

    return Op(
        name=name,
        kind=Kind.COMPOSITE,
        infer=infer,
        decompose=decompose,
        build=build,
        promotes=slice(None),
        accepts=Category.FLOAT,
        widens=True,
    )


@_composite
def softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    # A NaN that the maximum passes over still reaches the whole row, through the sum.
    weights = exp_nonpositive(x - reduce_fmax(x, axes=axes))
    return weights * (1 / reduce_sum(weights, axes=axes))


@_composite
def log_softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    shifted = x - reduce_fmax(x, axes=axes)
    return shifted - log(reduce_sum(exp_nonpositive(shifted), axes=axes))


@_composite
def rms_norm(x: Value, epsilon: Value, *, axes: tuple[int, ...]) -> Value:
    return x * rsqrt(mean(x * x, axes) + epsilon)


@_composite
def layer_norm(x: Value, epsilon: Value, *, axes: tuple[int, ...]) -> Value:
    # Centring first keeps the variance accurate when the mean is large.
    return rms_norm(x - mean(x, axes), epsilon, axes=axes)


@_composite
def gelu(x: Value) -> Value:
    return x * normal_cdf(x)


@_composite
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@_composite
def silu(x: Value) -> Value:
    return x / (1 + exp(-x))


def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: Value | None = None,
    causal: bool = False,
) -> Value:
    """Scaled dot-product attention over the last two axes, with PyTorch's conventions.

    A bool mask says which keys take part, and a float mask is added to the scores. A causal query sees the
    keys up to its own position. A query that sees no key gives zeros.
    """
    if min(query.rank, key.rank, value.rank) < 2:
        raise ShapeError(f"attention needs ranks of 2 or more, got {query.type}, {key.type} and {value.type}")
    builder, stored = query.builder, query.dtype
    wide = float32 if is_narrow(stored) else stored
    scores = matmul(astype(query, wide), move_axis(astype(key, wide), -1, -2))
    scores *= (
        rsqrt(astype(from_size(builder, query.shape[-1]), wide)) if scale is None else astype(scale, wide)
    )
    if mask is not None:
        mask = broadcast_to(mask if mask.dtype == bool_ else astype(mask, wide), scores.shape)
        scores = select(mask, scores, -np.inf) if mask.dtype == bool_ else scores + mask
    if causal:
        rows, columns = (
            positions(builder, scores.shape, axis) for axis in (scores.rank - 2, scores.rank - 1)
        )
        scores = select(columns <= rows, scores, -np.inf)
    return astype(attend(scores, astype(value, wide), zero_if_masked=True), stored)
