"""ONNX Runtime's fused attention operators, and the rotary embedding that goes with them.

Their inputs are `[batch, length, heads * width]`. In between, and in caches, they are `[batch, heads, length, width]`.
A scale of 0 stands for the usual one.
"""

from __future__ import annotations

import numpy as np

from tensorweld.frontends.common.operands import as_scalar, sizes_of
from tensorweld.frontends.onnx.operators.microsoft.domain import (
    microsoft,
    plus,
    refuse_attributes,
    refuse_inputs,
    require_rank,
)
from tensorweld.frontends.onnx.operators.microsoft.quantised import matmul_integer_to_float
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import with_entry
from tensorweld.library.guards import decided
from tensorweld.library.networks.attention import in_groups, merge_heads, rotated, scaled_scores, split_heads
from tensorweld.library.splitting import stack
from tensorweld.ops import indexing, views
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.creation import from_size, full, full_like, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import FileFormatError, ShapeError, UnsupportedError


def _split_heads(name: str, x: Value, count: int) -> Value:
    require_rank(name, x, 3)
    if count < 1:
        raise FileFormatError(f"expected at least one head, got {count}")
    return split_heads(x, count, name)


def _parts(x: Value, axis: int, sizes: list[Size]) -> list[Value]:
    message = ("cannot split shape ", x.shape, " into queries, keys and values of sizes ", tuple(sizes))
    current_builder().require(equal(sum(sizes), x.shape[axis]), ShapeError, *message)
    return [views.narrow(x, axis, sum(sizes[:each]), size) for each, size in enumerate(sizes)]


def _place(scores: Value, axis: int) -> Value:
    """Positions along an axis, which broadcast against the scores."""
    axis %= scores.rank
    return positions(with_entry((1,) * scores.rank, axis, scores.shape[axis]), axis)


# Attention with a padding mask


def _is_visible(mask: Value, scores: Value) -> Value:
    """From flags for each key or for each pair, or from each row's end, which may be followed by each row's start."""
    require_rank("the mask", mask, 1, 2, 3)
    if mask.rank > 1:
        return views.expand_dims(mask, range(1, 5 - mask.rank)) > 0
    builder, batch, keys = current_builder(), scores.shape[0], _place(scores, 3)
    bounds = views.expand_dims(astype(mask, int64), [1, 2, 3])
    if builder.decide(equal(mask.shape[0], batch), likely=True):
        return keys < bounds
    if decided(equal(mask.shape[0], 3 * batch + 2), likely=False):  # Offsets for a GPU's kernels follow the ends.
        return keys < views.narrow(bounds, 0, 0, batch)
    message = ("expected a mask of ", batch, " ends, or of as many ends and starts, got shape ", mask.shape)
    builder.require(equal(mask.shape[0], 2 * batch), ShapeError, *message)
    return (keys < views.narrow(bounds, 0, 0, batch)) & (keys >= views.narrow(bounds, 0, batch, batch))


def _masked_attention(
    scores: Value, value: Value, mask: Value | None, bias: Value | None, causal_offset: Size | None, penalty: float
) -> Value:
    """A masked key only has `penalty` added to its score, so a row without tokens still has a result."""
    scores = plus(scores, bias)
    if mask is not None:
        is_visible = _is_visible(mask, scores)
        scores = plus(scores, select(is_visible, 0, full_like(is_visible, penalty, scores.dtype)))
    if causal_offset is not None:
        is_earlier = _place(scores, 3) <= _place(scores, 2) + from_size(causal_offset)
        # The last query sees every key, even where there are more new keys than queries.
        is_last = _place(scores, 2) >= from_size(scores.shape[2] - 1)
        scores = select(is_earlier | is_last, scores, -np.inf)
    return merge_heads(astype(attend(scores, widened(value), zero_if_masked=False), value.dtype))


