"""The disk cache: records by key. Whatever goes wrong with it is a miss, and costs only time.

A record is a pickle behind its checksum. That asks for no more trust than the machine code in it does: both are
read only from the user's private files, and only by the very compiler that wrote them, which is part of every key.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.graph.constant import bytes_of, digest_of
from tensorweld.runtime.cache import packs
from tensorweld.system import cache_folder
from tensorweld.system.cache_folder import Usage, clear, usage

__all__ = ["Usage", "clear", "fits", "get", "is_on", "put", "store_ahead", "usage"]

_IMPORTED_AT = time.time()
_SMALLEST_PACKED = 1 << 16
_LARGEST_SHARE = 3  # A model's files and its packed weights must fit together, or each would evict the other.
_PACKAGES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "opt_einsum")  # Those that have a say in what is compiled.

_digests: dict[int, str] = {}  # Of the live arrays that were stored, which nobody writes, by their identities.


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
            changed_at.append(os.fstat(file.fileno()).st_ctime)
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


def get(key: tuple[Any, ...]) -> Any:
    """The record, whose arrays are read-only, or None. Keys are equal if their `repr` is."""
    if not is_on():
        return None
    path = _path(key)
    try:
        with cache_folder.open_file(path) as file:
            checksum, _, data = file.read().partition(b"\n")
        if checksum != _checksum(path, data):
            return None
        places, pickled = pickle.loads(data)
        return _Reader(pickled, packs.load(path.parent, places)).load()
    except (OSError, ValueError):
        return None


def put(key: tuple[Any, ...], record: Any) -> list[packs.Pack]:
    """Gives the packs that its arrays went to. Holding them lets later records share those arrays."""
    if not is_on():
        return []
    path, pickled = _path(key), io.BytesIO()
    writer = _Writer(pickled)
    writer.dump(record)
    if not fits(pickled.tell() + sum(array.size for array in writer.arrays.values())):
        return []
    try:
        places, held = packs.store(path.parent, writer.arrays)
        data = pickle.dumps((places, pickled.getvalue()))
        cache_folder.write_file(path, [_checksum(path, data), b"\n", data])
    except (OSError, ValueError):
        return []
    return held


def store_ahead(arrays: Sequence[Array]) -> None:
    """Spares a later `put` the writing of its large arrays, if they are these, in this order."""
    writer = _Writer(io.BytesIO())
    writer.dump(arrays)
    if fits(sum(array.size for array in writer.arrays.values())):
        with contextlib.suppress(OSError, ValueError):
            packs.store(cache_folder.location(), writer.arrays)


class _Writer(pickle.Pickler):
    """Leaves large arrays out, as their digests."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[str, Array] = {}

    def persistent_id(self, item: Any) -> Any:
        if not isinstance(item, np.ndarray) or item.nbytes < _SMALLEST_PACKED:
            return None
        data = bytes_of(item)
        if id(item) not in _digests:
            _digests[id(item)] = digest_of(data)
            weakref.finalize(item, _digests.pop, id(item))
        self.arrays[digest := _digests[id(item)]] = data
        return digest, item.dtype, item.shape

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return _aligned, (item.tobytes(), item.dtype, item.shape)
        return (np.dtype, (item.name,)) if isinstance(item, np.dtype) else NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, pickled: bytes, arrays: Mapping[str, Array]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arrays = arrays

    def persistent_load(self, described: Any) -> Array:
        digest, dtype, shape = described
        return np.ndarray(shape, dtype, self._arrays[digest])


def _aligned(data: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
    room = np.empty(len(data) + packs.ALIGNMENT, np.uint8)
    array = room[-room.ctypes.data % packs.ALIGNMENT :][: len(data)]
    array[:] = np.frombuffer(data, np.uint8)
    return array.view(dtype).reshape(shape)
