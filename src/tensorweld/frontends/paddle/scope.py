"""Walks a program's statements, and so turns its variables into SSA values and its blocks into regions."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorweld.frontends.common.branching import either_side, require_value
from tensorweld.frontends.common.operands import as_scalar
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.paddle.handover import Handover
from tensorweld.frontends.paddle.items import PLACEHOLDER, Item, Missing, kind_of
from tensorweld.frontends.paddle.operators import OPERATORS
from tensorweld.frontends.paddle.program import Copy, If, Operation, Statement, Variable, While
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops import views
from tensorweld.ops.control import repeat
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import FileFormatError, TensorweldError, UnsupportedError

_NOT_MADE = Missing("a result that only training needs, or that is not supported")


class _KindChangedError(Exception):
    """A loop's first iteration changes the dtype or the rank of a variable."""


@dataclass(frozen=True)
class Scope:
    builder: Builder
    keys: Keys
    items: ChainMap[Variable, Item]

    def run(self, statements: Sequence[Statement]) -> Scope:
        for statement in statements:
            with self.builder.at(statement.location):
                match statement:
                    case Operation():
                        self._operation(statement)
                    case Copy():
                        copied = [self.items.get(each, PLACEHOLDER) for each in statement.sources]
                        self.items.update(zip(statement.targets, copied))
                    case If():
                        self._if(statement)
                    case While():
                        self._while(statement)
        return self

    def tensor(self, variable: Variable) -> Value:
        if not isinstance(item := self._read(variable), Value):
            raise UnsupportedError(f"expected {variable.name} to be a tensor, got {kind_of(item)}")
        return item

    def _read(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(self._read, argument))
        if not isinstance(argument, Variable):
            return argument
        if isinstance(item := self.items.get(argument, PLACEHOLDER), Missing):
            error = FileFormatError if item is PLACEHOLDER else UnsupportedError
            raise error(f"cannot read {argument.name}, which is {item.description}")
        return item

    def _operation(self, operation: Operation) -> None:
        arguments = {name: self._read(each) for name, each in operation.arguments.items()}
        try:
            results = OPERATORS[operation.name](self.keys, arguments)
        except TensorweldError:
            raise
        except (ArithmeticError, LookupError, ValueError, MemoryError) as error:
            # Paddle checks ranks and attributes before it exports, so translations name only the likely faults.
            raise FileFormatError(f"the op cannot take these operands and attributes: {error!r}") from error
        for position, target in enumerate(operation.results):
            item = results[position] if position < len(results) else _NOT_MADE
            if not isinstance(target, list):
                self.items[target] = item
                continue
            parts: Sequence[Item] = (
                item if isinstance(item, list) else [item] * (len(target) if item is _NOT_MADE else 1)
            )
            if target and len(parts) != len(target):
                raise FileFormatError(f"expected {len(target)} results, but the op gives {len(parts)}")
            for variable, part in zip(target, parts):
                is_widened = variable.is_never_scalar and isinstance(part, Value) and part.rank == 0
                self.items[variable] = views.reshape(part, shape=(1,)) if is_widened else part

    def _flag(self, variable: Variable) -> Value:
        return astype(as_scalar(self.tensor(variable)), bool_)

    def _inner(self, items: dict[Variable, Item]) -> Scope:
        return replace(self, items=self.items.new_child(items))

    def _if(self, statement: If) -> None:
        handover, sides = Handover(statement.results), {True: statement.if_true, False: statement.if_false}

        def build() -> Scope | Sequence[Value]:
            return either_side(
                self._flag(statement.condition),
                lambda side: self._inner({}).run(sides[side]),
                lambda side: handover.packed(self._inner({}).run(sides[side]).items),
            )

        outcome = handover.settled(build)
        self.items.update(outcome.items.maps[0] if isinstance(outcome, Scope) else handover.unpacked(outcome))

    def _while(self, statement: While) -> None:
        try:
            self._repeat(statement, may_peel=True)
        except _KindChangedError:
            # As `total = 0` does when vectors are added to it. The results can have only one rank, the later.
            message = "a loop that changes the dtype or rank of a variable must run at least once"
            require_value(self._flag(statement.condition), True, UnsupportedError(message))
            self.run(statement.body)._repeat(statement, may_peel=False)

    def _repeat(self, statement: While, *, may_peel: bool) -> None:
        handover = Handover(statement.carried)

        def step(counter: Size, _: Value, *carried: Value) -> list[Value]:
            keys = self.keys.within(from_size(counter))
            inner = replace(self._inner(handover.unpacked(carried)), keys=keys).run(statement.body)
            following = handover.packed(inner.items)
            if may_peel and any((old.dtype, old.rank) != (new.dtype, new.rank) for old, new in zip(carried, following)):
                raise _KindChangedError
            return [inner._flag(statement.condition), *following]

        results = handover.settled(
            lambda: repeat([self._flag(statement.condition), *handover.packed(self.items)], step)
        )
        self.items.update(handover.unpacked(results[1:]))
