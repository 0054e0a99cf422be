"""Operators, subscripts and truth, for whatever the interpreter holds."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow import lists, parts
from tensorweld.frontends.numpy.flow.branching import (
    Flag,
    as_bool,
    for_each_option,
    fork,
    holds,
    negated,
    unless_raising,
)
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    NOTHING,
    Choice,
    Deferred,
    Handle,
    HandleMethod,
    Refused,
    TracedRange,
    class_of,
    is_kind,
    rows_in,
)
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.functions.scalars.numbers import COMPARISONS, is_python_number
from tensorweld.frontends.numpy.lifting import as_size, is_python_int
from tensorweld.frontends.numpy.outside import float_errors
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.libraries import is_pure
from tensorweld.frontends.numpy.outside.reading import Source, fixed
from tensorweld.frontends.numpy.python import calling, iteration, mixed_numbers, natives, objects, outsiders, prelude
from tensorweld.frontends.numpy.stand_in import OVERRIDES, StandIn
from tensorweld.frontends.numpy.tracer import Recipe, TracedInt, Tracer, traced_int
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, less
from tensorweld.ir.shapes.symbolic import Sym, free
from tensorweld.support.errors import IndexingError

_MOST_BRANCHED_ELEMENTS = 64
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NUMBERS = frozenset([Tracer, TracedInt, int, float, bool, complex])


def with_options(action: Callable[..., Any], *items: Any) -> Any:
    """Does it for each combination of what the items may be."""

    def from_item(done: tuple[Any, ...]) -> Any:
        for position in range(len(done), len(items)):
            if type(items[position]) in (Choice, Recipe):
                chosen = lambda each, before=done: from_item((*before, each))  # noqa: E731
                return for_each_option(items[position], chosen, python_trace().site)
            done += (items[position],)
        return action(*done)

    return unless_raising(partial(from_item, ()))


def _is_symbolic(item: Any) -> bool:
    return isinstance(item.size, Sym) if type(item) is TracedInt else type(item) is Tracer


# Truth


def truth(item: Any) -> Flag:
    found = item if type(item) is bool else with_options(_as_bool, item)
    return found.value if type(found) is Tracer else found is True


def _as_bool(item: Any) -> Any:
    trace = python_trace()
    if type(item) is Tracer:
        return natives.natively(lambda: as_bool(item.flag()))
    if type(item) is TracedInt:
        return as_bool(trace.flag_of(Condition(as_size(item), "!=")))
    if (method := objects.users_method(item, "__bool__")) is not None:
        return calling.call(method, ())
    if is_kind(item, list | dict | deque | TracedRange) or objects.users_method(item, "__len__"):
        return _as_bool(length(item))
    if is_kind(item, tuple):
        return len(item) > 0
    is_sized = hasattr(class_of(item), "__len__") or hasattr(class_of(item), "__bool__")
    return natives.call(bool, (item,), is_operator=True) if is_sized else True


def first_and(flag: Flag, second: Callable[[], Flag], site: Any = None) -> Flag:
    return truth(fork(flag, lambda: as_bool(second()), lambda: False, site))


def is_same(left: Any, right: Any) -> Any:
    if type(left) is Choice and (right is None or type(right) is type):
        return as_bool(holds(left, lambda each: each is right))
    return with_options(_is_same, left, right)


def _is_same(left: Any, right: Any) -> Any:
    if left is right:
        return True
    if class_of(left) is not class_of(right):
        return False
    if class_of(left) is bool:
        return operate(operator.eq, left, right)
    if class_of(left) is int:  # Which equal ints are one object is up to the interpreter.
        return operate(operator.eq, left, right)
    sources = [world().origin_of(each) for each in (left, right)]
    if sources[0] and sources[1]:
        return _guarded_identity(sources[0], sources[1])
    for source, other in zip(sources, (right, left)):
        if source and type(other) is float:  # As `np.nan`.
            return _guarded_identity(source, fixed(other))
        if source and parts.is_plain(other) and not python_trace().is_born(other):  # A library's sentinel.
            return _guarded_identity(source, fixed(other)) if is_pure(type(other)) else False
    if type(left) is type(right) is Tracer:
        python_trace().reconsider(left.storage.links.get(right.storage))
    return False


def _guarded_identity(first: Source, second: Source) -> bool:
    answer = world().reading.value(first) is world().reading.value(second)
    world().reading.guard("which objects are the same", "({0} is {1}) is {2}", first, second, answer)
    return answer


def length(item: Any) -> Any:
    trace = python_trace()
    if (method := objects.users_method(item, "__len__")) is not None:
        return calling.call(method, ())
    if type(item) is Tracer and item.ndim:
        return item.shape[0]
    if type(item) is TracedRange:
        return traced_int(trace, symbolic.maximum(iteration.counted(item).count, 0))  # type: ignore[union-attr, arg-type]
    if is_kind(item, StandIn):
        natives.throw(TypeError(f"object of type {class_of(item).__name__!r} has no len()"))
    if is_kind(item, list | tuple | deque):
        return traced_int(trace, rows.count) if (rows := rows_in(world().filled(item))) else len(item)
    if is_kind(item, dict):
        return natives.natively(lambda: len(natives.present_entries(item)))
    return natives.call(len, (item,), is_operator=True)


# Operators


def operate(function: Any, *operands: Any) -> Any:
    if (plain := mixed_numbers.as_numpys(function, operands)) is not None:
        return unless_raising(lambda: mixed_numbers.typed_as_given(_operate(function, *plain), operands))
    return with_options(partial(_operate, function), *operands)


def _operate(function: Any, *operands: Any) -> Any:
    trace, name = python_trace(), function.__name__.rstrip("_")
    if function in COMPARISONS and all(map(is_python_int, operands)) and any(map(_is_symbolic, operands)):
        sizes = list(map(as_size, operands))
        if all(isinstance(each, Sym) or abs(each) < 2**62 for each in sizes):
            return as_bool(trace.flag_of(COMPARISONS[function](*sizes)))
    if _NUMBERS.issuperset(map(type, operands)):
        result = natives.call(function, operands, is_operator=True)
        if "over" in trace.error_modes:
            with_options(partial(float_errors.check_scalar, function, operands), result)
        return result
    if (found := _by_users_method(name, operands)) is not NotImplemented:
        return found
    first = operands[0]
    if name in ("add", "iadd", "mod", "imod") and class_of(first) is str and natives.holds_traced(operands):
        return Deferred(function, natives.frozen(operands))
    if type(first) is list and name == "iadd":
        calling.call(first.extend, operands[1:])
        return first
    if name in ("add", "mul") and list in map(type, operands) and (found := _on_lists(name, *operands)) is not None:
        return found
    return natives.call(function, operands, is_operator=True)


def _by_users_method(name: str, operands: tuple[Any, ...]) -> Any:
    is_in_place = name.startswith("i") and name != "invert"
    plain = name[1:] if is_in_place else name
    tries = [(name, operands)] * is_in_place + [(plain, operands)]
    if len(operands) == 2 and name != "delitem" and not is_kind(operands[0], np.ndarray):
        is_deferred_to = type(operands[0]) is not Tracer or getattr(type(operands[1]), "__array_ufunc__", 0) is None
        tries += [(_MIRRORED.get(plain, f"r{plain}"), operands[::-1])] * is_deferred_to
        first, second = map(class_of, operands)
        if is_deferred_to and first is not second and issubclass(second, first):  # A subclass is asked first.
            special = f"__{tries[-1][0]}__"
            if plain in _MIRRORED or getattr(second, special, None) is not getattr(first, special, None):
                tries[-2:] = tries[:-3:-1]
    for special, (owner, *others) in tries:
        method = objects.users_method(owner, f"__{special}__")
        if method is not None and (result := calling.call(method, tuple(others))) is not NotImplemented:
            return result
    if name == "ne" and (result := _by_users_method("eq", operands)) is not NotImplemented:
        return as_bool(negated(truth(result)))
    return NotImplemented


def _on_lists(name: str, left: Any, right: Any) -> Any:
    trace = python_trace()
    if name == "add" and type(left) is type(right):
        has_rows = [each for each in (left, right) if rows_in(world().filled(each))]
        return trace.born(lists.joined(left, right) if has_rows else left + right)
    items, count = (left, right) if type(left) is list else (right, left)
    is_repeated = name == "mul" and type(count) is TracedInt and len(world().filled(items)) == 1
    if is_repeated and _is_symbolic(count) and _is_number(items[0]) and not trace.decides(trace.site):
        with trace.unless_decided(trace.site, as_size(count)):
            return trace.born(lists.repeated(items[0], as_size(count)))
    return None


def contains(owner: Any, item: Any) -> Any:
    return with_options(_contains, owner, item)


def _contains(owner: Any, item: Any) -> Any:
    if (method := objects.users_method(owner, "__contains__")) is not None:
        return as_bool(truth(calling.call(method, (item,))))
    if type(owner) is Handle and outsiders.is_readable(owner):
        return outsiders.result_of(HandleMethod(owner, "__contains__"), (item,), {})
    if type(owner) is Tracer:
        return as_bool(truth(natives.call(np.any, (operate(operator.eq, owner, item),))))
    if is_kind(owner, dict | set | frozenset) and _is_symbolic(item):
        owner = natives.keys_of(owner) if is_kind(owner, dict) else tuple(world().filled(owner))
    elif is_kind(owner, dict):
        return _entry(owner, item, lambda: False, lambda _: True)
    if is_kind(owner, list | tuple | range | TracedRange | iteration.Generator) and natives.holds_traced((owner, item)):
        return calling.call_prelude(prelude.contains, owner, item)
    return natives.call(operator.contains, (owner, item), is_operator=True)


# Subscripts


def _place_of(owner: Any, key: Any) -> Any:
    return python_trace().item(owner, natives.as_key(key))


def _entry(owner: Any, key: Any, if_missing: Callable[[], Any], if_present: Callable[[Any], Any]) -> Any:
    found = objects.read(_place_of(owner, key), lambda: MISSING)
    if type(found) is Choice and any(each is MISSING for each in found.options):
        return for_each_option(found, lambda each: if_missing() if each is MISSING else if_present(each))
    return if_missing() if found is MISSING else if_present(found)


def entry_or(owner: Any, key: Any, if_missing: Callable[[], Any]) -> Any:
    """A key that only the run knows is compared with each of the dict's."""
    if not _is_symbolic(key) or natives.can_be_concretised(key):
        return _entry(owner, key, if_missing, lambda found: found)
    keys = natives.keys_of(owner)

    def from_key(position: int) -> Any:
        if position == len(keys):
            return if_missing()
        found = partial(entry_or, owner, keys[position], if_missing)
        return fork(truth(operate(operator.eq, key, keys[position])), found, partial(from_key, position + 1))

    _require_few(len(keys))
    return from_key(0)


