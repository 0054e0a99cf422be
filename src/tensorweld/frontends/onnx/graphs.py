"""Reads a model's graphs and functions into nodes, checked as far as they can be without types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from tensorweld.frontends.common.refusals import refuse_operators
from tensorweld.frontends.onnx import reader
from tensorweld.frontends.onnx.functions import bound_nodes, detached, operators_with_bodies
from tensorweld.frontends.onnx.operators import OPERATORS
from tensorweld.frontends.onnx.reader import text
from tensorweld.frontends.onnx.schemas import ForeignOperator, Operator, find_operator
from tensorweld.frontends.onnx.tensors import embed_external_data, in_place_of, read_tensor
from tensorweld.ir import limits
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.constant import Constant
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.support.errors import FileFormatError, Location, UnsupportedError, blaming


@dataclass(frozen=True, eq=False, slots=True)
class OnnxNode:
    """An empty name stands for an optional input or output that is left out.

    The operator is a graph where the node calls a local function. `message` is kept for an operator that needs
    the standard's function body, which cannot be chosen before the types are known.
    """

    location: Location
    operator: Operator | ForeignOperator | OnnxGraph
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    message: NodeProto | None = None

    @property
    def expanded_count(self) -> int:
        graphs = (each for each in (self.operator, *self.attributes.values()) if isinstance(each, OnnxGraph))
        return 1 + sum(graph.node_count for graph in graphs)

    def reads(self) -> list[str]:
        subgraphs = (each for each in self.attributes.values() if isinstance(each, OnnxGraph))
        return [*filter(None, self.inputs), *(name for graph in subgraphs for name in graph.captured)]


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """The nodes are in an order in which they can run.

    `captured` has the names that come from enclosing graphs, each with the first node that reads it.
    """

    inputs: list[str]
    outputs: list[str]
    nodes: list[OnnxNode]
    weights: dict[str, Constant]
    captured: dict[str, Location | None]
    node_count: int  # With those of its subgraphs, and of each call's body.

    def needed_for(self, outputs: Sequence[str]) -> OnnxGraph:
        """With only these outputs, and the nodes that they depend on."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(node.reads())
        return replace(self, outputs=list(outputs), nodes=nodes[::-1])

    def words(self) -> Iterator[str]:
        """Every string that could become an element of a tensor, and some others."""
        items = [item for node in self.nodes for item in (node.operator, *node.attributes.values())]
        for item in (*self.weights.values(), *items):
            if isinstance(item, OnnxGraph):
                yield from item.words()
            elif isinstance(item, Constant) and item.dtype == object:
                yield from item.array.flat
            elif isinstance(item, str):
                yield item
            elif isinstance(item, tuple) and item and isinstance(item[0], str):
                yield from item

    def require_closed(self) -> OnnxGraph:
        for name, location in self.captured.items():
            raise _undefined(name, location)
        return self


