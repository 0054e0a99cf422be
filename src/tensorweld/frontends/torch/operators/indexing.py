"""Reading and writing at positions that come from data."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.common.axes import at_least_vector
from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.torch.operators.elementwise import in_dtype
from tensorweld.frontends.torch.table import Number, as_value, axis_of, operator
from tensorweld.ir.dtypes import bool_, int64, uint8
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.library import repeating, scattering
from tensorweld.library.elementwise.scaling import scaled
from tensorweld.ops import indexing, logic, nn, sparse, views
from tensorweld.ops.creation import from_size, full, full_like, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import search_sorted
from tensorweld.support.errors import UnsupportedError

_REDUCTIONS: dict[str | None, scattering.Reduction] = {
    None: "set",
    **dict.fromkeys(["add", "sum"], "add"),
    **dict.fromkeys(["multiply", "prod"], "multiply"),
    "amax": "maximum",
    "amin": "minimum",
    "mean": "mean",
}


def _listed(indices: Sequence[Value | None]) -> list[Value | None]:
    """A uint8 index is a mask too."""
    if any(each is not None and each.rank == 0 and each.dtype in (bool_, uint8) for each in indices):
        raise UnsupportedError("an index is a single bool")
    return [astype(each, bool_) if each is not None and each.dtype == uint8 else each for each in indices]


@operator("index.Tensor", "_unsafe_index")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    return indexing.gather(x, *scattering.listed_coordinates(x, _listed(indices)))


@operator("index_put", "_unsafe_index_put", "_index_put_impl", ignores="unsafe")
def index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    return scattering.put(widened(x) if accumulate else x, _listed(indices), values, accumulate=accumulate)


def _element_coordinates(x: Value, index: Value, dim: int) -> list[Value]:
    """Unlike ONNX's, these indices cannot count from the end."""
    axis, x = axis_of(x, dim), at_least_vector(x)
    return indexing.element_coordinates(
        x, indexing.check_index(at_least_vector(index), extent=x.shape[axis], wraps=False), axis
    )


@operator("gather", ignores="sparse_grad")
def gather(x: Value, dim: int, index: Value) -> Value:
    if index.type.element_count == 0:
        return full_like(index, 0, x.dtype)
    return views.reshape(indexing.gather(at_least_vector(x), *_element_coordinates(x, index, dim)), shape=index.shape)


def _reduced(x: Value, updates: Value, places: Sequence[Value], reduce: str | None, include_self: bool) -> Value:
    """Sums and products of narrow floats are rounded once, at the end."""
    reduction = choose("reduce", reduce, _REDUCTIONS)
    if reduction in ("add", "multiply"):
        x, updates = widened(x), widened(updates)
    result = scattering.scatter_reduce(at_least_vector(x), updates, places, reduction, include_self=include_self)
    return views.reshape(result, shape=x.shape)


