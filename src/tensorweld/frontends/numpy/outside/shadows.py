"""Gives the trace a stand-in for each thing that it reads of the caller's world, and guards what it relies on.

An array or a number becomes a parameter. A container or an object gets a *shadow*: an empty twin, which receives a
part when that is first read, and takes all the writes. So tracing never changes anything of the caller's.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache, partial, partialmethod
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.flow import parts
from tensorweld.frontends.numpy.flow.forms import Number
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    UNTOUCHED,
    Choice,
    Closure,
    Handle,
    HandleMethod,
    Refused,
    Rows,
    is_kind,
)
from tensorweld.frontends.numpy.flow.places import Attribute, Contents, Entry, Variable
from tensorweld.frontends.numpy.flow.python_trace import PythonTrace
from tensorweld.frontends.numpy.inspection import finfo
from tensorweld.frontends.numpy.outside.inputs import Inputs, Label
from tensorweld.frontends.numpy.outside.libraries import is_pure, is_users
from tensorweld.frontends.numpy.outside.reading import Reading, Source, fixed, source
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.trace import Reconsider
from tensorweld.ir.dtypes import SHORT_NAMES
from tensorweld.runtime.arguments import as_input, has_own_arithmetic
from tensorweld.runtime.function import CompiledFunction, CompiledMethod
from tensorweld.support.errors import TracingError

_LONG_LIST = 32  # Beyond this, a list of numbers is one parameter, of any length.
_SEQUENCES = (list, set, collections.deque)
_VALUES = (int, range, slice, frozenset, np.dtype, np.generic, np.finfo, finfo, np.iinfo, optree.PyTreeSpec)
_VALUE_PACKAGES = ("decimal", "fractions", "re", "datetime", "pathlib")
_SINGLETONS = (type(None), type(Ellipsis), type(NotImplemented), bool, type, Enum, ModuleType)


class Additions(Variable):
    """The calls that add to a list or set of the caller's, when the run ends."""

    def __init__(self, name: str, owner: Any) -> None:
        super().__init__(name, ())
        self.owner = owner


@dataclass(eq=False)
class Shadow:
    stand_in: Any
    source: Source
    label: Label
    is_filled: bool = False
    is_sink: bool = False  # The run has appended to the real list, without the trace having seen its contents.
    additions: Additions | None = None

    @property
    def adding_at_once(self) -> Hashable:
        return "add at once", self.source


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_same_value(first: Any, second: Any) -> bool:
    """1, 1.0 and True are equal, and so are tuples of them."""
    return type(first) is type(second) and bool(first == second) and repr(first) == repr(second)


def _numbers(items: list[Any], kind: Any) -> Any:
    """A vector of them, if they are all numbers of this kind."""
    is_number = kind in (int, float) or any(kind is each.type for each in SHORT_NAMES)
    fits = (
        is_number and set(map(type, items)) <= {kind} and (kind is not int or max(map(abs, items), default=0) < 2**63)
    )
    return np.array(items, kind) if fits else None


@lru_cache(maxsize=256)
def _entries_of(cls: type) -> Any:
    """One view for each class, so that equal readers have equal keys."""
    return vars(cls)


def _spelling(key: Any) -> Any:
    return "key" if any(parts.is_plain(each) or type(each) is Closure for each in parts.within(key)) else key


def _method(owner: Any, real: Any) -> Any:
    is_of_container = type(real) is BuiltinMethodType and parts.is_mutable(owner)
    return (parts.builtin_method if is_of_container else getattr)(owner, real.__name__)


@lru_cache(maxsize=256)
def _without_finalizer(cls: Any) -> Any:
    """A shadow must not close what the real object has open."""
    if not hasattr(cls, "__del__"):
        return cls
    return type(cls)(cls.__name__, (cls,), {"__del__": lambda _: None, "__slots__": (), "_stands_for": cls})


