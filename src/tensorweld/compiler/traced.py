"""What a front end hands to the compiler."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.signature import Interface
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.ir.text.printer import print_graph
from tensorweld.support.hashing import digest_of
from tensorweld.support.memo import cached_property
from tensorweld.system.threads import map_on_two_threads

_WORTH_A_THREAD = 1 << 17  # Elements. Fewer are hashed in the time that a thread takes to start.


@dataclass(frozen=True)
class Outline:
    """Stands for a graph that an earlier process built. It is enough to find the graph's code in the cache."""

    interface: Interface
    digest: str
    locations: Sequence[str]
    build: Callable[[], Graph]


@dataclass(frozen=True)
class Traced:
    """What a front end makes of one call."""

    name: str
    body: Graph | Outline
    finish: Callable[[tuple[Array, ...]], Any] = list  # From the graph's results to the caller's.
    donated: Mapping[int, int] = field(default_factory=dict)
    checks_donations: bool = True  # Unless its front end has guarded that they can be overwritten.
    host: Callable[[int, list[Array]], Sequence[Array]] | None = None  # What its steps that need Python call.
    around: Callable[[], AbstractContextManager[object]] = nullcontext  # For each run that has a host.
    pinned_floats: Mapping[int, float] = field(default_factory=dict)  # Arguments whose value Python needed.
    steady_sizes: Sequence[Symbol] = ()  # Numbers that seldom change, and that a variant does well to assume.
    steady_floats: Sequence[int] = ()  # Likewise, by their positions among the parameters.
    is_served: bool = False  # See `Hints`.
    notes: Sequence[str] = ()

    @property
    def graph(self) -> Graph:
        return self.body if isinstance(self.body, Graph) else self.body.build()

    @cached_property
    def interface(self) -> Interface:
        return Interface.of(self.body) if isinstance(self.body, Graph) else self.body.interface

    @cached_property
    def digest(self) -> str:
        return graph_digest(self.body) if isinstance(self.body, Graph) else self.body.digest

    @cached_property
    def locations(self) -> Sequence[str]:
        """The distinct lines or nodes that its ops come from, in order."""
        return list(_numbered_locations(self.body)) if isinstance(self.body, Graph) else self.body.locations


def _numbered_locations(graph: Graph) -> dict[str, int]:
    texts = dict.fromkeys(node.location.text for node in graph.walk() if node.location)
    return {text: number for number, text in enumerate(texts)}


def _digests(constants: Sequence[Constant]) -> list[str]:
    """Two threads share the large ones, and each constant remembers its digest."""
    large = dict.fromkeys(each for each in constants if math.prod(each.shape) >= _WORTH_A_THREAD)
    map_on_two_threads(lambda each: each.digest, [*large])
    return [each.digest for each in constants]


def graph_digest(graph: Graph) -> str:
    """Of its text, and of each number's bits: the text has neither weights nor a NaN's payload.

    It says which ops share a location, but not where those are. So a graph keeps its digest when its source moves.
    """
    items = [item for node in graph.walk() for item in node.attributes.values()]
    numbers = [item.tobytes() for item in items if isinstance(item, np.generic)]
    arrays = _digests([item for item in items if isinstance(item, Constant)])
    numbered = _numbered_locations(graph)
    places = [node.location and numbered[node.location.text] for node in graph.walk()]
    return digest_of(repr((print_graph(graph, locations=False), numbers, arrays, places)).encode())
