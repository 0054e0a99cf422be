"""The cache's large arrays. They lie in files that are named after their contents, and are mapped, not read."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tensorweld.ir.constant import digest_of
from tensorweld.ir.dtypes import Array
from tensorweld.storage import folder
from tensorweld.storage.mapping import MappedFile

ALIGNMENT = 64


class Place(NamedTuple):
    pack: str
    offset: int
    size: int


class Pack(MappedFile):
    """`places` are the arrays that are known to lie in it, by their digests."""

    path: Path
    places: dict[str, Place]


_open_packs: WeakValueDictionary[Path, Pack] = WeakValueDictionary()


def name_of(digests: list[str]) -> str:
    return digest_of("".join(digests).encode()) + folder.PACK


def _opened(path: Path) -> Pack:
    """Reading a mapping past its file's end would kill the process, so a file that has shrunk is mapped anew."""
    with folder.open_file(path) as file:
        if (pack := _open_packs.get(path)) is None or len(pack) != os.fstat(file.fileno()).st_size:
            pack = Pack.of(file)
            pack.path, pack.places, _open_packs[path] = path, {}, pack
    return pack


def load(home: Path, places: Mapping[str, Place]) -> dict[str, Array]:
    """The bytes for each digest. A pack that does not have them is deleted, so that the next store mends it."""
    found: dict[str, Array] = {}
    for name in {place.pack for place in places.values()}:
        own = {digest: place for digest, place in places.items() if place.pack == name}
        try:
            found |= _checked(home / name, own)
        except ValueError:
            _open_packs.pop(home / name, None)
            (home / name).unlink()
            raise
    return found


def _checked(path: Path, places: Mapping[str, Place]) -> dict[str, Array]:
    pack, found = _opened(path), {}
    for digest, place in places.items():
        found[digest] = np.frombuffer(pack, np.uint8, place.size, place.offset)
        if digest_of(found[digest]) != digest:
            raise ValueError(f"{path} is damaged")
        # Most of an embedding table is never read again, and need not count as this process's memory.
        pack.madvise(mmap.MADV_DONTNEED, place.offset - (skew := place.offset % mmap.PAGESIZE), skew + place.size)
    pack.places |= places
    return found


def store(home: Path, arrays: Mapping[str, Array]) -> tuple[dict[str, Place], list[Pack]]:
    """Where each of these arrays of bytes now lies. While its pack is held, an equal array is not stored again."""
    places: dict[str, Place] = {}
    packs = []
    for pack in filter(None, (each() for each in _open_packs.valuerefs())):  # Other threads may be opening more.
        if pack.path.parent == home and (known := arrays.keys() & pack.places.keys()) and pack.path.exists():
            places |= {digest: pack.places[digest] for digest in known}
            packs.append(_opened(pack.path))
    if new := [digest for digest in arrays if digest not in places]:
        name, offset = name_of(new), 0
        for digest in new:
            places[digest] = Place(name, offset, arrays[digest].size)
            offset += arrays[digest].size + -arrays[digest].size % ALIGNMENT
        if not (home / name).exists():
            _open_packs.pop(home / name, None)
            folder.write_file(home / name, _padded([arrays[digest] for digest in new]))
        packs.append(_opened(home / name))
        packs[-1].places |= {digest: places[digest] for digest in new}
    return places, packs


def _padded(arrays: list[Array]) -> Iterator[Array | bytes]:
    for array in arrays:
        yield from (array, bytes(-array.size % ALIGNMENT))
