"""The norms that ONNX Runtime's optimisers fuse with residual sums and embeddings."""

from __future__ import annotations

from functools import reduce

from tensorweld.frontends.common.axes import trailing_axes
from tensorweld.frontends.onnx.operators.microsoft.domain import (
    microsoft,
    plus,
    refuse_attributes,
    require_rank,
)
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import float32, int32
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library.elementwise.scaling import affine
from tensorweld.library.networks import norms
from tensorweld.ops import indexing, logic, nn, views
from tensorweld.ops.creation import full, number
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.reductions import reduce_sum
from tensorweld.support.errors import FileFormatError, ShapeError


def layer_norm(x: Value, gamma: Value, beta: Value | None, epsilon: float) -> Value:
    return norms.layer_norm(x, [-1], epsilon, gamma, beta)


@operator("SimplifiedLayerNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Value]:
    """ONNX Runtime keeps this one in the standard's domain."""
    if stash_type != 1:
        refuse_attributes(stash_type=stash_type)
    wide, axes = widened(x), trailing_axes(x, axis)
    normal = nn.rms_norm(wide, number(epsilon, wide.dtype), axes=axes)
    result = affine(normal, scale, None)
    return [astype(result, scale.dtype), astype(nn.inverse_rms(wide, epsilon, axes), float32)]


@microsoft("SkipLayerNormalization")
def skip_layer_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    require_rank("the input", x, 2, 3)
    total, axes = plus(plus(x, skip), bias), range(x.rank - 1, x.rank)
    statistics = (astype(each, float32) for each in norms.moments(total, axes, epsilon))
    return [astype(layer_norm(total, gamma, beta, epsilon), x.dtype), *statistics, astype(total, x.dtype)]


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    require_rank("the input", x, 2, 3)
    total = plus(plus(x, skip), bias)
    result, inverse_deviation = rms_norm(total, gamma, epsilon=epsilon)
    return [result, full(inverse_deviation.shape, 0, float32), inverse_deviation, astype(total, x.dtype)]


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(
    ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """`mask_index_type` only says whether a model uses the second output."""
    rows = embedding_rows(ids, segment_ids, word_table, position_table, segment_table, position_ids)
    total = reduce(plus, rows)
    result = layer_norm(total, gamma, beta, epsilon)
    return [astype(result, word_table.dtype), token_counts(ids, mask), astype(total, word_table.dtype)]


def embedding_rows(
    ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    position_ids: Value | None = None,
) -> list[Value]:
    """Those of the words, the positions and, if there are any, the segments."""
    require_rank("the token ids", ids, 2)
    require_rank("the word embeddings", word_table, 2)
    require_rank("the position embeddings", position_table, 2)
    rows = [indexing.take(word_table, ids, 0, wraps=False)]
    if position_ids is None:
        message = ("expected at most ", position_table.shape[0], " tokens, got ", ids.shape[1])
        current_builder().require(at_least(position_table.shape[0], ids.shape[1]), ShapeError, *message)
        rows.append(views.narrow(position_table, 0, 0, ids.shape[1]))
    else:
        rows.append(indexing.take(position_table, position_ids, 0, wraps=False))
    if segment_ids is None and segment_table is None:
        return rows
    if segment_ids is None or segment_table is None:
        raise FileFormatError("expected segment ids and segment embeddings together, got only one of them")
    return [*rows, indexing.take(segment_table, segment_ids, 0, wraps=False)]


def token_counts(ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return full(ids.shape[:1], 0, int32)
    is_token = astype(logic.equal(views.broadcast_to(mask, ids.shape), 1), int32)
    return views.squeeze(reduce_sum(is_token, axes=[1]), [1])
