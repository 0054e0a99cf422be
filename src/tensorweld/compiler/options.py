"""What a user may choose about compiling."""

from __future__ import annotations

from dataclasses import dataclass

from tensorweld.backends import MOST_THREADS, HostThreads
from tensorweld.backends.cuda.runtime import GPU_DEVICES
from tensorweld.compiler.dump import dump_folder
from tensorweld.runtime.cache import records
from tensorweld.support.errors import ArgumentError

DEVICES = ("cpu", *GPU_DEVICES, "reference")


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    threads: int | HostThreads | None = None
    tf32: bool = False
    may_cache: bool = True

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise ArgumentError(f"expected a device among {DEVICES}, got {self.device!r}")
        if not isinstance(self.threads, HostThreads | None) and self.threads not in range(1, MOST_THREADS + 1):
            raise ArgumentError(f"expected threads from 1 to {MOST_THREADS}, got {self.threads!r}")

    @property
    def uses_cache(self) -> bool:
        """A GPU's driver has a cache of its own, and whoever asks for a dump wants to see a compile."""
        return self.may_cache and self.device == "cpu" and records.is_on() and not dump_folder()
