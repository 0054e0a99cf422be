"""Drops what branches give and loops carry for nothing, so that a front end may hand on all that could change.

    %go, %a, %b, %c = loop %p, %x, %y, %z fn(%q, %u, %v, %w) { return %q, %u + %v, %v, %w * 2 }
    return %a

`%v` is handed on unchanged, so the body reads `%y` instead. `%w` only feeds its own next iteration, so it is dead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value, sizes_in
from tensorweld.ir.graph.op import Effect
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ir.shapes.symbolic import free
from tensorweld.ops.control import cond, loop
from tensorweld.ops.views import reshape


def prune(graph: Graph) -> Graph:
    """The parameters stay as they are."""
    if not any(node.regions for node in graph.nodes):
        return graph
    sources: dict[Value, Value] = {}
    find_sources(graph, sources)
    return _Pruner(graph, sources, _live_items(graph, sources)).run()


def source_of(value: Value, sources: Mapping[Value, Value]) -> Value:
    while value in sources:
        value = sources[value]
    return value


def find_sources(region: Region, sources: dict[Value, Value]) -> None:
    """Maps each result and carried value that always equals a value from outside its node to that value."""
    for node in region.nodes:
        for inner in node.regions:
            find_sources(inner, sources)
        resized = {at for at, _, _ in node.attributes.get("defines", ())}
        for at, result in enumerate(node.results if node.op in (cond, loop) else ()):
            given = [source_of(inner.results[at], sources) for inner in node.regions]
            if at in resized:
                continue
            if node.op is cond and given[0] is given[1]:
                sources[result] = given[0]
            elif node.op is loop:
                param, initial = node.regions[0].params[at], source_of(node.operands[at], sources)
                if given[0] in (param, initial):
                    sources[result] = sources[param] = initial


def _is_root(node: Node, graph: Graph) -> bool:
    """Whether the node stays even if nothing uses it."""
    if node.op is define_size:
        return node.operands[0] in graph.params
    condition = node.attributes.get("condition")
    return node.op.effect is not Effect.NONE and not (condition is not None and condition.truth())


def _live_items(graph: Graph, sources: Mapping[Value, Value]) -> set[Any]:
    """The nodes, values and symbols that a result or an effect depends on."""
    needs: dict[Any, list[Any]] = defaultdict(list)
    pending: list[Any] = list(graph.results)

    def visit(region: Region, owner: Node | None) -> None:
        for node in region.nodes:
            _note_needs(node, needs)
            needs[node].append(owner)
            if _is_root(node, graph):
                pending.append(node)
            for inner in node.regions:
                visit(inner, node)

    visit(graph, None)
    live: set[Any] = set()
    while pending:
        item = pending.pop()
        if (item := source_of(item, sources) if isinstance(item, Value) else item) not in live:
            live.add(item)
            pending += needs[item]
    return live


def _note_needs(node: Node, needs: dict[Any, list[Any]]) -> None:
    spelled = tuple(item for name, item in node.attributes.items() if name != "defines")
    needs[node] += free(*sizes_in(spelled))
    for result in node.results:
        needs[result] += [node, *free(*sizes_in(result.type))]
    for at, _, symbol in node.attributes.get("defines", ()):
        needs[symbol].append(node.results[at])
    if node.op is define_size:
        needs[node.attributes["symbol"]].append(node)
    if node.op not in (cond, loop):
        needs[node] += [*node.operands, *(each for region in node.regions for each in region.results)]
        return
    needs[node].append(node.operands[0])
    for at, result in enumerate(node.results):
        needs[result] += [region.results[at] for region in node.regions]
    if node.op is loop:
        needs[node].append(node.regions[0].results[0])
        for initial, param, result in zip(node.operands, node.regions[0].params, node.results):
            needs[result].append(initial)
            needs[param].append(result)


class _Pruner(Rewriter):
    def __init__(self, source: Graph, sources: Mapping[Value, Value], live: set[Any]) -> None:
        super().__init__(source)
        self._sources = sources
        self._live = live

    def _copies_of(self, values: Iterable[Value]) -> list[Value]:
        return [self.copies[source_of(value, self._sources)] for value in values]

    def copy_region(self, region: Region) -> list[Value]:
        return self._copy_part(region, region.params, region.results)

    def _copy_part(self, region: Region, params: Sequence[Value], results: Sequence[Value]) -> list[Value]:
        for param in params:
            self.copies[param] = self.parameter(param.name, param.type)
        for node in region.nodes:
            if node in self._live:
                with self.at(node.location):
                    (self._copy_narrowed if node.op in (cond, loop) else self._copy_whole)(node)
        return self._copies_of(results)

    def _copy_whole(self, node: Node) -> None:
        operands = self._copies_of(node.operands)
        if node.op is define_size and node.operands[0].node is not None and operands[0].node is None:
            # Checks of a size that is read straight from a parameter would become guards, which raise nothing.
            operands = [self.emit(reshape, operands, shape=())]
        regions = [self._new_region(region, region.params, region.results) for region in node.regions]
        self.copies.update(zip(node.results, self.emit_node(node.op, operands, node.attributes, regions)))

    def _copy_narrowed(self, node: Node) -> None:
        is_loop = node.op is loop
        kept = [at for at, result in enumerate(node.results) if result in self._live or (is_loop and at == 0)]

        def picked(values: Sequence[Value]) -> list[Value]:
            return [values[at] for at in kept] if values else []

        regions = [self._new_region(region, picked(region.params), picked(region.results)) for region in node.regions]
        if is_loop and node.results[0] in self._sources:  # A flag that is handed on as it is needs no store.
            regions[0].results[0] = regions[0].params[0]
        attributes = dict(node.attributes)
        defines = tuple((kept.index(at), *rest) for at, *rest in attributes.pop("defines", ()) if at in kept)
        attributes |= {"defines": defines} if defines or is_loop else {}
        operands = self._copies_of(picked(node.operands) if is_loop else node.operands)
        self.copies.update(zip(picked(node.results), self.emit_node(node.op, operands, attributes, regions)))

    def _new_region(self, region: Region, params: Sequence[Value], results: Sequence[Value]) -> Region:
        with self.region() as copy:
            copy.results = self._copy_part(region, params, results)
        return copy
