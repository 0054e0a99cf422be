"""What is known once a call's sizes are. A GPU's schedules are chosen from these, launch by launch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod

from tensorweld.ir.kernel.loops import extent
from tensorweld.ir.kernel.scalar import Buffer, Indirect, is_direct
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Atom, Size, SizeFunction, Symbol

BLOCK_ALIGNMENT = 256  # Of every allocation and every part of one, as cuBLASLt prefers.


def aligned_bytes(count: int) -> int:
    return -(-count // BLOCK_ALIGNMENT) * BLOCK_ALIGNMENT


def value_of(size: Size, values: Mapping[Symbol, int]) -> int:
    """With loop variables and indices from data at 0. Far quicker than substituting."""
    if isinstance(size, int):
        return size
    if isinstance(size, Symbol):
        return values[size] if size.extent is None else 0
    if isinstance(size, Indirect):
        return 0
    if isinstance(size, SizeFunction):
        result = symbolic.FUNCTIONS[size.function](*(value_of(each, values) for each in size.arguments))
        assert isinstance(result, int)
        return result
    return sum(factor * prod(value_of(atom, values) for atom in atoms) for atoms, factor in size.terms)


def is_fixed(size: Size) -> bool:
    """Whether the size is known before a launch, and so is the same throughout it."""
    return is_direct(size) and all(each.extent is None for each in symbolic.free(size))


@dataclass
class Facts:
    """`values` has the kernel's sizes, and those that its stages add."""

    values: dict[Symbol, int]
    capacities: Mapping[Buffer, int]  # In elements.
    misalignments: Mapping[Buffer, int]  # In bytes, past a multiple of the widest vector.
    resident_threads: int  # How many the GPU holds at once.
    workspace: dict[Buffer, int] = field(default_factory=dict)  # The offsets of what passes between stages.
    workspace_bytes: int = 0
    _reserved: dict[Buffer, int] = field(default_factory=dict)

    def __call__(self, size: Size) -> int:
        return value_of(size, self.values)

    def count(self, axes: Iterable[Symbol]) -> int:
        return prod(max(self(extent(axis)), 0) for axis in axes)

    def reserve(self, buffer: Buffer, count: int) -> None:
        """A buffer moves if it needs more room than before, so its offset holds only once all stages are made."""
        if count > self._reserved.get(buffer, -1):
            self.workspace[buffer], self._reserved[buffer] = self.workspace_bytes, count
            self.workspace_bytes += aligned_bytes(count * buffer.dtype.itemsize)

    def stride(self, offset: Size, axis: Symbol) -> int | None:
        stride = symbolic.stride(offset, axis)
        return self(stride) if stride is not None and is_fixed(stride) else None

    def divides(self, divisor: int, size: Size) -> bool:
        """Whether the size is a multiple of `divisor` in every iteration."""

        def known_factor(atom: Atom) -> int:
            if is_fixed(atom):
                return self(atom)
            if isinstance(atom, SizeFunction) and atom.function in ("min", "max"):
                return divisor if all(self.divides(divisor, each) for each in atom.arguments) else 1
            return 1

        return all(factor * prod(map(known_factor, atoms)) % divisor == 0 for atoms, factor in symbolic.terms(size))
