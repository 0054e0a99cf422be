"""What a benchmark is made of. Rows are plain data, so every process can build the same inputs from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Array:
    """An input whose elements are uniform in [low, high)."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -1
    high: float = 1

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

    def draw_inputs(self) -> dict[str, np.ndarray]:
        generator = np.random.default_rng(0)
        return {name: array.draw(generator) for name, array in self.inputs.items()}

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
        program, constants = getattr(programs, self.program), dict(self.constants)
        return (lambda *arrays: program(*arrays, **constants)) if constants else program


@dataclass(frozen=True, kw_only=True)
class Model(Row):
    """Runs an ONNX file from huggingface.co. Rows with the same file share one loaded model."""

    repository: str
    path: str

    def resolved(self) -> Self:
        from huggingface_hub import hf_hub_download

        return replace(self, path=hf_hub_download(self.repository, self.path))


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
