"""The disk cache's entries: bytes by key, behind a checksum. Whatever goes wrong is a miss, and costs only time.

They hold code that will be run. So they are read only from the user's private files, and only by the very compiler
that wrote them, which is part of every key. Keys are equal if their `repr` is.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tensorweld.support.hashing import digest_of
from tensorweld.system import cache_folder

_IMPORTED_AT = time.time()
_LARGEST_SHARE = 2  # Some of a model's weights are kept in two forms, and neither may evict the other.
_PACKAGES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "opt_einsum")  # Those that have a say in what is compiled.


def is_on() -> bool:
    return cache_folder.limit_bytes() > 0


def fits(byte_count: int) -> bool:
    return byte_count * _LARGEST_SHARE < cache_folder.limit_bytes()


@cache
def compiler_digest() -> str:
    """Of our source, and of our dependencies' versions as their folders give them: importing them takes too long."""
    walk = os.walk(Path(__file__).parents[1])
    paths = sorted(f"{parent}/{name}" for parent, _, names in walk for name in names if name.endswith(".py"))
    sources, changed_at = [], []
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            sources.append(digest_of(file.read()))
            status = os.fstat(file.fileno())
            changed_at.append(status.st_mtime if sys.platform == "win32" else status.st_ctime)
    if not paths or any(_IMPORTED_AT < each <= time.time() for each in changed_at):
        sources.append(str(_IMPORTED_AT))  # What runs is zipped or has been edited since, so it shares nothing.
    sites = {Path(spec.origin).parents[1] for name in _PACKAGES if (spec := find_spec(name)) and spec.origin}
    versions = [name for site in sites for name in os.listdir(site) if name.partition("-")[0] in _PACKAGES]
    return digest_of(repr((sources, sorted(versions), sys.version)).encode())


def _path(key: tuple[Any, ...]) -> Path:
    return cache_folder.location() / (digest_of(repr((compiler_digest(), key)).encode()) + cache_folder.RECORD)


def _checksum(path: Path, data: bytes) -> bytes:
    """It covers the name, so that a record cannot stand in for another."""
    return digest_of(path.name.encode() + data).encode()


def read(key: tuple[Any, ...]) -> bytes | None:
    if not is_on():
        return None
    try:
        with cache_folder.open_file(path := _path(key)) as file:
            checksum, _, data = file.read().partition(b"\n")
    except OSError:
        return None
    return data if checksum == _checksum(path, data) else None


def write(key: tuple[Any, ...], data: bytes) -> None:
    if is_on():
        with contextlib.suppress(OSError):
            cache_folder.write_file(path := _path(key), [_checksum(path, data), b"\n", data])
