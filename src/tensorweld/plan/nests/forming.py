"""Chooses the loops that become kernels, and in each the loops that threads share and that vectors run."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.kernel.loops import (
    Assign,
    Attention,
    Body,
    Contraction,
    Convolution,
    If,
    Kernel,
    Loop,
    Sort,
    Statement,
    Store,
    defined_in,
    extent,
    leaves,
    mentioned_in,
)
from tensorweld.ir.kernel.nests import Iterate, Rarely, Reserve
from tensorweld.ir.kernel.scalar import Local
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, substitute
from tensorweld.plan.counting import TASK_WORK, code_size, work
from tensorweld.plan.nests import blocking, lanes, skewing
from tensorweld.plan.nests.flattening import Flattener, LoopFacts, at_line
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.plan.nests.registers import in_registers
from tensorweld.plan.steps import CallHost, Launch, Nest, Nested, Plan, ReadSize, Repeat, Step, Unwind

_TYPICAL_COUNT = 32  # For a length or a number of iterations that the data decides.
_FEW_ITERATIONS = 64  # Calls with fewer assume nothing of their sizes, so they all share one variant.
_SMALL_PRODUCT, _THIN_SIDE = 512, 2
_SCALAR_SLOWNESS = 4
_IN_BLOCKS = "vectorised over blocks of rows"
_IN_TILES = "vectorised, for several steps at a time on tiles of rows, which are parallel"
_PLAIN_RANGES = Ranges(Hints(), (), may_assume=False)


def form_nests(plan: Plan, modest: Collection[Symbol]) -> None:
    """`modest` are the sizes from data that are known to be far from overflowing."""
    _Former(plan, modest).form_in(plan, {})


def _as_loop(statement: Statement) -> Statement:
    return statement.as_reduction() if isinstance(statement, Contraction) else statement


def _plain_statements(step: Repeat) -> Body | None:
    """Those of its kernels, if it has only loops and stores of fixed sizes. They may be as large as they like."""
    (body,) = step.bodies
    statements = tuple(statement for each in body.launches for statement in each.kernel.body)
    is_plain = not step.defines and all(isinstance(each, Loop | Assign | Store) for each in statements)
    on_errors = {it for each in body.walk() if isinstance(each, Unwind) for it in each.bodies[0].steps}
    steps = (each for each in body.walk() if each not in on_errors)
    is_straight = not any(isinstance(each, Repeat | CallHost) or getattr(each, "defines", ()) for each in steps)
    return statements if is_plain and is_straight else None


class _Former:
    def __init__(self, plan: Plan, modest: Collection[Symbol]) -> None:
        self._plan, self._hints, self._names = plan, plan.hints, Names("r")
        self._read = {step.symbol for step in (*plan.scalars, *plan.walk()) if isinstance(step, ReadSize)}
        self._read.difference_update(modest)

    def form_in(self, plan: Plan, counters: Mapping[Symbol, Size]) -> None:
        """`counters` stand for those of the loops around, with their ranges."""
        for position, step in enumerate(plan.steps):
            if not isinstance(step, Nested) or isinstance(step, Unwind):
                continue
            if isinstance(step, Repeat):
                obstacle = self._obstacle(step, counters)
                if nest := self._nest(step, counters) if obstacle is None else self._for_the_cache(step, counters):
                    plan.steps[position] = nest
                    continue
                step.way = f"one iteration after another, as {obstacle}"
            for body in step.bodies:
                self.form_in(body, self._inside(step, counters))

    def _inside(self, step: Step, counters: Mapping[Symbol, Size]) -> Mapping[Symbol, Size]:
        if not isinstance(step, Repeat):
            return counters
        counter = step.counter if step.limit is None else self._names.axis(substitute(step.limit, counters))
        return {**counters, step.counter: counter}

    # Which loops

    def _is_at_most(self, size: Size, limit: int, counters: Mapping[Symbol, Size]) -> bool:
        return not _may_reach(substitute(size, counters), limit + 1, self._hints)

    def _obstacle(self, step: Step, counters: Mapping[Symbol, Size]) -> str | None:
        if isinstance(step, Launch):
            return self._against_launch(step, counters)
        if not isinstance(step, Nested):
            return None
        if step.defines:
            return f"an array changes its size at {at_line(step.location)}"
        inside = self._inside(step, counters)
        found = (self._obstacle(each, inside) for body in step.bodies for each in body.steps)
        return next(filter(None, found), None)

    def _against_launch(self, launch: Launch, counters: Mapping[Symbol, Size]) -> str | None:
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
        is_small = is_at_most(symbolic.total(map(work, loops)), 2 * TASK_WORK)
        return None if is_small else f"{line} is large enough to be shared among threads by itself"

    def _iteration_count(self, step: Step, counters: Mapping[Symbol, Size]) -> Size:
        if not isinstance(step, Nested):
            return 0
        inside = self._inside(step, counters)
        own = symbolic.total(self._iteration_count(each, inside) for body in step.bodies for each in body.steps)
        if not isinstance(step, Repeat):
            return own
        return (2 * _FEW_ITERATIONS if step.limit is None else substitute(step.limit, counters)) * (1 + own)

    # One nest

    def _for_the_cache(self, step: Repeat, counters: Mapping[Symbol, Size]) -> Nest | None:
        """A loop of large steps is worth a nest if that can go through them block by block."""
        if (statements := _plain_statements(step)) is None:
            return None
        nest = self._nest(step, counters) if blocking.cuts_across_rows(statements) else None
        return nest if nest and nest.ways[step].startswith(_IN_BLOCKS) else self._stencil(step, counters)

    def _stencil(self, step: Repeat, counters: Mapping[Symbol, Size]) -> Nest | None:
        byte_count = symbolic.total(each.type.byte_count for each in step.storages)
        if step.limit is None or self._is_at_most(byte_count, skewing.FEWEST_BYTES, counters):
            return None
        ranges = Ranges(self._hints, self._read, may_assume=True)
        flattener = Flattener(self._plan, ranges, counters)
        body = in_registers(flattener.flatten(step), flattener.counts, flattener.names)
        declared = {each.local for each in body if isinstance(each, Assign)}
        for at, statement in enumerate(body):
            match statement:
                case If(flag, (*marks, Iterate() as loop), ()):
                    if tiles := skewing.in_tiles(loop, declared, flattener.counts, ranges, flattener.names):
                        body = (*body[:at], If(flag, (*marks, *tiles), ()), *body[at + 1 :])
                        return _as_nest(step, body, flattener, counters, {step: _IN_TILES})
        return None

    def _nest(self, step: Repeat, counters: Mapping[Symbol, Size]) -> Nest:
        is_brief = not counters and self._is_at_most(self._iteration_count(step, {}), _FEW_ITERATIONS, {})
        ranges = Ranges(self._hints, self._read, may_assume=not is_brief)
        flattener = Flattener(self._plan, ranges, counters)
        body = in_registers(flattener.flatten(step), flattener.counts, flattener.names)
        sharing = _Sharing(flattener.loops, self._hints)
        if not is_brief:
            body = sharing.blocked(body, frozenset(), ranges, flattener.names)
        body = sharing.body(body, is_outermost=not counters, is_shared=False)
        return _as_nest(step, body, flattener, counters, sharing.ways)


def _as_nest(
    step: Repeat, body: Body, flattener: Flattener, counters: Mapping[Symbol, Size], ways: Mapping[Repeat, str]
) -> Nest:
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


def _typical(size: Size, known: Any) -> Size:
    """At the ends of the loops, and with a guess for all that is not `known`."""
    while unknown := [each for each in free(size) if each not in known]:
        guesses = {each: _TYPICAL_COUNT if each.extent is None else each.extent for each in unknown}
        size = (
            substitute(size, guesses)
            if (bound := _PLAIN_RANGES.least(-size, known)) is None or -bound == size
            else -bound
        )
    return size


def _may_reach(size: Size, threshold: int, hints: Hints) -> bool:
    return hints.choose(at_least(_typical(size, hints.sizes), threshold), default=True)


class _Sharing:
    """Threads get the outermost loop that allows them, and vectors the innermost."""

    def __init__(self, loops: dict[Symbol, LoopFacts], hints: Hints) -> None:
        self._loops, self._hints = loops, hints
        self.ways: dict[Repeat, str] = {}
        self._blocks: set[Symbol] = set()

    def blocked(self, body: Body, declared: frozenset[Local], ranges: Ranges, names: Names) -> Body:
        """With the recurrences along rows in blocks, where there are several."""
        result: list[Statement] = []
        for each in body:
            inside = partial(self.blocked, declared=declared, ranges=ranges, names=names)
            if isinstance(each, Assign):
                declared |= {each.local}
            elif isinstance(each, If):
                each = replace(each, body=inside(each.body), otherwise=inside(each.otherwise))
            elif isinstance(each, Iterate):
                rows = blocking.row_count(each, declared) if self._loops[each.symbol].dependence else None
                has_blocks = rows is not None and _may_reach(rows, 2 * blocking.BLOCK_ROWS, self._hints)
                if rows is not None and has_blocks and (blocks := blocking.in_blocks(each, rows, ranges, names)):
                    result += (it for it in each.body if isinstance(it, Reserve))
                    self._loops[blocks.symbol] = LoopFacts(self._loops[each.symbol].step)
                    self._blocks.add((each := blocks).symbol)
                else:
                    each = replace(each, body=inside(each.body))
            result.append(each)
        return tuple(result)

    def body(self, body: Body, *, is_outermost: bool, is_shared: bool) -> Body:
        def visit(statement: Statement) -> Statement:
            if isinstance(statement, Iterate):
                return self._loop(statement, is_outermost=is_outermost, is_shared=is_shared)
            if not isinstance(statement, If) or isinstance(statement, Rarely):
                return statement
            return If(statement.condition, tuple(map(visit, statement.body)), tuple(map(visit, statement.otherwise)))

        return tuple(map(visit, body))

    def _loop(self, loop: Iterate, *, is_outermost: bool, is_shared: bool) -> Iterate:
        facts = self._loops[loop.symbol]
        changing = defined_in(loop)
        if not all(isinstance(each, Local) for each in loop.totals):
            facts.dependence = facts.dependence or f"{at_line(facts.step.location)} keeps a total in memory"
        total = _typical(_work((loop,)), mentioned_in(loop) - changing)
        against_threads = facts.dependence or (
            "a loop around it is"
            if is_shared
            else f"an error at {facts.ordered_failure} must find the writes in order"
            if facts.ordered_failure
            else None
            if is_outermost or _may_reach(total, 2 * TASK_WORK, self._hints)
            else "it is too short"
        )
        loop = replace(loop, body=self.body(loop.body, is_outermost=False, is_shared=is_shared or not against_threads))
        moving = frozenset() if facts.dependence else lanes.moving_in(loop)
        against_vectors = facts.dependence or lanes.against_vectors(loop, moving)
        blocks = f"{_IN_BLOCKS}, which are {'not ' * bool(against_threads)}parallel"
        self.ways[facts.step] = blocks if loop.symbol in self._blocks else _described(against_threads, against_vectors)
        return replace(
            loop,
            work=None if against_threads else total * (_SCALAR_SLOWNESS if against_vectors else 1),
            moving=() if against_vectors else tuple(sorted(moving, key=lambda each: each.name)),
        )


def _work(body: Body) -> Size:
    """About how many additions it is worth."""
    total: Size = 0
    for statement in body:
        if isinstance(statement, Iterate):
            count = _TYPICAL_COUNT if statement.symbol.extent is None else statement.symbol.extent
            total += count * _work(statement.body)
        elif isinstance(statement, If):
            total += 1 if isinstance(statement, Rarely) else _work(statement.body) + _work(statement.otherwise)
        else:
            total += work(statement) if isinstance(statement, Loop) else code_size(statement) - 1
    return total


def _described(against_threads: str | None, against_vectors: str | None) -> str:
    if against_threads and against_threads == against_vectors:
        return f"neither parallel nor vectorised, as {against_threads}"
    ways = ("parallel", against_threads), ("vectorised", against_vectors)
    return "; ".join(f"not {way}, as {reason}" if reason else way for way, reason in ways)
