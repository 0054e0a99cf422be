"""A large compile leaves tens of megabytes of dead graphs, and of LLVM's heap, which the process would keep."""

from __future__ import annotations

import gc
import sys

from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.shapes import symbolic
from tensorweld.system.memory import trim_heap

_LARGE_HEAP = 1_000_000  # Objects. With a library such as PyTorch loaded, a collection takes longer than our passes.


def dismantle(graph: Graph) -> None:
    """Frees a dead graph now, so that the next fills its holes. Its cycles would keep it until a collection."""
    for node in graph.walk():
        for result in node.results:
            result.node = None


def return_freed_memory() -> None:
    symbolic.forget_results()
    if sys.getallocatedblocks() < _LARGE_HEAP:
        gc.collect()
    trim_heap()
