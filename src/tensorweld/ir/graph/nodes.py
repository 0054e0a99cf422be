"""The graph IR: SSA values, nodes and regions.

The IR has neither implicit promotion nor implicit broadcasting: front ends write both out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol, TypeAlias

from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.op import Definition, Effect
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, Sym, Symbol
from tensorweld.ir.shapes.types import RowSparseType, Shape, TensorType
from tensorweld.support.errors import Location

# Sizes of a node's results that are new symbols, each as (result, axis, symbol).
Defines: TypeAlias = tuple[tuple[int, int, Symbol], ...]


class Emitter(Protocol):
    def emit(self, op: Op, operands: Sequence[Value] = (), **attributes: Any) -> Value: ...


# What a call of an op adds its node to. `Builder.active` sets it.
EMITTER: ContextVar[Emitter] = ContextVar("builder")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Op(Definition):
    """Calling it adds a node to the graph that is being built, through `build(op, *operands)` if that does more."""

    build: Callable[..., Value] | None = None

    def __post_init__(self) -> None:
        assert self.name not in REGISTRY, f"op {self.name} is defined twice"
        REGISTRY[self.name] = self

    def __call__(self, *operands: Any, **attributes: Any) -> Value:
        if self.build is not None:
            return self.build(self, *operands, **attributes)
        return EMITTER.get().emit(self, operands, **attributes)


REGISTRY: dict[str, Op] = {}


def _operator(name: str, *, swap: bool = False) -> Callable[[Value, Value | complex], Value]:
    return lambda self, other: REGISTRY[name](other, self) if swap else REGISTRY[name](self, other)


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A node's result or a region's parameter. Operators broadcast, and give numbers the value's dtype."""

    type: TensorType
    node: Node | None = None
    name: str | None = None

    def __repr__(self) -> str:
        return f"<{self.name or self.op}: {self.type}>"

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def op(self) -> Op | None:
        return self.node.op if self.node else None

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")

    def __neg__(self) -> Value:
        return REGISTRY["negative"](self)

    def __invert__(self) -> Value:
        return REGISTRY["bitwise_not"](self)

    def __abs__(self) -> Value:
        return REGISTRY["absolute"](self)

    def __bool__(self) -> bool:
        raise TypeError("a graph value is neither true nor false; compare it with None")


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One use of an op. Attributes are numbers, strings, dtypes, sizes, conditions, constants, or tuples."""

    op: Op
    operands: tuple[Value, ...]
    attributes: dict[str, Any]
    regions: tuple[Region, ...]
    location: Location | None
    results: tuple[Value, ...] = ()

    def __repr__(self) -> str:
        return f"<{self.op} at {self.location}>"

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def effects(self) -> set[Effect]:
        """Its own, and those of the nodes in its regions."""
        inner = (node.op.effect for region in self.regions for node in region.walk())
        return {self.op.effect, *inner} - {Effect.NONE}

    def inputs(self) -> Iterator[Value]:
        """The operands, and whatever the regions read, which may be defined outside them."""
        yield from self.operands
        for region in self.regions:
            for node in region.nodes:
                yield from node.inputs()
            yield from region.results

    def captured(self) -> list[Value]:
        """What the regions read from outside themselves."""
        regions = [*self.regions, *(each for region in self.regions for node in region.walk() for each in node.regions)]
        inner = {
            value for region in regions for value in (*region.params, *(r for n in region.nodes for r in n.results))
        }
        read = islice(self.inputs(), len(self.operands), None)
        return [value for value in dict.fromkeys(read) if value not in inner]

    def defined_symbols(self) -> list[Symbol]:
        """Those that have a value from this node on: a size that it reads, or sizes of its results."""
        read = [self.attributes["symbol"]] if "symbol" in self.attributes else []
        return read + [symbol for _, _, symbol in self.attributes.get("defines", ())]

    def new_symbols(self) -> list[Symbol]:
        """Those, and a loop's counter, which only its body sees."""
        return self.defined_symbols() + ([self.attributes["counter"]] if "counter" in self.attributes else [])


@dataclass(eq=False)
class Region:
    """Nodes in an order in which they can run. They may use the values of enclosing regions."""

    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


@dataclass(eq=False)
class Graph(Region):
    """A whole program.

    Its symbols are defined by the parameters' shapes, where each stands alone at least once, and by
    nodes such as `define_size`. Any other size in a parameter's shape is a promise that is checked on entry.
    """

    hints: Hints = field(default_factory=Hints)


def map_sizes(attribute: Any, change: Callable[[Sym], Size]) -> Any:
    """An attribute, shape or type with each symbolic size in it changed."""
    if isinstance(attribute, Sym):
        return change(attribute)
    if isinstance(attribute, tuple):
        return tuple([map_sizes(item, change) for item in attribute])
    if isinstance(attribute, RowSparseType):
        return RowSparseType(attribute.dtype, *map_sizes((attribute.shape, attribute.row_count), change))
    if isinstance(attribute, TensorType):
        return TensorType(attribute.dtype, map_sizes(attribute.shape, change))
    if isinstance(attribute, Condition):
        return Condition(map_sizes(attribute.size, change), attribute.relation)
    return attribute


def sizes_in(attribute: Any) -> list[Sym]:
    if type(attribute) is TensorType:  # The builder asks this of every value.
        return [size for size in attribute.shape if isinstance(size, Sym)]
    found: list[Sym] = []

    def note(size: Sym) -> Size:
        found.append(size)
        return size

    map_sizes(attribute, note)
    return found
