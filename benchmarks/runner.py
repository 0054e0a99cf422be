"""The inside of a contestant's process: runs and times rows on request."""

import gc
import importlib
import os
import statistics
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.memory import resident_bytes
from benchmarks.rows import Model, Row

WARM_UP_SECONDS = 0.03  # After a pause, caches are cold and pools are asleep.
TURN_SECONDS = 0.15
MIN_CALLS_PER_TURN = 3


@dataclass(frozen=True)
class FirstRun:
    output: np.ndarray
    seconds: float
    memory_bytes: int


class Runner:
    def __init__(self, contestant: str, threads: int, scratch: Path) -> None:
        self._contestant = contestant
        self._threads = threads
        self._scratch = scratch
        self._call = None

    def first_run(self, row: Row) -> FirstRun:
        module = importlib.import_module(f"benchmarks.contestants.{self._contestant}")
        inputs = row.draw_inputs()
        start = time.perf_counter()
        self._call = module.prepare(row, inputs, self._threads)
        output = self._call()
        seconds = time.perf_counter() - start
        weight_paths = [self._scratch, Path(row.path)] if isinstance(row, Model) else []
        return FirstRun(np.asarray(output), seconds, resident_bytes(weight_paths))

    def take_turn(self) -> float:
        """The median time of a call to the row that was last started."""
        # A full collection takes longer than a turn once a large library is loaded.
        gc.disable()
        try:
            self._time_calls(WARM_UP_SECONDS, 1)
            return statistics.median(self._time_calls(TURN_SECONDS, MIN_CALLS_PER_TURN))
        finally:
            gc.enable()

    def _time_calls(self, seconds: float, min_calls: int) -> list[float]:
        call, clock, times = self._call, time.perf_counter, []
        deadline = clock() + seconds
        while len(times) < min_calls or clock() < deadline:
            start = clock()
            call()
            times.append(clock() - start)
        return times


def serve(connection: Connection, contestant: str, threads: int, scratch: Path) -> None:
    """Answers each `(method, arguments)` with `(error, value)`, until the connection closes."""
    os.setpgrp()  # So that pausing this process also pauses any that it starts.
    os.dup2(2, 1)  # Standard output is for the tables.
    os.environ.update(
        OMP_NUM_THREADS=str(threads),
        MKL_NUM_THREADS=str(threads),
        TENSORWELD_THREADS=str(threads),
        TENSORWELD_CACHE=str(scratch / "tensorweld"),
        JAX_COMPILATION_CACHE_DIR=str(scratch / "jax"),
        TORCHINDUCTOR_CACHE_DIR=str(scratch / "inductor"),
        TMPDIR=str(scratch),  # Inductor keeps its precompiled headers here, outside its cache.
    )
    runner = Runner(contestant, threads, scratch)
    connection.send((None, None))
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((None, getattr(runner, method)(*arguments)))
        except Exception as error:
            connection.send((f"{type(error).__name__}: {error}", None))
