"""From a graph to something that runs."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from tensorweld.backends.cuda.runtime import open_device
from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.compiler.dump import Dump
from tensorweld.compiler.options import Options
from tensorweld.ir import symbolic
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph import Graph
from tensorweld.ir.printer import print_graph
from tensorweld.ir.signature import Signature
from tensorweld.ir.verifier import verify
from tensorweld.kernels.plan import Plan
from tensorweld.kernels.planning import make_plan
from tensorweld.passes.decompose import decompose
from tensorweld.passes.recognise import recognise
from tensorweld.passes.simplify import simplify

_PASSES = {
    "import": lambda graph: graph,
    "simplify": simplify,  # Gives the canonical form that the patterns are written against.
    "recognise": recognise,  # Gives composites, where the program spells them out.
    "decompose": decompose,  # Gives primitives over real dtypes, simplified.
}
_LARGE_GRAPH, _MANY_LAUNCHES = 500, 48  # A smaller compile leaves too little behind to be worth tidying up.
_LARGE_HEAP = 1_000_000  # Objects. With a library such as PyTorch loaded, a collection takes longer than our passes.


class Executable(Protocol):
    def run(self, *arguments: Any) -> tuple[Array, ...] | None:
        """The results, or None if the arguments fail a guard."""


class Inspectable(Executable, Protocol):
    plan: Plan

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        """The seconds that each launch of one run took."""


def optimise(graph: Graph, dump: Dump) -> Graph:
    for name, apply in _PASSES.items():
        graph = apply(graph)
        if len(graph.nodes) >= _LARGE_GRAPH:
            _collect_garbage()  # So that the next graph fills the holes that the last one leaves.
        dump(f"{name}.ir", partial(print_graph, graph))
        if os.environ.get("TENSORWELD_VERIFY"):
            verify(graph, after=name)
    return graph


def build(name: str, graph: Graph, signature: Signature, options: Options) -> Executable:
    if options.device == "reference":
        return ReferenceExecutable(graph, signature)
    dump = Dump(name)
    plan = make_plan(optimise(graph, dump), signature, checks_early=options.device != "cpu")
    dump("plan.txt", plan.__str__)
    executable = (build_for_cpu if options.device == "cpu" else build_for_gpu)(plan, options, dump)
    if len(graph.nodes) >= _LARGE_GRAPH or len(plan.launches) >= _MANY_LAUNCHES:
        _return_freed_memory()
    return executable


def _collect_garbage() -> None:
    if sys.getallocatedblocks() < _LARGE_HEAP:
        gc.collect()


def _return_freed_memory() -> None:
    """A large compile leaves tens of megabytes of dead graphs, and of LLVM's heap, which glibc would keep."""
    symbolic.forget_results()
    _collect_garbage()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def native_fingerprint() -> Callable[..., bytes]:
    """Reading the same attributes in Python would be most of a small call."""
    from tensorweld.backends.cpu.runtime import runtime

    return runtime().fingerprint


def build_for_gpu(plan: Plan, options: Options, dump: Dump) -> Executable:
    """Kernels are generated later, when a call first needs them."""
    from tensorweld.backends.cuda.executable import CudaExecutable

    return CudaExecutable(plan, open_device(options.device), options.tf32, dump)


def build_for_cpu(plan: Plan, options: Options, dump: Dump) -> Executable:
    # Imported here, since loading LLVM takes longer than everything else that `import tensorweld` does.
    from tensorweld.backends.cpu import executable, image, target

    made = image.make_image(plan, target.host_target(), dump, borrows=not dump.is_on)
    return executable.PlannedExecutable(plan, made, options.threads)
