"""The bytes of a model's files. Readers get them only from here, so the cache knows all that a model depends on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tensorweld.ir.dtypes import Array
from tensorweld.runtime.models.links import leads_outside
from tensorweld.support.errors import AllocationError, FileFormatError
from tensorweld.system import cache_entries
from tensorweld.system.files import Stamp, open_for_reading, stamp_of
from tensorweld.system.memory import private_bytes
from tensorweld.system.reading import Fingerprint, read_into

_LFS_POINTER = b"version https://git-lfs"  # How the stub starts that Git leaves in place of a large file.


@dataclass
class _File:
    """One file as it was when it was first opened. A read gives those bytes, or raises."""

    path: Path
    size: int
    stamp: Stamp
    fingerprint: Fingerprint | None

    def read(self, offset: int, length: int) -> Array:
        data = private_bytes(length)
        with _opened(self.path) as file:
            if self.fingerprint is not None:
                self.fingerprint.read_into(data.data, file, offset)
                return data
            read_into(data.data, file, offset)
            if stamp_of(file) != self.stamp:
                raise ValueError("the file has changed")
        return data


class ModelFiles:
    """The file at `path`, and those in its folder, by name.

    With `hashes`, each is fingerprinted when it is first opened, as long as they all fit in the cache.
    """

    def __init__(self, path: Path, *, hashes: bool = False) -> None:
        self.path = path
        self.names: dict[str, bool] = {}  # Those that were opened, and whether they had to stay inside.
        self.digests: dict[str, str] = {}
        self._files: dict[str, _File] = {}
        self._absolute = path.absolute()
        self._hashes = hashes
        self._total_size = 0

    def size(self, name: str, *, stays_inside: bool = False) -> int:
        """With `stays_inside`, not even a link may lead out of the folder."""
        if name not in self._files:
            is_foreign = Path(name).anchor or ".." in Path(name).parts or "\0" in name
            if is_foreign or (stays_inside and leads_outside(self._absolute, name)):
                raise FileFormatError(f"expected a file inside the model's folder, got {name!r}")
            with self._reporting_failures(name):
                self._files[name] = self._first_seen(name)
            self.names[name] = stays_inside
        return self._files[name].size

    def read(self, name: str, offset: int = 0, length: int | None = None) -> memoryview:
        """A range that lies inside the file, or else all of it, in memory of its own."""
        size = self.size(name)
        with self._reporting_failures(name):
            return self._files[name].read(offset, size if length is None else length).data

    def span(self, name: str) -> Span:
        return Span(self, name, range(self.size(name)))

    def _first_seen(self, name: str) -> _File:
        with _opened(path := self._absolute.parent / name) as file:
            stamp = stamp_of(file)
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise FileFormatError(f"{self._subject(name)} is a Git LFS pointer; run `git lfs pull`")
            size, fingerprint = stamp.size, None
            self._total_size += size
            if self._hashes and cache_entries.fits(self._total_size):
                fingerprint = Fingerprint.of(file, size)
                if stamp_of(file) != stamp:
                    raise ValueError("the file has changed")
                self.digests[name] = fingerprint.digest
        return _File(path, size, stamp, fingerprint)

    def _subject(self, name: str) -> str:
        return "the file" if name == self.path.name else repr(name)

    @contextlib.contextmanager
    def _reporting_failures(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileFormatError:
            raise
        except MemoryError as error:
            raise AllocationError(f"cannot read {self._subject(name)}: it does not fit in memory") from error
        except (OSError, ValueError) as error:
            subject, path = self._subject(name), self._absolute.parent / name
            if isinstance(error, ValueError) or name in self._files:
                fault = f"{subject} has changed since it was opened, and the cache has no copy; load the model again"
            elif isinstance(error, FileNotFoundError):
                fault = f"{subject} is {'not a file' if path.exists() else 'missing'}"
            else:
                fault = f"cannot read {subject}: {error.strerror}"
            raise FileFormatError(fault) from error


@dataclass(frozen=True)
class Span:
    """Bytes of a file that are yet to be read. A reader that takes each weight apart never holds the whole file."""

    files: ModelFiles
    name: str
    offsets: range

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice) -> Span:
        return Span(self.files, self.name, self.offsets[part])

    def read(self) -> memoryview:
        return self.files.read(self.name, self.offsets.start, len(self))


def _opened(path: Path) -> BinaryIO:
    if not path.is_file():  # Opening a pipe would wait for its writer.
        raise FileNotFoundError(path)
    return open_for_reading(path)
