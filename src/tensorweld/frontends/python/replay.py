"""Builds the nodes of one trace again in another."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.builder import Builder
from tensorweld.ir.checks import define_size
from tensorweld.ir.graph import Node, Value, map_sizes
from tensorweld.ir.symbolic import Size, Symbol, substitute


def replay(nodes: Sequence[Node], builder: Builder) -> dict[Value, Value]:
    """The copy of each value. The nodes must depend on no parameter, and have no regions."""
    copies: dict[Value, Value] = {}
    renamed: dict[Symbol, Size] = {}

    def respelled(size: Size) -> Size:
        return substitute(size, renamed)

    for node in nodes:
        assert not node.regions
        operands = [copies[operand] for operand in node.operands]
        with builder.at(node.location):
            if node.op is define_size:
                symbol = node.attributes["symbol"]
                renamed[symbol] = builder.define_size(operands[0], symbol.name, lower=symbol.lower)
            else:
                attributes = {name: map_sizes(each, respelled) for name, each in node.attributes.items()}
                copies.update(zip(node.results, builder.emit_node(node.op, operands, attributes)))
    return copies