class Shadows:
    def __init__(self, trace: PythonTrace, reading: Reading, inputs: Inputs) -> None:
        self.trace, self.reading, self.inputs = trace, reading, inputs
        self.objects: list[Source | None] = []  # What the run needs of the caller's, besides arrays and numbers.
        self.shadows: dict[int, Shadow] = {}
        self.compared: list[Any] = []  # The stand-ins that Python has hashed or compared, maybe by identity.
        self.absent_names: dict[type, dict[str, None]] = {}  # What was looked for in the user's classes in vain.
        self._lifted: dict[Source, Any] = {}
        self._by_identity: dict[tuple[int, bool], tuple[Any, Source]] = {}

    def slot(self, source: Source | None) -> int:
        if source is None or source not in self.objects:
            self.objects.append(source)
            return len(self.objects) - 1
        return self.objects.index(source)

    def source_of(self, item: Any) -> Source | None:
        """If the item stands for one particular object of the caller's."""
        if type(item) in (Closure, Handle):
            return item.source  # type: ignore[no-any-return]
        if id(item) in self.inputs.givens:
            return self.inputs.givens[id(item)][1]
        return self.shadows[id(item)].source if id(item) in self.shadows else None

    def origin_of(self, item: Any) -> Source | None:
        """Also for a number or a tuple, which only `is` could tell from an equal one."""
        return self.source_of(item) or next((at for at, each in self._lifted.items() if each is item), None)

    def source_for(self, key: Any) -> Source:
        """How each call gets a key or an argument, which may stand for an object of the caller's."""
        if (found := self.source_of(key)) is not None:
            return found
        if type(key) is tuple and any(map(self.source_of, parts.within(key))):
            return source("(" + "".join(f"{{{at}}}, " for at in range(len(key))) + ")", *map(self.source_for, key))
        return fixed(key)

    def dict_of(self, owner: Any) -> dict[str, Any]:
        entries = self.trace.dict_of(owner)
        if (shadow := self.shadows.get(id(owner))) and id(entries) not in self.shadows:
            self._shadow(shadow.source.then("{0}.__dict__"), shadow.label, entries)
        return entries

    def is_given(self, item: Any) -> bool:
        return id(item) in self.inputs.givens

    def is_new(self, place: Entry) -> bool:
        real = self.reading.value(self.shadows[id(place.owner)].source)
        return not dict.__contains__(real, self.reading.value(self.source_for(place.key)))

    def is_shadow(self, item: Any) -> bool:
        return id(item) in self.shadows

    def seen(self, function: Any) -> Any:
        """For a function that a library kept from before the trace, as `tw.grad` does."""
        owner = function.__self__ if type(function) is MethodType else function
        if type(owner) is Closure or self.is_shadow(owner) or self.trace.is_born(owner):
            return function
        return self.lift(fixed(function), Label(getattr(function, "__name__", "function")))

    # Lifting

    def lift(self, source: Source, label: Label) -> Any:
        if source not in self._lifted:
            with self.trace.builder.outermost():
                self._lifted[source] = self._stand_in(source, self.reading.value(source), label)
        return self._lifted[source]

    def _guard_type(self, source: Source, label: Label) -> None:
        self.reading.guard(f"the type of {label.name}", "type({0}) is {1}", source, type(self.reading.value(source)))

    def _guard_value(self, source: Source, name: str) -> Any:
        value = self.reading.value(source)
        if type(value) in (str, bytes):
            self.reading.guard(name, "type({0}) is {2} and {0} == {1}", source, value, type(value))
        else:
            self.reading.guard(name, "{0} is {1} or {2}({0}, {1})", source, value, _is_same_value)
        return value

    def _stand_in(self, source: Source, value: Any, label: Label) -> Any:
        kind = type(value)
        if issubclass(kind, StandIn):
            if value.origin is not self.trace:
                raise TracingError("a traced value was used outside the call that made it")
            return value
        if issubclass(kind, _SINGLETONS):
            self.reading.guard(label.name, "{0} is {1}", source, value)
            return value
        is_scalar = issubclass(kind, np.generic) and value.dtype in SHORT_NAMES
        if is_scalar or kind in (float, complex) or (kind is int and value.bit_length() < 64):
            return self.inputs.number(source, label)
        if issubclass(kind, (*_VALUES, str, bytes, float)) or kind.__module__ in _VALUE_PACKAGES:
            return self._guard_value(source, label.name)
        if kind is RowSparse:
            return self._object(source, value, label)
        if has_own_arithmetic(value):
            self._guard_type(source, label)
            name = label.name
            reason = f"{name} is a {kind.__name__}, which has arithmetic of its own; pass np.asarray({name}) in"
            return Refused(reason, source)
        if (array := as_input(value)) is not None:
            if array.dtype.newbyteorder("=") in SHORT_NAMES or label.port:
                return self.inputs.array(source, label)
            self._guard_type(source, label)
            if kind is np.ndarray and not array.dtype.hasobject:  # Text and records, which only NumPy handles.
                return self.inputs.pinned(source, label)
            return Refused(f"{label.name} is an array of {array.dtype}, which is not supported")
        if issubclass(kind, tuple) and hasattr(kind, "n_fields"):  # As `sys.float_info`.
            return self._guard_value(source, label.name)
        if issubclass(kind, tuple):
            self.reading.guard(
                f"the length of {label.name}", "type({0}) is {1} and len({0}) == {2}", source, kind, len(value)
            )
            return tuple.__new__(
                kind, [self.lift(source.then("{0}[{1}]", at), label.item(at)) for at in range(len(value))]
            )
        if label.port and not issubclass(kind, (dict, *_SEQUENCES)):
            self.reading.remember(source)
        return self._callable(source, value, label) or self._object(source, value, label)

    def _attribute(self, source: Source, name: str, label: Label) -> Any:
        return self.lift(source.then("getattr({0}, {1})", name), label)

    def _callable(self, source: Source, value: Any, label: Label) -> Any:
        kind, part = type(value), partial(self._attribute, source)
        if kind is FunctionType and is_users(value):
            return self._once(source, label, partial(self._closure, source, value, label))
        is_bound = kind in (MethodType, BuiltinMethodType) and not is_kind(value.__self__, type | ModuleType | None)
        if is_bound and (kind is BuiltinMethodType or not (is_users(value) or is_pure(value))):
            self._guard_value(source.then("{0}.__name__"), label.name)
            owner = part("__self__", label)
            return HandleMethod(owner, value.__name__) if type(owner) is Handle else _method(owner, value)
        wrappers: dict[type, Any] = {
            MethodType: lambda: MethodType(part("__func__", label), part("__self__", Label("self"))),
            CompiledMethod: lambda: MethodType(part("__func__", label), part("__self__", Label("self"))),
            CompiledFunction: lambda: part("__wrapped__", label),
            property: lambda: property(part("fget", label), part("fset", label), part("fdel", label)),
            partialmethod: lambda: partialmethod(
                part("func", label), *part("args", label), **self.filled(part("keywords", label))
            ),
            cached_property: lambda: cached_property(part("func", label)),
            staticmethod: lambda: staticmethod(part("__func__", label)),
            classmethod: lambda: classmethod(part("__func__", label)),
            partial: lambda: partial(part("func", label), *part("args", label), **self.filled(part("keywords", label))),
        }
        if kind in wrappers:
            self._guard_type(source, label)
            return wrappers[kind]()
        if (callable(value) or hasattr(kind, "__get__")) and not parts.is_plain(value):
            self.reading.guard(label.name, "{0} is {1}", source, value)
            return value
        return None

    def _closure(self, source: Source, function: FunctionType, label: Label) -> Closure:
        code, module = function.__code__, function.__globals__
        template = "type({0}) is {1} and {0}.__code__ is {2} and {0}.__globals__ is {3}"
        if source.template == "{0}":  # It is this very function, but a reloader may give it new code.
            template = "{0}.__code__ is {2}"
        self.reading.guard(f"the function {label.name}", template, source, FunctionType, code, module)
        cells = {
            name: self.trace.attribute(self._namespace(source.then("{0}.__closure__[{1}]", at), ""), name)
            for at, name in enumerate(code.co_freevars)
        }

        def defaults() -> tuple[tuple[Any, ...], dict[str, Any]]:
            positional, named = (self._attribute(source, each, label) for each in ("__defaults__", "__kwdefaults__"))
            return positional or (), self.filled(named) or {}

        namespace = self.globals_of(module)
        return Closure(code, module, namespace, cells, defaults, self.trace.builder.graph, source=source)

    def _once(self, source: Source, label: Label, make: Any, *, is_namespace: bool = False) -> Any:
        """An object that is reached in two ways has one stand-in."""
        key = id(self.reading.value(source)), is_namespace
        if key not in self._by_identity:
            self._by_identity[key] = make(), source
        made, first = self._by_identity[key]
        if first != source:
            self.reading.guard(f"which object {label.name} is", "{0} is {1}", source, first)
        return made

    def _shadow(self, source: Source, label: Label, stand_in: Any) -> Any:
        self.shadows[id(stand_in)] = Shadow(stand_in, source, label)
        return stand_in

    def _namespace(self, source: Source, name: str) -> Any:
        """The shadow of a class or a cell, whose attributes are its entries."""
        label = Label(name)
        return self._once(source, label, partial(self._shadow, source, label, SimpleNamespace()), is_namespace=True)

    def class_entry(self, cls: type, name: str) -> Entry:
        return self.trace.attribute(self._namespace(fixed(cls), cls.__name__), name)

    def function_attributes(self, function: Closure) -> dict[str, Any]:
        return self.lift(function.source.then("{0}.__dict__"), Label(function.code.co_name))  # type: ignore[no-any-return]

    def globals_of(self, module: dict[str, Any]) -> dict[str, Any]:
        source, label = fixed(module), Label("")
        return self._once(source, label, partial(self._shadow, source, label, {}))  # type: ignore[no-any-return]

    def _object(self, source: Source, value: Any, label: Label) -> Any:
        kind: Any = type(value)
        self._guard_type(source, label)
        is_open = parts.is_plain(value) and (is_users(kind) or is_pure(kind)) and not issubclass(kind, BaseException)
        if not is_open and not issubclass(kind, (dict, *_SEQUENCES)):
            return self._once(source, label, lambda: Handle(self.slot(source), kind, source))
        made = self._once(source, label, lambda: self._shadow(source, label, parts.blank(_without_finalizer(kind))))
        if issubclass(kind, dict) and kind.__dictoffset__:
            is_own = parts.is_own_namespace(value)
            self.reading.guard(f"the type of {label.name}", "({0}.__dict__ is {0}) is {1}", source, is_own)
            if is_own:
                object.__setattr__(made, "__dict__", made)
                self.trace.dict_of(made)
        if issubclass(kind, collections.defaultdict):
            made.default_factory = self._attribute(source, "default_factory", label)
        if issubclass(kind, collections.deque) and not self.shadows[id(made)].is_filled:
            collections.deque.__init__(made, (), self._guard_value(source.then("{0}.maxlen"), label.name))
        if ("read", source) in self.trace.lessons:
            self.fill(made)
        return made

    # Reading through shadows

    def original(self, place: Entry) -> Any:
        """What the caller left in a shadow's place."""
        if place.original is UNTOUCHED:
            shadow = self.shadows[id(place.owner)]
            real, label = self.reading.value(shadow.source), shadow.label
            if not isinstance(place, Attribute):
                getter = "{0}.get({1}, MISSING)" if type(real) is dict else "dict.get({0}, {1}, MISSING)"
                source = shadow.source.then(getter, self.source_for(place.key))
                label = label.item(_spelling(place.key)) if label.name else Label(place.key)
            elif type(real) is CellType:
                source, label = shadow.source.then("{1}({0})", cell_value), Label(place.key)
            else:
                is_slot = place.key in parts.slot_names(type(real))
                template = "getattr({0}, {1}, MISSING)" if is_slot else "{0}.__dict__.get({1}, MISSING)"
                source = (
                    shadow.source.then(template, place.key) if is_slot or hasattr(real, "__dict__") else fixed(MISSING)
                )
                label = label.item(place.key) if type(real) is RowSparse else label.attribute(place.key)
            place.original = self.lift(source, label)
        return place.original

    def present(self, place: Any) -> Any:
        """What the place holds. On some paths that may still be `UNTOUCHED`."""
        if place.get() is UNTOUCHED:
            place.put(self.original(place))
        return place.get()

    def filled(self, item: Any) -> Any:
        self.fill(item)
        return item

    def fill(self, item: Any) -> None:
        if (shadow := self.shadows.get(id(item))) is None:
            return
        real, source, name = self.reading.value(shadow.source), shadow.source, shadow.label.name
        if is_kind(item, _SEQUENCES):
            if shadow.is_sink:
                raise Reconsider(("read", source))
            if not shadow.is_filled:
                shadow.is_filled = True
                with self.trace.builder.outermost():
                    Contents.replace(item, self._members(shadow, real))
        elif is_kind(item, dict):
            keys = self._keys(tuple(parts.dict_base(real).keys(real)), source.then("tuple({0})"), name)
            places = self._complete(self.trace.item(item, key) for key in (*keys, *dict.keys(item)))
            self._reorder(item, [each.key for each in places[: len(keys)] if not each.has_moved])
        if type(item) not in (list, dict, set) and not parts.is_own_namespace(item):
            names = tuple(parts.own_attributes(real))
            self.reading.guard(
                f"the attributes of {name}", "tuple({2}({0})) == {1}", source, names, parts.own_attributes
            )
            self._complete(self.trace.attribute(item, each) for each in (*names, *parts.own_attributes(item)))

    def _complete(self, places: Iterable[Entry]) -> list[Entry]:
        """Gives them what the caller left there, on the paths that have not written them."""
        for place in (found := list(places)):
            if type(item := self.present(place)) is Choice and any(each is UNTOUCHED for each in item.options):
                place.put(
                    Choice(item.tag, tuple(self.original(place) if it is UNTOUCHED else it for it in item.options))
                )
        return found

    @staticmethod
    def _reorder(item: Any, first: list[Any]) -> None:
        base = parts.dict_base(item)
        entries = {key: base.pop(item, key) for key in (*first, *base.keys(item)) if dict.__contains__(item, key)}
        for key, each in entries.items():
            base.__setitem__(item, key, each)

    def _keys(self, keys: tuple[Any, ...], listed: Source, name: str) -> tuple[Any, ...]:
        """Objects and functions among them get their stand-ins."""
        cause = f"the keys of {name}"
        if all(type(key) is str for key in keys):
            self.reading.guard(cause, "{0} == {1}", listed, keys)
            return keys
        if not any(parts.is_plain(each) or type(each) is FunctionType for each in parts.within(keys)):
            return self._guard_value(listed, cause)  # type: ignore[no-any-return]
        self.reading.guard(cause, "len({0}) == {1}", listed, len(keys))
        return tuple(self._key(key, listed.then("{0}[{1}]", at), name) for at, key in enumerate(keys))

    def _key(self, key: Any, source: Source, name: str) -> Any:
        if type(key) is tuple:
            return self._keys(key, source, name)
        if type(key) is FunctionType or (parts.is_plain(key) and not parts.has_own_equality(key)):
            self.compared.append(made := self.lift(source, Label(f"a key of {name}")))
            return made
        return self._guard_value(source, f"the keys of {name}")

    def _members(self, shadow: Shadow, real: Any) -> Any:
        source, label = shadow.source, shadow.label
        if is_kind(real, set):
            if any(parts.is_plain(each) or type(each) is FunctionType for each in parts.within(tuple(real))):
                return self._keys(tuple(real), source.then("tuple({0})"), label.name)
            return self._guard_value(source.then("frozenset({0})"), f"the members of {label.name}")
        may_grow = ("read", source) in self.trace.lessons or (len(real) > _LONG_LIST and not self.inputs.is_saving)
        kind = type(real[0]) if real else None
        if may_grow and type(real) is list and _numbers(real, kind) is not None:
            numbers = source.then("{2}({0}, {1})", kind, _numbers)
            self.reading.guard(f"the types in {label.name}", "{0} is not None", numbers)
            column = self.inputs.column(numbers, Label(label.name))
            return [Rows(Number(column.dtype, kind in (int, float)), (column,), column.shape[0])]
        self.reading.guard(f"the length of {label.name}", "len({0}) == {1}", source, len(real))
        return [self.lift(source.then("{0}[{1}]", at), label.item(at)) for at in range(len(real))]

    def require_distinct(self, changed: list[Any]) -> None:
        """An object that is written or compared must not be another, which the trace took for a different one."""
        sinks = [each.stand_in for each in self.shadows.values() if each.is_sink]
        known = [source for _, source in self._by_identity.values()]
        doubted = filter(None, map(self.source_of, (*changed, *sinks, *self.compared)))
        for kind in dict.fromkeys(type(self.reading.value(each)) for each in doubted):
            sources = [each for each in known if type(self.reading.value(each)) is kind]
            if len(sources) > 1 and any(each.template != "{0}" for each in sources):
                identities = ", ".join(f"id({{{at}}})" for at in range(len(sources)))
                self.reading.guard(
                    "which objects are the same", f"len({{{{{identities}}}}}) == {len(sources)}", *sources
                )

    def require_absences(self) -> None:
        """A class that is as large as it was has got no attribute since, which is the quick test."""
        for cls, names in self.absent_names.items():
            template = "len({0}) == {1} or {0}.keys().isdisjoint({2})"
            self.reading.guard(
                f"the attributes of {cls.__name__}", template, _entries_of(cls), len(vars(cls)), tuple(names)
            )
