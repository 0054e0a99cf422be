"""Finds the keys that a mask hides from a whole strip of queries, so that attention can skip them."""

from __future__ import annotations

import math

from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.products.packing import Span
from tensorweld.backends.llvm.builder import BOOL, Reg, Variable
from tensorweld.backends.llvm.evaluator import Lanes
from tensorweld.ir.kernel.loops import Attention, expressions
from tensorweld.ir.kernel.scalar import Apply, Branch, Checked, Expr, Literal


def _is_masked(score: Expr) -> bool:
    return isinstance(score, Literal) and score.value == -math.inf


def visibility(attention: Attention) -> Expr | None:
    """What is false where a score is minus infinity, whatever the product of its query and key."""
    score, found = attention.score, None
    while isinstance(score, Apply) and score.function == "select" and any(map(_is_masked, score.arguments[1:])):
        condition, first, second = score.arguments
        is_visible, score = (condition, first) if _is_masked(second) else (~condition, second)
        is_plain = not any(isinstance(each, Checked | Branch) for each in expressions(condition))
        if is_plain and not (attention.product and attention.product.local in condition.free):
            found = is_visible if found is None else found & is_visible
    can_fail = any(isinstance(each, Checked) for each in expressions(attention.score))
    return None if found is None or can_fail or attention.key not in found.free else found


def visible_keys(scope: Scope, is_visible: Expr, queries: Span, keys: Span, unit: int) -> Span:
    """Without the hidden keys at both ends. The start moves by whole units."""
    fn, lanes = scope.fn, Lanes(keys.axis, unit, frozenset([keys.axis]))

    def is_hidden(first: Reg) -> Reg:
        seen, query = Variable(fn.const(False, BOOL)), Variable(queries.stop)
        with fn.repeat(lambda: (query.get() > queries.start) & ~seen.get()):
            query.set(query.get() - 1)
            seen.set(scope.child({queries.axis: query.get(), keys.axis: first}, lanes).value(is_visible).any())
        return ~seen.get()

    def is_next_hidden(first: Reg) -> Reg:
        return fn.choose(
            stop.get() - start.get() >= unit, BOOL, lambda: is_hidden(first), lambda: fn.const(False, BOOL)
        )

    start, stop = Variable(keys.start), Variable(keys.stop)
    with fn.repeat(lambda: is_next_hidden(stop.get() - unit)):
        stop.set(stop.get() - unit)
    with fn.repeat(lambda: is_next_hidden(start.get())):
        start.set(start.get() + unit)
    return Span(keys.axis, start.get(), stop.get())
