"""What a benchmark is made of. Rows are plain data, so every process can build the same inputs from them."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from benchmarks import model_files

Output = np.ndarray | dict[str, np.ndarray]


@dataclass(frozen=True)
class Array:
    """An input whose elements are uniform in [low, high)."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float | tuple[float, ...] = -1
    high: float | tuple[float, ...] = 1

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        kind = np.dtype(self.dtype).kind
        if kind == "i":
            return generator.integers(self.low, self.high, self.shape, self.dtype)
        values = generator.uniform(self.low, self.high, self.shape)
        if kind == "b":
            values = values > 0
        elif kind == "c":
            values = values + 1j * generator.uniform(self.low, self.high, self.shape)
        return values.astype(self.dtype)


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    inputs: Mapping[str, Array]
    flops: int = 0  # Counted for contractions only. Other rows are measured against copy bandwidth.
    # For random results: gives what this output should have been, in place of a peer's output.
    expected: Callable[[Self, np.ndarray], np.ndarray] | None = None
    # For results that rounding throws far apart: agreement is a cosine of at least this.
    least_cosine: float | None = None

    def draw_inputs(self) -> dict[str, np.ndarray]:
        generator = np.random.default_rng(0)
        return {name: array.draw(generator) for name, array in self.inputs.items()}

    def comparable(self, output: Any) -> np.ndarray:
        """What the contestants must agree on."""
        return np.asarray(output)

    def footprint(self, output: Output) -> int:
        """The bytes that a call has to read and write."""
        return sum(array.nbytes for array in [*self.draw_inputs().values(), output])

    def resolved(self) -> Self:
        """This row with whatever it needs downloaded, so that no contestant's process does that."""
        return self


@dataclass(frozen=True, kw_only=True)
class Kernel(Row):
    """Calls the function named `program` in a contestant's file under `programs/`."""

    program: str
    constants: Mapping[str, Any] = field(default_factory=dict)
    takes_key: bool = False  # Whether a random key follows the inputs.

    def function(self, programs: ModuleType) -> Callable[..., Any]:
        program, constants = getattr(programs, self.program), self.constants
        return (lambda *arrays: program(*arrays, **constants)) if constants else program


@dataclass(frozen=True, kw_only=True)
class Training(Kernel):
    """A row that gets fresh processes, and whose peak memory is measured."""


@dataclass(frozen=True, kw_only=True)
class Gradients(Training):
    """Differentiates the loss `program(leaves, cotangent)`. The leaves are all other inputs, by name."""

    def without_dropout(self) -> Self:
        return replace(self, constants={**self.constants, "p": 0.0})


@dataclass(frozen=True, kw_only=True)
class Steps(Training):
    """`program(params)` gives a function that trains on one of the input `batches` and returns the loss.

    The batches hold row numbers of the parameter `table`.
    """

    # The first batch comes this often in a row, so that its losses depend on the updates.
    CHECKED_STEPS: ClassVar[int] = 5

    def stepper(self, train: Callable[..., Any], batches: Sequence[Sequence[Any]]) -> Callable[[], Any]:
        order = itertools.chain([batches[0]] * (self.CHECKED_STEPS - 1), itertools.cycle(batches))
        return lambda: train(*next(order))

    def footprint(self, output: Output) -> int:
        """Each id's row of the table and of Adam's two moments, read and written."""
        table, ids_per_step = self.inputs["table"], math.prod(self.inputs["batches"].shape[1:])
        return 2 * 3 * ids_per_step * table.shape[1] * np.dtype(table.dtype).itemsize


@dataclass(frozen=True, kw_only=True)
class Model(Row):
    """Runs the ONNX file or Paddle export that `fetch` provides. Rows with the same file share one loaded model."""

    fetch: Callable[[], str]
    path: str = ""

    def resolved(self) -> Self:
        return replace(self, path=self.fetch())


@dataclass(frozen=True, kw_only=True)
class Continuation(Model):
    """A language model reads `new` tokens of a text, with the key-value cache of the `past` ones."""

    past: int
    new: int
    inputs_path: str = ""

    def resolved(self) -> Self:
        path = self.fetch()
        return replace(self, path=path, inputs_path=model_files.continuation_inputs(path, self.past, self.new))

    def draw_inputs(self) -> dict[str, np.ndarray]:
        return dict(np.load(self.inputs_path))


@dataclass(frozen=True, kw_only=True)
class Start(Model):
    """Each call is a new process, which imports the contestant, loads the model and runs it once."""

    is_warm: bool = False  # Whether it finds the cache that an earlier one left.


@dataclass(frozen=True, kw_only=True)
class Decoding(Row):
    """Continues a prompt greedily, with the model of `examples/chat.py`."""

    prompt: tuple[int, ...]
    new_tokens: int
    weight_bytes: int  # All of them are read for each token.


@dataclass(frozen=True, kw_only=True)
class Module(Training):
    """Runs a model of the transformers library, as the function `program` of `in_transformers.py` does."""

    kind: str
    repository: str
    check_settings: Mapping[str, Any] = field(default_factory=dict)  # Those that take the randomness out of it.
    settings: Mapping[str, Any] = field(default_factory=dict)

    def resolved(self) -> Self:
        for name in ("config.json", "model.safetensors"):
            model_files.from_hub(self.repository, name)
        return self

    def load(self) -> None:
        from benchmarks.programs import in_transformers

        _loaded[:] = [in_transformers.load(self.kind, self.repository, **self.settings)]

    def bound(self, compiled: Callable[..., Any], inputs: Mapping[str, np.ndarray], threads: int) -> Callable[[], Any]:
        """For the model that was loaded last, since loading is not what is timed."""
        import torch

        from benchmarks.programs import in_transformers

        torch.set_num_threads(threads)
        tensors = {name: torch.tensor(array) for name, array in inputs.items()}
        return getattr(in_transformers, self.program)(_loaded.pop(), compiled, tensors, **self.constants)


_loaded: list[Any] = []


@dataclass(frozen=True)
class Suite:
    key: str
    title: str
    contestants: Sequence[str]
    rows: Sequence[Row]

    def narrowed(self, substrings: Sequence[str], contestants: Sequence[str]) -> Self:
        def is_wanted(row: Row) -> bool:
            return any(part.lower() in f"{self.key} {row.name}".lower() for part in substrings)

        return replace(
            self,
            contestants=[name for name in self.contestants if name in contestants],
            rows=[row for row in self.rows if is_wanted(row)],
        )
