"""Nests for a GPU: a thread for each independent iteration, or one thread for a whole sequential loop.

Every thread runs the whole nest, but only its own iteration of the loops that are shared. So what lies around those
loops must do no harm when it is repeated.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorweld.backends.cuda.failures import MOST_REPORTED, TOO_LARGE, word_count
from tensorweld.backends.cuda.operations import Atomic, checks_data
from tensorweld.backends.cuda.schedule import MOST_SCRATCH_BYTES
from tensorweld.ir.kernel.loops import (
    Address,
    Assign,
    Body,
    CallLibrary,
    If,
    Loop,
    Order,
    Statement,
    Store,
    accesses,
    defined_in,
    extent,
    leaves,
    mentioned_in,
)
from tensorweld.ir.kernel.nests import (
    AskHost,
    Bind,
    BindExactly,
    CallScalar,
    Fail,
    Iterate,
    Rarely,
    Reserve,
    inner_bodies,
    walk,
    with_bodies,
)
from tensorweld.ir.kernel.scalar import Apply, Literal, Load, SizeValue, apply, literal
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, substitute
from tensorweld.plan.nests.choosing import Counters, Former, as_nest, may_reach, work_of
from tensorweld.plan.nests.flattening import LoopFacts, always_fails, at_line
from tensorweld.plan.nests.ranges import Ranges, is_counter
from tensorweld.plan.steps import CallHost, Nest, Nested, Plan, Repeat, Step, Unwind

_WORK_OF_A_LAUNCH = 8192  # About what one thread gets done while the host would launch a kernel for it.


def form_nests(plan: Plan, modest: Collection[Symbol]) -> None:
    _Former(plan, modest).form_in(plan, {})


class _Former(Former):
    most_work = 1 << 20  # A thread may need temporary memory in proportion.

    def nest_for(self, step: Repeat, counters: Counters) -> Nest | str:
        for call in _host_calls(step):
            return f"{at_line(self._plan.sites[call.site].location)} returns to Python"
        if obstacle := self.obstacle(step, counters):
            return obstacle
        body, flattener, ranges = self.flattened(step, counters, may_assume=not self.is_brief(step, counters))
        grid = _Grid(_without_sure_branches(body), flattener.loops, ranges, counters.values())
        if obstacle := grid.obstacle():
            return f"{at_line(step.location)} {obstacle}"
        excess = (grid.spelled_out(work_of((each,))) - _WORK_OF_A_LAUNCH * grid.count for each in grid.unshared())
        if any(may_reach(each, 1, self._hints) for each in excess):
            return f"{at_line(step.location)} has steps that are worth a launch each"
        nest = as_nest(step, (grid.rows(),), flattener, counters, grid.ways())
        # The launch computes the sizes that stand for others, and so sees that they fit.
        outer: dict[Any, Size] = {inner: each for each, inner in counters.items() if isinstance(inner, Symbol)}
        sizes = dict(zip(nest.kernel.sizes, nest.sizes)) | {
            name: substitute(each, outer) for name, each in grid.sizes.items()
        }
        nest.kernel, nest.sizes = (
            replace(nest.kernel, sizes=tuple(sizes), scratch=tuple(grid.scratch.items())),
            tuple(sizes.values()),
        )
        return nest


def _host_calls(step: Step) -> Iterator[CallHost]:
    """But for those of a run that is about to fail."""
    if isinstance(step, CallHost):
        yield step
    elif isinstance(step, Nested) and not isinstance(step, Unwind):
        bodies = (body for body in step.bodies if not always_fails(body))
        yield from (call for body in bodies for each in body.steps for call in _host_calls(each))


def _without_sure_branches(body: Body) -> Body:
    """A `raise` is a check that always fails."""
    result: list[Statement] = []
    for each in body:
        each = with_bodies(each, _without_sure_branches)
        is_sure = isinstance(each, Rarely) and isinstance(each.condition, Literal) and each.condition.value
        result += each.body if isinstance(each, Rarely) and is_sure else [each]
    return tuple(result)


def _can_fail(body: Body) -> bool:
    return checks_data(body) or any(isinstance(each, Fail | BindExactly) for each in leaves(body))


def _outside_loops(body: Body) -> Iterator[Statement]:
    """With those in branches, and with the loops themselves."""
    for each in body:
        yield each
        if isinstance(each, If):
            yield from _outside_loops(each.body + each.otherwise)


def _leaves_calls_to_the_end(body: Body) -> bool:
    """Whether each call to the host can wait until the thread has stopped, and fits in the error record."""
    calls = {at: each.record for at, each in enumerate(body) if isinstance(each, AskHost)}
    if isinstance(last := next(reversed(body), None), Fail):
        if word_count([*calls.values(), (last.site, *last.values)]) > MOST_REPORTED:
            return False
    elif calls:
        return False
    for at, record in calls.items():
        later = tuple(each for each in body[at:-1] if not isinstance(each, AskHost))
        addresses = [word for word in record if isinstance(word, Address)]
        if _can_fail(later) or any(each.is_written or each.buffer in defined_in(later) for each in addresses):
            return False
    return all(_leaves_calls_to_the_end(inner) for each in body for inner in inner_bodies(each))


class _Grid:
    """Lays a nest's statements onto threads. `around` stand for the counters of the host's loops."""

    def __init__(self, body: Body, loops: Mapping[Symbol, LoopFacts], ranges: Ranges, around: Collection[Size]) -> None:
        self._body, self._facts, self._ranges = body, loops, ranges
        self._around = free(*around)
        self._own = defined_in(body)
        self._exact = {each.symbol: each.size for each in walk(body) if isinstance(each, BindExactly)}
        self._loops = [each for each in walk(body) if isinstance(each, Iterate)]
        for loop in self._loops:
            loops[loop.symbol].note_totals(loop)
        self._shared = list(self._shared_loops())
        self._rooms = {each.buffer: self._most(each.count) for each in walk(body) if isinstance(each, Reserve)}
        self.sizes: dict[Symbol, Size] = {}
        lengths: list[Size] = []
        runs: Size = 1  # Or 0, inside a loop without iterations.
        for loop in self._shared:
            length = self.spelled_out(extent(loop.symbol)) * runs
            lengths.append(symbolic.maximum(length, 1))
            runs = symbolic.minimum(symbolic.maximum(length, 0), 1)
        self.count = symbolic.product(lengths)
        self._named(self.count)
        self._axes = [symbolic.loop_variable(f"row{at}", self._named(each)) for at, each in enumerate(lengths)]
        # The largest array may be in a branch that is never taken, so only one that is really made can be too large.
        self.scratch = {
            buffer: self._named(symbolic.minimum(symbolic.maximum(it, 1), MOST_SCRATCH_BYTES // buffer.dtype.itemsize))
            for buffer, it in self._rooms.items()
            if it is not None
        }

    def _named(self, size: Size) -> Size:
        if isinstance(size, int) and size < 2**63:
            return size
        self.sizes[name := symbolic.symbol(f"grid{len(self.sizes)}")] = size
        return name

    def spelled_out(self, size: Size) -> Size:
        while not free(size).isdisjoint(self._exact):
            size = substitute(size, self._exact)
        return size

    def _most(self, size: Size) -> Size | None:
        """A bound for all iterations, in terms that are known at the launch."""
        while not free(size := self.spelled_out(size)).isdisjoint(self._own):
            if (lowest := self._ranges.least(-size, self._around)) is None or -lowest == size:
                return None
            size = -lowest
        return size

    def obstacle(self) -> str | None:
        if any(isinstance(each, CallLibrary | CallScalar) for each in leaves(self._body)):
            return "calls a library"
        if None in self._rooms.values():
            return "makes an array whose largest size is not known beforehand"
        return None if _leaves_calls_to_the_end(self._body) else "needs Python on its way to an error"

    # Which loops are shared

    def _shared_loops(self) -> Iterator[Iterate]:
        outer, body = None, self._body
        while len(found := [each for each in _outside_loops(body) if isinstance(each, Iterate)]) == 1:
            (loop,) = found
            if self._facts[loop.symbol].against_threads or (outer and not _is_all_of(loop, outer)):
                return
            if not free(self.spelled_out(extent(loop.symbol))).isdisjoint(self._own):
                return
            yield (outer := loop)
            body = loop.body

    def unshared(self) -> Iterator[Statement]:
        """What more threads could run, if the host launched it."""
        yield from (each for each in walk(self._body) if isinstance(each, Loop) and not each.order.is_sequential)
        yield from (each for each in self._loops[len(self._shared) :] if not self._facts[each.symbol].against_threads)

    def ways(self) -> dict[Repeat, str]:
        ways = {}
        for position, loop in enumerate(self._loops):
            facts = self._facts[loop.symbol]
            reason = facts.against_threads or ("a loop around it is" if self._shared else "it is too short")
            ways[facts.step] = "parallel" if position < len(self._shared) else f"not parallel, as {reason}"
        return ways

    # One thread's statements

    def rows(self) -> Loop:
        totals = self._shared[0].totals if self._shared else ()
        body = self._for_one_thread(_with_own_totals(self._body, totals))
        # A launch is given only plain sizes, so each of the host's counters comes under another name.
        while counters := sorted(filter(is_counter, self._around & mentioned_in(body) - defined_in(body)), key=str):
            body = (*(Bind(each, SizeValue(self._named(each))) for each in counters), *body)
        return Loop(Order.PARALLEL, tuple(self._axes), body)

    def _for_one_thread(self, body: Body) -> Body:
        axes = {loop.symbol: axis for loop, axis in zip(self._shared, self._axes)}
        result: list[Statement] = []
        for each in (with_bodies(it, self._for_one_thread) for it in body):
            if isinstance(each, Iterate) and each.symbol in axes:
                position = SizeValue(axes[each.symbol])
                result.append(
                    If(position < SizeValue(extent(each.symbol)), (Bind(each.symbol, position), *each.body), ())
                )
            elif not isinstance(each, Reserve):
                result.append(each)
            elif each.count != (room := self.scratch[each.buffer]):
                result.append(Rarely(SizeValue(room) < SizeValue(each.count), (Fail(TOO_LARGE, (each.count,)),), ()))
        return tuple(result)


def _is_all_of(loop: Iterate, outer: Iterate) -> bool:
    """Whether the rest of the outer loop only prepares for this one, so that each iteration can do that again."""
    statements = list(_outside_loops(outer.body))
    rest = tuple(each.condition if isinstance(each, If) else each for each in statements if each is not loop)
    later = tuple(statements[statements.index(loop) + 1 :])
    # In a branch, it would take a thread for each of its iterations even where it does not run.
    is_unconditional = any(each is loop or (isinstance(each, If) and each.body == (loop,)) for each in outer.body)
    return (
        is_unconditional
        and _only_hands_on(rest, outer.totals, loop.totals)
        and not any(isinstance(each, Loop | Store) for each in leaves(rest))
        and defined_in(loop).isdisjoint(each.buffer for each in accesses(rest))
        and not _can_fail(later)  # An error in the loop comes first.
    )


def _only_hands_on(statements: Sequence[Any], totals: Sequence[Any], inner_totals: Sequence[Any]) -> bool:
    """Whether they copy the totals to the inner loop's and back, and add nothing themselves."""
    copies = set(totals)
    for each in statements:
        if isinstance(each, Assign | Bind | BindExactly) and not copies.isdisjoint(mentioned_in(_source(each))):
            if _source(each) not in copies:
                return False
            copies.add(each.local if isinstance(each, Assign) else each.symbol)
    return copies.issuperset(inner_totals)


def _source(statement: Assign | Bind | BindExactly) -> Any:
    if isinstance(statement, BindExactly):
        return statement.size
    return statement.value.size if isinstance(statement.value, SizeValue) else statement.value


def _with_own_totals(body: Body, totals: Sequence[Any]) -> Body:
    """The nest loads each total first and stores it last. A thread starts from 0 instead, and adds what it counted."""
    result: list[Statement] = []
    for each in body:
        if isinstance(each, Assign) and each.local in totals:
            each = Assign(each.local, literal(0, each.local.dtype))
        elif isinstance(each, Store) and each.value in totals:
            place = Load(each.buffer, each.offset)
            update = Atomic(each.buffer, each.offset, Apply("add", (place, each.value), place.dtype))
            each = If(apply("not_equal", each.value, 0), (update,), ())
        result.append(each)
    return tuple(result)
