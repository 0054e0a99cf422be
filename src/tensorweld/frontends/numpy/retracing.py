"""Warns when a function keeps being compiled again, and says why."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorweld.frontends.numpy.trace import Guard
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.runtime.function import Reader, TracedFunction
from tensorweld.runtime.locations import user_stack_level

_MOST_FOR_SIZES = 2
_MOST_FOR_OTHERS = 6  # An option may well have a few values.


class RetraceWarning(UserWarning):
    """A function keeps being traced again, because Python needs a value that keeps changing."""


@dataclass(frozen=True)
class GuardedFunction(TracedFunction):
    guards: Sequence[Guard] = ()

    def failed_guard(self, arguments: Sequence[Any], later: TracedFunction) -> Guard | None:
        """The first thing that Python was told which is untrue of a later call."""
        for guard in self.guards:
            if isinstance(guard.subject, Condition):
                # Symbols are named after the parameters, so each trace of a function has the same ones.
                if guard.subject.substitute(later.graph.hints.sizes).truth() is False:
                    return guard
                continue
            if any(arguments[each].hex() != self.pinned_floats[each].hex() for each in guard.subject):
                return guard
        return None


class Retraces:
    def __init__(self, name: str) -> None:
        self._name = name
        self._warned_of: set[Any] = set()

    def note(self, traced: TracedFunction, earlier: Sequence[tuple[Reader, Any]], args: Any, kwargs: Any) -> None:
        guards, causes = [], Counter[str]()
        for reader, each in earlier:
            read = reader.fetch(args, kwargs)
            if isinstance(read, int):
                causes[reader.causes[read] if read >= 0 else "what it reads"] += 1
            elif each.interface.names == traced.interface.names and (guard := each.failed_guard(read[0], traced)):
                guards.append(guard)
        if len(guards) >= _MOST_FOR_SIZES:
            message = f"{guards[-1].location}: Python needs the value of a size or number here, so {self._name} is"
            self._warn(guards[-1].location, f"{message} compiled again whenever it changes")
        for cause, count in causes.items():
            if count >= _MOST_FOR_OTHERS * (2 if cause.startswith("the type of") else 1):
                self._warn(cause, f"{self._name} has been compiled {count + 1} times, because {cause} keeps changing")

    def _warn(self, cause: Any, message: str) -> None:
        if cause not in self._warned_of:
            self._warned_of.add(cause)
            warnings.warn(message, RetraceWarning, stacklevel=user_stack_level())
