"""The running totals of a reducing loop.

Each lane has a total of its own, and a loop is summed in blocks whose totals are then added in float64.
A float32 sum is therefore as accurate at any length as that of one block.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.llvm.builder import F32, F64, I64, Function, Reg, Type, Variable
from tensorweld.backends.llvm.scalar_functions import apply, register_type
from tensorweld.ir.kernel.loops import Accumulate, Loop, extent, identity_of
from tensorweld.ir.kernel.scalar import Apply

BLOCK_STEPS = 64


class Totals:
    def __init__(self, fn: Function, values: Mapping[Accumulate, Reg], *, is_short: bool = False) -> None:
        self.is_short = is_short  # The whole loop is no longer than one block.
        self._fn = fn
        self._totals = {statement: Variable(value) for statement, value in values.items()}

    def __bool__(self) -> bool:
        return bool(self._totals)

    @classmethod
    def of(cls, scope: Scope, loop: Loop) -> Totals:
        """The totals of a whole loop, with as many lanes as the scope around it."""
        lengths = [each for each in map(extent, loop.axes) if isinstance(each, int)]
        values, is_short = {}, len(lengths) == len(loop.axes) and math.prod(lengths) <= BLOCK_STEPS
        for each in loop.body:
            if isinstance(each, Accumulate):
                element = register_type(each.local.dtype)
                element = F64 if element == F32 and each.combiner == "add" and not is_short else element
                values[each] = _identity(scope.fn, each, element.vector(scope.lanes.count if scope.lanes else 1))
        return cls(scope.fn, values, is_short=is_short)

    def for_block(self, lanes: int) -> Totals:
        types = {each: register_type(each.local.dtype).vector(lanes) for each in self._totals}
        return Totals(self._fn, {each: _identity(self._fn, each, type) for each, type in types.items()})

    def accumulate(self, scope: Scope, statement: Accumulate) -> None:
        total = next(total for each, total in self._totals.items() if each.local is statement.local)
        term = statement.value
        if isinstance(term, Apply) and term.function == "term_of_dot" and total.type.kind == "float":
            updated = self._fn.muladd(scope.value(term.arguments[0]), scope.value(term.arguments[1]), total.get())
        else:
            updated = apply(statement.combiner, total.get(), scope.value(term))
        mask = scope.lanes.mask if scope.lanes else None
        total.set(updated if mask is None else self._fn.select(mask, updated, total.get()))

    def folded(self, lanes: int) -> Totals:
        """The same totals in fewer lanes."""
        values = {}
        for statement, total in self._totals.items():
            value = total.get()
            while value.lanes > lanes:
                half = value.lanes // 2
                value = apply(statement.combiner, value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
            values[statement] = value
        return Totals(self._fn, values)

    def add(self, other: Totals) -> None:
        for statement, total in self._totals.items():
            total.set(apply(statement.combiner, total.get(), other._totals[statement].get().to(total.type)))

    def publish(self, scope: Scope) -> None:
        for statement, total in self._totals.items():
            scope.assign(statement.local, total.get().to(register_type(statement.local.dtype)))

    # Between tasks. Each task's totals lie side by side, in one word per lane.

    @property
    def _words(self) -> int:
        return sum(total.type.lanes for total in self._totals.values())

    def _places(self, room: Reg, number: Reg) -> dict[Accumulate, Reg]:
        places, word = {}, number * self._words
        for statement, total in self._totals.items():
            places[statement], word = room.offset(word, I64), word + total.type.lanes
        return places

    def room_for(self, count: int) -> Reg:
        return self._fn.stack(I64, count * self._words)

    def save(self, room: Reg, number: Reg) -> None:
        for statement, place in self._places(room, number).items():
            self._fn.store(self._totals[statement].get(), place)

    def add_saved(self, room: Reg, count: Reg) -> None:
        if self._totals:
            with self._fn.loop(0, count) as number:
                places = self._places(room, number).items()
                self.add(Totals(self._fn, {each: self._fn.load(self._totals[each].type, at) for each, at in places}))


def _identity(fn: Function, statement: Accumulate, type: Type) -> Reg:
    return fn.const(identity_of(statement.combiner, statement.local.dtype), type)
