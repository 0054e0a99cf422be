"""Results that extend a parameter, as a key-value cache does, are written into room that the caller has left for them.

    present = concat(past, new)        becomes        room[kept:length] = concat(past, new)[kept:]
                                                      present = room[:length]

The caller says how much of the room is filled already: all of the past, or nothing. In the first case the past is never
read, which is right only if the result starts with it. A further result says whether it did.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from tensorweld.ir.dtypes import Category, bool_, int64, is_a
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops import views
from tensorweld.ops.creation import number, positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import gather, scatter
from tensorweld.ops.logic import not_equal
from tensorweld.ops.reductions import reduce_sum


class Extension(NamedTuple):
    result: int  # Its position.
    past: Value
    axis: int


def extensions(graph: Graph) -> Iterator[Extension]:
    """The results that may start with a parameter of floats, which nothing else reads."""
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    uses = Counter(each for node in graph.walk() for each in node.operands)
    uses.update(each for region in regions for each in region.results)
    for position, result in enumerate(graph.results):
        past, axis = result, None
        for op in (gather, views.concat, views.assume):
            if past.node and past.op is op and uses[past.node.operands[0]] == 1:
                axis, past = past.node.attributes.get("axis", axis), past.node.operands[0]
        if axis is None or past not in graph.params or graph.results.count(result) > 1:
            continue
        is_alike = past.rank == result.rank and with_entry(past.shape, axis, result.shape[axis]) == result.shape
        if is_alike and is_a(past.dtype, Category.FLOAT) and at_least(result.shape[axis], past.shape[axis]).truth():
            yield Extension(position, past, axis)


def into_rooms(graph: Graph, rooms: Mapping[Extension, Value], kept: Size) -> Graph:
    """Each result becomes its room, a parameter like it but for the length. The flag replaces the last result."""
    return _Growth(graph, rooms, kept).run()


class _Growth(Rewriter):
    def __init__(self, graph: Graph, rooms: Mapping[Extension, Value], kept: Size) -> None:
        super().__init__(graph)
        self._rooms = {graph.results[each.result]: (each.axis, room) for each, room in rooms.items()}
        self._kept = kept
        self._may_skip_past = set(rooms) <= set(extensions(graph))
        self._filled: dict[Value, Value] = {}
        self._proofs: list[Value] = []

    def copy_node(self, node: Node) -> Sequence[Any]:
        copies = zip(node.results, super().copy_node(node))
        return [self._placed(old, new) if old in self._rooms else new for old, new in copies]

    def finish(self, results: Sequence[Value]) -> Graph:
        for old, new in zip(self.source.results, results):
            if old in self._rooms and old not in self._filled:  # It is a parameter.
                self._placed(old, new)
        is_right = reduce(and_, dict.fromkeys(self._proofs), number(self._may_skip_past, bool_))
        return super().finish([*map(self._filled.get, self.source.results, results[:-1]), is_right])

    def _placed(self, result: Value, copy: Value) -> Value:
        """Writes the result's new part, and gives the result as it then lies in its room."""
        (axis, room), kept = self._rooms[result], self._kept
        part = views.narrow(copy, axis, kept, copy.shape[axis] - kept)
        places = [positions(part.shape, each, kept if each == axis else 0) for each in range(part.rank)]
        self._filled[result] = filled = scatter(self.copies[room], part, *places, mode="set")
        if self._may_skip_past and copy.node and copy.op is gather:
            self._proofs.append(_keeps_places(copy.node.operands[1:], axis, kept))
        return views.narrow(filled, axis, 0, copy.shape[axis])


def _keeps_places(indices: Sequence[Value], axis: int, count: Size) -> Value:
    """Whether a gather leaves the first `count` entries where they were. Only one index is worth looking through."""
    index = indices[axis]
    if any(other is not positions(index.shape, each) for each, other in enumerate(indices) if each != axis):
        return number(False, bool_)
    if index.node and index.op is views.broadcast and index.node.operands[0].shape[axis] == index.shape[axis]:
        index = index.node.operands[0]
    first = views.narrow(index, axis, 0, count)
    moved = astype(not_equal(first, positions(first.shape, axis)), int64)
    return reduce_sum(moved, axes=range(moved.rank)) < 1
