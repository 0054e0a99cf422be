"""Builds a loop of the graph from one iteration of Python's.

What the loop carries is not known in advance. So the body is traced with a guess, and again with wider forms, until
it ends with nothing that it did not start with. Arrays that are written in place need no guess; see `before_read`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tensorweld.frontends.numpy.flow.branching import (
    Flag,
    as_flag_value,
    fork,
    raise_if_certain,
    require_one_form_for_contents,
    run_way,
)
from tensorweld.frontends.numpy.flow.forms import Array, Form, Listed, Number, Options, Parts, Same
from tensorweld.frontends.numpy.flow.items import NOTHING, rows_in
from tensorweld.frontends.numpy.flow.joining import Join, Leaf, link_copies, width
from tensorweld.frontends.numpy.flow.places import Contents, Place
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.flow.swapping import Round
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.ir import limits
from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import less
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ir.shapes.types import TensorType, with_entry
from tensorweld.ops import control
from tensorweld.ops.creation import from_size, full, number
from tensorweld.ops.views import concat, conform, narrow, reshape

_MOST_PASSES = 10
_ROOM = 8  # How many elements an iteration can append to a list without copying it.
_FIRST_ITERATIONS = 16  # That a list's first memory has room for.


def repeat(
    site: Hashable, go: Flag, limit: Size | None, iterate: Callable[[Size], Flag], exits: Collection[Place]
) -> None:
    """While `go` holds, and `limit` times at most, `iterate(counter)` does an iteration and says whether to go on.

    `exits` change only in the last iteration, so the body never reads what an earlier one left in them.
    """
    trace = python_trace()
    limits.REGION_DEPTH.enforce(len(trace.builder.open_regions))
    loop = _Loop(site, limit, iterate, exits)
    for attempt in range(_MOST_PASSES):
        is_settled = loop.trace_body()
        if attempt == 0 and (lesson := ("no rounds", site)) not in trace.lessons and (found := Round.of(loop.ends)):
            repeat(site, go, found.count(limit), partial(found.iterate, iterate, limit, lesson), (*exits, found.turn))
            return found.finish(site)
        if is_settled:
            with trace.checker.own_checks():
                loop.finish(as_flag_value(go))
            return raise_if_certain(trace)
    raise trace.refusal(
        f"{loop.unsettled} is another kind of thing after each iteration, or shares memory in another way; "
        "if it is an array, assign a .copy() to it"
    )


def _types(form: Form, new_size: Callable[[], Size]) -> Iterator[TensorType]:
    if isinstance(form, Number):
        yield TensorType(form.dtype, ())
    elif isinstance(form, Array):
        yield TensorType(form.dtype, tuple(new_size() if size is None else size for size in form.shape))
    elif isinstance(form, Listed):
        yield TensorType(int64, ())
        yield from (TensorType(each.dtype, (new_size(), *each.shape)) for each in _types(form.element, new_size))
    elif isinstance(form, Parts | Options):
        yield from [TensorType(int64, ())] * (isinstance(form, Options) and bool(form.forms))
        yield from (each for inner in form.forms for each in _types(inner, new_size))


class _Loop:
    def __init__(
        self, site: Hashable, limit: Size | None, iterate: Callable[[Size], Flag], exits: Collection[Place]
    ) -> None:
        self._trace = python_trace()
        self._site, self._limit, self._iterate, self._exits = site, limit, iterate, exits
        self._join = Join(site)
        self._forms: dict[Place, Form] = {}
        self._copied_lists: set[Place] = set()  # Those that outgrow their room in an iteration.
        self.unsettled = ""

    def _carried(self) -> dict[Place, Form]:
        return {each: form for each, form in self._forms.items() if each not in self._exits}

    def _has_room(self, place: Place) -> bool:
        return isinstance(place, Contents) and type(self._forms[place]) is Listed and place not in self._copied_lists

    def _params(self, forms: dict[Place, Form]) -> dict[Place, list[Value]]:
        builder = self._trace.builder
        return {
            place: list(map(builder.new_value, _types(form, lambda: builder.new_symbol("size"))))
            for place, form in forms.items()
        }

    def trace_body(self) -> bool:
        """Says whether the forms that it started with cover what it ended with."""
        trace, join, builder = self._trace, self._join, self._trace.builder
        self._counter = builder.new_symbol("iteration")
        # A loop that makes room for lists runs in stretches, and counts from the start of each.
        self._base = builder.new_symbol("done") if any(map(self._has_room, self._forms)) else 0
        self._own_params = self._params(carried := self._carried())
        before = len(trace.outside_writes), trace.checker.check_count
        changes: dict[Any, Any] = {}
        self._arrays: dict[Storage, tuple[Value, Value]] = {}
        with trace.scope(changes) as self._body:
            trace.loops[self._body] = self._arrays
            if join.is_exact:
                trace.exact_regions.add(self._body)
            if self._limit is not None:
                trace.counters[self._counter] = symbolic.loop_variable(f"${self._counter}", self._limit - self._base)
            forms = (_with_room(form, _ROOM * self._has_room(at)) for at, form in carried.items())
            things, self._slots = join.things(forms, (each for params in self._own_params.values() for each in params))
            self._entering = dict(zip(carried, things))
            for place, thing in self._entering.items():
                place.set(thing)
            goes_on, self._go = run_way(trace, lambda: self._iterate(self._base + self._counter))
        with trace.checker.own_checks():
            is_settled = self._settle(changes, goes_on)
        del trace.loops[self._body]
        trace.counters.pop(self._counter, None)
        for storage, (outer, _) in self._arrays.items():
            storage.put(outer)
        # A check that came before an array's first write must hand over that of the iteration before.
        has_missed_writes = len(trace.outside_writes) > before[0] and trace.checker.check_count > before[1]
        return is_settled and not has_missed_writes

    def _settle(self, changes: dict[Any, Any], goes_on: bool) -> bool:
        trace, join = self._trace, self._join
        places = dict.fromkeys([*self._forms, *(each for each in changes if not isinstance(each, Storage))])
        self.ends = {each: changes.get(each, each.get()) if goes_on else NOTHING for each in places}
        join.take_up({})
        known = {each: self._forms.get(each) or join.form_of(each.get()) for each in places}
        with trace.scope(changes, self._body):
            join.take_up(self.ends)
            forms = {each: _with_room(join.covering(known[each], join.form_of(self.ends[each]))) for each in places}
            require_one_form_for_contents(forms)
            wider = [each for each in places if forms[each] != _with_room(known[each]) and each not in self._exits]
            # One that is as it was, or has no use, needs no carrying.
            self._forms = {
                each: forms[each] for each in places if each in self._forms or self._differs(each, forms, known)
            }
            wider += [each for each in self._carried() if each not in self._own_params]
            wider += self._outgrown() if goes_on and not wider else []
            if wider:
                self.unsettled = wider[0].name
                return False
            self._own_params |= self._params({at: form for at, form in self._forms.items() if at in self._exits})
            self._end_leaves = {each: self._leaves_at_end(each) for each in self._own_params}
            self._array_ends = {each: each.contents for each in self._arrays}
            self._go = as_flag_value(False if self._go is NOTHING else self._go)
            self._never_stops = trace.known_truth(self._go) is True
            self._ran = number(True, bool_)
        self._written = [each for each in changes if isinstance(each, Storage)]
        return True

    def _differs(self, place: Place, forms: dict[Place, Form], known: dict[Place, Form]) -> bool:
        return self.ends[place] is not NOTHING and (forms[place] != known[place] or not _is_constant(forms[place]))

    def _outgrown(self) -> list[Place]:
        found = []
        for place in filter(self._has_room, self._forms):
            rows, params = rows_in(self.ends[place]), self._own_params[place]
            if rows is None or [each.type for each in rows.columns] != [each.type for each in params[1:]]:
                found.append(place)
        self._copied_lists.update(found)
        return found

    def _leaves_at_end(self, place: Place) -> list[Leaf]:
        if self.ends[place] is NOTHING:
            return list(map(Leaf, self._own_params[place]))
        return self._join.leaves(self._forms[place], self.ends[place])

    # After the last pass

    def finish(self, go: Value) -> None:
        trace, join = self._trace, self._join
        places = list(self._own_params)
        join.take_up({})
        before = {each: each.get() for each in places}
        starts = {each: join.leaves(self._forms[each], before[each]) for each in places}
        ends = [leaf for each in places for leaf in self._end_leaves[each]]
        self._require_no_hidden_writes([leaf for each in places for leaf in starts[each]], ends)
        with trace.at_user_line():
            _, ran, *results = self._emit(go, starts)
        things, copies = join.things((self._forms[each] for each in places), results)
        for storage, value in zip(self._arrays, results[len(ends) :]):
            if storage in self._written:
                storage.replace(value)
        for place, thing in zip(places, things):
            place.set(self._counted(place, before[place], thing))
        link_copies(copies, ends, join, join.lesson)
        is_entered = trace.known_truth(go) and (self._limit is None or trace.truth_of(less(0, self._limit)))
        self._link_to_starts(copies, starts, before, True if is_entered else ran)

    def _require_no_hidden_writes(self, starts: Sequence[Leaf], ends: Sequence[Leaf]) -> None:
        """Only now is it known which arrays the carried copies may be, in some iteration."""
        slots = [each for each in self._slots if each]
        link_copies(self._slots, starts, self._join, self._join.lesson)
        count = -1
        while count != (count := sum(len(each.links) for each in slots)):
            link_copies(self._slots, ends, self._join, self._join.lesson)
        for storage in (*self._written, *(each for each in slots if each.is_written or each.cloud)):
            storage.cloud_links()
        for storage in (*self._arrays, *(each for each in slots if each.is_read)):
            storage.require_clear()

    def _link_to_starts(
        self, copies: Sequence[Storage | None], starts: dict[Place, list[Leaf]], before: dict[Place, Any], ran: Flag
    ) -> None:
        """A variable that each iteration renews is its first array only after none, which a branch can tell."""
        join, entry = self._join, (self._site, "entry")
        kept = {*filter(None, self._slots)}
        leaves: dict[Hashable, list[Leaf]] = {join.lesson: [], ("exact", entry): []}
        for place, own in starts.items():
            reach = (each for leaf in self._end_leaves[place] for it in leaf.sources for each in (it, *it.links))
            is_renewed = not any(
                each in kept or (join.is_outer(each) and each is not join.trace.listed) for each in reach
            )
            lesson = ("exact", entry) if is_renewed else join.lesson
            if is_renewed and (ran is True or lesson in join.trace.lessons) and any(leaf.sources for leaf in own):
                fork(ran, lambda: None, lambda place=place: place.set(before[place]), entry)  # type: ignore[misc]
                own = [Leaf(leaf.value) for leaf in own]
            for each, found in leaves.items():
                found += own if each == lesson else [Leaf(leaf.value) for leaf in own]
        for each, found in leaves.items():
            link_copies(copies, found, join, each)

    def _counted(self, place: Place, start: Any, final: Any) -> Any:
        """A list that every iteration appends to has a length that is known before the loop."""
        rows, entering, end = (rows_in(each) for each in (final, self._entering.get(place), self.ends[place]))
        if not (rows and entering and end) or self._limit is None or not self._never_stops:
            return final
        if not isinstance(gain := end.count - entering.count, int):
            return final
        first = rows_in(start)
        count = (first.count if first else len(start)) + gain * symbolic.maximum(self._limit, 0)
        return type(final)([replace(rows, count=count)]) if isinstance(place, Contents) else final

    def _emit(self, go: Value, starts: dict[Place, list[Leaf]]) -> Sequence[Value]:
        builder, body = self._trace.builder, self._body
        flags = [builder.new_value(go.type) for _ in range(2)]
        body.params = [*flags, *(each for params in self._own_params.values() for each in params)]
        body.params += [param for _, param in self._arrays.values()]
        body.results = [
            flags[0] if self._never_stops else self._go,
            self._ran,
            *(leaf.value for each in self._end_leaves.values() for leaf in each),
        ]
        body.results += self._array_ends.values()
        for storage in self._arrays:
            self._trace.before_read(storage)
        initials = [go, number(False, bool_), *(leaf.value for each in starts.values() for leaf in each)]
        initials += [storage.contents for storage in self._arrays]
        position, lists = 2, {}
        for place, params in self._own_params.items():
            if self._has_room(place):
                lists[position] = range(position + 1, position + len(params))
            position += len(params)
        return self._in_stretches(initials, lists) if lists else self._loop(initials, self._limit, ())

    def _loop(self, initials: Sequence[Value], limit: Size | None, steady: Collection[int]) -> Sequence[Value]:
        defines = tuple(
            (at, axis, size)
            for at, param in enumerate(self._body.params)
            for axis, size in enumerate(param.shape)
            if at not in steady and self._join.outer_size(size) is None
        )
        attributes = {"counter": self._counter, "limit": limit, "defines": defines}
        return self._trace.builder.emit_node(control.loop, initials, attributes, [self._body])

    def _in_stretches(self, initials: Sequence[Value], lists: dict[int, range]) -> Sequence[Value]:
        """An outer loop doubles the lists' memory, and the loop itself runs for as long as that is sure to last.

        `lists` has the positions of each list's columns, under that of its length.
        """
        builder, limit = self._trace.builder, self._limit

        def define(symbol: Any, size: Size) -> None:
            builder.emit_node(define_size, [reshape(from_size(size), shape=())], {"symbol": symbol})

        def stretch(_: Symbol, go: Value, done: Value, *others: Value) -> list[Value]:
            values, lengths = [go, *others], []
            builder.emit_node(define_size, [done], {"symbol": self._base})
            for at, columns in lists.items():
                count = builder.define_size(values[at], "count")
                lengths.append(count // _ROOM + _FIRST_ITERATIONS)
                for column in columns:
                    old, shape = narrow(values[column], 0, 0, count), self._body.params[column].shape
                    define(shape[0], count + (spare := count + _ROOM * _FIRST_ITERATIONS))
                    grown = concat(old, full(with_entry(old.shape, 0, spare), 0, old.dtype), axis=0)
                    values[column] = conform(grown, shape, "a list changed its size")
            length = symbolic.minimum(*lengths, *([] if limit is None else [limit - self._base]))
            go, *results = self._loop(values, length, [column for each in lists.values() for column in each])
            if limit is not None:
                go &= as_flag_value(self._trace.flag_of(less(self._base + length, limit)))
            return [go, from_size(self._base + length), *results]

        go, _, *results = control.repeat([initials[0], number(0, int64), *initials[1:]], stretch)
        return [go, *results]


def _with_room(form: Form, room: int = 0) -> Form:
    return replace(form, room=room) if isinstance(form, Listed) else form


def _is_constant(form: Form) -> bool:
    return isinstance(form, Same) or (isinstance(form, Parts) and width(form) == 0)
