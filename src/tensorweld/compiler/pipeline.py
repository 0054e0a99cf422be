"""From a graph to something that runs."""

from __future__ import annotations

from typing import Any, Protocol

from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.compiler.options import Options
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph import Graph
from tensorweld.ir.signature import Signature


class Executable(Protocol):
    def run(self, *arguments: Any) -> tuple[Array, ...] | None:
        """The results, or None if the arguments fail a guard."""


def build(name: str, graph: Graph, signature: Signature, options: Options) -> Executable:
    return ReferenceExecutable(graph, signature)
