"""A loaded model, whatever its file format: named inputs in, a list of outputs out.

Loading imports the model once, with no sizes to go by. Unknown sizes that meet are then assumed equal, and
guarded. Nearly every call passes those guards and runs that graph. One that does not is imported again with
its own sizes, which either raises at the model's node or gives another program.

An import may also find that it needs the value of a small input, such as a list of axes. From then on that
input is a constant, and its value is part of what selects the program.

The ops and the compiler are imported only where they are needed, since a model from the cache runs without them.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import os
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from tensorweld.backends.table import backend_named
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Outline, Traced
from tensorweld.ir.dtypes import Array, int64
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.checks import check
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.ir.graph.signature import Interface
from tensorweld.ir.shapes.types import TensorType
from tensorweld.runtime.cache import records
from tensorweld.runtime.dispatch import Dispatcher, Variant
from tensorweld.runtime.locations import user_location
from tensorweld.runtime.models.demands import RANDOM_STATE, NeedsRandomState, NeedsValues
from tensorweld.runtime.models.ports import STRING, Port, fitted
from tensorweld.runtime.models.remembered import remember
from tensorweld.runtime.models.sources import RANDOM_PORT, USERS_OPERATORS, Description, ModelSource, SavedGraph
from tensorweld.runtime.models.structures import Coded, Maps, assembled, code_of, encoded, map_tensors, tensors_of
from tensorweld.runtime.shape_pins import ShapePins, ShapesArgument, dimensions
from tensorweld.support.errors import (
    ArgumentError,
    ShapeError,
    TensorweldError,
    TracingError,
    UnsupportedError,
)
from tensorweld.system.process import random_int64

if TYPE_CHECKING:
    from tensorweld.compiler.reports import Explanation, Profile

_Result = TypeVar("_Result")


class _TraceKey(NamedTuple):
    """What a trace depends on, besides the arguments' types."""

    extra_ports: tuple[Port, ...]  # For the arguments after the model's own tensors.
    pinned: tuple[tuple[str, tuple[int, ...], bytes], ...]  # The name, shape and data of inputs that are constants.


_USUAL_CALL = _TraceKey((), ())
_default_seed: int | None = None


@dataclass(slots=True)
class _Structured:
    """What a program gives if some outputs are not plain tensors."""

    forms: Sequence[Any]
    results: Sequence[Array]

    def outputs(self, words: Mapping[int, str]) -> list[Any]:
        return [assembled(each, self.results, words) for each in self.forms]


