"""Decides how the backward pass of a loop gets each value of the forward pass that it reads.

    for i in range(n):
        x[i] = np.tanh(a[i] @ x)

A *frame* is one region of the loop's nest. There are three ways to recall one of its values:

    recomputed   `a[i]`, the product and the `tanh`, from their operands
    saved        on a tape: what cannot be recomputed, such as a carried scalar or the result of an inner loop
    restored     `x`. The backward loop starts from its last contents, and undoes each write: only `x[i]` is saved.

The *versions* of `x` in a frame form a *chain*, from its parameter through each update to its result. The backward pass
visits the frame's nodes by falling position, and has a version only between the update that makes it and the next one.
What it reads of a version at any other time is saved.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeAlias

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.nodes import Node, Region, Value, sizes_in
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Symbol, free, is_nonnegative
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops.contractions import matmul
from tensorweld.ops.control import cond, loop
from tensorweld.ops.creation import literal
from tensorweld.ops.custom_derivatives import checkpoint
from tensorweld.ops.indexing import scatter
from tensorweld.passes.reversal.cotangents import PICKING_OPS, is_tiny
from tensorweld.passes.reversal.tidying import known_count, resized_in

Item: TypeAlias = Value | Symbol
_WIDEST_MARGIN = 8  # Of the elements that a stencil leaves out along an axis.
_MOST_STATES = 4  # The size of a product that is saved, as an LSTM's gates are. It saves an RNN a quarter of its time.
ENTRY = -1  # The position of what a region starts with.


@dataclass(eq=False)
class Draft(Region):
    """The backward pass of a region, which still reads the forward pass's values as if they were at hand.

    `times` has the position of the forward node that each node is for. The draft of an inner loop or branch is a node
    whose regions are drafts. `resized` has the sizes that change from one iteration to the next, as (parameter, axis).
    """

    times: dict[Node, int] = field(default_factory=dict)
    resized: list[tuple[int, int]] = field(default_factory=list)


def is_drafted(node: Node) -> bool:
    return bool(node.regions) and isinstance(node.regions[0], Draft)


def symbols_in(values: Iterable[Value]) -> list[Symbol]:
    return sorted(free(*(size for value in values for size in sizes_in(value.type))), key=str)


def _read_by(node: Node) -> Iterator[Item]:
    """All that a copy of the node mentions. Some of that may be its own."""
    yield from node.inputs()
    for each in Region(nodes=[node]).walk():
        yield from symbols_in((*each.results, *(param for region in each.regions for param in region.params)))
        yield from sorted(free(*sizes_in(current_builder().resolve(tuple(each.attributes.values())))), key=str)


def _is_a_choice(node: Node) -> bool:
    """Whether it is a branch that only picks among scalars, as `min` does."""
    is_empty = all(each.op is literal for region in node.regions for each in region.nodes)
    return node.op is cond and is_empty and not any(each.rank for each in node.results)


def _is_nearly_all(part: Shape, whole: Shape) -> bool:
    """Saving the whole is then no dearer than saving the part, and nothing has to be undone."""
    margins = (is_nonnegative(_WIDEST_MARGIN + size - extent) for size, extent in zip(part, whole))
    return len(part) == len(whole) and 1 not in part and all(margins)


def _chains_to(value: Value, region: Region) -> Iterator[list[Value]]:
    """Each way in which updates that can be undone make the value from one that none of the region's nodes makes."""
    chain = [value]
    while (node := value.node) in region.nodes and node is not None:
        at = node.results.index(value)
        if any(position == at for position, _ in resized_in(node)):
            return
        if node.op is cond:
            roots = {chain[0]: None for side in node.regions for chain in _chains_to(side.results[at], side)}
            yield from (earlier + chain for root in roots for earlier in _chains_to(root, region))
            return
        is_update = node.op is scatter and node.attributes["mode"] in ("set", "add")
        is_update = is_update and not _is_nearly_all(node.operands[1].shape, value.shape)
        if not is_update and not (node.op is loop and _carried_chain(node, at)):
            return
        chain = [value := node.operands[at], *chain]
    yield chain


