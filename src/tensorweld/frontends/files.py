"""The bytes of a model's files. Readers get them only from here, so the cache knows all that a model depends on."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tensorweld.backends.threads import meanwhile
from tensorweld.ir.constant import digest_of
from tensorweld.ir.dtypes import Array
from tensorweld.ir.errors import FileFormatError
from tensorweld.storage import cache
from tensorweld.storage.mapping import MappedFile

_LFS_POINTER = b"version https://git-lfs"  # How the stub starts that Git leaves in place of a large file.
_SMALLEST_MAPPED = 1 << 20  # A process has few mappings, and some models have a file for every tensor.


class ModelFiles:
    """The file at `path`, and those in its folder, by name. Each is read once.

    With `keeps`, a large file is copied to the cache and read from there. So a model can be read long after it was
    loaded, whatever has become of its files. `digests` has those that can no longer change.
    """

    def __init__(self, path: Path, *, keeps: bool = False, while_copying: Callable[[], object] = lambda: None) -> None:
        self.path = path
        self.names: dict[str, bool] = {}  # Those that were read, and whether they had to stay inside.
        self.contents: dict[str, Array] = {}
        self.digests: dict[str, str] = {}
        self._folder = path.absolute().parent
        self._keeps = keeps
        self._while_copying = while_copying

    def read(self, name: str, *, stays_inside: bool = False) -> memoryview:
        """With `stays_inside`, not even a link may lead out of the folder."""
        if name not in self.contents:
            is_foreign = Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name
            if is_foreign or (stays_inside and self._is_linked_outside(name)):
                raise FileFormatError(f"expected a file inside the model's folder, got {name!r}")
            data = _read(self._folder / name, "the file" if name == self.path.name else repr(name))
            self.names[name] = stays_inside
            self.contents[name] = self._kept(name, data) if self._keeps else data
        return self.contents[name].data

    def _is_linked_outside(self, name: str) -> bool:
        """Download caches link a model and its weights to files that lie side by side somewhere else."""
        folder, main, real = (Path(os.path.realpath(self._folder / each)) for each in ("", self.path.name, name))
        return not real.is_relative_to(folder) and real.parent != main.parent

    def _kept(self, name: str, data: Array) -> Array:
        if not cache.fits(data.size):
            return data
        digest = digest_of(data)
        copy = data if data.size < _SMALLEST_MAPPED else self._copy(data, digest)
        if copy is None:
            return data
        self.digests[name] = digest
        return copy

    def _copy(self, data: Array, digest: str) -> Array | None:
        if cache.has_copy(digest):
            return cache.mapped_copy(data, digest)
        with meanwhile(partial(cache.mapped_copy, data, digest)) as copy:
            self._while_copying()
        return copy.result()


def _read(path: Path, subject: str) -> Array:
    try:
        if not path.is_file():
            raise FileFormatError(f"{subject} is {'not a file' if path.exists() else 'missing'}")
        with path.open("rb") as file:
            is_small = os.fstat(file.fileno()).st_size < _SMALLEST_MAPPED
            data = file.read() if is_small else MappedFile.of(file)
    except OSError as error:
        raise FileFormatError(f"cannot read {subject}: {error.strerror}") from error
    if data[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise FileFormatError(f"{subject} is a Git LFS pointer; run `git lfs pull`")
    return np.frombuffer(data, np.uint8)
