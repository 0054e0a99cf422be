"""From a graph to something that runs."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from tensorweld.backends.protocol import Executable, Job, Tuning, Weights
from tensorweld.compiler import garbage
from tensorweld.compiler.dump import Dump
from tensorweld.compiler.options import Options
from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.signature import Interface, Signature
from tensorweld.ir.text.printer import print_graph
from tensorweld.ir.verifier import verify
from tensorweld.passes.algorithms import choose_algorithms
from tensorweld.passes.decompose import decompose
from tensorweld.passes.recognise import recognise
from tensorweld.passes.row_blocks import in_row_blocks
from tensorweld.passes.simplify import simplify
from tensorweld.plan.planning import make_plan
from tensorweld.plan.steps import Plan

_LARGE_GRAPH, _MANY_LAUNCHES = 500, 48  # A smaller compile leaves too little behind to be worth tidying up.


def build(name: str, graph: Graph, signature: Signature, options: Options, weights: Weights) -> Executable:
    backend, dump, is_large = options.backend, Dump(name), len(graph.nodes) >= _LARGE_GRAPH
    with backend.head_start(graph) if is_large else nullcontext():
        plan = _planned(graph, signature, backend.tuning(), dump) if backend.makes_kernels else None
        executable = backend.compile(Job(graph, plan, signature, weights, options.threads, options.tf32, dump))
    if plan and (is_large or len(plan.launches) >= _MANY_LAUNCHES):
        garbage.return_freed_memory()
    return executable


def planned(name: str, graph: Graph, signature: Signature, tuning: Tuning) -> Plan:
    """For a target other than this machine."""
    return _planned(graph, signature, tuning, Dump(name))


def _planned(source: Graph, signature: Signature, tuning: Tuning, dump: Dump) -> Plan:
    passes: dict[str, Callable[[Graph], Graph]] = {
        "import": lambda graph: graph,
        "simplify": simplify,  # Gives the canonical form that the patterns are written against.
        "recognise": recognise,  # Gives composites, where the program spells them out.
        "blocks": in_row_blocks,  # Gives loops, where a whole value would take too much memory.
        "algorithms": partial(choose_algorithms, preferences=tuning.algorithms),  # Gives what suits the target.
        # Gives primitives over real dtypes, simplified.
        "decompose": partial(decompose, has_procedures=tuning.algorithms.has_procedures),
    }
    graph = source
    for name, apply in passes.items():
        earlier, graph = graph, apply(graph)
        if earlier not in (source, graph):
            garbage.dismantle(earlier)
        dump(f"{name}.ir", partial(print_graph, graph))
        if os.environ.get("TENSORWELD_VERIFY"):
            verify(graph, after=name)
    read = {node.attributes["symbol"] for node in graph.nodes if node.op is define_size}
    unguarded = read.difference(Interface.of(source).scalars.values())
    plan = make_plan(graph, signature, habits=tuning.plans, unguarded=unguarded)
    dump("plan.txt", plan.__str__)
    return plan
