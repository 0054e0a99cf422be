"""Methods of lists, dicts, sets and deques."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow import lists
from tensorweld.frontends.numpy.flow.forms import Number, Options, Parts, Same, options_of
from tensorweld.frontends.numpy.flow.items import Choice, Interpreted, is_kind, rows_in
from tensorweld.frontends.numpy.flow.parts import builtin_method, within
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_size
from tensorweld.frontends.numpy.outside.additions import add_to
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.python import calling, iteration, natives, operations, prelude
from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ops.views import narrow
from tensorweld.support.errors import UnsupportedError

_ADDITIONS = ("add", "append", "appendleft", "extend")
_STORING = ("append", "appendleft", "insert")  # They do not look at their last argument.


def call_method(owner: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, shadow = method.__name__, world().shadows.get(id(owner))
    if is_kind(owner, dict):
        return _of_dict(owner, method, args, kwargs)
    args = tuple(map(iteration.drained, args)) if name != "extend" or shadow else args
    if shadow and not shadow.is_filled and name in _ADDITIONS and len(args) == 1:
        # The program need not know what the caller's list holds, which would be new in each call.
        return add_to(shadow, name, args[0] if name != "extend" else natives.shallow_copy(args[0]))
    world().fill(owner)
    if name == "sort" and not args:
        ordered = sorted_list(owner, **kwargs)
        return operations.with_options(lambda items: python_trace().contents(owner).set(list(items)), ordered)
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


def sorted_list(items: Any, /, **options: Any) -> Any:
    return calling.call_prelude(prelude.in_order, items, Interpreted(_order_of), **options)


def _order_of(keys: list[Any]) -> Any:
    """The positions of the keys, from the least to the greatest."""
    if not rows_in(keys) and (len(keys) < 2 or not any(is_kind(each, StandIn | Choice) for each in _values_in(keys))):
        return natives.call(_python_order, (keys,), is_operator=True)
    rows = lists.rows_of(keys)
    fields = rows.form.forms if isinstance(rows.form, Parts) else options_of(rows.form)
    if (
        not all(isinstance(each, Number | Same) and not isinstance(rows.form, Options) for each in fields)
        or not rows.columns
    ):
        return natives.call(_python_order, (keys,), is_operator=True)
    return natives.call(
        _array_order, tuple(Tracer(python_trace(), narrow(each, 0, 0, rows.count)) for each in rows.columns)
    )


def _values_in(keys: list[Any]) -> Iterator[Any]:
    return within(tuple(keys), lambda each: type(each) is tuple)


def _python_order(keys: list[Any]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)


def _array_order(*columns: Any) -> Any:
    """The first column decides. What Python makes of a NaN depends on the steps of its algorithm."""
    order = None
    for column in reversed(columns):
        if column.dtype.kind not in "biu":
            with python_trace().at_user_line() as builder:
                has_none = equal(as_size(np.count_nonzero(column != column)), 0)
                builder.require(has_none, UnsupportedError, "a list with a NaN has no order; use np.sort")
        order = np.argsort(column, kind="stable") if order is None else order[np.argsort(column[order], kind="stable")]
    return order


def _of_dict(owner: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = method.__name__
    if name in ("get", "setdefault") and len(args) in (1, 2):
        default = args[1] if len(args) == 2 else None

        def missing() -> Any:
            if name == "setdefault":
                operations.set_entry(owner, args[0], default)
            return default

        return operations.with_options(lambda key: operations.entry_or(owner, key, missing), args[0])
    if name == "move_to_end" and (
        world().is_shadow(owner) or python_trace().birthplace(owner) is not python_trace().region
    ):
        raise python_trace().refusal("the order of this dict cannot be changed in a compiled function")
    if name == "__getitem__":
        return operations.with_options(partial(operations.get_entry, owner), *args)
    if name in ("items", "keys", "values", "copy"):
        return natives.natively(lambda: _view(owner, name))
    world().fill(owner)
    return natives.call(
        method,
        (natives.as_key(args[0]), *args[1:]) if name == "pop" and args else tuple(map(iteration.drained, args)),
        kwargs,
    )


def _view(owner: Any, name: str) -> Any:
    present = natives.present_entries(owner)
    python_trace().require_known_order(owner)
    made = builtin_method(present, name)()
    is_snapshot = present is not owner and name != "copy"  # It must be able to leave the branch that made it.
    return python_trace().born(list(made) if is_snapshot else made)