class _Unsized(NamedTuple):
    """What an import without sizes finds. `traced` is None if the model cannot be understood without them."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    hidden_ports: tuple[Port, ...] = ()
    traced: Traced | None = None
    forms: Sequence[Any] = ()


class Model:
    """What `tw.load` returns."""

    def __init__(self, source: ModelSource, options: Options, shapes: ShapesArgument = None) -> None:
        self._source = source
        self._options = options
        self._declared = source.description
        self._shapes = copy.deepcopy(shapes)
        self._input_names = dict.fromkeys(port.name for port in self._declared.inputs).keys()
        self._tensor_inputs = [port for port in self._declared.inputs if not port.containers]
        self._words = {code_of(word): word for word in self._declared.words}
        are_plain = all(port.is_numeric and not port.is_coded for port in self._declared.inputs)
        self._plain_count = len(self._input_names) if are_plain else None
        self._pinned_names: frozenset[str] = frozenset()
        self._call_numbers, self._seed = itertools.count(), _default_seed
        self._dispatcher = Dispatcher(self._trace, replace(options, may_cache=source.fits_cache))
        unsized = self._remembered_import() if source.digest and not USERS_OPERATORS else self._import_unsized()
        self.inputs = list(unsized.inputs)
        self.optional_inputs = list(self._declared.optional_inputs)
        self.outputs = list(unsized.outputs)
        self._hidden_ports = unsized.hidden_ports
        self._unsized = unsized.traced

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<Model {self._declared.name}: ({inputs}) -> ({outputs})>"

    @property
    def compile_count(self) -> int:
        """How many programs have been compiled for this model."""
        return self._dispatcher.compile_count

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs, in the model's order."""
        if (outputs := self._run_again(inputs)) is not None:
            return outputs
        try:
            results = self._dispatch(self._dispatcher.call, inputs, words := dict[int, str]())
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise
        return results if type(results) is list else results.outputs(ChainMap(self._words, words))

    def _run_again(self, inputs: Mapping[str, Any]) -> list[Any] | None:
        """The outputs, if an earlier call had arrays of these kinds, and needed nothing done to them."""
        if type(inputs) is not dict or len(inputs) != self._plain_count:
            return None
        try:
            results = self._dispatcher.repeat(_USUAL_CALL, [*map(inputs.get, self._input_names)])
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise
        return results.outputs(self._words) if type(results) is _Structured else results

    def __call__(self, /, **inputs: Any) -> list[Any]:
        return self.run(inputs)

    def explain(self, inputs: Mapping[str, Any] | None = None) -> Explanation:
        """The kernels for these inputs, without running them, or else those of the latest run."""
        if inputs is not None:
            return prepare(self, inputs)[0].explain()
        if self._dispatcher.latest is not None:
            return self._dispatcher.latest.explain()
        if self._unsized is None:
            raise ArgumentError(f"{self._declared.name} depends on its inputs' shapes; pass inputs to explain()")
        return self._dispatcher.prepare_unsized(_TraceKey(self._hidden_ports, ()), self._unsized).explain()

    def profile(self, inputs: Mapping[str, Any]) -> Profile:
        """Times each kernel on these inputs."""
        variant, arguments = prepare(self, inputs)
        return variant.profile(arguments)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program and its weights as a `.twm` file, which `tw.load` opens on any machine."""
        from tensorweld.runtime.saving.program import save_program

        save_program(path, *self._portable())

    def export(self, folder: str | os.PathLike[str], *, target: str | None = None) -> list[Path]:
        """Writes a shared library, its C header and its weights, which run without Python. Gives their paths."""
        from tensorweld.runtime.saving.exporting import export_program

        return export_program(folder, target, *self._portable(), self._dispatcher.sizes_so_far(), is_served=True)

    def _portable(self) -> tuple[Description, Sequence[SavedGraph]]:
        if others := [port.name for port in (*self.inputs, *self.outputs) if not port.is_numeric]:
            raise UnsupportedError(f"a saved model has only tensors of numbers as inputs and outputs, unlike {others}")
        with self._dispatcher.trace_lock:
            graphs = self._source.saved_graphs() or list(self._graphs_to_save())
        if not graphs:
            raise ArgumentError(f"{self._declared.name} depends on its inputs; run it before you save it")
        names = {param.name for each in graphs for param in each.graph.params}
        optional = [port for port in self.optional_inputs if port.name in names]
        return Description(self._declared.name, self.inputs, self.outputs, optional), graphs

    def _graphs_to_save(self) -> Iterator[SavedGraph]:
        """The one for typical calls, those of the calls so far, and a general one for calls that are yet to come."""
        if self._unsized is not None:
            yield SavedGraph(self._unsized.graph)
        for call, traced in self._dispatcher.traces():
            dtypes = {param.name: param.dtype for param in traced.graph.params}
            pinned = {name: np.frombuffer(data, dtypes[name]).reshape(shape) for name, shape, data in call.pinned}
            yield SavedGraph(traced.graph, {} if traced is self._unsized else pinned)
        with contextlib.suppress(TensorweldError):
            if general := self._import_unsized(is_general=True).traced:
                yield SavedGraph(general.graph)

    def _dispatch(
        self, action: Callable[[_TraceKey, list[Array]], _Result], inputs: Mapping[str, Any], words: dict[int, str]
    ) -> _Result:
        """`words` gets the strings among the inputs."""
        extra = [(port, inputs[port.name]) for port in self._optional_ports(inputs)]
        for port in self._declared.inputs if len(self._tensor_inputs) < len(self._input_names) else ():
            extra += tensors_of(port, inputs.get(port.name)) if port.containers else ()
        optional = tuple(port for port, _ in extra)
        arrays = {
            port.name: encoded(port.name, item, words) if port.dtype == STRING else fitted(port, item)
            for port, item in (*((port, inputs[port.name]) for port in self._tensor_inputs), *extra)
        }
        while True:
            hidden = self._hidden_ports
            if hidden and RANDOM_STATE not in arrays:
                number = next(self._call_numbers)
                entropy = random_int64() if self._seed is None else code_of(f"{self._seed} {number}")
                arrays[RANDOM_STATE] = np.array([entropy, number], int64)
            names = self._pinned_names and sorted(self._pinned_names & arrays.keys())
            pinned = tuple([(name, arrays[name].shape, np.asarray(arrays[name]).tobytes()) for name in names])
            try:
                count, result = self.compile_count, action(_TraceKey(optional + hidden, pinned), list(arrays.values()))
                if count != self.compile_count:
                    remember(self._source)
                return result
            except NeedsValues as need:
                self._pinned_names |= need.names
            except NeedsRandomState:
                self._hidden_ports = (RANDOM_PORT,)

    def _optional_ports(self, inputs: Mapping[str, Any]) -> tuple[Port, ...]:
        """Checks the inputs' names, and gives the optional ports among them."""
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"expected a dict from input names to arrays, got a {type(inputs).__name__}")
        if inputs.keys() == self._input_names:
            return ()
        optional = tuple(port for port in self._declared.optional_inputs if port.name in inputs)
        names = [port.name for port in (*self._declared.inputs, *optional)]
        faults = [f"has no input {name!r}" for name in inputs if name not in names]
        needed = (port.name for port in self._declared.inputs if port.containers[:1] != ("optional",))
        faults += [f"needs the input {name!r}" for name in needed if name not in inputs]
        if faults:
            raise ArgumentError(f"{self._declared.name} {faults[0]}: expected {names}, got {list(inputs)}")
        return optional

    def _trace(self, call: _TraceKey, arguments: Sequence[Array], earlier: Sequence[Traced]) -> Traced:
        ports = (*self._tensor_inputs, *call.extra_ports)
        if self._unsized is not None:
            interface = self._unsized.interface
            ranks = [(port.name, array.ndim) for port, array in zip(ports, arguments)]
            has_ranks = ranks == [(name, type.rank) for name, type in zip(interface.names, interface.types)]
            if has_ranks and interface.bind(arguments) is not None:
                return self._unsized
        from tensorweld.ops.creation import from_array

        builder = Builder()
        params = self._parameters(builder, ports, [array.shape for array in arguments])
        with builder.active():
            for name, shape, data in call.pinned:
                params[name] = from_array(np.frombuffer(data, params[name].dtype).reshape(shape))
        return self._traced(*self._imported(builder, params, dict(zip(params, arguments))))

    def _imported(
        self, builder: Builder, params: Mapping[str, Value], arrays: Mapping[str, Array]
    ) -> tuple[Graph, list[Any]]:
        """The graph, and the forms of the outputs."""
        values: list[Value] = []

        def placed(value: Value) -> int:
            values.append(value)
            return len(values) - 1

        with builder.active():
            outputs = zip(self._declared.outputs, self._source.build(builder, params, arrays))
            coded = [
                Coded(each, port.dtype) if port.is_coded and isinstance(each, Value) else each for port, each in outputs
            ]
            forms = map_tensors(placed, coded)
            graph = builder.finish(values)
        return self._source.finished(graph, self._options), forms

    def _remembered_import(self) -> _Unsized:
        """The cache keeps only the graph's outline. The import is done again if the graph itself is ever needed."""
        key = ("import", self._source.digest, self._shapes, self._options.device, backend_named("cpu").target_key())
        known: tuple[_Unsized, tuple[Interface, str, Sequence[str]] | None] | None = records.get(key)
        if known is not None:
            found, outline = known
            build = functools.cache(lambda: cast(Traced, self._import_unsized().traced).graph)
            return found._replace(traced=self._traced(Outline(*outline, build), found.forms) if outline else None)
        found = self._import_unsized()
        traced = found.traced
        records.put(key, (found._replace(traced=None), traced and (traced.interface, traced.digest, traced.locations)))
        return found

    def _import_unsized(self, hidden: tuple[Port, ...] = (), *, is_general: bool = False) -> _Unsized:
        """The graph for typical calls, and the ports as it refines them."""
        inputs, outputs = self._declared.inputs, self._declared.outputs
        pinned = self._shapes if isinstance(self._shapes, Mapping) else {}
        if any(port.containers or (port.shape is None and port.name not in pinned) for port in inputs):
            return _Unsized(inputs, outputs)
        builder = Builder(is_general=is_general)
        params = self._parameters(builder, (*inputs, *hidden), [None] * (len(inputs) + len(hidden)))
        declared = [param.shape for param in params.values()]
        inputs = [replace(port, shape=dimensions(shape)) for port, shape in zip(inputs, declared)]
        try:
            graph, forms = self._imported(builder, params, {})
        except NeedsRandomState:
            return self._import_unsized((RANDOM_PORT,), is_general=is_general)
        except TracingError:
            return _Unsized(inputs, outputs, hidden)
        except ShapeError:
            has_guards = any(node.op is check for node in builder.graph.nodes)
            unknown = [size for shape in declared for size in shape if not isinstance(size, int)]
            shares_names = len(set(unknown)) < len(unknown)
            if has_guards or shares_names or declared != [param.shape for param in params.values()]:
                return _Unsized(inputs, outputs, hidden)  # The fault may lie with our assumptions, and not the model.
            raise
        outputs = [_refined(port, form, graph.results) for port, form in zip(outputs, forms)]
        return _Unsized(inputs, outputs, hidden, self._traced(graph, forms), forms)

    def _parameters(
        self, builder: Builder, ports: Sequence[Port], shapes: Sequence[tuple[int, ...] | None]
    ) -> dict[str, Value]:
        pins = ShapePins(self._shapes, builder)
        params = {
            port.name: builder.parameter(
                port.name, TensorType(port.stored_dtype, pins.shape(port.name, port.shape, actual))
            )
            for port, actual in zip(ports, shapes)
        }
        pins.require_all_used()
        return params

    def _traced(self, body: Graph | Outline, forms: Sequence[Any]) -> Traced:
        is_plain = all(type(each) is int for each in forms)
        finish: Any = list if is_plain else functools.partial(_Structured, forms)
        source = self._source
        return Traced(self._declared.name, body, finish, source.donated, source.checks_donations, is_served=True)


def _refined(port: Port, form: Any, results: Sequence[Value]) -> Port:
    """An output, with what the import has inferred."""
    if isinstance(form, Maps):
        keys = STRING if isinstance(form.keys[0], str) else int64
        return Port(port.name, results[form.rows].dtype, None, ("sequence", "map"), keys)
    if isinstance(form, list):
        return replace(port, containers=port.containers or ("sequence",))
    if port.containers or form is None:
        return replace(port, containers=port.containers or ("optional",))
    value = results[form.codes if isinstance(form, Coded) else form]
    return Port(port.name, form.dtype if isinstance(form, Coded) else value.dtype, dimensions(value.shape))


run_again = Model._run_again


def seed_later_models(seed: int) -> None:
    """For their random operators."""
    global _default_seed
    _default_seed = seed


def prepare(model: Model, inputs: Mapping[str, Any]) -> tuple[Variant, list[Any]]:
    """Compiles for these inputs without running. Gives the code, and the arguments as it takes them."""
    return model._dispatch(model._dispatcher.prepare, inputs, {})


def typical_trace(model: Model) -> Traced | None:
    """What serves nearly all calls, unless the model cannot be understood without their sizes."""
    return model._unsized
