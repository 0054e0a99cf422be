"""From a graph to something that runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Protocol

from tensorweld.backends import Executable
from tensorweld.backends.cpu.convolution.preferences import PREFERENCES
from tensorweld.backends.cuda.runtime import open_device
from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.compiler import garbage
from tensorweld.compiler.dump import Dump
from tensorweld.compiler.options import Options
from tensorweld.fusion.profit import Profit
from tensorweld.ir.dtypes import Array, float32
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.signature import Interface, Signature
from tensorweld.ir.text.printer import print_graph
from tensorweld.ir.verifier import verify
from tensorweld.passes.algorithms import Preferences, choose_algorithms
from tensorweld.passes.decompose import decompose
from tensorweld.passes.recognise import recognise
from tensorweld.passes.simplify import simplify
from tensorweld.plan.planning import Habits, make_plan
from tensorweld.plan.steps import Plan
from tensorweld.system.threads import meanwhile

_LARGE_GRAPH, _MANY_LAUNCHES = 500, 48  # A smaller compile leaves too little behind to be worth tidying up.


class Inspectable(Executable, Protocol):
    plan: Plan

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        """The seconds that each launch of one run took."""


def optimise(graph: Graph, preferences: Preferences, dump: Dump) -> Graph:
    passes: dict[str, Callable[[Graph], Graph]] = {
        "import": lambda graph: graph,
        "simplify": simplify,  # Gives the canonical form that the patterns are written against.
        "recognise": recognise,  # Gives composites, where the program spells them out.
        "algorithms": partial(choose_algorithms, preferences=preferences),
        "decompose": decompose,  # Gives primitives over real dtypes, simplified.
    }
    with garbage.collector(is_worthwhile=len(graph.nodes) >= _LARGE_GRAPH) as collect:
        for name, apply in passes.items():
            graph = apply(graph)
            collect()  # So that the next graph fills the holes that the last one leaves.
            dump(f"{name}.ir", partial(print_graph, graph))
            if os.environ.get("TENSORWELD_VERIFY"):
                verify(graph, after=name)
    return graph


def build(name: str, graph: Graph, signature: Signature, options: Options) -> Executable:
    if options.device == "reference":
        return ReferenceExecutable(graph, signature)
    dump, is_large = Dump(name), len(graph.nodes) >= _LARGE_GRAPH
    with _head_start(graph) if is_large and options.device == "cpu" else nullcontext():
        unguarded = range(len(graph.params)) - Interface.of(graph).scalars.keys()
        graph = optimise(graph, PREFERENCES if options.device == "cpu" else Preferences(), dump)
        plan = make_plan(
            graph, signature, habits=Habits(Profit(checks_early=options.device != "cpu")), unguarded=unguarded
        )
        dump("plan.txt", plan.__str__)
        executable = (build_for_cpu if options.device == "cpu" else build_for_gpu)(plan, options, dump)
    if is_large or len(plan.launches) >= _MANY_LAUNCHES:
        garbage.return_freed_memory()
    return executable


def _head_start(graph: Graph) -> AbstractContextManager[object]:
    """While the passes run, another core compiles the code that most large programs call."""
    from tensorweld.backends.cpu import runtime, target
    from tensorweld.backends.cpu.link import routines
    from tensorweld.backends.cpu.products import factors, tiles

    tile = tiles.Tile(target.host_target(), factors.Factors.plain(float32))
    multiplies = any(node.op.kind is Kind.CONTRACTION and node.result.dtype == float32 for node in graph.nodes)
    return meanwhile(lambda: (multiplies and routines.compiled(tile.routine), runtime.runtime()))


def build_for_gpu(plan: Plan, options: Options, dump: Dump) -> Executable:
    """Kernels are generated later, when a call first needs them."""
    from tensorweld.backends.cuda.executable import CudaExecutable

    return CudaExecutable(plan, open_device(options.device), options.tf32, dump)


def build_for_cpu(plan: Plan, options: Options, dump: Dump) -> Executable:
    # Imported here, since loading LLVM takes longer than all of the passes' modules.
    from tensorweld.backends.cpu import executable, target
    from tensorweld.backends.cpu.link import assembly

    made = assembly.make_image(plan, target.host_target(), dump, borrows=not dump.is_on, stores=options.uses_cache)
    return executable.PlannedExecutable(plan, made, options.threads)
