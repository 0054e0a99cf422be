"""Methods of lists, dicts, sets and deques."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from tensorweld.frontends.numpy.flow import lists
from tensorweld.frontends.numpy.flow.items import is_kind, rows_in
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.outside.effects import effect, world
from tensorweld.frontends.numpy.python import calling, iteration, natives, operations, prelude

_ADDITIONS = ("add", "append", "appendleft", "extend")
_STORING = ("append", "appendleft", "insert")  # They do not look at their last argument.


def _add(owner: Any, name: str, item: Any) -> None:
    getattr(owner, name)(item)


def call_method(owner: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, shadow = method.__name__, world().shadows.get(id(owner))
    if is_kind(owner, dict):
        return _of_dict(owner, method, args, kwargs)
    args = tuple(map(iteration.drained, args)) if name != "extend" or shadow else args
    if shadow and not shadow.is_filled and name in _ADDITIONS and len(args) == 1:
        # The program need not know what the caller's list holds, which would be new in each call.
        shadow.is_sink = True
        label = f"{shadow.label.name}.{name}"
        effect(label, _add, (owner, name, *args), {}, keeps_arguments=True)
        return None
    world().fill(owner)
    if name == "extend" and type(owner) in (list, deque) and len(args) == 1:
        return calling.call_prelude(prelude.extend, owner, calling.call_prelude(prelude.to_list, *args))
    if name == "index" and len(args) == 1 and natives.holds_traced((owner, args)):
        return calling.call_prelude(prelude.position_of, owner, *args)
    if rows := rows_in(owner):
        if name in ("append", "appendleft", "insert", "pop", "popleft", "reverse"):
            return natives.natively(partial(getattr(lists, name), owner, *args))
        if name not in ("clear", "copy"):
            python_trace().contents(owner).set(lists.unpacked(rows))
    if name in (*_STORING, "clear", "copy", "pop", "popleft", "reverse") and not is_kind(owner, set):
        kept = args[-1:] if name in _STORING else ()
        given = args[: len(args) - len(kept)]
        found = natives.changing(owner, lambda: method(*natives.concretised(given), *kept))
        return python_trace().born(found) if name == "copy" else found
    given = tuple(map(natives.as_key, args)) if name in ("add", "discard") else args
    return natives.call(method, given, kwargs, is_operator=True)


def _of_dict(owner: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = method.__name__
    if name in ("get", "setdefault") and len(args) in (1, 2):
        default = args[1] if len(args) == 2 else None

        def missing() -> Any:
            if name == "setdefault":
                operations.set_item(owner, args[0], default)
            return default

        return operations.with_options(lambda key: operations.entry_or(owner, key, missing), args[0])
    if name == "move_to_end" and (
        world().is_shadow(owner) or python_trace().birthplace(owner) is not python_trace().region
    ):
        raise python_trace().refusal("the order of this dict cannot be changed in a compiled function")
    if name in ("items", "keys", "values", "copy"):
        return natives.natively(lambda: python_trace().born(getattr(natives.present_entries(owner), name)()))
    world().fill(owner)
    return natives.call(
        method,
        (natives.as_key(args[0]), *args[1:]) if name == "pop" and args else tuple(map(iteration.drained, args)),
        kwargs,
    )
