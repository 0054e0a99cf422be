"""A loaded model and the inputs for it, which is what most commands work on."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensorweld._loading import load
from tensorweld.cli import internals
from tensorweld.cli.inputs import choose_shapes, generate, read_inputs
from tensorweld.cli.terminal import Report, progress, shape_text, table
from tensorweld.compiler.options import Options
from tensorweld.ir.dtypes import Array
from tensorweld.runtime.dispatch import Variant
from tensorweld.runtime.locations import user_location
from tensorweld.runtime.models.model import prepare
from tensorweld.runtime.shape_pins import ShapesArgument
from tensorweld.support.errors import IndexingError, ShapeError, TensorweldError


class ModelRun:
    def __init__(self, path: Path, options: Options, pins: ShapesArgument, input_texts: Sequence[str]) -> None:
        assert isinstance(options.threads, int | None)
        self.path, self.options, self._threads = path, options, options.threads
        start = time.perf_counter()
        with progress(f"reading {path.name}"):
            self.model = load(path, device=options.device, shapes=pins, threads=options.threads, tf32=options.tf32)
        self.load_seconds = time.perf_counter() - start
        self.inputs = read_inputs(input_texts, self.model.inputs, self.model.optional_inputs)
        self._generated: list[str] = []

    @property
    def threads(self) -> int:
        from tensorweld.system.cores import default_thread_count

        return self._threads or default_thread_count()

    @contextmanager
    def generating(self, sizes: Sequence[str], shapes: Sequence[str], seed: int) -> Iterator[None]:
        """Makes up the inputs that were not given, and says so with any error that they may have caused."""
        chosen = choose_shapes(self.model.inputs, internals.size_formulas(self.model), self.inputs, sizes, shapes)
        self._generated, random = list(chosen), np.random.default_rng(seed)
        for port in self.model.inputs:
            if port.name in chosen:
                self.inputs[port.name] = generate(port, chosen[port.name], random)
        try:
            yield
        except (ShapeError, IndexingError) as error:
            if chosen:
                listed = ", ".join(f"{name} {shape_text(shape)}" for name, shape in chosen.items())
                error.add_note(f"pass files, --size or --shape in place of the generated inputs: {listed}")
            raise

    def compile(self) -> tuple[Variant, list[Any]]:
        """The compiled code, and the arguments as it takes them."""
        with self.compiling():
            return prepare(self.model, self.inputs)

    def compiling(self) -> AbstractContextManager[None]:
        return progress(f"compiling {self.path.name}")

    def run(self) -> list[Array]:
        """A table may have a single row, so generated integers that are out of range give way to zeros."""
        self.compile()
        try:
            return self.model.run(self.inputs)
        except TensorweldError as error:
            if error.location == user_location():  # The user wrote no Python.
                error.location = None
            guesses = [name for name in self._generated if self.inputs[name].dtype.kind in "iu"]
            if not isinstance(error, IndexingError) or not any(self.inputs[name].any() for name in guesses):
                raise
        self.inputs |= {name: np.zeros_like(self.inputs[name]) for name in guesses}
        return self.run()

    def described(self) -> Report:
        inputs = [
            {"name": name, "dtype": array.dtype.name, "shape": array.shape, "generated": name in self._generated}
            for name, array in self.inputs.items()
        ]
        declared = {port.name: port.shape or () for port in self.model.inputs}
        rows = []
        for name, array in self.inputs.items():
            names = declared.get(name) or [None] * array.ndim
            sizes = [f"{each}={size}" if isinstance(each, str) else size for each, size in zip(names, array.shape)]
            rows.append([name, array.dtype, shape_text(sizes), "generated" if name in self._generated else "given"])
        facts = {"model": str(self.path), "device": self.options.device, "inputs": inputs}
        return Report(facts, [table(["input", "dtype", "shape", "values"], rows)] if rows else [])
