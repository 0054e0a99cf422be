"""Attributes, by Python's own rules, with the user's descriptors and hooks interpreted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property, partial, partialmethod
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, WrapperDescriptorType
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow import parts
from tensorweld.frontends.numpy.flow.branching import for_each_option, unless_raising
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    UNTOUCHED,
    Choice,
    Closure,
    Deferred,
    Handle,
    HandleMethod,
    Refused,
    Special,
    TracedRange,
    class_of,
    is_kind,
)
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.functions.arrays.memory import MEMORY_ATTRIBUTES, refuse_question
from tensorweld.frontends.numpy.functions.arrays.shaping import flat
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.inputs import Label
from tensorweld.frontends.numpy.outside.libraries import is_pure, is_users
from tensorweld.frontends.numpy.outside.reading import fixed
from tensorweld.frontends.numpy.python import calling, natives, operations, outsiders, prelude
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
    for each in order:
        entry = vars(each).get(name, MISSING)
        if is_users(each) and (written or entry is not MISSING):
            entry = read(world().class_entry(each, name), lambda: MISSING)
        elif is_users(each):
            world().absent_names.setdefault(each, {})[name] = None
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
    if kind is partialmethod:
        return partial(_bound(entry.func, instance, cls), *entry.args, **entry.keywords)
    if kind is property and (type(entry.fget) is Closure or world().is_shadow(instance) or is_pure(entry.fget)):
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
        cls = instance if is_kind(instance, type) and issubclass(instance, item.after) else class_of(instance)
        entry = class_entry(cls, name, item.after)
        return (
            _missing(item, name) if entry is MISSING else _bound(entry, MISSING if cls is instance else instance, cls)
        )
    if kind is Handle:
        if callable(getattr(item.kind, name, None)) or item.source is None:
            return HandleMethod(item, name)
        return _of_real(item, item.source, name)
    if kind is Refused and item.source is not None:
        return outsiders.table_attribute(item, name)
    if kind is Closure and item.source is not None:
        own = python_trace().item(world().function_attributes(item), name)
        return read(own, partial(_of_real, item, item.source, name))
    if kind is Deferred and name in ("add_note", "with_traceback"):
        raise python_trace().refusal(f"{name} is not supported in a compiled function; raise a new exception")
    if kind is Deferred and name == "args" and _has_plain_arguments(item):
        return item.args
    if issubclass(kind, type) and is_users(item) and (entry := class_entry(item, name)) is not MISSING:
        return _bound(entry, MISSING, item)
    if not issubclass(kind, type | Special | Closure) and (is_users(class_of(item)) or parts.is_plain(item)):
        hook = users_method(item, "__getattribute__")
        return _of_instance(item, name) if hook is None else calling.call(hook, (name,))
    if issubclass(kind, Special) and not (kind is TracedRange and name in ("start", "stop", "step")):
        return natives.call(getattr, (item, name), is_operator=True)
    return natives.natively(lambda: natives.adopted(getattr(item, name)))


def _has_plain_arguments(error: Deferred) -> bool:
    return error.function is error.kind and not is_users(error.kind.__init__) and not issubclass(error.kind, OSError)


def _of_real(item: Any, source: Any, name: str) -> Any:
    found = world().lift(source.then("getattr({0}, {1}, MISSING)", name), Label(name))
    return _missing(item, name) if found is MISSING else found


def stand_in_has(item: Any, name: str) -> bool:
    return hasattr(class_of(item), name) or (name == "at" and type(item) is Tracer and not item.is_weak)


def _of_stand_in(item: Any, name: str) -> Any:
    if not stand_in_has(item, name):
        _missing(item, name)
    if name in MEMORY_ATTRIBUTES:
        refuse_question(f"ndarray.{name}")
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
    name = "_value_" if name == "value" and issubclass(cls, Enum) and "value" not in vars(cls) else name
    entry = class_entry(cls, name)
    if (
        type(entry) is not MemberDescriptorType
        and not is_kind(entry, StandIn | Special)
        and hasattr(type(entry), "__set__")
    ):
        if type(entry) is property and asks_hook and (hook := users_method(item, "__getattr__")) is not None:
            return calling.call_prelude(prelude.property_or_hook, MethodType(entry.fget, item), hook, name)  # type: ignore[arg-type]
        return _bound(entry, item, cls)

    def from_class() -> Any:
        if type(entry) is cached_property:
            store_attribute(item, name, made := calling.call(entry.func, (item,)))
            return made
        if entry is not MISSING and type(entry) is not MemberDescriptorType:
            return _bound(entry, item, cls)
        hook = class_entry(cls, "__getattr__") if asks_hook else MISSING
        return _missing(item, name) if hook is MISSING else calling.call(_bound(hook, item, cls), (name,))

    if (
        cls.__dictoffset__ and not parts.is_mutable(item) and is_users(cls)
    ):  # An enum's member, or a str with attributes.
        source = (world().origin_of(item) or fixed(item)).then("{0}.__dict__.get({1}, MISSING)", name)
        return from_class() if (found := world().lift(source, Label(name))) is MISSING else found
    has_own = cls.__dictoffset__ or type(entry) is MemberDescriptorType
    return read(python_trace().attribute(item, name), from_class) if has_own else from_class()


def attributes_of(item: Any) -> Any:
    """`vars`."""
    if type(item) is ModuleType and not is_pure(item):
        return world().globals_of(vars(item))
    if not (parts.is_mutable(item) and type(item).__dictoffset__):
        raise python_trace().refusal(f"the attributes of this {class_of(item).__name__} cannot be listed")
    return world().dict_of(item)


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
    elif kind is Closure and item.source is not None and not name.startswith("__"):
        trace.item(world().function_attributes(item), name).set(value)
    elif kind is Closure and item.source is None and item.region is trace.region:
        setattr(item, name, value)
    elif issubclass(kind, Special | Closure | ModuleType | type):
        raise trace.refusal(f"cannot assign to the attribute {name} of this {class_of(item).__name__}")
    elif issubclass(kind, StandIn) or not (is_users(class_of(item)) or parts.is_plain(item)):
        natives.call(setattr, (item, name, value), is_operator=True)
    elif (
        hook := class_entry(class_of(item), "__delattr__" if value is MISSING else "__setattr__")
    ) is not MISSING and not (type(hook) is WrapperDescriptorType and hook.__name__.endswith("attr__")):
        calling.call(hook, (item, name) if value is MISSING else (item, name, value))
    else:
        store_attribute(item, name, value)


def store_attribute(item: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    cls = class_of(item)
    entry = (
        class_entry(cls, name) if any(hasattr(type(vars(each).get(name)), "__set__") for each in cls.__mro__) else None
    )
    is_deletion = value is MISSING
    setter = users_method(entry, "__delete__" if is_deletion else "__set__")
    if type(entry) is property:
        setter = entry.fdel if is_deletion else entry.fset
    if setter is not None:
        calling.call(setter, (item,) if is_deletion else (item, value))
    elif name == "__dict__" and value is item and python_trace().birthplace(item) is python_trace().region:
        object.__setattr__(item, name, item)
        python_trace().dict_of(item)
    elif name in ("__class__", "__dict__"):
        raise python_trace().refusal(f"{name} cannot be assigned in a compiled function")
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
    for recipe in array.storage.recipes:
        object.__setattr__(recipe, "args", tuple(before if each is array else each for each in recipe.args))
    after = natives.settled_now(natives.call(OVERRIDES[np.reshape], (before, shape)))
    array.storage, array.lens, array.part, array.recipe = after.storage, after.lens, after.part, after.recipe
