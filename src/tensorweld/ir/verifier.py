"""Checks the rules that every pass must keep, and names the pass that broke one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

from tensorweld.ir.graph.builder import infer
from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value, sizes_in
from tensorweld.ir.shapes.symbolic import Symbol, free
from tensorweld.ir.text.printer import Printer
from tensorweld.support.errors import InternalError

_CONTEXT_LINES = 4


def verify(graph: Graph, after: str) -> None:
    """Raises an `InternalError` that shows the IR around the first fault. `after` names the latest pass."""
    _Verifier(graph, after).check_region(graph, set(), {})


class _Verifier:
    def __init__(self, graph: Graph, after: str) -> None:
        self._graph = graph
        self._after = after
        self._defined: set[Value] = set()

    def check_region(self, region: Region, outer_values: set[Value], outer_symbols: dict[str, Symbol]) -> None:
        values, symbols = set(outer_values), dict(outer_symbols)
        for param in region.params:
            self._define(region, param, None, values)
            for size in param.type.shape:
                if isinstance(size, Symbol):
                    symbols.setdefault(size.name, size)
        self._check_symbols(region, (param.type for param in region.params), symbols)
        for node in region.nodes:
            self._check_node(node, values, symbols)
        self._check_uses(region, region.results, values)

    def _check_node(self, node: Node, values: set[Value], symbols: dict[str, Symbol]) -> None:
        self._check_uses(node, node.operands, values)
        if node.op is define_size and "symbol" not in node.attributes:
            self._fail(node, "define_size needs a new symbol, got None")
        inside = dict(symbols)
        for defined in node.new_symbols():
            if not isinstance(defined, Symbol) or defined.name in inside:
                self._fail(node, f"{node.op} needs a new symbol, got {defined}")
            inside[defined.name] = defined
        symbols |= {each.name: each for each in node.defined_symbols()}
        for region in node.regions:
            self.check_region(region, values, inside)
        types = tuple(result.type for result in node.results)
        self._check_symbols(node, (*node.attributes.values(), *types), inside)
        try:
            inferred = infer(node, [operand.type for operand in node.operands])
        except Exception as error:  # A missing attribute or operand is a TypeError of Python's own.
            self._fail(node, f"{node.op} does not take these operands and attributes: {error}")
        if inferred != types:
            expected, found = (", ".join(map(str, each)) for each in (inferred, types))
            self._fail(node, f"{node.op} gives ({expected}), but its results are ({found})")
        for result in node.results:
            self._define(node, result, node, values)

    def _define(self, place: Node | Region, value: Value, owner: Node | None, values: set[Value]) -> None:
        if value in self._defined:
            self._fail(place, "is defined twice", value)
        if value.node is not owner:
            self._fail(place, f"claims to come from {value.node}", value)
        self._defined.add(value)
        values.add(value)

    def _check_uses(self, place: Node | Region, used: Iterable[Value], values: set[Value]) -> None:
        for value in used:
            if value not in values:
                self._fail(place, "is used where it is not defined", value)

    def _check_symbols(self, place: Node | Region, items: Iterable[Any], symbols: dict[str, Symbol]) -> None:
        for used in sorted(free(*sizes_in(tuple(items))), key=str):
            if used.name not in symbols:
                reason = "it neither stands alone in a parameter's shape nor follows its define_size"
                self._fail(place, f"the size {used} is not defined: {reason}")
            if symbols[used.name] is not used:
                self._fail(place, f"two different symbols are called {used}")

    def _fail(self, place: Node | Region, fault: str, subject: Value | None = None) -> NoReturn:
        printer = Printer(self._graph)
        lines = list(printer.lines())
        if subject is not None:
            fault = f"{printer.label(subject)} {fault}"
        own = [number for number, (_, shown) in enumerate(lines) if shown is place]
        is_return = isinstance(place, Region) and subject is not None and subject not in place.params
        marked = next(number for number in own if not is_return or lines[number][0].lstrip().startswith("return"))
        excerpt = [
            f"{'>' if number == marked else ' '} {text}"
            for number, (text, _) in enumerate(lines)
            if abs(number - marked) <= _CONTEXT_LINES
        ]
        raise InternalError("\n".join([f"the IR is broken after {self._after}: {fault}", *excerpt]))
