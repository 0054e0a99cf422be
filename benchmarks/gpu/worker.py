"""What runs in each contestant's process."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from benchmarks.checks import check_close
from benchmarks.gpu.contestants import CONTESTANTS

_SAMPLE_SIZE = 200_000
_TURN_SECONDS = 0.02

_contestant = None
_calls = {}


@dataclass(frozen=True)
class Prepared:
    first_seconds: float
    footprint: int
    sample: np.ndarray | None  # Evenly spread elements of the result, unless the row has checked it itself.


def prepare(name, rows):
    """Compiles every row. Gives the contestant's version, and what was learnt of each row."""
    global _contestant
    _contestant = CONTESTANTS[name]()
    with ThreadPoolExecutor(4) as threads:
        drawn = list(threads.map(lambda row: list(row.draw_inputs().values()), rows))
    prepared = []
    for row, inputs in zip(rows, drawn):
        call = _calls[row.name] = _contestant.prepare(row, inputs)
        first_seconds, result = _timed(call, 1)
        output = _contestant.to_host(result)
        if row.expected:
            check_close(output, row.expected(row, output), "NumPy")
        sample = None if row.expected else output.ravel()[:: output.size // _SAMPLE_SIZE | 1]
        prepared.append(Prepared(first_seconds, sum(array.nbytes for array in [*inputs, output]), sample))
    return _contestant.version, prepared


def _timed(call, count):
    start = time.perf_counter()
    for _ in range(count):
        result = call()
    _contestant.wait(result)
    return (time.perf_counter() - start) / count, result


def take_turn(row_name):
    """The seconds per call, over calls that follow each other without waiting."""
    estimate, _ = _timed(_calls[row_name], 5)
    return _timed(_calls[row_name], max(int(_TURN_SECONDS / estimate), 10))[0]


def copy_bandwidth():
    """The GPU's name, and the bytes a second that a copy of 1 GiB reads and writes. For PyTorch's process."""
    torch = _contestant.torch
    source, target = torch.rand(2, 2**28, device="cuda")
    seconds = min(_timed(lambda: target.copy_(source), 20)[0] for _ in range(5))
    return torch.cuda.get_device_name(), 2 * source.nbytes / seconds
