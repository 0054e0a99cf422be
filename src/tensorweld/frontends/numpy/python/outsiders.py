"""Calls that only look something up in the caller's world. The reader makes them, so their results are like globals."""

from __future__ import annotations

import os
from functools import partial
from types import MappingProxyType
from typing import Any

from tensorweld.frontends.numpy.flow.items import Handle, HandleMethod, Interpreted, Refused
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.inputs import Label
from tensorweld.frontends.numpy.outside.reading import Source, source
from tensorweld.frontends.numpy.python import natives

_MAPPINGS = (MappingProxyType, type(os.environ))
_TABLE_ATTRIBUTES = ("ndim", "shape", "size", "values")
LOOKUPS = ("__contains__", "get")  # The methods of those mappings.


def is_readable(item: Handle | Refused) -> bool:
    return item.source is not None and (type(item) is Refused or item.kind in _MAPPINGS)


def _read(found: Source, name: str) -> Any:
    natives.natively(partial(python_trace().outside, partial(world().reading.value, found)))  # For its exception.
    return world().lift(found, Label(name))


def called(function: Source, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = world().source_for(tuple(map(natives.as_key, (*args, *kwargs.values()))))
    return _read(source("{0}({1}, {2}, {3})", _call, function, given, tuple(kwargs)), name)


def _call(function: Any, given: tuple[Any, ...], keywords: tuple[str, ...]) -> Any:
    count = len(given) - len(keywords)
    return function(*given[:count], **dict(zip(keywords, given[count:])))


def result_of(method: HandleMethod, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return called(method.handle.source.then("getattr({0}, {1})", method.name), method.name, args, kwargs)


def entry(owner: Handle | Refused, key: Any) -> Any:
    """Of a mapping, or a table's column."""
    if type(owner) is Refused and type(key) is not str:
        owner.refuse()
    return _read(owner.source.then("{0}[{1}]", world().source_for(natives.as_key(key))), str(key))


def table_attribute(table: Refused, name: str) -> Any:
    if name == "to_numpy":
        return Interpreted(lambda *args, **kwargs: called(table.source.then("{0}.to_numpy"), name, args, kwargs))
    if name not in _TABLE_ATTRIBUTES:
        table.refuse()
    return _read(table.source.then("getattr({0}, {1})", name), name)


def identity(item: Any) -> Any:
    """`id`."""
    if (found := world().source_of(item)) is None:
        raise python_trace().refusal("only an object of the caller's has an id in a compiled function")
    return _read(found.then("id({0})"), "id")
