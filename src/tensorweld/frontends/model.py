"""A loaded model, whatever its file format: named inputs in, a list of outputs out.

Loading imports the model once, with no sizes to go by. Unknown sizes that meet are then assumed equal, and
guarded. Nearly every call passes those guards and runs that graph. One that does not is imported again with
its own sizes, which either raises at the model's node or gives another program.

An import may also find that it needs the value of a small input, such as a list of axes. From then on that
input is a constant, and its value is part of what selects the program.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tensorweld.backends.cuda.runtime.arrays import DeviceArray
from tensorweld.compiler import reports
from tensorweld.compiler.arguments import as_argument, is_array
from tensorweld.compiler.dispatch import Dispatcher, Traced
from tensorweld.compiler.options import Options
from tensorweld.frontends.demands import RANDOM_STATE, NeedsRandomState, NeedsValues
from tensorweld.frontends.python.trace import user_location
from tensorweld.frontends.shapes import Dimension, ShapePins, ShapesArgument
from tensorweld.ir.builder import Builder
from tensorweld.ir.checks import check
from tensorweld.ir.dtypes import SHORT_NAMES, Array, DType, int64, uint8
from tensorweld.ir.errors import ArgumentError, DTypeError, ShapeError, TensorweldError, TracingError
from tensorweld.ir.graph import Value
from tensorweld.ir.signature import bind_sizes
from tensorweld.ir.types import Shape, TensorType
from tensorweld.ops.creation import from_array

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Port:
    """An input or output. Each size is a number, a name or None; the shape is None if the rank is unknown."""

    name: str
    dtype: DType
    shape: tuple[Dimension, ...] | None

    @property
    def is_coded(self) -> bool:
        """Whether the IR lacks the dtype, as it does float8, so that the program sees the bytes as uint8."""
        return self.dtype.itemsize == 1 and self.dtype not in SHORT_NAMES


_RANDOM_STATE = Port(RANDOM_STATE, int64, (2,))


class _Call(NamedTuple):
    """What a trace depends on, besides the arguments' types."""

    extra_ports: tuple[Port, ...]  # For the arguments after the model's own inputs.
    pinned: tuple[tuple[str, tuple[int, ...], bytes], ...]  # The name, shape and data of inputs that are constants.


class ModelSource(Protocol):
    """What the reader of a file format provides. Its ports are as the file declares them."""

    name: str
    inputs: Sequence[Port]
    optional_inputs: Sequence[Port]  # Weights that a call may replace.
    outputs: Sequence[Port]

    def build(self, builder: Builder, inputs: Mapping[str, Value]) -> list[Value]:
        """The outputs. It may be called many times, and every graph shares the same weights."""


