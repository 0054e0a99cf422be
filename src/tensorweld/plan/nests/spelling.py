"""Says the plan's sizes and its kernels' statements in the terms of a nest, as simply as its ranges allow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorweld.ir.kernel.scalar import Local, Substitution
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Atom, Size, SizeFunction, Sym, Symbol
from tensorweld.ops.views import from_either_end
from tensorweld.plan.nests.ranges import Ranges


@dataclass(frozen=True)
class Wrapped:
    """An index that has been checked. `position` is the same element, counted from the front."""

    index: Size
    extent: Size
    position: Symbol


class Spelling(Substitution):
    """Locals and loop variables get fresh names, so that the same kernel can be in a nest twice."""

    def __init__(self, known: Mapping[Any, Any], wrapped: tuple[Wrapped, ...], ranges: Ranges, names: Names) -> None:
        self._known = dict(known)
        super().__init__(self._known)
        self._wrapped, self._ranges, self._names = wrapped, ranges, names

    def __call__(self, item: Any) -> Any:
        if isinstance(item, Local) and item not in self._known:
            self._known[item] = self._names.local(item.dtype)
        spelled = super().__call__(item)
        return self._without_wrapping(spelled) if isinstance(item, Sym) else spelled

    def _replace_atom(self, atom: Atom) -> Size | None:
        if isinstance(atom, Symbol) and atom.extent is not None and atom not in self._known:
            self._known[atom] = self._names.axis(self(atom.extent))
        if not isinstance(atom, SizeFunction):
            return super()._replace_atom(atom)
        size = symbolic.FUNCTIONS[atom.function](*map(self, atom.arguments))
        return symbolic.rebuild(size, lambda it: self._ranges.resolved(it) if isinstance(it, SizeFunction) else it, {})

    def _without_wrapping(self, size: Size) -> Size:
        for index, extent, position in ((each.index, each.extent, each.position) for each in self._wrapped):
            if (is_negative := from_either_end(index, 1) - index) in symbolic.factors_of(size):
                slope, rest = symbolic.split(size, is_negative)
                if (stride := symbolic.exact_quotient(slope, extent)) is not None:
                    size = stride * (position - index) + rest
        return size
