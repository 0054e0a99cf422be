"""A program on a GPU. The plan is walked once for each set of sizes, and its scripts are replayed after that.

A call returns as soon as its work is queued, unless the host needs something back: a size that depends on the
data, whether indices were in range, or results for a caller who passed only NumPy arrays.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.backends.arrays import device_array
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.backends.arrays.dlpack import LEGACY_STREAM
from tensorweld.backends.cuda.runtime.device import Device
from tensorweld.backends.cuda.script import Script, Setting, checked_value
from tensorweld.backends.cuda.walker import Run, Submit, Walker
from tensorweld.backends.protocol import Executable, Job
from tensorweld.ir.dtypes import Array
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.plan.steps import Plan
from tensorweld.support.errors import AllocationError, UnsupportedError


class CudaExecutable(Executable):
    plan: Plan

    def __init__(self, job: Job, device: Device) -> None:
        assert job.plan is not None
        self.plan = plan = job.plan
        self._device = device
        for function in (each for launch in plan.launches for each in launch.kernel.library_functions):
            raise UnsupportedError(f"{function} runs on the host, so a program for a GPU cannot call it")
        self._walker = Walker(plan, Setting(plan, device, {}, {}, job.weights, job.tf32, job.dump))
        self._is_used = [param in self._walker.used for param in plan.params]

    def run(self, *arguments: Any) -> tuple[Any, ...] | None:
        return self._run(arguments, self._submit)

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        seconds = dict.fromkeys(self.plan.launches, 0.0)

        def measure(script: Script, bases: list[int]) -> None:
            script.fill_words(bases)
            for launch, time in zip(script.launches, self._device.time(script.commands)):
                seconds[launch] += time

        self._run(arguments, measure)
        return np.array(list(seconds.values()))

    def _submit(self, script: Script, bases: list[int]) -> None:
        self._device.submit(script.commands, (script, *bases), partial(script.fill_words, bases))

    def _run(self, arguments: Sequence[Any], submit: Submit) -> tuple[Any, ...] | None:
        device = self._device
        with device:
            placed = [
                device_array.uploaded(np.asarray(each), device) if is_used and type(each) is not DeviceArray else each
                for each, is_used in zip(arguments, self._is_used)
            ]
            addresses = [each._address if type(each) is DeviceArray else 0 for each in placed]
            scalars = [int(arguments[each.storage.param or 0]) for each in self.plan.scalars]
            key = (*scalars, *[(each.shape, each.strides) for each in arguments if type(each) not in (int, float)])
            if (run := self._walker.start(key, addresses, partial(self._bind, arguments, scalars))) is None:
                return None
            try:
                self._walker.finish(run, submit)
            except BaseException:
                device.precede(None)  # So that nothing of this run is taken for the next one's error.
                device.errors[0] = 0
                raise
            for each in arguments:
                if type(each) is DeviceArray and each._stream != LEGACY_STREAM:
                    device.precede(each._stream)
            return self._results(run, arguments, placed)

    def _bind(self, arguments: Sequence[Any], scalars: Sequence[int]) -> dict[Symbol, int] | None:
        plan = self.plan
        pairs = [pair for param, each in zip(plan.params, arguments) for pair in zip(param.type.shape, np.shape(each))]
        sizes = {size: actual for size, actual in pairs if isinstance(size, Symbol)}
        sizes.update(zip((each.symbol for each in plan.scalars), scalars))
        sizes |= plan.signature.bind_strides(arguments)
        guards = (*plan.guards, *plan.hints.assumptions)
        try:
            fits = all(checked_value(size, sizes) == actual for size, actual in pairs)
            return sizes if fits and all(each.holds_at(checked_value(each.size, sizes)) for each in guards) else None
        except AllocationError:  # An overflow. Another trace may do without this arithmetic.
            return None

    def _results(self, run: Run, arguments: Sequence[Any], placed: Sequence[Any]) -> tuple[Any, ...]:
        stays = any(type(each) is DeviceArray for each in arguments)
        results = []
        for (storage, tensor), (shape, strides) in zip(self.plan.results, run.script.result_layouts):
            if storage.param is None:
                memory = run.memory(storage)
                result = device_array.view(self._device, memory, memory.address, tensor.dtype, shape, strides)
                results.append(result if stays else np.asarray(result))
                continue
            results.append(donated := arguments[storage.param])
            if donated is not placed[storage.param]:
                donated[...] = np.asarray(placed[storage.param])
        return tuple(results)
