"""The stand-ins that a function sees while it is traced."""

from __future__ import annotations

from dataclasses import dataclass

from tensorweld.frontends.python.trace import Trace
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import Size


@dataclass(eq=False)
class Tracer:
    """An array, or with `is_weak` a Python number. `argument` names the caller's array that it is."""

    trace: Trace
    value: Value
    is_weak: bool = False
    argument: str | None = None
    is_donated: bool = False


@dataclass(eq=False)
class TracedInt:
    """A Python int that is symbolic: a size, an int argument, or arithmetic on those."""

    trace: Trace
    size: Size
