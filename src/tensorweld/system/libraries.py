"""Shared libraries."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable


def load_library(path: str) -> ctypes.CDLL:
    """It is never unloaded."""
    return ctypes.CDLL(path)


def function_addresses(path: str, names: Iterable[str]) -> list[int] | None:
    """None unless the library has them all."""
    library = load_library(path)
    try:
        return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names]
    except AttributeError:
        return None
