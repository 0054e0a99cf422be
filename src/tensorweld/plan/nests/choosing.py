"""What every back end asks of a loop before it becomes one kernel, and how it then does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.kernel.loops import (
    Attention,
    Body,
    Contraction,
    Convolution,
    If,
    Kernel,
    Loop,
    Sort,
    Statement,
    defined_in,
    extent,
    leaves,
    mentioned_in,
)
from tensorweld.ir.kernel.nests import Iterate, Rarely
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, substitute
from tensorweld.plan.counting import code_size, work
from tensorweld.plan.nests.flattening import Flattener, at_line
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.plan.nests.registers import in_registers
from tensorweld.plan.steps import Launch, Nest, Nested, Plan, ReadSize, Repeat, Step, Unwind

_TYPICAL_COUNT = 32  # For a length or a number of iterations that the data decides.
_FEW_ITERATIONS = 64  # Calls with fewer assume nothing of their sizes, so they all share one variant.
_SMALL_PRODUCT, _THIN_SIDE = 512, 2
_PLAIN_RANGES = Ranges(Hints(), (), may_assume=False)

Counters = Mapping[Symbol, Size]  # They stand for those of the loops around, with their ranges.


def _as_loop(statement: Statement) -> Statement:
    return statement.as_reduction() if isinstance(statement, Contraction) else statement


class Former(ABC):
    """`modest` are the sizes from data that are known to be far from overflowing."""

    most_work: int  # Of one kernel in a nest.

    def __init__(self, plan: Plan, modest: Collection[Symbol]) -> None:
        self._plan, self._hints, self._names = plan, plan.hints, Names("r")
        self._read = {step.symbol for step in (*plan.scalars, *plan.walk()) if isinstance(step, ReadSize)}
        self._read.difference_update(modest)

    @abstractmethod
    def nest_for(self, step: Repeat, counters: Counters) -> Nest | str:
        """Or why there is none."""

    def form_in(self, plan: Plan, counters: Counters) -> None:
        for position, step in enumerate(plan.steps):
            if not isinstance(step, Nested) or isinstance(step, Unwind):
                continue
            if isinstance(step, Repeat):
                if isinstance(outcome := self.nest_for(step, counters), Nest):
                    plan.steps[position] = outcome
                    continue
                step.way = f"one iteration after another, as {outcome}"
            for body in step.bodies:
                self.form_in(body, self._inside(step, counters))

    def _inside(self, step: Step, counters: Counters) -> Counters:
        if not isinstance(step, Repeat):
            return counters
        counter = step.counter if step.limit is None else self._names.axis(substitute(step.limit, counters))
        return {**counters, step.counter: counter}

    def _is_at_most(self, size: Size, limit: int, counters: Counters) -> bool:
        return not may_reach(substitute(size, counters), limit + 1, self._hints)

    def obstacle(self, step: Step, counters: Counters) -> str | None:
        if isinstance(step, Launch):
            return self._against_launch(step, counters)
        if not isinstance(step, Nested):
            return None
        if step.defines:
            return f"an array changes its size at {at_line(step.location)}"
        inside = self._inside(step, counters)
        found = (self.obstacle(each, inside) for body in step.bodies for each in body.steps)
        return next(filter(None, found), None)

    def _against_launch(self, launch: Launch, counters: Counters) -> str | None:
        kernel, meanings = launch.kernel, dict(zip(launch.kernel.sizes, launch.sizes))
        line = at_line(launch.location)

        def is_at_most(size: Size, limit: int) -> bool:
            return self._is_at_most(substitute(size, meanings), limit, counters)

        for statement in kernel.body:
            if isinstance(statement, Contraction):
                sides = extent(statement.row), extent(statement.column)
                count = symbolic.product((*sides, extent(statement.product.depth)))
                has_weights = any(
                    each.constant and not is_at_most(each.type.element_count, _SMALL_PRODUCT)
                    for each in launch.storages
                )
                is_thin = any(isinstance(each, int) and each <= _THIN_SIDE for each in sides) and not has_weights
                if not is_thin and not is_at_most(count, _SMALL_PRODUCT):
                    return f"{line} is a product with a kernel of its own"
        if any(isinstance(each, Attention | Convolution | Sort) for each in leaves(kernel.body)):
            return f"{line} has a kernel of its own"
        loops = (each for each in map(_as_loop, kernel.body) if isinstance(each, Loop))
        is_small = is_at_most(symbolic.total(map(work, loops)), self.most_work)
        return None if is_small else f"{line} is large enough to be shared among threads by itself"

    def _iteration_count(self, step: Step, counters: Counters) -> Size:
        if not isinstance(step, Nested):
            return 0
        inside = self._inside(step, counters)
        own = symbolic.total(self._iteration_count(each, inside) for body in step.bodies for each in body.steps)
        if not isinstance(step, Repeat):
            return own
        return (2 * _FEW_ITERATIONS if step.limit is None else substitute(step.limit, counters)) * (1 + own)

    def is_brief(self, step: Repeat, counters: Counters) -> bool:
        return not counters and self._is_at_most(self._iteration_count(step, {}), _FEW_ITERATIONS, {})

    def flattened(self, step: Repeat, counters: Counters, *, may_assume: bool) -> tuple[Body, Flattener, Ranges]:
        ranges = Ranges(self._hints, self._read, may_assume=may_assume)
        flattener = Flattener(self._plan, ranges, counters)
        return in_registers(flattener.flatten(step), flattener.counts, flattener.names), flattener, ranges


def as_nest(step: Repeat, body: Body, flattener: Flattener, counters: Counters, ways: Mapping[Repeat, str]) -> Nest:
    used = mentioned_in(body)
    arguments = {storage: buffer for storage, buffer in flattener.arguments.items() if buffer in used}
    sizes = sorted((each for each in used - defined_in(body) if isinstance(each, Symbol)), key=str)
    meanings: dict[Any, Any] = {inner: outer for outer, inner in counters.items()}
    values = dict(zip(step.storages, step.values))
    return Nest(
        Kernel(tuple(arguments.values()), tuple(sizes), (), body),
        tuple(arguments),
        tuple(meanings.get(each, each) for each in sizes),
        tuple(values.get(each, Value(each.type)) for each in arguments),
        tuple(node for launch in step.bodies[0].launches for node in launch.nodes),
        step,
        ways,
    )


def typical(size: Size, known: Any) -> Size:
    """At the ends of the loops, and with a guess for all that is not `known`."""
    while unknown := [each for each in free(size) if each not in known]:
        guesses = {each: _TYPICAL_COUNT if each.extent is None else each.extent for each in unknown}
        size = (
            substitute(size, guesses)
            if (bound := _PLAIN_RANGES.least(-size, known)) is None or -bound == size
            else -bound
        )
    return size


def may_reach(size: Size, threshold: int, hints: Hints) -> bool:
    return hints.choose(at_least(typical(size, hints.sizes), threshold), default=True)


def work_of(body: Body) -> Size:
    """About how many additions it is worth."""
    total: Size = 0
    for statement in body:
        if isinstance(statement, Iterate):
            count = _TYPICAL_COUNT if statement.symbol.extent is None else statement.symbol.extent
            total += count * work_of(statement.body)
        elif isinstance(statement, If):
            total += 1 if isinstance(statement, Rarely) else work_of(statement.body) + work_of(statement.otherwise)
        else:
            total += work(statement) if isinstance(statement, Loop) else code_size(statement) - 1
    return total