@microsoft("Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> list[Value]:
    refuse_attributes(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_rank("the input", x, 3)
    require_rank("the weights", weights, 2)
    projected = astype(plus(matmul(widened(x), widened(weights)), bias), x.dtype)
    query, key, value = _projected_heads(projected, qkv_hidden_sizes, num_heads, past)
    offset = key.shape[2] - query.shape[2] if unidirectional else None
    result = _masked_attention(
        scaled_scores(query, key, scale or None), value, mask, attention_bias, offset, mask_filter_value
    )
    return [result, stack([key, value], 0)] if output_count > 1 else [result]


@microsoft("QAttention")
def quantised_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value]:
    """Only the projection is quantised."""
    refuse_attributes(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_rank("the input", x, 3)
    require_rank("the weights", weights, 2)
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    query, key, value = _projected_heads(projected, (), num_heads, past)
    offset = key.shape[2] - query.shape[2] if unidirectional else None
    result = _masked_attention(scaled_scores(query, key, scale or None), value, mask, None, offset, mask_filter_value)
    return [result, stack([key, value], 0)]


def _projected_heads(projected: Value, widths: tuple[int, ...], count: int, past: Value | None) -> list[Value]:
    """The queries, keys and values that lie side by side in a projection, the last two behind their past."""
    if len(widths) not in (0, 3) or min(widths, default=1) < 1:
        raise FileFormatError(f"expected three positive qkv_hidden_sizes, got {widths}")
    parts = _parts(projected, 2, [*widths] or [projected.shape[2] // 3] * 3)
    query, key, value = (_split_heads("a projection", each, count) for each in parts)
    if past is not None:
        past = views.conform(past, (2, *past.shape[1:5]), "expected past keys and values, got shape ", past.shape)
        key, value = (
            views.concat(indexing.element_at(past, 0, half), new, axis=2) for half, new in enumerate((key, value))
        )
    return [query, key, value]


@microsoft("MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    if key is None or value is None:
        raise UnsupportedError("packed queries, keys and values are not supported")
    require_rank("the query", query, 3)
    require_rank("the key", key, 3, 4)
    require_rank("the value", value, key.rank)
    is_split = key.rank == 4  # As cross attention's cache holds them, with their biases added already.
    if bias is not None:
        require_rank("the bias", bias, 1)
        width = query.shape[2]
        biases = _parts(bias, 0, [width, width, value.shape[1] * value.shape[3] if is_split else value.shape[2]])
        query += biases[0]
        if not is_split:
            key, value = key + biases[1], value + biases[2]
    query = _split_heads("the query", query, num_heads)
    if not is_split:
        key, value = _split_heads("the key", key, num_heads), _split_heads("the value", value, num_heads)
    past_length: Size = 0
    if (past := _past(past_key, past_value)) is not None:
        past_length = past[0].shape[2]
        key, value = views.concat(past[0], key, axis=2), views.concat(past[1], value, axis=2)
    scores = scaled_scores(query, key, scale or None)
    offset = past_length if unidirectional else None
    return [_masked_attention(scores, value, mask, attention_bias, offset, mask_filter_value), key, value]


def _past(key: Value | None, value: Value | None) -> tuple[Value, Value] | None:
    if key is None and value is None:
        return None
    if key is None or value is None:
        raise FileFormatError("expected past keys and past values together, got only one of them")
    require_rank("the past keys", key, 4)
    require_rank("the past values", value, 4)
    return key, value


# Rotary embeddings


def _rotated(x: Value, places: Value, cosines: Value, sines: Value, interleaved: int) -> Value:
    """Turns pairs at the front of each head by the angles that the tables have for `places`, `[batch, length]`."""
    require_rank("the table of cosines", cosines, 2)
    sines = views.conform(sines, cosines.shape, "expected as many sines as cosines, got shape ", sines.shape)
    batch, _, length, _ = x.shape
    message = ("expected a position for each of ", length, " tokens, got shape ", places.shape)
    places = views.conform(places, (*places.shape[:1], length), *message)
    places = views.expand_dims(views.broadcast_to(places, (batch, length)), [1])
    cosine, sine = (widened(indexing.take(table, places, 0, wraps=False)) for table in (cosines, sines))
    return rotated(x, cosine, sine, interleaved=bool(interleaved))


@microsoft("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    refuse_attributes(is_packed_batching=is_packed_batching, scale=0 if scale == 1 else scale)
    require_rank("the input", x, 3, 4)
    require_rank("the position ids", position_ids, 0, 1, 2)
    require_rank("the table of cosines", cosines, 2)
    builder = current_builder()
    heads = x
    if x.rank == 3:
        count = num_heads or builder.pin(x.shape[2]) // max(2 * builder.pin(cosines.shape[1]), 1)
        heads = _split_heads("the input", x, count)
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    builder.require(at_least(cosines.shape[1], half), ShapeError, "expected ", half, " angles, got ", cosines.shape[1])
    if cosines.shape[1] != half:  # ONNX Runtime reads a wider table as if its rows were just long enough.
        shape = cosines.shape[0], half
        flat = (views.flatten(each) for each in (cosines, views.conform(sines, cosines.shape)))
        cosines, sines = (views.reshape(views.narrow(each, 0, 0, shape[0] * half), shape=shape) for each in flat)
    if position_ids.rank < 2:  # Only the first token's position.
        position_ids = as_scalar(astype(position_ids, int64)) + positions((1, heads.shape[2]), 1)
    result = _rotated(heads, position_ids, cosines, sines, interleaved)
    return views.conform(merge_heads(result), x.shape) if x.rank == 3 else result


# Grouped queries


def _appended(past: Value, new: Value, past_lengths: Value, capacity: Size) -> Value:
    """Each row's first `past_lengths` entries, then its new ones, then zeros."""
    batch, count, length, width = new.shape
    zeros = full((batch, count, 1, width), 0, new.dtype)
    joined = views.concat(past, new, zeros, axis=2)
    shape = (batch, count, capacity, width)
    place, kept = positions((1, 1, capacity, 1), 2), views.expand_dims(past_lengths, [1, 2, 3])
    later = minimum(place - kept, from_size(length)) + from_size(past.shape[2])
    index = [positions(shape, axis) for axis in range(4)]
    index[2] = views.broadcast_to(select(place < kept, place, later), shape)
    return indexing.gather(joined, *index)


def _inserted(past: Value, new: Value, places: Value) -> Value:
    """For a cache that past and present share. Only its new entries are written."""
    index = [positions(new.shape, axis) for axis in range(4)]
    index[2] = views.broadcast_to(views.expand_dims(places, [1, 3]), new.shape)
    past = views.conform(
        past, with_entry(new.shape, 2, past.shape[2]), "expected a cache like the keys, got ", past.shape
    )
    return indexing.scatter(past, new, *index, mode="set")


@microsoft("GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    causal: int = 1,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    sliding_window_cache: int = 0,
    qk_norm_epsilon: float = 1e-6,
    overwritten: frozenset[Value],
) -> list[Value]:
    """Rows of a batch may differ in length: each one's new tokens end at its entry of `last_positions`."""
    refuse_inputs(head_sink=head_sink)
    refuse_attributes(
        smooth_softmax=smooth_softmax == 1, qk_output=qk_output, sliding_window_cache=sliding_window_cache
    )
    refuse_attributes(k_quant_type=k_quant_type.removeprefix("NONE"), v_quant_type=v_quant_type.removeprefix("NONE"))
    if not causal:
        raise UnsupportedError("the attribute causal=0 is not supported")
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise FileFormatError(f"expected num_heads to be a multiple of kv_num_heads, got {num_heads}, {kv_num_heads}")
    if key is None and value is None:
        packed = _split_heads("the packed input", query, num_heads + 2 * kv_num_heads)
        query, key, value = _parts(packed, 1, [num_heads, kv_num_heads, kv_num_heads])
    elif key is None or value is None:
        raise FileFormatError("expected keys and values together, got only one of them")
    else:
        query = _split_heads("the query", query, num_heads)
        key, value = _split_heads("the key", key, kv_num_heads), _split_heads("the value", value, kv_num_heads)
    builder = current_builder()
    batch, _, length, width = query.shape
    # A layer that shares another's cache has no keys of its own.
    has_keys = key.shape[2] == length or not decided(equal(key.shape[2], 0), likely=False)
    shape = (batch, kv_num_heads, length if has_keys else 0, width)
    key, value = (
        views.conform(x, shape, "expected keys and values of ", shape, ", got ", x.shape) for x in (key, value)
    )
    is_shared = past_key in overwritten and past_value in overwritten
    past_key, past_value = _past(past_key, past_value) or (views.narrow(x, 2, 0, 0) for x in (key, value))
    past_value = views.conform(past_value, past_key.shape, "expected as many past values as keys")

    (total,) = sizes_of(as_scalar(total_length), "total_length")
    builder.require(at_least(total, 1), ShapeError, "expected a total length of at least 1, got ", total)
    capacity = symbolic.maximum(total, past_key.shape[2])
    last = indexing.check_index(views.reshape_to(last_positions, [batch]), extent=total, wraps=False)
    past_lengths = maximum(last + from_size(1 - length), 0)  # A first prompt may be padded at its end.
    past_lengths = indexing.check_index(past_lengths, extent=past_key.shape[2] + 1, wraps=False)
    places = views.expand_dims(past_lengths, [1]) + positions((1, length), 1)
    if do_rotary:
        if cosines is None or sines is None:
            raise FileFormatError("do_rotary needs the tables of cosines and sines, got none")
        angles = places
        if position_ids is not None:
            # A first prompt counts on from the first id, and ignores the others.
            first = indexing.element_at(views.flatten(position_ids), 0, 0)
            is_first_prompt = from_size(total) <= from_size(length)
            angles = select(is_first_prompt, first + positions((1, length), 1), position_ids)
        query = _rotated(query, angles, cosines, sines, rotary_interleaved)
        key = _rotated(key, angles, cosines, sines, rotary_interleaved) if has_keys else key
    if is_shared or not has_keys:
        message = ("expected a shared cache with room for ", total, " tokens, got ", past_key.shape[2])
        builder.require(at_least(past_key.shape[2], symbolic.maximum(total, length)), ShapeError, *message)
        key, value = (
            _inserted(*each, places) if has_keys else each[0] for each in ((past_key, key), (past_value, value))
        )
    else:
        key, value = (_appended(*pair, past_lengths, capacity) for pair in ((past_key, key), (past_value, value)))

    keys, values = (views.expand_dims(views.narrow(x, 2, 0, total), [2]) for x in (key, value))
    scores = scaled_scores(in_groups(query, kv_num_heads), keys, scale or None, softcap)
    if attention_bias is not None:
        bias = views.broadcast_to(attention_bias, (batch, num_heads, length, total))
        scores = plus(scores, views.reshape(bias, shape=scores.shape))
    age = views.expand_dims(places, [1, 2, 4]) - _place(scores, 4)
    is_visible = (age >= 0) & (_place(scores, 4) <= views.expand_dims(last, [1, 2, 3, 4]))
    if local_window_size >= 0:
        is_visible &= age < local_window_size
    scores = select(is_visible, scores, -np.inf)
    result = attend(scores, widened(values), zero_if_masked=True)
    return [merge_heads(views.reshape(astype(result, query.dtype), shape=query.shape)), key, value]
