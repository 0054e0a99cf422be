"""The cache's copies of models' files, which a later compile reads if the originals are gone.

A copy is held open, so it outlives its name. Nothing checks it here: its reader checks each block that it takes.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from pathlib import Path

from tensorweld.ir.dtypes import Array
from tensorweld.runtime.cache import packs
from tensorweld.system import cache_folder
from tensorweld.system.files import most_open_files, stamp_of

_DESCRIPTORS_PER_COPY = 4  # A server with many models keeps most of its descriptors for its own use.


class Copy:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.file = cache_folder.open_file(path)
        weakref.finalize(self, self.file.close)
        _held.add(self)

    def discard(self) -> None:
        """It is damaged, so the next load shall write it anew."""
        with contextlib.suppress(OSError):
            self._path.unlink()


_held: weakref.WeakSet[Copy] = weakref.WeakSet()


def write(digests: list[str], size: int, pieces: Iterable[Array]) -> None:
    """Stores the files with these digests end to end, unless the cache has them or cannot take them."""
    path = _path(digests)
    with contextlib.suppress(OSError, ValueError):
        if not path.exists() or path.stat().st_size != size:
            cache_folder.write_file(path, pieces)


def hold(digests: list[str], size: int) -> Copy | None:
    if (limit := most_open_files()) is not None and len(_held) * _DESCRIPTORS_PER_COPY >= limit:
        return None
    try:
        copy = Copy(_path(digests))
        return copy if stamp_of(copy.file).size == size else None
    except OSError:
        return None


def _path(digests: list[str]) -> Path:
    return cache_folder.location() / packs.name_of(["files", *digests])
