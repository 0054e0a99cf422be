"""Evaluates scalar expressions and indices at one point of a kernel, for one lane or a vector of them.

Registers that meet a vector are splatted, so an expression becomes a vector exactly when it depends on
the vectorised axis. Only memory needs care: each access is uniform, contiguous, strided or gathered.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from tensorweld.backends.cpu import abi
from tensorweld.backends.cpu.random import consecutive_words, scattered_words
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm import scalar_functions
from tensorweld.backends.llvm.builder import I32, I64, U64, Function, Reg, Variable, interleaved, joined
from tensorweld.backends.llvm.scalar_functions import memory_type, register_type
from tensorweld.ir import symbolic
from tensorweld.ir.dtypes import is_narrow, uint16
from tensorweld.ir.scalar import (
    Apply,
    Branch,
    Buffer,
    Checked,
    Expr,
    Indirect,
    Literal,
    Load,
    Local,
    RandomWord,
    SizeValue,
)
from tensorweld.ir.symbolic import Call, Size, Sym, Symbol

CONTEXT = "context"  # The key of the run's context among a scope's values.
MOST_SHUFFLED_STRIDE = 8  # Beyond this, whole vectors hold too few wanted elements to be worth loading.


@dataclass(frozen=True)
class Lanes:
    """`count` consecutive values of `axis`. `moving` is the axis and all else that differs between lanes."""

    axis: Symbol
    count: int
    moving: frozenset[Any]
    mask: Reg | None = None
    # Strided loads that read every field of neighbouring records between them, each with the first field's.
    records: Mapping[Load, Load] = field(default_factory=dict)

    def moves(self, item: Expr | Size) -> bool:
        return not isinstance(item, int) and not self.moving.isdisjoint(item.free)

    def stride(self, offset: Size) -> Size | None:
        """The distance between the lanes' offsets, if it is even."""
        is_direct = symbolic.free(offset) & self.moving <= {self.axis}
        return symbolic.stride(offset, self.axis) if is_direct else None


