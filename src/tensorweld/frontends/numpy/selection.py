"""NumPy's indexing rules: from what stands between the brackets to the elements that it selects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.lifting import active_trace, as_size, as_value, is_python_int
from tensorweld.frontends.numpy.stand_in import holds_stand_in
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import bool_, int64, uint64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import Condition, less
from tensorweld.ir.shapes.symbolic import Size, Sym, maximum, minimum
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.indexing import check_every_index, coordinates, element_position, gather, nonzero
from tensorweld.ops.views import (
    broadcast_shapes,
    broadcast_to,
    conform,
    expand_dims,
    reshape,
    slice_range,
    strided_slice,
)
from tensorweld.support.errors import IndexingError, ShapeError

_BEYOND_ANY_AXIS = 2**60  # A slice may end at any Python int, but arithmetic on sizes has 64 bits.


@dataclass(frozen=True)
class _Entry:
    """What an index does to one axis: a slice, an int (`is_dropped`) or an array (`picks`).

    `axis` is None for a new axis.
    """

    axis: int | None
    size: Size
    start: Size = 0
    step: Size = 1
    is_dropped: bool = False
    picks: Value | None = None


def _lift(item: Any) -> Any:
    """None, an ellipsis or a slice as it is, an int as a size, and anything else as an array."""
    if item is None or item is Ellipsis or type(item) is slice:
        return item
    if is_python_int(item) or issubclass(type(item), np.integer):
        return as_size(item)
    if type(item) is Tracer and item.dtype == uint64 and item.ndim == 0:
        as_size(item)  # Unlike an array of them, it does not wrap to a negative index.
    if isinstance(item, list | tuple | range | bool | np.ndarray | np.generic | Tracer):
        if not holds_stand_in(item):
            is_empty_list = not isinstance(item, np.ndarray) and np.size(item) == 0
            item = np.asarray(item, int64 if is_empty_list else None)
        else:
            item = as_value(item)
        if item.dtype.kind in "biu":
            return item
    what = f"{item.dtype} values" if hasattr(item, "dtype") else type(item).__name__
    raise IndexingError(f"expected ints, slices, None, ... or integer or bool arrays as an index, got {what}")


def _slice_end(end: Any) -> Size | None:
    size = None if end is None else as_size(end)
    return max(-_BEYOND_ANY_AXIS, min(size, _BEYOND_ANY_AXIS)) if isinstance(size, int) else size


def _slice_step(step: Any) -> Size:
    """Kernels are faster for knowing it, so it is symbolic only where no guard could give it. Its sign is decided."""
    trace, size = active_trace(), 1 if step is None else as_size(step)
    if trace.can_know(size):
        return trace.pin(size)
    current_builder().require(Condition(size, "!="), ShapeError, "a slice's step must not be zero")
    return maximum(size, 1) if trace.decide(less(0, size)) else minimum(size, -1)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Value | np.ndarray) and item.dtype == bool_


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return len(item.shape) if _is_mask(item) else 1


def _conform_mask(mask: Any, shape: Shape) -> Value:
    value = as_value(mask)
    try:
        return conform(value, shape, "a bool index has shape ", value.shape, ", but its axes have ", shape)
    except ShapeError as error:
        raise IndexingError(error.message) from None


class Selection:
    """An index, checked against an array. It applies to any value of that array's shape."""

    def __init__(self, x: Value, index: Any) -> None:
        self._x = x
        self._items = [_lift(item) for item in (index if isinstance(index, tuple) else (index,))]
        used = sum(map(_axes_used, self._items))
        if used > x.rank:
            raise IndexingError(f"too many indices: the array has rank {x.rank}, but {used} axes are indexed")
        ellipses = sum(item is Ellipsis for item in self._items)
        if ellipses > 1:
            raise IndexingError(f"an index can have one ellipsis, got {ellipses}")
        self._has_ellipsis = bool(ellipses)
        self._spare_axes = x.rank - used
        self._known_entries: list[_Entry] | None = None
        originals = index if isinstance(index, tuple) else (index,)
        # NumPy's integer scalars index like ints, and 0-d arrays like any other array.
        self.is_basic = not any(
            isinstance(item, Value | np.ndarray) and not isinstance(original, np.integer)
            for item, original in zip(self._items, originals)
        )

    @property
    def only_mask(self) -> Value | None:
        """The index, if it is a single bool array, with an axis for each of the array's."""
        if len(self._items) != 1 or not _is_mask(mask := self._items[0]):
            return None
        rank = len(mask.shape)
        return expand_dims(_conform_mask(mask, self._x.shape[:rank]), range(rank, self._x.rank))

    @property
    def is_everything(self) -> bool:
        return all(item is Ellipsis or (type(item) is slice and item == slice(None)) for item in self._items)

    def gives_scalar(self, result: Value) -> bool:
        return result.rank == 0 and not self._has_ellipsis

    @property
    def _entries(self) -> list[_Entry]:
        # Worked out on first need, since a write through a mask may get by without its positions.
        if self._known_entries is None:
            self._known_entries = []
            axis = 0
            for item in self._items if self._has_ellipsis else [*self._items, Ellipsis]:
                self._known_entries += self._entries_of(item, axis)
                axis += self._spare_axes if item is Ellipsis else _axes_used(item)
        return self._known_entries

    def _entries_of(self, item: Any, axis: int) -> list[_Entry]:
        shape = self._x.shape
        if item is None:
            return [_Entry(None, 1)]
        if item is Ellipsis:
            return [_Entry(each, shape[each]) for each in range(axis, axis + self._spare_axes)]
        if type(item) is slice:
            step = _slice_step(item.step)
            start, stop = _slice_end(item.start), _slice_end(item.stop)
            first, length = slice_range(current_builder().tamed(shape[axis]), start, stop, step)
            return [_Entry(axis, active_trace().tightened(length), active_trace().tightened(first), step)]
        if _is_mask(item):
            mask = _conform_mask(item, shape[axis : axis + len(item.shape)])
            if isinstance(item, np.ndarray):
                found = [as_value(each) for each in np.nonzero(np.atleast_1d(item))]
            else:
                found = nonzero(mask)
            if mask.rank == 0:
                return [_Entry(None, 1, picks=found[0])]
            return [_Entry(each, shape[each], picks=picks) for each, picks in enumerate(found, axis)]
        if isinstance(item, Value | np.ndarray):
            return [_Entry(axis, shape[axis], picks=check_every_index(as_value(item), extent=shape[axis]))]
        return [_Entry(axis, 1, active_trace().tightened(element_position(self._x, axis, item)), is_dropped=True)]

    def _place(self) -> int:
        """Where the arrays' axes go: in their own place if they and the ints are neighbours, else first."""
        is_advanced = [not (item is None or item is Ellipsis or type(item) is slice) for item in self._items]
        first, count = is_advanced.index(True), sum(is_advanced)
        if not all(is_advanced[first : first + count]):
            return 0
        return sum(self._spare_axes if item is Ellipsis else 1 for item in self._items[:first])

    def _picks(self) -> dict[int, Value]:
        """The index arrays, by axis of the sliced array."""
        kept = [entry for entry in self._entries if not entry.is_dropped]
        picks = {axis: entry.picks for axis, entry in enumerate(kept) if entry.picks is not None}
        try:
            if picks:
                broadcast_shapes(*picks.values())
        except ShapeError as error:
            raise IndexingError(f"index arrays must broadcast: {error.message}") from None
        return picks

    def _sliced(self, x: Value) -> Value:
        own = [entry for entry in self._entries if entry.axis is not None]
        starts, steps, sizes = (tuple(getattr(each, name) for each in own) for name in ("start", "step", "size"))
        if any(isinstance(step, Sym) for step in steps):
            x = gather(x, *(positions(sizes, axis, *walk) for axis, walk in enumerate(zip(starts, steps))))
        elif current_builder().resolve(sizes) != x.shape or any(step != 1 for step in steps):
            x = strided_slice(x, starts=starts, steps=steps, shape=sizes)
        shape = current_builder().resolve(tuple(entry.size for entry in self._entries if not entry.is_dropped))
        return x if shape == x.shape else reshape(x, shape=shape)

    def read(self, x: Value) -> Value:
        sliced, picks = self._sliced(x), self._picks()
        return gather(sliced, *coordinates(sliced, picks, self._place())) if picks else sliced

    def coordinates(self) -> list[Value]:
        """For each axis of the array, the position of each selected element."""
        sliced, picks = self._sliced(self._x), self._picks()
        place = self._place() if picks else 0
        picked = coordinates(sliced, picks, place) if picks else []
        shape = picked[0].shape if picks else sliced.shape
        inner_rank = len(shape) - (sliced.rank - len(picks))
        slice_axes = (axis for axis in range(len(shape)) if not place <= axis < place + inner_rank)
        picked_axes = iter(picks)
        result = []
        for entry in self._entries:
            if entry.is_dropped:
                found = broadcast_to(from_size(entry.start), shape)
            elif entry.picks is not None:
                found = picked[next(picked_axes)]
            else:
                found = positions(shape, next(slice_axes), entry.start, entry.step)
            if entry.axis is not None:
                result.append(found)
        return result
