"""The steps around attention's kernel. Split into heads, a tensor has the axes (batch, head, token, feature)."""

from __future__ import annotations

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import divided_evenly
from tensorweld.library.splitting import stack
from tensorweld.ops import views
from tensorweld.ops.creation import number
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.nn import attention_scores
from tensorweld.ops.transcendental import tanh
from tensorweld.support.errors import ShapeError


def split_heads(x: Value, count: int, name: str) -> Value:
    """From (batch, token, heads * features), for a positive count. `name` says what it is."""
    batch, length, hidden = x.shape
    width = divided_evenly(hidden, count, f"cannot split {name} of width ", hidden, f" in {count} heads")
    return views.move_axis(views.reshape(x, shape=(batch, length, count, width)), 2, 1)


def merge_heads(x: Value) -> Value:
    batch, count, length, width = x.shape
    return views.reshape(views.move_axis(x, 1, 2), shape=(batch, length, count * width))


def in_groups(x: Value, key_heads: Size) -> Value:
    """The heads that share a key head get an axis of their own, after that of the key heads."""
    return views.reshape(x, shape=(x.shape[0], key_heads, x.shape[1] // key_heads, *x.shape[2:]))


def scaled_scores(query: Value, key: Value, scale: float | None, cap: float = 0) -> Value:
    """In 32 bits or more. The usual scale is the default, and a positive `cap` bounds them smoothly."""
    factor = None if scale is None else number(scale, widened(query).dtype)
    scores = attention_scores(query, key, None, factor, False)
    return tanh(scores / cap) * cap if cap > 0 else scores


def rotated(x: Value, cosine: Value, sine: Value, *, interleaved: bool) -> Value:
    """Rotary embedding: turns as many pairs at the front of each head as there are angles.

    A pair is two neighbours, or else one feature from each half.
    """
    *outer, width = x.shape
    half = cosine.shape[-1]
    message = ("cannot rotate ", half, " pairs in a head of ", width)
    current_builder().require(at_least(width, 2 * half), ShapeError, *message)
    starts, step = ((0, 1), 2) if interleaved else ((0, half), 1)
    first, second = (widened(views.narrow(x, 3, start, half, step)) for start in starts)
    pieces = [astype(each, x.dtype) for each in (first * cosine - second * sine, second * cosine + first * sine)]
    if interleaved:
        pieces = [views.reshape(stack(pieces, 4), shape=(*outer, 2 * half))]
    if width != 2 * half:
        pieces.append(views.narrow(x, 3, 2 * half, width - 2 * half))
    return views.conform(views.concat(*pieces, axis=3), x.shape)
