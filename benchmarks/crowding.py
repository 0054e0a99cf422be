"""Calls a second when threads outnumber the cores: `python -m benchmarks.crowding`. It prints Markdown."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

import tensorweld as tw
from benchmarks import suites
from benchmarks.report import table
from benchmarks.rows import Model

SECONDS = 3


def calls_per_second(row: Model, threads: int, start: Barrier) -> float:
    model, inputs = tw.load(row.path, threads=threads), row.draw_inputs()
    model.run(inputs)
    start.wait()
    count, deadline = 0, time.perf_counter() + SECONDS
    while time.perf_counter() < deadline:
        model.run(inputs)
        count += 1
    return count / SECONDS


def throughput(row: Model, processes: int, threads: int) -> float:
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(processes) as pool:
        start = manager.Barrier(processes)
        return sum(
            each.result() for each in [pool.submit(calls_per_second, row, threads, start) for _ in range(processes)]
        )


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    settings = (1, 1), (1, cores), (1, 4 * cores), (2, cores), (3, cores)
    rows = [row.resolved() for row in suites.MODEL_ROWS[:2]]
    header = [
        "Calls a second, by processes and threads",
        *(f"{processes} x {threads}" for processes, threads in settings),
    ]
    print(table(header, [[row.name, *(f"{throughput(row, *each):.0f}" for each in settings)] for row in rows]))
