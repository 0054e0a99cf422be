"""Translates the nodes of one graph, and hands its subgraphs and function bodies to scopes of their own."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, TypeAlias

from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.onnx.coded_operands import adapted
from tensorweld.frontends.onnx.containers import Coded, Item, kind_of
from tensorweld.frontends.onnx.functions import standard_body
from tensorweld.frontends.onnx.graphs import GraphReader, OnnxGraph, OnnxNode
from tensorweld.frontends.onnx.table import constant_item
from tensorweld.frontends.onnx.unrolling import require_room_to_unroll
from tensorweld.ir import limits
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.support.errors import FileFormatError, Location, UnsupportedError

# A weight becomes a value wherever it is read, since one that was made inside a region is not visible outside.
# None is a function's input that the caller left out.
_Entry: TypeAlias = Item | Constant | None


@dataclass(frozen=True)
class Scope:
    """Errors name a local function's node and its `caller`. In the standard's bodies they name only the caller."""

    builder: Builder
    reader: GraphReader
    keys: Keys
    names: ChainMap[str, _Entry] = field(default_factory=ChainMap)
    caller: Location | None = None
    is_standard: bool = False
    overwritten: frozenset[Value] = frozenset()
    translated: Iterator[int] = field(default_factory=count)  # Counts each node as often as it is unrolled or rebuilt.
    cast_results: set[Value] = field(default_factory=set)

    def run(self, graph: OnnxGraph, inputs: Mapping[str, Item | None], output_count: int | None = None) -> list[Item]:
        inner = replace(self, names=self.names.new_child({**graph.weights, **inputs}))
        for node in graph.nodes:
            with self.builder.at(self._location(node)):
                limits.NODES.enforce(next(self.translated))
                require_room_to_unroll(node, inner.names)
                inner.names.update(zip(node.outputs, inner._translate(node)))
        outputs = [inner._item(name) for name in graph.outputs[:output_count]]
        if any(item is None for item in outputs):
            raise FileFormatError("expected a value for each output, got an input that was left out")
        return [item for item in outputs if item is not None]

    def _location(self, node: OnnxNode) -> Location | None:
        if self.is_standard:
            return self.caller
        return node.location if self.caller is None else Location(f"{node.location} in {self.caller}")

    def _item(self, name: str) -> Item | None:
        entry = self.names[name] if name else None
        return constant_item(entry) if isinstance(entry, Constant) else entry

    def _translate(self, node: OnnxNode) -> Sequence[Item]:
        operands, operator = [self._item(name) for name in node.inputs], node.operator
        if isinstance(operator, OnnxGraph):
            callee = replace(self, names=ChainMap(), caller=self.builder.location)
            return callee.run(operator, _bound(operator, operands), len(node.outputs))
        if self.caller is not None:  # Only now is it known which of the function's inputs were left out.
            operator.check_arity(["" if each is None else "given" for each in operands], node.outputs)
        operator.check_dtypes(operands)
        offered = {
            "opset": operator.opset,
            "output_count": len(node.outputs),
            "keys": self.keys,
            "cast_results": self.cast_results,
            "overwritten": self.overwritten,
            "standard_body": partial(self._standard_body, node, operator.opset, operands),
        }
        context = {name: item for name, item in offered.items() if name in operator.binder.parameters}
        attributes = {
            name: _Subgraph(self, item) if isinstance(item, OnnxGraph) else item
            for name, item in node.attributes.items()
        }
        translated = adapted(operator.translate, operator.binder, operands)(*operands, **attributes, **context)
        results = [translated] if isinstance(translated, Item) else translated
        if unmade := [name for name in node.outputs[len(results) :] if name]:
            raise UnsupportedError(f"the optional outputs {unmade} are not supported")
        return results

    def _standard_body(self, node: OnnxNode, opset: int, operands: Sequence[Item | None]) -> list[Any]:
        assert node.message is not None
        function, nodes = standard_body(node.message, opset, operands)
        self.reader.require_supported(nodes)
        body = self.reader.read_body(function, nodes)
        # A body makes only the outputs that its node asks for.
        wanted = [formal for formal, name in zip(body.outputs, node.outputs) if name]
        callee = replace(self, names=ChainMap(), caller=self.builder.location, is_standard=True)
        results = iter(callee.run(replace(body, outputs=wanted), _bound(body, operands)))
        return [next(results, None) if name else None for name in node.outputs]


def _bound(function: OnnxGraph, operands: Sequence[Item | None]) -> dict[str, Item | None]:
    return dict.fromkeys(function.inputs) | dict(zip(function.inputs, operands))


@dataclass(frozen=True)
class _Subgraph:
    """See `table.Subgraph`."""

    scope: Scope
    graph: OnnxGraph

    @property
    def input_count(self) -> int:
        return len(self.graph.inputs)

    @property
    def output_count(self) -> int:
        return len(self.graph.outputs)

    def __call__(self, *inputs: Item, iteration: Value | None = None) -> list[Item]:
        if len(inputs) != self.input_count:
            raise FileFormatError(f"expected a subgraph with {len(inputs)} inputs, got {self.input_count}")
        scope = self.scope if iteration is None else replace(self.scope, keys=self.scope.keys.within(iteration))
        results = scope.run(self.graph, dict(zip(self.graph.inputs, inputs)))
        if coded := [item for item in results if isinstance(item, Coded)]:
            raise UnsupportedError(f"a subgraph that returns {kind_of(coded[0])} is not supported")
        return results
