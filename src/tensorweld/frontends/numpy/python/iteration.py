"""Loops over things. A loop over a count becomes one of the program, and one over a structure is unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import GeneratorType
from typing import Any

from tensorweld.frontends.numpy.flow import lists
from tensorweld.frontends.numpy.flow.branching import Flag, as_bool, both, for_each_option, narrowed
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    NOTHING,
    Choice,
    Special,
    TracedRange,
    class_of,
    is_kind,
    rows_in,
)
from tensorweld.frontends.numpy.flow.looping import repeat
from tensorweld.frontends.numpy.flow.places import Variable
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_size
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.python import calling, natives, objects, operations, prelude
from tensorweld.frontends.numpy.python.frames import Frame
from tensorweld.frontends.numpy.python.pausing import paused
from tensorweld.frontends.numpy.tracer import Recipe, Tracer, traced_int
from tensorweld.ir.graph.nodes import Region, Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, equal, less
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.support.errors import ArgumentError, ShapeError

# A loop this short is unrolled, so that its iterations fuse. The second number bounds what a nest of them makes.
_FEW_ITERATIONS, _MOST_COPIES = 4, 16
MOST_UNROLLED = 4096  # For a loop that cannot be compiled as one.


class _Iterator(Special):
    is_used = False
    region: Region | None = None
    lesson: Hashable = None

    def __post_init__(self) -> None:
        self.region, self.lesson = python_trace().region, ("pull", python_trace().site)


@dataclass(eq=False)
class Counted(_Iterator):
    """`at(0)` up to `at(count - 1)`. The count may be negative, and None means no end."""

    count: Size | None
    at: Callable[[Size], Any]
    kind: type = GeneratorType


@dataclass(eq=False)
class Generator(_Iterator):
    """`run(frame, consume)` gives each item to the loop in that frame. So that loop's body runs inside ours."""

    run: Callable[[Frame | None, Callable[[Any], None]], Any]
    kind: type = GeneratorType
    result: Any = None  # What it has returned.


def as_iterator(made: Counted | Generator) -> Any:
    """For the program to hold. One that turned out to be used in several steps is a real iterator."""
    return pulled(made) if made.lesson in python_trace().lessons else made


def _use(iterator: _Iterator) -> None:
    if iterator.is_used:
        python_trace().reconsider(iterator.lesson)
        raise python_trace().refusal("an iterator can be used only once in a compiled function; make it a list")
    iterator.is_used = True


