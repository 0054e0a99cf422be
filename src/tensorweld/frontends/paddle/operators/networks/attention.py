"""Paddle's fused attention, which it has only on GPUs. Tensors are (batch, token, head, feature)."""

from __future__ import annotations

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.library.networks.attention import in_groups
from tensorweld.ops import nn, views
from tensorweld.ops.contractions import attend
from tensorweld.ops.elementwise import astype, widened
from tensorweld.support.errors import ShapeError, UnsupportedError


@operator("flash_attn", ignores="return_softmax rng_name")
def flash_attention(
    q: Value,
    k: Value,
    v: Value,
    _fixed_seed_offset: None,
    attn_mask: Value | None,
    *,
    dropout: float = 0,
    causal: bool = False,
    is_test: bool = False,
) -> Value:
    if {q.rank, k.rank, v.rank} != {4}:
        raise ShapeError(f"expected queries, keys and values with four axes, got {q.type}, {k.type} and {v.type}")
    if dropout and not is_test:
        raise UnsupportedError("dropout in training mode is not supported")
    if causal:  # Which corner the mask starts from depends on the version of the GPU's library.
        message = "causal attention with more or fewer keys than queries is not supported"
        current_builder().require(equal(q.shape[1], k.shape[1]), UnsupportedError, message)
    query, key, value = (in_groups(views.move_axis(widened(each), 2, 1), k.shape[2]) for each in (q, k, v))
    if attn_mask is not None:
        every_head = views.broadcast_to(attn_mask, (q.shape[0], q.shape[2], q.shape[1], k.shape[1]))
        attn_mask = in_groups(every_head, k.shape[2])
    result = attend(nn.attention_scores(query, key, attn_mask, None, causal), value, zero_if_masked=True)
    heads = views.reshape(result, shape=(q.shape[0], q.shape[2], q.shape[1], v.shape[3]))
    return astype(views.move_axis(heads, 1, 2), q.dtype)


old("flash_attn", results="out")
