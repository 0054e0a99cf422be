"""Packs constant right operands into the tiles' panels, once, and lets go of the originals."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.kernel.loops import Contraction, extent, mentioned_in
from tensorweld.ir.kernel.scalar import Buffer, Load
from tensorweld.ir.shapes.symbolic import Symbol, loop_variable, stride, substitute
from tensorweld.plan.steps import Launch
from tensorweld.system.reading import Pages


@dataclass(frozen=True)
class Panels:
    """A stack of matrices inside a flat array, and the width of the panels that each is cut into."""

    start: int
    shape: tuple[int, ...]  # The count, the depth and the columns.
    strides: tuple[int, ...]
    width: int
    group: int  # How many neighbours along the depth lie side by side.
    parts: int  # How many equal parts of a panel's row take turns, element by element.

    @property
    def packed_shape(self) -> tuple[int, ...]:
        count, depth, columns = self.shape
        return count, -(-columns // self.width), -(-depth // self.group), self.width, self.group

    def matrices_in(self, flat: Array) -> Array:
        return as_strided(flat[self.start :], self.shape, [step * flat.itemsize for step in self.strides])

    def is_all_of(self, element_count: int) -> bool:
        count, depth, columns = self.shape
        is_dense = self.strides[1:] in ((columns, 1), (1, depth)) and (count == 1 or self.strides[0] == depth * columns)
        return is_dense and count * depth * columns == element_count


@dataclass(frozen=True)
class Weights:
    buffer: Buffer
    constant: Constant
    panels: Panels
    factors: Factors


def stacking_axis(contraction: Contraction) -> Symbol:
    """The batch axis that picks one of several right operands, or else an axis of length 1."""
    picking = (axis for axis in contraction.batch if axis in contraction.product.right.free)
    return next(picking, loop_variable("matrix", 1))


def packable_weights(contraction: Contraction, launch: Launch, target: Target) -> Weights | None:
    """The right operand, if it is a fixed matrix or a stack of them inside a constant."""
    if (factors := Factors.of(contraction.product, target, has_weights=True)) is None:
        return None
    right = factors.stored_right(contraction.product)
    axes = (stacking_axis(contraction), contraction.product.depth, contraction.column)
    if not isinstance(right, Load) or right.buffer in mentioned_in((contraction.product.left, contraction.body)):
        return None
    constant = launch.storages[launch.kernel.buffers.index(right.buffer)].constant
    numbers = (
        substitute(right.offset, dict.fromkeys(axes, 0)),
        *map(extent, axes),
        *(stride(right.offset, axis) for axis in axes),
    )
    fixed = [number for number in numbers if isinstance(number, int)]
    if constant is None or len(fixed) < len(numbers) or 0 in fixed[1:4]:
        return None
    factors = factors.for_weights(contraction.product, target, constant)
    panels = Panels(
        fixed[0], tuple(fixed[1:4]), tuple(fixed[4:]), Tile(target, factors).columns, factors.group, factors.parts
    )
    return Weights(right.buffer, constant, panels, factors)


def pack_weights(wanted: Sequence[Weights], read_plainly: Collection[Constant]) -> None:
    """Gives each constant its packed layout. They share one block, which huge pages can cover."""
    missing = {
        (each.constant, each.panels): each.buffer.dtype for each in wanted if each.panels not in each.constant.layouts
    }
    sizes = [int(np.prod(panels.packed_shape)) * dtype.itemsize for (_, panels), dtype in missing.items()]
    if not sizes:
        return
    memory = Pages.of(sum(sizes) + CACHE_LINE * len(sizes))
    offset = 0
    for ((constant, panels), dtype), size in zip(missing.items(), sizes):
        packed = np.ndarray(panels.packed_shape, dtype, memory, offset)
        flat = np.ascontiguousarray(constant.array).reshape(-1).view(dtype)
        for plain, panel in _pieces(panels, flat, packed):
            panel[...] = plain
        constant.layouts[panels] = packed
        offset += size + -size % CACHE_LINE
        if constant not in read_plainly and constant.dtype == dtype and panels.is_all_of(flat.size):
            constant.recover_with(partial(_unpacked, packed, panels, constant.shape))


def _pieces(layout: Panels, flat: Array, packed: Array) -> Iterator[tuple[Array, Array]]:
    """Matching views of the two layouts: the whole panels and the partial one, for each place in a group and part."""
    matrices, width = layout.matrices_in(flat), layout.width
    whole = matrices.shape[2] // width
    for place, part in product(range(layout.group), range(layout.parts)):
        rows, own = (
            matrices[:, place :: layout.group],
            slice(part * width // layout.parts, (part + 1) * width // layout.parts),
        )
        panels = packed[:, :, : rows.shape[1], part :: layout.parts, place]
        yield (
            rows[..., : whole * width].reshape(*rows.shape[:2], whole, width).swapaxes(1, 2)[..., own],
            panels[:, :whole],
        )
        rest = rows[..., whole * width :][..., own]
        yield rest, panels[:, -1, :, : rest.shape[2]]


def _unpacked(packed: Array, panels: Panels, shape: tuple[int, ...]) -> Array:
    array = np.empty(shape, packed.dtype)
    for plain, panel in _pieces(panels, array.reshape(-1), packed):
        plain[...] = panel
    return array
