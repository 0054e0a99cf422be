"""A model that the cache knows is not even parsed, until something is asked of it that the cache lacks.

It must then be as it was when it was loaded, whatever has become of its files. So the cache keeps it in parsed form.
That is stored after the first compile, when its weights are only references to the packed ones that the code reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorweld.compiler.options import Options
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.runtime.cache import records
from tensorweld.runtime.dispatch import compile_lock
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.sources import USERS_OPERATORS, Description, ModelSource, SavedGraph
from tensorweld.support.errors import FileFormatError, Location, blaming
from tensorweld.support.hashing import digest_of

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
        digest = _digest(files)
        description = records.get(("model", digest)) if files.digests.keys() == names.keys() else None
        if description and (stored := records.hold(("source", digest))):
            return _Remembered(description, digest, lambda: stored() or _parsed(files, read))
    source = _parsed(files, read)
    if source.fits_cache:
        records.put(key, files.names)
        records.put(("model", source.digest), source.description)
    return source


def remember(source: ModelSource) -> None:
    """For a source that has been compiled. Users' operators are functions that a later process may not have."""
    with compile_lock:
        if (parsed := source.parsed_so_far) and parsed.digest and not parsed.is_stored and not USERS_OPERATORS:
            parsed.is_stored = True
            records.put(("source", parsed.digest), parsed)


def _digest(files: ModelFiles) -> str:
    return digest_of(repr(sorted(files.digests.items())).encode())


def _parsed(files: ModelFiles, read: Reader) -> ModelSource:
    with blaming(Location(str(files.path))):
        source = read()(files)
    source.fits_cache = files.digests.keys() == files.names.keys()
    source.digest = _digest(files) if source.fits_cache else None
    return source


class _Remembered(ModelSource):
    def __init__(self, description: Description, digest: str, parse: Callable[[], ModelSource]) -> None:
        self.description, self.digest = description, digest
        self._source: ModelSource | Callable[[], ModelSource] = parse

    @property
    def parsed_so_far(self) -> ModelSource | None:
        return self._source if isinstance(self._source, ModelSource) else None

    def parsed(self) -> ModelSource:
        with compile_lock:
            if not isinstance(self._source, ModelSource):
                self._source = self._source()
            return self._source

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Any]:
        return self.parsed().build(builder, inputs, arrays)

    def finished(self, graph: Graph, options: Options) -> Graph:
        return self.parsed().finished(graph, options)

    def saved_graphs(self) -> Sequence[SavedGraph]:
        return self.parsed().saved_graphs()
