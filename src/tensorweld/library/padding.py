"""Padding, which also crops where an amount is negative."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.hints import TYPICAL_SIZE, at_typical_sizes
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops import indexing, views
from tensorweld.ops.arithmetic import maximum, minimum, remainder
from tensorweld.ops.creation import from_size, full, positions, require_shape
from tensorweld.ops.elementwise import select

# From a position that may lie outside an axis, and the axis's extent, to the position that is read.
_Source = Callable[[Value, Value], Value]


def _reflected(position: Value, extent: Value) -> Value:
    period = maximum(2 * extent - 2, 1)
    offset = remainder(position, period)
    return minimum(offset, period - offset)


def _mirrored(position: Value, extent: Value) -> Value:
    offset = remainder(position, 2 * extent)
    return minimum(offset, 2 * extent - 1 - offset)


# By NumPy's names.
SOURCES: dict[str, _Source] = {
    "edge": lambda position, extent: minimum(maximum(position, 0), extent - 1),
    "reflect": _reflected,
    "symmetric": _mirrored,
    "wrap": remainder,
}


def pad(x: Value, margins: Mapping[int, tuple[Size, Size]], mode: str, fill: Value) -> Value:
    """`margins` has the amounts before and after, by axis. The mode is "constant" or one of `SOURCES`."""
    builder = current_builder()
    margins = {axis: pair for axis, pair in margins.items() if pair != (0, 0)}
    shape = [size + sum(margins.get(axis, ())) for axis, size in enumerate(x.shape)]
    require_shape(shape)
    if mode != "constant":
        for axis, (before, after) in margins.items():
            x = _repeated(x, axis, before, after, SOURCES[mode])
    elif all(_keeps_its_sign(amount) for pair in margins.values() for amount in pair):
        for axis, pair in margins.items():
            before, after = (each if builder.decide(at_least(each, 0), likely=True) else 0 for each in pair)
            x = pad_axis(x, axis, before, after, fill)
            x = x if (before, after) == pair else views.narrow(x, axis, before - pair[0], shape[axis])
    else:
        x = _shifted(x, {axis: before for axis, (before, _) in margins.items()}, shape, fill)
    return x


def _keeps_its_sign(amount: Size) -> bool:
    """Whether it is worth a guard. `n - 5` is not: a short input would have to wait for another program."""
    signs = {at_typical_sizes(amount, size) >= 0 for size in (1, TYPICAL_SIZE)}
    return current_builder().is_known_on_entry(amount) and len(signs) == 1


def _repeated(x: Value, axis: int, before: Size, after: Size, source: _Source) -> Value:
    """What is cropped is gone before anything is repeated."""
    front, back = (maximum(from_size(-amount), 0) for amount in (before, after))
    extent = from_size(x.shape[axis]) - front - back
    counted = positions([before + x.shape[axis] + after], 0, -before) - front
    places = select(extent > 0, source(counted, extent) + front, from_size(x.shape[axis]))
    return indexing.take(x, places, axis, wraps=False)


def _shifted(x: Value, offsets: Mapping[int, Size], shape: Sequence[Size], fill: Value) -> Value:
    """One gather, for amounts whose signs are unknown. Slices for them would take long to compile."""
    place, is_inside = full(shape, 0, int64), full(shape, True, bool_)
    for axis, size in enumerate(x.shape):
        position, extent = positions(shape, axis, -offsets.get(axis, 0)), from_size(size)
        place, is_inside = place * extent + position, is_inside & (position >= 0) & (position < extent)
    extended = views.concat(views.flatten(fill), views.flatten(x), axis=0)
    return indexing.gather(extended, select(is_inside, place + 1, 0))


def pad_axis(x: Value, axis: int, before: Size, after: Size, fill: Value | float = 0) -> Value:
    """For amounts that are not negative."""
    front, back = (
        [] if size == 0 else [full(with_entry(x.shape, axis, size), fill, x.dtype)] for size in (before, after)
    )
    return views.concat(*front, x, *back, axis=axis) if front or back else x
