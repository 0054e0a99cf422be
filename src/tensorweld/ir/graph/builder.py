"""Builds graphs: infers types, shares equal nodes, and records what is assumed about sizes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import BY_SHORT_NAME
from tensorweld.ir.graph.checks import check, define_size, failure
from tensorweld.ir.graph.nodes import EMITTER, Graph, Node, Op, Region, Value, map_sizes, sizes_in
from tensorweld.ir.graph.op import Effect
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, broadcastable, equal, less
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Atom, Size, SizeFunction, Sym, Symbol, free, is_nonnegative, substitute
from tensorweld.ir.shapes.types import RowSparseType, TensorType
from tensorweld.support.errors import DTypeError, Location, ShapeError, TensorweldError, TracingError, blaming

# Words of the text form, which no symbol may be called.
_RESERVED_NAMES = frozenset([*symbolic.FUNCTIONS, *BY_SHORT_NAME, "True", "False", "None", "inf", "nan"])
_MOST_CALLS_IN_A_SIZE = 6


class Builder:
    def __init__(self, hints: Hints | None = None, *, is_general: bool = False) -> None:
        """A general graph does not assume that unknown sizes which meet are equal, and is slower for it."""
        self.is_general = is_general
        self.graph = Graph(hints=hints or Hints())
        self.location: Location | None = None
        self._region: Region = self.graph
        self.open_regions: tuple[Region, ...] = (self.graph,)  # Those whose values can be used, outermost first.
        self._existing: dict[Hashable, tuple[Value, ...]] = {}
        self._symbol_names = set(_RESERVED_NAMES)
        self._dimensions: dict[Symbol, int] = {}  # The parameters' symbols, numbered by age.
        self._entry_symbols: set[Symbol] = set()
        self._replaced: dict[Symbol, Size] = {}
        self._values_by_symbol: dict[Symbol, list[Value]] = defaultdict(list)
        self._checked: set[tuple[Region, Condition]] = set()
        self._read_sizes: dict[tuple[Region, Value], Symbol] = {}
        self.size_sources: dict[Symbol, Value] = {}  # What each `define_size` reads.

    @contextmanager
    def active(self) -> Iterator[Self]:
        """In the block, and on this thread, ops that are called add their nodes here."""
        token = EMITTER.set(self)
        try:
            yield self
        finally:
            EMITTER.reset(token)

    # Nodes

    def new_value(self, type: TensorType, node: Node | None = None, name: str | None = None) -> Value:
        """Its type follows what is learnt later about sizes being equal."""
        self._respell(value := Value(type, node, name))
        return value

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Those built so far in the current region, after those of the regions around it."""
        return tuple(node for region in self.open_regions for node in region.nodes)

    def parameter(self, name: str | None, type: TensorType) -> Value:
        value = self.new_value(type, name=name)
        self._region.params.append(value)
        if self._region is self.graph:
            for size in type.shape:
                if isinstance(size, Symbol):
                    self._dimensions.setdefault(size, len(self._dimensions))
                    self._entry_symbols.add(size)
                    self._symbol_names.add(size.name)
        return value

    def emit(self, op: Op, operands: Sequence[Value] = (), **attributes: Any) -> Value:
        (result,) = self.emit_node(op, operands, attributes)
        return result

    def emit_node(
        self, op: Op, operands: Sequence[Value], attributes: dict[str, Any], regions: Sequence[Region] = ()
    ) -> tuple[Value, ...]:
        if self._replaced:
            attributes = {name: self.resolve(attribute) for name, attribute in attributes.items()}
        key = _key(op, operands, regions, attributes)
        if key not in self._existing or op.effect is Effect.ORDERED:
            node = Node(op, tuple(operands), attributes, tuple(regions), self.location)
            inferred = infer(node, [operand.type for operand in operands])
            node.results = tuple(self.new_value(type, node) for type in inferred)
            self._existing[key] = self.insert(node)
        return self._existing[key]

    def insert(self, node: Node) -> tuple[Value, ...]:
        self._symbol_names.update(symbol.name for symbol in node.new_symbols())
        if node.op is define_size:
            (source,), symbol = node.operands, node.attributes["symbol"]
            self._read_sizes.setdefault((self._region, source), symbol)
            self.size_sources[symbol] = source
            if self._region is self.graph and source.node is None:
                self._entry_symbols.add(symbol)
        self._region.nodes.append(node)
        return node.results

    @contextmanager
    def at(self, location: Location | None) -> Iterator[None]:
        """Gives this location to the nodes built, and the errors raised, in the block."""
        outer, self.location = self.location, location
        try:
            with blaming(location):
                yield
        finally:
            self.location = outer

    def within_composite(self, op: Op) -> AbstractContextManager[None]:
        """Marks the nodes built in the block as parts of this op, unless they are parts of another already."""
        location = self.location or Location("")
        return self.at(replace(location, composite=location.composite or op.name))

    @contextmanager
    def _inside(self, regions: tuple[Region, ...], existing: dict[Hashable, tuple[Value, ...]]) -> Iterator[Region]:
        outer = self._region, self._existing, self.open_regions
        self._region, self._existing, self.open_regions = regions[-1], existing, regions
        try:
            yield self._region
        finally:
            self._region, self._existing, self.open_regions = outer

    def region(self, resumed: Region | None = None, *, shares_nodes: bool = True) -> AbstractContextManager[Region]:
        """Builds into a new region, or adds to one. The caller sets its results and hands it to a node."""
        return self._inside((*self.open_regions, resumed or Region()), dict(self._existing) if shares_nodes else {})

    def outermost(self) -> AbstractContextManager[Region]:
        """Builds into the graph itself, ahead of the nodes whose regions are open."""
        return self._inside((self.graph,), self._existing if self._region is self.graph else {})

    @contextmanager
    def replacing(self, node: Node) -> Iterator[Region]:
        """What is built in the block takes the place of a node of an open region, and sees nothing that follows it."""
        depth, home = next((at, each) for at, each in enumerate(self.open_regions) if node in each.nodes)
        with self._inside((*self.open_regions[:depth], Region()), {}) as built:
            yield built
        position = home.nodes.index(node)
        home.nodes[position : position + 1] = built.nodes

    def own_checks(self) -> AbstractContextManager[None]:
        """Around checks that are not the program's. A front end that imitates exceptions must tell them apart."""
        return nullcontext()

    def finish(self, results: Sequence[Value]) -> Graph:
        """The graph, without dead nodes, and with sizes that were found equal spelled the same."""
        self.graph.results = list(results)
        self._tidy(self.graph, set())
        self._existing, self._values_by_symbol, self._read_sizes = {}, defaultdict(list), {}
        return self.graph

    def prune(self, region: Region) -> None:
        """Drops the dead nodes of a region that is complete."""
        self._tidy(region, set())

    def _tidy(self, region: Region, live: set[Any]) -> None:
        """`live` has the values, and the symbols, that later nodes use."""
        live.update(region.results, free(*(size for result in region.results for size in result.type.shape)))
        kept = []
        for node in reversed(region.nodes):
            is_read_mid_run = node.op is define_size and node.operands[0].node is not None
            is_needed = not live.isdisjoint(node.defined_symbols()) or (not is_read_mid_run and bool(node.effects))
            if not (live.intersection(node.results) or is_needed):
                continue
            if self._replaced:
                node.attributes = self.resolve_attributes(node)
            if node.op is check and node.attributes["condition"].truth():
                continue
            kept.append(node)
            live.update(node.operands, free(*sizes_in(tuple(node.attributes.values()))))
            for inner in node.regions:
                self._tidy(inner, live)
        region.nodes = kept[::-1]

    # Sizes

    def new_symbol(self, name: str, hint: int | None = None, lower: int | None = 0) -> Symbol:
        """A symbol that is called as nearly `name` as an identifier of its own can be."""
        base = re.sub(r"[^A-Za-z0-9_.]+", "_", name).strip("_.")
        base = unique = base if re.match(r"[A-Za-z]", base) else f"n{base}"
        while unique in self._symbol_names:
            unique = f"{base}_{len(self._symbol_names)}" if unique == base else unique + "_"
        self._symbol_names.add(unique)
        result = symbolic.symbol(unique, lower)
        if hint is not None:
            self.graph.hints.sizes[result] = hint
        return result

    def symbol_names(self) -> frozenset[str]:
        return frozenset(self._symbol_names)

    def define_size(self, source: Value, name: str, hint: int | None = None, lower: int | None = 0) -> Symbol:
        """A symbol for the value of an i64[] tensor. `lower` must be certain: it is not checked."""
        for region in self.open_regions:
            if (region, source) in self._read_sizes:
                return self._read_sizes[region, source]
        defined = self.new_symbol(name, hint, lower)
        self.emit_node(define_size, [source], {"symbol": defined})
        return defined

    def resolve(self, attribute: Any) -> Any:
        """Spells each symbol that was found equal to something else as that."""
        return map_sizes(attribute, lambda size: substitute(size, self._replaced))

    def resolve_attributes(self, node: Node) -> dict[str, Any]:
        return {name: self.resolve(item) for name, item in node.attributes.items()}

    def _respell(self, value: Value) -> None:
        """Gives the value's sizes their present names, and notes which symbols could change those again."""
        if not (symbols := free(*sizes_in(value.type))).isdisjoint(self._replaced):
            value.type = self.resolve(value.type)
            symbols = free(*sizes_in(value.type))
        for symbol in symbols:
            self._values_by_symbol[symbol].append(value)

    def with_hints(self, attribute: Any) -> Any:
        """Puts in the sizes of the call being traced, where there are any."""
        return map_sizes(self.resolve(attribute), lambda size: substitute(size, self.graph.hints.sizes))

    def is_known_on_entry(self, size: Size) -> bool:
        """A broadcast size is not, since it has a meaning only after the check that its parts fit together."""
        return free(size) <= self._entry_symbols and not broadcasts_in(size)

    def is_certain(self, condition: Condition) -> bool:
        """Whether it is proved, or has been checked on the way here."""
        passed = (self.graph,) if self._region is self.graph else self.open_regions  # A guard leaves those.
        return any((region, condition) in self._checked for region in passed) or bool(condition.truth())

    def require(self, condition: Condition, error: type[TensorweldError], *message: Any) -> None:
        """Raises now if the condition is false for this call, and checks it on every call if unproved.

        The message is pieces of text with sizes and shapes between them. A region may never run, so there
        only what is false for every call raises now.
        """
        condition = self.resolve(condition)
        if self.is_certain(condition):
            return
        if (self.with_hints(condition) if self._region is self.graph else condition).truth() is False:
            raise failure(error.__name__, self.with_hints(message))
        if not (condition.relation == "==" and self._learn_equality(condition.size)):
            self.emit_node(check, [], {"condition": condition, "error": error.__name__, "message": message})
            self._checked.add((self._region, condition))
            if condition.relation != ">=":
                self._checked.add((self._region, Condition(-condition.size, condition.relation)))

    def _guard(self, condition: Condition, *message: Any) -> None:
        """Requires what was only assumed. It leaves any region, so that a call that fails it is retraced."""
        inner = self._region
        if self.is_known_on_entry(condition.size):
            self._region = self.graph
        try:
            self.require(condition, ShapeError, *message)
        finally:
            self._region = inner

    def _learn_equality(self, zero: Size) -> bool:
        """Solves `zero == 0` for the youngest dimension. The parameters' shapes then state the equality."""
        symbols = free(zero)
        if self._region is not self.graph or not symbols <= self._dimensions.keys():
            return False
        for dimension in sorted(symbols, key=self._dimensions.__getitem__, reverse=True):
            slope = symbolic.stride(zero, dimension)
            if slope in (1, -1) and is_nonnegative(solution := dimension - zero * slope):
                self._replace(dimension, solution)
                return True
        return False

    def _replace(self, dimension: Symbol, solution: Size) -> None:
        """Values get the new spelling, and their nodes are still shared under it."""

        def key_of(node: Node) -> Hashable:
            return _key(node.op, node.operands, node.regions, self.resolve_attributes(node))

        values, update = dict.fromkeys(self._values_by_symbol.pop(dimension, ())), {dimension: solution}
        nodes = (value.node for value in values if value.node and value.node.attributes)
        shared = [node for node in nodes if self._existing.get(key_of(node)) is node.results]
        self._replaced = {old: substitute(new, update) for old, new in self._replaced.items()} | update
        for value in values:
            self._respell(value)
        for node in shared:
            self._existing.setdefault(key_of(node), node.results)

    def decide(self, condition: Condition, likely: bool | None = None) -> bool:
        """The answer for the call being traced, or else `likely`, with a guard that it stays so."""
        known: bool | None = self.with_hints(condition).truth()
        if (answer := likely if known is None else known) is None:
            raise TracingError(f"whether {self.resolve(condition)} depends on the data, not only on sizes")
        self._guard(condition if answer else ~condition, f"expected {condition} to be {answer}")
        return answer

    def pin(self, size: Size) -> int:
        """The size's value in the call being traced, with a guard that it stays so."""
        value = self.with_hints(size)
        if isinstance(value, Sym):
            raise TracingError(f"the size {value} depends on the data, so it is not known while tracing")
        self.decide(equal(size, value))
        return int(value)

    def tamed(self, size: Size) -> Size:
        """The size, with guards in place of its `min` and `max` once it has many.

        Each slice of a slice repeats the sizes before it, so a chain of them would grow exponentially.
        """

        def winner(atom: Atom) -> Size | None:
            if not isinstance(atom, SizeFunction) or atom.function not in ("min", "max"):
                return None
            best, *others = (symbolic.rebuild(each, winner, memo) for each in atom.arguments)
            for other in others:
                best = other if self.decide(less(best, other)) == (atom.function == "max") else best
            return best

        memo: dict[Any, Any] = {}
        is_wild = sum(isinstance(atom, SizeFunction) for atom in symbolic.atoms_in(size)) > _MOST_CALLS_IN_A_SIZE
        can_guard = is_wild and self.is_known_on_entry(size) and isinstance(self.with_hints(size), int)
        return symbolic.rebuild(size, winner, memo) if can_guard else size

    def broadcast_sizes(self, left: Size, right: Size, *message: Any) -> Size:
        """The size that two axes broadcast to. `message` is for when they do not."""
        left, right = substitute(left, self._replaced), substitute(right, self._replaced)
        if left == right or right == 1 or left == 1:
            return right if left == 1 else left
        if not self._can_guard_broadcast(left, right):
            # No second trace can follow a failed guard here, so the generated code handles a size of 1.
            self.require(broadcastable(left, right), ShapeError, *message)
            return symbolic.broadcast(left, right)
        if self._is_taken_for_one(left, right):
            left, right = right, left
        if self.stretched_size(right, left, *message) == 1:
            return substitute(left, self._replaced)
        return min((substitute(size, self._replaced) for size in (left, right)), key=_complexity)

    def stretched_size(self, size: Size, full: Size, *message: Any) -> Size:
        """What `size` is where it broadcasts to `full`. If both are known on entry: 1 or `full`, guarded."""
        size, full = substitute(size, self._replaced), substitute(full, self._replaced)
        if size in (1, full) or not self._can_guard_broadcast(size, full):
            return size
        assumed = 1 if self._is_taken_for_one(size, full) else full
        self._guard(equal(size, assumed), *message)
        return assumed

    def _can_guard_broadcast(self, left: Size, right: Size) -> bool:
        """Sizes that clash inside a region are left to its own checks, since it may never run."""
        clashes = self._region is not self.graph and self.with_hints(broadcastable(left, right)).truth() is False
        return self.is_known_on_entry(left) and self.is_known_on_entry(right) and not (clashes or self.is_general)

    def _is_taken_for_one(self, size: Size, other: Size) -> bool:
        is_one = self.with_hints(equal(size, 1)).truth()
        if is_one and self.with_hints(equal(size, other)).truth() is False:
            return True
        # The length of `x[:1]` is 1 in nearly every call, whatever the other size is in this one.
        return is_one is not False and is_nonnegative(1 - size) and not is_nonnegative(1 - other)


