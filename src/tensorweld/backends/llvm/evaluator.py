"""Evaluates scalar expressions and indices at one point of a kernel, for one lane or a vector of them.

Registers that meet a vector are splatted, so an expression becomes a vector exactly when it depends on
the vectorised axis. Memory, errors and random words are left to each back end.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

from tensorweld.backends.llvm import scalar_functions
from tensorweld.backends.llvm.builder import I64, U64, Function, Reg, Variable
from tensorweld.backends.llvm.scalar_functions import register_type
from tensorweld.fusion.axes import is_innermost
from tensorweld.ir.dtypes import is_narrow, uint16
from tensorweld.ir.kernel.loops import Body, If, Loop, While, defined_in, expressions, extent, leaves
from tensorweld.ir.kernel.scalar import (
    Apply,
    Branch,
    Checked,
    Expr,
    Indirect,
    Literal,
    Load,
    Local,
    RandomWord,
    SizeValue,
    subexpressions,
)
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Sym, Symbol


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


def whole_records(loop: Loop, axis: Symbol, most_fields: int) -> dict[Load, Load]:
    """See `Lanes.records`. It leaves out buffers that the loop writes, and loads that may not happen."""
    found = list(expressions(loop))
    if not is_innermost(loop) or any(isinstance(expr, Branch) for expr in found):
        return {}
    written = defined_in(loop)
    loads = [expr for expr in found if isinstance(expr, Load) and expr.buffer not in written]
    records: dict[Load, Load] = {}
    for first in loads:
        if isinstance(step := symbolic.stride(first.offset, axis), int) and 1 < step <= most_fields:
            fields = [Load(first.buffer, first.offset + field) for field in range(step)]
            if all(field in loads for field in fields):
                records |= dict.fromkeys(fields, first)
    return records


class Evaluator:
    """`values` has the symbols and buffers, and remembers what has been computed. An axis is its first lane."""

    def __init__(self, fn: Function, values: dict[Any, Reg], lanes: Lanes | None = None) -> None:
        self.fn = fn
        self.values = values
        self.lanes = lanes
        self.locals: dict[Local, Variable] = {}
        self._lane_indices: dict[Any, Reg] = {}
        self._steady_parts: dict[Size, Size] = {}  # Of indices: the terms that were computed ahead of a loop.

    def child(self, bindings: dict[Any, Reg] | None = None, lanes: Lanes | None = None) -> Self:
        """A scope for code that may not run, or runs repeatedly. What it computes stays in it."""
        inner = copy.copy(self)
        inner.values, inner.lanes = self.values | (bindings or {}), lanes or self.lanes
        inner.locals, inner._lane_indices = dict(self.locals), {}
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
        extents = (each.extent for each in changing if isinstance(each, Symbol) and each.extent is not None)
        may_not_run = any(map(_may_be_zero, extents))
        while pending:
            item = pending.pop()
            if isinstance(item, int) or item in seen:
                continue
            seen.add(item)
            is_ready = changing.isdisjoint(item.free) and not (may_not_run and _may_read_nothing(item))
            if is_ready and isinstance(item, Expr):
                self.value(item)
            elif is_ready and isinstance(item, Sym) and not self.moves(item):
                self.first_index(item)
            elif isinstance(item, Expr):
                pending += [item.boundary] if isinstance(item, Branch) else item.children
            elif isinstance(item, SizeFunction | Indirect):
                pending += item.arguments if isinstance(item, SizeFunction) else [item.expr]
            elif not isinstance(item, Symbol):
                pending += symbolic.factors_of(item)
                self._hoist_terms(item, changing)

    def _hoist_terms(self, size: Sym, changing: frozenset[Any]) -> None:
        """LLVM leaves the products of sizes inside the loop if registers are scarce."""
        steady = [
            (atoms, factor)
            for atoms, factor in size.terms
            if atoms and all(isinstance(atom, Symbol) and atom not in changing for atom in atoms)
        ]
        if any(len(atoms) > 1 for atoms, _ in steady):
            part = symbolic.total(symbolic.product(atoms) * factor for atoms, factor in steady)
            if not self.moves(part):
                self.first_index(part)
                self._steady_parts = self._steady_parts | {size: part}

    def moves(self, item: Expr | Size) -> bool:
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
        if isinstance(size, SizeFunction):
            return size_function(size, [evaluate(argument) for argument in size.arguments])
        if isinstance(size, Symbol):  # A nest has bound it, to a vector.
            return self.values[size]
        if (part := self._steady_parts.get(size)) is not None and part in self.values:
            return evaluate(part) + evaluate(size - part)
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
            self._report(self.index(checked.site), given.lane(lane.get()), extent)
        return fn.select(is_bad, 0, index)

    def _load(self, load: Load) -> Reg:
        raise NotImplementedError

    def _report(self, site: Reg, index: Reg, extent: Reg) -> None:
        """Records that an index is out of range."""
        raise NotImplementedError

    def _random_word(self, word: RandomWord) -> Reg:
        raise NotImplementedError


def _may_be_zero(size: Size) -> bool:
    return symbolic.interval(size)[0] < 1


def _may_read_nothing(item: Expr | Sym) -> bool:
    """Whether it picks from an axis that may be empty, which has an element 0 only if the loops around it run."""
    picks = (each for load in subexpressions(item) if isinstance(load, Load) for each in subexpressions(load.offset))
    return any(isinstance(each, Checked) and _may_be_zero(each.extent) for each in picks)


def size_function(call: SizeFunction, arguments: Sequence[Reg]) -> Reg:
    """Code may be hoisted out of a loop that never runs, so even a divisor of 0 must not trap."""
    fn = arguments[0].fn
    if call.function == "broadcast":
        return reduce(lambda left, right: fn.select(left.eq(1), right, left), arguments)
    if call.function in ("min", "max"):
        return reduce(fn.min if call.function == "min" else fn.max, arguments)
    if isinstance(known := call.arguments[1], int) and 0 < known < 2**63 and known.bit_count() == 1:
        return arguments[0] >> known.bit_length() - 1 if call.function == "floordiv" else arguments[0] & known - 1
    dividend, divisor = fn.unify(*arguments)
    if all(symbolic.interval(argument)[0] >= 0 for argument in call.arguments):
        dividend, divisor = dividend.to(U64), fn.max(divisor, 1).to(U64)
        return (dividend // divisor if call.function == "floordiv" else dividend % divisor).to(I64)
    return scalar_functions.floor_division(dividend, divisor)[call.function == "mod"]


def always_evaluated(body: Body) -> Iterator[Expr | Size]:
    """The expressions that these statements evaluate whatever the data is."""
    for statement in body:
        if isinstance(statement, Loop):
            yield from (*map(extent, statement.axes), *always_evaluated(statement.body))
        elif not isinstance(statement, If | While):
            yield from (leaf for leaf in leaves(statement) if isinstance(leaf, Expr | Sym))
