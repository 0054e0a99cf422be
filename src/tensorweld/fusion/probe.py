"""Asks an op's lowering which elements of its operands it reads, without building anything."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tensorweld.fusion.costs import is_view
from tensorweld.fusion.groups import Role, Use
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.kernel.loops import Combiner, Taps
from tensorweld.ir.kernel.scalar import Apply, Expr, SizeValue, as_index, known_side
from tensorweld.ir.lowering import Names, axes_of
from tensorweld.ir.shapes.symbolic import Size, free
from tensorweld.ir.shapes.types import Index
from tensorweld.ops.creation import iota, literal, size_value
from tensorweld.ops.views import broadcast, reshape


def reads_of(node: Node, use: Use, names: Names) -> list[tuple[Value, Use]]:
    """The uses of its operands that computing the node for this use makes."""
    assert node.op.lower is not None
    probe = _Probe(replace(use, depth=use.depth + 1), names)
    node.op.lower(probe, node, use.index)
    return probe.reads


def behind_views(value: Value, use: Use, names: Names) -> tuple[Value, Use]:
    """The first value on the way that is not a view of another, and how it is read."""
    while value.node and len(value.node.operands) == 1 and is_view(value.node):
        ((value, use),) = reads_of(value.node, use, names)
    return value, use


def position_in(indices: Value, use: Use, names: Names) -> Size | None:
    """The element that is used, if it follows from the loops and the sizes alone."""
    source, read = behind_views(indices, use, names)
    if source.node is None or source.op not in (iota, literal, size_value):
        return None
    lower: Any = source.node.op.lower
    return as_index(lower(_Probe(read, names), source.node, read.index))


class _Probe:
    def __init__(self, use: Use, names: Names) -> None:
        self.reads: list[tuple[Value, Use]] = []
        self._use = use
        self._names = names

    def read(self, value: Value, index: Index) -> Expr:
        self.reads.append((value, replace(self._use, index=index)))
        return self._element(value, index)

    def _element(self, value: Value, index: Index) -> Expr:
        """A count along an axis is followed to its source, since a gather turns it into a plain index."""
        node = source = value.node
        while source and source.op in (broadcast, reshape):
            source = source.operands[0].node
        if node and node.op.lower and source and source.op is iota:
            return node.op.lower(_Probe(self._use, self._names), node, index)  # type: ignore[return-value]
        # Two arguments, so that `real` and `imag` can take it apart.
        position = SizeValue(sum(free(*index).intersection(self._use.axes)))
        return Apply("element", (position, position), value.dtype)

    def _within(self, body: Callable[[], Expr], **changes: Any) -> Expr:
        outer, self._use = self._use, replace(self._use, **changes)
        result = body()
        self._use = outer
        return result

    def size(self, size: Size) -> Expr:
        return SizeValue(size)

    def checked(self, node: Node, index: Expr, extent: Size, wraps: bool) -> Expr:
        return Apply("element", (index,), int64)

    def branch(self, boundary: Size, below: Callable[[], Expr], above: Callable[[], Expr]) -> Expr:
        if (side := known_side(boundary)) is not None:
            return below() if side == "below" else above()
        self._within(below, is_conditional=True)
        return self._within(above, is_conditional=True)

    def reduce(self, combiner: Combiner, extents: Sequence[Size], term: Callable[[Index], Expr]) -> Expr:
        inner = self._names.index(extents)
        return self._within(lambda: term(inner), axes=self._use.axes + axes_of(inner), role=Role.INNER)

    def contract(self, extent: Size, left: Callable[[Size], Expr], right: Callable[[Size], Expr]) -> Expr:
        depth = self._names.axis(extent)
        tiled = (*axes_of(self._use.index[-2:]), depth)
        return self._within(lambda: left(depth) * right(depth), axes=tiled, role=Role.OPERAND)

    def convolve(
        self,
        index: Index,
        shape: Sequence[Size],
        image: Callable[[Index], Expr],
        weight: Callable[[Size], Expr] | Combiner,
        *,
        groups: int,
        window: tuple[Taps, ...],
        padding: tuple[Size, ...],
    ) -> Expr:
        source, depth = (
            self._names.index(shape),
            self._names.axis(shape[0] // groups * math.prod(it.count for it in window)),
        )
        pixel = self._within(lambda: image(source), axes=axes_of(source), role=Role.OPERAND)
        if isinstance(weight, str):
            return pixel
        return self._within(lambda: weight(depth), axes=(*axes_of(index[1:2]), depth), role=Role.OPERAND)

    def attend(
        self,
        index: Index,
        extent: Size,
        score: Callable[[Size], Expr],
        value: Callable[[Size], Expr],
        zero: bool,
    ) -> Expr:
        key = self._names.axis(extent)
        self._within(lambda: score(key), axes=(*axes_of(index[:-1]), key), role=Role.SCORE)
        return self._within(lambda: value(key), axes=(key, *axes_of(index[-1:])), role=Role.OPERAND)
