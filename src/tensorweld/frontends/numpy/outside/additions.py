"""Adds to a list or set of the caller's without reading it, so that its length causes no compile."""

from __future__ import annotations

from typing import Any

from tensorweld.frontends.numpy.flow.items import Deferred
from tensorweld.frontends.numpy.flow.parts import builtin_method, is_mutable, within
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.outside.effects import effect, world
from tensorweld.frontends.numpy.outside.shadows import Additions, Shadow


def _add(owner: Any, name: str, item: Any) -> None:
    builtin_method(owner, name)(item)


def add_to(shadow: Shadow, name: str, item: Any) -> None:
    """If it can, this waits for the end of the call, when the item is complete. A loop must add a copy at once."""
    trace, args = python_trace(), (shadow.stand_in, name, item)
    shadow.is_sink = True
    if trace.region is trace.builder.graph and shadow.adding_at_once not in trace.lessons:
        shadow.additions = shadow.additions or Additions(shadow.label.name, shadow.stand_in)
        shadow.additions.set((*shadow.additions.get(), Deferred(_add, args)))
        return
    if shadow.additions:
        trace.reconsider(shadow.adding_at_once)
    for part in within(item, lambda each: not world().is_shadow(each)):
        if is_mutable(part) and not world().is_shadow(part):
            trace.linked_objects[id(part)] = part, ("read", shadow.source)
    effect(f"{shadow.label.name}.{name}", _add, args, {}, keeps_arguments=True)
