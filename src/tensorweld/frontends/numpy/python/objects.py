"""Attributes, by Python's own rules, with the user's descriptors and hooks interpreted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType, WrapperDescriptorType
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow import parts
from tensorweld.frontends.numpy.flow.branching import for_each_option, unless_raising
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    UNTOUCHED,
    Choice,
    Closure,
    Handle,
    HandleMethod,
    Special,
    TracedRange,
    class_of,
    is_kind,
)
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.functions.arrays.shaping import flat
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.inputs import Label
from tensorweld.frontends.numpy.outside.libraries import is_pure, is_users
from tensorweld.frontends.numpy.python import calling, natives, operations
from tensorweld.frontends.numpy.stand_in import OVERRIDES, StandIn
from tensorweld.frontends.numpy.tracer import Tracer


@dataclass(frozen=True, eq=False)
class Super(Special):
    after: type
    instance: Any
    kind = super


def read(place: Any, if_missing: Callable[[], Any]) -> Any:
    def chosen(item: Any) -> Any:
        item = world().original(place) if item is UNTOUCHED else item
        return unless_raising(if_missing) if item is MISSING else item

    item = world().present(place)
    is_doubtful = type(item) is Choice and any(each is MISSING or each is UNTOUCHED for each in item.options)
    return for_each_option(item, chosen, (python_trace().site, place.name)) if is_doubtful else chosen(item)


def _missing(item: Any, name: str) -> Any:
    natives.throw(AttributeError(f"{class_of(item).__name__!r} object has no attribute {name!r}"))


def class_entry(cls: type, name: str, after: type | None = None) -> Any:
    """What the class, or a base, has under the name. Those of the user's classes are read by each call."""
    order = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    written = [each for each in python_trace().outside_writes if getattr(each, "key", None) == name]
    if not written and not any(name in vars(each) for each in order):
        return MISSING
    for each in order:
        if is_users(each) and not (name in vars(object) and name not in vars(each)):
            entry = read(world().class_entry(each, name), lambda: MISSING)
        else:
            entry = vars(each).get(name, MISSING)
        if entry is not MISSING:
            return entry
    return MISSING


def users_method(item: Any, name: str) -> Any:
    """The special method, bound, if the item's class has one of the user's."""
    if is_kind(item, StandIn | Special | Closure) or not is_users(cls := class_of(item)):
        return None
    entry = class_entry(cls, name)
    return MethodType(entry, item) if type(entry) is Closure else None


def _bound(entry: Any, instance: Any, cls: type) -> Any:
    """`instance` is MISSING for an attribute of the class itself."""
    kind = type(entry)
    if kind in (staticmethod, classmethod):
        return entry.__func__ if kind is staticmethod else MethodType(entry.__func__, cls)
    if (getter := users_method(entry, "__get__")) is not None:
        return calling.call(getter, (None if instance is MISSING else instance, cls))
    if instance is MISSING or is_kind(entry, StandIn | Special) or not hasattr(kind, "__get__"):
        return entry
    if kind in (Closure, FunctionType, WrapperDescriptorType):
        return MethodType(entry, instance)
    if kind is property:
        return calling.call(entry.fget, (instance,))
    return natives.natively(lambda: entry.__get__(instance, cls))


def get_attribute(item: Any, name: str) -> Any:
    return operations.with_options(lambda each: _get_attribute(each, name), item)


def _get_attribute(item: Any, name: str) -> Any:
    kind = type(item)
    if name == "__class__":
        return class_of(item)
    if issubclass(kind, StandIn):
        return _of_stand_in(item, name)
    if kind is ModuleType:
        lazily = partial(natives.natively, lambda: natives.adopted(getattr(item, name)))
        return lazily() if is_pure(item) else read(python_trace().item(world().globals_of(vars(item)), name), lazily)
    if kind is Super:
        instance = item.instance
        cls = instance if is_kind(instance, type) else class_of(instance)
        entry = class_entry(cls, name, item.after)
        return (
            _missing(item, name) if entry is MISSING else _bound(entry, MISSING if cls is instance else instance, cls)
        )
    if kind is Handle:
        if callable(getattr(item.kind, name, None)) or item.source is None:
            return HandleMethod(item, name)
        return _of_real(item, item.source, name)
    if kind is Closure and item.source is not None:
        return _of_real(item, item.source, name)
    if issubclass(kind, type) and is_users(item) and (entry := class_entry(item, name)) is not MISSING:
        return _bound(entry, MISSING, item)
    if not issubclass(kind, type | Special | Closure) and (is_users(class_of(item)) or parts.is_plain(item)):
        hook = users_method(item, "__getattribute__")
        return _of_instance(item, name) if hook is None else calling.call(hook, (name,))
    if issubclass(kind, Special) and not (kind is TracedRange and name in ("start", "stop", "step")):
        return natives.call(getattr, (item, name), is_operator=True)
    return natives.natively(lambda: natives.adopted(getattr(item, name)))


