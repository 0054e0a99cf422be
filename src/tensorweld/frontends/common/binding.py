"""Binds arguments to a translation's parameters, and converts each to the type that its annotation asks for.

A front end brings only a table of converters, by type:

    CONVERTERS = by_type({Value: as_value, Axes: as_axes})

    def flip(x: Value, axis: Axes | None = None) -> Value: ...

    Binder(flip, CONVERTERS).converted("axis", 0)  # (0,)

Types are compared, not their spellings, so an alias is the type that it stands for. To give one type two
conversions, mark one with `Annotated`. A parameter whose type is not in the table gets its argument as it came.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import MappingProxyType, NoneType, SimpleNamespace, UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin, get_type_hints

from tensorweld.ir.shapes.symbolic import Sym
from tensorweld.support.errors import ArgumentError

_Union: TypeAlias = frozenset[Any]  # The members of a union, or one type alone.
Converters: TypeAlias = Mapping[_Union, Callable[[Any], Any]]

# `Size` is a forward reference, whose names the modules that use it need not import.
_FORWARD_NAMES = {"Size": int | Sym, "Sym": Sym}


def _members(annotation: Any, namespace: dict[str, Any]) -> _Union:
    holder = SimpleNamespace(__annotations__={"it": annotation})
    hint = get_type_hints(holder, namespace, _FORWARD_NAMES, include_extras=True)["it"]
    return frozenset(get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint])


def by_type(converters: Mapping[Any, Callable[[Any], Any]]) -> Converters:
    """Each converter also serves for its type's union with None."""
    return {_members(annotation, {}): convert for annotation, convert in converters.items()}


class Binder:
    """An annotation is evaluated when it is first needed, so a table of a thousand functions loads quickly."""

    def __init__(self, function: Callable[..., Any], converters: Converters = MappingProxyType({})) -> None:
        self._function = function
        self._converters = converters
        self._types: dict[str, _Union] = {}
        self.signature = inspect.signature(function)
        self.parameters = self.signature.parameters

    def names(self, kind: inspect._ParameterKind) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.kind is kind]

    def has_default(self, name: str) -> bool:
        return self.parameters[name].default is not Parameter.empty

    def takes(self, name: str, member: type) -> bool:
        """Whether the parameter is annotated with this type, alone or in a union."""
        return member in self._types_of(name)

    def converter(self, name: str) -> Callable[[Any], Any] | None:
        return self._converters.get(self._types_of(name) - {NoneType})

    def converted(self, name: str, argument: Any) -> Any:
        convert = self.converter(name)
        if convert is None or (argument is None and self.takes(name, NoneType)):
            return argument
        is_many = self.parameters[name].kind is Parameter.VAR_POSITIONAL
        return tuple(map(convert, argument)) if is_many else convert(argument)

    def bind(self, title: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        """By Python's rules. Defaults are converted too. `title` names the function in errors."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{title} takes {', '.join(self.parameters)}: {error}") from None
        bound.apply_defaults()
        for name, argument in bound.arguments.items():
            bound.arguments[name] = self.converted(name, argument)
        return bound

    def _types_of(self, name: str) -> _Union:
        if name not in self._types:
            namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
            try:
                self._types[name] = _members(self.parameters[name].annotation, namespace)
            except NameError as error:
                owner = getattr(self._function, "__name__", self._function)
                raise ArgumentError(f"cannot read the annotation of {name} in {owner}: {error}") from None
        return self._types[name]
