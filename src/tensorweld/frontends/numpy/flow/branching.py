"""Goes along both ways of a decision that only the run can make, and joins what the two have changed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NoReturn

from tensorweld.frontends.numpy.flow.forms import NO_FORM, Form, Listed, Options
from tensorweld.frontends.numpy.flow.items import NOTHING, Choice, class_of
from tensorweld.frontends.numpy.flow.joining import Join, Leaf, link_copies
from tensorweld.frontends.numpy.flow.places import Contents, Place, Variable
from tensorweld.frontends.numpy.flow.python_trace import Ended, PythonTrace, Thrown, python_trace
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.trace import Undecided
from tensorweld.frontends.numpy.tracer import Recipe, Tracer
from tensorweld.ir import limits
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.nodes import Region, Value
from tensorweld.ops.control import either_region
from tensorweld.ops.creation import number
from tensorweld.ops.logic import bitwise_not, bitwise_or, equal

Flag = Value | bool
Way = Callable[[], Any]

_MOST_DECISIONS = 8  # In one operation. Each doubles the work.


def negated(flag: Flag) -> Flag:
    if not isinstance(flag, Value):
        return not flag
    trace = python_trace()
    if flag in trace.conditions:
        return trace.flag_of(~trace.conditions[flag])
    return flag.node.operands[0] if flag.node and flag.op is bitwise_not else bitwise_not(flag)


def both(first: Flag, second: Flag) -> Flag:
    if not isinstance(first, Value):
        return first and second
    return first & second if isinstance(second, Value) else second and first


def as_flag_value(flag: Flag) -> Value:
    return flag if isinstance(flag, Value) else number(flag, bool_)


def as_bool(flag: Flag) -> Any:
    """The Python bool that the flag is."""
    return Tracer(python_trace(), flag, is_weak=True) if isinstance(flag, Value) else flag


def is_none(item: Any) -> bool:
    return item is None


def _positions(item: Choice) -> list[int]:
    """Of the options that are still possible."""
    return [at for at, each in enumerate(item.options) if each is not NOTHING]


def narrowed(item: Any) -> Any:
    """The item on a path where it is not None."""
    if type(item) is not Choice:
        return item
    rest = Choice(item.tag, tuple(NOTHING if each is None else each for each in item.options))
    return rest.options[_positions(rest)[0]] if len(_positions(rest)) == 1 else rest


def holds(item: Any, test: Callable[[Any], bool]) -> Flag:
    """Whether the item passes the test, for whichever option it is."""
    if type(item) is not Choice:
        return test(item)
    passing, failing = ([at for at in _positions(item) if test(item.options[at]) == it] for it in (True, False))
    if not passing or not failing:
        return not failing
    flag = reduce(bitwise_or, (equal(item.tag, at) for at in (passing if failing[0] < passing[0] else failing)))
    # With two options this is the flag that `settled` asks about, so a branch on it settles the item.
    return flag if failing[0] < passing[0] else bitwise_not(flag)


def settled(item: Any) -> Any:
    """The option that the item is on this path. Call it within `along_all_ways`."""
    if type(item) is Choice:
        trace, options = python_trace(), item.options
        kinds = dict.fromkeys(class_of(each).__name__ for each in options if each is not NOTHING)
        message = f"this is {'one of several of type ' * (len(kinds) == 1)}{' or '.join(kinds)}, depending on the run"
        first, *others = _positions(item)
        item = options[next((at for at in others if trace.decided(equal(item.tag, at), message)), first)]
    if type(item) is Recipe:
        args = settled_within(item.args)
        with python_trace().checker.unchecked():  # The view has been made once already.
            return item.result(item.traced, args, item.kwargs)
    return item


def settled_within(item: Any) -> Any:
    """Also in tuples and slices, which make up an index or a shape."""
    item = settled(item)
    if type(item) is slice:
        return slice(*map(settled, (item.start, item.stop, item.step)))
    return tuple(map(settled_within, item)) if type(item) is tuple else item


def along_all_ways(action: Way, site: Hashable = None, depth: int = 0) -> Any:
    """Does something that may need to know a flag, once for each answer. It must ask before it changes anything."""
    trace = python_trace()
    write_count = trace.write_count
    try:
        return action()
    except Undecided as question:
        flag = question.flag
        if trace.write_count != write_count or depth >= _MOST_DECISIONS or not trace.can_use(flag):
            raise trace.refusal(question.message, question.location) from None

    def again() -> Any:
        return along_all_ways(action, site, depth + 1)

    return fork(flag, again, again, site)


def for_each_option(item: Any, action: Callable[[Any], Any], site: Hashable = None) -> Any:
    """The action may do anything, since the item is settled first."""
    try:
        chosen = settled(item)
    except Undecided as question:
        flag = question.flag
    else:
        return action(chosen)
    again = partial(for_each_option, item, action, site)
    return fork(flag, again, again, site)


def unless_raising(action: Way) -> Any:
    """Skips the action on the paths where an exception is on its way."""
    pending = python_trace().pending
    if pending.get() is None:
        return action()

    def calmly() -> Any:
        pending.set(None)
        return action()

    def skip() -> Any:
        pending.set(narrowed(pending.get()))
        return NOTHING

    return fork(holds(pending.get(), is_none), calmly, skip)


def run_way(trace: PythonTrace, way: Way) -> tuple[bool, Any]:
    """Whether the run can get past the way, and its result. No exception can leave a region as it is."""
    try:
        return True, way()
    except Ended:
        return False, NOTHING
    except Thrown as thrown:
        error = thrown.error
    if holds(error, lambda each: trace.catches(class_of(each))) is True:
        trace.pending.set(error)
        return True, NOTHING
    try:
        for_each_option(error, partial(_fail_unless_caught, trace))
    except Ended:
        return False, NOTHING
    except Thrown as thrown:
        trace.pending.set(thrown.error)
    return True, NOTHING


def _fail_unless_caught(trace: PythonTrace, error: Any) -> NoReturn:
    if trace.catches(class_of(error)):
        raise Thrown(error)
    trace.world.fail(error)
    raise Ended


def raise_if_certain(trace: PythonTrace) -> None:
    if holds(error := trace.pending.get(), is_none) is False:
        trace.pending.set(None)
        raise Thrown(error)


class _Side:
    def __init__(self, flag: Value, truth: bool, way: Way) -> None:
        self._trace, self._flag, self._truth = python_trace(), flag, truth
        self.changes: dict[Any, Any] = {}
        self.region: Region | None = None
        with self.entered() as self.region:
            self.goes_on, self.result = run_way(self._trace, way)

    @contextmanager
    def entered(self) -> Iterator[Region]:
        self._trace.known[self._flag] = self._truth
        try:
            with self._trace.scope(self.changes, self.region) as region:
                yield region
        finally:
            del self._trace.known[self._flag]


def fork(flag: Flag, if_true: Way, if_false: Way, site: Hashable = None) -> Any:
    """The result of one of the two ways, with its changes. `site` names the decision across traces."""
    trace = python_trace()
    if (truth := trace.known_truth(flag)) is None and trace.decides(site) and trace.can_know(flag):
        truth = bool(as_bool(flag))
    if truth is not None:
        return (if_true if truth else if_false)()
    assert isinstance(flag, Value)
    with trace.unless_decided(site, flag):
        if flag.node and flag.op is bitwise_not:
            flag, if_true, if_false = flag.node.operands[0], if_false, if_true
        limits.REGION_DEPTH.enforce(len(trace.builder.open_regions))
        join = Join(site)
        result = _joined(flag, [_Side(flag, True, if_true), _Side(flag, False, if_false)], join)
    raise_if_certain(trace)
    return result


def _joined(flag: Value, sides: list[_Side], join: Join) -> Any:
    trace, result = join.trace, Variable("the result", NOTHING)
    changed = list(dict.fromkeys(place for side in sides if side.goes_on for place in side.changes))
    storages: list[Storage] = [each for each in changed if isinstance(each, Storage)]
    places: list[Place] = [result, *(each for each in changed if not isinstance(each, Storage))]
    held = [
        {each: side.changes.get(each, each.get()) if side.goes_on else NOTHING for each in places} for side in sides
    ]
    for side, items in zip(sides, held):
        items[result] = side.result
    # What one path leaves as it was, and the other has no use for, stays as it is.
    places = [each for each in places if not all(it[each] is NOTHING or it[each] is each.get() for it in held)]
    forms: dict[Place, Form] = dict.fromkeys(places, NO_FORM)
    leaves: list[list[Leaf]] = []
    with trace.checker.own_checks():
        for side, items in zip(sides, held):
            with side.entered():
                join.take_up(items)
                forms = {each: join.covering(form, join.form_of(items[each])) for each, form in forms.items()}
        require_one_form_for_contents(forms)
        for side, items in zip(sides, held):
            with side.entered():
                join.take_up(items)
                leaves.append([leaf for each, form in forms.items() for leaf in join.leaves(form, items[each])])
                leaves[-1] += [Leaf(each.contents) for each in storages]
        values = _results(flag, sides, leaves)
        things, copies = join.things(forms.values(), values)
    if not any(side.goes_on for side in sides):
        raise Ended
    for each in leaves:
        link_copies(copies, each, join, join.lesson)
    for place, thing in zip(places, things):
        place.set(thing)
    for storage, value in zip(storages, values[len(copies) :]):
        storage.replace(value)
    return result.get()


def _results(flag: Value, sides: list[_Side], leaves: list[list[Leaf]]) -> list[Value]:
    """Equal pairs are one result, so that two variables which change together share their tag."""
    pairs = [(first.value, second.value) for first, second in zip(*leaves)]
    distinct = list(dict.fromkeys(pairs))
    regions = [side.region for side in sides if side.region]
    for at, region in enumerate(regions):
        region.results = [pair[at] for pair in distinct]
    if not distinct and not any(node.effects for region in regions for node in region.nodes):
        return []
    with python_trace().at_user_line():
        results = dict(zip(distinct, either_region(flag, *regions)))
    return [results[pair] for pair in pairs]


def require_one_form_for_contents(forms: dict[Place, Form]) -> None:
    for place, form in forms.items():
        can_be_rows = type(place.owner) is list or (type(place.owner) is deque and place.owner.maxlen is None)
        if isinstance(place, Contents) and (
            isinstance(form, Options) or (isinstance(form, Listed) and not can_be_rows)
        ):
            raise python_trace().refusal(
                f"what this {type(place.owner).__name__} holds depends on the run; only a list of numbers, of arrays "
                "of one shape, or of tuples of those, can change its length in a branch or loop"
            )
