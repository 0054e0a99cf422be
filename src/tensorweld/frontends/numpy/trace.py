"""The state of one trace: the graph being built, and what Python has been told about run-time values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from tensorweld.backends.reference.interpreter import Interpreter
from tensorweld.ir.dtypes import Array, as_dtype
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Node, Region, Value, sizes_in
from tensorweld.ir.shapes.conditions import Condition, equal
from tensorweld.ir.shapes.symbolic import Size, Sym, free
from tensorweld.ops.creation import from_array
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import Location, TracingError

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


# The trace that is being built, or None. Each call of a compiled function asks, so it is not wrapped.
current_trace = _current.get


@dataclass(frozen=True)
class Guard:
    """What Python was told at a line: a condition on sizes, or the value of the float parameters."""

    subject: Condition | frozenset[Value]
    location: Location | None


class Trace:
    """With `copies_constants` off, the graph must be run before the user's arrays can change."""

    def __init__(self, *, copies_constants: bool = True, is_general: bool = False) -> None:
        self.builder = Builder(is_general=is_general)
        self.float_arguments: dict[Value, float] = {}
        self.pinned_floats: set[Value] = set()
        self.pinned_at: list[Guard] = []  # Where Python needed a value that is otherwise symbolic.
        self.notes: dict[str, None] = {}  # For `explain()`, in order.
        self.differentiated: list[Value] = []  # The inputs of the derivatives that are being traced.
        self.derivative_order = 0  # How many of those derivatives are nested here.
        self._copies_constants = copies_constants
        self._constants: dict[tuple[Region, int], tuple[Array, Value]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self.builder.active():
                yield
        finally:
            _current.reset(token)

    @contextmanager
    def at_user_line(self) -> Iterator[Builder]:
        """Everything that a user's expression builds happens inside this."""
        if _current.get() is not self:
            raise TracingError("a traced value was used outside the call that made it", user_location())
        with self.builder.at(self.builder.location or user_location()):
            yield self.builder

    @contextmanager
    def differentiating(self, inputs: list[Value]) -> Iterator[None]:
        """Around the call of a function that is being differentiated, whose own lines locate its nodes."""
        outer = self.differentiated
        self.differentiated = outer + inputs
        self.derivative_order += 1
        try:
            with self.builder.at(None):
                yield
        finally:
            self.differentiated = outer
            self.derivative_order -= 1

    def constant(self, array: Array) -> Value:
        """The array's present contents. An array that is used twice, unchanged, is held once."""
        dtype = as_dtype(array.dtype)
        if not self._copies_constants:
            return from_array(np.asarray(array, dtype))
        key = hash((array.__array_interface__["data"][0], array.shape, array.strides, dtype))
        snapshot = np.array(array, dtype, order="C")
        for region in self.builder.open_regions:
            known = self._constants.get((region, key))
            if known is not None and _same_bits(known[0], snapshot):
                return known[1]
        known = self._constants[self.region, key] = snapshot, from_array(snapshot)
        return known[1]

    @property
    def region(self) -> Region:
        """The one being built: a branch, the body of a loop, or else the graph."""
        return self.builder.open_regions[-1]

    def require_open(self, region: Region) -> None:
        if region not in self.builder.open_regions:
            raise TracingError(
                "a traced value was used outside the function, given to tw.cond, tw.while_loop or tw.scan, that "
                "made it; return it from that function",
                user_location(),
            )

    def decide(self, condition: Condition) -> bool:
        """An answer for Python. A call with the other answer traces again."""
        with self.at_user_line() as builder:
            is_open = builder.resolve(condition).truth() is None
            answer = builder.decide(condition)
            if is_open:
                self.pinned_at.append(Guard(condition if answer else ~condition, builder.location))
            return answer

    def pin(self, size: Size) -> int:
        """A size's value for Python. A call with another value traces again."""
        with self.at_user_line() as builder:
            value = builder.with_hints(size)
            if isinstance(value, Sym):
                raise TracingError(
                    f"Python needs the size {value}, but it depends on the data; keep it symbolic, with "
                    "x.shape[0] for len(x) and tw.zeros or tw.arange for np.zeros or range"
                )
            self.decide(equal(size, value))
            return int(value)

    def concrete(self, value: Value) -> Array | None:
        """The contents for Python, with guards, if they follow from sizes, numbers and constants alone."""
        nodes: set[Node] = set()
        floats: set[Value] = set()
        pending = [value]
        while pending:
            node = (ancestor := pending.pop()).node
            if node is None and ancestor not in self.float_arguments:
                return None
            if node is None:
                floats.add(ancestor)
            elif node.op.reference is None or node.regions:
                return None
            elif node not in nodes:
                nodes.add(node)
                pending += node.inputs()
        with self.at_user_line() as builder:
            used = (size for node in nodes for size in sizes_in((*node.attributes.values(), node.results[0].type)))
            symbols = free(*used)
            if not all(map(builder.is_known_on_entry, symbols)):
                return None
            for symbol in sorted(symbols, key=str):
                self.pin(symbol)
            if fresh := frozenset(floats - self.pinned_floats):
                self.pinned_floats |= fresh
                self.pinned_at.append(Guard(fresh, builder.location))
            arguments = {each: np.array(self.float_arguments[each]) for each in floats}
            interpreter = Interpreter(arguments, builder.graph.hints.sizes)
            for node in builder.nodes:
                if node in nodes:
                    interpreter.run_node(node)
            return interpreter.values[value]


def _same_bits(first: Array, second: Array) -> bool:
    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return is_alike and np.array_equal(first.reshape(-1).view(np.uint8), second.reshape(-1).view(np.uint8))
