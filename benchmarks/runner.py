"""The inside of a contestant's process: runs and times rows on request."""

import gc
import importlib
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks import memory
from benchmarks.rows import Gradients, Model, Module, Output, Row, Start, Steps
from benchmarks.starting import remove_used_caches, result_of_new_process

WARM_UP_SECONDS = 0.03  # After a pause, caches are cold and pools are asleep.
TURN_SECONDS = 0.15
MIN_CALLS_PER_TURN = 3
MEMORY_CALLS = 5


@dataclass(frozen=True)
class FirstRun:
    output: Output
    seconds: float
    memory_bytes: dict[str, int]  # By the name that the report gives the figure.
    own_seconds: float | None = None  # The part that was not taken by Dynamo, AOTAutograd or the run itself.


class Runner:
    def __init__(self, contestant: str, threads: int, scratch: Path) -> None:
        self._contestant = contestant
        self._threads = threads
        self._scratch = scratch
        self._call = None

    @cached_property
    def _module(self) -> ModuleType:
        return importlib.import_module(f"benchmarks.contestants.{self._contestant}")

    def first_run(self, row: Row) -> FirstRun:
        prepare, inputs = self._new_processes if isinstance(row, Start) else self._module.prepare, row.draw_inputs()
        if isinstance(row, Module):
            row.load()
        start = time.perf_counter()
        self._call = prepare(row, inputs, self._threads)
        bytes_before = memory.anonymous_bytes()
        output = self._call()
        seconds = time.perf_counter() - start
        if isinstance(row, Module):
            own_seconds = self._module.own_seconds() if hasattr(self._module, "own_seconds") else None
            memory.return_freed_memory()
            figures = {"Peak memory": self._peak_bytes()}
            return FirstRun(
                self._checked_losses(row) if row.check_settings else np.asarray(output), seconds, figures, own_seconds
            )
        if isinstance(row, Steps):
            losses = self._warm_up_steps(row, first_loss=output)
            return FirstRun(losses, seconds, {"Scratch memory": self._scratch_bytes()})
        if isinstance(row, Gradients):
            del output  # It would count towards the peak.
            figures = {"Peak memory": self._peak_bytes() - bytes_before, "Scratch memory": self._scratch_bytes()}
            return FirstRun(self._gradients(row.without_dropout()), seconds, figures)
        # Without weights, the figure would only show the size of each library.
        figures = self._model_memory(row) if isinstance(row, Model) and not isinstance(row, Start) else {}
        return FirstRun(row.comparable(output), seconds, figures)

    def _new_processes(self, row: Start, _: object, threads: int) -> Callable[[], np.ndarray]:
        return partial(result_of_new_process, self._contestant, row, threads)

    def _model_memory(self, row: Model) -> dict[str, int]:
        resident = memory.resident_bytes([self._scratch, Path(row.path)])
        mapped = resident - memory.anonymous_bytes()
        return {"Memory": resident, "Peak memory": self._peak_bytes() + mapped}

    def _warm_up_steps(self, row: Steps, first_loss: object) -> np.ndarray:
        """Gives the losses to check, after a cycle of the batches has touched every page that later steps will."""
        losses = [first_loss, *(self._call() for _ in range(row.CHECKED_STEPS - 1))]
        self._time_calls(0, row.inputs["batches"].shape[0])
        return np.array([np.asarray(loss) for loss in losses])

    def _checked_losses(self, row: Module) -> np.ndarray:
        (row := replace(row, settings=row.check_settings)).load()
        step = self._module.prepare(row, row.draw_inputs(), self._threads)
        return np.array([np.asarray(step()) for _ in range(Steps.CHECKED_STEPS)])

    def _gradients(self, row: Gradients) -> Output:
        call = self._module.prepare(row, row.draw_inputs(), self._threads)
        return {name: np.asarray(gradient) for name, gradient in call().items()}

    def _peak_bytes(self) -> int:
        return memory.peak_anonymous_bytes(lambda: self._time_calls(0, MEMORY_CALLS))

    def _scratch_bytes(self) -> int:
        """What calls need on top of what lives between them. Pages that are kept for reuse would hide it."""
        memory.return_freed_memory()
        if hasattr(self._module, "forget_freed_memory"):
            self._module.forget_freed_memory()
        bytes_before = memory.anonymous_bytes()
        return self._peak_bytes() - bytes_before

    def take_turn(self) -> float:
        """The median time of a call to the row that was last started."""
        # A full collection takes longer than a turn once a large library is loaded.
        gc.disable()
        try:
            self._time_calls(WARM_UP_SECONDS, 1)
            return statistics.median(self._time_calls(TURN_SECONDS, MIN_CALLS_PER_TURN))
        finally:
            gc.enable()
            remove_used_caches()

    def _time_calls(self, seconds: float, min_calls: int) -> list[float]:
        call, clock, times = self._call, time.perf_counter, []
        deadline = clock() + seconds
        while len(times) < min_calls or clock() < deadline:
            start = clock()
            call()
            times.append(clock() - start)
        return times


def serve(descriptor: int, contestant: str, threads: int, folder: str) -> None:
    """Answers each `(method, arguments)` with `(error, value)`, until the connection closes."""
    connection, scratch = Connection(descriptor), Path(folder)
    os.dup2(2, 1)  # Standard output is for the tables.
    os.environ.update(
        OMP_NUM_THREADS=str(threads),
        OPENBLAS_NUM_THREADS=str(threads),
        MKL_NUM_THREADS=str(threads),
        TENSORWELD_THREADS=str(threads),
        TENSORWELD_CACHE=str(scratch / "tensorweld"),
        JAX_COMPILATION_CACHE_DIR=str(scratch / "jax"),
        TORCHINDUCTOR_CACHE_DIR=str(scratch / "inductor"),
        TMPDIR=str(scratch),  # Inductor keeps its precompiled headers here, outside its cache.
    )
    runner = Runner(contestant, threads, scratch)
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((None, getattr(runner, method)(*arguments)))
        except Exception as error:
            connection.send((f"{type(error).__name__}: {error}", None))
