"""Prints a graph as text that `parser.py` reads back.

    fn(%x: f32[n, 4], %k: i64[]) where k >= -inf {
      define_size %k, symbol=k
      %0: f32[n, 1] = reduce_sum %x, axes=(1,) @ "model.py:31"
      %1: f32[] = literal value=f32(0.5)
      %2: i64[2] = constant data=i64[2](3, 4)
      %3: f32[768, 768] = constant data=f32[768, 768] $0
      return %0
    }

`where` lists the symbols whose bounds are not just "zero or more". `$0` is a place in `large_constants`.
A parameter whose name cannot follow a `%` gets a number, and its name in quotes.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import SHORT_NAMES, Category, is_a, is_narrow
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value, sizes_in
from tensorweld.ir.shapes.symbolic import Symbol, free

_MOST_INLINE_ELEMENTS = 64
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_INDENT = "  "


def print_graph(graph: Graph, *, locations: bool = True) -> str:
    return "\n".join(text for text, _ in Printer(graph, locations=locations).lines())


def large_constants(graph: Graph) -> list[Constant]:
    """The constants that the text refers to by number, to be passed to `parse_graph` along with it."""
    found = (item for node in graph.walk() for item in node.attributes.values() if isinstance(item, Constant))
    return list(dict.fromkeys(each for each in found if math.prod(each.shape) > _MOST_INLINE_ELEMENTS))


class Printer:
    """Prints broken graphs too, since the verifier shows them."""

    def __init__(self, graph: Graph, *, locations: bool = True) -> None:
        self._graph = graph
        self._locations = locations
        self._labels: dict[Value, str] = {}
        self._taken_names: set[str] = set()
        self._numbers = count()
        self._references = {constant: number for number, constant in enumerate(large_constants(graph))}

    def lines(self) -> Iterator[tuple[str, Node | Region]]:
        """Each line, with the node that it shows, or the region that it opens or returns from."""
        bounds = ", ".join(_unusual_bounds(self._graph))
        yield f"fn({self._params(self._graph)}){f' where {bounds}' if bounds else ''} {{", self._graph
        yield from self._body(self._graph, _INDENT)
        yield "}", self._graph

    def label(self, value: Value) -> str:
        if value not in self._labels:
            name = value.name if value.node is None else None
            if name is None or name in self._taken_names or not _PLAIN_NAME.fullmatch(name):
                name = str(next(self._numbers))
            self._taken_names.add(name)
            self._labels[value] = f"%{name}"
        return self._labels[value]

    def _params(self, region: Region) -> str:
        def declare(param: Value) -> str:
            label = self.label(param)
            is_told = param.name is None or (label[1:] == param.name and not param.name.isdigit())
            return f"{label}{'' if is_told else ' ' + json.dumps(param.name)}: {param.type}"

        return ", ".join(map(declare, region.params))

    def _body(self, region: Region, indent: str) -> Iterator[tuple[str, Node | Region]]:
        for node in region.nodes:
            yield from self._node(node, indent)
        yield f"{indent}return {', '.join(map(self.label, region.results))}".rstrip(), region

    def _node(self, node: Node, indent: str) -> Iterator[tuple[str, Node | Region]]:
        arguments = [self.label(operand) for operand in node.operands]
        arguments += [f"{name}={self._attribute(item)}" for name, item in sorted(node.attributes.items())]
        results = ", ".join(f"{self.label(result)}: {result.type}" for result in node.results)
        text = f"{indent}{results}{' = ' if results else ''}{node.op} {', '.join(arguments)}".rstrip()
        if self._locations and node.location is not None:
            text += f" @ {json.dumps(node.location.text)}"
        for region in node.regions:
            yield text + (f" fn({self._params(region)}) {{" if region.params else " {"), node
            yield from self._body(region, indent + _INDENT)
            text = indent + "}"
        yield text, node

    def _attribute(self, item: Any) -> str:
        if isinstance(item, tuple):
            return f"({', '.join(map(self._attribute, item))}{',' if len(item) == 1 else ''})"
        if isinstance(item, np.generic):
            return f"{SHORT_NAMES[item.dtype]}({_element(item)})"
        if isinstance(item, np.dtype):
            return SHORT_NAMES[item]
        if isinstance(item, Constant):
            type = f"{SHORT_NAMES[item.dtype]}{list(item.shape)}"
            if item in self._references:
                return f"{type} ${self._references[item]}"
            return f"{type}({', '.join(map(_element, item.array.flat))})"
        return json.dumps(item) if isinstance(item, str) else str(item)


def _element(scalar: Any) -> str:
    """Digits that read back as the same number. Of a NaN, only the sign is kept."""
    if is_a(scalar.dtype, Category.COMPLEX):
        return f"({_element(scalar.real)}, {_element(scalar.imag)})"
    if not is_a(scalar.dtype, Category.FLOAT):
        return str(scalar)
    exact = float(scalar)
    if math.isnan(exact):
        return "-nan" if math.copysign(1, exact) < 0 else "nan"
    if is_narrow(scalar.dtype):
        return repr(exact)
    short = float(np.format_float_scientific(scalar, unique=True))
    # The parser rounds twice, first to float64, which the shortest digits do not always survive.
    return repr(short if scalar.dtype.type(short) == scalar else exact)


def _unusual_bounds(graph: Graph) -> Iterator[str]:
    nodes = list(graph.walk())
    params = [*graph.params, *(param for node in nodes for region in node.regions for param in region.params)]
    attributes = (item for node in nodes for item in node.attributes.values())
    symbols: frozenset[Symbol] = free(*sizes_in((*(param.type for param in params), *attributes)))
    for each in sorted(symbols, key=lambda each: (each.extent is not None, each.name)):
        if each.lower != 0:
            yield f"{each} >= {'-inf' if each.lower is None else each.lower}"
        if each.extent is not None:
            yield f"{each} < {each.extent}"
