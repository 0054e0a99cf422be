"""What a kernel may call, for work that a specialist does better than fused loops."""

from __future__ import annotations

import importlib
from dataclasses import dataclass

from tensorweld.ir.dtypes import DType


@dataclass(frozen=True)
class LibraryFunction:
    """A C function whose parameters are all pointers or 64-bit integers. What it returns is ignored.

    In a nest it may also take and return numbers of any dtype.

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


@dataclass(frozen=True)
class Procedure:
    """A whole algorithm that a back end supplies for any sizes, such as a Fourier transform. It may use all threads.

    It takes the addresses of its op's operands and results, and then sizes.
    """

    library: str  # As reports name it.
    name: str
    dtype: DType
    options: tuple[str | int, ...]

    def __str__(self) -> str:
        return f"{self.library}.{self.name}"
