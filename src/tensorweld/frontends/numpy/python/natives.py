"""The border with code that runs as it is: NumPy, built-in functions, and other libraries that only compute."""

from __future__ import annotations

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import BuiltinMethodType, MethodType
from typing import Any, NoReturn

import numpy as np

from tensorweld.frontends.numpy.flow import lists, parts
from tensorweld.frontends.numpy.flow.branching import along_all_ways, settled
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    UNTOUCHED,
    Choice,
    Closure,
    Deferred,
    Handle,
    Refused,
    Special,
    TracedRange,
    is_kind,
    rows_in,
)
from tensorweld.frontends.numpy.flow.places import Contents, are_identical
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_size
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.libraries import is_users, title
from tensorweld.frontends.numpy.python.unseen import watched_code
from tensorweld.frontends.numpy.stand_in import CALLBACK_ADVICE, StandIn
from tensorweld.frontends.numpy.trace import Undecided
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer
from tensorweld.ir.dtypes import SHORT_NAMES
from tensorweld.runtime.arguments import has_own_arithmetic
from tensorweld.support.errors import ArgumentError, DTypeError, TensorweldError, UnsupportedError

_ATOMS = frozenset([Tracer, TracedInt, int, float, bool, complex, str, type(None), type(Ellipsis), type])


def throw(error: Any) -> NoReturn:
    """Raises an exception of the user's program."""
    raise python_trace().thrown(error)


