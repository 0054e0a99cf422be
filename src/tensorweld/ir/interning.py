"""Hash-consing, so that comparing two expressions is comparing two pointers."""

from __future__ import annotations

import threading
from dataclasses import fields
from typing import Any
from weakref import WeakValueDictionary

from tensorweld.system.process import hold_across_forks

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_lock = threading.Lock()
hold_across_forks(_lock)


class Interned(type):
    """Instances made from equal positional arguments are one object."""

    def __call__(cls, *arguments: Any) -> Any:
        key = (cls, *arguments)
        instance = _instances.get(key)
        if instance is None:
            fresh = super().__call__(*arguments)
            with _lock:
                instance = _instances.setdefault(key, fresh)
        return instance


def by_fields(item: Any) -> tuple[Any, ...]:
    """The `__reduce__` of an interned dataclass, so that what is unpickled is interned too."""
    return type(item), tuple(getattr(item, each.name) for each in fields(item))