def range_length(start: Size, stop: Size, step: Size) -> Size:
    """Negative, or 0, for an empty range."""
    trace = python_trace()
    with trace.at_user_line() as builder:
        builder.require(Condition(step, "!="), ArgumentError, "range() arg 3 must not be zero")
    if (rises := trace.truth_of(less(0, step))) is not None:
        return symbolic.ceil_div(stop - start, step) if rises else symbolic.ceil_div(start - stop, -step)
    return -((start - stop) // step)


def is_counted(item: Any) -> bool:
    if type(item) is Choice:
        return all(type(each) in (Tracer, Recipe) or rows_in(each) or each is NOTHING for each in item.options)
    is_list = is_kind(item, list) and rows_in(world().filled(item)) is not None
    return type(item) in (Counted, Recipe, Tracer, TracedRange, range) or is_list


def counted(item: Any) -> Counted | None:
    """The item as a count, if it has one and its elements can be read in any order."""
    trace, kind = python_trace(), type(item)
    if kind is Counted:
        _use(item)
        return Counted(item.count, item.at)
    if kind in (range, TracedRange):
        start, stop, step = map(as_size, (item.start, item.stop, item.step))
        count = natives.natively(lambda: traced_int(trace, range_length(start, stop, step)))
        return Counted(as_size(count), lambda at: traced_int(trace, start + step * at))
    if is_counted(item):
        return Counted(
            as_size(operations.with_options(operations.length, item)),
            lambda at: operations.get_item(item, traced_int(trace, at)),
        )
    return None


def for_each(frame: Frame, iterable: Any, body: Callable[[Any], None], site: Any) -> None:
    over = partial(_for_each, frame, body=body, site=site)
    is_one_loop = type(iterable) is Choice and is_counted(iterable)
    frame.while_running(partial(over, iterable) if is_one_loop else partial(for_each_option, iterable, over))


def _for_each(frame: Frame, iterable: Any, body: Callable[[Any], None], site: Any) -> None:
    if type(iterable) is Generator:
        _use(iterable)
        iterable.result = iterable.run(frame, lambda item: frame.while_running(partial(body, item)))
    elif type(iterable) is list:
        _over_list(frame, iterable, body, site)
    elif (method := objects.users_method(iterable, "__iter__")) is not None:
        iterator = calling.call(method, ())
        is_own = objects.users_method(iterator, "__next__") is not None
        for_each(frame, calling.call_prelude(prelude.drain, iterator) if is_own else iterator, body, site)
    elif (found := counted(iterable)) is not None:
        _over_count(frame, found, body, site)
    elif objects.users_method(iterable, "__getitem__") and not hasattr(class_of(iterable), "__iter__"):
        items = (prelude.by_position, prelude.by_length)[hasattr(class_of(iterable), "__len__")]
        for_each(frame, calling.call_prelude(items, iterable), body, site)
    else:
        _unrolled(frame, _native_items(iterable), body, site)


def _unrolled(frame: Frame, items: Iterable[Any], body: Callable[[Any], None], site: Any) -> None:
    trace = python_trace()
    for item in items:
        trace.count_unrolled()
        frame.while_running(partial(body, item), site)
        if trace.known_truth(frame.is_running()) is False:
            break


def _over_count(frame: Frame, items: Counted, body: Callable[[Any], None], site: Any) -> None:
    trace, count = python_trace(), items.count
    is_short = isinstance(count, int) and count <= _FEW_ITERATIONS and count * trace.copies <= _MOST_COPIES
    hint = trace.builder.with_hints(count)
    may_unroll = count is not None and trace.can_know(count) and not (isinstance(hint, int) and hint > MOST_UNROLLED)
    if count is not None and (is_short or (may_unroll and trace.decides(site))):
        known = trace.pin(symbolic.maximum(count, 0))
        with trace.copied(known):
            return _unrolled(frame, range(known), lambda at: body(items.at(at)), site)
    if count is None and trace.decides(site):
        return _unrolled(frame, itertools.count(), lambda at: body(items.at(at)), site)

    def iterate(position: Size) -> Flag:
        body(items.at(position))
        return frame.is_running()

    with trace.unless_decided(site, 0 if count is None else count if may_unroll else None):
        repeat(site, True, count, iterate, frame.exits)


def _over_list(frame: Frame, items: list[Any], body: Callable[[Any], None], site: Any) -> None:
    """The body may append to the list."""
    trace, done = python_trace(), 0

    def known() -> Iterator[Any]:
        nonlocal done
        while not rows_in(items) and done < len(items):
            done += 1
            yield items[done - 1]

    def has_more(position: Size) -> Flag:
        return trace.flag_of(less(position, as_size(operations.length(items))))

    def iterate(counter: Size) -> Flag:
        body(lists.element(lists.rows_of(items), done + counter))
        return both(frame.is_running(), has_more(done + counter + 1))

    def rest() -> None:
        if (rows := rows_in(items)) and trace.decides(site) and trace.can_know(rows.count):
            return _unrolled(frame, lists.unpacked(rows)[done:], body, site)
        if rows:
            with trace.unless_decided(site, rows.count):
                repeat(site, has_more(done), None, iterate, frame.exits)

    trace.world.fill(items)
    _unrolled(frame, known(), body, site)
    if rows_in(items):
        frame.while_running(rest)


def as_long_as(frame: Frame, test: Callable[[], Flag], body: Callable[[], None], site: Any) -> None:
    trace, flag = python_trace(), test()
    while trace.decides(site) and (not isinstance(flag, Value) or trace.can_know(flag)):
        if not bool(as_bool(flag)) or (is_running := trace.known_truth(frame.is_running())) is False:
            return
        if is_running is None:
            break
        trace.count_unrolled()
        body()
        flag = _tested(frame, test)
    if trace.known_truth(flag := both(flag, frame.is_running())) is False:
        return
    is_endless = True

    def iterate(_: Size) -> Flag:
        def noted() -> Flag:
            nonlocal is_endless
            is_endless &= (found := test()) is True
            return found

        body()
        return _tested(frame, noted)

    def loop() -> None:
        with trace.unless_decided(site, flag if isinstance(flag, Value) else 0):
            repeat(site, flag, None, iterate, frame.exits)
        taken = [each for each in frame.stops if each.get() is not None]
        if is_endless and flag is True and len(taken) == 1:
            taken[0].set(narrowed(taken[0].get()))

    frame.while_running(loop)


def _tested(frame: Frame, test: Callable[[], Flag]) -> Flag:
    """False on the paths that have jumped."""
    outcome = Variable("the condition", False)
    frame.while_running(lambda: outcome.set(as_bool(test())))
    flag = outcome.get()
    return both(flag.value if type(flag) is Tracer else flag is True, frame.is_running())


def _native_items(iterable: Any) -> Iterator[Any]:
    trace = python_trace()
    if hasattr(type(iterable), "__next__"):
        natives.require_local(iterable)
    trace.world.fill(iterable)
    source = iterable if is_kind(iterable, tuple | list) else None
    iterator = (
        iter(source)
        if source is not None
        else natives.call(iter, (tuple(natives.keys_of(iterable)) if is_kind(iterable, dict) else iterable,))
    )
    while (item := natives.natively(lambda: natives.adopted(next(iterator, MISSING)))) is not MISSING:
        yield item


def pulled(iterable: Any) -> Iterator[Any]:
    """A real iterator over it, which reads each item only when that is asked for."""
    trace = python_trace()

    def in_order(items: Counted) -> Iterator[Any]:
        for position in (
            itertools.count() if items.count is None else range(trace.pin(symbolic.maximum(items.count, 0)))
        ):
            trace.count_unrolled()
            yield items.at(position)

    def of_list(items: list[Any]) -> Iterator[Any]:
        for position in itertools.count():
            if position >= trace.pin(as_size(operations.length(items))):
                return
            yield operations.get_item(items, position)

    if hasattr(type(iterable), "__next__") and not objects.users_method(iterable, "__next__"):
        natives.require_local(iterable)
        return iterable  # type: ignore[no-any-return]
    if type(iterable) is Generator:
        _use(iterable)
        made: Iterator[Any] = paused(partial(iterable.run, None))
    elif type(iterable) is list:
        made = of_list(iterable)
    elif (found := counted(iterable)) is not None:
        made = in_order(found)
    elif objects.users_method(iterable, "__iter__"):
        return pulled(calling.call_prelude(prelude.going_through, iterable))
    else:
        made = iter(listed(iterable))
    return trace.born(made)  # type: ignore[no-any-return]


def drained(item: Any) -> Any:
    """A list in place of an iterator that only the interpreter can run."""
    return calling.call_prelude(prelude.to_list, item) if type(item) in (Counted, Generator) else item


def listed(iterable: Any) -> list[Any]:
    """Its elements, with a guard on their number."""
    if type(iterable) is tuple:
        return list(iterable)
    if iterable is NOTHING:
        return []
    if (found := counted(iterable)) is not None and found.count is not None:
        return [found.at(at) for at in range(python_trace().pin(found.count))]
    items = natives.settled_now(calling.call_prelude(prelude.to_list, iterable))
    return lists.unpacked(rows) if (rows := rows_in(items)) else list(items)


def unpack(item: Any, count: int, star: int | None) -> Sequence[Any]:
    """The values for `count` targets, of which one may take the rest."""
    trace = python_trace()

    def parts(item: Any) -> tuple[Any, ...]:
        if star is None and (found := counted(item)) is not None and found.count is not None:
            message = (f"expected {count} values to unpack, got ", found.count)
            natives.natively(partial(trace.builder.require, equal(found.count, count), ShapeError, *message))
            return tuple(map(found.at, range(count)))
        items = listed(item)
        if star is not None and len(items) >= count - 1:
            stop = len(items) - (count - 1 - star)
            items[star:stop] = [trace.born(items[star:stop])]
        elif len(items) != count or star is not None:
            natives.throw(
                ValueError(f"{'too many' if len(items) > count else 'not enough'} values to unpack (expected {count})")
            )
        return tuple(items)

    found = operations.with_options(parts, item)
    return [NOTHING] * count if found is NOTHING else found
