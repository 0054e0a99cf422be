"""Reads the text form of a graph, as `printer.py` writes it or as a person does:

    fn(%x: f32[n]) { %y = maximum %x, %x; return %y }

Result types may be left out, and are checked if they are there. Nodes end at a newline or a semicolon, and
`#` starts a comment. The graph is exactly what the text says: nothing is merged or dropped.
"""

from __future__ import annotations

import json
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import BY_SHORT_NAME, Array, DType
from tensorweld.ir.graph.builder import Builder, infer
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.contracts import Contract
from tensorweld.ir.graph.nodes import REGISTRY, Graph, Node, Region, Value
from tensorweld.ir.shapes import conditions, symbolic
from tensorweld.ir.shapes.symbolic import Size, Sym, Symbol
from tensorweld.ir.shapes.types import RowSparseType, TensorType
from tensorweld.ir.verifier import verify
from tensorweld.support.errors import FileFormatError, InternalError, Location, TensorweldError, UnsupportedError

_GRAMMAR = r"""
    start: "fn" params bounds body _END?
    params: "(" _list{param}? ")"
    param: VALUE [STRING] ":" type
    type: NAME "[" _list{sum}? "]" | NAME "(" type "," sum ")" -> sparse_type
    bounds: ("where" _list{bound})?
    bound: NAME RELATION sum

    body: "{" (node _END)* returned _END? "}"
    returned: "return" _list{VALUE}?
    node: [results "="] NAME arguments ["@" STRING] region*
    results: _list{result}
    result: VALUE [":" type]
    arguments: _list{argument}?
    ?argument: VALUE | NAME "=" item -> attribute
    region: ["fn" params] body

    ?item: sum | sum RELATION sum -> binary
    ?sum: product ((PLUS | MINUS) product)*
    ?product: factor | product (TIMES | OVER | MODULO) factor -> binary
    ?factor: atom | MINUS factor -> negative
    ?atom: NUMBER | STRING | NAME | "(" item ")"
        | "(" (item ("," item)+ ","? | item ",")? ")" -> tuple
        | NAME elements -> call
        | shaped | shaped (elements | REFERENCE) -> constant
    shaped: NAME "[" _list{sum}? "]" -> type
    elements: "(" _list{item}? ")"
    _list{x}: x ("," x)*

    VALUE: /%[\w.]+/
    NAME: /[A-Za-z_][\w.]*/
    NUMBER: /\d+(\.\d*)?(e[+-]?\d+)?/
    STRING: /"(\\.|[^"\\\n])*"/
    REFERENCE: /\$\d+/
    RELATION.2: "==" | "!=" | ">=" | "<"
    PLUS: "+"
    MINUS: "-"
    TIMES: "*"
    OVER: "//"
    MODULO: "%"
    _END.2: /[;\n]([;\s]|#[^\n]*)*/
    %ignore /[ \t\r]+|\n|#[^\n]*/
"""

_WORDS: dict[str, Any] = {"True": True, "False": False, "None": None, "inf": math.inf, "nan": math.nan}
_WORDS |= BY_SHORT_NAME
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": conditions.equal,
    "!=": lambda left, right: ~conditions.equal(left, right),
    ">=": conditions.at_least,
    "<": conditions.less,
}


def parse_graph(text: str, constants: Sequence[Constant] = ()) -> Graph:
    """`constants` are those that the text refers to as `$0`, `$1` and so on."""
    from lark import UnexpectedInput

    try:
        limits.PROGRAM_BYTES.enforce(len(text))
        limits.NODES.enforce(text.count("\n") + text.count(";"))
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        message = f"cannot parse the graph\n{error.get_context(text).rstrip()}"
        raise FileFormatError(message, Location(f"line {error.line}")) from None
    except UnsupportedError as error:
        raise FileFormatError(error.message) from None
    reader = _GraphReader(constants)
    try:
        graph = reader.read(*tree.children)
        verify(graph, "parsing")
    except InternalError as error:
        raise FileFormatError(error.message) from None
    except (TensorweldError, TypeError, ValueError, LookupError, ArithmeticError) as error:
        message = error.message if isinstance(error, TensorweldError) else str(error)
        raise FileFormatError(message, Location(f"line {reader.line}")) from error
    return graph


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")


