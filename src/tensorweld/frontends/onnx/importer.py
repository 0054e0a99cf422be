"""An ONNX model as a source of graph IR."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from types import MappingProxyType
from typing import Any

from onnx import ModelProto

from tensorweld.compiler.options import Options
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.onnx import reader
from tensorweld.frontends.onnx.containers import Coded, Item, Map, Maybe, TensorSequence
from tensorweld.frontends.onnx.graphs import GraphReader
from tensorweld.frontends.onnx.parsing import parse
from tensorweld.frontends.onnx.precision import without_roundings
from tensorweld.frontends.onnx.quantised.small_types import is_small
from tensorweld.frontends.onnx.reader import text
from tensorweld.frontends.onnx.scope import Scope
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.ops.views import conform
from tensorweld.runtime.models import structures
from tensorweld.runtime.models.demands import RANDOM_STATE
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.ports import STRING, Port
from tensorweld.runtime.models.sources import Description, ModelSource
from tensorweld.support.errors import FileFormatError, Location, UnsupportedError, blaming

_DEFAULT_WORDS = "", "_Unused"  # What operators give for a string that their tables lack.


class OnnxSource(ModelSource):
    """A model's nodes and weights, checked as far as they can be without types."""

    _overwritten: Collection[str] = ()

    def __init__(
        self, source: ModelFiles | bytes | ModelProto, weights: Mapping[str, Array] = MappingProxyType({})
    ) -> None:
        """Only a model that is read from a file can have its weights in other files. `weights` replace its own."""
        files = source if isinstance(source, ModelFiles) else None
        with blaming(Location(str(files.path) if files else "model")):
            parsed = parse(source)
            model = parsed.model
            if not model.opset_import:
                raise FileFormatError("the model names no operator set: the file is truncated or damaged")
            opsets = reader.opset_versions(model.opset_import)
            functions = {(reader.function_name(each), each.overload): each for each in model.functions}
            file_reader = GraphReader(opsets, files, functions)
            file_reader.require_supported(model.graph.node)
            self._graph = file_reader.read_graph(model.graph, parsed.raw_data, weights).require_closed()
            self._reader = GraphReader(opsets)  # Without the functions, which keep the parsed file alive.
            declared = [(each, self._graph.weights.get(text(each.name))) for each in model.graph.input]
            self.description = Description(
                name=files.path.name if files else "model",
                inputs=[reader.read_input_port(each) for each, weight in declared if weight is None],
                outputs=list(map(reader.read_output_port, model.graph.output)),
                optional_inputs=[reader.read_weight_port(each, weight) for each, weight in declared if weight],
                metadata=reader.read_metadata(model),
                words=tuple(dict.fromkeys((*self._graph.words(), *_DEFAULT_WORDS))),
            )

    def part(self, outputs: Sequence[Port], overwritten: Collection[str]) -> OnnxSource:
        """With only these outputs, some of which will take the place of the inputs that are `overwritten`."""
        part = copy.copy(self)
        part.description, part._overwritten = replace(self.description, outputs=outputs), overwritten
        part._graph = self._graph.needed_for([port.name for port in outputs])
        return part

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Any]:
        ports = (*self.description.inputs, *(port for port in self.description.optional_inputs if port.name in inputs))
        overwritten = frozenset(inputs[name] for name in self._overwritten)
        scope = Scope(builder, self._reader, Keys(inputs.get(RANDOM_STATE)), overwritten=overwritten)
        outputs = scope.run(self._graph, {port.name: _input_item(port, inputs) for port in ports})
        return list(map(_output, self.description.outputs, outputs))

    def finished(self, graph: Graph, options: Options) -> Graph:
        return without_roundings(graph, has_narrow_products=options.backend.multiplies_narrow_floats)


def _input_item(port: Port, inputs: Mapping[str, Value]) -> Any:
    match port.containers:
        case ("optional", *inner):
            return Maybe(_input_item(replace(port, containers=tuple(inner)), inputs) if port.name in inputs else None)
        case ("sequence",):
            names = takewhile(inputs.__contains__, (structures.element_name(port.name, at) for at in count()))
            return TensorSequence(port.dtype, tuple(map(inputs.__getitem__, names)))
        case ("map",):
            values, keys = inputs[port.name], inputs[structures.keys_name(port.name)]
            return Map(conform(keys, values.shape), Coded(values, STRING) if port.dtype == STRING else values)
    return inputs[port.name] if port.stored_dtype == port.dtype else Coded(inputs[port.name], port.dtype)


def _output(port: Port, item: Item | None) -> Any:
    if isinstance(item, Maybe):
        return _output(port, item.content)
    if isinstance(item, TensorSequence):
        return list(item.tensors)
    if isinstance(item, Map):
        raise UnsupportedError(f"the output {port.name!r} is a single map, which is not supported")
    # Only the port tells a saved model what codes stand for.
    if isinstance(item, Value | Coded) and (is_small(port.dtype) or is_small(item.dtype)) and port.dtype != item.dtype:
        raise FileFormatError(f"expected {port.name!r} to be declared as {item.dtype}, got {port.dtype}")
    return structures.Coded(item.codes, item.dtype) if isinstance(item, Coded) else item
