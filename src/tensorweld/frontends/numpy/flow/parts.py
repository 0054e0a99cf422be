"""Takes containers and plain objects apart, and puts them together again from other parts."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import lru_cache, partial
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from tensorweld.frontends.numpy.flow.items import MISSING, Choice, Deferred, TracedRange, class_of, is_kind
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.tracer import Recipe

_IMMUTABLE_TYPE = 1 << 8  # The flag of classes that are written in C.


class Outline(NamedTuple):
    """`make(*details, parts)` gives the object."""

    make: Callable[..., Any]
    details: tuple[Any, ...]

    @property
    def is_immutable(self) -> bool:
        return self.make in (_tuple, _spread, _deferred)

    @property
    def keys(self) -> tuple[Any, ...]:
        """If it makes a dict."""
        return self.details[1] if self.make is _dict else ()

    def with_keys(self, keys: tuple[Any, ...]) -> Outline:
        return Outline(self.make, (self.details[0], keys, *self.details[2:]))

    def __call__(self, parts: Sequence[Any]) -> Any:
        return self.make(*self.details, parts)


def is_plain(item: Any) -> bool:
    """Whether it is nothing but its attributes."""
    cls: Any = type(item)
    return is_plain_class(cls)


@lru_cache(maxsize=1024)
def is_plain_class(cls: type) -> bool:
    if issubclass(cls, Enum | type) or cls is object:
        return False
    if cls.__module__.startswith("tensorweld."):  # Only these hold the user's data.
        return cls is RowSparse or cls.__module__.startswith("tensorweld.training")
    bases = [each for each in cls.__mro__ if each not in (object, SimpleNamespace)]
    return not any(each.__flags__ & _IMMUTABLE_TYPE for each in bases) and not hasattr(cls, "__pyx_vtable__")


def has_own_equality(item: Any) -> bool:
    return any("__eq__" in vars(each) for each in type(item).__mro__[:-1])


def blank(cls: type) -> Any:
    """An instance, for which none of the class's own code has run."""
    return _builtin_base(cls).__new__(cls)


def _builtin_base(cls: type) -> Any:
    return next(each for each in cls.__mro__ if each.__flags__ & _IMMUTABLE_TYPE)


def slot_names(cls: type) -> list[str]:
    owners = (each for each in cls.__mro__ if not each.__flags__ & _IMMUTABLE_TYPE)
    return [name for each in owners for name, entry in vars(each).items() if type(entry) is MemberDescriptorType]


def own_attributes(item: Any) -> dict[str, Any]:
    found = dict(object.__getattribute__(item, "__dict__")) if type(item).__dictoffset__ else {}
    for name in slot_names(type(item)):
        try:
            found[name] = getattr(type(item), name).__get__(item)
        except AttributeError:
            continue
    return found


def set_own_attribute(item: Any, name: str, value: Any, /) -> None:
    if type(slot := getattr(type(item), name, None)) is MemberDescriptorType:
        slot.__set__(item, value)
    else:
        object.__getattribute__(item, "__dict__")[name] = value


def delete_own_attribute(item: Any, name: str, /) -> None:
    if name in own_attributes(item):
        object.__delattr__(item, name)


def dict_base(item: Any) -> Any:
    return OrderedDict if is_kind(item, OrderedDict) else dict


def _tuple(cls: Any, parts: Sequence[Any]) -> Any:
    return tuple.__new__(cls, parts)


def _list(cls: Any, parts: Sequence[Any]) -> Any:
    list.extend(made := blank(cls), parts)
    return made


def _dict(cls: Any, keys: Sequence[Any], factory: Any, parts: Sequence[Any]) -> Any:
    made = blank(cls)
    for key, part in zip(keys, parts):
        if part is not MISSING:
            dict_base(made).__setitem__(made, key, part)
    if factory is not None:
        made.default_factory = factory
    return made


def _instance(cls: type, names: Sequence[str], parts: Sequence[Any]) -> Any:
    return _with_attributes(Outline(lambda _: blank(cls), ()), names, parts)


def _with_attributes(bare: Outline, names: Sequence[str], parts: Sequence[Any]) -> Any:
    """The attributes are the last of the parts."""
    made = bare(parts[: (start := len(parts) - len(names))])
    for name, part in zip(names, parts[start:]):
        if part is not MISSING:
            set_own_attribute(made, name, part)
    return made


