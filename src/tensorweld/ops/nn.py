"""The building blocks of networks, as composites. Without a `reference`, the decomposition is the meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Category, bool_, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import AXES, Contract, Needs
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes import conditions, symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select, shared_dtype, widened
from tensorweld.ops.indexing import check_index, element_position, take
from tensorweld.ops.logic import equal
from tensorweld.ops.reductions import mean, reduce_fmax, reduce_sum
from tensorweld.ops.sparse import lookup
from tensorweld.ops.transcendental import exp, exp_nonpositive, log1p, normal_cdf, normal_density, rsqrt, softmax_weight
from tensorweld.ops.views import broadcast_to, conform, move_axis, normalize_axes, reshape
from tensorweld.support.errors import DTypeError, ShapeError

# In GELU's approximation, `(1 + tanh(u)) / 2` is the sigmoid of `2u`, which is cheaper and does not cancel.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


def _composite(derivative: Callable[..., Any]) -> Callable[[Callable[..., Value]], Op]:
    return lambda decompose: _define(decompose, derivative)


def _define(decompose: Callable[..., Value], derivative: Callable[..., Any]) -> Op:
    """An op with its first operand's type, named after the function. Any other operand is a scalar."""
    name, code = decompose.__name__, decompose.__code__

    def infer(*operands: TensorType, **_: Any) -> TensorType:
        if any(operand.rank for operand in operands[1:]):
            raise ShapeError(f"{name} needs a scalar epsilon, got {operands[1]}")
        return TensorType(shared_dtype(name, operands), operands[0].shape)

    def needs(x: TensorType, *_: TensorType, axes: tuple[int, ...] = ()) -> Needs:
        yield all(axis < x.rank for axis in axes), "axes that its operand has"

    def build(op: Op, *operands: Value, **attributes: Sequence[int]) -> Value:
        normal = {key: tuple(sorted(normalize_axes(axes, operands[0].rank))) for key, axes in attributes.items()}
        return current_builder().emit(op, operands, **normal)

    return Op(
        name=name,
        kind=Kind.COMPOSITE,
        contract=Contract(code.co_argcount, {"axes": AXES} if code.co_kwonlyargcount else {}, needs),
        infer=infer,
        decompose=decompose,
        derivative=derivative,
        build=build,
        promotes=slice(None),
        accepts=Category.FLOAT,
        widens=True,
    )


@_composite(lambda gradient, y, x, axes: y * (gradient - reduce_sum(gradient * y, axes=axes)))
def softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    # A NaN that the maximum passes over still reaches the whole row, through the sum.
    weights = softmax_weight(x - reduce_fmax(x, axes=axes))
    return weights * (1 / reduce_sum(weights, axes=axes))


@_composite(lambda gradient, y, x, axes: gradient - exp(y) * reduce_sum(gradient, axes=axes))
def log_softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    shifted = x - reduce_fmax(x, axes=axes)
    return shifted - log_of_weights(shifted, axes)


def log_of_weights(shifted: Value, axes: Sequence[int]) -> Value:
    """`log(sum(exp(shifted)))` for rows whose peak is 0. The peak's 1 is kept apart, or it would swamp the rest."""
    is_peak = equal(shifted, 0)
    rest = reduce_sum(select(is_peak, 0, exp_nonpositive(shifted)), axes=axes)
    return log1p(rest + (reduce_sum(astype(is_peak, shifted.dtype), axes=axes) - 1))


def inverse_rms(x: Value, epsilon: Value | float, axes: Sequence[int]) -> Value:
    """For a centred `x`, that is the inverse of its deviation."""
    return rsqrt(mean(x * x, axes) + epsilon)


def _rms_norm_derivative(
    gradient: Value, y: Value, x: Value, epsilon: Value, *, axes: tuple[int, ...]
) -> tuple[Value, Value]:
    scale, overlap = inverse_rms(x, epsilon, axes), gradient * y
    along_epsilon = reduce_sum(overlap * (scale * scale * -0.5), axes=range(x.rank))
    return (gradient - y * mean(overlap, axes)) * scale, reshape(along_epsilon, shape=())


def _layer_norm_derivative(
    gradient: Value, y: Value, x: Value, epsilon: Value, *, axes: tuple[int, ...]
) -> tuple[Value, Value]:
    """`y` has a mean of zero, so centring the gradient changes nothing else."""
    return _rms_norm_derivative(gradient - mean(gradient, axes), y, x - mean(x, axes), epsilon, axes=axes)


def _gated_slope(x: Value, gate: Value, gate_slope: Value | int) -> Value:
    """The slope of `x * sigmoid(gate)`."""
    opening = sigmoid(gate)
    return opening + x * (opening * (1 - opening)) * gate_slope


@_composite(_rms_norm_derivative)
def rms_norm(x: Value, epsilon: Value, *, axes: tuple[int, ...]) -> Value:
    return x * inverse_rms(x, epsilon, axes)


@_composite(_layer_norm_derivative)
def layer_norm(x: Value, epsilon: Value, *, axes: tuple[int, ...]) -> Value:
    # Centring first keeps the variance accurate when the mean is large.
    return rms_norm(x - mean(x, axes), epsilon, axes=axes)


