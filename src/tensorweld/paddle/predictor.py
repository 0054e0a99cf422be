"""A loaded model with the handles that hold its inputs and outputs between calls."""

from __future__ import annotations

import copy
import sys
import tempfile
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from tensorweld._loading import load, paddle_source
from tensorweld.compiler.options import Options
from tensorweld.frontends.paddle.files import Export
from tensorweld.ir.dtypes import Array
from tensorweld.paddle.config import Config
from tensorweld.runtime.models.model import Model
from tensorweld.runtime.models.ports import Port
from tensorweld.support.errors import ArgumentError, FileFormatError, UnsupportedError


class DataType(Enum):
    FLOAT32, INT64, INT32, UINT8, INT8, FLOAT16, BOOL, FLOAT64, BFLOAT16 = range(9)


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return np.dtype(dtype.name.lower()).itemsize


class Tensor:
    """The handle of an input or an output."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._shape = [size if isinstance(size, int) else -1 for size in port.shape or ()]
        self._array: Any = None

    def copy_from_cpu(self, data: Array) -> None:
        if not isinstance(data, np.ndarray):
            raise ArgumentError(f"expected a NumPy array for {self._port.name}, got a {type(data).__name__}")
        self.share_external_data(np.array(data, order="C"))

    def share_external_data(self, data: Any) -> None:
        """A run reads the array or Paddle tensor as it is then."""
        self._array, self._shape = data, list(data.shape)

    def copy_to_cpu(self) -> Array:
        return np.array(self._contents())

    def reshape(self, shape: Sequence[int]) -> None:
        """The data that follows has its own shape, so this only sets what `shape` says until then."""
        self._shape = list(shape)

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DataType:
        return DataType[self._port.dtype.name.upper()]

    def lod(self) -> list[list[int]]:
        return []

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        if len(lod):
            raise UnsupportedError(f"sequence offsets (LoD) are not supported, as given for {self._port.name}")

    def _contents(self) -> Any:
        if self._array is None:
            raise ArgumentError(f"{self._port.name} has no data yet: call copy_from_cpu on each input, and then run")
        return _as_array(self._array)


def _is_paddles(item: Any) -> bool:
    return "paddle" in sys.modules and isinstance(item, sys.modules["paddle"].Tensor)


def _as_array(item: Any) -> Any:
    return item.numpy() if _is_paddles(item) else item


class Predictor:
    """`model` is the `tw.Model` that it runs."""

    def __init__(self, config: Config) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self.model = self._loaded(config)
        self._make_handles()

    def _loaded(self, config: Config) -> Model:
        options, buffers = Options(config.device, config.threads), config.buffers
        if buffers is None and not (config.prog_file() and config.params_file()):
            if not (path := config.prog_file() or config.model_dir()):
                raise ArgumentError("expected a Config with a model: call set_model")
            return load(path, device=config.device, threads=config.threads)
        export = Export(Path(config.prog_file()), Path(config.params_file()))
        if buffers is None and export.program.parent != export.weights.parent:  # A model's files share a folder.
            try:
                buffers = export.program.read_bytes(), export.weights.read_bytes()
            except OSError as error:
                raise FileFormatError(f"cannot read {error.filename}: {error.strerror}") from error
        if buffers is not None:
            self._folder = tempfile.TemporaryDirectory()
            prefix = Path(self._folder.name, "model")
            export = Export(prefix.with_suffix(".json" if buffers[0][:1] == b"{" else ".pdmodel"), prefix)
            for file, data in zip((export.program, export.weights), buffers):
                file.write_bytes(data)
        return Model(paddle_source(export, options.uses_cache), options)

    def _make_handles(self) -> None:
        self._inputs, self._outputs = (
            {port.name: Tensor(port) for port in ports} for ports in (self.model.inputs, self.model.outputs)
        )

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return [port.name for port in self.model.outputs]

    def get_input_handle(self, name: str) -> Tensor:
        return _named(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _named(self._outputs, name, "output")

    def run(self, inputs: Sequence[Any] | None = None) -> list[Any] | None:
        """On what the handles hold, or else on these. It then returns the outputs, as tensors for tensors."""
        if inputs is None:
            arrays = [each._contents() for each in self._inputs.values()]
        elif len(arrays := list(map(_as_array, inputs))) != len(self._inputs):
            raise ArgumentError(f"expected the inputs {list(self._inputs)}, got {len(arrays)}")
        results = self.model.run(dict(zip(self._inputs, arrays)))
        if inputs is not None:
            to_tensor = sys.modules["paddle"].to_tensor if any(map(_is_paddles, inputs)) else np.asarray
            return [to_tensor(np.asarray(each)) for each in results]
        for port, result in zip(self.model.outputs, results):
            self._outputs[port.name].share_external_data(result)
        return None

    def clone(self) -> Predictor:
        """For another thread. It shares the weights and the code, and has handles of its own."""
        other = copy.copy(self)
        other._make_handles()
        return other

    def clear_intermediate_tensor(self) -> None:
        """A run keeps none."""

    def try_shrink_memory(self) -> int:
        return 0


def _named(handles: Mapping[str, Tensor], name: str, kind: str) -> Tensor:
    if name not in handles:
        raise ArgumentError(f"the model has no {kind} {name!r}: expected one of {list(handles)}")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


class PredictorPool:
    def __init__(self, config: Config, size: int) -> None:
        first = Predictor(config)
        self._predictors = [first.clone() for _ in range(size)]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]
