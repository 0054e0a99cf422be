"""Counts the nodes that a loop will be built from, before any of them is built.

Three nested loops of 100 iterations over a sequence are a million bodies. Building up to the limit takes long, and
multiplying does not. The count is a lower bound: a body is counted only where constants show that its loop runs to the
end, so a model within the limits is never refused here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import TypeAlias

from tensorweld.frontends.onnx.containers import Item, Maybe, TensorSequence
from tensorweld.frontends.onnx.graphs import OnnxGraph, OnnxNode
from tensorweld.frontends.onnx.table import OPERATORS
from tensorweld.ir import limits
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.contents import contents
from tensorweld.ops.creation import uniform_value

_CONTAINER_MAKERS = "Optional SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceMap SplitToSequence"


class _Kind(Enum):
    CONTAINER = auto()


# What is sure about a name: that it holds this one integer or flag, or a sequence or an optional, or nothing.
_Fact: TypeAlias = int | _Kind | None


def require_room_to_unroll(node: OnnxNode, names: Mapping[str, Item | Constant | None]) -> None:
    if _is_one_of(node, "Loop"):
        count, _ = _count_node(node, {name: _fact_about(names[name]) for name in node.reads()})
        limits.NODES.enforce(count)


def _is_one_of(node: OnnxNode, names: str) -> bool:
    translate = None if isinstance(node.operator, OnnxGraph) else node.operator.translate
    return translate is not None and any(translate is OPERATORS.get(name) for name in names.split())


def _fact_about(entry: object) -> _Fact:
    if isinstance(entry, TensorSequence | Maybe):
        return _Kind.CONTAINER
    if isinstance(entry, Constant) and entry.dtype.kind in "bi" and entry.shape in ((), (1,)):
        return int(entry.array.item())
    if isinstance(entry, Value) and entry.dtype.kind in "bi" and entry.shape in ((), (1,)):
        if (known := contents(entry)) is not None:
            entry = current_builder().with_hints(known.item())
        elif (uniform := uniform_value(entry)) is not None:
            entry = int(uniform)
    return entry if isinstance(entry, int) else None


def _count_graph(graph: OnnxGraph, inputs: Iterable[_Fact], outer: Mapping[str, _Fact]) -> tuple[int, list[_Fact]]:
    """The fewest nodes that building it once takes, and what is sure about its outputs."""
    facts = {name: outer.get(name) for name in graph.captured} | dict(zip(graph.inputs, inputs))
    facts |= {name: _fact_about(weight) for name, weight in graph.weights.items()}
    total = 0
    for node in graph.nodes:
        count, results = _count_node(node, facts)
        total += count
        facts.update((name, fact) for name, fact in zip(node.outputs, results) if name)
    return total, [facts.get(name) for name in graph.outputs]


def _count_node(node: OnnxNode, facts: Mapping[str, _Fact]) -> tuple[int, Sequence[_Fact]]:
    inputs = [facts.get(name) for name in node.inputs]
    if isinstance(node.operator, OnnxGraph):
        count, results = _count_graph(node.operator, inputs, {})
        return 1 + count, results
    if _is_one_of(node, "Loop"):
        return _count_loop(node, facts)
    if _is_one_of(node, "Constant"):
        return 1, [_fact_about(node.attributes.get("value") or node.attributes.get("value_int"))]
    if _is_one_of(node, "Identity") or (_is_one_of(node, "Cast") and inputs == [1]):
        return 1, inputs
    return 1, [_Kind.CONTAINER] if _is_one_of(node, _CONTAINER_MAKERS) else []


def _count_loop(node: OnnxNode, facts: Mapping[str, _Fact]) -> tuple[int, Sequence[_Fact]]:
    trips_name, condition, *carried_names = [*node.inputs, *[""] * (2 - len(node.inputs))]
    trips, body = facts.get(trips_name), node.attributes["body"]
    if not isinstance(trips, int) or trips < 1 or (condition and facts.get(condition) != 1):
        return 1, []
    carried = [_Kind.CONTAINER if facts.get(name) is _Kind.CONTAINER else None for name in carried_names]
    count, results = _count_graph(body, [None, 1, *carried], facts)
    keeps_containers = all(after is before for before, after in zip(carried, results[1:]) if before)
    if results[:1] != [1] or not keeps_containers:
        return 1 + count, []
    if _Kind.CONTAINER in carried:
        limits.UNROLLED_ITERATIONS.enforce(trips)
        return 1 + trips * count, carried
    has_scan_outputs = len(results) > 1 + len(carried)  # Then the body is first built only to be looked at.
    return 1 + count * min(trips, 2 if has_scan_outputs else 1), []
