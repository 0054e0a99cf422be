"""Whether vectors can run a loop whose iterations are independent, one in each lane, and whether that pays."""

from __future__ import annotations

from typing import Any

from tensorweld.ir.kernel.loops import Assign, Body, If, Loop, Statement, Store, While, accesses
from tensorweld.ir.kernel.nests import Bind, BindExactly, Heed, Iterate, Rarely, Reserve, inner_bodies
from tensorweld.ir.kernel.scalar import Load, Local
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Symbol, free
from tensorweld.plan.counting import code_size

_FEWEST_ITERATIONS = 8
_SHUFFLED_STRIDES = range(-1, 9)
_WORK_PER_GATHER = 12  # Any less, and loading lane by lane costs what the arithmetic saves.


def _usual(body: Body) -> list[Statement]:
    """In order and at any depth, without what a vector leaves to scalar code."""
    found: list[Statement] = []
    for statement in body:
        found.append(statement)
        for inner in () if isinstance(statement, Rarely) else inner_bodies(statement):
            found += _usual(inner)
    return found


def moving_in(loop: Iterate) -> frozenset[Any]:
    """The locals and symbols that differ between lanes: by their values, or because only some lanes assign them."""
    moving: set[Any] = {loop.symbol, *loop.totals}

    def visit(body: Body, declared: dict[Local, int], depth: int) -> None:
        """`depth` counts the open branches and loops that only some lanes are in."""
        declared = dict(declared)
        for statement in body:
            match statement:
                case Assign(local, value) if declared.setdefault(local, depth) < depth or moving & value.free:
                    moving.add(local)
                case Bind(symbol, value) if moving & value.free:
                    moving.add(symbol)
                case BindExactly(symbol, size) if moving & free(size):
                    moving.add(symbol)
                case If() | Iterate() if not isinstance(statement, Rarely):
                    for inner in inner_bodies(statement):
                        visit(inner, declared, depth + bool(moving & deciding(statement)))

    count = 0
    while count != (count := len(moving)):
        visit(loop.body, {}, 0)
    return frozenset(moving)


def deciding(statement: If | Iterate) -> frozenset[Any]:
    """What decides which lanes go in."""
    if isinstance(statement, If):
        return statement.condition.free
    limit = statement.symbol.extent
    return (frozenset() if limit is None else free(limit)) | (
        frozenset() if statement.go is None else statement.go.free
    )


def _gathers(statements: list[Statement], axis: Symbol, moving: frozenset[Any]) -> int:
    plain = tuple(each for each in statements if not isinstance(each, If | Iterate))
    tests = tuple(each.condition for each in statements if isinstance(each, If))

    def is_dense(access: Load | Store) -> bool:
        stride = symbolic.stride(access.offset, axis) if moving & free(access.offset) <= {axis} else None
        return isinstance(stride, int) and (stride == 1 if isinstance(access, Store) else stride in _SHUFFLED_STRIDES)

    return sum(not is_dense(each) for each in accesses((*plain, *tests)))


def against_vectors(loop: Iterate, moving: frozenset[Any]) -> str | None:
    statements = _usual(loop.body)
    if isinstance(loop.symbol.extent, int) and loop.symbol.extent < _FEWEST_ITERATIONS:
        return "it is too short"
    if any(isinstance(each, Loop) or (isinstance(each, Iterate) and each.moving) for each in statements):
        return "the loops inside it are"
    if any(isinstance(each, Reserve | While | Heed) for each in statements):
        return "it has an array of its own that is indexed by data"
    if _checks_after_a_store(loop.body, False) is None:
        return "it has a check after a store"
    inner = [each for it in statements if isinstance(it, Iterate) for each in _usual(it.body)]
    hottest = inner or statements
    work = code_size(tuple(each for each in hottest if not isinstance(each, If | Iterate)))
    if _gathers(hottest, loop.symbol, moving) * _WORK_PER_GATHER > work:
        return "neighbouring iterations do not use neighbouring elements"
    return None


def _checks_after_a_store(body: Body, has_stored: bool) -> bool | None:
    """None if there is such a check, or else whether there was a store. A vector that fails a check is repeated."""
    for statement in body:
        if isinstance(statement, Rarely):
            if has_stored:
                return None
            continue
        for inner in inner_bodies(statement) * (1 + isinstance(statement, Iterate)):
            if (found := _checks_after_a_store(inner, has_stored)) is None:
                return None
            has_stored = found
        has_stored |= isinstance(statement, Store)
    return has_stored
