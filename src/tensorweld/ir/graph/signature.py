"""How a call's arguments meet a graph: their layouts in memory, and the symbols that they define."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.checks import check, define_size
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Symbol, free, substitute, symbol
from tensorweld.ir.shapes.types import TensorType

# The axes of a dense array from outermost to innermost, or None for an array with any other strides.
Layout: TypeAlias = tuple[int, ...] | None


@dataclass(frozen=True)
class Signature:
    """`donated` maps positions among the results to the parameters that they overwrite."""

    layouts: tuple[Layout, ...]
    donated: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def contiguous(cls, graph: Graph) -> Signature:
        return cls.row_major([param.type for param in graph.params])

    @classmethod
    def row_major(cls, types: Sequence[TensorType]) -> Signature:
        return cls(tuple(tuple(range(type.rank)) for type in types))

    def bind_strides(self, arguments: Sequence[Any]) -> dict[Symbol, int]:
        return {
            symbol: stride // array.itemsize
            for position, (layout, array) in enumerate(zip(self.layouts, arguments))
            if layout is None
            for symbol, stride in zip(stride_symbols(position, array.ndim), array.strides)
        }


def layout_of(argument: Any) -> Layout:
    """For a number, or an array in any device's memory."""
    shape = np.shape(argument)
    axes = range(len(shape))
    if not shape or 0 in shape or _is_dense(argument, axes):
        return tuple(axes)
    order = tuple(sorted(axes, key=lambda axis: -argument.strides[axis]))
    return order if _is_dense(argument, order) else None


def is_row_major(array: Any) -> bool:
    return layout_of(array) == tuple(range(array.ndim))


def _is_dense(array: Any, order: Sequence[int]) -> bool:
    reach = array.itemsize
    for axis in reversed(order):
        if array.shape[axis] != 1 and array.strides[axis] != reach:
            return False
        reach *= array.shape[axis]
    return True


def stride_symbols(position: int, rank: int) -> tuple[Symbol, ...]:
    """The strides, in elements, of a parameter without a dense layout."""
    return tuple(symbol(f"$stride{position}.{axis}", None) for axis in range(rank))


@dataclass(frozen=True)
class Interface:
    """All that a graph asks of a call. `scalars` are the int arguments that it takes as sizes, by position."""

    names: tuple[str | None, ...]
    types: tuple[TensorType, ...]
    scalars: Mapping[int, Symbol]
    guards: tuple[Condition, ...]

    @classmethod
    def of(cls, graph: Graph) -> Interface:
        positions = {param: position for position, param in enumerate(graph.params)}
        known = {size for param in graph.params for size in param.type.shape if isinstance(size, Symbol)}
        scalars, guards = {}, []
        for node in graph.nodes:
            if node.op is define_size and node.operands[0] in positions:
                scalars[positions[node.operands[0]]] = node.attributes["symbol"]
                known.add(node.attributes["symbol"])
            elif node.op is check and free(node.attributes["condition"].size) <= known:
                guards.append(node.attributes["condition"])
        names, types = tuple(param.name for param in graph.params), tuple(param.type for param in graph.params)
        return cls(names, types, scalars, tuple(guards))

    def bind(self, arguments: Sequence[Array | float]) -> dict[Symbol, int] | None:
        """The symbols that are known on entry, or None if the arguments fail a guard."""
        pairs = [pair for type, argument in zip(self.types, arguments) for pair in zip(type.shape, np.shape(argument))]
        sizes = {size: actual for size, actual in pairs if isinstance(size, Symbol)}
        sizes |= {symbol: int(arguments[position]) for position, symbol in self.scalars.items()}
        fits = all(substitute(size, sizes) == actual for size, actual in pairs)
        return sizes if fits and all(guard.substitute(sizes).truth() for guard in self.guards) else None
