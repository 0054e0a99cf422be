"""A program on a GPU. The plan is walked once for each set of sizes, and its scripts are replayed after that.

A call returns as soon as its work is queued, unless the host needs something back: a size that depends on the
data, whether indices were in range, or results for a caller who passed only NumPy arrays.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tensorweld.backends.cuda.operations import VECTOR_BYTES
from tensorweld.backends.cuda.runtime import arrays
from tensorweld.backends.cuda.runtime.arrays import DeviceArray
from tensorweld.backends.cuda.runtime.device import Device, Memory
from tensorweld.backends.cuda.runtime.dlpack import LEGACY_STREAM
from tensorweld.backends.cuda.script import FIRST_PARAM, Script, Setting, checked_value
from tensorweld.ir.constant import Constant
from tensorweld.ir.dtypes import Array
from tensorweld.ir.loops import expressions
from tensorweld.ir.scalar import Checked
from tensorweld.ir.signature import stride_symbols
from tensorweld.ir.symbolic import Symbol
from tensorweld.kernels.memory import touched_by
from tensorweld.kernels.plan import Allocate, Launch, Plan, ReadSize, Step, Storage

MOST_SCRIPTS = 256


def _checks_data(step: Step) -> bool:
    return isinstance(step, Launch) and any(isinstance(expr, Checked) for expr in expressions(step.kernel.body))


def _must_follow_checks(step: Step) -> bool:
    return isinstance(step, ReadSize) or any(storage.param is not None for storage in touched_by(step)[1])


def _stretches(steps: Sequence[Step]) -> list[Sequence[Step]]:
    """Cuts the plan where the host has to wait: to read a size, or to hear of a bad index before a donated write.

    It also cuts after the last check before each wait, so that the host need not wait for what follows that.
    """
    cuts, last_check = {0, len(steps)}, None
    for position, step in enumerate(steps):
        if isinstance(step, ReadSize) or (last_check is not None and _must_follow_checks(step)):
            cuts |= {position, last_check or 0}
            last_check = None
        if _checks_data(step):
            last_check = position + 1
    stretches = [steps[start:stop] for start, stop in pairwise(sorted(cuts | {last_check or 0}))]
    return stretches if stretches and not isinstance(steps[0], ReadSize) else [[], *stretches]


def _resident(constant: Constant, device: Device) -> DeviceArray:
    """Weights are uploaded once, for all the programs that use them."""
    if device not in constant.layouts:
        constant.layouts[device] = arrays.uploaded(np.ascontiguousarray(constant.array), device)
    resident: DeviceArray = constant.layouts[device]
    return resident


class CudaExecutable:
    def __init__(self, plan: Plan, device: Device, tf32: bool, dump: Callable[[str, Callable[[], str]], None]) -> None:
        self.plan = plan
        self._device = device
        self._stretches = _stretches(plan.steps)
        self._waits = [any(map(_must_follow_checks, each)) for each in self._stretches]
        used = {storage for step in plan.steps for touched in touched_by(step) for storage in touched}
        self._is_used = [param in used for param in plan.params]
        owners: list[Storage | Allocate] = list(plan.params)
        for step in plan.steps:
            owners += [step, *step.separate] if isinstance(step, Allocate) else []
        bases = {owner: number for number, owner in enumerate(owners, FIRST_PARAM)}
        constants = {each: _resident(each.constant, device)._address for each in used if each.constant}
        self._setting = Setting(plan, device, bases, constants, tf32, dump)
        self._scripts: dict[tuple[Any, ...], Script] = {}

    def run(self, *arguments: Any) -> tuple[Any, ...] | None:
        """The results, or None if the arguments fail a guard."""
        return self._run(arguments, self._submit)

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        """The seconds that each launch of one run took."""
        seconds = dict.fromkeys(self.plan.launches, 0.0)

        def measure(script: Script, bases: list[int]) -> None:
            script.fill_words(bases)
            for launch, time in zip(script.launches, self._device.time(script.commands)):
                seconds[launch] += time

        self._run(arguments, measure)
        return np.array(list(seconds.values()))

    def _submit(self, script: Script, bases: list[int]) -> None:
        self._device.submit(script.commands, (script, *bases), partial(script.fill_words, bases))

    def _run(self, arguments: Sequence[Any], submit: Callable[[Script, list[int]], None]) -> tuple[Any, ...] | None:
        device = self._device
        with device:
            placed = [
                arrays.uploaded(np.asarray(each), device) if is_used and type(each) is not DeviceArray else each
                for each, is_used in zip(arguments, self._is_used)
            ]
            addresses = [each._address if type(each) is DeviceArray else 0 for each in placed]
            script = self._first_script(arguments, tuple([each % VECTOR_BYTES for each in addresses]))
            if script is None:
                return None
            bases = [0] * FIRST_PARAM + addresses + [0] * (len(self._setting.bases) - len(addresses))
            memories: dict[int, Memory] = {}
            checks_done = None
            try:
                for number, waits in enumerate(self._waits):
                    if waits and checks_done:
                        self._raise_any_error(checks_done)
                        checks_done = None
                    script = self._next_script(script, number, bases) if number else script
                    for base, byte_count in script.allocations:
                        memories[base] = memory = device.allocate(byte_count)
                        bases[base] = memory.address
                    submit(script, bases)
                    checks_done = device.mark() if script.can_fail else checks_done
                if checks_done:
                    self._raise_any_error(checks_done)
            except BaseException:
                device.precede(None)  # So that nothing of this run is taken for the next one's error.
                device.errors[0] = 0
                raise
            for each in arguments:
                if type(each) is DeviceArray and each._stream != LEGACY_STREAM:
                    device.precede(each._stream)
            return self._results(script, arguments, placed, memories)

    def _first_script(self, arguments: Sequence[Any], misalignments: tuple[int, ...]) -> Script | None:
        scalars = [int(arguments[each.storage.param or 0]) for each in self.plan.scalars]
        shapes = [(each.shape, each.strides) for each in arguments if type(each) not in (int, float)]
        key = (misalignments, *scalars, *shapes)
        if (script := self._scripts.get(key)) is None and (sizes := self._bind(arguments, scalars)) is not None:
            if len(self._scripts) >= MOST_SCRIPTS:
                self._scripts = {}
            script = self._scripts[key] = Script(self._setting, self._stretches[0], sizes, misalignments, None)
        return script

    def _bind(self, arguments: Sequence[Any], scalars: Sequence[int]) -> dict[Symbol, int] | None:
        plan = self.plan
        pairs = [pair for param, each in zip(plan.params, arguments) for pair in zip(param.type.shape, np.shape(each))]
        sizes = {size: actual for size, actual in pairs if isinstance(size, Symbol)}
        sizes.update(zip((each.symbol for each in plan.scalars), scalars))
        for position, (layout, array) in enumerate(zip(plan.signature.layouts, arguments)):
            if layout is None:
                strides = (each // array.itemsize for each in array.strides)
                sizes.update(zip(stride_symbols(position, plan.params[position].type), strides))
        guards = (*plan.guards, *plan.hints.assumptions)
        fits = all(checked_value(size, sizes) == actual for size, actual in pairs)
        return sizes if fits and all(guard.holds_at(checked_value(guard.size, sizes)) for guard in guards) else None

    def _next_script(self, script: Script, number: int, bases: list[int]) -> Script:
        steps, read = self._stretches[number], {}
        if isinstance(first := steps[0], ReadSize):
            base, distance = script.places[first.storage]
            size = ctypes.c_int64()
            self._device.download(ctypes.addressof(size), bases[base] + distance, ctypes.sizeof(size))
            read[first.symbol] = size.value
        if (key := next(iter(read.values()), None)) not in script.following:
            if len(script.following) >= MOST_SCRIPTS // len(self._stretches):
                script.following.clear()
            misalignments = [each % VECTOR_BYTES for each in bases[FIRST_PARAM : FIRST_PARAM + len(self.plan.params)]]
            script.following[key] = Script(self._setting, steps, {**script.sizes, **read}, misalignments, script)
        return script.following[key]

    def _raise_any_error(self, wait_for_checks: Callable[[], None]) -> None:
        wait_for_checks()
        has_failed, site, *values = self._device.errors.tolist()
        if has_failed:
            raise self.plan.failure_at(site, values)

    def _results(
        self, script: Script, arguments: Sequence[Any], placed: Sequence[Any], memories: dict[int, Memory]
    ) -> tuple[Any, ...]:
        stays = any(type(each) is DeviceArray for each in arguments)
        results = []
        for (storage, tensor), (shape, strides) in zip(self.plan.results, script.result_layouts):
            if storage.param is None:
                memory = memories[self._setting.bases[storage]]
                result = arrays.view(self._device, memory, memory.address, tensor.dtype, shape, strides)
                results.append(result if stays else np.asarray(result))
                continue
            results.append(donated := arguments[storage.param])
            if donated is not placed[storage.param]:
                donated[...] = np.asarray(placed[storage.param])
        return tuple(results)
