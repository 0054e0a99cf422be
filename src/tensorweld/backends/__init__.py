"""Back ends, each with its runtime."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tensorweld.ir.dtypes import Array

MOST_THREADS = 256


class Executable(Protocol):
    def run(self, *arguments: Any) -> tuple[Array, ...] | None:
        """The results, or None if the arguments fail a guard."""


class HostThreads(NamedTuple):
    """Another library's threads, for kernels to run on. It may change their number between calls."""

    current_count: Callable[[], int]
    openmp_library: str
