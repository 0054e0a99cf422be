"""Builds the nodes of a region again somewhere else."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.checks import check, define_size, error_type
from tensorweld.ir.graph.nodes import Node, Region, Value, map_sizes
from tensorweld.ir.shapes.symbolic import Size, Symbol, substitute


class Copier:
    """A value without an entry in `copies` stands for itself. With `renames`, each symbol that is defined is new."""

    def __init__(self, builder: Builder, *, renames: bool = True) -> None:
        self.builder = builder
        self.copies: dict[Value, Value] = {}
        self._renames = renames
        self.symbols: dict[Symbol, Size] = {}

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """The region's results for these parameters."""
        self.copies.update(zip(region.params, arguments, strict=True))
        self.copy_nodes(region.nodes)
        return self.copies_of(region.results)

    def copy_nodes(self, nodes: Iterable[Node]) -> dict[Value, Value]:
        for node in nodes:
            with self.builder.at(node.location):
                self.copies.update(zip(node.results, self.copy_node(node)))
        return self.copies

    def copy_node(self, node: Node) -> Sequence[Value]:
        builder, operands = self.builder, self.copies_of(node.operands)
        if node.op is define_size and self._renames:  # The builder may have a name for this size already.
            symbol = node.attributes["symbol"]
            self.symbols[symbol] = builder.define_size(operands[0], symbol.name, lower=symbol.lower)
            return ()
        for symbol in node.new_symbols() if self._renames else ():
            self.symbols[symbol] = builder.new_symbol(symbol.name, lower=symbol.lower)
        regions = list(map(self._copy_region, node.regions))
        attributes = {name: self.respelled(each) for name, each in node.attributes.items()}
        return builder.emit_node(node.op, operands, attributes, regions)

    def copies_of(self, values: Iterable[Value]) -> list[Value]:
        return [self.copies.get(value, value) for value in values]

    def _copy_region(self, region: Region) -> Region:
        with self.builder.region() as copy:
            params = [self.builder.parameter(each.name, self.respelled(each.type)) for each in region.params]
            copy.results = self.inline(region, params)
        return copy

    def respelled(self, attribute: Any) -> Any:
        return map_sizes(attribute, lambda size: substitute(size, self.symbols))


class Unnester(Copier):
    """For nodes that leave their region while a function is traced. Outside every region, a check may be a guard."""

    def copy_node(self, node: Node) -> Sequence[Value]:
        builder = self.builder
        if node.op is not check or len(builder.open_regions) > 1:
            return super().copy_node(node)
        condition, message = builder.resolve(self.respelled((node.attributes["condition"], node.attributes["message"])))
        if builder.is_known_on_entry(condition.size) and builder.with_hints(condition).truth() is False:
            builder.decide(condition)  # The error is this call's only.
        builder.require(condition, error_type(node.attributes["error"]), *message)
        return ()
