"""A program on a GPU. The plan is walked once for each set of sizes, and its scripts are replayed after that.

A call returns as soon as its work is queued, unless the host needs something back: a size that depends on the
data, whether indices were in range, or results for a caller who passed only NumPy arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.backends.arrays import device_array
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.backends.arrays.dlpack import LEGACY_STREAM
from tensorweld.backends.arrays.owners import Stream
from tensorweld.backends.cuda.failures import Record
from tensorweld.backends.cuda.images import Code
from tensorweld.backends.cuda.runtime.device import Device
from tensorweld.backends.cuda.script import Script, Setting, checked_value
from tensorweld.backends.cuda.walker import Run, Submit, Walker
from tensorweld.backends.protocol import CALLER, Allocation, Caller, Executable, Image, Job, Weights, called_by
from tensorweld.ir.dtypes import Array
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.plan.memory import storages_of
from tensorweld.plan.sites import Site
from tensorweld.support.errors import AllocationError, ArgumentError, UnsupportedError
from tensorweld.support.memo import cached_property


class CudaExecutable(Executable):
    """It runs on the GPU that holds its arguments, or else on the one that `default_device` gives at the time."""

    def __init__(
        self,
        code: Code,
        arrays: list[Array],
        sites: list[Site],
        weights: Weights,
        default_device: Callable[[], Device],
    ) -> None:
        self._code, self._arrays, self._sites, self._weights = code, arrays, sites, weights
        self._default_device = default_device
        self._dump: Callable[[str, Callable[[], str]], None] = lambda name, text: None
        self._walkers: dict[Device, Walker] = {}
        used = set(storages_of(code.plan.steps))
        self._is_used = [param in used for param in code.plan.params]

    @classmethod
    def of_job(cls, job: Job, default_device: Callable[[], Device]) -> CudaExecutable:
        plan = job.plan
        assert plan is not None
        for function in (each for launch in plan.launches for each in launch.kernel.library_functions):
            raise UnsupportedError(f"{function} runs on the host, so a program for a GPU cannot call it")
        constants = {each: each.constant for each in storages_of(plan.walk()) if each.constant}
        code = Code(plan, [(storage, constant.digest) for storage, constant in constants.items()], job.tf32)
        executable = cls(code, job.weights.arrays(list(constants.values())), plan.sites, job.weights, default_device)
        executable.plan, executable.constants, executable._dump = plan, list(constants.values()), job.dump
        return executable

    @classmethod
    def of_image(cls, image: Image, weights: Weights, default_device: Callable[[], Device]) -> CudaExecutable:
        executable = cls(Code.unpickled(image.code), image.weights, image.sites, weights, default_device)
        executable.image = image
        return executable

    @cached_property
    def image(self) -> Image | None:  # type: ignore[override]
        try:
            return Image(self._code.pickled(), self._arrays, self._sites)
        except RecursionError:  # An expression is too deep for pickle.
            return None

    def run(self, *arguments: Any) -> tuple[Any, ...] | None:
        return self._run(arguments, _submit)

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        seconds = dict.fromkeys(self._code.plan.launches, 0.0)

        def measure(device: Device, script: Script, bases: list[int]) -> None:
            script.fill_words(bases)
            for launch, time in zip(script.launches, device.time(script.commands)):
                seconds[launch] += time

        self._run(arguments, measure)
        return np.array(list(seconds.values()))

    def _run(self, arguments: Sequence[Any], submit: Submit) -> tuple[Any, ...] | None:
        arrays = [each for each in arguments if type(each) is DeviceArray]
        device, streams = self._device_of(arrays), [each._stream for each in arrays]
        if (caller := CALLER.get()) is None:
            with device_array.in_turn(device, streams):
                return self._run_on(device, arguments, submit, device.allocate if arrays else None)
        # A function that the program calls back has other callers.
        with called_by(None), device_array.in_turn(device, [*streams, Stream(caller.stream)]):
            return self._run_on(device, arguments, submit, partial(_lent, caller, device))

    def _device_of(self, arrays: Sequence[DeviceArray]) -> Device:
        device: Any = arrays[0]._device if arrays else self._default_device()
        for other in (each for each in arrays if each._device is not device):
            raise ArgumentError(
                f"expected the arrays on one GPU, got some on {device.name!r} and one on {other.device!r}; "
                "tw.to_device moves them"
            )
        return device  # type: ignore[no-any-return]

    def _new_walker(self, device: Device) -> Walker:
        plan, digests, tf32 = self._code
        uploads = {
            storage: self._weights.on_device(digest, array, device)
            for (storage, digest), array in zip(digests, self._arrays)
        }
        self._walkers[device] = Walker(plan, Setting(device, self._sites, uploads, {}, tf32, self._dump))
        return self._walkers[device]

    def _run_on(
        self, device: Device, arguments: Sequence[Any], submit: Submit, allocate: Callable[[int], Allocation] | None
    ) -> tuple[Any, ...] | None:
        """`allocate` is for the results. Without it they go to the host."""
        walker = self._walkers.get(device) or self._new_walker(device)
        placed = [
            device_array.uploaded(np.asarray(each), device) if is_used and type(each) is not DeviceArray else each
            for each, is_used in zip(arguments, self._is_used)
        ]
        addresses = [each._address if type(each) is DeviceArray else 0 for each in placed]
        scalars = [int(arguments[each.storage.param or 0]) for each in self._code.plan.scalars]
        key = (*scalars, *[(each.shape, each.strides) for each in arguments if type(each) not in (int, float)])
        if (run := walker.start(key, addresses, partial(self._bind, arguments, scalars))) is None:
            return None
        try:
            if device.errors[Record.STOP]:
                device.abandon_run()
            walker.finish(run, submit, allocate)
        except BaseException:
            device.abandon_run()
            raise
        return self._results(device, run, arguments, placed, stays=allocate is not None)

    def _bind(self, arguments: Sequence[Any], scalars: Sequence[int]) -> dict[Symbol, int] | None:
        plan = self._code.plan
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

    def _results(
        self, device: Device, run: Run, arguments: Sequence[Any], placed: Sequence[Any], *, stays: bool
    ) -> tuple[Any, ...]:
        results = []
        for (storage, tensor), (shape, strides) in zip(self._code.plan.results, run.script.result_layouts):
            if storage.param is None:
                memory = run.memory(storage)
                result = device_array.view(device, memory, memory.address, tensor.dtype, shape, strides)
                results.append(result if stays else np.asarray(result))
                continue
            results.append(donated := arguments[storage.param])
            if donated is not placed[storage.param]:
                donated[...] = np.asarray(placed[storage.param])
        return tuple(results)


def _submit(device: Device, script: Script, bases: list[int]) -> None:
    device.submit(script.commands, (script.number, *bases), partial(script.fill_words, bases))


def _lent(caller: Caller, device: Device, byte_count: int) -> Allocation:
    memory = caller.allocate(byte_count)
    if caller.stream != LEGACY_STREAM:  # Another thread may just have finished with it there.
        device.follow(caller.stream)
    return memory