def _own_namespace(bare: Outline, parts: Sequence[Any]) -> Any:
    object.__setattr__(made := bare(parts), "__dict__", made)
    return made


def is_own_namespace(item: Any) -> bool:
    """After `self.__dict__ = self`."""
    return is_kind(item, dict) and bool(type(item).__dictoffset__) and object.__getattribute__(item, "__dict__") is item


def _subclassed(item: Any, bare: Outline, members: list[Any]) -> tuple[Outline, Sequence[Any]]:
    """A subclass of list or dict may have attributes too."""
    if is_own_namespace(item):
        return Outline(_own_namespace, (bare,)), members
    if type(item) in (list, dict) or not (attributes := own_attributes(item)):
        return bare, members
    return Outline(_with_attributes, (bare, tuple(attributes))), [*members, *attributes.values()]


def builtin_method(owner: Any, name: str) -> Any:
    """Bound, and that of the built-in class, whatever a subclass has in its place."""
    return getattr(_builtin_base(type(owner)), name).__get__(owner)


def _spread(cls: Any, parts: Sequence[Any]) -> Any:
    return cls(*parts)


def _set(members: frozenset[Any], _: Sequence[Any]) -> Any:
    return set(members)


def _deque(most: int | None, parts: Sequence[Any]) -> Any:
    return deque(parts, most)


def _deferred(kind: type, parts: Sequence[Any]) -> Any:
    function, args, names, values = parts
    return Deferred(function, args, dict(zip(names, values)), kind)


def _recipe(traced: Any, plain: Any, index: int | None, parts: Sequence[Any]) -> Any:
    args, names, values = parts
    return Recipe(traced, plain, index, args, dict(zip(names, values)))


def _partial(parts: Sequence[Any]) -> Any:
    function, args, names, values = parts
    return partial(function, *args, **dict(zip(names, values)))


def _call_parts(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return [args, tuple(kwargs), tuple(kwargs.values())]


def take_apart(item: Any) -> tuple[Outline, Sequence[Any]] | None:
    """None for what has no parts that can be seen."""
    kind = type(item)
    if issubclass(kind, tuple):
        return Outline(_tuple, (kind,)), tuple.__getitem__(item, slice(None))
    if issubclass(kind, list):
        return _subclassed(item, Outline(_list, (kind,)), list.copy(item))
    if issubclass(kind, dict):
        entries = dict(dict_base(item).items(item))
        factory = item.default_factory if issubclass(kind, defaultdict) else None
        return _subclassed(item, Outline(_dict, (kind, tuple(entries), factory)), list(entries.values()))
    if kind in (slice, TracedRange):
        return Outline(_spread, (kind,)), (item.start, item.stop, item.step)
    if kind is MethodType:
        return Outline(_spread, (kind,)), (item.__func__, item.__self__)
    if kind is set:
        return Outline(_set, (frozenset(item),)), ()
    if kind is deque:
        return Outline(_deque, (item.maxlen,)), list(item)
    if kind is partial:
        return Outline(_partial, ()), [item.func, *_call_parts(item.args, item.keywords)]
    if kind is Deferred:
        return Outline(_deferred, (item.kind,)), [item.function, *_call_parts(item.args, item.kwargs)]
    if kind is Recipe:
        return Outline(_recipe, (item.traced, item.plain, item.index)), _call_parts(item.args, item.kwargs)
    if is_plain(item):
        attributes = own_attributes(item)
        return Outline(_instance, (class_of(item), tuple(attributes))), list(attributes.values())
    return None


def is_mutable(item: Any) -> bool:
    """Among the things that have parts."""
    return is_kind(item, list | dict | set | deque) or is_plain(item)


def within(item: Any, enters: Callable[[Any], bool] = lambda _: True) -> Iterator[Any]:
    """The item and its parts at any depth, each time that it occurs. Each is taken apart only once."""
    pending, entered = [item], {}
    while pending:
        yield (part := pending.pop())
        if id(part) not in entered and enters(part):
            entered[id(part)] = part
            found = (None, part.options) if type(part) is Choice else take_apart(part)
            pending += reversed(found[1]) if found else ()
