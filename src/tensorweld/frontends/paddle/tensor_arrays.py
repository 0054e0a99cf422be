"""Tensor arrays, which is what Python's lists become when a loop appends to them.

An array is held as one or two tensors, so that a loop can carry it. Its elements may differ in their first size.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tensorweld.frontends.common.branching import require_value
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import any_equal
from tensorweld.ir.shapes.symbolic import Size, maximum, minimum
from tensorweld.library.guards import require_between
from tensorweld.ops import logic, views
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import select
from tensorweld.ops.indexing import element_at, element_position
from tensorweld.ops.reductions import reduce_max
from tensorweld.support.errors import DTypeError, IndexingError, ShapeError, UnsupportedError


@dataclass(frozen=True)
class Empty:
    """An array that has never been written, so that its elements have no type."""

    length: Size = 0


@dataclass(frozen=True)
class Stack:
    """Elements of one shape, along a new first axis."""

    rows: Value

    @property
    def length(self) -> Size:
        return self.rows.shape[0]


@dataclass(frozen=True)
class Ragged:
    """Element `i` is `rows[ends[i - 1] : ends[i]]`."""

    rows: Value
    ends: Value

    @property
    def length(self) -> Size:
        return self.ends.shape[0]

    def start(self, index: Size) -> Size:
        """Where an element starts, or for the length, where the last one ends."""
        starts = views.concat(positions([1], 0), self.ends, axis=0)
        return current_builder().define_size(element_at(starts, 0, index), "start")


TensorArray: TypeAlias = Empty | Stack | Ragged


def as_ragged(array: Stack | Ragged) -> Ragged:
    if isinstance(array, Ragged):
        return array
    count, height, *rest = array.rows.shape
    rows = views.reshape(array.rows, shape=(count * height, *rest))
    return Ragged(rows, positions([count], 0, height, height))


def as_stack(array: TensorArray) -> Value:
    """The elements along a new first axis. They must have one shape."""
    if isinstance(array, Empty):
        raise ShapeError("expected a tensor array with elements, got an empty one")
    if isinstance(array, Stack):
        return array.rows
    (total, *rest) = array.rows.shape
    height = total // maximum(array.length, 1)
    is_uneven = reduce_max(logic.not_equal(array.ends, positions([array.length], 0, height, height)), axes=[0])
    require_value(views.reshape(is_uneven, shape=()), False, ShapeError("expected a tensor array of equal shapes"))
    return views.reshape(array.rows, shape=(array.length, height, *rest))


def read(array: TensorArray, index: Size) -> Value:
    if isinstance(array, Empty):
        raise IndexingError("cannot read from an empty tensor array")
    position = element_position(array.ends if isinstance(array, Ragged) else array.rows, 0, index)
    if isinstance(array, Stack):
        return element_at(array.rows, 0, position)
    start = array.start(position)
    return views.narrow(array.rows, 0, start, maximum(array.start(position + 1) - start, 0))


def written(array: TensorArray, index: Size, x: Value) -> TensorArray:
    """With `x` in place of an element, or after the last."""
    message = ("expected an index from 0 to ", array.length, " to write to in a tensor array, got ", index)
    require_between(index, 0, array.length, IndexingError, *message)
    if isinstance(array, Empty):
        return Stack(views.expand_dims(x, [0]))
    return _spliced(array, index, minimum(index + 1, array.length), x)


def without(array: TensorArray, index: Size) -> TensorArray:
    """For an index that `read` has accepted."""
    assert not isinstance(array, Empty)
    position = views.from_either_end(index, array.length)
    return _spliced(array, position, position + 1, None)


def _spliced(array: Stack | Ragged, first: Size, beyond: Size, x: Value | None) -> TensorArray:
    """With `x`, or nothing, in place of the elements from `first` up to `beyond`."""
    if x is not None and (x.dtype, x.rank) != (array.rows.dtype, array.rows.rank - isinstance(array, Stack)):
        error = DTypeError if x.dtype != array.rows.dtype else UnsupportedError
        raise error(f"expected the elements of a tensor array to have one dtype and rank, got another: {x.type}")
    if isinstance(array, Stack) and (x is None or x.shape[:1] == array.rows.shape[1:2]):
        return Stack(_replaced(array.rows, first, beyond, None if x is None else views.expand_dims(x, [0])))
    array = as_ragged(array)
    start, stop, height = array.start(first), array.start(beyond), 0 if x is None else x.shape[0]
    is_later = positions([array.length], 0) >= from_size(beyond)
    ends = select(is_later, array.ends + from_size(start + height - stop), array.ends)
    new_end = None if x is None else positions([1], 0, start + height)
    return Ragged(_replaced(array.rows, start, stop, x), _replaced(ends, first, beyond, new_end))


def _replaced(rows: Value, start: Size, stop: Size, new: Value | None) -> Value:
    """Without rows yet, the old sizes of a row mean nothing."""
    count = rows.shape[0]
    if new is not None:
        message = (
            "a tensor array's elements may differ only in their first size, got ",
            new.shape,
            " after ",
            rows.shape,
        )
        for old, size in zip(rows.shape[1:], new.shape[1:]):
            current_builder().require(any_equal((count, 0), (old, size)), UnsupportedError, *message)
        rows = views.reshape(rows, shape=(count, *new.shape[1:]))
    front, back = views.narrow(rows, 0, 0, maximum(start, 0)), views.narrow(rows, 0, stop, maximum(count - stop, 0))
    return views.concat(
        *(each for each in (front, new, back) if each is front or (each is not None and each.shape[0] != 0)), axis=0
    )
