"""Rearranges loop nests so that their indices are plain: few loops, no division, no branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tensorweld.fusion.costs import MOST_BRANCHES
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Address,
    Assign,
    Body,
    Loop,
    Order,
    Statement,
    Store,
    accesses,
    expressions,
    extent,
    leaves,
    mentioned_in,
    transform,
)
from tensorweld.ir.kernel.scalar import Branch, Indirect, Load, Substitution
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Sym, Symbol, atoms_in, exact_quotient, free

T = TypeVar("T")


def substituted(item: T, replacements: Mapping[Any, Any]) -> T:
    return transform(item, Substitution(replacements))  # type: ignore[no-any-return]


def indices_in(item: Any) -> list[Sym]:
    """The index expressions in these statements, those nested in others included."""
    direct = [leaf.offset for leaf in leaves(item) if isinstance(leaf, Store | Address)]
    nested = [child for expr in expressions(item) for child in expr.children]
    return [size for size in dict.fromkeys([*direct, *nested]) if isinstance(size, Sym)]


def is_innermost(loop: Loop) -> bool:
    return all(isinstance(statement, Assign | Store | Accumulate) for statement in loop.body)


def _own_stride(size: Size, axis: Symbol) -> Size | None:
    """The stride of the index itself. Indices nested in it have strides of their own."""
    return symbolic.stride(symbolic.rebuild(size, lambda atom: 0 if isinstance(atom, Indirect) else None, {}), axis)


def merge_axes(axes: Sequence[Symbol], item: T, names: Names) -> tuple[tuple[Symbol, ...], T]:
    """Makes one loop of neighbours that every index steps through in order."""
    sizes = indices_in(item)
    runs: list[list[Symbol]] = []
    for axis in axes:
        pairs = [(_own_stride(size, runs[-1][-1]), _own_stride(size, axis)) for size in sizes] if runs else None
        if pairs is not None and all(inner is not None and outer == inner * extent(axis) for outer, inner in pairs):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    merged = tuple(run[0] if len(run) == 1 else names.axis(symbolic.product(map(extent, run))) for run in runs)
    changes = {old: new if old is run[-1] else 0 for run, new in zip(runs, merged) if len(run) > 1 for old in run}
    return merged, substituted(item, changes) if changes else item


def inner_length(item: Any, axis: Symbol) -> Size | None:
    """The length of the axis's last digit, if indices in these expressions take it apart."""
    for atom in atoms_in(*indices_in(item)):
        if isinstance(atom, SizeFunction) and atom.function == "mod" and atom.arguments[0] is axis:
            return atom.arguments[1]
    return None


def _split_digits(loop: Loop, names: Names) -> Loop:
    """Makes two loops of one whose variable is divided, as a reshape that merges axes does."""
    for atom in atoms_in(*indices_in(loop.body)):
        if isinstance(atom, SizeFunction) and atom.function in ("floordiv", "mod") and atom.arguments[0] in loop.axes:
            axis, divisor = atom.arguments
            assert isinstance(axis, Symbol)
            if (count := exact_quotient(extent(axis), divisor)) is not None and symbolic.is_nonnegative(divisor):
                high, low, at = names.axis(count), names.axis(divisor), loop.axes.index(axis)
                body = substituted(loop.body, {axis: high * divisor + low})
                return _split_digits(Loop(loop.order, (*loop.axes[:at], high, low, *loop.axes[at + 1 :]), body), names)
    return loop


def _side(body: Body, boundary: Size, side: str) -> Body:
    while branches := [expr for expr in expressions(body) if isinstance(expr, Branch) and expr.boundary == boundary]:
        body = substituted(body, {branch: getattr(branch, side) for branch in branches})
    return body


