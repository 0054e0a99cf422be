"""Tells what a call of a compiled module does: our kernels, the ops that fell back, and what Dynamo left eager."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo.utils import counters
from torch.autograd.profiler import record_function

from tensorweld.runtime.dispatch import Variant

_GRAPH = "tensorweld graph"


@dataclass
class Observation:
    """`pieces` has a report for each call of a piece. `eager` has the calls of each op outside our graphs."""

    report: Callable[[Variant, Sequence[Any]], Any]
    pieces: list[Any] = field(default_factory=list)
    fallbacks: dict[str, None] = field(default_factory=dict)
    eager: Counter[str] = field(default_factory=Counter)
    eager_seconds: dict[str, float] = field(default_factory=dict)
    fallback_seconds: dict[str, float] = field(default_factory=dict)

    def graph(self, run: Callable[[list[Any]], Any], arguments: list[Any], fallbacks: Sequence[str]) -> Any:
        self.fallbacks |= dict.fromkeys(fallbacks)
        with record_function(_GRAPH):
            return run(arguments)


OBSERVATION: ContextVar[Observation | None] = ContextVar("observation", default=None)


def observed(call: Callable[[], Any], report: Callable[[Variant, Sequence[Any]], Any]) -> Observation:
    """Calls twice, since tracing in a first call would pass for work."""
    call()
    token = OBSERVATION.set(seen := Observation(report))
    try:
        with torch.autograd.profiler_legacy.profile() as profiler:
            call()
    finally:
        OBSERVATION.reset(token)
    for event in profiler.function_events:
        around, parent = [], event.cpu_parent
        while parent is not None:
            around.append(parent.name)
            parent = parent.cpu_parent
        if _is_op(event.name) and not any(map(_is_op, around)):
            name, is_inside = event.name.replace("::", "."), _GRAPH in around
            seconds = seen.fallback_seconds if is_inside else seen.eager_seconds
            seconds[name] = seconds.get(name, 0) + event.cpu_time_total / 1e6
            seen.eager.update([] if is_inside else [name])
    names = {each.partition(" ")[0].rpartition(".")[0] for each in seen.fallbacks}
    seen.fallback_seconds = {name: each for name, each in seen.fallback_seconds.items() if name in names}
    return seen


def dynamos_reasons() -> list[str]:
    return list(
        dict.fromkeys(each.partition("\n")[0] for each in (*counters["graph_break"], *counters["unimplemented"]))
    )


def _is_op(name: str) -> bool:
    return name.count("::") == 1 and not name.startswith("profiler::") and " " not in name
