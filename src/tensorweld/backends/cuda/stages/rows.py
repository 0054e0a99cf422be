"""Brings statements into the form of a stage: one parallel loop over rows, with little memory inside a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tensorweld.backends.cuda.facts import is_fixed
from tensorweld.backends.cuda.operations import Stage
from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.kernel.loops import Body, Loop, Order, Store, accesses, defined_in, extent, leaves, mentioned_in
from tensorweld.ir.kernel.scalar import Buffer, Load, Local
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ir.shapes.types import offset_of, row_major_strides


def _sole_parallel_loop(body: Body) -> Loop | None:
    loop = body[0] if len(body) == 1 else None
    is_parallel = isinstance(loop, Loop) and loop.order is Order.PARALLEL
    return (
        loop if isinstance(loop, Loop) and is_parallel and all(is_fixed(extent(each)) for each in loop.axes) else None
    )


def turn_of(axes: Sequence[Symbol]) -> Size:
    """The number of an iteration over these axes, in row-major order."""
    return offset_of(axes, row_major_strides(list(map(extent, axes))))


@lru_cache(maxsize=4096)
def as_stage(body: Body, scratch: tuple[tuple[Buffer, Size], ...] = ()) -> Stage:
    rows = _sole_parallel_loop(body) or Loop(Order.PARALLEL, (), body)
    statements = _with_shared_axes(rows.body)
    for position in range(len(statements)):
        statements = _forwarded(statements, position, dict(scratch))
    rows = replace(rows, body=tuple(each for each in statements if not isinstance(each, Loop) or each.body))
    scratch = tuple(each for each in scratch if each[0] in mentioned_in(rows))
    while not scratch and (inner := _sole_parallel_loop(rows.body)):
        rows = Loop(Order.PARALLEL, rows.axes + inner.axes, inner.body)
    return Stage(rows, scratch)


def _with_shared_axes(body: Body) -> Body:
    """Sibling loops of equal extents get the same variables, so what they both compute is one expression."""
    firsts: dict[tuple[Size, ...], tuple[Symbol, ...]] = {}
    renamed: Body = ()
    for each in body:
        if isinstance(each, Loop) and is_innermost(each):
            each = substituted(each, dict(zip(each.axes, firsts.setdefault(tuple(map(extent, each.axes)), each.axes))))
        renamed += (each,)
    return renamed


def _forwarded(body: Body, position: int, scratch: dict[Buffer, Size]) -> Body:
    """Drops the stores of one loop that only hand a row to later loops, which compute it instead.

    A row that fits the team's registers is then still computed once. A longer one is cheaper to redo than to keep.
    """
    loop = body[position]
    if not isinstance(loop, Loop) or loop.order.is_sequential or not is_innermost(loop):
        return body
    for store in [each for each in loop.body if isinstance(each, Store)]:
        loop, later = body[position], body[position + 1 :]
        assert isinstance(loop, Loop)
        place, rest = Load(store.buffer, store.offset), tuple(each for each in loop.body if each != store)
        users = [each for each in later if store.buffer in mentioned_in(each)]
        is_in_step = all(isinstance(each, Loop) and each.axes == loop.axes for each in users) and all(
            access.offset == store.offset for access in accesses(later) if access.buffer is store.buffer
        )
        writers = [each for each in users if store.buffer in defined_in(each)]
        is_dead = writers == users[-1:] != [] or (store.buffer in scratch and not writers)
        changing: set[Local | Buffer] = {each for each in defined_in(loop.body) if isinstance(each, Local)}
        changing |= {leaf.buffer for leaf in leaves((rest, later)) if isinstance(leaf, Store)} - {store.buffer}
        is_alone = all(each.buffer is not store.buffer for each in rest if isinstance(each, Store))
        reads_itself = any(each.buffer is store.buffer for each in accesses(loop.body[loop.body.index(store) + 1 :]))
        if is_in_step and is_dead and is_alone and not reads_itself and changing.isdisjoint(store.value.free):
            body = (*body[:position], replace(loop, body=rest), *substituted(later, {place: store.value}))
    return body
