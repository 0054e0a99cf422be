"""Tensor types, and the arithmetic between an element's index and its offset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorweld.ir.dtypes import SHORT_NAMES, DType
from tensorweld.ir.shapes.symbolic import Size, product, recombine

Shape: TypeAlias = tuple[Size, ...]
Index: TypeAlias = tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{SHORT_NAMES[self.dtype]}[{', '.join(map(str, self.shape))}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def element_count(self) -> Size:
        return product(self.shape)

    @property
    def byte_count(self) -> Size:
        return self.element_count * self.dtype.itemsize


@dataclass(frozen=True)
class RowSparseType(TensorType):
    """A tensor of this shape that is held as `row_count` of its rows, with their numbers."""

    row_count: Size

    def __str__(self) -> str:
        return f"sparse({super().__str__()}, {self.row_count})"


def row_major_strides(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def strides_in_order(shape: Sequence[Size], order: Sequence[int]) -> Shape:
    """Those of a dense tensor whose axes lie in this order in memory, from outermost to innermost."""
    permuted = row_major_strides([shape[axis] for axis in order])
    return tuple(permuted[order.index(axis)] for axis in range(len(shape)))


def offset_of(index: Sequence[Size], strides: Sequence[Size]) -> Size:
    return recombine(sum(position * stride for position, stride in zip(index, strides)))


def unravel(offset: Size, shape: Sequence[Size]) -> Index:
    """The index of the element at a row-major offset that is known to be in range."""
    reversed_index = []
    for size in reversed(shape[1:]):
        offset, position = (offset // size, offset % size) if size != 0 else (0, 0)
        reversed_index.append(position)
    return (offset, *reversed(reversed_index))[: len(shape)]


def with_entry(entries: Sequence[Size], axis: int, entry: Size) -> Shape:
    """A shape or index with one axis replaced."""
    return (*entries[:axis], entry, *entries[axis + 1 :])
