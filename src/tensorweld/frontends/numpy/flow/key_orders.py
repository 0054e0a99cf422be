"""A dict has one order of keys in a trace. This notices where some run could have another."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from tensorweld.frontends.numpy.flow.items import MISSING, UNTOUCHED, Choice
from tensorweld.frontends.numpy.flow.places import Entry


def may_be_absent(item: Any) -> bool:
    return any(each is MISSING or each is UNTOUCHED for each in (item.options if type(item) is Choice else (item,)))


class KeyOrders:
    def __init__(self) -> None:
        self._before: dict[int, dict[Any, set[Any]]] = defaultdict(dict)  # For a key, those that may come before it.
        self._needs: dict[tuple[int, Any], set[Any]] = {}  # For a key, those that are there whenever it is.

    def note_insertion(self, place: Entry, *, is_certain: bool) -> None:
        """Before the key is stored on a path where it may be new. `is_certain` says that it is new in every run."""
        owner, key = place.owner, place.key
        before = self._before[id(owner)]
        if is_certain:
            before.pop(key, None)
            for each in before.values():
                each.discard(key)
            return
        others = {each: item for each, item in dict.items(owner) if each != key}
        earlier = {each for each in others if key not in self._needs.get((id(owner), each), ())}
        before[key] = before.get(key, set()) | earlier
        present = {each for each, item in others.items() if not may_be_absent(item)}
        self._needs[id(owner), key] = self._needs.get((id(owner), key), present) & present

    def is_known(self, owner: Any) -> bool:
        if not (before := self._before.get(id(owner))):
            return True
        positions = {key: at for at, key in enumerate(dict.keys(owner))}
        return all(positions.get(each, -1) < at for key, at in positions.items() for each in before.get(key, ()))
