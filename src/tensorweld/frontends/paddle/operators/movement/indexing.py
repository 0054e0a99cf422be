"""Ops that read at positions that come from data."""

from __future__ import annotations

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.movement.shapes import stack
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import ceil_div, product
from tensorweld.ops import indexing, logic, views
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import ShapeError


def as_index_list(index: Value) -> Value:
    """A column stands for a vector."""
    if index.rank > 2:
        raise ShapeError(f"expected one index, or a vector or a column of them, got {index.type}")
    return views.squeeze(index, [1]) if index.rank == 2 else index


@operator("gather", ignores="overwrite")
def gather(x: Value, index: Value, axis: int = 0) -> Value:
    return indexing.take(x, as_index_list(index), axis)


@operator("index_select")
def index_select(x: Value, index: Value, *, axis: int = 0) -> Value:
    return indexing.take(x, views.flatten(as_index_list(index)), axis)


@operator("gather_nd")
def gather_nd(x: Value, index: Value) -> Value:
    return indexing.gather_nd(x, index)


@operator("take_along_axis")
def take_along_axis(x: Value, indices: Value, *, axis: int) -> Value:
    return indexing.gather(x, *indexing.element_coordinates(x, indices, axis))


@operator("index_sample")
def index_sample(x: Value, index: Value) -> Value:
    if x.rank != 2:
        raise ShapeError(f"expected a matrix, got {x.type}")
    return indexing.gather(x, *indexing.along_axis(x, indexing.check_index(index, extent=x.shape[-1], wraps=False), 1))


@operator("multiplex")
def multiplex(x: list[Value], index: Value) -> Value:
    """Each row comes from the tensor that its index names."""
    choices = indexing.check_index(views.flatten(index), extent=len(x), wraps=False)
    rows = views.conform(x[0], choices.shape + x[0].shape[1:], "expected an index for each row of ", x[0].shape)
    stacked, checked = stack([rows, *x[1:]]), {0: choices, 1: positions(choices.shape, 0)}
    return indexing.gather(stacked, *indexing.coordinates(stacked, checked, 0))


@operator("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    return indexing.masked(x, mask)


@operator("nonzero")
def nonzero(condition: Value) -> Value:
    return indexing.nonzero_rows(condition)


@operator("is_empty")
def is_empty(x: Value) -> Value:
    return logic.equal(from_size(product(x.shape)), 0)


@operator("shard_index")
def shard_index(x: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    """The position within this shard, of the indices that fall into it."""
    if not 0 <= shard_id < nshards:
        raise ShapeError(f"expected one of {nshards} shards, got {shard_id}")
    size = ceil_div(index_num, nshards)
    local = indexing.check_index(x, extent=index_num, wraps=False) - from_size(shard_id * size)
    return astype(select((local >= 0) & (local < from_size(size)), local, ignore_value), x.dtype)


old("index_select", axis="dim")
old("take_along_axis", x="Input", indices="Index", results="Result")
old("multiplex", index="Ids")
old("where_index", "nonzero")
