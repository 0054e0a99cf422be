"""Puts in the values of numbers that seldom change, such as a model's number of heads, so that kernels know them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tensorweld.ir.graph.checks import check, define_size, error_type
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ir.graph.signature import Interface
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.hints import Sizes
from tensorweld.ir.shapes.symbolic import Symbol, free
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.control import loop, scan
from tensorweld.ops.creation import from_size, number, size_value
from tensorweld.ops.elementwise import cast
from tensorweld.ops.transcendental import power
from tensorweld.ops.views import broadcast, reshape
from tensorweld.support.errors import TensorweldError

_LONG_LOOP, _LONGEST_TINY_AXIS = 64, 6


class _Specialiser(Rewriter):
    def __init__(self, source: Graph, sizes: Sizes, floats: Mapping[int, float]) -> None:
        super().__init__(source)
        self._replaced |= sizes
        self._floats = floats

    def parameter(self, name: str | None, type: TensorType) -> Value:
        position, param = len(self.graph.params), super().parameter(name, type)
        is_known = position in self._floats and self.open_regions == (self.graph,)
        return number(self._floats[position], type.dtype) if is_known else param

    def copy_node(self, node: Node) -> Sequence[Any]:
        if node.op is define_size:  # The call still gives the symbol its value, which the variant's guard tests.
            return self.insert(Node(define_size, (self.copies[node.operands[0]],), node.attributes, (), node.location))
        if node.op is size_value:
            return [from_size(node.attributes["size"])]
        if node.op is check and self.open_regions == (self.graph,):  # An equality may now give an input's size.
            condition, error, message = (node.attributes[name] for name in ("condition", "error", "message"))
            self.require(condition, error_type(error), *message)
            return ()
        return super().copy_node(node)

    def resolve_attributes(self, node: Node) -> dict[str, Any]:
        return node.attributes if node.op is define_size else super().resolve_attributes(node)


def specialise(graph: Graph, sizes: Sizes, floats: Mapping[int, float]) -> Graph:
    """The graph's hints then assume the sizes. The caller must guard the floats, which are parameters by position."""
    try:
        special = _Specialiser(graph, sizes, floats).run()
    except TensorweldError:
        return graph  # With these values some branch has impossible sizes, so it is never taken.
    for symbol, value in sizes.items():
        is_in_a_shape = any(symbol in param.shape for param in graph.params)  # The new parameters guard those.
        (graph.hints.choose if is_in_a_shape else graph.hints.assume)(equal(symbol, value))
    return special


def steady_numbers(graph: Graph, positions: Collection[int]) -> tuple[list[Symbol], list[int]]:
    """Of these parameters, the ints and the floats that are worth knowing: those in a shape or an exponent."""
    exponents = {_origin(node.operands[1]) for node in graph.walk() if node.op is power} if positions else set()
    scalars = {at: symbol for at, symbol in Interface.of(graph).scalars.items() if at in positions} if positions else {}
    sizes = [each.node.attributes["size"] for each in exponents if each.node and each.op is size_value]
    sizes += [size for node in graph.walk() for each in node.results for size in each.shape] if scalars else []
    floats = [at for at in positions if graph.params[at] in exponents and at not in scalars]
    used = free(*sizes)
    return [each for each in scalars.values() if each in used], floats


def tiny_sizes(graph: Graph) -> list[Symbol]:
    """The parameters' sizes that, once known, put the arrays or the inner loops of a long loop into registers."""
    hints, found = graph.hints, set[Symbol]()

    def is_long(node: Node) -> bool:
        count = node.attributes.get("limit", node.attributes.get("length"))
        return node.op in (loop, scan) and (count is None or (hints.value(count) or _LONG_LOOP) >= _LONG_LOOP)

    for node in (inner for each in graph.walk() if is_long(each) for inner in each.regions[0].walk()):
        limit = node.attributes.get("limit")
        shapes = [each.shape for each in node.results] + ([] if limit is None else [(limit,)])
        for shape in shapes:
            if all(0 < (hints.value(size) or 0) <= _LONGEST_TINY_AXIS for size in shape):
                found |= free(*shape)
    return sorted((each for each in found if any(each in param.shape for param in graph.params)), key=str)


def _origin(value: Value) -> Value:
    while value.node and value.op in (broadcast, cast, reshape):
        value = value.node.operands[0]
    return value
