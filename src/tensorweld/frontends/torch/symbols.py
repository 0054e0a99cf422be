"""PyTorch's symbolic sizes and guards, spelled as ours."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, equal, less
from tensorweld.ir.shapes.symbolic import Size

_RELATIONS: dict[type, Callable[[Size, Size], Condition]] = {
    sympy.Eq: equal,
    sympy.Ne: lambda left, right: ~equal(left, right),
    sympy.Lt: less,
    sympy.Ge: at_least,
    sympy.Gt: lambda left, right: less(right, left),
    sympy.Le: lambda left, right: at_least(right, left),
}


class Symbols:
    def __init__(self, builder: Builder) -> None:
        self.known: dict[sympy.Expr, Size] = {}
        self._builder = builder

    def size(self, size: Any, hint: int | None) -> Size:
        """An expression that we cannot spell is a symbol of its own."""
        if not isinstance(size, torch.SymInt):
            return int(size)
        if (spelled := self.spelled(expression := size.node.expr)) is None:
            spelled = self.known[expression] = self._builder.new_symbol(str(expression)[:20], hint)
        return spelled

    def spelled(self, expression: sympy.Expr) -> Size | None:
        if expression.is_Integer or expression in self.known:
            return int(expression) if expression.is_Integer else self.known[expression]
        parts = [part for each in expression.args if (part := self.spelled(each)) is not None]
        if not parts or len(parts) < len(expression.args):
            return None
        if expression.is_Add or expression.is_Mul:
            return sum(parts) if expression.is_Add else symbolic.product(parts)
        if isinstance(expression, functions.Max | functions.Min):
            return reduce(symbolic.maximum if isinstance(expression, functions.Max) else symbolic.minimum, parts)
        if not isinstance(parts[-1], int) or parts[-1] <= 0:
            return None
        if isinstance(expression, functions.Mod | functions.PythonMod):
            return parts[0] % parts[-1]
        if isinstance(expression, functions.FloorDiv):
            return parts[0] // parts[-1]
        return symbolic.product([parts[0]] * parts[-1]) if expression.is_Pow else None

    def guard(self, fact: sympy.Basic, hints: dict[sympy.Symbol, int]) -> None:
        """Keeps what was true for the hints true. The sizes in a fact that we cannot spell are pinned."""
        if isinstance(fact, sympy.And | sympy.Or):
            true_parts = [each for each in fact.args if each.xreplace(hints)]
            for each in true_parts if isinstance(fact, sympy.And) else true_parts[:1]:
                self.guard(each, hints)
            return
        sides = [side for each in fact.args if (side := self.spelled(each)) is not None]
        if type(fact) in _RELATIONS and len(sides) == 2:
            self._builder.decide(_RELATIONS[type(fact)](*sides), likely=True)
        else:
            for each in fact.free_symbols:
                self._builder.pin(self.known[each])
