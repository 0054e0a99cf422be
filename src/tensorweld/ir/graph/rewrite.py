"""The rewrite engine: patterns, rules, and the walk that applies them.

A pass rebuilds the graph node by node. Each new node is offered to the rules for its op, and what a rule
builds is offered to them too, so a pattern always sees operands that are already rewritten.

    x = Var("x")
    rule(Match(maximum, x, x), lambda x: x)
    rule(x - x, lambda x: zeros_like(x), when=lambda x: is_integer(x))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorweld.ir import limits
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import REGISTRY, Graph, Node, Op, Region, Value
from tensorweld.support.errors import InternalError

Bindings: TypeAlias = dict[str, Any]
Replacement: TypeAlias = "Value | Sequence[Value] | None"


def _operator(name: str, *, swap: bool = False) -> Callable[[Pattern, Pattern], Pattern]:
    return lambda self, other: Match(REGISTRY[name], *((other, self) if swap else (self, other)))


class Pattern:
    def match(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        """Each way in which the value fits, as the bindings extended by it."""
        raise NotImplementedError

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")

    def __or__(self, other: Pattern) -> Pattern:
        return Either(self, other)


def bind(bound: Bindings, name: str, item: Any) -> Iterator[Bindings]:
    """A name that is used twice must mean the same thing twice."""
    if name not in bound:
        yield bound | {name: item}
    elif bound[name] is item or (not isinstance(item, Value) and bound[name] == item):
        yield bound


@dataclass
class Var(Pattern):
    """Any value, or any that fits `inner`."""

    name: str
    inner: Pattern | None = None

    def match(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        for extended in bind(bound, self.name, value):
            yield from self.inner.match(value, extended) if self.inner else (extended,)


class Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices

    def match(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        for choice in self.choices:
            yield from choice.match(value, bound)


class Match(Pattern):
    """A result of `op`. Keywords bind attributes to names. Commutative ops match either way round."""

    def __init__(self, op: Op, *operands: Pattern, **attributes: str) -> None:
        self.op = op
        self.operands = operands
        self.attributes = attributes

    def match(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        node = value.node
        if node is None or node.op is not self.op or len(node.operands) != len(self.operands):
            return
        for operands in (node.operands, node.operands[::-1])[: 1 + self.op.commutative]:
            found = [bound]
            for attribute, name in self.attributes.items():
                found = [more for so_far in found for more in bind(so_far, name, node.attributes[attribute])]
            for pattern, operand in zip(self.operands, operands):
                found = [more for so_far in found for more in pattern.match(operand, so_far)]
            yield from found


@dataclass(frozen=True)
class Rule:
    """`apply` builds and returns what replaces a node of one of these ops, or returns None to pass."""

    ops: tuple[Op, ...]
    apply: Callable[[Node], Replacement]


def _root_ops(pattern: Pattern) -> tuple[Op, ...]:
    if isinstance(pattern, Either):
        return tuple(dict.fromkeys(op for choice in pattern.choices for op in _root_ops(choice)))
    if isinstance(pattern, Var) and pattern.inner:
        return _root_ops(pattern.inner)
    assert isinstance(pattern, Match), "a rule's pattern starts with an op"
    return (pattern.op,)


def rule(pattern: Pattern, replace: Callable[..., Replacement], when: Callable[..., bool] | None = None) -> Rule:
    """`replace` and `when` receive the bindings that their parameters name."""

    def call(function: Callable[..., Any], bound: Bindings) -> Any:
        code = function.__code__
        return function(*(bound.get(name) for name in code.co_varnames[: code.co_argcount]))

    def apply(node: Node) -> Replacement:
        for bound in pattern.match(node.result, {}):
            if (when is None or call(when, bound)) and (replacement := call(replace, bound)) is not None:
                return replacement  # type: ignore[no-any-return]
        return None

    return Rule(_root_ops(pattern), apply)


def by_op(rules: Iterable[Rule]) -> dict[Op, list[Rule]]:
    table: dict[Op, list[Rule]] = defaultdict(list)
    for each in rules:
        for op in each.ops:
            table[op].append(each)
    return table


class Rewriter(Builder):
    """Copies a graph through a set of rules."""

    def __init__(self, source: Graph, rules: Iterable[Rule] = ()) -> None:
        super().__init__(source.hints)
        self.source = source
        # A rule that defines a size must not take the name of one that is yet to be copied.
        self._symbol_names |= {symbol.name for node in source.walk() for symbol in node.new_symbols()}
        self.copies: dict[Value, Any] = {}
        self.rules = by_op(rules)

    @limits.within_stack()
    def run(self) -> Graph:
        with self.active():
            return self.finish(self.copy_region(self.source))

    def copy_region(self, region: Region) -> list[Value]:
        for param in region.params:
            self.copies[param] = self.parameter(param.name, param.type)
        for node in region.nodes:
            with self.at(node.location):
                self.copies.update(zip(node.results, self.copy_node(node)))
        return [self.copies[result] for result in region.results]

    def copy_node(self, node: Node) -> Sequence[Any]:
        regions = []
        for region in node.regions:
            with self.region() as copy:
                copy.results = self.copy_region(region)
            regions.append(copy)
        return self.emit_node(node.op, [self.copies[operand] for operand in node.operands], node.attributes, regions)

    def insert(self, node: Node) -> tuple[Value, ...]:
        for each in self.rules.get(node.op, ()):
            replacement = each.apply(node)
            if replacement is not None:
                values = (replacement,) if isinstance(replacement, Value) else tuple(replacement)
                if [value.type for value in values] != [result.type for result in node.results]:
                    raise InternalError(f"a rewrite of {node.op} turned {node.results} into {values}")
                return values
        return super().insert(node)


def rewrite(graph: Graph, rules: Iterable[Rule]) -> Graph:
    return Rewriter(graph, rules).run()