def _of_real(item: Any, source: Any, name: str) -> Any:
    found = world().lift(source.then("getattr({0}, {1}, MISSING)", name), Label(name))
    return _missing(item, name) if found is MISSING else found


def stand_in_has(item: Any, name: str) -> bool:
    return hasattr(class_of(item), name) or (name == "at" and type(item) is Tracer and not item.is_weak)


def _of_stand_in(item: Any, name: str) -> Any:
    if not stand_in_has(item, name):
        _missing(item, name)
    if name == "flat" and type(item) is Tracer:
        return natives.call(flat, (item,))
    if name in ("real", "imag"):
        return natives.call(OVERRIDES[getattr(np, name)], (item,))
    if callable(getattr(class_of(item), name, None)):
        return MethodType(ArrayMethod.named(name), item)
    return natives.call(getattr, (item, name), is_operator=True)


@dataclass(frozen=True)
class ArrayMethod:
    """Looks the method up late, so that an array whose contents are known can use NumPy's own."""

    name: str

    @staticmethod
    @cache
    def named(name: str) -> ArrayMethod:
        return ArrayMethod(name)

    def __call__(self, item: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(item, self.name)(*args, **kwargs)


def _of_instance(item: Any, name: str, *, asks_hook: bool = True) -> Any:
    cls = class_of(item)
    if name == "__dict__":
        return attributes_of(item)
    entry = class_entry(cls, name)
    if (
        type(entry) is not MemberDescriptorType
        and not is_kind(entry, StandIn | Special)
        and hasattr(type(entry), "__set__")
    ):
        return _bound(entry, item, cls)

    def from_class() -> Any:
        if type(entry) is cached_property:
            store_attribute(item, name, made := calling.call(entry.func, (item,)))
            return made
        if entry is not MISSING and type(entry) is not MemberDescriptorType:
            return _bound(entry, item, cls)
        hook = class_entry(cls, "__getattr__") if asks_hook else MISSING
        return _missing(item, name) if hook is MISSING else calling.call(_bound(hook, item, cls), (name,))

    has_own = cls.__dictoffset__ or type(entry) is MemberDescriptorType
    return read(python_trace().attribute(item, name), from_class) if has_own else from_class()


def attributes_of(item: Any) -> Any:
    """`vars`, which can only be read."""
    return MappingProxyType(parts.own_attributes(world().filled(item)))


def own_attribute(item: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    return _of_instance(item, name, asks_hook=False)


def set_attribute(item: Any, name: str, value: Any) -> None:
    """MISSING deletes it."""
    operations.with_options(lambda each: _set_attribute(each, name, value), item)


def _set_attribute(item: Any, name: str, value: Any) -> None:
    trace, kind = python_trace(), type(item)
    if kind is Tracer and name == "shape" and not item.is_scalar:
        _reshape_in_place(item, value)
    elif kind is ModuleType and not is_pure(item):
        trace.item(world().globals_of(vars(item)), name).set(value)
    elif issubclass(kind, type) and is_users(item):
        world().class_entry(item, name).set(value)
    elif kind is Closure and item.source is None and item.region is trace.region:
        setattr(item, name, value)
    elif issubclass(kind, Special | Closure | ModuleType | type):
        raise trace.refusal(f"cannot assign to the attribute {name} of this {class_of(item).__name__}")
    elif issubclass(kind, StandIn) or not (is_users(class_of(item)) or parts.is_plain(item)):
        natives.call(setattr, (item, name, value), is_operator=True)
    elif (
        hook := class_entry(class_of(item), "__delattr__" if value is MISSING else "__setattr__")
    ) is not MISSING and type(hook) is not WrapperDescriptorType:
        calling.call(hook, (item, name) if value is MISSING else (item, name, value))
    else:
        store_attribute(item, name, value)


def store_attribute(item: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    cls = class_of(item)
    entry = (
        class_entry(cls, name) if any(hasattr(type(vars(each).get(name)), "__set__") for each in cls.__mro__) else None
    )
    if type(entry) is property and entry.fset is not None:
        calling.call(entry.fset, (item, value))
    elif (setter := users_method(entry, "__set__")) is not None:
        calling.call(setter, (item, value))
    elif type(entry) is MemberDescriptorType or (entry is None and cls.__dictoffset__):
        python_trace().attribute(item, name).set(value)
    else:
        natives.throw(AttributeError(f"attribute {name!r} of {cls.__name__!r} objects is not writable"))


def _reshape_in_place(array: Tracer, shape: Any) -> None:
    trace = python_trace()
    if (array.storage.is_callers and not array.lens) or array.region is not trace.region:
        raise trace.refusal("the shape of this array cannot be assigned; write x = x.reshape(shape)")
    before = Tracer(
        trace, array.storage, lens=array.lens, is_row_major=array.is_row_major, is_writable=array.is_writable
    )
    before.recipe, before.part = array.recipe, array.part
    after = natives.settled_now(natives.call(OVERRIDES[np.reshape], (before, shape)))
    array.storage, array.lens, array.part, array.recipe = after.storage, after.lens, after.part, after.recipe
