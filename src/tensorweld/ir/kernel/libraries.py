"""Functions of other libraries, for work that a specialist does better than generated code."""

from __future__ import annotations

import importlib
from dataclasses import dataclass


@dataclass(frozen=True)
class LibraryFunction:
    """A C function whose parameters are all pointers or 64-bit integers. What it returns is ignored.

    `finder` is a module whose `address_of(name)` loads the library, so that cached code holds no address.
    """

    library: str  # As reports name it.
    name: str
    finder: str

    def __str__(self) -> str:
        return f"{self.library}.{self.name}"

    @property
    def address(self) -> int:
        return int(importlib.import_module(self.finder).address_of(self.name))
