"""What macOS says of an Apple processor. Its first level of performance has the fast cores."""

from __future__ import annotations

import ctypes


def _setting(name: str) -> int | None:
    """A number of 32 or 64 bits, either of which fills a zeroed word from its low end."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t()
    )
    return None if failed else value.value


def performance_cores() -> int | None:
    """Equal shares of a kernel would all wait for an efficiency core."""
    return _setting("hw.perflevel0.physicalcpu")


def l2_cache_bytes() -> int | None:
    """One core's share of its cluster's."""
    size, sharers = _setting("hw.perflevel0.l2cachesize"), _setting("hw.perflevel0.cpusperl2")
    return size // sharers if size and sharers else None