@_composite(lambda gradient, y, x: gradient * (normal_cdf(x) + x * normal_density(x)))
def gelu(x: Value) -> Value:
    return x * normal_cdf(x)


@_composite(lambda gradient, y, x: gradient * (y * (1 - y)))
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@_composite(lambda gradient, y, x: gradient * _gated_slope(x, x, 1))
def silu(x: Value) -> Value:
    return x / (1 + exp(-x))


@_composite(
    lambda gradient, y, x: gradient * _gated_slope(x, x * (_LINEAR + x * x * _CUBIC), _LINEAR + x * x * (3 * _CUBIC))
)
def tanh_gelu(x: Value) -> Value:
    return x / (1 + exp(x * (-_LINEAR - x * x * _CUBIC)))


@_composite(lambda gradient, y, x: gradient / ((1 + abs(x)) * (1 + abs(x))))
def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


def per_channel(vector: Value, x: Value) -> Value:
    """The vector in the dtype of `x`, shaped to broadcast along its second axis."""
    channels = x.shape[1:2] or (1,)
    message = ("expected one value for each of ", channels[0], " channels, got shape ", vector.shape)
    return reshape(conform(astype(vector, x.dtype), channels, *message), shape=channels + (1,) * (x.rank - 2))


def with_bias(x: Value, bias: Value | None) -> Value:
    """Adds one number to each channel, if there is a bias."""
    return x if bias is None else x + per_channel(bias, x)


def batch_statistics(x: Value) -> tuple[Value, Value]:
    """Each channel's mean and variance."""
    axes = [axis for axis in range(x.rank) if axis != 1]
    centre = mean(x, axes)
    variance = mean((x - centre) * (x - centre), axes)
    return reshape(centre, shape=x.shape[1:2] or (1,)), reshape(variance, shape=x.shape[1:2] or (1,))


def batch_norm(
    x: Value, centre: Value, variance: Value, weight: Value | None, bias: Value | None, epsilon: Value
) -> Value:
    """For floats of 32 bits or more. With constant statistics, it is folded into a convolution before it."""
    scale = rsqrt(per_channel(variance, x) + epsilon)
    result = (x - per_channel(centre, x)) * (scale if weight is None else per_channel(weight, x) * scale)
    return with_bias(result, bias)


def embedding(table: Value, ids: Value, padding: Size | None = None, *, sparse: bool = False) -> Value:
    """The table's rows, or zeros where the id is `padding`. That may count from the end; ids may not."""
    if table.rank == 0:
        raise ShapeError(f"embedding needs a table with rows, got {table.type}")
    padding = None if padding is None else element_position(table, 0, padding)
    if sparse:
        rows = lookup(table, check_index(ids, extent=table.shape[0], wraps=False), padding=padding)
    else:
        rows = take(table, ids, 0, wraps=False)
    if padding is None:
        return rows
    is_padding = equal(astype(ids, int64), from_size(padding))
    return select(reshape(is_padding, shape=ids.shape + (1,) * (table.rank - 1)), 0, rows)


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
    _check_attention(query, key, value, mask)
    scores = attention_scores(query, key, mask, scale, causal)
    return astype(attend(scores, widened(value), zero_if_masked=True), query.dtype)


def default_scale(query: Value) -> Value:
    return rsqrt(astype(from_size(symbolic.maximum(query.shape[-1], 1)), query.dtype))


def attention_scores(query: Value, key: Value, mask: Value | None, scale: Value | None, causal: bool) -> Value:
    """What `attention` takes the softmax of, in 32 bits or more."""
    query, key = widened(query), widened(key)
    scores = matmul(query, move_axis(key, -1, -2)) * (
        default_scale(query) if scale is None else astype(scale, query.dtype)
    )
    if mask is not None:
        mask = broadcast_to(mask if mask.dtype == bool_ else astype(mask, scores.dtype), scores.shape)
        scores = select(mask, scores, -np.inf) if mask.dtype == bool_ else scores + mask
    if causal:
        rows, columns = (positions(scores.shape, axis) for axis in (scores.rank - 2, scores.rank - 1))
        scores = select(columns <= rows, scores, -np.inf)
    return scores


def _check_attention(query: Value, key: Value, value: Value, mask: Value | None) -> None:
    if min(query.rank, key.rank, value.rank) < 2:
        raise ShapeError(f"attention needs ranks of 2 or more, got {query.type}, {key.type} and {value.type}")
    if not is_a(query.dtype, Category.FLOAT):
        raise DTypeError(f"attention needs real floating-point operands, got {query.dtype}")
    if mask is not None and not is_a(mask.dtype, Category.BOOL | Category.FLOAT):
        raise DTypeError(f"attention needs a bool mask, or a float one to add to the scores, got {mask.dtype}")
    for need, first, second, axis in (
        ("queries and keys of one width", query, key, -1),
        ("as many keys as values", key, value, -2),
    ):
        message = (f"attention needs {need}, got shapes ", first.shape, " and ", second.shape)
        current_builder().require(conditions.equal(first.shape[axis], second.shape[axis]), ShapeError, *message)
