"""An ONNX model as a source of graph IR."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import ModelProto

from tensorweld.compiler.options import Options
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.onnx import reader
from tensorweld.frontends.onnx.containers import Coded, Item, kind_of
from tensorweld.frontends.onnx.graphs import GraphReader
from tensorweld.frontends.onnx.parsing import parse
from tensorweld.frontends.onnx.precision import without_roundings
from tensorweld.frontends.onnx.quantised.small_types import is_small
from tensorweld.frontends.onnx.reader import text
from tensorweld.frontends.onnx.scope import Scope
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.runtime.models.demands import RANDOM_STATE
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.sources import Description, ModelSource, Port
from tensorweld.support.errors import FileFormatError, Location, UnsupportedError, blaming


class OnnxSource(ModelSource):
    """A model's nodes and weights, checked as far as they can be without types."""

    def __init__(self, source: ModelFiles | bytes | ModelProto) -> None:
        """Only a model that is read from a file can have its weights in other files."""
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
            self._graph = file_reader.read_graph(model.graph, parsed.raw_data).require_closed()
            self._reader = GraphReader(opsets)  # Without the functions, which keep the parsed file alive.
            declared = [(each, self._graph.weights.get(text(each.name))) for each in model.graph.input]
            self.description = Description(
                name=files.path.name if files else "model",
                inputs=[reader.read_port(each) for each, weight in declared if weight is None],
                outputs=list(map(reader.read_output_port, model.graph.output)),
                optional_inputs=[reader.read_weight_port(each, weight) for each, weight in declared if weight],
                metadata=reader.read_metadata(model),
            )

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Value]:
        items: dict[str, Item] = dict(inputs)
        for port in (*self.description.inputs, *self.description.optional_inputs):
            if is_small(port.dtype) and port.name in inputs:
                items[port.name] = Coded(inputs[port.name], port.dtype)
        outputs = Scope(builder, self._reader, Keys(inputs.get(RANDOM_STATE))).run(self._graph, items)
        return list(map(_output_value, self.description.outputs, outputs))

    def finished(self, graph: Graph, options: Options) -> Graph:
        """A GPU rounds after each operator, as ONNX Runtime does there, since its tensor cores take narrow operands."""
        return graph if options.backend.multiplies_narrow_floats else without_roundings(graph)


def _output_value(port: Port, item: Item) -> Value:
    if not isinstance(item, Value | Coded):
        raise UnsupportedError(f"expected {port.name!r} to be a tensor, got {kind_of(item)}")
    # Only the port tells the model what codes stand for.
    if (is_small(port.dtype) or is_small(item.dtype)) and port.dtype != item.dtype:
        raise FileFormatError(f"expected {port.name!r} to be declared as {item.dtype}, got {port.dtype}")
    return item.codes if isinstance(item, Coded) else item
