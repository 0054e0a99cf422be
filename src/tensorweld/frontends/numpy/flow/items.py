"""What a variable can hold in a trace, besides stand-ins and Python's own objects."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NoReturn

from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.ir.graph.nodes import Region, Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import TracingError


class Absence(Enum):
    NOTHING = "no path from here reads it"
    MISSING = "it is unbound, or deleted"
    UNTOUCHED = "it is whatever the caller left there"


NOTHING, MISSING, UNTOUCHED = Absence


class Special:
    """Only the interpreter knows what to do with one. `kind` is the class that it stands for."""

    kind: type = object

    def refuse(self, *_: object) -> NoReturn:
        raise TracingError("code that cannot be compiled needs a value that only the run knows", user_location())


@dataclass(frozen=True, eq=False)
class Choice(Special):
    """`options[tag]`, where the paths that meet have left different kinds of thing, such as None and a number.

    `number` is the option that is a NumPy scalar, if the others are Python's numbers and it has their values too.
    """

    tag: Value
    options: tuple[Any, ...]
    number: Any = None


@dataclass(frozen=True, eq=False)
class Deferred(Special):
    """A call that Python makes when the run needs its result: text with traced values in it, or an exception."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    kind: type = str


@dataclass(frozen=True)
class Refused(Special):
    """Something that may be passed around, but not used."""

    reason: str
    source: Any = field(default=None, compare=False, repr=False)  # Of a table, whose columns can still be read.

    def refuse(self, *_: object) -> NoReturn:
        raise TracingError(self.reason, user_location())


@dataclass(frozen=True, eq=False)
class Handle(Special):
    """An object, such as a random generator or a logger, whose methods each call of the program really calls."""

    slot: int  # Its place among the call's objects.
    kind: type = object
    source: Any = None  # Unless the call itself makes it.
    address: Any = None  # Of the state of one of NumPy's generators that the call makes, as a value of the graph.


@dataclass(frozen=True, eq=False)
class HandleMethod(Special):
    handle: Handle
    name: str
    kind = MethodType


@dataclass(frozen=True, eq=False)
class Rows(Special):
    """The only entry of a list whose length the run decides. The elements are the first `count` rows of `columns`.

    `form` says how a row of the columns makes an element. `room` more elements are known to fit.
    """

    form: Any
    columns: tuple[Value, ...]
    count: Size
    room: int = 0


def rows_in(item: Any) -> Rows | None:
    is_rows = issubclass(type(item), list | deque) and len(item) == 1 and type(item[0]) is Rows
    return item[0] if is_rows else None


@dataclass(frozen=True, eq=False)
class TracedRange(Special):
    start: Any
    stop: Any
    step: Any
    kind = range


@dataclass(frozen=True, eq=False)
class Interpreted(Special):
    """A function of the interpreter's own, which takes whatever a variable can hold."""

    function: Callable[..., Any]
    kind = FunctionType


class Closure:
    """A function of the user's. Libraries can call it too, which leads back to the interpreter.

    `namespace` stands for `module`, its globals. `source` leads to the real function, if the trace did not make it.
    """

    __slots__ = ("__dict__", "cells", "code", "defaults", "definition", "module", "namespace", "region", "source")
    kind = FunctionType

    def __init__(
        self,
        code: CodeType,
        module: dict[str, Any],
        namespace: dict[str, Any],
        cells: Mapping[str, Any],
        defaults: Callable[[], tuple[tuple[Any, ...], dict[str, Any]]],
        region: Region,
        *,
        definition: Any = None,
        source: Any = None,
    ) -> None:
        self.code, self.module, self.namespace, self.cells, self.defaults = code, module, namespace, cells, defaults
        self.region, self.definition, self.source = region, definition, source
        vars(self).update(__name__=code.co_name, __qualname__=code.co_qualname, __module__=module.get("__name__"))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace: Any = current_trace()
        if not hasattr(trace, "call_back"):
            raise TracingError(f"{self.code.co_name} was used outside the call that made it", user_location())
        return trace.call_back(self, args, kwargs)

    def outline(self) -> FunctionType:
        """A function with the same parameters, whose defaults are all MISSING."""
        positional, named = self.defaults()
        cells = tuple(CellType() for _ in self.code.co_freevars)
        function = FunctionType(self.code, {}, None, (MISSING,) * len(positional), cells)
        function.__kwdefaults__ = dict.fromkeys(named, MISSING)
        return function

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.outline())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __copy__(self) -> Closure:
        return self

    def __deepcopy__(self, memo: Any) -> Closure:
        return self


def class_of(item: Any) -> Any:
    """What `type` would give in plain Python."""
    if issubclass(type(item), Special | Closure):
        return item.kind
    return item.__class__ if issubclass(type(item), StandIn) else vars(type(item)).get("_stands_for", type(item))


def is_kind(item: Any, kinds: Any) -> bool:
    """`isinstance`, of what the item really is. Stand-ins answer that with what they stand for."""
    return issubclass(type(item), kinds)
