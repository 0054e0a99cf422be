"""Writes out the iterations of short inner axes. Vectors then lie along the axis outside them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Assign,
    Body,
    Loop,
    Order,
    Statement,
    Store,
    accesses,
    extent,
    identity_of,
)
from tensorweld.ir.kernel.scalar import Load, Local, apply
from tensorweld.plan.counting import code_size

MOST_UNROLLED = 7  # A longer axis fills a vector.
_MOST_UNROLLED_CODE = 400


def can_unroll(loop: Loop, *, is_top: bool) -> bool:
    if loop.order.is_sequential or not is_innermost(loop) or code_size(loop) * MOST_UNROLLED > _MOST_UNROLLED_CODE:
        return False
    return len(loop.axes) == 1 and not is_top if loop.order is Order.REDUCE else len(loop.axes) > is_top


def unrolled(body: Body, *, is_top: bool) -> Body:
    result: Body = ()
    for loop in body:
        length = extent(loop.axes[-1]) if isinstance(loop, Loop) and can_unroll(loop, is_top=is_top) else None
        if not isinstance(loop, Loop):
            result += (loop,)
        elif isinstance(length, int) and 0 < length <= MOST_UNROLLED:
            steps = copies(loop, length)
            result += (Loop(loop.order, loop.axes[:-1], steps),) if len(loop.axes) > 1 else steps
        else:
            result += (_forwarding_stores(replace(loop, body=unrolled(loop.body, is_top=False))),)
    return result


def _forwarding_stores(loop: Loop) -> Loop:
    """A row whose loops are all unrolled stays in registers: each place is stored once, at the end."""
    if loop.order is not Order.PARALLEL or not is_innermost(loop):
        return loop
    held: dict[Load, Local] = {}
    assignments: list[Statement] = []
    for statement in loop.body:
        statement = substituted(statement, held)
        if isinstance(statement, Store):
            local = Local(f"held{len(assignments)}", statement.buffer.dtype)
            held[Load(statement.buffer, statement.offset)], statement = local, Assign(local, statement.value)
        assignments.append(statement)
    written = {place.buffer for place in held}
    if any(access.buffer in written for access in accesses(tuple(assignments))):
        return loop  # It reads a place that is not spelled like any that it wrote.
    return replace(loop, body=(*assignments, *(Store(at.buffer, at.offset, local) for at, local in held.items())))


def copies(loop: Loop, length: int) -> Body:
    """Every iteration of the last axis. The stores come last, in order, so that they can share vectors."""
    own = [each.local for each in loop.body if isinstance(each, Assign)]
    statements = [
        statement
        for step in range(length)
        for statement in substituted(
            loop.body,
            {loop.axes[-1]: step} | {local: Local(f"{local.name}.{step}", local.dtype) for local in own},
        )
    ]
    totals: dict[Local, Any] = {}
    for each in statements:
        if isinstance(each, Accumulate):
            totals[each.local] = apply(
                each.combiner,
                totals.get(each.local, identity_of(each.combiner, each.local.dtype)),
                each.value,
            )
    stores = sorted((each for each in statements if isinstance(each, Store)), key=lambda store: store.buffer.name)
    return (
        *(each for each in statements if isinstance(each, Assign)),
        *(Assign(*total) for total in totals.items()),
        *stores,
    )