def _require_few(count: int) -> None:
    if count > _MOST_BRANCHED_ELEMENTS:
        raise python_trace().refusal(
            f"which of these {count} entries is meant depends on the run; put them in an array"
        )


def _is_number(item: Any) -> bool:
    if type(item) is Choice:
        return all(map(_is_number, item.options))
    return is_python_number(item) or is_kind(item, np.number | np.bool_) or (type(item) is Tracer and item.is_scalar)


def _is_row(item: Any) -> bool:
    return all(map(_is_number, item)) if type(item) is tuple else _is_number(item)


def get_item(owner: Any, index: Any) -> Any:
    return with_options(_get_item, owner, index)


def _get_item(owner: Any, index: Any) -> Any:
    if is_python_number(owner):
        natives.throw(TypeError(f"{class_of(owner).__name__!r} object is not subscriptable"))
    if type(owner) is Tracer:
        return natives.call(operator.getitem, (owner, _as_index(index)), is_operator=True)
    if (method := objects.users_method(owner, "__getitem__")) is not None:
        return calling.call(method, (index,))
    if is_kind(owner, dict):
        return get_entry(owner, index)
    if type(owner) in (Handle, Refused) and outsiders.is_readable(owner):
        return outsiders.entry(owner, index)
    if is_kind(owner, list | tuple | deque) and class_of(index) is bool:
        index = calling.call(int, (index,))
    index = _as_index(index) if objects.users_method(index, "__index__") else index
    if is_kind(owner, deque) and type(index) is not slice:
        return _of_sequence(list(world().filled(owner)), index)
    if is_kind(owner, list | tuple):
        return _of_sequence(world().filled(owner), index)
    if type(owner) in (range, TracedRange) and type(index) is not slice and natives.holds_traced((owner, index)):
        return _get_item(calling.as_array(owner), index).item()
    if type(owner) in _GRIDS:
        return natives.call(OVERRIDES[type(owner)], (index,))
    return natives.call(operator.getitem, (owner, index), is_operator=True)


