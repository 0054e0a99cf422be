"""Reductions by segment, and messages along the edges of a graph."""

from __future__ import annotations

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.histograms import count_beyond
from tensorweld.library.scattering import Reduction, reduce_segments
from tensorweld.ops import arithmetic, indexing, views
from tensorweld.ops.creation import full_like
from tensorweld.support.errors import ShapeError

_REDUCTIONS: dict[str, Reduction] = {"SUM": "add", "MEAN": "mean", "MAX": "maximum", "MIN": "minimum"}
_MESSAGES = {"ADD": arithmetic.add, "MUL": arithmetic.multiply}


def _pooled(rows: Value, segments: Value, count: Size, name: str) -> Value:
    """A segment without rows gives zeros."""
    reduction = choose("the reduction", name, _REDUCTIONS)
    if rows.rank == 0:
        raise ShapeError("expected a row for each index, got a scalar")
    if reduction == "mean" and is_a(rows.dtype, Category.INTEGER):
        totals, counts = (_pooled(each, segments, count, "SUM") for each in (rows, full_like(rows, 1)))
        return arithmetic.truncating_divide(totals, arithmetic.maximum(counts, 1))
    return reduce_segments(rows, views.flatten(segments), count, reduction)


@operator("segment_pool")
def segment_pool(x: Value, segment_ids: Value, *, pooltype: str = "SUM") -> Value:
    return _pooled(x, segment_ids, count_beyond(views.flatten(segment_ids)), pooltype)


def _at_nodes(x: Value, index: Value) -> Value:
    return indexing.take(x, views.flatten(index), 0, wraps=False)


def _message(x: Value, y: Value, name: str) -> Value:
    """Both have an axis of edges first, and their other axes broadcast."""
    rank = max(x.rank, y.rank)
    padded = (views.expand_dims(each, range(1, 1 + rank - each.rank)) for each in (x, y))
    return choose("message_op", name, _MESSAGES)(*padded)


def _received(messages: Value, x: Value, dst_index: Value, out_size: Size, reduce_op: str) -> Value:
    """A size that is not positive stands for the number of nodes."""
    count = symbolic.maximum(out_size, 0)
    return _pooled(messages, dst_index, count + x.shape[0] * (1 - symbolic.minimum(count, 1)), reduce_op)


@operator("send_u_recv")
def send_u_recv(x: Value, src_index: Value, dst_index: Value, out_size: Size = 0, *, reduce_op: str = "SUM") -> Value:
    return _received(_at_nodes(x, src_index), x, dst_index, out_size, reduce_op)


@operator("send_ue_recv")
def send_ue_recv(
    x: Value, y: Value, src_index: Value, dst_index: Value, out_size: Size = 0, *, message_op: str, reduce_op: str
) -> Value:
    return _received(_message(_at_nodes(x, src_index), y, message_op), x, dst_index, out_size, reduce_op)


@operator("send_uv")
def send_uv(x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: str) -> Value:
    return _message(_at_nodes(x, src_index), _at_nodes(y, dst_index), message_op)


old("graph_send_recv", "send_u_recv", reduce_op="reduce_op pool_type")
old("graph_send_ue_recv", "send_ue_recv")
old("graph_send_uv", "send_uv")