@operator("scatter", "scatter_reduce")
def scatter(
    x: Value,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: Number = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    """The source may be larger than the index."""
    if index.type.element_count == 0:
        return x
    places = _element_coordinates(x, index, dim)
    updates = full(places[0].shape, as_value(value, x.dtype), x.dtype) if src is None else at_least_vector(src)
    updates = scattering.first_part(updates, places[0].shape)
    return _reduced(x, updates, places, reduce, include_self)


@operator("scatter_add")
def scatter_add(x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter(x, dim, index, src, reduce="add")


@operator("index_select")
def take(x: Value, dim: int, index: Value) -> Value:
    taken = indexing.take(at_least_vector(x), at_least_vector(index), axis_of(x, dim), wraps=False)
    return taken if x.rank else views.reshape_to(taken, ())


@operator("take")
def take_flat(x: Value, index: Value) -> Value:
    return indexing.take(views.flatten(x), index, 0)


@operator("put")
def put_flat(x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    return views.reshape(
        index_put(views.flatten(x), [views.flatten(index)], views.flatten(source), accumulate), shape=x.shape
    )


@operator("index_reduce")
def reduce_rows(x: Value, dim: int, index: Value, source: Value, reduce: str | None, include_self: bool) -> Value:
    axis, rows = axis_of(x, dim), at_least_vector(x)
    places = indexing.coordinates(
        rows, {axis: indexing.check_index(at_least_vector(index), extent=rows.shape[axis], wraps=False)}, axis
    )
    return _reduced(x, at_least_vector(source), places, reduce, include_self)


@operator("index_add")
def add_rows(x: Value, dim: int, index: Value, source: Value, alpha: Number) -> Value:
    """PyTorch's decompositions of this and the next broadcast the source, and let an index count from the end."""
    return reduce_rows(x, dim, index, scaled(widened(source), in_dtype(alpha, x.dtype)), "add", True)


@operator("index_copy")
def copy_rows(x: Value, dim: int, index: Value, source: Value) -> Value:
    return reduce_rows(x, dim, index, source, None, True)


@operator("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    x, mask = views.broadcast_together(x, mask)
    counts = views.reshape(cumulative(astype(views.flatten(mask), int64), axis=0, combiner="add"), shape=x.shape)
    padded = views.concat(full([1], 0, x.dtype), views.flatten(source), axis=0)
    return select(mask, indexing.take(padded, counts, 0), x)


@operator("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    return indexing.masked(x, mask)


@operator("nonzero")
def nonzero(x: Value) -> Value:
    return indexing.nonzero_rows(x)


@operator("nonzero_static")
def first_nonzero(x: Value, size: Size, fill_value: int) -> Value:
    padded = views.concat(indexing.nonzero_rows(x), full((size, x.rank), fill_value, int64), axis=0)
    return views.narrow(padded, 0, 0, size)


@operator("repeat_interleave.Tensor")
def repeated_positions(repeats: Value, output_size: Size | None) -> Value:
    result = repeating.repeat_each(positions(repeats.shape, 0), repeats, 0)
    return (
        result
        if output_size is None
        else views.conform(result, [output_size], "the repeats do not add up to output_size")
    )


# Embeddings


@operator("embedding", ignores="padding_idx scale_grad_by_freq sparse")
def embedding(weight: Value, indices: Value) -> Value:
    return nn.embedding(weight, indices)


@operator("_embedding_bag", "_embedding_bag_forward_only", ignores="scale_grad_by_freq sparse")
def embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    mode: int,
    per_sample_weights: Value | None,
    include_last_offset: bool,
    padding_idx: int,
) -> list[Value]:
    """An empty bag gives zeros. The padding goes to a bag after the last, which is dropped."""
    count, rows = offsets.shape[0] - include_last_offset, widened(nn.embedding(weight, indices))
    if per_sample_weights is not None:
        rows *= views.expand_dims(widened(per_sample_weights), [1])
    bags = search_sorted(astype(offsets, int64), positions(indices.shape, 0), right=True) - 1
    bags = select(logic.equal(indices, padding_idx), from_size(count), bags)
    totals = scattering.reduce_segments(rows, bags, count + 1, _REDUCTIONS[("sum", "mean", "amax")[mode]])
    return [views.narrow(totals, 0, 0, count)]


def _rows_of(gradient: Value, ids: Value) -> tuple[Value, Value]:
    return views.flatten(ids), views.reshape(gradient, shape=(product(ids.shape), gradient.shape[-1]))


@operator("embedding_dense_backward")
def embedding_gradient(
    grad_output: Value, indices: Value, num_weights: Size, padding_idx: Size, scale_grad_by_freq: bool
) -> Value:
    rows, values = _rows_of(widened(grad_output), astype(indices, int64))
    if scale_grad_by_freq:
        counts = sparse.to_dense(sparse.row_sparse(rows, full_like(rows, 1, values.dtype), height=num_weights))
        values /= views.expand_dims(indexing.take(counts, rows, 0), [1])
    if padding_idx != -1:
        values = select(views.expand_dims(logic.equal(rows, from_size(padding_idx)), [1]), 0, values)
    return sparse.to_dense(sparse.row_sparse(rows, values, height=num_weights))


@operator("tensorweld.sparse_embedding_gradient")
def sparse_embedding_gradient(gradient: Value, ids: Value, height: Size, padding: int) -> Value:
    rows, values = _rows_of(gradient, ids)
    if padding != -1:
        (kept,) = indexing.nonzero(logic.not_equal(rows, padding))
        rows, values = (indexing.picked(each, kept, 0) for each in (rows, values))
    return sparse.row_sparse(rows, values, height=height)


@operator("_sparse_coo_tensor_with_dims_and_tensors", ignores="dense_dim")
def row_sparse(sparse_dim: int, size: Sequence[Size], indices: Value, values: Value) -> Value:
    if sparse_dim != 1:
        raise UnsupportedError("it is sparse along several axes")
    return sparse.row_sparse(views.flatten(indices), values, height=size[0])
