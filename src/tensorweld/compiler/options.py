"""What a user may choose about compiling."""

from __future__ import annotations

from dataclasses import dataclass, field

from tensorweld.backends.protocol import Backend, HostThreads, Threads
from tensorweld.backends.table import backend_named
from tensorweld.compiler.dump import dump_folder
from tensorweld.support.errors import ArgumentError
from tensorweld.system import cache_entries
from tensorweld.system.cores import MOST_THREADS


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    threads: Threads = None
    tf32: bool = False
    may_cache: bool = True
    backend: Backend = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "backend", backend_named(self.device))
        if not isinstance(self.threads, HostThreads | None) and self.threads not in range(1, MOST_THREADS + 1):
            raise ArgumentError(f"expected threads from 1 to {MOST_THREADS}, got {self.threads!r}")

    @property
    def uses_cache(self) -> bool:
        """Whoever asks for a dump wants to see a compile."""
        return self.may_cache and self.backend.serialises and cache_entries.is_on() and not dump_folder()
