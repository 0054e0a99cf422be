"""The disk cache's small items, such as kernels. A file each would crowd whole models out of the folder.

So they share a fixed number of entries, the *shelves*. An item's name picks its shelf, and a full shelf drops what
was put there first. Two processes may overwrite each other's additions, which costs a later one some time.
"""

from __future__ import annotations

import pickle
import zlib
from collections import defaultdict
from collections.abc import Mapping

from tensorweld.system import cache_entries, cache_folder

_SHELVES = 256
_MOST_SHELF_BYTES = 512 << 10  # A whole shelf is read and checked for each item.
_SHARE_OF_FOLDER = 8


def read(name: str) -> bytes | None:
    return _items(_shelf_of(name)).get(name)


def write(items: Mapping[str, bytes]) -> None:
    room = min(_MOST_SHELF_BYTES, cache_folder.limit_bytes() // (_SHELVES * _SHARE_OF_FOLDER))
    additions: defaultdict[int, dict[str, bytes]] = defaultdict(dict)
    for name, data in items.items():
        if len(data) <= room:
            additions[_shelf_of(name)][name] = data
    for shelf, added in additions.items():
        held = _items(shelf) | added
        while sum(map(len, held.values())) > room:
            del held[next(iter(held))]
        cache_entries.write(("shelf", shelf), pickle.dumps(held))


def _shelf_of(name: str) -> int:
    return zlib.crc32(name.encode()) % _SHELVES


def _items(shelf: int) -> dict[str, bytes]:
    data = cache_entries.read(("shelf", shelf))
    return {} if data is None else pickle.loads(data)
