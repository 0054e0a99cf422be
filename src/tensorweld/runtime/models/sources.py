"""What the reader of a model's format provides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from tensorweld.compiler.options import Options
from tensorweld.ir.dtypes import Array, int64
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.runtime.models.demands import RANDOM_STATE
from tensorweld.runtime.models.ports import Port

# The operators that users have added to an importer. The cache cannot tell what graphs those will build next time.
USERS_OPERATORS: set[str] = set()
RANDOM_PORT = Port(RANDOM_STATE, int64, (2,))


@dataclass(frozen=True)
class Description:
    """A model as its file declares it. `optional_inputs` are weights that a call may replace.

    `words` are the strings in it that an output could hold.
    """

    name: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    optional_inputs: Sequence[Port] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    words: Sequence[str] = ()


@dataclass(frozen=True)
class SavedGraph:
    """`pinned` are the inputs whose values it was built for."""

    graph: Graph
    pinned: Mapping[str, Array] = field(default_factory=dict)


class ModelSource:
    description: Description
    digest: str | None = None  # Of all its files, if the cache has them.
    fits_cache = True  # Else its weights are not even hashed.
    donated: Mapping[int, int] = MappingProxyType({})  # From outputs to the inputs that they overwrite.
    checks_donations = True  # Unless those inputs are known to be writeable, and apart from the others.
    is_stored = False  # Whether the cache has it in parsed form, for which it can be pickled.

    @property
    def parsed_so_far(self) -> ModelSource | None:
        return self

    def parsed(self) -> ModelSource:
        """The reader's own source, where this one only stands for it."""
        return self

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Any]:
        """The outputs, as values or as `structures.py` has them. Every call's graph shares the same weights.

        `arrays` are those of the call that the graph is for, if there is one.
        """
        raise NotImplementedError

    def finished(self, graph: Graph, options: Options) -> Graph:
        """A graph that was built, after whatever its format's rules ask of it as a whole."""
        return graph

    def saved_graphs(self) -> Sequence[SavedGraph]:
        """All that it can build, if it is a saved program."""
        return ()
