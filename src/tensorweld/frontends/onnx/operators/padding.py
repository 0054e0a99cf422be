"""Padding, which also crops where an amount is negative."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.frontends.onnx.table import Integers, as_scalar, choose, known_integers, operator, sizes_of
from tensorweld.ir import symbolic
from tensorweld.ir.conditions import at_least
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import Size
from tensorweld.ir.types import with_entry
from tensorweld.ops import indexing, views
from tensorweld.ops.arithmetic import maximum, minimum, remainder
from tensorweld.ops.creation import from_size, full, positions


def _reflected(position: Value, extent: Value) -> Value:
    period = maximum(2 * extent - 2, 1)
    offset = remainder(position, period)
    return minimum(offset, period - offset)


# From a position that may lie outside an axis, and the axis's extent, to the position that is read.
_SOURCES: dict[str, Callable[[Value, Value], Value] | None] = {
    "constant": None,
    "edge": lambda position, extent: minimum(maximum(position, 0), extent - 1),
    "reflect": _reflected,
    "wrap": remainder,
}


@operator("Pad")
def pad(
    x: Value,
    pads: Integers,
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
    value: float = 0,
) -> Value:
    source, amounts = choose("mode", mode, _SOURCES), sizes_of(pads, "pad")
    chosen = range(x.rank) if axes is None else views.normalize_axes(known_integers(axes, "axes"), x.rank)
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"expected two pads for each of {len(chosen)} axes, got {len(amounts)}")
    fill = value if constant_value is None else as_scalar(constant_value)
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :]):
        x = _cropped(x, axis, symbolic.maximum(-before, 0), symbolic.maximum(-after, 0))
        before, after = symbolic.maximum(before, 0), symbolic.maximum(after, 0)
        if source is None:
            x = pad_axis(x, axis, before, after, fill)
        elif (before, after) != (0, 0):
            extent = x.shape[axis]
            counted = positions(x.builder, [before + extent + after], 0, -before)
            x = indexing.take(x, source(counted, from_size(x.builder, extent)), axis, wraps=False)
    return x


def _cropped(x: Value, axis: int, before: Size, after: Size) -> Value:
    message = ("cannot crop ", before, " and ", after, f" elements from axis {axis} of shape ", x.shape)
    rest = x.shape[axis] - before - after
    x.builder.require(at_least(rest, 0), ShapeError, *message)
    return x if (before, after) == (0, 0) else views.narrow(x, axis, before, rest)


def pad_axis(x: Value, axis: int, before: Size, after: Size, fill: Value | float = 0) -> Value:
    """For amounts that are not negative."""
    front, back = (
        [] if size == 0 else [full(x.builder, with_entry(x.shape, axis, size), fill, x.dtype)]
        for size in (before, after)
    )
    return views.concat(*front, x, *back, axis=axis) if front or back else x
