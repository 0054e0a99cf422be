"""Runs a plan from the host: its stretches as scripts, and its branches and loops between those."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tensorweld.backends.cuda.failures import Record, failure_of, reports_in
from tensorweld.backends.cuda.host_calls import call_back, call_before_failing
from tensorweld.backends.cuda.operations import VECTOR_BYTES, checks_data
from tensorweld.backends.cuda.runtime.device import Device
from tensorweld.backends.cuda.script import FIRST_PARAM, Frame, Script, Setting
from tensorweld.backends.protocol import CANCEL_FLAG, Allocation
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.plan.memory import touched_by
from tensorweld.plan.steps import CallHost, Fork, Launch, Nest, Nested, Plan, ReadSize, Repeat, Step, Storage, Unwind
from tensorweld.support.errors import TensorweldError

MOST_SCRIPTS = 256
Submit = Callable[[Device, Script, list[int]], None]
_SHORTEST_NAP, _LONGEST_NAP = 0.0001, 0.005  # Seconds.
_OnHost = ReadSize | CallHost | Nested


def _must_follow_checks(step: Step) -> bool:
    return isinstance(step, _OnHost | Nest) or any(storage.param is not None for storage in touched_by(step)[1])


def _stretches(steps: Sequence[Step]) -> list[Sequence[Step]]:
    """Cuts the plan where the host has to wait: for a size or a flag, or to hear of a bad index before a write.

    It also cuts after the last check before each wait, so that the host need not wait for what follows that.
    A nest that fails leaves its results unfinished, so the host waits for each one at once.
    """
    cuts, last_check = {0, len(steps)}, None
    for position, step in enumerate(steps):
        if isinstance(step, _OnHost) or (last_check is not None and _must_follow_checks(step)):
            cuts |= {position, last_check or 0}
            last_check = None
        if isinstance(step, Nest):
            cuts.add(position + 1)
        elif isinstance(step, Launch) and checks_data(step.kernel.body):
            last_check = position + 1
    stretches = [steps[start:stop] for start, stop in pairwise(sorted(cuts | {last_check or 0}))]
    return stretches if stretches and not isinstance(steps[0], _OnHost) else [[], *stretches]


def _heed_cancelling() -> None:
    if (flag := CANCEL_FLAG.get()) and ctypes.c_int64.from_address(flag).value:
        raise TensorweldError("the run was cancelled")


@dataclass
class Run:
    """One run of one plan, as far as it has got."""

    script: Script
    bases: list[int]
    memories: dict[int, Allocation]

    def address(self, storage: Storage) -> int:
        base, distance = self.script.places[storage]
        return self.bases[base] + distance

    def memory(self, storage: Storage) -> Allocation:
        return self.memories[self.script.places[storage][0]]


class Walker:
    def __init__(self, plan: Plan, setting: Setting) -> None:
        self._setting, self._device, self._frame = setting, setting.device, Frame.of(plan, setting.constants)
        self._stretches = _stretches(plan.steps)
        follows_a_nest = (False, *(bool(each) and isinstance(each[-1], Nest) for each in self._stretches))
        self._waits = [flag or any(map(_must_follow_checks, it)) for it, flag in zip(self._stretches, follows_a_nest)]
        self._result_bases = {self._frame.bases.get(storage) for storage, _ in plan.results}
        self._scripts: dict[Hashable, Script] = {}
        self._bodies = {
            step: [Walker(body, setting) for body in step.bodies] for step in plan.steps if isinstance(step, Nested)
        }

    def start(self, key: Hashable, addresses: list[int], bind: Callable[[], Mapping[Symbol, int] | None]) -> Run | None:
        """`bind` gives the sizes for a new `key`, or None if they fail a guard."""
        misalignments = tuple([each % VECTOR_BYTES for each in addresses])
        if (script := self._scripts.get((key, misalignments))) is None:
            if (sizes := bind()) is None:
                return None
            if len(self._scripts) >= MOST_SCRIPTS:
                self._scripts = {}
            script = Script(self._setting, self._frame, self._stretches[0], sizes, misalignments, None)
            self._scripts[key, misalignments] = script
        return Run(script, [0] * FIRST_PARAM + addresses + [0] * (len(self._frame.bases) - len(addresses)), {})

    def finish(self, run: Run, submit: Submit, allocate_result: Callable[[int], Allocation] | None = None) -> None:
        device, unchecked = self._device, None
        for number, waits in enumerate(self._waits):
            if waits and unchecked:
                self._raise_any_error(unchecked)
                unchecked = None
            if number:
                self._advance(run, self._stretches[number], submit)
            for base, byte_count in run.script.allocations:
                allocate = allocate_result if allocate_result and base in self._result_bases else device.allocate
                run.memories[base] = memory = allocate(byte_count)
                run.bases[base] = memory.address
            submit(device, run.script, run.bases)
            if run.script.can_fail:
                device.mark()
                unchecked = run.script
        if unchecked:
            self._raise_any_error(unchecked)

    def _raise_any_error(self, script: Script) -> None:
        device, sites, start = self._device, self._setting.sites, time.perf_counter()
        while script.has_nest and device.is_before_mark():  # In the driver, the wait would not hear an interrupt.
            _heed_cancelling()
            if (nap := (time.perf_counter() - start) / 16) > _SHORTEST_NAP:
                time.sleep(min(nap, _LONGEST_NAP))
        device.wait_for_mark()
        if device.errors[Record.STOP]:  # By another thread's run, during a call to Python.
            raise TensorweldError("the run was cancelled")
        if reports := reports_in(device.errors):
            device.errors[:] = 0  # Other threads may have their turn during the calls.
            *calls, (site, *values) = reports
            for number, *words in calls:
                call_before_failing(sites[number], words, device)
            raise failure_of(site, values, sites)

    def _read(self, address: int, kind: Any) -> int:
        number = kind()
        self._device.download(ctypes.addressof(number), address, ctypes.sizeof(number))
        return int(number.value)

    def _advance(self, run: Run, steps: Sequence[Step], submit: Submit) -> None:
        """Does the step that the host has to, and finds the script for the sizes that come of it."""
        first, script, learnt = steps[0], run.script, {}
        if isinstance(first, ReadSize):
            learnt = {first.symbol: self._read(run.address(first.storage), ctypes.c_int64)}
        elif isinstance(first, CallHost):
            addresses = list(map(run.address, first.storages))
            call_back(first, self._setting.sites[first.site], script, addresses, self._device)
        elif isinstance(first, Unwind):
            if not first.condition.holds_at(script.value(first.condition.size)):
                self._run_body(first, 0, script.sizes, list(map(run.address, first.storages)), submit)
        elif isinstance(first, Fork | Repeat):
            learnt, memories = (self._fork if isinstance(first, Fork) else self._repeat)(first, run, submit)
            for position, storage in first.adopted.items():
                base = self._frame.bases[storage]
                run.memories[base], run.bases[base] = memories[position], memories[position].address
        if (key := tuple(learnt.values())) not in script.following:
            if len(script.following) >= MOST_SCRIPTS // len(self._stretches):
                script.following.clear()
            script.following[key] = Script(
                self._setting, self._frame, steps, {**script.sizes, **learnt}, script.misalignments, script
            )
        run.script = script.following[key]

    def _run_body(
        self, step: Nested, side: int, sizes: Mapping[Symbol, int], addresses: list[int], submit: Submit
    ) -> tuple[dict[Symbol, int], dict[int, Allocation]]:
        """The sizes that the step defines, and the memory of the results that it adopts."""
        walker, results = self._bodies[step][side], step.bodies[side].results
        run = walker.start(tuple(sizes.values()), addresses, lambda: sizes)
        assert run is not None
        walker.finish(run, submit)
        defined = {symbol: run.script.value(results[at][1].shape[axis]) for at, axis, symbol in step.defines}
        return defined, {position: run.memory(results[position][0]) for position in step.adopted}

    def _fork(self, step: Any, run: Run, submit: Submit) -> tuple[dict[Symbol, int], dict[int, Allocation]]:
        addresses = list(map(run.address, step.storages))
        return self._run_body(step, 1 - self._read(addresses[0], ctypes.c_bool), run.script.sizes, addresses, submit)

    def _repeat(self, step: Any, run: Run, submit: Submit) -> tuple[dict[Symbol, int], dict[int, Allocation]]:
        script, addresses = run.script, list(map(run.address, step.storages))
        defined = {symbol: script.value(size) for (_, _, symbol), size in zip(step.defines, step.first_sizes)}
        memories = {position: run.memory(step.storages[position]) for position in step.adopted}
        flag = step.bodies[0].params[0]
        writes_flag = any(flag in touched_by(each)[1] for each in step.bodies[0].steps)
        limit, count = math.inf if step.limit is None else script.value(step.limit), 0
        while count < limit and ((count and not writes_flag) or self._read(addresses[0], ctypes.c_bool)):
            # A body that never looks at the counter keeps its scripts from one iteration to the next.
            sizes = {**script.sizes, **defined, **({step.counter: count} if step.counter in step.uses else {})}
            _heed_cancelling()
            defined, memories = self._run_body(step, 0, sizes, addresses, submit)
            for position, memory in memories.items():
                addresses[position] = memory.address
            count += 1
        return defined, memories
