"""Memory that goes back to the system once it is no longer needed."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_SMALLEST_PAGED = 1 << 20  # A process has few mappings, and some models have thousands of small tensors.


class Pages(mmap.mmap):
    """Zeroed memory that goes back to the system when it is dropped. `owner` lives as long as it does."""

    owner: Any = None

    @classmethod
    def of(cls, size: int) -> Self:
        try:
            pages = cls(-1, size) if sys.platform == "win32" else cls(-1, size, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"cannot allocate {size:,} bytes") from error
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):  # A kernel built without huge pages refuses the advice.
                pages.madvise(mmap.MADV_HUGEPAGE)
        return pages


def private_bytes(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8) if size < _SMALLEST_PAGED else np.frombuffer(Pages.of(size), np.uint8)


def trim_heap() -> None:
    """Gives back the pages that `malloc` holds free, if the C library can."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