def _is_our_fault(error: Exception) -> bool:
    """Whether one of our own modules raised it by accident, in which case no program may catch it."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    name = last.tb_frame.f_globals.get("__name__", "") if last else ""
    is_inner = name.startswith("tensorweld.") and not name.startswith("tensorweld.frontends.numpy.python")
    return is_inner and not isinstance(error, ArithmeticError)


def natively(action: Callable[[], Any]) -> Any:
    """Does what may raise as Python would, or may need to know a flag."""
    trace = python_trace()

    def tried() -> Any:
        try:
            return action()
        except (Undecided, RecursionError, MemoryError):
            raise
        except Exception as error:
            is_ours = isinstance(error, TensorweldError)
            is_pythons = trace.checker.is_pythons(error) if is_ours else not _is_our_fault(error)  # type: ignore[arg-type]
            if not is_pythons and error is not trace.crossing_error:
                raise
            throw(trace.checker.as_of_the_run(error))

    return along_all_ways(tried, trace.site)


def settled_now(item: Any) -> Any:
    """For where the interpreter cannot go on along several ways."""
    try:
        return settled(item)
    except Undecided as question:
        raise python_trace().refusal(question.message) from None


def require_local(item: Any) -> None:
    """Its state is hidden, so a branch could not undo a change of it."""
    if python_trace().birthplace(item) is not python_trace().region:
        raise python_trace().refusal(f"this {type(item).__name__} cannot be used in a branch or loop; make it a list")


def holds_traced(item: Any) -> bool:
    if type(item) in _ATOMS:
        return type(item) in (Tracer, TracedInt)
    return any(is_kind(each, StandIn | Special) or world().is_shadow(each) for each in parts.within(item))


# From the interpreter to a library


def rebuilt(item: Any, change: Callable[[Any], Any]) -> Any:
    """A container with its parts changed, which is itself if none did."""
    if (found := parts.take_apart(item)) is None:
        return item
    outline, old = found
    new = list(map(change, old))
    return item if are_identical(old, new) else outline(new)


def present_entries(item: Any) -> Any:
    """A dict without the keys that are absent on this path."""
    world().fill(item)
    places = (python_trace().item(item, key) for key, each in dict.items(item) if type(each) is Choice)
    doubtful = {each.key: each for each in places if any(it is MISSING or it is UNTOUCHED for it in each.get().options)}
    if not doubtful:
        return item
    found = {key: settled(each.get()) for key, each in doubtful.items()}
    found = {key: world().original(doubtful[key]) if each is UNTOUCHED else each for key, each in found.items()}
    return {key: it for key, each in dict.items(item) if (it := found.get(key, each)) is not MISSING}


def keys_of(item: Any) -> tuple[Any, ...]:
    keys = settled_now(natively(lambda: tuple(parts.dict_base(found := present_entries(item)).keys(found))))
    python_trace().require_known_order(item)
    return keys  # type: ignore[no-any-return]


def for_library(item: Any, entered: set[int] | None = None) -> Any:
    """The item with nothing in it that only the interpreter understands. Stand-ins stay."""
    if type(item) in _ATOMS:
        return item
    item, entered = settled(item), set() if entered is None else entered
    if type(item) is Deferred:
        return item.function(*concretised(item.args), **concretised(item.kwargs))
    if type(item) is BuiltinMethodType and parts.is_mutable(item.__self__):
        return parts.builtin_method(for_library(item.__self__, entered), item.__name__)
    if type(item) is TracedRange:
        return range(item.start, item.stop, item.step)
    if type(item) is Handle:
        raise python_trace().refusal(f"a {item.kind.__name__} cannot be given to this function; {CALLBACK_ADVICE}")
    if is_kind(item, Special):
        item.refuse()
    if parts.is_mutable(original := item):
        if id(item) in entered:
            return item
        entered = entered | {id(item)}
        item = present_entries(item) if is_kind(item, dict) else world().filled(item)
        item = lists.unpacked(rows) if (rows := rows_in(item)) else item
        python_trace().require_known_order(original)
    if type(item) is Closure or parts.is_plain(item):
        world().compared.append(original)
    kept = (Handle, Refused) if parts.is_plain(item) else ()  # Most of what an object holds is never used.
    return _standing_for(original, rebuilt(item, lambda it: it if type(it) in kept else for_library(it, entered)))


def _standing_for(original: Any, copy: Any) -> Any:
    if copy is not original and parts.is_mutable(original):
        python_trace().originals[id(copy)] = copy, _original(original)
    return copy


def _original(item: Any) -> Any:
    return python_trace().originals.get(id(item), (item, item))[1]


def concretised(item: Any) -> Any:
    """`for_library`, with the values of the stand-ins too, under guards."""

    def plain(part: Any) -> Any:
        if type(part) not in (Tracer, TracedInt):
            return _standing_for(part, rebuilt(part, plain))
        if type(value := part.concrete()) is np.ndarray:
            value = np.array(value)
            value.flags.writeable = False  # A write would not reach the traced array.
        return value

    return plain(for_library(item))


def can_be_concretised(item: Any) -> bool:
    trace = python_trace()
    found = (each for each in parts.within(item) if type(each) in (Tracer, TracedInt))
    return all(trace.can_know(each.value if type(each) is Tracer else as_size(each)) for each in found)


def as_key(item: Any) -> Any:
    if type(item) in (str, int):
        return item
    if type(item) is Closure or (parts.is_plain(item) and not parts.has_own_equality(item)):
        world().compared.append(item)
        return item
    if type(item) is tuple:
        return tuple(map(as_key, item))
    return settled_now(natively(lambda: _hashable(concretised(item))))


def _hashable(item: Any) -> Any:
    hash(item)
    return item


def frozen(item: Any, entered: frozenset[int] = frozenset()) -> Any:
    """A copy that later writes do not reach, for text that is made later."""
    if type(item) is Tracer and not item.is_scalar:
        return Tracer(item.origin, item.value)
    if type(item) is Choice:
        return Choice(item.tag, tuple(frozen(each, entered) for each in item.options))
    is_shown = any(getattr(type(item), name) is not getattr(object, name) for name in ("__repr__", "__str__"))
    if is_shown and (parts.is_mutable(item) or is_kind(item, tuple)) and id(item) not in entered:
        return shallow_copy(item, lambda each: frozen(each, entered | {id(item)}))
    return item


def shallow_copy(item: Any, change: Callable[[Any], Any] = lambda each: each) -> Any:
    if (found := parts.take_apart(world().filled(item))) is None:
        return frozen(item)
    python_trace().require_known_order(item)
    return python_trace().born(found[0](list(map(change, found[1]))))


# From a library to the interpreter


def adopted(item: Any) -> Any:
    """Its arrays become traced constants, which the program may write, and its containers are the program's own."""
    trace = python_trace()
    if type(item) in _ATOMS or trace.is_born(item := _original(item)) or world().is_shadow(item):
        return item
    if type(item) is np.ndarray and item.dtype in SHORT_NAMES:
        with trace.at_user_line():
            return Tracer(
                trace, trace.constant(item), is_row_major=item.flags.c_contiguous, is_writable=item.flags.writeable
            )
    if has_own_arithmetic(item) and is_kind(item, np.ndarray):
        return Refused(f"a {type(item).__name__} has arithmetic of its own, which cannot be compiled")
    if is_kind(item, tuple | list | dict | deque):
        item = rebuilt(item, adopted)
    return (
        trace.born(item)
        if parts.is_mutable(item) or hasattr(type(item), "__next__") or type(item) in (np.ndarray, bytearray)
        else item
    )


