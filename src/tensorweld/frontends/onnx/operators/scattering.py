"""Operators that write at positions that come from data."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.common.operands import as_scalar, choose, size_of
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.types import with_entry
from tensorweld.library.networks import encodings
from tensorweld.library.scattering import Reduction, row_coordinates, scatter_reduce
from tensorweld.ops import arithmetic, indexing, views
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import ShapeError

_MODES: dict[str, Reduction] = {
    "none": "set",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "mean",
}


def _scatter(x: Value, updates: Value, coordinates: Sequence[Value], reduction: str) -> Value:
    return scatter_reduce(x, updates, coordinates, choose("reduction", reduction, _MODES))


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none") -> Value:
    return _scatter(x, updates, indexing.element_coordinates(x, indices, axis), reduction)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(x, updates, row_coordinates(x, indices), reduction)


@operator("TensorScatter")
def update_cache(cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str) -> Value:
    builder, axis = current_builder(), views.normalize_axis(axis, cache.rank)
    if axis == 0 or update.rank != cache.rank:
        raise ShapeError(f"expected an update of rank {cache.rank} along an axis after the batch's, got {update.type}")
    shape, extent = with_entry(cache.shape, axis, update.shape[axis]), cache.shape[axis]
    message = ("expected an update that fits the cache of shape ", cache.shape, ", got ", update.shape)
    builder.require(at_least(extent, shape[axis]), ShapeError, *message)
    coordinates = [positions(shape, each) for each in range(cache.rank)]
    if starts is not None:
        starts = views.conform(starts, shape[:1], "expected a write index for each sample, got shape ", starts.shape)
        places = coordinates[axis] + views.expand_dims(starts, range(1, cache.rank))
        if choose("mode", mode, {"linear": False, "circular": True}):
            places = arithmetic.remainder(places, from_size(extent))
        coordinates[axis] = indexing.check_index(places, extent=extent, wraps=False)
    return _scatter(cache, update, coordinates, "none")


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int, opset: int) -> Value:
    count = size_of(astype(as_scalar(depth), int64), "depth")
    values = views.conform(values, (2,), "expected an off value and an on value, got shape ", values.shape)
    classes = astype(indices, int64)
    if opset >= 11:
        classes = select(classes < 0, classes + from_size(count), classes)
    off, on = (indexing.element_at(values, 0, each) for each in (0, 1))
    return select(encodings.one_hot(classes, count, axis), on, off)
