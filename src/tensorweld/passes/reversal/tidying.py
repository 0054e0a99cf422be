"""Puts a loop in the form that its reversal expects, and puts a new loop in the place of an old one.

A *tidy* loop has no scans inside, and carries nothing that stays the same. If its limit does not say how often it runs,
its last carried value counts that. The same goes for the loops inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.graph.builder import Builder, current_builder
from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ops.control import branch, cond, loop, repeat, scan
from tensorweld.ops.creation import from_size, full, literal, number, uniform_value
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import equal
from tensorweld.ops.views import assume
from tensorweld.passes.prune import find_sources, source_of


def replace_node(node: Node, build: Callable[[], Sequence[Value]]) -> tuple[list[Node], Sequence[Value]]:
    """Gives the nodes that now stand in its place, and what was built. Its results and sizes live on as other names."""
    builder = current_builder()
    with builder.replacing(node) as built, builder.at(node.location):
        values = build()
        for at, axis, symbol in node.attributes.get("defines", ()):
            builder.emit_node(define_size, [from_size(values[at].shape[axis])], {"symbol": symbol})
        for old, new in zip(node.results, values):
            old.node = Node(assume, (new,), {"shape": old.shape}, (), node.location, (old,))
            builder.insert(old.node)
    return built.nodes, values


def known_count(node: Node) -> Size | None:
    """How often a loop runs, unless it may stop before its limit."""
    (body,), limit = node.regions, current_builder().resolve(node.attributes["limit"])
    goes_on = uniform_value(node.operands[0]) and (body.results[0] is body.params[0] or uniform_value(body.results[0]))
    return symbolic.maximum(limit, 0) if goes_on and limit is not None else None


def resized_in(node: Node) -> list[tuple[int, int]]:
    return [(at, axis) for at, axis, _ in node.attributes.get("defines", ())]


class Reshaper(Copier):
    """A copier for branches and loops whose copies give other values than they do."""

    def bind(self, node: Node, olds: Sequence[Value], news: Sequence[Value]) -> None:
        """For a node's results, or the parameters of its body."""
        self.copies.update(zip(olds, news))
        self.symbols |= {symbol: news[at].shape[axis] for at, axis, symbol in node.attributes.get("defines", ())}


class _ScanExpander(Copier):
    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is not scan or not node.results:
            return super().copy_node(node)
        with self.builder.region():  # The copy is only there to be decomposed.
            copy = super().copy_node(node)[0].node
        assert copy is not None and scan.decompose is not None
        results: Sequence[Value] = scan.decompose(*copy.operands, **copy.attributes, regions=copy.regions)
        return results


class _Tidier(Reshaper):
    def __init__(self, builder: Builder, root: Node) -> None:
        super().__init__(builder)
        self._sources: dict[Value, Value] = {}
        find_sources(Region(nodes=[root]), self._sources)

    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is assume and node.operands[0].type == node.result.type:
            return self.copies_of(node.operands)
        if node.op not in (cond, loop):
            return super().copy_node(node)
        is_loop = node.op is loop
        kept = [at for at, each in enumerate(node.results) if each not in self._sources or (is_loop and at == 0)]
        results = self._widened(node, kept, (self._loop if is_loop else self._cond)(node, kept))
        self.bind(node, node.results, results)
        return results

    def _widened(self, node: Node, kept: list[int], news: Sequence[Value]) -> list[Value]:
        """Those that were not kept are what they always equal."""
        given = dict(zip(kept, news))
        sources = self.copies_of(source_of(each, self._sources) for each in node.results)
        return [given.get(at, source) for at, source in enumerate(sources)]

    def _cond(self, node: Node, kept: list[int]) -> Sequence[Value]:
        def side(region: Region) -> list[Value]:
            results = self.inline(region, [])
            return [results[at] for at in kept]

        first, second = node.regions
        return branch(self.copies_of(node.operands)[0], lambda: side(first), lambda: side(second))

    def _loop(self, node: Node, kept: list[int]) -> Sequence[Value]:
        (body,), initials = node.regions, self.copies_of(node.operands)
        is_counted = known_count(node) is None

        def step(counter: Symbol, *params: Value) -> list[Value]:
            self.symbols[node.attributes["counter"]] = counter
            arguments = self._widened(node, kept, params)
            for at, result in enumerate(body.results):
                # Such as the tag that says whether a total is still the int 0. It then needs no tape.
                if at and at in kept and result.node and result.op is literal:
                    later = number(result.node.attributes["value"], result.dtype)
                    arguments[at] = select(equal(from_size(counter), 0), initials[at], later)
            self.bind(node, body.params, arguments)
            results = self.inline(body, arguments)
            return [results[at] for at in kept] + [from_size(counter + 1)] * is_counted

        starts = [initials[at] for at in kept] + [number(0, int64)] * is_counted
        resized = [(kept.index(at), axis) for at, axis in resized_in(node)]
        return repeat(starts, step, self.respelled(node.attributes["limit"]), resized)


def without_scans(node: Node) -> list[Node] | None:
    """Replaces a node that is a scan or holds one, and gives the new nodes."""
    if not any(each.op is scan and each.results for each in Region(nodes=[node]).walk()):
        return None
    return replace_node(node, lambda: _ScanExpander(current_builder()).copy_node(node))[0]


def tidied(node: Node) -> list[Node]:
    """Replaces a loop without scans, and gives the new nodes."""
    return replace_node(node, lambda: _Tidier(current_builder(), node).copy_node(node))[0]


def as_one_iteration(node: Node) -> list[Node]:
    """Replaces a branch by a loop that runs it once, and gives the new nodes."""

    def build() -> Sequence[Value]:
        copier, resized = Copier(current_builder()), resized_in(node)
        initials = [
            full([0 if (at, axis) in resized else size for axis, size in enumerate(each.shape)], 0, each.dtype)
            for at, each in enumerate(node.results)
        ]
        return repeat([number(True, bool_), *initials], lambda _, go, *__: [go, *copier.copy_node(node)], 1)[1:]

    return replace_node(node, build)[0]