def current_builder() -> Builder:
    return cast(Builder, EMITTER.get())


def infer(node: Node, operand_types: Sequence[TensorType]) -> tuple[TensorType, ...]:
    """The result types that the node's op gives for these operand types."""
    regions = {"regions": node.regions} if node.regions else {}
    try:
        if not node.op.takes_sparse and any(isinstance(each, RowSparseType) for each in operand_types):
            raise DTypeError(f"{node.op} does not take a row-sparse tensor")
        inferred = node.op.infer(*operand_types, **node.attributes, **regions)
        if isinstance(inferred, TensorType):
            limits.RANK.enforce(len(inferred.shape))
    except TensorweldError as error:
        error.location = error.location or node.location
        raise
    return inferred if isinstance(inferred, tuple) else (inferred,)


def broadcasts_in(*sizes: Size) -> list[SizeFunction]:
    return [
        atom for atom in symbolic.atoms_in(*sizes) if isinstance(atom, SizeFunction) and atom.function == "broadcast"
    ]


def _key(op: Op, operands: Sequence[Value], regions: Sequence[Region], attributes: dict[str, Any]) -> Hashable:
    return op, *operands, *regions, *((name, _exactly(item)) for name, item in attributes.items())


def _exactly(attribute: Any) -> Hashable:
    """A key that tells 0.0 from -0.0, and 1 from True."""
    if isinstance(attribute, np.generic):
        return attribute.dtype.name, attribute.tobytes()
    if isinstance(attribute, np.dtype):
        return attribute.name
    return repr(attribute) if isinstance(attribute, float | bool) else attribute


def _complexity(size: Size) -> int:
    return len(list(symbolic.atoms_in(size))) + len(symbolic.terms(size))
