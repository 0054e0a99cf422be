"""Arithmetic on sizes that stand for Python's ints, which never wrap."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

from tensorweld.backends.llvm.builder import BOOL, Reg
from tensorweld.backends.llvm.evaluator import Evaluator, size_function
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Sym, Symbol
from tensorweld.plan.nests.ranges import may_overflow_by_itself


def with_overflow(scope: Evaluator, size: Size) -> tuple[Reg, Reg]:
    """Its value, and whether any part of it outgrew 64 bits."""
    fn, overflows = scope.fn, [scope.fn.const(False, BOOL)]

    def combined(operation: Any, left: Reg, right: Reg) -> Reg:
        result, overflow = fn.with_overflow(operation, left, right)
        overflows.append(overflow)
        return result

    def computed(part: Size) -> Reg:
        if not isinstance(part, Sym) or isinstance(part, Symbol):
            overflows.append(fn.const(isinstance(part, int) and not -(2**63) <= part < 2**63, BOOL))
            return scope.index(part)
        if isinstance(part, SizeFunction):
            arguments = list(map(computed, part.arguments))
            if may_overflow_by_itself(part):
                overflows.append(arguments[0].eq(-(2**63)) & arguments[1].eq(-1))
            return size_function(part, arguments)
        factors: Iterable[Sequence[Size]] = (
            (*atoms, by) if by != 1 or not atoms else atoms for atoms, by in part.terms
        )
        return reduce(
            partial(combined, "sadd"), (reduce(partial(combined, "smul"), map(computed, each)) for each in factors)
        )

    return computed(size), reduce(operator.or_, overflows)
