"""How a call's arguments meet a graph: their layouts in memory, and the symbols that they define."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tensorweld.ir.checks import check, define_size
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph import Graph
from tensorweld.ir.symbolic import Symbol, free, substitute, symbol
from tensorweld.ir.types import TensorType

# The axes of a dense array from outermost to innermost, or None for an array with any other strides.
Layout: TypeAlias = tuple[int, ...] | None


@dataclass(frozen=True)
class Signature:
    """`donated` maps positions among the results to the parameters that they overwrite."""

    layouts: tuple[Layout, ...]
    donated: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def contiguous(cls, graph: Graph) -> Signature:
        return cls(tuple(tuple(range(param.rank)) for param in graph.params))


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


def stride_symbols(position: int, param: TensorType) -> tuple[Symbol, ...]:
    """The strides, in elements, of a parameter without a dense layout."""
    return tuple(symbol(f"$stride{position}.{axis}", None) for axis in range(param.rank))


def bind_sizes(graph: Graph, arguments: Sequence[Array | float]) -> dict[Symbol, int] | None:
    """The symbols that are known on entry, or None if the arguments fail one of the graph's guards."""
    by_param = dict(zip(graph.params, arguments))
    pairs = [pair for param, argument in by_param.items() for pair in zip(param.type.shape, np.shape(argument))]
    sizes = {size: actual for size, actual in pairs if isinstance(size, Symbol)}
    guards = []
    for node in graph.nodes:
        if node.op is define_size and node.operands[0] in by_param:
            sizes[node.attributes["symbol"]] = int(by_param[node.operands[0]])
        elif node.op is check and free(node.attributes["condition"].size) <= sizes.keys():
            guards.append(node.attributes["condition"])
    fits = all(substitute(size, sizes) == actual for size, actual in pairs)
    return sizes if fits and all(guard.substitute(sizes).truth() for guard in guards) else None
