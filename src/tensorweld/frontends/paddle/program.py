"""What both formats are read into: statements over variables that may be assigned many times.

The legacy format reassigns variables outright, and PIR does through its in-place ops, which reach even out of
regions. So both become plain structured code here, and one walk (`scope.py`) turns that into SSA values:

    %8 = while(%5, %6) { ^(%1): ...; yield(%3, %4) }      flag, a = v5, v6
                                                          while flag: ...; flag, a = v3, v4
                                                          v8 = a
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tensorweld.ir import limits
from tensorweld.ir.dtypes import DType
from tensorweld.support.errors import Location


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    is_never_scalar: bool = False  # Before Paddle 2.5, ops gave a vector of one element in place of a scalar.


@dataclass(frozen=True)
class Declaration:
    """An input, an output or a weight, as the file describes it."""

    variable: Variable
    dtype: DType
    shape: tuple[int | None, ...]
    is_sparse: bool = False


@dataclass(frozen=True)
class Operation:
    """A call to the translation of the PIR op `name`.

    An argument is a variable, a list of variables, or an attribute, whose sequences are tuples.
    A result that is a list of variables takes a list of tensors apart.
    """

    location: Location
    name: str
    arguments: dict[str, Any]
    results: Sequence[Variable | list[Variable]]

    def reads(self) -> list[Variable]:
        return _variables_in(self.arguments.values())


@dataclass(frozen=True)
class Copy:
    """Assigns all its targets at once."""

    location: Location
    targets: Sequence[Variable]
    sources: Sequence[Variable]


@dataclass(frozen=True)
class If:
    """`results` are the variables that it assigns and that are read later. `pruned` finds them."""

    location: Location
    condition: Variable
    if_true: list[Statement]
    if_false: list[Statement]
    results: Sequence[Variable] = ()


@dataclass(frozen=True)
class While:
    """`carried` are the variables that the body assigns and that are read later, by it or after it."""

    location: Location
    condition: Variable
    body: list[Statement]
    carried: Sequence[Variable] = ()


Statement: TypeAlias = Operation | Copy | If | While


@dataclass
class Program:
    """Inputs and outputs are by their names, in order."""

    statements: list[Statement] = field(default_factory=list)
    inputs: dict[str, Declaration] = field(default_factory=dict)
    outputs: list[tuple[str, Declaration]] = field(default_factory=list)
    weights: list[Declaration] = field(default_factory=list)
    unsupported: dict[str, list[str]] = field(default_factory=dict)  # Where each missing op is used.


def declared_shape(sizes: Sequence[int]) -> tuple[int | None, ...]:
    limits.RANK.enforce(len(sizes))
    limits.ELEMENTS.enforce(math.prod(size for size in sizes if size > 0))
    return tuple(None if size < 0 else int(size) for size in sizes)


def _variables_in(entries: Iterable[Any]) -> list[Variable]:
    flat = (item for entry in entries for item in (entry if isinstance(entry, list) else [entry]))
    return [item for item in flat if isinstance(item, Variable)]


def assigned(statements: Iterable[Statement]) -> Iterator[Variable]:
    for statement in statements:
        match statement:
            case Operation():
                yield from _variables_in(statement.results)
            case Copy():
                yield from statement.targets
            case If():
                yield from assigned([*statement.if_true, *statement.if_false])
            case While():
                yield from assigned(statement.body)


def pruned(statements: Sequence[Statement], live: set[Variable]) -> list[Statement]:
    """Those that matter to the `live` variables. The set becomes that of the variables that they need."""
    kept = [each for statement in reversed(statements) if (each := _pruned(statement, live)) is not None]
    return kept[::-1]


def _pruned(statement: Statement, live: set[Variable]) -> Statement | None:
    match statement:
        case Operation():
            if statement.results and live.isdisjoint(assigned([statement])):
                return None
            live.difference_update(assigned([statement]))
            live.update(statement.reads())
            return statement
        case Copy():
            pairs = {target: source for target, source in zip(statement.targets, statement.sources) if target in live}
            live.difference_update(pairs)
            live.update(pairs.values())
            return replace(statement, targets=list(pairs), sources=list(pairs.values())) if pairs else None
        case If():
            results, otherwise = _assigned_among(statement, live), set(live)
            if_true, if_false = pruned(statement.if_true, live), pruned(statement.if_false, otherwise)
            if not if_true and not if_false:
                return None
            live.update(otherwise, [statement.condition])
            return replace(statement, if_true=if_true, if_false=if_false, results=results)
        case While():
            live.add(statement.condition)
            while True:
                needed = set(live)
                body = pruned(statement.body, needed)
                if needed <= live:
                    return replace(statement, body=body, carried=_assigned_among(statement, live))
                live.update(needed)


def _assigned_among(statement: Statement, variables: set[Variable]) -> list[Variable]:
    return [each for each in dict.fromkeys(assigned([statement])) if each in variables]
