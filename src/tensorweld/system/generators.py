"""C functions that draw one number from a bit generator of NumPy's, whose address is their first argument.

NumPy exports those of `Generator` for compilers to call. It hides those of `RandomState`, so the common ones are
generated.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from functools import cache

import numpy as np

from tensorweld.system.libraries import function_addresses

GENERATED = "legacy_normal", "legacy_lognormal", "legacy_exponential", "binomial"
CALLED = "random_standard_uniform", "random_binomial"


class Legacy(IntEnum):
    """The words of a `RandomState`, from its copy of the bit generator's record on."""

    SELF = 5
    HAS_SPARE = 6
    SPARE = 7


def address_of(name: str) -> int:
    """0 if this build of NumPy hides it."""
    return (function_addresses(np.random._generator.__file__, [name]) or [0])[0]


def finder_of(name: str) -> str | None:
    """The module that has the function's address, as a `LibraryFunction` names it. None if this NumPy has no way."""
    if name not in GENERATED:
        return __name__ if address_of(name) else None
    is_possible = all(map(address_of, CALLED)) and (name == "binomial" or _legacy_offset() is not None)
    return "tensorweld.backends.cpu.runtime.legacy_draws" if is_possible else None


def state_address(generator: np.random.Generator | np.random.RandomState) -> int:
    if isinstance(generator, np.random.RandomState) and (offset := _legacy_offset()) is not None:
        return id(generator) + offset
    return generator._bit_generator.ctypes.bit_generator.value  # type: ignore[no-any-return, union-attr]


@cache
def _legacy_offset() -> int | None:
    """Where the words of `Legacy` start in the object. The layout is private, so a sample is searched for them."""
    sample = np.random.RandomState(0)
    sample.standard_normal()
    words = np.frombuffer(ctypes.string_at(id(sample), np.random.RandomState.__basicsize__), np.uint64)
    spare = np.float64(sample.standard_normal()).view(np.uint64)
    for start in range(len(words) - Legacy.SPARE):
        if words[start + Legacy.SELF : start + Legacy.SPARE + 1].tolist() == [id(sample) + 8 * start, 1, spare]:
            return 8 * start
    return None