@dataclass(frozen=True)
class GraphReader:
    """`callers` are the local functions whose bodies are being read."""

    opsets: Mapping[str, int]
    files: ModelFiles | None = None
    functions: Mapping[tuple[str, str], FunctionProto] = field(default_factory=dict)
    callers: tuple[FunctionProto, ...] = ()
    _bodies: dict[tuple[Any, ...], OnnxGraph] = field(default_factory=dict)

    def require_supported(self, nodes: Iterable[NodeProto]) -> None:
        users: dict[str, list[str]] = {}
        for node in self._walk(nodes, set()):
            name = reader.operator_name(node)
            if name not in OPERATORS and name not in operators_with_bodies():
                users.setdefault(name, []).append(f"node {reader.node_name(node)}")
        refuse_operators(users)

    def _walk(self, nodes: Iterable[NodeProto], seen: set[tuple[str, str]], depth: int = 0) -> Iterator[NodeProto]:
        limits.CALL_DEPTH.enforce(depth)
        for node in nodes:
            if (callee := self._callee(node)) is None:
                yield node
            elif callee not in seen:
                seen.add(callee)
                yield from self._walk(self.functions[callee].node, seen, depth + 1)
            for attribute in node.attribute:
                yield from self._walk(attribute.g.node, seen, depth + 1) if attribute.g.node else ()

    def _callee(self, node: NodeProto) -> tuple[str, str] | None:
        key = (reader.operator_name(node), node.overload)
        return key if key in self.functions else None

    def read_graph(
        self,
        graph: GraphProto,
        raw_data: Mapping[int, memoryview] = MappingProxyType({}),
        given: Mapping[str, Array] = MappingProxyType({}),
    ) -> OnnxGraph:
        """`raw_data` is what parsing left out of the initializers, by position. Those that are `given` are not read."""
        limits.NODES.enforce(len(graph.node))
        weights = {
            text(each.name): in_place_of(each, given[each.name])
            if each.name in given
            else read_tensor(each, self.files, raw_data.get(at))
            for at, each in enumerate(graph.initializer)
        }
        weights |= {text(each.values.name): reader.read_sparse(each, self.files) for each in graph.sparse_initializer}
        # An input that has an initializer is a weight.
        inputs = [name for each in graph.input if (name := text(each.name)) not in weights]
        return _ordered(inputs, [text(each.name) for each in graph.output], list(map(self._node, graph.node)), weights)

    def read_body(self, function: FunctionProto, nodes: Sequence[NodeProto]) -> OnnxGraph:
        """`nodes` are the function's, with their attributes bound."""
        opsets = {**self.opsets, **reader.opset_versions(function.opset_import)}
        inner = replace(self, opsets=opsets, callers=(*self.callers, function))
        inputs, outputs = list(map(text, function.input)), list(map(text, function.output))
        return _ordered(inputs, outputs, list(map(inner._node, nodes)), {})

    def _node(self, node: NodeProto) -> OnnxNode:
        location = reader.node_location(node)
        inputs, outputs = list(map(text, node.input)), list(map(text, node.output))
        with blaming(location):
            if (callee := self._callee(node)) is not None:
                return OnnxNode(location, self._local_body(callee, node), inputs, outputs)
            domain = reader.domain_of(node)
            operator = find_operator(domain, text(node.op_type), self.opsets.get(domain, 0))
            operator.check_arity(inputs, outputs)
            while inputs and not inputs[-1]:
                inputs.pop()
            message = detached(node) if "standard_body" in operator.binder.parameters else None
            if message:
                embed_external_data(message, self.files)
            if message and any(each.HasField("g") and self.read_graph(each.g).captured for each in node.attribute):
                raise UnsupportedError("a subgraph of this operator that reads outer values is not supported")
            attributes = operator.read_attributes(node, self._attribute)
            return OnnxNode(location, operator, inputs, outputs, attributes, message)

    def _attribute(self, attribute: AttributeProto) -> Any:
        is_graph = attribute.type == AttributeProto.GRAPH
        return self.read_graph(attribute.g) if is_graph else reader.read_attribute(attribute, self.files)

    def _local_body(self, callee: tuple[str, str], call: NodeProto) -> OnnxGraph:
        limits.CALL_DEPTH.enforce(len(self.callers))
        function = self.functions[callee]
        if any(function is caller for caller in self.callers):
            raise FileFormatError(f"the function {callee[0]} calls itself")
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            expected, got = (f"{len(each.input)} inputs and {len(each.output)} outputs" for each in (function, call))
            raise FileFormatError(f"the function {callee[0]} has {expected}, got {got}")
        key = (callee, *(attribute.SerializeToString() for attribute in call.attribute))
        if key not in self._bodies:
            self._bodies[key] = self.read_body(function, bound_nodes(function, call)).require_closed()
        return self._bodies[key]


def _ordered(inputs: list[str], outputs: list[str], nodes: list[OnnxNode], weights: dict[str, Constant]) -> OnnxGraph:
    """The standard asks for sorted nodes, but tools that edit graphs often leave them unsorted."""
    limits.NODES.enforce(node_count := sum(node.expanded_count for node in nodes))
    makers: dict[str, OnnxNode | None] = dict.fromkeys(weights)
    for maker, names in ((None, inputs), *((node, node.outputs) for node in nodes)):
        for name in filter(None, names):
            if name in makers:
                message = f"expected each value to be defined once, got {name!r} again"
                raise FileFormatError(message, maker.location if maker else None)
            makers[name] = maker
    captured: dict[str, Location | None] = {}
    placed: dict[OnnxNode, None] = {}
    waiting: set[OnnxNode] = set()
    pending = nodes[::-1]
    while pending:
        node = pending[-1]
        waiting.add(node)
        for name in () if node in placed else node.reads():
            if name not in makers:
                captured.setdefault(name, node.location)
            elif (maker := makers[name]) is not None and maker not in placed:
                if maker in waiting:
                    raise _undefined(name, node.location)
                pending.append(maker)
                break
        else:
            placed[pending.pop()] = None
    captured |= {name: None for name in outputs if name not in makers and name not in captured}
    return OnnxGraph(inputs, outputs, list(placed), weights, captured, node_count)


def _undefined(name: str, location: Location | None) -> FileFormatError:
    return FileFormatError(f"{name!r} is not an input, a weight or an earlier node's output", location)
