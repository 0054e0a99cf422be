"""A model behind the calls of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from onnx import ModelProto

from tensorweld.compiler.options import Options
from tensorweld.frontends.onnx.importer import OnnxSource
from tensorweld.frontends.onnx.tensors import DTYPES
from tensorweld.ir.dtypes import Array
from tensorweld.onnx.options import RunOptions, SessionOptions
from tensorweld.onnx.providers import CPU, DEVICES, ProviderOptions, Providers, choose_provider
from tensorweld.runtime.models.model import Model
from tensorweld.runtime.models.remembered import open_source
from tensorweld.runtime.models.sources import Port
from tensorweld.runtime.shape_pins import Dimension
from tensorweld.support.errors import ArgumentError, TensorweldError, UnsupportedError
from tensorweld.system.cores import MOST_THREADS

_TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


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
        enable_fallback: bool = True,
        read_config_from_model: bool = False,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(self._options, "intra_op_num_threads"):
            raise ArgumentError(f"expected SessionOptions as sess_options, got a {type(sess_options).__name__}")
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._options, name, None):
                warnings.warn(f"{name} has no effect, and no file is written", stacklevel=2)
        if isinstance(path_or_bytes, str | os.PathLike):
            self._source = open_source(Path(path_or_bytes), lambda: OnnxSource, uses_cache=Options().uses_cache)
        elif isinstance(path_or_bytes, bytes | ModelProto):
            self._source = OnnxSource(path_or_bytes)
        else:
            raise ArgumentError(f"expected a model's path or bytes, got a {type(path_or_bytes).__name__}")
        self._declared = self._source.description
        self._positions = {port.name: position for position, port in enumerate(self._declared.outputs)}
        self._size_names = {
            size for port in self._declared.inputs for size in port.shape or () if isinstance(size, str)
        }
        self._load(providers, provider_options)

    def _load(self, providers: Providers, provider_options: ProviderOptions) -> None:
        provider, settings = choose_provider(providers, provider_options)
        threads = self._options.intra_op_num_threads
        options = Options(DEVICES[provider], min(threads, MOST_THREADS) if threads > 0 else None)
        pinned = getattr(self._options, "pinned_sizes", {})
        self._pinned = {name: size for name, size in pinned.items() if name in self._size_names}
        self.model = Model(self._source, options, self._pinned)
        self._providers: dict[str, dict[str, str]] = {provider: settings} | {CPU: {}}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """The named outputs, or all of them in the model's order. An input that is None counts as left out."""
        if run_options is not None and run_options.terminate:
            raise TensorweldError("the run was cancelled, since its options have terminate set")
        if isinstance(output_names, str | Mapping):
            raise ArgumentError(f"expected a list of output names or None first, got a {type(output_names).__name__}")
        for name in output_names or ():
            if name not in self._positions:
                raise ArgumentError(f"{self._declared.name} has no output {name!r}: expected {list(self._positions)}")
        if isinstance(input_feed, Mapping):
            input_feed = {name: item for name, item in input_feed.items() if item is not None}
        outputs = self.model.run(input_feed)
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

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
            described.append(self._described(Port(declared.name, inferred.dtype, tuple(map(merged, stated, found)))))
        return described

    def _described(self, port: Port) -> NodeArg:
        shape = [self._pinned.get(size, size) for size in port.shape or ()]
        return NodeArg(port.name, f"tensor({_TYPE_NAMES.get(port.dtype, 'undefined')})", shape)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._declared.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """The first one runs the whole model. The CPU is always listed, as in ONNX Runtime."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(settings) for name, settings in self._providers.items()}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """The next run compiles the model again."""
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Does nothing, since a run that fails is never repeated on another device."""

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty because none is written."""
        return ""

    def io_binding(self) -> NoReturn:
        raise UnsupportedError("I/O binding is not supported; pass arrays to run()")
