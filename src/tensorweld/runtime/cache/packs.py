"""The cache's large arrays. They lie in files that are named after their contents."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.support.hashing import digest_of
from tensorweld.system import cache_folder
from tensorweld.system.files import most_open_files
from tensorweld.system.memory import Pages
from tensorweld.system.reading import read_and_hash
from tensorweld.system.threads import map_on_two_threads

ALIGNMENT = 64
_DESCRIPTORS_PER_HELD = 4  # A server with many models keeps most of its descriptors for its own use.


class Place(NamedTuple):
    pack: str
    offset: int
    size: int


class Pack:
    """`places` are the arrays that are known to lie in it, and `loaded` those that are in use, by their digests."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.places: dict[str, Place] = {}
        self.loaded: WeakValueDictionary[str, Array] = WeakValueDictionary()


_known_packs: WeakValueDictionary[Path, Pack] = WeakValueDictionary()
_held_files: WeakSet[BinaryIO] = WeakSet()


def _name_of(digests: list[str]) -> str:
    return digest_of("".join(digests).encode()) + cache_folder.PACK


def _known(path: Path) -> Pack:
    return _known_packs.setdefault(path, Pack(path))


def _padded_size(size: int) -> int:
    return size + -size % ALIGNMENT


class Held:
    """Packs that stay open, so that they outlive their names."""

    def __init__(self, home: Path, names: Iterable[str]) -> None:
        self.files: dict[str, BinaryIO] = {}
        for name in names:
            if (limit := most_open_files()) is not None and len(_held_files) * _DESCRIPTORS_PER_HELD >= limit:
                raise OSError("too many packs are open")
            self.files[name] = file = cache_folder.open_file(home / name)
            weakref.finalize(self, file.close)
            _held_files.add(file)


def load(home: Path, places: Mapping[str, Place], held: Held | None = None) -> dict[str, Array]:
    """The bytes for each digest. A pack that does not have them is deleted, so that the next store mends it."""
    found: dict[str, Array] = {}
    for name in {place.pack for place in places.values()}:
        own = {digest: place for digest, place in places.items() if place.pack == name}
        try:
            with nullcontext(held.files[name]) if held else cache_folder.open_file(home / name) as file:
                found |= _read(_known(home / name), file, own)
        except ValueError:
            _known_packs.pop(home / name, None)
            (home / name).unlink(missing_ok=True)
            raise
    return found


def _read(pack: Pack, file: BinaryIO, places: Mapping[str, Place]) -> dict[str, Array]:
    """Variants share the arrays that one of them has read. The others get one block, which huge pages can cover."""
    found = {digest: array for digest in places if (array := pack.loaded.get(digest)) is not None}
    if missing := {digest: place for digest, place in places.items() if digest not in found}:
        starts = [0, *accumulate(_padded_size(place.size) for place in missing.values())]
        memory = Pages.of(starts[-1])
        memory.owner = pack
        rooms = {
            digest: np.frombuffer(memory, np.uint8, place.size, start)
            for (digest, place), start in zip(missing.items(), starts)
        }
        read = map_on_two_threads(lambda each: read_and_hash(rooms[each].data, file, missing[each].offset), [*rooms])
        if read != [*rooms]:
            raise ValueError(f"{pack.path} is damaged")
        for digest, array in rooms.items():
            array.flags.writeable = False
            found[digest] = pack.loaded[digest] = array
    pack.places |= places
    return found


def store(home: Path, arrays: Mapping[str, Array]) -> tuple[dict[str, Place], list[Pack]]:
    """Where each of these arrays of bytes now lies. While its pack is held, an equal array is not stored again."""
    places: dict[str, Place] = {}
    packs = []
    for pack in filter(None, (each() for each in _known_packs.valuerefs())):  # Other threads may be adding more.
        if pack.path.parent == home and (known := arrays.keys() & pack.places.keys()) and pack.path.exists():
            places |= {digest: pack.places[digest] for digest in known}
            packs.append(pack)
    if new := [digest for digest in arrays if digest not in places]:
        name, offset = _name_of(new), 0
        for digest in new:
            places[digest] = Place(name, offset, arrays[digest].size)
            offset += _padded_size(arrays[digest].size)
        if not (home / name).exists():
            cache_folder.write_file(home / name, _padded([arrays[digest] for digest in new]))
        packs.append(_known(home / name))
        packs[-1].places |= {digest: places[digest] for digest in new}
    for pack in packs:
        cache_folder.open_file(pack.path).close()  # Marks it as used.
    return places, packs


def _padded(arrays: list[Array]) -> Iterator[Array | bytes]:
    for array in arrays:
        yield from (array, bytes(-array.size % ALIGNMENT))
