"""The standard's `Attention`, on the fused kernel. Its function body would store the scores."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorweld.frontends.onnx.containers import Item
from tensorweld.frontends.onnx.table import StandardBody, operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import decided, divided_evenly
from tensorweld.library.networks.attention import in_groups, merge_heads, scaled_scores, split_heads
from tensorweld.library.padding import pad_axis
from tensorweld.ops import views
from tensorweld.ops.contractions import attend
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import FileFormatError, ShapeError


@operator("Attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    standard_body: StandardBody,
    output_count: int,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Sequence[Item]:
    stored, is_packed = query.dtype, query.rank == 3
    if query.rank not in (3, 4) or not query.rank == key.rank == value.rank:
        raise ShapeError(f"expected Q, K and V all of rank 3 or 4, got {query.type}, {key.type} and {value.type}")
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise FileFormatError("expected past_key and past_value together, and not with nonpad_kv_seqlen")
    wide = widened(query).dtype
    precision = wide if softmax_precision is None else dtype_of(softmax_precision, "the softmax")
    if output_count > 3 or precision != wide:  # The scores are wanted, or are rounded on their way.
        return standard_body()
    if is_packed:
        query, key, value = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    offset = from_size(0)  # How many keys precede the first query.
    if past_key is not None and past_value is not None:
        key, value = views.concat(past_key, key, axis=2), views.concat(past_value, value, axis=2)
        offset = from_size(past_key.shape[2])
    batch, heads, query_count, _ = query.shape
    groups = (batch, key.shape[1], _share(query, heads, key.shape[1]))

    def per_head(x: Value) -> Value:
        """Each head of queries sees its group's keys."""
        return views.broadcast_to(views.expand_dims(astype(x, wide), [2]), (*groups, *x.shape[2:]))

    scores = scaled_scores(in_groups(query, key.shape[1]), per_head(key), scale, softcap)
    if mask is not None:
        mask = views.broadcast_to(_padded(mask, key.shape[2]), (batch, heads, query_count, key.shape[2]))
        mask = in_groups(mask, key.shape[1])
        scores = select(mask, scores, -math.inf) if mask.dtype == bool_ else scores + astype(mask, wide)
    rows, columns = (positions(scores.shape, axis) for axis in (3, 4))
    if lengths is not None:
        lengths = views.conform(lengths, (batch,), "expected a length for each sample, got shape ", lengths.shape)
        lengths = views.expand_dims(lengths, range(1, 5))
        scores, offset = select(columns < lengths, scores, -math.inf), lengths - from_size(query_count)
    if is_causal or right_window_size >= 0:
        scores = select(columns - (rows + offset) <= (0 if is_causal else right_window_size), scores, -math.inf)
    if left_window_size >= 0:
        scores = select(rows + offset - columns <= left_window_size, scores, -math.inf)
    result = astype(attend(scores, per_head(value), zero_if_masked=True), stored)
    result = views.reshape(result, shape=(batch, heads, query_count, value.shape[3]))
    if is_packed:
        result = merge_heads(result)
    return [result, key, value]


def _share(x: Value, total: Size, count: Size) -> Size:
    message = ("expected a multiple of ", count, " heads, got ", total, " in shape ", x.shape)
    current_builder().require(Condition(count, "!="), ShapeError, *message)
    return divided_evenly(total, count, *message)


def _heads(x: Value, count: int | None) -> Value:
    if count is None or count < 1:
        raise FileFormatError("expected positive q_num_heads and kv_num_heads for inputs of rank 3")
    return split_heads(x, count, "an input")


def _padded(mask: Value, key_count: Size) -> Value:
    """A mask that is too short hides the last keys."""
    if mask.rank == 0:
        return mask
    builder, missing = current_builder(), key_count - mask.shape[-1]
    builder.require(at_least(missing, 0), ShapeError, "expected a mask for ", key_count, " keys, got ", mask.shape)
    if decided(equal(missing, 0), likely=True):
        return mask
    return pad_axis(mask, mask.rank - 1, 0, symbolic.maximum(missing, 0), 0 if mask.dtype == bool_ else -math.inf)
