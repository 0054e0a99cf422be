"""A model behind the calls of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorweld.backends.protocol import CANCEL_FLAG
from tensorweld.compiler.options import Options
from tensorweld.onnx.binding import IOBinding
from tensorweld.onnx.errors import as_the_runtimes
from tensorweld.onnx.options import RunOptions, SessionOptions
from tensorweld.onnx.parts import Part, Wanted
from tensorweld.onnx.profiling import Profiler
from tensorweld.onnx.providers import CPU, ProviderOptions, Providers, choose_provider, device_of
from tensorweld.onnx.values import OrtValue, contents_of, type_name
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.growing import GrowingModel
from tensorweld.runtime.models.model import Model, run_again
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.models.remembered import open_source
from tensorweld.runtime.models.sources import ModelSource
from tensorweld.runtime.shape_pins import Dimension
from tensorweld.support.errors import ArgumentError, TensorweldError, UnsupportedError
from tensorweld.system.cores import MOST_THREADS
from tensorweld.system.threads import start_in_this_context

if TYPE_CHECKING:
    from onnx import ModelProto

_CONTAINER_NAMES = {"optional": "optional", "sequence": "seq", "map": "map"}


@dataclass(frozen=True)
class NodeArg:
    """An input or output. Each size is a number, a name or None. An unknown rank gives an empty shape."""

    name: str
    type: str
    shape: list[Dimension]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _reader() -> Callable[..., ModelSource]:
    """A model from the cache does without it."""
    from tensorweld.frontends.onnx.importer import OnnxSource

    return OnnxSource


def _opened(model: Any, weights: Mapping[str, Any]) -> ModelSource:
    if isinstance(model, str | os.PathLike) and not weights:
        return open_source(Path(model), _reader, uses_cache=Options().uses_cache)
    if isinstance(model, str | os.PathLike):
        return _reader()(ModelFiles(Path(model)), weights)
    if not isinstance(model, bytes) and type(model).__name__ != "ModelProto":
        raise ArgumentError(f"expected a model's path or bytes, got a {type(model).__name__}")
    return _reader()(model, weights)


def _save_copy(model: Any, path: str) -> None:
    """tensorweld has no optimised ONNX graph, and the model itself is as good an input for a later session."""
    import onnx

    if Path(path).suffix == ".ort":
        raise UnsupportedError("optimized_model_filepath cannot be written in the .ort format")
    if not isinstance(model, onnx.ModelProto):
        model = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model, "protobuf")
    onnx.save(model, path, "protobuf")


class InferenceSession:
    """Reads and checks a model. The first run compiles it, for all sizes.

    The options may be ONNX Runtime's own objects. `model` is the `tensorweld.Model` inside, for `explain()`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        disabled_optimizers: Collection[str] | None = None,
        **ignored: Any,
    ) -> None:
        self._sess_options = options = SessionOptions() if sess_options is None else sess_options
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        try:
            if not hasattr(options, "intra_op_num_threads"):
                raise ArgumentError(f"expected SessionOptions as sess_options, got a {type(options).__name__}")
            self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
            with self._profiler.timing("session_initialization") if self._profiler else nullcontext():
                self._source = _opened(path_or_bytes, getattr(options, "weights", {}))
                self._declared = self._source.description
                self._output_names = tuple(port.name for port in self._declared.outputs)
                shapes = (port.shape or () for port in self._declared.inputs)
                self._size_names = {size for shape in shapes for size in shape if isinstance(size, str)}
                self._load(providers, provider_options)
            if options.optimized_model_filepath:
                _save_copy(path_or_bytes, options.optimized_model_filepath)
        except TensorweldError as error:
            is_missing = self._model_path is not None and not os.path.exists(self._model_path)
            raise as_the_runtimes(error, *["NoSuchFile"] * is_missing) from error.__cause__

    def _load(self, providers: Providers, provider_options: ProviderOptions) -> None:
        provider, settings = choose_provider(providers, provider_options)
        threads = self._sess_options.intra_op_num_threads
        self._options = Options(device_of(provider, settings), min(threads, MOST_THREADS) if threads > 0 else None)
        pinned = getattr(self._sess_options, "pinned_sizes", {})
        self._pinned = {name: size for name, size in pinned.items() if name in self._size_names}
        grows = getattr(self._sess_options, "grows_caches", False)
        self.model = (GrowingModel if grows else Model)(self._source, self._options, self._pinned)
        self._models = {tuple(map(Wanted, self._output_names)): self.model}
        self._routes: dict[tuple[str, ...], tuple[Model, list[int]]] = {}
        self._provider_options: dict[str, dict[str, str]] = {provider: settings} | {CPU: {}}
        self._providers = list(self._provider_options)

    # Running

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them in the model's order. An input that is None counts as left out."""
        try:
            if not output_names:
                return self._run(self.model, input_feed, run_options)
            if isinstance(output_names, str | Mapping):
                raise ArgumentError(
                    f"expected a list of output names or None first, got a {type(output_names).__name__}"
                )
            if (names := tuple(output_names)) not in self._routes:
                self._routes[names] = self._route(tuple(map(Wanted, names)))
            model, positions = self._routes[names]
            return [*map(self._run(model, input_feed, run_options).__getitem__, positions)]
        except TensorweldError as error:
            raise as_the_runtimes(error) from error.__cause__

    def _route(self, request: tuple[Wanted, ...]) -> tuple[Model, list[int]]:
        """The program that computes just these outputs, and where each is among its results."""
        for name in (each.name for each in request if each.name not in self._output_names):
            raise ArgumentError(f"{self._declared.name} has no output {name!r}: expected {list(self._output_names)}")
        key = tuple(sorted(set(request), key=lambda each: self._output_names.index(each.name)))
        if key not in self._models:
            self._models.setdefault(key, Model(Part(self._source, key), self._options, self._pinned))
        return self._models[key], list(map(key.index, request))

    def _run(self, model: Model, feed: Mapping[str, Any], options: RunOptions | None) -> list[Any]:
        if options is None and self._profiler is None and (outputs := run_again(model, feed)) is not None:
            return outputs
        if options is not None and options.terminate:
            raise TensorweldError("the run was cancelled, since its options have terminate set")
        if isinstance(feed, Mapping):
            feed = {name: contents_of(item) for name, item in feed.items() if item is not None}
        token = CANCEL_FLAG.set(ctypes.addressof(options.cancel_flag) if isinstance(options, RunOptions) else 0)
        try:
            with self._profiler.timing("model_run") if self._profiler else nullcontext():
                outputs = model.run(feed)
        finally:
            CANCEL_FLAG.reset(token)
        if self._profiler:
            self._profiler.add_kernels(model, feed, self._providers[0])
        return outputs

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs the model, and calls back with the outputs, `user_data` and any error's message."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:  # Nobody else could hear of it.
                outputs, message = [], str(error) or type(error).__name__
            callback(outputs, user_data, message)

        start_in_this_context(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        def run(request: tuple[Wanted, ...], feed: Mapping[str, Any]) -> list[Any]:
            model, positions = self._route(request)
            return [*map(self._run(model, feed, run_options).__getitem__, positions)]

        try:
            if iobinding.session is not self:
                raise ArgumentError("expected an IOBinding that this session made")
            are_plain = all(it.is_numeric and not it.is_coded for it in (*self.model.inputs, *self.model.outputs))
            iobinding.run(self._declared.inputs if are_plain else (), self._options.backend.memory(), run)
        except TensorweldError as error:
            raise as_the_runtimes(error) from error.__cause__

    # Describing

    def get_inputs(self) -> list[NodeArg]:
        return [self._described(port) for port in self._declared.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._described(port) for port in self._declared.optional_inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The file's names for sizes are kept. Numbers, and what the file leaves open, are inferred."""

        def merged(declared: Dimension, inferred: Dimension) -> Dimension:
            is_input_size = declared is None and inferred in self._size_names
            return inferred if isinstance(inferred, int) or is_input_size else declared

        described = []
        for declared, inferred in zip(self._declared.outputs, self.model.outputs):
            found = inferred.shape or ()
            stated = declared.shape if declared.shape and len(declared.shape) == len(found) else (None,) * len(found)
            described.append(self._described(replace(inferred, shape=tuple(map(merged, stated, found)))))
        return described

    def _described(self, port: Port) -> NodeArg:
        shape = [self._pinned.get(size, size) for size in port.shape or ()]
        type = f"tensor({type_name(port.dtype)})"
        for container in reversed(port.containers):
            keys = f"{type_name(port.key_dtype)}," if container == "map" and port.key_dtype is not None else ""
            type = f"{_CONTAINER_NAMES[container]}({keys}{type})"
        return NodeArg(port.name, type, [] if {"sequence", "map"} & {*port.containers} else shape)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._declared.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The first one runs the whole model. The CPU is always listed, as in ONNX Runtime."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(settings) for name, settings in self._provider_options.items()}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """The next run compiles the model again."""
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Does nothing, since a run that fails is never repeated on another device."""

    def enable_fallback(self) -> None:
        """Does nothing either."""

    def end_profiling(self) -> str:
        """Writes the profile and gives its file's name, which is empty if there is no profile."""
        profiler, self._profiler = self._profiler, None
        return profiler.finish() if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiler.started_at if self._profiler else 0

    @property
    def _inputs_meta(self) -> list[NodeArg]:
        return self.get_inputs()

    @property
    def _outputs_meta(self) -> list[NodeArg]:
        return self.get_outputs()