def _cut_at_branches(loop: Loop, names: Names, pieces: int) -> Body:
    """Runs the two sides of a concatenation one after the other, instead of choosing per element."""
    boundaries = [expr.boundary for expr in expressions(loop.body) if isinstance(expr, Branch)]
    for at, axis in enumerate(loop.axes):
        for boundary in boundaries:
            is_fixed = all(isinstance(each, Symbol) and each.extent is None for each in free(boundary - axis))
            if pieces < 2 or not is_fixed:
                continue
            cut = symbolic.maximum(symbolic.minimum(axis - boundary, extent(axis)), 0)
            halves: Body = ()
            for side, start, length in (("below", 0, cut), ("above", cut, extent(axis) - cut)):
                piece = names.axis(length)
                # Pieces of length 1 end up in one body, where a local must still be assigned only once.
                own = {each.local: names.local(each.local.dtype) for each in loop.body if isinstance(each, Assign)}
                body = substituted(_side(loop.body, boundary, side), {axis: start + piece, **own})
                halves += _cut_at_branches(Loop(loop.order, (piece, *loop.axes[at + 1 :]), body), names, pieces // 2)
            return (Loop(loop.order, loop.axes[:at], halves),) if at else halves
    return (loop,)


def _contiguous_last(loop: Loop) -> Loop:
    """A reduction may visit its terms in any order, so it follows memory."""
    offsets = [access.offset for access in accesses(loop.body)]

    def merit(axis: Symbol) -> tuple[int, float]:
        contiguous = sum(symbolic.stride(offset, axis) == 1 for offset in offsets)
        return contiguous, symbolic.interval(extent(axis))[1] if contiguous else 0

    order = sorted(loop.axes, key=merit)
    return replace(loop, axes=tuple(order))


def _join(first: Statement, second: Statement) -> Loop | None:
    """One loop for two that walk the same row, unless the second needs the first's totals."""
    if not (isinstance(first, Loop) and isinstance(second, Loop) and second.order is Order.REDUCE):
        return None
    if not is_innermost(first) or list(map(extent, first.axes)) != list(map(extent, second.axes)):
        return None
    written = {Load(each.buffer, each.offset): each.value for each in first.body if isinstance(each, Store)}
    body = substituted(substituted(second.body, dict(zip(second.axes, first.axes))), written)
    unfinished = {each.local for each in first.body if isinstance(each, Accumulate)} | {load.buffer for load in written}
    return Loop(Order.REDUCE, first.axes, first.body + body) if unfinished.isdisjoint(mentioned_in(body)) else None


def join_neighbours(body: Body) -> Body:
    joined: list[Statement] = []
    for statement in body:
        both = _join(joined[-1], statement) if joined else None
        joined[len(joined) - (both is not None) :] = [both or statement]
    return tuple(joined)


def normalise(body: Body, names: Names) -> Body:
    return _merged(_straightened(body, names), names)


def _straightened(body: Body, names: Names) -> Body:
    result: Body = ()
    for statement in body:
        if not isinstance(statement, Loop):
            result += (statement,)
        elif statement.order is Order.REDUCE:
            result += (_contiguous_last(_split_digits(statement, names)),)
        elif 0 not in map(extent, statement.axes):
            loop = _split_digits(statement, names)
            if loop.order is Order.PARALLEL and is_innermost(loop):
                result += _cut_at_branches(loop, names, MOST_BRANCHES)
            else:
                result += (replace(loop, body=_straightened(loop.body, names)),)
    return result


def _merged(body: Body, names: Names) -> Body:
    """Merges axes, and dissolves the loops that run once."""
    result: Body = ()
    for statement in body:
        if isinstance(statement, Loop):
            once = {axis: 0 for axis in statement.axes if extent(axis) == 1}
            inner = _merged(substituted(statement.body, once) if once else statement.body, names)
            axes, inner = merge_axes([axis for axis in statement.axes if axis not in once], inner, names)
            result += (Loop(statement.order, axes, inner),) if axes or statement.order is Order.REDUCE else inner
        else:
            result += (statement,)
    return result
