"""NumPy's C functions that draw from a bit generator, which NumPy exports for compilers to call."""

from __future__ import annotations

import numpy as np

from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.system.libraries import function_addresses


def address_of(name: str) -> int:
    """0 if this build of NumPy does not export it."""
    return (function_addresses(np.random._generator.__file__, [name]) or [0])[0]


def function_named(name: str) -> LibraryFunction:
    return LibraryFunction("NumPy", name, __name__)
