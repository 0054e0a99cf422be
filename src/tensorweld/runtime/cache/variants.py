"""A program's variants in the disk cache.

One record lists the hints of the variants that there are, and each variant has a record of its own. Two processes
may overwrite each other's list, which costs a later one a compile. One more says how to get the graph's constants
back from the packed ones.
"""

from __future__ import annotations

from typing import Any, cast

from tensorweld.backends import Executable
from tensorweld.backends.cpu import target
from tensorweld.backends.cpu.executable import CpuExecutable
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.shapes.hints import Hints, Sizes
from tensorweld.ir.text.printer import large_constants
from tensorweld.runtime.cache import records

_MOST_LISTED = 32


class CachedVariants:
    def __init__(self, traced: Traced, signature: Signature, options: Options) -> None:
        self._traced = traced
        self._options = options
        self._key = (traced.digest, signature, target.host_target())  # The code is the same for any thread count.
        self._packs: list[Any] = []

    def _listed(self) -> list[Hints]:
        return records.get(("variants", *self._key)) or []

    def _key_of(self, hints: Hints) -> tuple[Any, ...]:
        return "variant", *self._key, sorted(hints.sizes.items(), key=str)

    def find(self, sizes: Sizes) -> tuple[Hints, Executable] | None:
        """With no sizes, only a variant that leans on none will do."""
        for hints in self._listed():
            if (hints.suit(sizes) if sizes else not hints.sizes) and (image := records.get(self._key_of(hints))):
                if isinstance(graph := self._traced.body, Graph):  # Its weights give way to the cached ones.
                    for constant, fetch in zip(large_constants(graph), records.get(("recipes", *self._key)) or ()):
                        constant.recover_with(fetch)
                return hints, CpuExecutable(image, self._options.threads)
        return None

    def add(self, hints: Hints, executable: Executable) -> None:
        recipes = [constant.fetch for constant in large_constants(self._traced.graph)]
        self._packs += records.put(self._key_of(hints), cast(CpuExecutable, executable).image)
        self._packs += records.put(("recipes", *self._key), recipes) if recipes else []
        others = [each for each in self._listed() if each.sizes != hints.sizes]
        records.put(("variants", *self._key), [*others, hints][-_MOST_LISTED:])
