"""The further statements of a *nest*: a kernel that is a whole loop of the program, with its checks and branches.

iterate i < n:                              for i in range(n):
  k = int(b0[i])                                total += x[ids[i]]
  t1 = k
  rarely if u64(m) <= u64(k):
    rarely if m <= k: fail at site 0
    ...
    t1 = k + m
  w = int(t1)
  t0 = add(t0, b1[w])
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.ir.kernel.loops import Address, Body, If, Statement
from tensorweld.ir.kernel.scalar import Buffer, Expr, Local, show
from tensorweld.ir.shapes.symbolic import Size, Symbol


@dataclass(frozen=True)
class Iterate(Statement):
    """Counts up to the symbol's extent, if it has one, for as long as `go` holds.

    It only adds to the integers in `totals`. The last two fields say that its iterations are otherwise
    independent, and how to use that: threads share the loop if it has `work`, and vectors run it if some locals and
    symbols are `moving` from one lane to the next.
    """

    symbol: Symbol
    go: Expr | None
    body: Body
    totals: tuple[Expr, ...] = ()
    work: Size | None = None
    moving: tuple[Local | Symbol, ...] = ()

    def heading(self) -> str:
        limit = "" if self.symbol.extent is None else f" < {self.symbol.extent}"
        ways = " in threads" * (self.work is not None) + " in vectors" * bool(self.moving)
        return f"iterate {self.symbol}{limit}{'' if self.go is None else f' while {show(self.go)}'}{ways}:"


@dataclass(frozen=True)
class Rarely(If):
    """A way out of the ordinary: an error, or an index that counts from the end."""


@dataclass(frozen=True)
class Bind(Statement):
    """Gives a symbol the value of an int64."""

    symbol: Symbol
    value: Expr

    def heading(self) -> str:
        return f"{self.symbol} = int({show(self.value)})"


@dataclass(frozen=True)
class BindExactly(Statement):
    """Gives a symbol the value of a size, and ends the run if that outgrows 64 bits."""

    symbol: Symbol
    size: Size

    def heading(self) -> str:
        return f"{self.symbol} = exactly({self.size})"


@dataclass(frozen=True)
class Fail(Statement):
    """Ends the run with the error of one of the plan's sites."""

    site: int
    values: tuple[Size, ...]

    def heading(self) -> str:
        return f"fail at site {self.site}"


@dataclass(frozen=True)
class Heed(Statement):
    """Ends the run if what came before has reported an error."""

    def heading(self) -> str:
        return "stop on an error"


@dataclass(frozen=True)
class Reserve(Statement):
    """Gives a buffer memory for this many elements, until the end of the statements that this one is among."""

    buffer: Buffer
    count: Size

    def heading(self) -> str:
        return f"reserve {self.buffer}[{self.count}]"


@dataclass(frozen=True)
class CallScalar(Statement):
    """Calls a C function of numbers that has an effect, such as a draw from a generator."""

    local: Local
    function: LibraryFunction
    arguments: tuple[Expr, ...]

    def heading(self) -> str:
        return f"{self.local.name} = {self.function}({', '.join(map(show, self.arguments))})"


@dataclass(frozen=True)
class AskHost(Statement):
    """A return to Python. `backends/cpu/runtime/abi.py` describes the record."""

    record: tuple[Address | Size, ...]

    def heading(self) -> str:
        return f"call host for site {self.record[0]}"


def inner_bodies(statement: Any) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, Iterate) else ()


def with_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
    return replace(statement, body=change(statement.body)) if isinstance(statement, Iterate) else statement


def walk(body: Body) -> Iterator[Statement]:
    """The statements in order, with those in branches and in the program's loops, but not those in a tensor's."""
    for statement in body:
        yield statement
        for inner in inner_bodies(statement):
            yield from walk(inner)
