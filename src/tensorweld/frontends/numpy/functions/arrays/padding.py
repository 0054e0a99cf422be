"""Extending the axes of an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.creation import linspace
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_items, as_shape, as_size, as_tracer, as_value, is_sequence
from tensorweld.ir.dtypes import Category, float64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import any_equal, at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import with_entry
from tensorweld.library.padding import SOURCES
from tensorweld.ops.arithmetic import rint
from tensorweld.ops.creation import from_size, full, positions, require_shape
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import element_at, picked
from tensorweld.ops.views import broadcast_to, concat, flip, move_axis, narrow
from tensorweld.support.errors import ShapeError, UnsupportedError

__all__ = ["pad"]

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
}


def _pairs(name: str, given: Any, rank: int) -> list[list[Any]]:
    """A (before, after) pair for each axis, from anything that broadcasts to those."""
    rows = as_items(given) if is_sequence(given) else [given]
    rows = [as_items(row) for row in rows] if is_sequence(rows[0]) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"expected {name} as a number, a pair, or a pair for each of {rank} axes, got {given}")
    return [[row[0], row[-1]] for row in (rows * rank)[:rank]]


def _repeated(x: Value, axis: int, start: Size, size: Size, mode: str) -> Value:
    """The elements at these positions beyond an end of the axis."""
    builder, length = current_builder(), x.shape[axis]
    has_source = any_equal((size, 0), (symbolic.minimum(length, 1), 1))
    builder.require(has_source, ShapeError, f"cannot pad the empty axis {axis} with mode={mode!r}")
    return picked(x, SOURCES[mode](positions((size,), 0, start), from_size(length)), axis)


def _ramp(x: Value, axis: int, size: Size, end: Any, side: int) -> Value:
    """From the value at the far end towards the edge."""
    current_builder().require(at_least(x.shape[axis], 1), ShapeError, f"cannot pad the empty axis {axis} with a ramp")
    edge = as_tracer(element_at(x, axis, -side))
    ramp = move_axis(as_value(linspace(astype(as_value(end), float64), edge, size, False, dtype=x.dtype)), 0, axis)
    return flip(ramp, axis) if side else ramp


def _statistic(x: Value, axis: int, mode: str, length: Any, side: int) -> Value:
    count = x.shape[axis] if length is None else symbolic.minimum(as_size(length), x.shape[axis])
    current_builder().require(at_least(count, 1), ShapeError, f"mode={mode!r} needs elements along axis {axis}")
    near = narrow(x, axis, (x.shape[axis] - count) * side, count)
    found = as_value(_STATISTICS[mode](as_tracer(near), axis, keepdims=True))
    return astype(rint(found) if is_a(x.dtype, Category.INTEGER) else found, x.dtype)


@array_function(np.pad)
def pad(
    x: Value,
    /,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Value:
    """Extends each axis, in any of NumPy's named modes."""
    if mode not in ("constant", "empty", "linear_ramp", *SOURCES, *_STATISTICS) or reflect_type != "even":
        raise UnsupportedError(f"pad has NumPy's named modes and even reflections, got {mode!r} and {reflect_type!r}")
    name, given = {"constant": ("constant_values", constant_values), "linear_ramp": ("end_values", end_values)}.get(
        mode, ("stat_length", stat_length)
    )
    settings = _pairs(name, given, x.rank)

    def margin(x: Value, axis: int, size: Size, side: int) -> Value:
        shape, setting = with_entry(x.shape, axis, size), settings[axis][side]
        if mode in SOURCES:
            return _repeated(x, axis, x.shape[axis] if side else -size, size, mode)
        if mode == "linear_ramp":
            return _ramp(x, axis, size, setting, side)
        if mode in _STATISTICS:
            return broadcast_to(_statistic(x, axis, mode, setting, side), shape)
        return full(shape, 0 if mode == "empty" else astype(as_value(setting), x.dtype), x.dtype)

    for axis, widths in enumerate(_pairs("pad_width", pad_width, x.rank)):
        require_shape(sizes := as_shape(widths))
        parts = [margin(x, axis, size, side) for side, size in enumerate(sizes) if size != 0]
        parts.insert(sizes[0] != 0, x)
        x = concat(*parts, axis=axis) if len(parts) > 1 else x
    return x