@contextmanager
def _watching(given: Any, owner: Any) -> Iterator[None]:
    """Turns what a library does to a container, or to the copy that it is given, into writes of the program's."""
    trace = python_trace()
    if is_kind(owner, list | set | deque):
        before = Contents(given, trace.region).get()
        try:
            yield
        finally:
            if is_changed := not are_identical(before, after := Contents(given, trace.region).get()):
                Contents.replace(given, before)
        if is_changed:
            trace.contents(owner).set(list(map(adopted, after)))
        return
    read, place_of = (dict.copy, trace.item) if is_kind(owner, dict) else (parts.own_attributes, trace.attribute)
    old = read(given)
    try:
        yield
    finally:
        new = read(given)
        changed = [key for key in old | new if old.get(key, MISSING) is not new.get(key, MISSING)]
        for key in changed:
            place_of(given, key).put(old.get(key, MISSING))
    for key in changed:
        trace.assign(place_of(owner, key), adopted(new.get(key, MISSING)))


def changing(owner: Any, action: Callable[[], Any]) -> Any:
    """For a method that does not look at the container's elements."""

    def watched() -> Any:
        with _watching(world().filled(owner), owner):
            return action()

    return natively(watched)


def call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None, *, is_operator: bool = False
) -> Any:
    """A function that fails on stand-ins gets their values, if guards can give them."""
    trace, kwargs = python_trace(), kwargs or {}

    def run(callee: Any, given: Any, named: Any) -> Any:
        reached = {id(each): each for each in parts.within((_owner_of(callee), given, tuple(named.values())))}
        for each in (_owner_of(callee), *given):
            is_written = each is _owner_of(callee) or (
                getattr(callee, "__module__", "") == "_operator" and "get" not in callee.__name__
            )
            if hasattr(type(each), "__next__") or (
                type(each) in (np.ndarray, bytearray) and is_written and trace.is_born(each)
            ):
                require_local(each)
        if callee is operator.setitem and type(given[0]) is np.ndarray and not trace.is_born(given[0]):
            raise trace.refusal(f"an array of {given[0].dtype} cannot be written in a compiled function")
        with ExitStack() as watches:
            for each in filter(parts.is_mutable, reached.values()):
                watches.enter_context(_watching(each, _original(each)))
            if _may_reach_users_code(callee, reached.values()):
                watches.enter_context(watched_code())
            if any(type(each).__module__ == "decimal" for each in reached.values()):
                world().reading.guard("decimal's context", "{0}() == {1}", _decimal_settings, _decimal_settings())
            if trace.error_modes and not holds_traced((given, named)):
                watches.enter_context(np.errstate(**trace.error_modes))  # type: ignore[arg-type]
            result = trace.line(callee, *given, **named)
        return _linked(adopted(result), result, (args, kwargs))

    def passed(item: Any) -> Any:
        return item if type(item) is Handle and hasattr(function, "transforms") else for_library(item)

    def action() -> Any:
        given = for_library(function), tuple(map(passed, args)), {key: passed(each) for key, each in kwargs.items()}
        write_count = trace.write_count
        try:
            return run(*given)
        except (Undecided, RecursionError):
            raise
        except Exception as error:
            if isinstance(error, TensorweldError):
                may_retry = isinstance(
                    error, UnsupportedError | DTypeError | ArgumentError
                ) and not trace.checker.is_pythons(error)
                is_foreign = False
            else:
                may_retry = is_foreign = (
                    not is_operator
                    and error is not trace.crossing_error
                    and not _is_our_fault(error)
                    and holds_traced(given[1:])
                )
            if may_retry and write_count == trace.write_count and can_be_concretised(given):
                return _with_values(run, given, error)
            if is_foreign:
                raise trace.refusal(
                    f"{title(function)} cannot take traced values ({error}); {CALLBACK_ADVICE}"
                ) from None
            raise

    return natively(action)


def _linked(made: Any, result: Any, given: Any) -> Any:
    """A read-only array may view the values that NumPy got, which later writes to the arguments would not reach."""
    if type(result) is np.ndarray and type(made) is Tracer and not made.is_writable:
        for each in parts.within(given):
            if type(each) is Tracer and not each.is_scalar:
                made.storage.link(each.storage, None)
    return made


def _decimal_settings() -> tuple[int, str]:
    context = sys.modules["decimal"].getcontext()
    return context.prec, context.rounding


def _may_reach_users_code(callee: Any, items: Iterable[Any]) -> bool:
    if type(callee) is np.ufunc and "O" in callee.types[0]:  # From `np.frompyfunc`.
        return True
    others = (each for each in (callee, *items) if type(each) not in (Tracer, TracedInt, int, float, tuple))
    return any(is_users(each if is_kind(each, type) else type(each)) for each in others)


def _owner_of(function: Any) -> Any:
    return function.__self__ if type(function) in (BuiltinMethodType, MethodType) else None


def _with_values(run: Callable[..., Any], given: Any, error: Exception) -> Any:
    """Our own error stands if NumPy has no answer either."""
    try:
        result = run(*concretised(given))
    except Exception:
        if isinstance(error, TensorweldError):
            raise error from None
        raise
    python_trace().last_refusal = None
    return result
