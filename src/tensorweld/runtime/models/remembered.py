"""A model that the cache knows is not even parsed, until something is asked of it that the cache lacks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from tensorweld.compiler.options import Options
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.runtime.cache import records
from tensorweld.runtime.dispatch import compile_lock
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.sources import Description, ModelSource, SavedGraph
from tensorweld.support.errors import FileFormatError, Location, blaming
from tensorweld.support.hashing import digest_of
from tensorweld.system.threads import meanwhile

Reader = Callable[[], Callable[[ModelFiles], ModelSource]]  # Imports what reads the files, which takes a while.


def open_source(path: Path, read: Reader, layout: str = "", *, uses_cache: bool) -> ModelSource:
    """`layout` is whatever, besides the file at `path`, decides which other files the reader reads."""
    files = ModelFiles(path, hashes=uses_cache)
    with blaming(Location(str(path))):
        files.size(path.name)
        if path.name not in files.digests:
            return _parsed(files, read)
        key = ("files", path.name, layout, files.digests[path.name])
        names: dict[str, bool] = records.get(key) or {}
        with contextlib.suppress(FileFormatError):  # The reader has more to say about a missing file.
            for name, stays_inside in names.items():
                files.size(name, stays_inside=stays_inside)
        description = records.get(("model", _digest(files))) if files.digests.keys() == names.keys() else None
        if description and files.hold([path.name]) and files.hold(_others(files)):
            return _Remembered(description, _digest(files), files, read)
    with meanwhile(partial(files.copy, [path.name])):
        source = _parsed(files, read)
    if source.fits_cache:
        files.copy(_others(files))
        source.digest = _digest(files)
        records.put(key, files.names)
        records.put(("model", source.digest), source.description)
    return source


def _others(files: ModelFiles) -> list[str]:
    """They get a copy apart from the main file's, which is written before their names are known."""
    return sorted(files.names.keys() - {files.path.name})


def _digest(files: ModelFiles) -> str:
    return digest_of(repr(sorted(files.digests.items())).encode())


def _parsed(files: ModelFiles, read: Reader) -> ModelSource:
    with blaming(Location(str(files.path))):
        source = read()(files)
    source.fits_cache = files.digests.keys() == files.names.keys()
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

    def finished(self, graph: Graph, options: Options) -> Graph:
        return self._real().finished(graph, options)

    def saved_graphs(self) -> Sequence[SavedGraph]:
        return self._real().saved_graphs()