class _GraphReader:
    def __init__(self, constants: Sequence[Constant]) -> None:
        self.line = 1
        self._constants = constants
        self._builder = Builder()
        self._values: ChainMap[str, Value] = ChainMap()
        self._symbols: dict[str, Symbol] = {}
        self._depth = 0

    def read(self, params: Any, bounds: Any, body: Any) -> Graph:
        for name, relation, limit in (bound.children for bound in bounds.children):
            old, bound = self._symbols.get(name, symbolic.symbol(str(name))), self._item(limit)
            if relation == ">=" and (isinstance(bound, int) or bound == -math.inf):
                self._symbols[name] = Symbol(old.name, None if bound == -math.inf else bound, old.extent)
            elif relation == "<":
                self._symbols[name] = Symbol(old.name, old.lower, bound)
            else:
                raise FileFormatError(f"expected `{name} >= number` or `{name} < size` as a bound")
        self._fill(self._builder.graph, params, body)
        return self._builder.graph

    def _fill(self, region: Region, params: Any, body: Any) -> None:
        limits.REGION_DEPTH.enforce(len(self._values.maps) - 1)
        self._values = self._values.new_child()
        for label, quoted, type in (param.children for param in params.children) if params else ():
            name = json.loads(quoted) if quoted else None if label[1:].isdigit() else label[1:]
            self._define(label, self._builder.parameter(name, self._item(type)))
        *nodes, returned = body.children
        for node in nodes:
            self._node(*node.children)
        region.results = [self._use(label) for label in returned.children]
        self._values = self._values.parents

    def _node(self, results: Any, name: Any, arguments: Any, location: Any, *bodies: Any) -> None:
        regions = []
        for body in bodies:
            with self._builder.region() as region:
                self._fill(region, *body.children)
            regions.append(region)
        self.line = name.line
        if name not in REGISTRY:
            raise FileFormatError(f"there is no op called {name}")
        operands = tuple(self._use(each) for each in arguments.children if isinstance(each, str))
        named = (each.children for each in arguments.children if not isinstance(each, str))
        attributes = {str(key): self._item(item) for key, item in named}
        place = Location(json.loads(location)) if location else None
        node = Node(REGISTRY[name], operands, attributes, tuple(regions), place)
        if node.op.contract:
            _require_form(node.op.contract, node)
        types = infer(node, [operand.type for operand in operands])
        node.results = tuple(Value(type, node) for type in types)
        declared = [result.children for result in results.children] if results else []
        if len(declared) != len(types):
            raise FileFormatError(f"{name} gives {len(types)} results, but the text names {len(declared)}")
        for (label, type), value in zip(declared, self._builder.insert(node)):
            if type is not None and self._item(type) != value.type:
                raise FileFormatError(f"{label} is declared as {self._item(type)}, but is {value.type}")
            self._define(label, value)

    def _define(self, label: Any, value: Value) -> None:
        if label in self._values:
            raise FileFormatError(f"{label} is defined twice")
        self._values[label] = value

    def _use(self, label: Any) -> Value:
        if label not in self._values:
            self.line = label.line
            raise FileFormatError(f"{label} is not defined")
        return self._values[label]

    def _item(self, tree: Any) -> Any:
        """The value of an attribute, a size or a type."""
        if isinstance(tree, str):
            return self._token(tree)
        self._depth += 1
        limits.EXPRESSION_DEPTH.enforce(self._depth)
        item = self._compound(tree)
        self._depth -= 1
        return item

    def _size(self, tree: Any) -> Size:
        size: Size = self._item(tree)
        if type(size) is not int and not isinstance(size, Sym):
            raise FileFormatError(f"expected a size, got {size!r:.80}")
        if any(abs(factor) > 2**64 for _, factor in symbolic.terms(size)):
            raise FileFormatError("a size does not fit in 64 bits")
        return size

    def _compound(self, tree: Any) -> Any:
        match tree.data, tree.children:
            case "sum", [first, *rest]:
                limits.SIZE_TERMS.enforce(len(rest) // 2)
                signed = (self._size(term) * (-1 if sign == "-" else 1) for sign, term in zip(rest[::2], rest[1::2]))
                return sum(signed, self._size(first))
            case "binary", [left, sign, right]:
                return _OPERATORS[sign](self._size(left), self._size(right))
            case "negative", [_, operand]:
                return -self._item(operand)
            case "type", [name, *sizes]:
                limits.RANK.enforce(len(sizes))
                return TensorType(_dtype(name), tuple(map(self._size, sizes)))
            case "sparse_type", [_, dense, row_count]:
                dense = self._item(dense)
                return RowSparseType(dense.dtype, dense.shape, self._size(row_count))
            case "call", [name, arguments] if name in symbolic.FUNCTIONS and arguments.children:
                return symbolic.FUNCTIONS[name](*map(self._size, arguments.children))
            case "call", [name, element]:
                return _array(self._item(element), _dtype(name)).reshape(())[()]
            case "constant", [declared, data]:
                return self._constant(self._item(declared), data)
        return tuple(map(self._item, tree.children))

    def _token(self, token: Any) -> Any:
        if token.type != "NAME":
            return int(token) if token.isdigit() else float(token) if token[0] != '"' else json.loads(token)
        if token in _WORDS:
            return _WORDS[token]
        return self._symbols.setdefault(str(token), symbolic.symbol(str(token)))

    def _constant(self, declared: TensorType, data: Any) -> Constant:
        if not isinstance(data, str):
            return Constant(_array(self._item(data), declared.dtype).reshape(declared.shape))
        if int(data[1:]) >= len(self._constants):
            raise FileFormatError(f"the text refers to {data}, but {len(self._constants)} constants came with it")
        constant = self._constants[int(data[1:])]
        if (found := TensorType(constant.dtype, constant.shape)) != declared:
            raise FileFormatError(f"{data} is declared as {declared}, but is {found}")
        return constant


def _dtype(name: str) -> DType:
    if name not in BY_SHORT_NAME:
        raise FileFormatError(f"expected one of the dtypes {', '.join(BY_SHORT_NAME)}, got {name}")
    return BY_SHORT_NAME[name]


def _array(elements: Sequence[Any], dtype: DType) -> Array:
    """A complex element is a pair."""
    numbers = [complex(*each) if isinstance(each, tuple) else each for each in elements]
    if not all(isinstance(each, int | float | complex) for each in numbers):
        raise FileFormatError(f"expected numbers as elements, got {elements!r:.80}")
    with np.errstate(over="ignore"):
        return np.array(numbers, dtype)


def _require_form(contract: Contract, node: Node) -> None:
    count = len(node.operands)
    if count < contract.operands or (count > contract.operands and not contract.is_variadic):
        least = "at least " * contract.is_variadic
        raise FileFormatError(f"{node.op} takes {least}{contract.operands} operands, got {count}")
    if len(node.regions) != contract.regions:
        raise FileFormatError(f"{node.op} takes {contract.regions} regions, got {len(node.regions)}")
    if not contract.attributes.keys() - contract.optional <= node.attributes.keys() <= contract.attributes.keys():
        expected, got = list(contract.attributes), list(node.attributes)
        raise FileFormatError(f"{node.op} takes the attributes {expected}, got {got}")
    for name, item in node.attributes.items():
        if not (form := contract.attributes[name]).admits(item):
            raise FileFormatError(f"expected {node.op}'s {name} to be {form.description}, got {item!r:.80}")
