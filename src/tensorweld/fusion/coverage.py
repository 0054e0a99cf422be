"""Whether the kernels that read some checked indices check all of them, so that no kernel is needed just for that.

    x[ids] + 1        The result has an element for each index.
    x[ids][:, 0]      The kernel's loop runs over all of `ids`.
    x[ids][:1]        Neither, so a kernel of its own checks `ids`.

A loop over `x[ids]` checks nothing if the rows are empty. So the answer may assume that some sizes are not 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tensorweld.fusion.groups import Use
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import extent
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, free
from tensorweld.ops.indexing import complete, gather
from tensorweld.ops.memory_order import dense
from tensorweld.ops.views import assume, broadcast, concat, distinct, reshape, strided_slice, transpose
from tensorweld.support.memo import cached_property

Proviso: TypeAlias = tuple[Size, ...]  # Sizes that must not be 0.


class Coverage:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.wanted = {node.operands[0] for node in graph.nodes if node.op is complete}

    def is_complete(self, value: Value, uses: Sequence[Use]) -> bool:
        """Whether every element is computed, wherever these uses and their consumers put it."""
        provisos = [each for use in uses if (each := _visits_all(value, use)) is not None]
        provisos += [self._provisos[value]] if value in self._provisos else []
        hints = self._graph.hints
        for proviso in sorted(provisos, key=len):
            unproved = [size for size in proviso if not at_least(size, 1).truth()]
            if free(*unproved) <= hints.sizes.keys() and all(map(hints.value, unproved)):
                return all(hints.assume(at_least(size, 1)) for size in unproved)
        return False

    @cached_property
    def _provisos(self) -> dict[Value, Proviso]:
        """For each value all of whose elements go into something that is stored."""
        found: dict[Value, Proviso] = dict.fromkeys(self._graph.results, ())
        for node in reversed(self._graph.nodes):
            if node.op.kind is Kind.OPAQUE:
                found |= dict.fromkeys(() if node.op is complete else node.inputs(), ())
            elif node.result in found:
                for operand, sizes in _wholly_read(node):
                    proviso = (*found[node.result], *sizes)
                    found[operand] = min(found.get(operand, proviso), proviso, key=len)
        return found


def _wholly_read(node: Node) -> Iterator[tuple[Value, Proviso]]:
    """The operands of which computing the whole result reads every element."""
    op, shape = node.op, node.result.shape
    for position, operand in enumerate(node.operands):
        if op.kind is Kind.REDUCTION or op in (assume, concat, dense, distinct, reshape, transpose):
            yield operand, ()
        elif op is broadcast:
            yield operand, tuple(full for size, full in zip(operand.shape, shape) if size != full)
        elif op.kind is Kind.ELEMENTWISE or op is strided_slice or (op is gather and position):
            yield from [(operand, ())] if operand.shape == shape else []


def _visits_all(value: Value, use: Use) -> Proviso | None:
    """If the use has a whole loop of its own for each axis of the value, the extents of the other loops."""
    others = dict.fromkeys((*use.group.axes, *use.axes))
    for position, size in zip(use.index, value.shape):
        axis = next((each for each in others if position in (each, size - 1 - each) and extent(each) == size), None)
        if axis is not None:
            del others[axis]
        elif size != 1:
            return None
    return None if use.is_conditional else tuple(map(extent, others))
