"""Whatever an assignment can change. A branch undoes its changes before the other one runs, and then joins them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorweld.frontends.numpy.flow import parts
from tensorweld.frontends.numpy.flow.items import MISSING, NOTHING, UNTOUCHED, is_kind
from tensorweld.frontends.numpy.lifting import active_trace
from tensorweld.ir.graph.nodes import Region


class Place(ABC):
    """`region` is where it came to be. `owner` is the object that it is a part of."""

    region: Region
    owner: Any = None
    name = "a value"

    @abstractmethod
    def get(self) -> Any: ...

    @abstractmethod
    def put(self, item: Any) -> None:
        """Behind the back of the open branches and loops."""

    def set(self, item: Any) -> None:
        if item is not self.get():
            active_trace().before_write(self)
            self.put(item)


class Variable(Place):
    def __init__(self, name: str, item: Any, region: Region | None = None) -> None:
        self.name, self._item, self.region = name, item, region or active_trace().region

    def get(self) -> Any:
        return self._item

    def put(self, item: Any) -> None:
        self._item = item


class Entry(Place):
    """One key of an object. A shadow of the caller's object starts with no entries, and gets them on need."""

    def __init__(self, owner: Any, key: Any, region: Region, *, is_outside: bool) -> None:
        self.owner, self.key, self.region, self.name = owner, key, region, str(key)
        self.original: Any = UNTOUCHED
        self.was_deleted = False  # On some path.
        self.has_moved = False  # It was stored again after that, which puts it last.
        self.followers: Sequence[Any] = ()  # The keys that came after it, for when its deletion is undone.
        self._absence = UNTOUCHED if is_outside else MISSING

    def put(self, item: Any) -> None:
        if item is MISSING or item is UNTOUCHED or item is NOTHING:
            self._absence = MISSING if item is NOTHING else item
            self.remove(self.owner, self.key)
        else:
            self.store(self.owner, self.key, item)

    @staticmethod
    @abstractmethod
    def store(owner: Any, key: Any, item: Any, /) -> None: ...

    @staticmethod
    @abstractmethod
    def remove(owner: Any, key: Any, /) -> None:
        """If it is there."""


class Item(Entry):
    def get(self) -> Any:
        return dict.get(self.owner, self.key, self._absence)

    def put(self, item: Any) -> None:
        owner, was_there = self.owner, dict.__contains__(self.owner, self.key)
        if was_there and item is MISSING:
            keys = list(dict.keys(owner))
            self.followers = keys[keys.index(self.key) + 1 :]
        super().put(item)
        if not was_there and dict.__contains__(owner, self.key):
            for key in filter(partial(dict.__contains__, owner), self.followers):
                self.store(owner, key, parts.dict_base(owner).pop(owner, key))
            self.followers = ()

    @staticmethod
    def store(owner: Any, key: Any, item: Any, /) -> None:
        parts.dict_base(owner).__setitem__(owner, key, item)

    @staticmethod
    def remove(owner: Any, key: Any, /) -> None:
        if dict.__contains__(owner, key):
            parts.dict_base(owner).__delitem__(owner, key)


class Attribute(Entry):
    def get(self) -> Any:
        return parts.own_attributes(self.owner).get(self.key, self._absence)

    store = staticmethod(parts.set_own_attribute)
    remove = staticmethod(parts.delete_own_attribute)


class Members(list[Any]):
    """What a list, a deque or a set holds at one moment."""


class Contents(Place):
    name = "a list"

    def __init__(self, owner: Any, region: Region) -> None:
        self.owner, self.region = owner, region

    def get(self) -> Members:
        return Members(list.copy(self.owner) if is_kind(self.owner, list) else self.owner)

    def put(self, item: Any) -> None:
        self.replace(self.owner, item)

    @staticmethod
    def replace(owner: Any, members: Any) -> None:
        if is_kind(owner, list):
            list.__setitem__(owner, slice(None), members)
        else:
            base: Any = set if is_kind(owner, set) else deque
            base.clear(owner)
            (set.update if base is set else deque.extend)(owner, members)


def are_identical(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second))
