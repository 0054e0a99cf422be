"""What runs in each contestant's process."""

import gc
import time
from dataclasses import dataclass

import numpy as np

from benchmarks.checks import check_close
from benchmarks.gpu.contestants import CONTESTANTS
from benchmarks.gpu.transformer import Transformer

_SAMPLE_SIZE = 200_000
_TURN_SECONDS = 0.02

_contestant = _runner = _call = None


@dataclass(frozen=True)
class Prepared:
    first_seconds: float
    footprint: int
    sample: np.ndarray | None  # Evenly spread elements of the result, unless the row has checked it itself.


def start(name, is_rehearsal):
    """Gives the contestant's version."""
    global _contestant
    _contestant = CONTESTANTS[name](is_rehearsal)
    return _contestant.version


def prepare(row):
    """Compiles the row in place of the last one. None if the contestant has no form of it."""
    global _runner, _call
    _call = None
    gc.collect()
    if _runner is not None:
        _runner.tidy()
    if (_runner := _contestant.runner_of(row)) is None:
        return None
    is_kernel = not isinstance(row, Transformer)
    inputs = list(row.draw_inputs().values()) if is_kernel else []
    _call = _runner.prepare(row, inputs)
    first_seconds, result = _timed(_call, 1)
    output = _runner.to_host(result)
    if checks_itself := is_kernel and row.expected:
        check_close(output, row.expected(row, output), "NumPy")
    sample = None if checks_itself else output.ravel()[:: output.size // _SAMPLE_SIZE | 1]
    return Prepared(first_seconds, sum(array.nbytes for array in [*inputs, output]), sample)


def _timed(call, count):
    start = time.perf_counter()
    for _ in range(count):
        result = call()
    _runner.wait(result)
    return (time.perf_counter() - start) / count, result


def take_turn():
    """The seconds per call, over calls that follow each other without waiting."""
    estimate, _ = _timed(_call, 5)
    return _timed(_call, max(int(_TURN_SECONDS / estimate), 10))[0]


def copy_bandwidth(byte_count):
    """The bytes a second that the driver's own copy reads and writes. For tensorweld's process."""
    from tensorweld.backends.arrays.copying import overwrite
    from tensorweld.backends.arrays.device_array import empty, memory_named

    global _runner
    _runner, memory = _contestant, memory_named(_contestant.device)
    source, target = (empty(memory, np.dtype(np.uint8), (byte_count,)) for _ in range(2))
    return 2 * byte_count / min(_timed(lambda: overwrite(target, source) or target, 20)[0] for _ in range(5))
