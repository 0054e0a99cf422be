"""Builds the nodes of a region again somewhere else."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.checks import define_size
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
        return [self.copies.get(result, result) for result in region.results]

    def copy_nodes(self, nodes: Iterable[Node]) -> dict[Value, Value]:
        builder = self.builder
        for node in nodes:
            operands = [self.copies.get(operand, operand) for operand in node.operands]
            if node.op is define_size and self._renames:  # The builder may have a name for this size already.
                symbol = node.attributes["symbol"]
                with builder.at(node.location):
                    self.symbols[symbol] = builder.define_size(operands[0], symbol.name, lower=symbol.lower)
                continue
            for symbol in node.new_symbols() if self._renames else ():
                self.symbols[symbol] = builder.new_symbol(symbol.name, lower=symbol.lower)
            regions = list(map(self._copy_region, node.regions))
            attributes = {name: self.respelled(each) for name, each in node.attributes.items()}
            with builder.at(node.location):
                self.copies.update(zip(node.results, builder.emit_node(node.op, operands, attributes, regions)))
        return self.copies

    def _copy_region(self, region: Region) -> Region:
        with self.builder.region() as copy:
            params = [self.builder.parameter(each.name, self.respelled(each.type)) for each in region.params]
            copy.results = self.inline(region, params)
        return copy

    def respelled(self, attribute: Any) -> Any:
        return map_sizes(attribute, lambda size: substitute(size, self.symbols))