def _chain_between(first: Value, last: Value, region: Region) -> list[Value] | None:
    return next((chain for chain in _chains_to(last, region) if chain[0] is first), None)


def _carried_chain(node: Node, at: int) -> list[Value] | None:
    (body,) = node.regions
    return None if is_tiny(body.params[at].type) else _chain_between(body.params[at], body.results[at], body)


class Frame:
    """`chains` has the versions behind each result that is updated in place.

    In a side of a branch that gives another array instead, the chain is empty, and `bases` has the array to save.
    """

    def __init__(self, region: Region, owner: Node, parent: Frame | None, bases: dict[int, Value]) -> None:
        self.region, self.owner, self.parent, self.bases = region, owner, parent, bases
        self.positions = self._positions()
        self.chains = self._chains()
        self._spans = {
            version: (at, range(self.positions[version], end))
            for at, chain in self.chains.items()
            for version, end in zip(chain, [*map(self.positions.__getitem__, chain[1:]), len(region.nodes) + 1])
        }
        self._rough: set[Value] = parent._rough if parent else set()
        self.inner: dict[Node, list[Frame]] = {}
        self.position = 0  # That of its owner in the parent.
        for position, node in enumerate(region.nodes):
            self._note_roughness(node)
            if node.op in (cond, loop):
                self.inner[node] = [Frame(each, node, self, self._bases_of(node)) for each in node.regions]
            for frame in self.inner.get(node, ()):
                frame.position = position
        self.times: dict[Item, int] = {}  # When the backward pass first needs each item.
        self.saved: dict[Item, None] = {}
        self.restored: set[int] = set()
        self.undone: dict[Node, None] = {}  # The updates whose old elements are saved.

    def _positions(self) -> dict[Item, int]:
        found: dict[Item, int] = dict.fromkeys((*self.region.params, *self.bases.values()), ENTRY)
        found |= dict.fromkeys(self.owner.new_symbols() if self.owner.op is loop else (), ENTRY)
        for position, node in enumerate(self.region.nodes):
            found |= dict.fromkeys((*node.results, *node.defined_symbols()), position)
        return found

    def _chains(self) -> dict[int, list[Value]]:
        if self.owner.op is cond:
            results = self.region.results
            return {at: _chain_between(base, results[at], self.region) or [] for at, base in self.bases.items()}
        chains: dict[int, list[Value]] = {}
        resized = {at for at, _ in resized_in(self.owner)}
        for at in range(len(self.region.params)):
            chain = None if at in resized else _carried_chain(self.owner, at)
            if chain and all(set(chain).isdisjoint(other) for other in chains.values()):
                chains[at] = chain
        return chains

    def _bases_of(self, node: Node) -> dict[int, Value]:
        steps = (pair for chain in self.chains.values() for pair in pairwise(chain))
        found = {node.results.index(after): before for before, after in steps if after.node is node}
        return found if node.op is cond else {}

    def _note_roughness(self, node: Node) -> None:
        """A *rough* value may round otherwise when it is recomputed, since a sum's order depends on its kernel."""
        if node.op not in (cond, loop) or _is_a_choice(node):
            floats = [each for each in node.inputs() if is_a(each.dtype, Category.INEXACT)]
            is_exact = node.op is cond or node.op.kind in (Kind.ELEMENTWISE, Kind.BROADCAST, Kind.INJECTIVE)
            if floats and (not is_exact or not self._rough.isdisjoint(floats)):
                self._rough.update(node.results)

    def walk(self) -> Iterator[Frame]:
        yield self
        for frames in self.inner.values():
            for frame in frames:
                yield from frame.walk()

    def schedule(self) -> dict[int, list[Item]]:
        """What to recall at each time, with each item after those that it needs."""
        due: dict[int, list[Item]] = defaultdict(list)
        for item in sorted(self.times, key=lambda each: (self.positions[each], isinstance(each, Value))):
            due[self.times[item]].append(item)
        return due

    def is_version(self, item: Item) -> bool:
        return item in self._spans

    # Finding what is needed

    def serve(self, draft: Draft) -> None:
        """Provides for all that the draft reads."""
        self.need(symbols_in(draft.params), len(self.region.nodes))
        for node in draft.nodes:
            time = draft.times[node]
            if not is_drafted(node):
                self.need(_read_by(node), time)
                continue
            self.need((*node.operands, *symbols_in(node.results)), time)
            self._enter(self.region.nodes[time], time)
            for frame, inner in zip(self.inner[self.region.nodes[time]], node.regions):
                assert isinstance(inner, Draft)
                frame.serve(inner)
        self.need(draft.results, ENTRY)

    def _enter(self, node: Node, time: int) -> None:
        """The backward pass must take the side that the forward pass took, or loop as often."""
        if node.op is cond:
            self.need(node.operands, time)
        else:
            count = known_count(node)
            self.need([node.results[-1]] if count is None else sorted(free(count), key=str), time)

    def need(self, items: Iterable[Item], time: int) -> None:
        pending = list(items)
        while pending:
            item = pending.pop()
            if item not in self.positions:
                if self.parent:
                    self.parent.need([item], self.position)
            elif self.times.get(item, ENTRY - 1) < time:
                self.times[item] = time
                pending += self._provide(item, time)

    def _provide(self, item: Item, time: int) -> Iterable[Item]:
        """Chooses how to recall the item, and gives what that takes."""
        node = self.region.nodes[self.positions[item]] if self.positions[item] != ENTRY else None
        if isinstance(item, Symbol):
            if node and node.op is define_size:
                return node.operands
            if item is not self.owner.attributes.get("counter"):
                self.saved[item] = None
            return ()
        if item in self._spans and time in self._spans[item][1]:
            self._restore(self._spans[item][0])
        elif node and self._is_recomputable(item) and not (self._is_better_saved(item, time) or self._is_dear(item)):
            return _read_by(node)
        else:
            self.saved[item] = None
        return symbols_in([item])

    def _is_recomputable(self, value: Value) -> bool:
        if value.node is None or self.positions[value] == ENTRY or value in self._spans:
            return False
        # An index or a condition must be the very one that the forward pass had.
        is_fragile = value in self._rough and not is_a(value.dtype, Category.INEXACT)
        is_costly = value.op in (cond, loop, checkpoint) and not _is_a_choice(value.node)
        return not (is_fragile or is_costly or value.node.op.effect is Effect.ORDERED)

    def _is_better_saved(self, value: Value, time: int) -> bool:
        """Whether it is a part of an array that would otherwise be saved whole, or restored for a few elements."""
        source = value
        while source in self.positions and self._is_recomputable(source) and source.node and source.op in PICKING_OPS:
            source = source.node.operands[0]
        if source not in self.positions or self._is_recomputable(source):
            return False
        is_gone = source in self._spans and time not in self._spans[source][1]
        return is_gone or (is_tiny(value.type) and not is_tiny(source.type))

    def _is_dear(self, value: Value) -> bool:
        """Whether it is a product that is about as large as an array which each iteration replaces anyway."""
        if value.op is not matmul:
            return False
        builder, updated = current_builder(), {chain[0] for chain in self.chains.values() if chain}
        states = (each for each in self.region.params if each not in updated and not is_tiny(each.type))
        return any(
            sum(size != 1 for size in value.shape) <= state.rank
            and builder.with_hints(at_least(_MOST_STATES * state.type.element_count, value.type.element_count)).truth()
            for state in states
        )

    def _restore(self, at: int) -> None:
        if at in self.restored:
            return
        self.restored.add(at)
        if self.parent:
            self.parent.need([self.owner.results[at]], self.position)
            self.parent._enter(self.owner, self.position)
        if not self.chains[at]:
            self.need([self.bases[at]], ENTRY)
        for version in self.chains[at][1:]:
            node = self.region.nodes[self.positions[version]]
            if node.op is scatter:
                self.undone[node] = None
                self.need(node.operands[2:], self.positions[version])
            for frame in self.inner.get(node, ()):
                frame._restore(node.results.index(version))