class Model:
    """What `tw.load` returns."""

    def __init__(self, source: ModelSource, options: Options, shapes: ShapesArgument = None) -> None:
        self.inputs = list(source.inputs)
        self.optional_inputs = list(source.optional_inputs)
        self.outputs = list(source.outputs)
        self._source = source
        self._shapes = shapes
        self._input_names = {port.name for port in source.inputs}
        self._pinned_names: frozenset[str] = frozenset()
        self._hidden_ports: tuple[Port, ...] = ()
        self._call_numbers = itertools.count()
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
            outputs: list[Array] = self._dispatch(self._dispatcher.call, inputs)
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise
        return outputs

    def __call__(self, /, **inputs: Any) -> list[Array]:
        return self.run(inputs)

    def explain(self, inputs: Mapping[str, Any] | None = None) -> reports.Explanation:
        """The kernels for these inputs, without running them, or else those of the latest run."""
        if inputs is not None:
            return reports.explain(self._dispatch(self._dispatcher.prepare, inputs)[0])
        if self._dispatcher.latest is not None:
            return reports.explain(self._dispatcher.latest)
        if self._unsized is None:
            raise ArgumentError(f"{self._source.name} depends on its inputs' shapes; pass inputs to explain()")
        return reports.explain(self._dispatcher.prepare_unsized(_Call(self._hidden_ports, ()), self._unsized))

    def profile(self, inputs: Mapping[str, Any]) -> reports.Profile:
        """Times each kernel on these inputs."""
        return reports.profile(*self._dispatch(self._dispatcher.prepare, inputs))

    def _dispatch(self, action: Callable[[_Call, list[Array]], _Result], inputs: Mapping[str, Any]) -> _Result:
        optional = self._optional_ports(inputs)
        arrays = {port.name: _as_argument(port, inputs[port.name]) for port in (*self._source.inputs, *optional)}
        while True:
            hidden = self._hidden_ports
            if hidden and RANDOM_STATE not in arrays:
                entropy = int.from_bytes(os.urandom(8), "little", signed=True)
                arrays[RANDOM_STATE] = np.array([entropy, next(self._call_numbers)], int64)
            names = self._pinned_names and sorted(self._pinned_names & arrays.keys())
            pinned = tuple([(name, arrays[name].shape, np.asarray(arrays[name]).tobytes()) for name in names])
            try:
                return action(_Call(optional + hidden, pinned), list(arrays.values()))
            except NeedsValues as need:
                self._pinned_names |= need.names
            except NeedsRandomState:
                self._hidden_ports = (_RANDOM_STATE,)

    def _optional_ports(self, inputs: Mapping[str, Any]) -> tuple[Port, ...]:
        """Checks the inputs' names, and gives the optional ports among them."""
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"expected a dict from input names to arrays, got a {type(inputs).__name__}")
        if inputs.keys() == self._input_names:
            return ()
        optional = tuple(port for port in self._source.optional_inputs if port.name in inputs)
        names = [port.name for port in (*self._source.inputs, *optional)]
        faults = [f"has no input {name!r}" for name in inputs if name not in names]
        faults += [f"needs the input {name!r}" for name in names if name not in inputs]
        if faults:
            raise ArgumentError(f"{self._source.name} {faults[0]}: expected {names}, got {list(inputs)}")
        return optional

    def _trace(self, call: _Call, arguments: Sequence[Array], earlier: Sequence[Traced]) -> Traced:
        ports = (*self._source.inputs, *call.extra_ports)
        if self._unsized is not None:
            graph = self._unsized.graph
            ranks = [(port.name, array.ndim) for port, array in zip(ports, arguments)]
            has_ranks = ranks == [(param.name, param.rank) for param in graph.params]
            if has_ranks and bind_sizes(graph, arguments) is not None:
                return self._unsized
        builder = Builder()
        params = self._parameters(builder, ports, [array.shape for array in arguments])
        for name, shape, data in call.pinned:
            params[name] = from_array(builder, np.frombuffer(data, params[name].dtype).reshape(shape))
        return self._import(builder, params)

    def _import_unsized(self) -> Traced | None:
        """The graph for typical calls, if the model can be understood without one. Refines the ports."""
        pinned = self._shapes if isinstance(self._shapes, Mapping) else {}
        if any(port.shape is None and port.name not in pinned for port in self.inputs):
            return None
        builder = Builder()
        ports = (*self._source.inputs, *self._hidden_ports)
        params = self._parameters(builder, ports, [None] * len(ports))
        declared = [param.shape for param in params.values()]
        self.inputs = [replace(port, shape=_dimensions(shape)) for port, shape in zip(self.inputs, declared)]
        try:
            traced = self._import(builder, params)
        except NeedsRandomState:
            self._hidden_ports = (_RANDOM_STATE,)
            return self._import_unsized()
        except TracingError:
            return None
        except ShapeError:
            has_guards = any(node.op is check for node in builder.graph.nodes)
            unknown = [size for shape in declared for size in shape if not isinstance(size, int)]
            shares_names = len(set(unknown)) < len(unknown)
            if has_guards or shares_names or declared != [param.shape for param in params.values()]:
                return None  # The fault may lie with our assumptions, and not with the model.
            raise
        results = zip(self.outputs, traced.graph.results)
        self.outputs = [
            Port(port.name, port.dtype if port.is_coded else value.dtype, _dimensions(value.shape))
            for port, value in results
        ]
        return traced

    def _parameters(
        self, builder: Builder, ports: Sequence[Port], shapes: Sequence[tuple[int, ...] | None]
    ) -> dict[str, Value]:
        pins = ShapePins(self._shapes, builder)
        params = {
            port.name: builder.parameter(
                port.name, TensorType(uint8 if port.is_coded else port.dtype, pins.shape(port.name, port.shape, actual))
            )
            for port, actual in zip(ports, shapes)
        }
        pins.require_all_used()
        return params

    def _import(self, builder: Builder, params: Mapping[str, Value]) -> Traced:
        traced = Traced(self._source.name, builder.finish(self._source.build(builder, params)))
        return replace(traced, finish=self._decode) if any(port.is_coded for port in self.outputs) else traced

    def _decode(self, results: Sequence[Array]) -> list[Array]:
        return [
            np.asarray(each).view(port.dtype) if port.is_coded else each for port, each in zip(self.outputs, results)
        ]


def _dimensions(shape: Shape) -> tuple[Dimension, ...]:
    return tuple(size if isinstance(size, int) else str(size) for size in shape)


def _as_argument(port: Port, item: Any) -> Any:
    """A contiguous array, since a copy costs far less than compiling a whole model for other strides."""
    if type(item) is not np.ndarray:
        item = as_argument(item) if is_array(item) else _from_python(port, item)
    if item.dtype != port.dtype and item.dtype != port.dtype.newbyteorder():
        raise DTypeError(f"expected {port.name} to have dtype {port.dtype}, got {item.dtype}")
    if type(item) is DeviceArray:
        return item
    array = np.asarray(item, port.dtype, order="C")
    return array.view(uint8) if port.is_coded else array


def _from_python(port: Port, numbers: Any) -> Array:
    """Python's numbers take the input's dtype, unless that would drop their fractions."""
    try:
        natural = np.array(numbers)
        fits = natural.dtype.kind in "bi" or np.can_cast(natural.dtype, port.dtype, "same_kind")
        return np.array(numbers, port.dtype) if fits or natural.size == 0 else natural
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"expected {port.name} to be an array of {port.dtype}: {error}") from error
