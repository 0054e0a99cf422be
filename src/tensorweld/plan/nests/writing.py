"""Collects a nest's statements, and knows what those so far have established about sizes and indices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tensorweld.fusion.axes import substituted
from tensorweld.ir.dtypes import bool_, int64, uint64
from tensorweld.ir.kernel.loops import (
    Address,
    Assign,
    CallLibrary,
    Statement,
    Store,
    expressions,
    leaves,
)
from tensorweld.ir.kernel.nests import Bind, BindExactly, Fail, Heed, Rarely
from tensorweld.ir.kernel.scalar import Branch, Checked, Expr, Load, SizeValue, apply, cast, literal
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, less
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.plan.nests.spelling import Spelling, Wrapped


@dataclass
class Scope:
    """What the statements so far have established, for those that they dominate."""

    sizes: dict[Symbol, Size] = field(default_factory=dict)
    wrapped: tuple[Wrapped, ...] = ()
    bound: dict[Load, Symbol] = field(default_factory=dict)  # The scalars whose values are symbols.
    exact: dict[Size, Symbol] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)


class NestWriter:
    def __init__(self, ranges: Ranges, sizes: Mapping[Symbol, Size]) -> None:
        self.names, self.scope, self._ranges = Names("n"), Scope(dict(sizes)), ranges

    def emit(self, *statements: Statement) -> None:
        self.scope.statements += statements

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer = self.scope
        self.scope = Scope(dict(outer.sizes), outer.wrapped, {}, dict(outer.exact))
        yield self.scope.statements
        self.scope, outer.bound = outer, {}

    def spelling(self, known: dict[Any, Any] | None = None) -> Spelling:
        return Spelling(self.scope.sizes if known is None else known, self.scope.wrapped, self._ranges, self.names)

    def size(self, size: Size) -> Size:
        return self.spelling()(size)  # type: ignore[no-any-return]

    def _new_symbol(self, lower: int | None = None) -> Symbol:
        self._ranges.unbounded.add(made := symbolic.symbol(self.names.fresh(), lower))
        return made

    def exact(self, size: Size) -> Size:
        """For arithmetic that may be on Python's ints, which never wrap."""
        if self._ranges.fits(size):
            return size
        if size not in self.scope.exact:
            self.scope.exact[size] = made = self._new_symbol(0 if symbolic.is_nonnegative(size) else None)
            self.emit(BindExactly(made, size))
        return self.scope.exact[size]

    def bound(self, value: Expr, lower: int | None = None) -> Size:
        if isinstance(value, SizeValue):
            return value.size
        if value not in self.scope.bound:
            self.emit(Bind(made := self._new_symbol(lower), value))
            if not isinstance(value, Load):
                return made
            self.scope.bound[value] = made
        return self.scope.bound[value]

    def add_checked(self, statement: Statement) -> None:
        """One of a kernel's. Where it can, its indices are checked ahead of it, so that a bad one stops it."""
        while isinstance(statement, Assign | Store):
            found = list(expressions(statement))
            checks = [each for each in found if isinstance(each, Checked)]
            if not checks or any(isinstance(each, Branch) for each in found):
                break
            inner = next(each for each in checks if not any(isinstance(it, Checked) for it in expressions(each.index)))
            statement = substituted(statement, {inner: SizeValue(self._checked(inner))})
        self.emit(statement)
        if any(isinstance(each, Checked | CallLibrary) for each in (*expressions(statement), *leaves(statement))):
            self.emit(Heed())
        written = {each.buffer for each in leaves(statement) if isinstance(each, Store | Address)}
        self.scope.bound = {place: each for place, each in self.scope.bound.items() if place.buffer not in written}

    def _checked(self, checked: Checked) -> Size:
        index, extent = self.bound(checked.index), checked.extent
        if self._ranges.is_nonnegative(index) and self._ranges.holds(less(index, extent)):
            return index
        if checked.wraps and (
            known := [each for each in self.scope.wrapped if (each.index, each.extent) == (index, extent)]
        ):
            return known[0].position
        assert isinstance(checked.site, int)
        fail, lowest = (Fail(checked.site, (index, extent)),), -extent * checked.wraps
        conditions = less(index, extent), at_least(index, lowest)
        return self.wrap(index, extent, [Rarely(fails(each), fail, ()) for each in conditions])

    def wrap(self, index: Size, extent: Size, checks: Sequence[Statement]) -> Symbol:
        """One comparison lets the usual index pass, and only the others are looked at closely."""
        given, local = SizeValue(self.exact(index)), self.names.local(int64)
        is_unusual = cast(SizeValue(symbolic.maximum(self.exact(extent), 0)), uint64) <= cast(given, uint64)
        self.emit(Assign(local, given), Rarely(is_unusual, (*checks, Assign(local, given + SizeValue(extent))), ()))
        self.emit(Bind(position := symbolic.symbol(self.names.fresh()), local))
        self.scope.wrapped += (Wrapped(index, extent, position),)
        return position


def fails(condition: Condition, exact: Callable[[Size], Size] = lambda size: size) -> Expr:
    """As a comparison of two sides, which may fit in 64 bits where their difference does not."""
    if condition.truth() is False:
        return literal(True, bool_)
    is_strict = condition.relation == ">=" and dict(symbolic.terms(condition.size)).get((), 0) < 0
    size = condition.size + is_strict
    high = symbolic.total(symbolic.product(atoms) * by for atoms, by in symbolic.terms(size) if by > 0)
    functions = {">=": "less_equal" if is_strict else "less", "==": "not_equal", "!=": "equal"}
    return apply(functions[condition.relation], SizeValue(exact(high)), SizeValue(exact(high - size)))
