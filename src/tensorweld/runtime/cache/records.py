"""The disk cache's records: objects by key. Each is a pickle in an entry, with its large arrays left out in packs."""

from __future__ import annotations

import contextlib
import io
import pickle
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, DType
from tensorweld.runtime.cache import packs
from tensorweld.support.hashing import bytes_of, digest_of
from tensorweld.system import cache_entries, cache_folder

_SMALLEST_PACKED = 1 << 16

_digests: dict[int, str] = {}  # Of the live arrays that were stored, which nobody writes, by their identities.


def get(key: tuple[Any, ...]) -> Any:
    """The record, whose arrays are read-only, or None."""
    if (data := cache_entries.read(key)) is None:
        return None
    try:
        places, pickled = pickle.loads(data)
        return _Reader(pickled, packs.load(cache_folder.location(), places)).load()
    except (OSError, ValueError):
        return None


def hold(key: tuple[Any, ...]) -> Callable[[], Any] | None:
    """What gives the record later, even if the cache has been cleared by then. That gives None if it is damaged."""
    if (data := cache_entries.read(key)) is None:
        return None
    (places, pickled), home = pickle.loads(data), cache_folder.location()
    try:
        held = packs.Held(home, {place.pack for place in places.values()})
    except OSError:
        return None

    def read() -> Any:
        with contextlib.suppress(OSError, ValueError):
            return _Reader(pickled, packs.load(home, places, held)).load()

    return read


def put(key: tuple[Any, ...], record: Any) -> list[packs.Pack]:
    """Gives the packs that its arrays went to. Holding them lets later records share those arrays."""
    if not cache_entries.is_on():
        return []
    writer = _Writer(pickled := io.BytesIO())
    writer.dump(record)
    if not cache_entries.fits(pickled.tell() + sum(array.size for array in writer.arrays.values())):
        return []
    try:
        places, held = packs.store(cache_folder.location(), writer.arrays)
    except (OSError, ValueError):
        return []
    cache_entries.write(key, pickle.dumps((places, pickled.getvalue())))
    return held


def store_ahead(arrays: Sequence[Array]) -> None:
    """Spares a later `put` the writing of its large arrays, if they are these, in this order."""
    writer = _Writer(io.BytesIO())
    writer.dump(arrays)
    if cache_entries.fits(sum(array.size for array in writer.arrays.values())):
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
