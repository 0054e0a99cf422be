"""Back ends, each with its runtime."""

from collections.abc import Callable
from typing import NamedTuple

MOST_THREADS = 256


class HostThreads(NamedTuple):
    """Another library's threads, for kernels to run on. It may change their number between calls."""

    current_count: Callable[[], int]
    openmp_library: str
