"""One thread's running totals in a reducing loop.

The terms of each batch of steps are combined first, and float32 batches are added in float64, so that a sum is
as accurate at any length as that of one batch.
"""

from __future__ import annotations

from functools import reduce

from tensorweld.backends.cuda.codegen.scope import Scope
from tensorweld.backends.cuda.codegen.team import Team
from tensorweld.backends.llvm.builder import F32, F64, Reg, Variable
from tensorweld.backends.llvm.scalar_functions import apply, register_type
from tensorweld.ir.kernel.loops import Accumulate, Loop, identity_of


class Totals:
    """They have as many lanes as the scope around the loop. Lanes along the loop itself are folded."""

    def __init__(self, scope: Scope, loop: Loop, *, is_one_batch: bool) -> None:
        self._fn = scope.fn
        self._lanes = scope.lanes.count if scope.lanes else 1
        self._batch: dict[Accumulate, Reg] = {}
        self._totals: dict[Accumulate, Variable] = {}
        for each in loop.body:
            if isinstance(each, Accumulate):
                start = self._identity(each).splat(self._lanes)
                is_widened = start.type.element == F32 and each.combiner == "add" and not is_one_batch
                self._totals[each] = Variable(start.to(F64) if is_widened else start)

    def _identity(self, statement: Accumulate) -> Reg:
        dtype = statement.local.dtype
        return self._fn.const(identity_of(statement.combiner, dtype), register_type(dtype))

    def accumulate(self, step: Scope, statement: Accumulate) -> None:
        term = step.value(statement.value).splat(step.lanes.count if step.lanes else 1)
        before = self._batch.get(statement, self._identity(statement))
        after = apply(statement.combiner, before, term)
        self._batch[statement] = after if step.active is None else self._fn.select(step.active, after, before)

    def end_batch(self) -> None:
        for statement, value in self._batch.items():
            total, combiner = self._totals[statement], statement.combiner
            if value.lanes > self._lanes:
                value = reduce(lambda left, right: apply(combiner, left, right), map(value.lane, range(value.lanes)))
            total.set(apply(combiner, total.get(), value.to(total.type.element)))
        self._batch = {}

    def publish(self, scope: Scope, team: Team) -> None:
        for statement, total in self._totals.items():
            own = total.get().to(register_type(statement.local.dtype))
            scope.assign(statement.local, team.combine(statement.combiner, own))
