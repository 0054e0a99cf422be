"""A program's variants in the disk cache.

One record lists the hints of the variants that there are, and each variant has a record of its own. Two processes
may overwrite each other's list, which costs a later one a compile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from tensorweld.backends.protocol import Executable, Image
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.shapes.hints import Hints, Sizes
from tensorweld.ir.text.printer import large_constants
from tensorweld.plan.sites import Site
from tensorweld.runtime.cache import records
from tensorweld.runtime.weights import STORE, lineage

_MOST_LISTED = 32


class _Record(NamedTuple):
    image: Image
    digests: list[str]  # Of the constants that its weights are.
    locations: Sequence[str]  # As they were when it was compiled.


class CachedVariants:
    def __init__(self, traced: Traced, signature: Signature, options: Options) -> None:
        self._traced = traced
        self._options = options
        self._key = (traced.digest, signature, options.tf32, options.backend.target_key())
        self._packs: list[Any] = []

    def _listed(self) -> list[Hints]:
        return records.get(("variants", *self._key)) or []

    def _key_of(self, kind: str, hints: Hints) -> tuple[Any, ...]:
        return kind, *self._key, sorted(hints.sizes.items(), key=str)

    def find(self, sizes: Sizes) -> tuple[Hints, Executable] | None:
        """With no sizes, only a variant that leans on none will do."""
        for hints in self._listed():
            if (hints.suit(sizes) if sizes else not hints.sizes) and (
                record := records.get(self._key_of("code", hints))
            ):
                moved = dict(zip(record.locations, self._traced.locations))
                sites = [_relocated(site, moved) for site in record.image.sites]
                image = Image(record.image.code, STORE.adopt(record.digests, record.image.weights), sites)
                if isinstance(graph := self._traced.body, Graph):
                    self._move_weights_to_store(graph, hints)
                return hints, self._options.backend.load(image, self._options.threads, STORE)
        return None

    def _move_weights_to_store(self, graph: Graph, hints: Hints) -> None:
        """The store has the forms that the code reads by now, so asking for them only frees the graph's own."""
        origins = {each.digest: each for each in large_constants(graph)}
        lineages = (records.get(self._key_of("lineages", hints)) or ()) if origins else ()
        STORE.arrays([reduce(Constant.derived, steps, origins[name]) for name, steps in lineages if name in origins])

    def add(self, hints: Hints, executable: Executable) -> None:
        if executable.image is None or any(node.op.is_users for node in self._traced.graph.walk()):
            return
        record = _Record(executable.image, [each.digest for each in executable.constants], self._traced.locations)
        self._packs += records.put(self._key_of("code", hints), record)
        # They are a record apart because reading them imports the passes, which a cached model does without.
        if lineages := [(origin.digest, steps) for origin, steps in map(lineage, executable.constants)]:
            records.put(self._key_of("lineages", hints), lineages)
        others = [each for each in self._listed() if each.sizes != hints.sizes]
        records.put(("variants", *self._key), [*others, hints][-_MOST_LISTED:])


class StoringWeights:
    """The weight store, for a compile that will be cached. Its arrays go to the disk while LLVM still works."""

    on_device = STORE.on_device

    def arrays(self, constants: Sequence[Constant]) -> list[Array]:
        records.store_ahead(arrays := STORE.arrays(constants))
        return arrays


def _relocated(site: Site, moved: Mapping[str, str]) -> Site:
    if site.location is None or site.location.text not in moved:
        return site
    return replace(site, location=replace(site.location, text=moved[site.location.text]))
