"""Lays out the tapes on which a loop saves values for its backward pass.

Each run of a frame has a *slot*, and each item that the frame saves has a tape with a row for each slot. In a
rectangular nest the slots follow from the counters, `i * m + j`, and their number is known before the loop starts.
Elsewhere a *cursor* hands them out, and the frame around notes the first one on a tape of its own. A value whose size
changes lies on a flat tape, with a cursor too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorweld.ir.dtypes import DType, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Symbol, free
from tensorweld.ir.shapes.types import Shape, TensorType
from tensorweld.ops.control import loop
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.indexing import scatter
from tensorweld.ops.views import broadcast_to, reshape, strided_slice
from tensorweld.passes.reversal.cotangents import is_tiny
from tensorweld.passes.reversal.frames import Frame, Item
from tensorweld.passes.reversal.tidying import known_count


@dataclass(eq=False)
class Cursor:
    """`starts` has what it was before each move. The outermost loop's moves once, from 0, and has none."""

    starts: Tape | None


@dataclass(eq=False)
class Tape:
    """It has `rows` for each run of the outermost loop, or else for each step of `cursor`."""

    dtype: DType
    row_shape: Shape
    rows: Size
    cursor: Cursor | None
    is_flat: bool = False

    def shape(self, lengths: Mapping[Cursor, Size]) -> Shape:
        rows = self.rows * (lengths[self.cursor] if self.cursor else 1)
        # The check that a size is not negative may be inside the loop.
        return (rows, *(symbolic.maximum(size, 0) for size in self.row_shape))


def with_row(tape: Value, slot: Size, row: Value) -> Value:
    others = (positions(row.shape, axis) for axis in range(row.rank))
    return scatter(tape, row, broadcast_to(from_size(slot), row.shape), *others, mode="set")


def row_of(tape: Value, slot: Size, shape: Shape) -> Value:
    starts, steps = (slot, *(0 for _ in shape)), (1,) * tape.rank
    return reshape(strided_slice(tape, starts=starts, steps=steps, shape=(1, *shape)), shape=shape)


# What is saved: a value, a size, or the elements that an update overwrites.
Entry: TypeAlias = Item | Node


def _type_of(entry: Entry) -> TensorType:
    if isinstance(entry, Symbol):
        return TensorType(int64, ())
    return entry.operands[1].type if isinstance(entry, Node) else entry.type


@dataclass(eq=False)
class Track:
    """The tapes of one frame. It has `stride` slots for each of its parent's, or else gets them from `cursor`."""

    frame: Frame
    stride: Size = 1
    cursor: Cursor | None = None
    tapes: dict[Entry, Tape] = field(default_factory=dict)
    inner: dict[Frame, Track] = field(default_factory=dict)  # Only those that save something.

    def state(self) -> Iterator[Tape | Cursor]:
        """What a run of the frame changes."""
        for tape in self.tapes.values():
            yield tape
            yield from _with_starts(tape.cursor) if tape.is_flat else ()
        for track in self.inner.values():
            yield from _with_starts(track.cursor)
            yield from track.state()

    def covers_its_frame(self) -> bool:
        """Whether it has a tape for all that is saved, which a later draft may have added to."""
        inner = (each for frames in self.frame.inner.values() for each in frames if _saves(each))
        is_covered = all(each in self.inner and self.inner[each].covers_its_frame() for each in inner)
        return is_covered and self.tapes.keys() >= set(_entries(self.frame))


def _with_starts(cursor: Cursor | None) -> Iterator[Tape | Cursor]:
    if cursor and cursor.starts:
        yield from (cursor, cursor.starts)


def _entries(frame: Frame) -> list[Entry]:
    return [*frame.saved, *frame.undone]


def _saves(frame: Frame) -> bool:
    return any(map(_entries, frame.walk()))


def lay_out(root: Frame, *, is_generous: bool) -> Track:
    """A generous layout has room for every branch, and for each loop up to its limit, to do without cursors."""
    changing = {item for frame in root.walk() for item in frame.positions if isinstance(item, Symbol)}

    def is_steady(*sizes: Size) -> bool:
        """Whether they can be computed before the loop, and so before its checks, without failing."""
        calls = (atom for atom in symbolic.atoms_in(*sizes) if isinstance(atom, SizeFunction))
        is_safe = all(
            call.function in ("min", "max") or (call.function != "broadcast" and isinstance(call.arguments[1], int))
            for call in calls
        )
        return is_safe and changing.isdisjoint(free(*sizes))

    def stride_of(frame: Frame) -> Size | None:
        if frame.owner.op is not loop:
            is_light = all(
                is_tiny(_type_of(entry)) and each.owner.op is not loop
                for each in frame.walk()
                for entry in _entries(each)
            )
            return 1 if is_light or is_generous else None
        count, limit = known_count(frame.owner), current_builder().resolve(frame.owner.attributes["limit"])
        if frame is root:
            return count
        if count is None and is_generous and limit is not None:
            count = symbolic.maximum(limit, 0)
        return count if count is not None and is_steady(count) else None

    def track_of(frame: Frame, rows: Size, cursor: Cursor | None) -> Track:
        if (stride := stride_of(frame)) is None:
            track = Track(frame, cursor=Cursor(None if frame is root else Tape(int64, (), rows, cursor)))
            rows, cursor = 1, track.cursor
        else:
            track, rows = Track(frame, stride), rows * stride
        for entry in _entries(frame):
            if is_steady(*(type := _type_of(entry)).shape):
                track.tapes[entry] = Tape(type.dtype, type.shape, rows, cursor)
            else:
                track.tapes[entry] = Tape(type.dtype, (), 1, Cursor(Tape(int64, (), rows, cursor)), is_flat=True)
        inner = (each for frames in frame.inner.values() for each in frames)
        track.inner = {each: track_of(each, rows, cursor) for each in inner if _saves(each)}
        return track

    return track_of(root, 1, None)
