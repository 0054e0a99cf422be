"""The state of one trace: the graph being built, and what Python has been told about run-time values."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

import numpy as np

from tensorweld.backends.reference.interpreter import Interpreter
from tensorweld.ir.builder import Builder
from tensorweld.ir.dtypes import Array, as_dtype
from tensorweld.ir.errors import Location, TracingError
from tensorweld.ir.graph import Node, Value, sizes_in
from tensorweld.ir.symbolic import Size, Sym, free
from tensorweld.ops.creation import from_array

_LIBRARY_FOLDERS = tuple(f"{Path(file).parents[up]}/" for file, up in ((__file__, 2), (np.__file__, 0)))
_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current_trace() -> Trace | None:
    return _current.get()


def user_location() -> Location | None:
    """The innermost line on the call stack that is not in tensorweld or NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARY_FOLDERS) and frame.f_globals.get("__name__") != "contextlib":
            return Location(f"{Path(file).name}:{frame.f_lineno}")
        frame = frame.f_back
    return None


class Trace:
    """With `copies_constants` off, the graph must be run before the user's arrays can change."""

    def __init__(self, *, copies_constants: bool = True) -> None:
        self.builder = Builder()
        self.float_arguments: dict[Value, float] = {}
        self.pinned_floats: set[Value] = set()
        self.pinned_at: list[Location | None] = []  # Where Python needed a value that is otherwise symbolic.
        self.notes: dict[str, None] = {}  # For `explain()`, in order.
        self._copies_constants = copies_constants
        self._constants: dict[int, tuple[Array, Value]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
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

    def constant(self, array: Array) -> Value:
        """The array's present contents. An array that is used twice, unchanged, is held once."""
        dtype = as_dtype(array.dtype)
        if not self._copies_constants:
            return from_array(self.builder, np.asarray(array, dtype))
        key = hash((array.__array_interface__["data"][0], array.shape, array.strides, dtype))
        snapshot = np.array(array, dtype, order="C")
        known = self._constants.get(key)
        if known is None or not _same_bits(known[0], snapshot):
            known = self._constants[key] = snapshot, from_array(self.builder, snapshot)
        return known[1]

    def pin(self, size: Size) -> int:
        """A size's value for Python. A call with another value traces again."""
        with self.at_user_line() as builder:
            if isinstance(builder.resolve(size), Sym):
                self.pinned_at.append(builder.location)
            return builder.pin(size)

    def concrete(self, value: Value) -> Array | None:
        """The value's contents for Python, with guards, if they follow from sizes and Python numbers alone."""
        nodes: set[Node] = set()
        floats: set[Value] = set()
        pending = [value]
        while pending:
            node = (ancestor := pending.pop()).node
            if node is None and ancestor not in self.float_arguments:
                return None
            if node is None:
                floats.add(ancestor)
            elif node not in nodes:
                nodes.add(node)
                pending += node.inputs()
        with self.at_user_line() as builder:
            used = (
                size for node in nodes for size in sizes_in((*node.attributes.values(), node.results[0].type))
            )
            symbols = free(*used)
            if not all(map(builder.is_known_on_entry, symbols)):
                return None
            sizes = {
                symbol: self.pin(symbol) for symbol in sorted(symbols, key=str)
            } | builder.graph.hints.sizes
            if floats:
                self.pinned_floats |= floats
                self.pinned_at.append(builder.location)
            interpreter = Interpreter({each: np.array(self.float_arguments[each]) for each in floats}, sizes)
            for node in builder.graph.nodes:
                if node in nodes:
                    interpreter.run_node(node)
            return interpreter.values[value]


def _same_bits(first: Array, second: Array) -> bool:
    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return is_alike and np.array_equal(first.reshape(-1).view(np.uint8), second.reshape(-1).view(np.uint8))
