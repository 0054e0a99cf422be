"""Matrix products and attention."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.frontends.torch.operators.elementwise import in_dtype
from tensorweld.frontends.torch.table import Number, as_value, operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import statistics
from tensorweld.library.elementwise.scaling import scaled
from tensorweld.library.networks.attention import in_groups
from tensorweld.ops import logic, nn, views
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.creation import positions, uniform_value
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.transcendental import exp
from tensorweld.support.errors import UnsupportedError


def _unflattened(x: Value, kept: int) -> Value:
    """The tensor before its leading axes were merged into one, as PyTorch does on the way to `mm` and `bmm`."""
    found = x
    while x.node and x.op is views.reshape and (x := x.node.operands[0]).shape[-kept:] == found.shape[-kept:]:
        found = x if x.rank > kept else found
    return found


def _product(left: Value, right: Value) -> Value:
    """With the leading axes that the operands had, so that no reshape parts it from its neighbours."""
    if left.rank == 2:
        return matmul(widened(_unflattened(left, 1)), widened(right))
    batch = max((_unflattened(each, 2).shape[:-2] for each in (left, right)), key=len)
    return matmul(*(widened(views.reshape(each, shape=batch + each.shape[-2:])) for each in (left, right)))


def _flat_shape(left: Value, right: Value) -> Shape:
    return (*left.shape[:-1], right.shape[-1])


@operator("mm.default", "bmm.default")
def multiply(x: Value, mat2: Value) -> Value:
    return views.reshape(astype(_product(x, mat2), x.dtype), shape=_flat_shape(x, mat2))


@operator("addmm.default")
def multiply_add(x: Value, mat1: Value, mat2: Value, beta: Number, alpha: Number) -> Value:
    result, factor = scaled(_product(mat1, mat2), in_dtype(alpha, x.dtype)), in_dtype(beta, x.dtype)
    shape = _flat_shape(mat1, mat2)
    if uniform_value(factor) != 0:  # Else even a NaN in the addend is passed over.
        result = (result if x.rank < 2 else views.reshape(result, shape=shape)) + scaled(widened(x), factor)
    return views.reshape(astype(result, x.dtype), shape=shape)


@operator("addbmm")
def add_batch(x: Value, batch1: Value, batch2: Value, beta: Number, alpha: Number) -> Value:
    rows, depth = batch1.shape[1], batch1.shape[0] * batch1.shape[2]
    left, right = (
        views.reshape(views.move_axis(batch1, 0, 1), shape=(rows, depth)),
        views.reshape(batch2, shape=(depth, batch2.shape[2])),
    )
    return multiply_add(x, left, right, beta, alpha)


@operator("_cdist_forward", ignores="compute_mode")
def distances(x1: Value, x2: Value, p: float) -> Value:
    differences = views.expand_dims(widened(x1), [-2]) - views.expand_dims(widened(x2), [-3])
    return views.squeeze(statistics.norm_along(differences, [differences.rank - 1], p), [-1])


# Attention. Where several query heads share a key head, they get an axis of their own.


def _grouped(x: Value, key_heads: Size) -> Value:
    return in_groups(widened(x), key_heads)


def _scores(query: Value, key: Value, mask: Value | None, scale: Number | None, is_causal: bool) -> Value:
    heads = key.shape[1]
    if mask is not None:
        mask = _grouped(views.broadcast_to(mask, (*query.shape[:-1], key.shape[-2])), heads)
    factor = None if scale is None else as_value(scale, widened(query).dtype)
    return nn.attention_scores(_grouped(query, heads), _grouped(key, heads), mask, factor, is_causal)


def _require_no_dropout(share: float) -> None:
    if share:
        raise UnsupportedError("it has dropout")


@operator("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Value | None,
    scale: Number | None,
) -> tuple[Value, Value]:
    """With the logarithm of each row's total, which is 0 for a row that sees no key."""
    _require_no_dropout(dropout_p)
    scores = _scores(query, key, attn_mask, scale, is_causal)
    result = attend(scores, _grouped(value, key.shape[1]), zero_if_masked=True)
    totals = statistics.log_sum_exp(scores, [-1])
    totals = views.reshape(select(logic.equal(totals, -np.inf), 0, totals), shape=query.shape[:-1])
    return views.reshape(result, shape=(*query.shape[:-1], value.shape[-1])), totals


@operator(
    *(f"_scaled_dot_product_{kind}_attention.default" for kind in ("efficient", "cudnn")),
    ignores="compute_log_sumexp return_debug_mask",
)
def gpu_attention(
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float,
    is_causal: bool,
    scale: Number | None,
    attn_bias: Value | None = None,
) -> Sequence[Value]:
    """The other results are in the private formats of PyTorch's own backward kernels."""
    return attention(query, key, value, dropout_p, is_causal, attn_bias, scale)[:1]


@operator("_scaled_dot_product_flash_attention.default", ignores="return_debug_mask")
def flash_attention(
    query: Value, key: Value, value: Value, dropout_p: float, is_causal: bool, scale: Number | None
) -> Sequence[Value]:
    """Unlike the others, it aligns the last query with the last key."""
    shape = query.shape[-2], key.shape[-2]
    rows, columns = (positions(shape, axis) for axis in (0, 1))
    mask = columns <= rows + as_value(shape[1] - shape[0], rows.dtype) if is_causal else None
    return attention(query, key, value, dropout_p, False, mask, scale)[:1]


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_gradients(
    grad_out: Value,
    query: Value,
    key: Value,
    value: Value,
    out: Value,
    logsumexp: Value,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Value | None,
    scale: Number | None,
) -> Sequence[Value]:
    _require_no_dropout(dropout_p)
    operands = query, key, value
    queries, keys, values, gradient, result = (_grouped(each, key.shape[1]) for each in (*operands, grad_out, out))
    weights = exp(
        _scores(query, key, attn_mask, scale, is_causal) - views.expand_dims(_grouped(logsumexp, key.shape[1]), [-1])
    )
    factor = nn.default_scale(queries) if scale is None else as_value(scale, queries.dtype)
    along_scores = weights * (matmul(gradient, _swapped(values)) - reduce_sum(gradient * result, axes=[-1])) * factor
    shared = (
        reduce_sum(matmul(_swapped(left), right), axes=[2])
        for left, right in ((along_scores, queries), (weights, gradient))
    )
    return [
        views.reshape(each, shape=like.shape) for each, like in zip((matmul(along_scores, keys), *shared), operands)
    ]


def _swapped(x: Value) -> Value:
    return views.move_axis(x, -1, -2)
