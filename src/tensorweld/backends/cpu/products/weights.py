"""The form in which tiles read a constant right operand: cut into panels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.cpu.target import Target
from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.graph.constant import Constant, Derivation, Undoing
from tensorweld.ir.kernel.loops import Contraction, extent, mentioned_in
from tensorweld.ir.kernel.scalar import Buffer, Load
from tensorweld.ir.shapes.symbolic import Symbol, loop_variable, stride, substitute
from tensorweld.plan.steps import Launch


@dataclass(frozen=True)
class Panels(Derivation):
    """A stack of matrices inside a flat array, cut into panels. Its shape is (count, panels, steps, width, group).

    A group is the neighbours along the depth that lie side by side.
    """

    start: int
    sizes: tuple[int, ...]  # The count, the depth and the columns.
    strides: tuple[int, ...]
    parts: int  # How many equal parts of a panel's row take turns, element by element.

    def fill(self, result: Array, source: Array) -> None:
        for plain, panel in self._pieces(np.ascontiguousarray(source).reshape(-1).view(self.dtype), result):
            panel[...] = plain

    def undoing(self, source: Constant) -> Undoing | None:
        count, depth, columns = self.sizes
        is_dense = self.strides[1:] in ((columns, 1), (1, depth)) and (count == 1 or self.strides[0] == depth * columns)
        is_all = (
            is_dense and math.prod(self.sizes) * self.dtype.itemsize == math.prod(source.shape) * source.dtype.itemsize
        )
        return partial(self._unpacked, source.shape, source.dtype) if is_all else None

    def _unpacked(self, shape: tuple[int, ...], dtype: DType, packed: Array) -> Array:
        array = np.empty(shape, dtype)
        for plain, panel in self._pieces(array.reshape(-1).view(self.dtype), packed):
            plain[...] = panel
        return array

    def _pieces(self, flat: Array, packed: Array) -> Iterator[tuple[Array, Array]]:
        """Matching views of both forms: the whole panels and the partial one, for each place in a group and part."""
        matrices = as_strided(flat[self.start :], self.sizes, [step * flat.itemsize for step in self.strides])
        width, group = self.shape[-2:]
        whole = matrices.shape[2] // width
        for place, part in product(range(group), range(self.parts)):
            rows, own = matrices[:, place::group], slice(part * width // self.parts, (part + 1) * width // self.parts)
            panels = packed[:, :, : rows.shape[1], part :: self.parts, place]
            cut = rows[..., : whole * width].reshape(*rows.shape[:2], whole, width)
            yield cut.swapaxes(1, 2)[..., own], panels[:, :whole]
            rest = rows[..., whole * width :][..., own]
            yield rest, panels[:, -1, :, : rest.shape[2]]


@dataclass(frozen=True)
class Weights:
    buffer: Buffer
    packed: Constant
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
    (count, depth, columns), width, group = fixed[1:4], Tile(target, factors).columns, factors.group
    shape = count, -(-columns // width), -(-depth // group), width, group
    panels = Panels(right.dtype, shape, fixed[0], (count, depth, columns), tuple(fixed[4:]), factors.parts)
    return Weights(right.buffer, constant.derived(panels), factors)
