"""Hash-consing, so that comparing two expressions is comparing two pointers."""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakValueDictionary

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_lock = threading.Lock()


class Interned(type):
    """Instances made from equal positional arguments are one object."""

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        instance = _instances.get(key)
        if instance is None:
            fresh = super().__call__(*fields)
            with _lock:
                instance = _instances.setdefault(key, fresh)
        return instance
