"""A loaded model, whatever its file format: named inputs in, a list of outputs out.

Loading imports the model once, with no sizes to go by. Unknown sizes that meet are then assumed equal, and
guarded. Nearly every call passes those guards and runs that graph. One that does not is imported again with
its own sizes, which either raises at the model's node or gives another program.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tensorweld.compiler import reports
from tensorweld.compiler.arguments import as_array, is_array
from tensorweld.compiler.dispatch import Dispatcher, Traced
from tensorweld.compiler.options import Options
from tensorweld.frontends.python.trace import user_location
from tensorweld.frontends.shapes import Dimension, ShapePins, ShapesArgument
from tensorweld.ir.builder import Builder
from tensorweld.ir.checks import check
from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.errors import ArgumentError, DTypeError, ShapeError, TensorweldError, TracingError
from tensorweld.ir.graph import Value
from tensorweld.ir.signature import bind_sizes
from tensorweld.ir.types import Shape, TensorType


@dataclass(frozen=True)
class Port:
    """An input or output. Each size is a number, a name or None; the shape is None if the rank is unknown."""

    name: str
    dtype: DType
    shape: tuple[Dimension, ...] | None


class ModelSource(Protocol):
    """What the reader of a file format provides. Its ports are as the file declares them."""

    name: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]

    def build(self, builder: Builder, inputs: Sequence[Value]) -> list[Value]:
        """The outputs. It may be called many times, and every graph shares the same weights."""


class Model:
    """What `tw.load` returns."""

    def __init__(self, source: ModelSource, options: Options, shapes: ShapesArgument = None) -> None:
        self.inputs = list(source.inputs)
        self.outputs = list(source.outputs)
        self._source = source
        self._shapes = shapes
        self._input_names = {port.name for port in source.inputs}
        self._dispatcher = Dispatcher(self._trace, options)
        self._unsized = self._import_unsized()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<Model {self._source.name}: ({inputs}) -> ({outputs})>"

    @property
    def compile_count(self) -> int:
        """How many programs have been compiled for this model."""
        return self._dispatcher.compile_count

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        """The outputs, in the model's order."""
        try:
            outputs: list[Array] = self._dispatcher.call(None, self._arguments(inputs))
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise
        return outputs

    def __call__(self, /, **inputs: Any) -> list[Array]:
        return self.run(inputs)

    def explain(self, inputs: Mapping[str, Any] | None = None) -> reports.Explanation:
        """The kernels for these inputs, without running them, or else those of the latest run."""
        if inputs is not None:
            return reports.explain(self._dispatcher.prepare(None, self._arguments(inputs))[0])
        if self._dispatcher.latest is not None:
            return reports.explain(self._dispatcher.latest)
        if self._unsized is None:
            raise ArgumentError(f"{self._source.name} depends on its inputs' shapes; pass inputs to explain()")
        return reports.explain(self._dispatcher.prepare_unsized(None, self._unsized))

    def profile(self, inputs: Mapping[str, Any]) -> reports.Profile:
        """Times each kernel on these inputs."""
        return reports.profile(*self._dispatcher.prepare(None, self._arguments(inputs)))

    def _arguments(self, inputs: Mapping[str, Any]) -> list[Array]:
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"expected a dict from input names to arrays, got a {type(inputs).__name__}")
        if inputs.keys() != self._input_names:
            names = [port.name for port in self._source.inputs]
            faults = [f"has no input {name!r}" for name in inputs if name not in names]
            faults += [f"needs the input {name!r}" for name in names if name not in inputs]
            raise ArgumentError(f"{self._source.name} {faults[0]}: expected {names}, got {list(inputs)}")
        return [_as_argument(port, inputs[port.name]) for port in self._source.inputs]

    def _trace(self, structure: None, arguments: Sequence[Array], earlier: Sequence[Traced]) -> Traced:
        if self._unsized is not None:
            graph = self._unsized.graph
            has_ranks = all(param.rank == array.ndim for param, array in zip(graph.params, arguments))
            if has_ranks and bind_sizes(graph, arguments) is not None:
                return self._unsized
        builder = Builder()
        return self._import(builder, self._parameters(builder, [array.shape for array in arguments]))

    def _import_unsized(self) -> Traced | None:
        """The graph for typical calls, if the model can be understood without one. Refines the ports."""
        pinned = self._shapes if isinstance(self._shapes, Mapping) else {}
        if any(port.shape is None and port.name not in pinned for port in self.inputs):
            return None
        builder = Builder()
        params = self._parameters(builder, [None] * len(self.inputs))
        declared = [param.shape for param in params]
        self.inputs = [replace(port, shape=_dimensions(shape)) for port, shape in zip(self.inputs, declared)]
        try:
            traced = self._import(builder, params)
        except TracingError:
            return None
        except ShapeError:
            has_guards = any(node.op is check for node in builder.graph.nodes)
            if has_guards or declared != [param.shape for param in params]:
                return None  # The fault may lie with our assumptions, and not with the model.
            raise
        results = zip(self.outputs, traced.graph.results)
        self.outputs = [Port(port.name, value.dtype, _dimensions(value.shape)) for port, value in results]
        return traced

    def _parameters(self, builder: Builder, shapes: Sequence[tuple[int, ...] | None]) -> list[Value]:
        pins = ShapePins(self._shapes, builder)
        params = [
            builder.parameter(port.name, TensorType(port.dtype, pins.shape(port.name, port.shape, actual)))
            for port, actual in zip(self._source.inputs, shapes)
        ]
        pins.require_all_used()
        return params

    def _import(self, builder: Builder, params: Sequence[Value]) -> Traced:
        return Traced(self._source.name, builder.finish(self._source.build(builder, params)))


def _dimensions(shape: Shape) -> tuple[Dimension, ...]:
    return tuple(size if isinstance(size, int) else str(size) for size in shape)


def _as_argument(port: Port, item: Any) -> Array:
    """A contiguous array, since a copy costs far less than compiling a whole model for other strides."""
    if type(item) is not np.ndarray:
        item = as_array(item) if is_array(item) else _from_python(port, item)
    if item.dtype != port.dtype and item.dtype != port.dtype.newbyteorder():
        raise DTypeError(f"expected {port.name} to have dtype {port.dtype}, got {item.dtype}")
    return np.asarray(item, port.dtype, order="C")


def _from_python(port: Port, numbers: Any) -> Array:
    """Python's numbers take the input's dtype, unless that would drop their fractions."""
    try:
        natural = np.array(numbers)
        fits = natural.dtype.kind in "bi" or np.can_cast(natural.dtype, port.dtype, "same_kind")
        return np.array(numbers, port.dtype) if fits or natural.size == 0 else natural
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"expected {port.name} to be an array of {port.dtype}: {error}") from error