_GRIDS = (type(np.mgrid), type(np.ogrid), type(np.r_), type(np.c_))


def get_entry(owner: Any, key: Any) -> Any:
    """`dict.__getitem__`."""
    return entry_or(owner, key, partial(_missing_key, owner, key))


def set_entry(owner: Any, key: Any, item: Any) -> None:
    """`dict.__setitem__`."""
    python_trace().assign(_place_of(owner, key), item)


def _as_index(index: Any) -> Any:
    if (method := objects.users_method(index, "__index__")) is not None:
        return calling.call(method, ())
    if type(index) is tuple:
        return tuple(map(_as_index, index))
    rows = rows_in(world().filled(index)) if type(index) is list else None
    return index if rows is None else lists.as_array(rows, may_be_empty=False)


def _missing_key(owner: Any, key: Any) -> Any:
    if is_kind(owner, defaultdict) and owner.default_factory is not None:
        set_item(owner, key, made := calling.call(owner.default_factory, ()))
        return made
    if hasattr(type(owner), "__missing__") and not is_kind(owner, defaultdict):
        return calling.call(objects.get_attribute(owner, "__missing__"), (key,))
    natives.throw(calling.call(KeyError, (key,)))


def _of_sequence(items: Any, index: Any) -> Any:
    trace = python_trace()
    bounds = (index.start, index.stop) if type(index) is slice else (index,)
    is_symbolic = any(map(_is_symbolic, bounds))
    is_listed = is_symbolic and len(items) > 0 and all(map(_is_row, items))
    if rows_in(items) or (is_listed and not (is_kind(items, tuple) and natives.can_be_concretised(index))):
        return natives.natively(partial(lists.read, items if is_kind(items, list) else list(items), index))
    if not is_symbolic or type(index) is slice or natives.can_be_concretised(index):
        base = tuple if is_kind(items, tuple) else list
        found = natives.natively(lambda: base.__getitem__(items, natives.concretised(index)))
        return trace.born(found) if type(index) is slice else found
    position = as_size(index)
    if trace.open_needless and not free(position).isdisjoint(trace.counters):
        raise trace.refusal("this list is indexed by the counter of a loop")  # Which is then unrolled.
    _require_few(len(items))
    for fits in (less(position, len(items)), at_least(position, -len(items))):
        natives.natively(partial(trace.builder.require, fits, IndexingError, "list index out of range"))

    def among(low: int, high: int) -> Any:
        if high - low == 1:
            return items[low]
        middle = (low + high) // 2
        is_low = trace.flag_of(less(position % len(items), middle))
        return fork(is_low, partial(among, low, middle), partial(among, middle, high), trace.site)

    return among(0, len(items)) if items else NOTHING


def set_item(owner: Any, index: Any, item: Any) -> None:
    with_options(lambda owner, index: _set_item(owner, index, item), owner, index)


def _set_item(owner: Any, index: Any, item: Any) -> None:
    if (method := objects.users_method(owner, "__setitem__")) is not None:
        calling.call(method, (index, item))
    elif is_kind(owner, dict):
        set_entry(owner, index, item)
    elif type(owner) is list and type(index) is not slice:
        is_listed = _is_symbolic(index) and all(map(_is_row, (item, *world().filled(owner))))
        if rows_in(world().filled(owner)) or is_listed:
            natives.natively(partial(lists.write, owner, index, item))
        else:
            natives.changing(owner, lambda: owner.__setitem__(natives.concretised(index), item))
    elif type(owner) is Tracer:
        if python_trace().error_modes and type(item) is Tracer and not item.is_weak:
            natives.call(OVERRIDES[np.astype], (item, owner.dtype))  # For the errors of the cast.
        with_options(
            lambda each: natives.call(operator.setitem, (owner, _as_index(index), each), is_operator=True),
            calling.as_array(item),
        )
    else:
        natives.call(operator.setitem, (owner, index, item), is_operator=True)
