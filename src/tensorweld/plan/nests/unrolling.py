"""Spells out the loops over tiny arrays, so that their elements can live in registers."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Assign,
    Body,
    Contraction,
    If,
    Loop,
    Statement,
    While,
    extent,
    identity_of,
)
from tensorweld.ir.kernel.scalar import apply, literal

MOST_ELEMENTS = 36
_MOST_COPIES = 216


def _copy_count(statement: Statement) -> float:
    """Infinite if it is to stay a loop."""
    if not isinstance(statement, Loop):
        return 1
    own = math.prod(max(each, 0) if isinstance(each, int) else math.inf for each in map(extent, statement.axes))
    return own * max(map(_copy_count, statement.body), default=1) if own <= MOST_ELEMENTS else math.inf


def unrolled(body: Body) -> Body:
    """A product becomes a sum, whatever its size."""
    result: list[Statement] = []
    for statement in body:
        statement = statement.as_reduction() if isinstance(statement, Contraction) else statement
        if isinstance(statement, Loop) and _copy_count(statement) <= _MOST_COPIES:
            result += _copies(statement)
        elif isinstance(statement, If):
            result.append(replace(statement, body=unrolled(statement.body), otherwise=unrolled(statement.otherwise)))
        else:
            result.append(
                replace(statement, body=unrolled(statement.body)) if isinstance(statement, Loop | While) else statement
            )
    return tuple(result)


def _copies(loop: Loop) -> list[Statement]:
    totals = (each for each in loop.body if isinstance(each, Accumulate))
    copies: list[Statement] = [
        Assign(each.local, literal(identity_of(each.combiner, each.local.dtype), each.local.dtype)) for each in totals
    ]
    for index in itertools.product(*(range(extent(axis)) for axis in loop.axes)):  # type: ignore[arg-type]
        for each in unrolled(substituted(loop.body, dict(zip(loop.axes, index)))):
            is_total = isinstance(each, Accumulate)
            copies.append(Assign(each.local, apply(each.combiner, each.local, each.value)) if is_total else each)  # type: ignore[attr-defined]
    return copies
