"""Which kernels read what others wrote. Inputs, kernels and outputs are numbered together, in that order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from tensorweld.plan.steps import CallHost, Launch, Nested, Plan, Repeat, Storage, Unwind

Edge: TypeAlias = tuple[int, int]


class Flow:
    """`places` says which kernels are in a loop or a branch."""

    def __init__(self, plan: Plan) -> None:
        self.edges: set[Edge] = set()
        self.places: dict[Launch, str] = {}
        self._numbers = {launch: len(plan.params) + at for at, launch in enumerate(plan.launches)}
        results = self._follow(plan, [{at} for at in range(len(plan.params))], None)
        for number, sources in enumerate(results, len(plan.params) + len(self._numbers)):
            self.edges |= {(source, number) for source in sources}

    def _follow(self, plan: Plan, arguments: Sequence[set[int]], place: str | None) -> list[set[int]]:
        """From the makers of the plan's arguments to those of its results. A branch gives a value several."""
        makers: dict[Storage, set[int]] = dict(zip(plan.params, arguments))
        for step in plan.steps:
            if isinstance(step, Launch):
                number = self._numbers[step]
                # Memory that it writes may have a maker too, when it is updated in place or filled in parts.
                self.edges |= {(source, number) for storage in step.storages for source in makers.get(storage, ())}
                makers |= {storage: {number} for storage in step.accesses()[1]}
                self.places |= {step: place} if place else {}
            elif isinstance(step, CallHost):
                reads, writes = step.accesses()
                makers |= {each: {source for read in reads for source in makers.get(read, ())} for each in writes}
            elif isinstance(step, Unwind):
                self._follow(step.bodies[0], [makers.get(storage, set()) for storage in step.storages], "at an error")
            elif isinstance(step, Nested):
                given = [makers.get(storage, set()) for storage in step.storages]
                inside = "in a loop" if isinstance(step, Repeat) else "in a branch"
                outcomes = [self._follow(body, given, inside) for body in step.bodies]
                firsts = [self._numbers[launch] for body in step.bodies for launch in body.launches[:1]]
                self.edges |= {(condition, first) for condition in given[0] for first in firsts}
                updated = {at: step.storages[param] for at, param in step.bodies[0].signature.donated.items()}
                for at, storage in (updated | step.adopted).items():
                    makers[storage] = {source for outcome in outcomes for source in outcome[at]}
        return [makers.get(storage, set()) for storage, _ in plan.results]