class Scope:
    """`values` has the symbols and buffers, and remembers what has been computed. An axis is its first lane."""

    def __init__(self, fn: Function, target: Target, values: dict[Any, Reg], lanes: Lanes | None = None) -> None:
        self.fn = fn
        self.target = target
        self.values = values
        self.lanes = lanes
        self.locals: dict[Local, Variable] = {}
        self._lane_indices: dict[Any, Reg] = {}

    def child(self, bindings: dict[Any, Reg] | None = None, lanes: Lanes | None = None) -> Scope:
        """A scope for code that may not run, or runs repeatedly. What it computes stays in it."""
        inner = Scope(self.fn, self.target, self.values | (bindings or {}), lanes or self.lanes)
        inner.locals = dict(self.locals)
        return inner

    def forget(self, changed: Collection[Any]) -> None:
        """Drops what was computed from these locals and buffers."""
        for cache in (self.values, self._lane_indices):
            for key in [key for key in cache if isinstance(key, Expr | Sym) and not key.free.isdisjoint(changed)]:
                del cache[key]

    def assign(self, local: Local, value: Reg) -> None:
        if self.lanes and self.lanes.moves(local):
            value = value.splat(self.lanes.count)
        if local in self.locals:
            self.locals[local].set(value)
            self.forget([local])
        else:
            self.locals[local] = Variable(value)

    def hoist(self, roots: Sequence[Expr | Size], changing: frozenset[Any]) -> None:
        """Computes, ahead of a loop, whatever does not depend on what changes in it."""
        pending, seen = list(roots), set()
        while pending:
            item = pending.pop()
            if isinstance(item, int) or item in seen:
                continue
            seen.add(item)
            if changing.isdisjoint(item.free) and isinstance(item, Expr):
                self.value(item)
            elif changing.isdisjoint(item.free) and isinstance(item, Sym) and not self._moves(item):
                self.first_index(item)
            elif isinstance(item, Expr):
                pending += [item.boundary] if isinstance(item, Branch) else item.children
            elif isinstance(item, Call | Indirect):
                pending += item.arguments if isinstance(item, Call) else [item.expr]
            elif not isinstance(item, Symbol):
                pending += symbolic.factors_of(item)

    def _moves(self, item: Expr | Size) -> bool:
        return self.lanes is not None and self.lanes.moves(item)

    # Indices

    def first_index(self, size: Size) -> Reg:
        """The value in the first lane, of a size that is uniform or has an even stride."""
        if isinstance(size, int):
            return self.fn.const(size, I64)
        if size not in self.values:
            self.values[size] = self._compute_index(size, self.first_index)
        return self.values[size]

    def index(self, size: Size) -> Reg:
        if self.lanes is None or not isinstance(size, Sym) or not self.lanes.moves(size):
            return self.first_index(size)
        if size not in self._lane_indices:
            if (stride := self.lanes.stride(size)) is None:
                self._lane_indices[size] = self._compute_index(size, self.index)
            else:
                steps = self.fn.vector(range(self.lanes.count), I64) * self.first_index(stride)
                self._lane_indices[size] = steps + self.first_index(size)
        return self._lane_indices[size]

    def _compute_index(self, size: Sym, evaluate: Callable[[Size], Reg]) -> Reg:
        if isinstance(size, Indirect):
            return self.value(size.expr)
        if isinstance(size, Call):
            return size_function(size, [evaluate(argument) for argument in size.arguments])
        assert not isinstance(size, Symbol), f"{size} is not defined here"
        terms = (
            reduce(
                Reg.__mul__,
                [*map(evaluate, atoms), *([evaluate(factor)] if factor != 1 or not atoms else [])],
            )
            for atoms, factor in size.terms
        )
        return reduce(Reg.__add__, terms)

    # Expressions

    def value(self, expr: Expr) -> Reg:
        if expr not in self.values:
            self.values[expr] = self._compute(expr)
        return self.values[expr]

    def _compute(self, expr: Expr) -> Reg:
        match expr:
            case Literal():
                number = expr.value.view(uint16) if is_narrow(expr.dtype) else expr.value
                return self.fn.const(number.item(), register_type(expr.dtype))
            case Local():
                return self.locals[expr].get()
            case SizeValue():
                return self.index(expr.size)
            case Load():
                return self._load(expr).to(register_type(expr.dtype))
            case Apply("cast", (operand,)):
                return scalar_functions.convert(self.value(operand), operand.dtype, expr.dtype)
            case Apply():
                return scalar_functions.apply(expr.function, *[self.value(each) for each in expr.arguments])
            case Branch():
                return self._branch(expr)
            case Checked():
                return self._checked(expr)
            case RandomWord():
                return self._random_word(expr)
        raise AssertionError(expr)

    def _branch(self, branch: Branch) -> Reg:
        fn, lanes = self.fn, self.lanes
        count = lanes.count if lanes and lanes.moves(branch) else 1
        type = register_type(branch.dtype).vector(count)
        is_below = self.index(branch.boundary) < 0
        if lanes is None or is_below.lanes == 1:
            below, above = (lambda side=side: self.child().value(side) for side in (branch.below, branch.above))
            return fn.choose(is_below, type, below, above)
        sides = []
        for side, is_taken in ((branch.below, is_below), (branch.above, ~is_below)):
            mask = is_taken if lanes.mask is None else is_taken & lanes.mask
            sides.append(Variable(fn.const(0, type)))
            with fn.when(mask.any()):
                sides[-1].set(self.child(lanes=replace(lanes, mask=mask)).value(side))
        return fn.select(is_below, sides[0].get(), sides[1].get())

    def _checked(self, checked: Checked) -> Reg:
        fn = self.fn
        given, extent = self.value(checked.index), self.index(checked.extent)
        index = fn.select(given < 0, given + extent, given) if checked.wraps else given
        is_bad = index.to(U64) >= extent.to(U64)
        is_reported = (
            is_bad & self.lanes.mask if self.lanes and self.lanes.mask is not None and is_bad.lanes > 1 else is_bad
        )
        with fn.when(is_reported.any(), rarely=True):
            lane = Variable(fn.const(0, I64))
            with fn.repeat(lambda: ~is_reported.lane(lane.get())):
                lane.set(lane.get() + 1)
            site = self.index(checked.site)
            abi.report(self.values[CONTEXT], abi.Status.CHECK_FAILED, site, given.lane(lane.get()), extent)
        return fn.select(is_bad, 0, index)

    def _random_word(self, word: RandomWord) -> Reg:
        key, stream = [self.value(each) for each in word.key], self.fn.const(word.stream, I32)
        lanes = self.lanes
        if lanes and lanes.stride(word.position) == 1 and key[0].lanes == key[1].lanes == 1:
            return consecutive_words(key, stream, self.first_index(word.position), lanes.count)
        return scattered_words(key, stream, self.index(word.position))

    # Memory

    def _access(self, buffer: Buffer, offset: Size) -> tuple[Reg, int | None]:
        """The first lane's address and a small stride, or every lane's address and None."""
        base, element, lanes = self.values[buffer], memory_type(buffer.dtype), self.lanes
        if lanes is None:
            return base.offset(self.first_index(offset), element), 0
        if buffer in lanes.moving:  # Scratch that each lane has its own copy of, side by side.
            first = self.index(offset) * lanes.count
            if first.lanes == 1:
                return base.offset(first, element), 1
            return base.offset(first + self.fn.vector(range(lanes.count), I64), element), None
        stride = lanes.stride(offset)
        if isinstance(stride, int) and -1 <= stride <= (MOST_SHUFFLED_STRIDE if lanes.mask is None else 1):
            return base.offset(self.first_index(offset), element), stride
        return base.offset(self.index(offset), element), None

    def _load(self, load: Load) -> Reg:
        fn, element = self.fn, memory_type(load.dtype)
        address, stride = self._access(load.buffer, load.offset)
        if self.lanes is None or stride == 0:
            return fn.load(element, address)
        count, mask = self.lanes.count, self.lanes.mask
        vector = element.vector(count)
        if stride is None or stride == 1:
            return fn.load(vector, address, mask)
        if stride == -1:
            return _reversed(
                fn.load(vector, address.offset(1 - count, element), None if mask is None else _reversed(mask))
            )
        if (first := self.lanes.records.get(load)) is not None:
            skipped = load.offset - first.offset
            assert isinstance(skipped, int)
            if (key := ("records", first)) not in self.values:
                self.values[key] = fn.load(element.vector(count * stride), address.offset(-skipped, element))
            return self.values[key].shuffle(range(skipped, count * stride, stride))
        # The last vector overlaps the one before it, so that nothing past the last element is read.
        last = (count - 1) * (stride - 1)
        starts = [*range(0, last, count), last]
        pieces = joined([fn.load(vector, address.offset(start, element)) for start in starts])
        wanted = (lane * stride for lane in range(count))
        return pieces.shuffle([at if at < last else at - last + count * (len(starts) - 1) for at in wanted])

    def store(self, buffer: Buffer, offset: Size, value: Reg) -> None:
        fn, element = self.fn, memory_type(buffer.dtype)
        address, stride = self._access(buffer, offset)
        value = value.to(element)
        if self.lanes is None or (stride == 0 and value.lanes == 1):
            fn.store(value, address)
        elif stride == 1 and self.lanes.mask is not None:
            # A masked store is slow on some processors, and most vectors of a tail are whole.
            vector, mask = value.splat(self.lanes.count), self.lanes.mask
            fn.either((~mask).any(), lambda: fn.store(vector, address, mask), lambda: fn.store(vector, address))
        else:
            addresses = address if stride in (1, None) else address.offset(self._steps(stride or 0), element)
            fn.store(value.splat(self.lanes.count), addresses, self.lanes.mask)
        self.forget([buffer])

    def store_neighbours(self, buffer: Buffer, offset: Size, values: Sequence[Reg]) -> None:
        """Stores value `k` at `offset + k`, where the offset's stride is their count and no lane is masked."""
        assert self.lanes is not None
        element = memory_type(buffer.dtype)
        address = self.values[buffer].offset(self.first_index(offset), element)
        self.fn.store(interleaved([value.to(element).splat(self.lanes.count) for value in values]), address)
        self.forget([buffer])

    def _steps(self, stride: int) -> Reg:
        assert self.lanes is not None
        return self.fn.vector([lane * stride for lane in range(self.lanes.count)], I64)


def _reversed(vector: Reg) -> Reg:
    return vector.shuffle(range(vector.lanes - 1, -1, -1))


def size_function(call: Call, arguments: Sequence[Reg]) -> Reg:
    """Code may be hoisted out of a loop that never runs, so even a divisor of 0 must not trap."""
    fn = arguments[0].fn
    if call.function == "broadcast":
        return reduce(lambda left, right: fn.select(left.eq(1), right, left), arguments)
    if call.function in ("min", "max"):
        return reduce(fn.min if call.function == "min" else fn.max, arguments)
    dividend, divisor = fn.unify(*arguments)
    if all(symbolic.interval(argument)[0] >= 0 for argument in call.arguments):
        dividend, divisor = dividend.to(U64), fn.max(divisor, 1).to(U64)
        return (dividend // divisor if call.function == "floordiv" else dividend % divisor).to(I64)
    return scalar_functions.floor_division(dividend, divisor)[call.function == "mod"]
