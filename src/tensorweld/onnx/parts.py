"""The program for a request: only the outputs that it names, each computed straight into its buffer if it has one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tensorweld.compiler.options import Options
from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.models.sources import ModelSource
from tensorweld.support.errors import DTypeError
from tensorweld.support.hashing import digest_of

if TYPE_CHECKING:
    from tensorweld.frontends.onnx.importer import OnnxSource


class Wanted(NamedTuple):
    """An output. `buffer` names the input that it overwrites: the model's, or a new one of this dtype and rank."""

    name: str
    buffer: str | None = None
    dtype: DType | None = None
    rank: int = 0


def buffer_name(output: str) -> str:
    return f"$into {output}"


class Part(ModelSource):
    def __init__(self, whole: ModelSource, request: Sequence[Wanted]) -> None:
        self._whole, self._request, declared = whole, request, whole.description
        outputs = {port.name: port for port in declared.outputs}
        buffers = [Port(it.buffer, it.dtype, (None,) * it.rank) for it in request if it.buffer and it.dtype is not None]
        inputs = [*declared.inputs, *buffers]
        self.description = replace(declared, inputs=inputs, outputs=[outputs[each.name] for each in request])
        positions = {port.name: position for position, port in enumerate(inputs)}
        self.donated = {at: positions[each.buffer] for at, each in enumerate(request) if each.buffer}
        self.digest = whole.digest and digest_of(repr((whole.digest, request)).encode())
        self.fits_cache = whole.fits_cache

    @property
    def parsed_so_far(self) -> ModelSource | None:
        return self._whole.parsed_so_far

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Any]:
        from tensorweld.ops.views import conform

        overwritten = [each.buffer for each in self._request if each.buffer]
        source = cast("OnnxSource", self._whole.parsed()).part(self.description.outputs, overwritten)
        outputs = source.build(builder, inputs, arrays)
        for position, (name, buffer, _, _) in enumerate(self._request):
            if buffer:
                output, room = outputs[position], inputs[buffer]
                if output.dtype != room.dtype:
                    raise DTypeError(f"expected a buffer of {output.dtype} for {name}, got {room.dtype}")
                message = f"expected a buffer for {name} of shape ", output.shape, ", got ", room.shape
                outputs[position] = conform(output, room.shape, *message)
        return outputs

    def finished(self, graph: Graph, options: Options) -> Graph:
        return self._whole.finished(graph, options)
