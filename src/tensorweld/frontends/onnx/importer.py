"""Turns an ONNX file into graph IR, node by node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, defs

from tensorweld.frontends.model import Port
from tensorweld.frontends.onnx import reader
from tensorweld.frontends.onnx.operators import OPERATORS
from tensorweld.frontends.onnx.reader import text
from tensorweld.frontends.onnx.schemas import ForeignOperator, Operator, find_operator
from tensorweld.frontends.onnx.table import OPSETS, from_constant
from tensorweld.frontends.onnx.tensors import read_tensor
from tensorweld.ir.builder import Builder
from tensorweld.ir.errors import FileFormatError, Location, TensorweldError, UnsupportedError
from tensorweld.ir.graph import Value


@dataclass(frozen=True)
class OnnxNode:
    """An empty name stands for an optional input or output that is left out."""

    location: Location
    operator: Operator | ForeignOperator
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class OnnxSource:
    """A model's nodes and weights, checked as far as they can be without types."""

    def __init__(self, source: Path | bytes | ModelProto) -> None:
        """Only a model that is read from a path can have its weights in other files."""
        self._path = path = source if isinstance(source, Path) else None
        self.name = path.name if path else "model"
        with _blaming(Location(str(path or self.name))):
            model = reader.read_model(source)
            self.metadata = reader.read_metadata(model)
            self._opset = reader.standard_opset(model)
            _require_supported(model.graph, self._opset)
            self._nodes = [self._read_node(node) for node in model.graph.node]
            self._weights = {text(each.name): read_tensor(each, path) for each in model.graph.initializer}
            # Old exporters list the weights among the inputs.
            fed = (each for each in model.graph.input if text(each.name) not in self._weights)
            self.inputs: Sequence[Port] = [reader.read_port(each) for each in fed]
            self.outputs: Sequence[Port] = [reader.read_port(each) for each in model.graph.output]
            self._check_names()

    def build(self, builder: Builder, inputs: Sequence[Value]) -> list[Value]:
        values = {port.name: value for port, value in zip(self.inputs, inputs)}

        def value_of(name: str) -> Value:
            if name not in values:
                values[name] = from_constant(builder, self._weights[name])
            return values[name]

        for node in self._nodes:
            with builder.at(node.location):
                operands = [value_of(name) if name else None for name in node.inputs]
                values.update(zip(node.outputs, self._translate(builder, node, operands)))
        return [value_of(port.name) for port in self.outputs]

    def _translate(self, builder: Builder, node: OnnxNode, operands: Sequence[Value | None]) -> Sequence[Value]:
        node.operator.check_dtypes(operands)
        offered = {"builder": builder, "opset": self._opset, "output_count": len(node.outputs)}
        context = {name: item for name, item in offered.items() if name in node.operator.parameters}
        translated = node.operator.translate(*operands, **node.attributes, **context)
        results = [translated] if isinstance(translated, Value) else translated
        if unmade := [name for name in node.outputs[len(results) :] if name]:
            raise UnsupportedError(f"the optional outputs {unmade} are not supported")
        return results

    def _read_node(self, node: NodeProto) -> OnnxNode:
        location = reader.node_location(node)
        with _blaming(location):
            operator = find_operator(reader.operator_name(node), self._opset)
            inputs, outputs = list(map(text, node.input)), list(map(text, node.output))
            operator.check_arity(inputs, outputs)
            while inputs and not inputs[-1]:
                inputs.pop()
            return OnnxNode(location, operator, inputs, outputs, operator.read_attributes(node, self._path))

    def _check_names(self) -> None:
        defined = set(self._weights)

        def define(names: Iterable[str]) -> None:
            for name in names:
                if name in defined:
                    raise FileFormatError(f"expected each value to be defined once, got {name!r} again")
                defined.add(name)

        def use(names: Iterable[str]) -> None:
            for name in names:
                if name not in defined:
                    raise FileFormatError(f"{name!r} is not an input, a weight or an earlier node's output")

        define(port.name for port in self.inputs)
        for node in self._nodes:
            with _blaming(node.location):
                use(filter(None, node.inputs))
                define(filter(None, node.outputs))
        use(port.name for port in self.outputs)


def _require_supported(graph: GraphProto, opset: int) -> None:
    """One error for all the operators that are missing, so that a user learns the whole gap at once."""
    users: dict[str, list[str]] = {}
    for node in _walk(graph):
        if (name := reader.operator_name(node)) not in OPERATORS:
            users.setdefault(name, []).append(reader.node_name(node))
    if users:
        listed = (
            f"\n  {name}: node {first}{f' and {len(others)} more' if others else ''}"
            for name, (first, *others) in sorted(users.items())
        )
        raise UnsupportedError(f"the model uses operators that are not supported:{''.join(listed)}")
    newest = min(OPSETS[-1], defs.onnx_opset_version())
    if not 0 <= opset <= newest:
        raise UnsupportedError(f"expected an opset up to {newest}, got {opset}")
    if graph.sparse_initializer:
        raise UnsupportedError(f"the sparse weight {graph.sparse_initializer[0].values.name!r} is not supported")


def _walk(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _walk(attribute.g)


@contextmanager
def _blaming(location: Location) -> Iterator[None]:
    try:
        yield
    except TensorweldError as error:
        error.location = error.location or location
        raise
