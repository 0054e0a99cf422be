"""Notes each thing that a trace reads of the caller's world, and writes the function that reads them all again.

For a method that uses `self.w`, that function is about

    def fetch(args, kwargs):
        v0 = args[0]
        if type(v0) is not Layer: return 1      # The number of the guard that failed.
        v1 = v0.__dict__.get("w", MISSING)
        ...
        return (v1, v2), None                   # The program's arguments, and the objects that it needs.

Its text comes only from this package's templates. Names, keys and objects of the user's are constants beside it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorweld.frontends.numpy.flow.items import MISSING
from tensorweld.frontends.numpy.flow.parts import has_own_equality, is_plain
from tensorweld.runtime.function import Reader

_NAMES = {"MISSING": MISSING, "ndarray": np.ndarray, "asarray": np.asarray}


class Weakly(weakref.ref[Any]):
    """Tells our own weak references from those that a user passes."""


class Fixed:
    """A constant of the reading function. Two are equal only if nothing could tell them apart."""

    def __init__(self, item: Any) -> None:
        self.item = item
        self.key = _key_of(item)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and other.key == self.key


def _key_of(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(_key_of, item))
    return (type(item), item) if type(item) in (str, bytes, int) else id(item)


class Source(NamedTuple):
    """How to get at something: an expression over other sources and constants."""

    template: str
    operands: tuple[Source | Fixed, ...] = ()

    def then(self, template: str, *others: Any) -> Source:
        return source(template, self, *others)


def source(template: str, *operands: Any) -> Source:
    return Source(template, tuple(each if type(each) is Source else Fixed(each) for each in operands))


def fixed(item: Any) -> Source:
    return source("{0}", item)


ARGS, KWARGS = Source("args"), Source("kwargs")


@lru_cache(maxsize=256)
def _evaluator(template: str, count: int) -> Callable[..., Any]:
    names = [f"x{position}" for position in range(count)]
    return eval(f"lambda {', '.join(names)}: {template.format(*names)}", dict(_NAMES))  # type: ignore[no-any-return]


class Reading:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._values: dict[Source, Any] = {ARGS: args, KWARGS: kwargs}
        self._names: dict[Source | Fixed, str] = {ARGS: "args", KWARGS: "kwargs"}
        self._constants: dict[Fixed, str] = {}
        self._remembered: list[Source] = []
        self.remembered_positions: dict[int, int] = {}
        self._lines: list[str] = []
        self._causes: dict[Source, str] = {}

    def value(self, item: Source | Fixed) -> Any:
        """In the call that is being traced."""
        if isinstance(item, Fixed):
            return item.item
        if item not in self._values:
            self._values[item] = _evaluator(item.template, len(item.operands))(*map(self.value, item.operands))
        return self._values[item]

    def _name(self, item: Source | Fixed) -> str:
        if isinstance(item, Fixed):
            return self._constants.setdefault(item, f"k{len(self._constants)}")
        if item.template == "{0}":
            return self._name(item.operands[0])
        if item not in self._names:
            text = self._text(item)
            self._names[item] = f"v{len(self._names)}"
            self._lines.append(f"{self._names[item]} = {text}")
        return self._names[item]

    def _text(self, item: Source) -> str:
        return item.template.format(*map(self._name, item.operands))

    def guard(self, cause: str, template: str, *operands: Any) -> None:
        """The program serves only calls for which this is true. `cause` says what has changed if it is not."""
        condition = source(template, *operands)
        if condition not in self._causes and not _is_trivial(condition):
            text = self._text(condition)
            self._lines.append(f"if not ({text}): return {len(self._causes)}")
            self._causes[condition] = cause

    def remember(self, given: Source) -> None:
        """Saving needs the objects that the latest call had as arguments. Most are only weakly held."""
        item = self.value(given)
        is_value = has_own_equality(item) and type(item).__hash__ is not None
        is_weak = is_plain(item) and hasattr(type(item), "__weakref__") and not is_value
        self._remembered.append(given.then("{1}({0})", Weakly) if is_weak else given)
        self.remembered_positions[id(item)] = len(self._remembered) - 1

    def reader(self, arguments: Sequence[Source], objects: Sequence[Source | None] | None) -> Reader:
        listed = "".join(f"{self._name(each)}, " for each in arguments)
        held = objects and f"[{', '.join(self._name(each) if each else 'None' for each in objects)}]"
        if self._remembered:
            remembered = "".join(f"{self._name(each)}, " for each in self._remembered)
            self._lines.append(f"latest[:] = {remembered}")
        body = "".join(f"        {line}\n" for line in (*self._lines, f"return ({listed}), {held}"))
        text = f"def fetch(args, kwargs):\n    try:\n{body}    except Exception:\n        return -1\n"
        latest: list[Any] = []
        namespace = _NAMES | {"latest": latest} | {name: each.item for each, name in self._constants.items()}
        exec(text, namespace)
        key = text, tuple(each.key for each in self._constants)
        return Reader(namespace.pop("fetch"), key, tuple(self._causes.values()), latest)  # type: ignore[arg-type]


def _is_trivial(condition: Source) -> bool:
    """A constant is always itself, and of its own type."""
    first = condition.operands[0]
    is_constant = isinstance(first, Source) and first.template == "{0}" and isinstance(first.operands[0], Fixed)
    return is_constant and condition.template in ("{0} is {1}", "type({0}) is {1}")
