"""What a user may choose about compiling."""

from __future__ import annotations

from dataclasses import dataclass

from tensorweld.backends import MOST_THREADS
from tensorweld.ir.errors import ArgumentError, UnsupportedError

DEVICES = ("cpu", "reference")


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.device in ("cuda", "cuda-sim"):
            raise UnsupportedError(f"there is no {self.device!r} back end yet; use one of {DEVICES}")
        if self.device not in DEVICES:
            raise ArgumentError(f"expected a device among {DEVICES}, got {self.device!r}")
        if self.threads is not None and self.threads not in range(1, MOST_THREADS + 1):
            raise ArgumentError(f"expected threads from 1 to {MOST_THREADS}, got {self.threads!r}")
