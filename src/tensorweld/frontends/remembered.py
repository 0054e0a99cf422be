"""A model that the cache knows is not even parsed, until something is asked of it that the cache lacks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tensorweld.compiler.dispatch import compile_lock
from tensorweld.frontends.files import ModelFiles
from tensorweld.frontends.sources import Description, ModelSource, SavedGraph
from tensorweld.ir.builder import Builder
from tensorweld.ir.constant import digest_of
from tensorweld.ir.dtypes import Array
from tensorweld.ir.errors import FileFormatError, Location, blaming
from tensorweld.ir.graph import Value
from tensorweld.storage import cache

Reader = Callable[[], Callable[[ModelFiles], ModelSource]]  # Imports what reads the files, which takes a while.


def open_source(path: Path, read: Reader, layout: str = "", *, uses_cache: bool) -> ModelSource:
    """`layout` is whatever, besides the file at `path`, decides which other files the reader reads."""
    files = ModelFiles(path, keeps=uses_cache, while_copying=read)
    with blaming(Location(str(path))):
        files.read(path.name)
    if path.name not in files.digests:
        return _parsed(files, read)
    key = ("files", path.name, layout, files.digests[path.name])
    names: dict[str, bool] = cache.get(key) or {}
    with contextlib.suppress(FileFormatError):  # The reader has more to say about a missing file.
        for name, stays_inside in names.items():
            files.read(name, stays_inside=stays_inside)
    if files.digests.keys() == names.keys() and (description := cache.get(("model", _digest(files)))):
        return _Remembered(description, _digest(files), files, read)
    source = _parsed(files, read)
    if source.is_fixed:
        source.digest = _digest(files)
        cache.put(key, files.names)
        cache.put(("model", source.digest), source.description)
    return source


def _digest(files: ModelFiles) -> str:
    return digest_of(repr(sorted(files.digests.items())).encode())


def _parsed(files: ModelFiles, read: Reader) -> ModelSource:
    with blaming(Location(str(files.path))):
        source = read()(files)
    source.is_fixed = files.digests.keys() == files.names.keys()
    del files.contents[files.path.name]  # The source may keep the others, but has taken all it needs of this one.
    return source


class _Remembered(ModelSource):
    def __init__(self, description: Description, digest: str, files: ModelFiles, read: Reader) -> None:
        self.description, self.digest = description, digest
        self._source: ModelSource | tuple[ModelFiles, Reader] = files, read

    def _real(self) -> ModelSource:
        with compile_lock:
            if not isinstance(self._source, ModelSource):
                self._source = _parsed(*self._source)
            return self._source

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Value]:
        return self._real().build(builder, inputs, arrays)

    def saved_graphs(self) -> Sequence[SavedGraph]:
        return self._real().saved_graphs()
