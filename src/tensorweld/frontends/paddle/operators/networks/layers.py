"""Normalisation over trailing axes, embeddings, and encodings of labels and lengths."""

from __future__ import annotations

from tensorweld.frontends.common.operands import shaped
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import DType, float32, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import largest_size
from tensorweld.library.networks import encodings, norms
from tensorweld.ops import nn, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.indexing import check_index
from tensorweld.ops.reductions import reduce_sum
from tensorweld.support.errors import ShapeError


@operator("layer_norm")
def layer_norm(
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> Value:
    """The scale and the bias are flat, however many axes are normalised."""
    first = views.normalize_axis(begin_norm_axis, x.rank)
    scale, bias = (None if each is None else views.reshape_to(each, x.shape[first:]) for each in (scale, bias))
    return astype(norms.layer_norm(widened(x), range(first, x.rank), epsilon, scale, bias), x.dtype)


def _without_last_axis(ids: Value) -> Value:
    """Paddle 1 gives ids a last axis of size 1."""
    return views.squeeze(ids, [-1])


@operator("embedding", ignores="sparse")
def embedding(x: Value, weight: Value, *, padding_idx: int = -1) -> Value:
    return nn.embedding(weight, x, None if padding_idx == -1 else padding_idx)


@operator("lookup_table", ignores="entry entry_config table_class")
def old_embedding(w: Value, ids: Value, *, padding_idx: int = -1) -> Value:
    return embedding(_without_last_axis(ids), w, padding_idx=padding_idx)


@operator("one_hot")
def one_hot(x: Value, num_classes: Size, *, dtype: DType | None, allow_out_of_range: bool = False) -> Value:
    labels = x if allow_out_of_range else check_index(x, extent=num_classes, wraps=False)
    return astype(encodings.one_hot(labels, num_classes, -1), float32 if dtype is None else dtype)


@operator("one_hot_v1")
def old_one_hot(x: Value, depth: Size, *, dtype: DType | None, allow_out_of_range: bool = False) -> Value:
    return one_hot(_without_last_axis(x), depth, dtype=dtype, allow_out_of_range=allow_out_of_range)


@operator("label_smooth")
def smoothed(label: Value, prior_dist: Value | None, *, epsilon: float = 0) -> Value:
    wide, classes = widened(label), label.shape[views.normalize_axis(-1, label.rank)]
    if prior_dist is None:
        prior = 1 / astype(from_size(classes), wide.dtype)
    else:
        prior = views.reshape_to(widened(prior_dist), [classes])
    return astype(wide * (1 - epsilon) + prior * epsilon, label.dtype)


@operator("sequence_mask")
def sequence_mask(x: Value, max_len: Size = -1, *, out_dtype: DType) -> Value:
    """A negative `max_len` stands for the longest length."""
    if isinstance(max_len, int) and max_len < 0:
        max_len = largest_size(x, "lengths")
    require_shape([max_len])
    return astype(positions([max_len], 0) < views.expand_dims(astype(x, int64), [-1]), out_dtype)


@operator("bilinear")
def bilinear(x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    """Column `k` of the result is `x @ weight[k] @ y`, for each pair of rows."""
    if (x.rank, y.rank, weight.rank) != (2, 2, 3):
        raise ShapeError(f"expected two matrices and a weight of rank 3, got {x.type}, {y.type} and {weight.type}")
    y = shaped("y", y, x.shape[0], weight.shape[2])
    sums = reduce_sum(matmul(widened(x), widened(weight)) * widened(y), axes=[2])
    result = views.move_axis(views.squeeze(sums, [2]), 0, 1)
    return astype(result if bias is None else result + widened(bias), x.dtype)


old("lookup_table_v2", "embedding", x="Ids", weight="W")
old("one_hot", "one_hot_v1")
old("one_hot_v2", "one_hot", num_classes="depth_tensor depth")
old("label_smooth", label="X")
old("bilinear_tensor_product", "bilinear")
