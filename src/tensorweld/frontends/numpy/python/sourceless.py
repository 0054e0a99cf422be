"""Runs a function that has no source, as from `python -c` or `exec`.

It gets no branches or loops. It does see the caller's world only through proxies, which lead back to the
interpreter, so nothing that it reads goes stale and nothing that it writes is lost.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

from tensorweld.frontends.numpy.flow import lists, parts
from tensorweld.frontends.numpy.flow.items import MISSING, Closure, Deferred, Special, is_kind, rows_in
from tensorweld.frontends.numpy.flow.places import are_identical
from tensorweld.frontends.numpy.flow.python_trace import Thrown, python_trace
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.libraries import is_users
from tensorweld.frontends.numpy.outside.shadows import cell_value
from tensorweld.frontends.numpy.python import calling, impure, iteration, natives, objects, operations
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.trace import Undecided
from tensorweld.support.errors import TensorweldError

_INTERPRETED_BUILTINS = ("getattr", "hasattr", "isinstance", "len", "max", "min", "print", "setattr", "type")


class _Crossing:
    """One call's passage. The code gets copies of containers, whose changes are the program's when it ends."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any, Any]] = {}  # The container, its copy, and what that first held.
        self._originals: dict[int, Any] = {}
        self._proxies: dict[int, _Proxy] = {}
        self.publish: Callable[[], None] = lambda: None  # Hands over the variables that the code has assigned.

    def shown(self, item: Any) -> Any:
        item = natives.settled_now(item)
        kind = type(item)
        if kind is Deferred or kind in (iteration.Counted, iteration.Generator):
            return self.shown(natives.for_library(iteration.drained(item)))
        if kind in (list, dict):
            return self._copy(item)
        if issubclass(kind, tuple):
            return tuple.__new__(kind, map(self.shown, item))
        if issubclass(kind, type):
            is_open = item is object or (is_users(item) and parts.is_plain_class(item))
        else:
            is_open = callable(item) or issubclass(kind, Special | ModuleType) or parts.is_mutable(item)
        if kind is RowSparse or issubclass(kind, StandIn) or not is_open:
            return natives.for_library(item) if kind is RowSparse else item
        return self._proxies.setdefault(id(item), _Proxy(item, self))

    def _copy(self, item: Any) -> Any:
        if id(item) not in self._copies:
            world().fill(item)
            made: Any = type(item)()
            self._copies[id(item)], self._originals[id(made)] = (item, made, None), item
            if type(item) is dict:
                made |= {key: self.shown(each) for key, each in item.items()}
            else:
                made += map(self.shown, lists.unpacked(rows) if (rows := rows_in(item)) else item)
            self._copies[id(item)] = item, made, made.copy()
        return self._copies[id(item)][1]

    def taken(self, item: Any) -> Any:
        if type(item) is _Proxy:
            return object.__getattribute__(item, "_item")
        if type(item) is FunctionType and is_users(item):
            return python_trace().born(item)
        if id(item) in self._originals:
            self._store(*self._copies[id(self._originals[id(item)])])
            return self._originals[id(item)]
        return natives.adopted(natives.rebuilt(item, self.taken) if is_kind(item, tuple | list | dict) else item)

    def _store(self, item: Any, made: Any, before: Any) -> None:
        self._copies[id(item)] = item, made, made.copy()
        if type(item) is list and not are_identical(before, made):
            python_trace().contents(item).set(list(map(self.taken, made)))
        for key in before | made if type(item) is dict else ():
            if before.get(key, MISSING) is not made.get(key, MISSING) and key != "__builtins__":
                python_trace().item(item, key).set(self.taken(made.get(key, MISSING)))

    def finish(self) -> None:
        for each in list(self._copies.values()):
            self._store(*each)

    def interpreted(self, action: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        trace = python_trace()
        try:
            self.publish()
            return self.shown(action(*map(self.taken, args), **self.taken(kwargs)))
        except Thrown as thrown:
            trace.crossing_error = error = impure.real_error(thrown.error)
            raise error from None
        except TensorweldError as error:
            trace.last_refusal = error
            raise

    def builtins(self) -> dict[str, Any]:
        proxies = {name: _Proxy(getattr(builtins, name), self) for name in _INTERPRETED_BUILTINS}
        return vars(builtins) | proxies | {"__import__": self._import}

    def _import(self, *args: Any) -> Any:
        module = __import__(*args)
        is_users_line = type(args[1]) is _Globals and args[2] is None  # And not a library's, through C.
        return self.shown(module) if is_users_line else module


def _forwarded(action: Callable[..., Any]) -> Any:
    def method(proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        return object.__getattribute__(proxy, "_crossing").interpreted(action, proxy, *args, **kwargs)

    return method


class _Proxy:
    __slots__ = ("_crossing", "_item")

    def __init__(self, item: Any, crossing: _Crossing) -> None:
        object.__setattr__(self, "_item", item)
        object.__setattr__(self, "_crossing", crossing)

    __getattribute__ = _forwarded(lambda item, name: objects.get_attribute(item, name))
    __setattr__ = _forwarded(lambda item, name, value: objects.set_attribute(item, name, value))
    __call__ = _forwarded(lambda item, /, *args, **kwargs: calling.call(item, args, kwargs))
    __getitem__ = _forwarded(lambda item, index: operations.get_item(item, index))
    __setitem__ = _forwarded(lambda item, index, value: operations.set_item(item, index, value))
    __len__ = _forwarded(lambda item: int(operations.length(item)))
    __iter__ = _forwarded(lambda item: iter(iteration.listed(item)))
    __bool__ = _forwarded(lambda item: bool(calling.call(bool, (item,))))
    __str__ = __repr__ = _forwarded(lambda item: calling.call(str, (item,)))
    __hash__ = _forwarded(id)
    __contains__ = _forwarded(lambda item, part: bool(operations.contains(item, part)))
    __enter__ = _forwarded(lambda item: calling.call(objects.get_attribute(item, "__enter__"), ()))
    __exit__ = _forwarded(lambda item, *error: calling.call(objects.get_attribute(item, "__exit__"), error))


def _define_operator(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(_Proxy, f"__{name}__", _forwarded(lambda *operands: operations.operate(function, *operands)))
    if hasattr(int, f"__r{name}__") or name == "matmul":
        setattr(_Proxy, f"__r{name}__", _forwarded(lambda item, other: operations.operate(function, other, item)))


for _name in "abs add and eq floordiv ge gt le lt matmul mod mul ne neg or pow sub truediv xor".split():
    _define_operator(_name)


class _Globals(dict[str, Any]):
    def __init__(self, closure: Closure, crossing: _Crossing) -> None:
        super().__init__(__builtins__=crossing.builtins(), __name__=closure.module.get("__name__", ""))
        self._namespace, self._crossing = closure.namespace, crossing

    def __missing__(self, name: str) -> Any:
        if (item := objects.read(python_trace().item(self._namespace, name), lambda: MISSING)) is MISSING:
            raise KeyError(name)
        return self._crossing.shown(item)


def _run(crossing: _Crossing, action: Callable[[], Any], may_catch: bool) -> Any:
    trace = python_trace()
    outer = trace.handlers, trace.line
    trace.handlers, trace.line, trace.last_refusal = [], operator.call, None  # The code's own frames have its lines.

    def run() -> Any:
        try:
            result = action()
        except Exception as error:
            # NumPy wraps what a stand-in raises while it is being stored in a plain array.
            if isinstance(error.__cause__, TensorweldError):
                raise error.__cause__ from None
            if isinstance(error, Undecided):
                raise trace.refusal(error.message, error.location) from None
            raise
        if may_catch and trace.last_refusal is not None:
            raise trace.last_refusal
        return crossing.taken(result)

    try:
        return natives.natively(run)
    finally:
        trace.handlers, trace.line = outer


def call(closure: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    crossing, code = _Crossing(), closure.code
    namespace = _Globals(closure, crossing)
    places = [closure.cells[name] for name in code.co_freevars]
    held = [crossing.shown(objects.read(each, lambda: MISSING)) for each in places]
    cells = tuple(CellType() if each is MISSING else CellType(each) for each in held)
    positional, named = closure.defaults()
    function = FunctionType(code, namespace, code.co_name, crossing.shown(positional), cells)
    function.__kwdefaults__ = {name: crossing.shown(each) for name, each in named.items()}
    given = crossing.shown(args), {name: crossing.shown(each) for name, each in kwargs.items()}

    def publish() -> None:
        for at, (place, cell) in enumerate(zip(places, cells)):
            if (after := cell_value(cell)) is not held[at]:
                held[at] = after
                place.set(crossing.taken(after))
        for name in namespace.keys() - {"__builtins__", "__name__"}:
            python_trace().item(closure.namespace, name).set(crossing.taken(namespace.pop(name)))

    crossing.publish = publish
    try:
        return _run(crossing, lambda: function(*given[0], **given[1]), bool(code.co_exceptiontable))
    finally:
        crossing.finish()
        publish()


def evaluate(function: Any, code: Any, *namespaces: Any) -> Any:
    """`eval` or `exec`."""
    if not namespaces or namespaces[0] is None:
        raise python_trace().refusal(f"{function.__name__} cannot see the variables here; pass it a dict of them")
    crossing = _Crossing()
    shown = crossing.shown(namespaces)
    shown[0]["__builtins__"] = crossing.builtins()
    try:
        return _run(
            crossing,
            lambda: function(natives.for_library(code), *shown),
            bool(getattr(code, "co_exceptiontable", True)),
        )
    finally:
        crossing.finish()
