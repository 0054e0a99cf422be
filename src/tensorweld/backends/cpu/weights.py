"""Packs constant right operands into the tiles' panels, once, and lets go of the originals."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorweld.backends.cpu.factors import Factors
from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.backends.cpu.tiles import Tile
from tensorweld.ir.constant import Constant
from tensorweld.ir.dtypes import Array
from tensorweld.ir.loops import Contraction, extent, mentioned_in
from tensorweld.ir.scalar import Buffer, Load
from tensorweld.ir.symbolic import stride, substitute
from tensorweld.kernels.plan import Launch


@dataclass(frozen=True)
class Panels:
    """A matrix inside a flat array, and the width of the panels that it is cut into."""

    start: int
    shape: tuple[int, int]
    strides: tuple[int, int]
    width: int
    group: int  # How many neighbours along the depth lie side by side.

    @property
    def packed_shape(self) -> tuple[int, int, int, int]:
        return -(-self.shape[1] // self.width), -(-self.shape[0] // self.group), self.width, self.group

    def matrix_in(self, flat: Array) -> Array:
        return as_strided(flat[self.start :], self.shape, [step * flat.itemsize for step in self.strides])

    def is_all_of(self, element_count: int) -> bool:
        depth, columns = self.shape
        return depth * columns == element_count and self.strides in ((columns, 1), (1, depth))


@dataclass(frozen=True)
class Weights:
    buffer: Buffer
    constant: Constant
    panels: Panels


def packable_weights(contraction: Contraction, launch: Launch, target: Target) -> Weights | None:
    """The right operand, if it is a fixed matrix inside a constant."""
    if (factors := Factors.of(contraction.product, target, has_weights=True)) is None:
        return None
    right, axes = factors.stored_right(contraction.product), (contraction.product.depth, contraction.column)
    if not isinstance(right, Load) or right.buffer in mentioned_in((contraction.product.left, contraction.body)):
        return None
    constant = launch.storages[launch.kernel.buffers.index(right.buffer)].constant
    numbers = (
        substitute(right.offset, dict.fromkeys(axes, 0)),
        *map(extent, axes),
        *(stride(right.offset, axis) for axis in axes),
    )
    fixed = [number for number in numbers if isinstance(number, int)]
    if constant is None or len(fixed) < len(numbers) or 0 in fixed[1:3]:
        return None
    panels = Panels(fixed[0], (fixed[1], fixed[2]), (fixed[3], fixed[4]), Tile(target, factors).columns, factors.group)
    return Weights(right.buffer, constant, panels)


def pack_weights(wanted: Sequence[Weights], read_plainly: Collection[Constant]) -> None:
    """Gives each constant its packed layout. They share one mapping, which large pages can cover."""
    missing = {
        (each.constant, each.panels): each.buffer.dtype for each in wanted if each.panels not in each.constant.layouts
    }
    sizes = [int(np.prod(panels.packed_shape)) * dtype.itemsize for (_, panels), dtype in missing.items()]
    if not sizes:
        return
    memory = mmap.mmap(-1, sum(sizes) + CACHE_LINE * len(sizes), flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # A kernel built without them refuses the advice.
            memory.madvise(mmap.MADV_HUGEPAGE)
    offset = 0
    for ((constant, panels), dtype), size in zip(missing.items(), sizes):
        packed = np.ndarray(panels.packed_shape, dtype, memory, offset)
        flat = np.ascontiguousarray(constant.array).reshape(-1).view(dtype)
        for plain, panel in _pieces(panels.matrix_in(flat), packed):
            panel[...] = plain
        constant.layouts[panels] = packed
        offset += size + -size % CACHE_LINE
        if constant not in read_plainly and constant.dtype == dtype and panels.is_all_of(flat.size):
            constant.recover_with(partial(_unpacked, packed, panels, constant.shape))


def _pieces(matrix: Array, packed: Array) -> Iterator[tuple[Array, Array]]:
    """Matching views of the two layouts: the whole panels and the partial one, for each place in a group."""
    width, group = packed.shape[2:]
    whole, rest = divmod(matrix.shape[1], width)
    for place in range(group):
        rows = matrix[place::group]
        panels = packed[:, : len(rows), :, place]
        yield rows[:, : whole * width].reshape(len(rows), whole, width).transpose(1, 0, 2), panels[:whole]
        yield rows[:, whole * width :], panels[-1, :, :rest]


def _unpacked(packed: Array, panels: Panels, shape: tuple[int, ...]) -> Array:
    array = np.empty(shape, packed.dtype)
    for plain, panel in _pieces(panels.matrix_in(array.reshape(-1)), packed):
        plain[...] = panel
    return array
