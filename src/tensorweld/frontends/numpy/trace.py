"""The state of one trace: the graph being built, and what Python has been told about run-time values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweld.backends.reference.interpreter import Interpreter
from tensorweld.ir.dtypes import Array, as_dtype
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Node, Region, Value, sizes_in
from tensorweld.ir.graph.op import Effect
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, equal
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Sym, Symbol, free, substitute
from tensorweld.ops import logic
from tensorweld.ops.creation import from_array, from_size
from tensorweld.ops.logic import bitwise_not
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import AllocationError, Location, TensorweldError, TracingError

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


# The trace that is being built, or None. Each call of a compiled function asks, so it is not wrapped.
current_trace = _current.get


@dataclass(frozen=True)
class Guard:
    """What Python was told at a line: a condition on sizes, or the value of the float parameters."""

    subject: Condition | frozenset[Any]
    location: Location | None


class Undecided(TracingError):
    """Python needs to know a bool of the run. Whoever can, goes on along both ways."""

    def __init__(self, flag: Value, message: str) -> None:
        super().__init__(message, user_location())
        self.flag = flag


class Reconsider(BaseException):
    """The trace took a short cut that has turned out not to work. It starts again, knowing the lesson."""

    def __init__(self, lesson: Hashable, refusal: TensorweldError | None = None) -> None:
        self.lesson, self.refusal = lesson, refusal


class Trace:
    """With `copies_constants` off, the graph must be run before the user's arrays can change."""

    can_start_again = False

    def __init__(self, builder: Builder | None = None, *, copies_constants: bool = True) -> None:
        self.builder = builder or Builder()
        self.lessons: frozenset[Hashable] = frozenset()
        self.known: dict[Value, bool] = {}  # The flags of the branches that are open.
        self.conditions: dict[Value, Condition] = {}  # The flags that compare sizes.
        self.counters: dict[Symbol, Symbol] = {}  # Those of the open loops, each with a twin that knows its range.
        self.captured_arrays: dict[Value, Callable[[], Array]] = {}  # Each gives its contents, and guards them.
        self.last_refusal: TensorweldError | None = None
        self.float_arguments: dict[Value, float] = {}
        self.pinned_floats: set[Value] = set()
        self.pinned_at: list[Guard] = []  # Where Python needed a value that is otherwise symbolic.
        self.notes: dict[str, None] = {}  # For `explain()`, in order.
        self.differentiated: list[Value] = []  # The inputs of the derivatives that are being traced.
        self.derivative_order = 0  # How many of those derivatives are nested here.
        self.sweeps = 0  # How many backward passes may go over what is traced here.
        self.promotes_results = False  # Whether the next function of the user's is called by `transformed`.
        self._knowable: dict[Symbol, bool] = {}
        self.copies_constants = copies_constants
        self._constants: dict[tuple[Region, int], tuple[Array, Value]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self.builder.active():
                yield
        finally:
            _current.reset(token)

    @staticmethod
    def outside(action: Callable[[], Any]) -> Any:
        """Does it in plain Python, as if nothing were being traced."""
        token = _current.set(None)
        try:
            return action()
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
        """Around the call of a function that is being differentiated."""
        outer = self.differentiated
        self.differentiated = outer + inputs
        self.derivative_order += 1
        try:
            with self.sweeping(1):
                yield
        finally:
            self.differentiated = outer
            self.derivative_order -= 1

    @contextmanager
    def sweeping(self, more: int) -> Iterator[None]:
        self.sweeps += more
        try:
            yield
        finally:
            self.sweeps -= more

    def transformed(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function that was given to `tw.grad` or the like. Its own lines locate its nodes."""
        outer, self.promotes_results = self.promotes_results, True
        try:
            with self.builder.at(None):
                return self.seen(function)(*args, **kwargs)
        finally:
            self.promotes_results = outer

    def constant(self, array: Array) -> Value:
        """The array's present contents. An array that is used twice, unchanged, is held once."""
        dtype = as_dtype(array.dtype)
        if not self.copies_constants:
            return from_array(np.asarray(array, dtype))
        key = hash((array.__array_interface__["data"][0], array.shape, array.strides, dtype))
        snapshot = np.array(array, dtype, order="C")
        for region in self.builder.open_regions:
            known = self._constants.get((region, key))
            if known is not None and same_bits(known[0], snapshot):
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

    # What only a trace that follows Python's statements does more of

    def before_read(self, storage: Any) -> None:
        pass

    def before_write(self, place: Any) -> None:
        if place.region is not self.region:
            raise TracingError(
                "a function that is given to tw.cond, tw.while_loop, tw.scan or tw.vmap cannot write to an array from "
                "outside it, or change a variable from there; return a new value, or use Python's own if, while and for"
            )

    def seen(self, function: Any) -> Any:
        """What to call in place of a function of the user's."""
        return function

    def after_call(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Of a NumPy function."""

    def writing_first(self) -> AbstractContextManager[None]:
        """Around a call that fills an array. NumPy does that before it raises for `np.errstate`."""
        return nullcontext()

    def reconsider(self, lesson: Hashable) -> None:
        """Starts the trace again, unless this is no news."""
        if self.can_start_again and lesson is not None and lesson not in self.lessons:
            raise Reconsider(lesson)

    # Sizes and flags

    def tightened(self, size: Size) -> Size:
        """The size, simplified by the ranges of the open loops' counters."""
        if self.counters.keys().isdisjoint(free(size)):
            return size
        return substitute(substitute(size, self.counters), {twin: each for each, twin in self.counters.items()})

    def truth_of(self, condition: Condition) -> bool | None:
        condition = self.builder.resolve(condition)
        truth: bool | None = condition.truth()
        return condition.substitute(self.counters).truth() if truth is None and self.counters else truth

    def flag_of(self, condition: Condition) -> Value | bool:
        if (truth := self.truth_of(condition)) is not None:
            return truth
        is_huge = any(
            isinstance(it := self.builder.with_hints(symbolic.product(atoms) * by), int) and abs(it) >= 2**60
            for atoms, by in symbolic.terms(condition.size)
        )
        if is_huge and self.can_know(condition.size):
            return condition.holds_at(self._pin_parts(condition.size))
        if condition.relation == "!=":
            flag = bitwise_not(self.flag_of(~condition))
        else:
            # The two sides may fit in 64 bits where their difference does not.
            is_strict = condition.relation == ">=" and dict(symbolic.terms(condition.size)).get((), 0) < 0
            size = condition.size + is_strict
            high = symbolic.total(symbolic.product(atoms) * by for atoms, by in symbolic.terms(size) if by > 0)
            op = logic.equal if condition.relation == "==" else logic.less if is_strict else logic.less_equal
            flag = op(*(self._computed(each) for each in (high - size, high)))
        self.conditions[flag] = condition
        return flag

    def _computed(self, size: Size) -> Value:
        fitted = self.fitting(size)
        if isinstance(fitted, int) and abs(fitted) >= 2**63:
            raise AllocationError.of_overflow(user_location())
        return from_size(fitted)

    def known_truth(self, flag: Value | bool) -> bool | None:
        """What the flag is on every path that leads here."""
        if not isinstance(flag, Value):
            return flag
        if flag.node and flag.op is bitwise_not:
            return None if (truth := self.known_truth(flag.node.operands[0])) is None else not truth
        if flag in self.known:
            return self.known[flag]
        ancestry = self._ancestry(flag)
        return bool(self.concrete(flag)) if ancestry and not any(ancestry[1:]) else None

    def decided(self, flag: Value | bool, message: str) -> bool:
        if (truth := self.known_truth(flag)) is None:
            assert isinstance(flag, Value)
            raise Undecided(flag, message)
        return truth

    def fitting(self, size: Size) -> Size:
        """A Python int that a kernel is to compute in 64 bits. One that is too large is pinned, or else refused."""
        calls = (atom for atom in symbolic.atoms_in(size) if isinstance(atom, SizeFunction))
        for part in filter(self._may_overflow, (size, *(each for call in calls for each in call.arguments))):
            half = part // 2  # So that the check has room for its own arithmetic.
            fits = at_least(2**62, symbolic.maximum(half + 1, -half))
            if (fits_now := self.builder.with_hints(fits).truth()) is None:
                self.builder.require(fits, AllocationError, AllocationError.of_overflow().message)
            elif fits_now:
                self.builder.decide(fits)
            else:
                return self._pin_parts(size)
        return size

    def _pin_parts(self, size: Size) -> int:
        """A guard on the size itself would overflow."""
        return symbolic.evaluate(size, {each: self.pin(each) for each in sorted(free(size), key=str)})

    def _may_overflow(self, size: Size) -> bool:
        """Lengths and counters are far from the limit, and stay so when a few of them are added."""
        if not isinstance(size, symbolic.Polynomial) or (size.interval[0] >= -(2**63) and size.interval[1] < 2**63):
            return False
        parts = [size, *(each for atom in symbolic.atoms_in(size) for each in getattr(atom, "arguments", ()))]
        terms = (term for part in parts for term in symbolic.terms(part))
        is_modest = all(len(atoms) <= 1 and abs(factor) < (16 if atoms else 2**56) for atoms, factor in terms)
        return not is_modest or not self.builder.size_sources.keys().isdisjoint(free(size))

    # Values for Python

    def decide(self, condition: Condition) -> bool:
        """An answer for Python. A call with the other answer traces again."""
        with self.at_user_line() as builder:
            is_open = builder.resolve(condition).truth() is None
            if builder.with_hints(condition).truth() is None:
                return self.decided(self.flag_of(condition), f"whether {condition} depends on the data")
            answer = builder.decide(condition)
            if is_open:
                self.pinned_at.append(Guard(condition if answer else ~condition, builder.location))
            return answer

    def pin(self, size: Size) -> int:
        """A size's value for Python. A call with another value traces again."""
        with self.at_user_line() as builder:
            value = builder.with_hints(size)
            if not isinstance(value, Sym):
                self.decide(equal(size, value))
                return int(value)
            if not self.can_know(size):
                raise self.refusal("Python needs the value of an int here, but it depends on the data")
            read = {each: int(self.concrete(builder.size_sources[each])) for each in free(value)}  # type: ignore[arg-type]
            return self.pin(substitute(builder.resolve(size), read))

    def refusal(self, message: str, location: Location | None = None) -> TracingError:
        self.last_refusal = error = TracingError(message, location or user_location())
        return error

    def can_know(self, subject: Value | Size) -> bool:
        """Whether Python can have it, under guards."""
        if isinstance(subject, Value):
            return self._ancestry(subject) is not None
        return all(map(self._can_know_symbol, free(self.builder.with_hints(subject))))

    def _can_know_symbol(self, symbol: Symbol) -> bool:
        if symbol not in self._knowable:
            source = self.builder.size_sources.get(symbol)
            self._knowable[symbol] = source is not None and self.can_know(source)
        return self._knowable[symbol]

    def _ancestry(self, value: Value) -> tuple[set[Node], set[Value], frozenset[Symbol]] | None:
        """The nodes, inputs and symbols that the value follows from, unless it depends on the data."""
        nodes: set[Node] = set()
        inputs: set[Value] = set()
        pending = [value]
        while pending:
            node = (ancestor := pending.pop()).node
            if node is None and ancestor not in self.float_arguments and ancestor not in self.captured_arrays:
                return None
            if node is None:
                inputs.add(ancestor)
            elif node.op.reference is None or node.regions or node.op.effect is Effect.ORDERED:
                return None
            elif node not in nodes:
                nodes.add(node)
                pending += node.inputs()
        used = (size for node in nodes for size in sizes_in((*node.attributes.values(), node.results[0].type)))
        symbols = free(*used)
        return (nodes, inputs, symbols) if all(map(self.can_know, symbols)) else None

    def concrete(self, value: Value) -> Array | None:
        """The contents for Python, with guards, unless they depend on the arguments' contents."""
        condition = self.conditions.get(value)
        if condition is not None and self.builder.with_hints(condition).truth() is not None:
            return np.array(self.decide(condition))
        if (ancestry := self._ancestry(value)) is None:
            return None
        nodes, inputs, symbols = ancestry
        with self.at_user_line() as builder:
            sizes = {symbol: self.pin(symbol) for symbol in sorted(symbols, key=str)}
            floats = inputs & self.float_arguments.keys()
            if fresh := frozenset(floats - self.pinned_floats):
                self.pinned_floats |= fresh
                self.pinned_at.append(Guard(fresh, builder.location))
            arguments = {each: np.array(self.float_arguments[each]) for each in floats}
            arguments |= {each: self.captured_arrays[each]() for each in inputs - floats}
            interpreter = Interpreter(arguments, builder.graph.hints.sizes | sizes)
            for node in builder.nodes:
                if node in nodes:
                    interpreter.run_node(node)
            return interpreter.values[value]


def same_bits(first: Array, second: Array) -> bool:
    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return is_alike and np.array_equal(first.ravel().view(np.uint8), second.ravel().view(np.uint8))
