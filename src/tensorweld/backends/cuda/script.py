"""A stretch of the plan at one call's sizes: what to allocate, and the commands to queue."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorweld.backends.arrays.device_array import DeviceArray, dense_strides
from tensorweld.backends.cuda.facts import Facts, aligned_bytes, value_of
from tensorweld.backends.cuda.operations import VECTOR_BYTES, GridLaunch, Operation, Schedule
from tensorweld.backends.cuda.runtime.device import Device, Loaded
from tensorweld.backends.cuda.stages import operations_of
from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import Kernel
from tensorweld.ir.kernel.scalar import Buffer
from tensorweld.ir.shapes.symbolic import Size, Symbol, atoms_in
from tensorweld.plan.memory import storages_of
from tensorweld.plan.sites import Site
from tensorweld.plan.steps import Allocate, Check, Launch, LibraryCall, Nested, Plan, Step, Storage
from tensorweld.support.errors import AllocationError
from tensorweld.support.memo import cached_property

# A run's addresses are relative to a list of bases. The first is 0, and the second the stretch's workspace.
ABSOLUTE, WORKSPACE, FIRST_PARAM = range(3)
Place = tuple[int, int]  # The number of a base, and a distance from it.


_numbers = itertools.count()


@dataclass(frozen=True)
class Setting:
    """What all the scripts of a program share on one device."""

    device: Device
    sites: Sequence[Site]
    constants: Mapping[Storage, DeviceArray]
    kernels: dict[Schedule, Loaded]  # They stay loaded for as long as the program lives.
    tf32: bool
    dump: Callable[[str, Callable[[], str]], None]


@dataclass(frozen=True, eq=False)
class _Form:
    """A kernel that is quick to hash, since equal ones are one object."""

    kernel: Kernel
    calls_library: bool


class _Outline(NamedTuple):
    """What a launch needs at all sizes. `fragile` are the sizes that it must only see to fit."""

    form: _Form
    byte_counts: tuple[Size, ...]
    fragile: tuple[Size, ...]

    @classmethod
    def of(cls, launch: Launch) -> _Outline:
        storages = launch.storages
        return cls(
            _form(launch.kernel, tuple(map(storages.index, storages)), isinstance(launch, LibraryCall)),
            tuple(each.type.byte_count for each in storages),
            tuple(each for atom in atoms_in(*launch.fragile) for each in getattr(atom, "arguments", ())),
        )


class Frame(NamedTuple):
    """What the scripts of one plan share."""

    plan: Plan
    bases: Mapping[Storage | Allocate, int]  # Of each parameter, arena and storage that is allocated apart.
    first_places: Mapping[Storage, Place]
    outlines: Mapping[Launch, _Outline]

    @classmethod
    def of(cls, plan: Plan, constants: Mapping[Storage, DeviceArray]) -> Frame:
        bases = {owner: number for number, owner in enumerate([*plan.params, *plan.owners], FIRST_PARAM)}
        places = {each: (ABSOLUTE, constants[each]._address) for each in storages_of(plan.steps) if each in constants}
        outlines = {step: _Outline.of(step) for step in plan.steps if isinstance(step, Launch)}
        return cls(plan, bases, places | {param: (bases[param], 0) for param in plan.params}, outlines)


class Script:
    def __init__(
        self,
        setting: Setting,
        frame: Frame,
        steps: Sequence[Step],
        sizes: Mapping[Symbol, int],
        misalignments: Sequence[int],
        earlier: Script | None,
    ) -> None:
        self.sizes = sizes
        self.number = next(_numbers)  # It names the script where a reference would keep the program's weights alive.
        self.allocations: list[tuple[int, int]] = []  # Each base with its size in bytes.
        self.places: dict[Storage, Place] = dict(earlier.places if earlier else frame.first_places)
        self.following: dict[tuple[int, ...], Script] = {}  # The next stretch's, by the sizes learnt in between.
        self.misalignments = misalignments
        self._setting, self._frame = setting, frame
        self._misalignments = dict(enumerate(misalignments, FIRST_PARAM))
        self._workspace_bytes = 0
        self._values: dict[Size, int] = {}  # A model's layers ask for the same few.
        self._filled_for: list[int] = []
        bound: list[tuple[Launch, Operation, list[Place]]] = []
        for step in steps:
            if isinstance(step, Check):
                self._check(step)
            elif isinstance(step, Allocate):
                self._allocate(step)
            elif isinstance(step, Nested):
                self.places |= {storage: (frame.bases[storage], 0) for storage in step.adopted.values()}
            elif isinstance(step, Launch):
                bound += [(step, *each) for each in self._operations(step)]
        if self._workspace_bytes:
            self.allocations.append((WORKSPACE, self._workspace_bytes))
        self.launches = [launch for launch, _, _ in bound]
        self._compile(bound)

    def value(self, size: Size) -> int:
        if size not in self._values:
            self._values[size] = checked_value(size, self.sizes)
        return self._values[size]

    def _check(self, check: Check) -> None:
        if not check.condition.holds_at(self.value(check.condition.size)):
            site = self._setting.sites[check.site]
            raise site.failure([self.value(each) for each in site.reported])

    def _allocate(self, step: Allocate) -> None:
        bases = self._frame.bases
        for storage in step.separate:
            self.allocations.append((bases[storage], self.value(storage.type.byte_count)))
            self.places[storage] = bases[storage], 0
        if step.slots:
            *starts, end = itertools.accumulate(
                (aligned_bytes(self.value(slot.byte_count)) for slot in step.slots), initial=0
            )
            self.allocations.append((bases[step], end))
            self.places |= {each: (bases[step], at) for slot, at in zip(step.slots, starts) for each in slot.tenants}

    def _misalignment(self, place: Place) -> int:
        return (self._misalignments.get(place[0], 0) + place[1]) % VECTOR_BYTES

    def _operations(self, launch: Launch) -> list[tuple[Operation, list[Place]]]:
        storages, (form, byte_counts, fragile) = launch.storages, self._frame.outlines[launch]
        for size in fragile:
            self.value(size)
        operations, facts = _cut(
            form,
            tuple(map(self.value, launch.sizes)),
            tuple(map(self.value, byte_counts)),
            tuple(self._misalignment(self.places[each]) for each in storages),
            self._setting.device.resident_threads,
        )
        self._workspace_bytes = max(self._workspace_bytes, facts.workspace_bytes, bool(facts.workspace))
        places: dict[Buffer, Place] = {
            buffer: self.places[each] for buffer, each in zip(launch.kernel.buffers, storages)
        }
        places |= {buffer: (WORKSPACE, offset) for buffer, offset in facts.workspace.items()}

        def words_of(operation: Operation) -> list[Place]:
            if isinstance(operation, GridLaunch):
                return [
                    (ABSOLUTE, self._setting.device.errors_address),
                    *(places[each] for each in operation.buffers),
                    *((ABSOLUTE, n) for n in operation.sizes),
                ]
            starts = ((places[each.buffer], each.offset * each.buffer.dtype.itemsize) for each in operation.matrices)
            return [(base, distance + offset) for (base, distance), offset in starts]

        return [(operation, words_of(operation)) for operation in operations]

    def _compile(self, bound: Sequence[tuple[Launch, Operation, list[Place]]]) -> None:
        device, kernels = self._setting.device, self._setting.kernels
        calls = [operation for _, operation, _ in bound if isinstance(operation, GridLaunch)]
        if new := [call.schedule for call in calls if call.schedule not in kernels]:
            kernels.update(device.compile(new, self._setting.dump))
        self.has_nest = any(call.schedule.stage.is_nest for call in calls)
        self.can_fail = any(call.schedule.stage.can_fail for call in calls)
        places = [place for _, _, words in bound for place in words]
        self._bases, self._distances = np.array(places, np.int64).reshape(-1, 2).T.copy()
        # Until the first run fills them, the words are as aligned as they are sure to be, and no more.
        self._words = np.array([self._least_aligned(place) for place in places], np.int64)
        ends = itertools.accumulate(len(words) for _, _, words in bound)
        self.commands = [
            device.command(operation, self._words[end - len(words) : end], kernels, tf32=self._setting.tf32)
            for (_, operation, words), end in zip(bound, ends)
        ]

    def _least_aligned(self, place: Place) -> int:
        if place[0] in self._misalignments:
            return self._misalignment(place) or VECTOR_BYTES
        return place[1] + (0 if place[0] == ABSOLUTE else aligned_bytes(1))

    @cached_property
    def result_layouts(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        """The shape and strides of each result, for the plan's last stretch."""
        shapes = [(tuple(map(self.value, type.shape)), type.dtype.itemsize) for _, type in self._frame.plan.results]
        return [(shape, dense_strides(shape, itemsize)) for shape, itemsize in shapes]

    def fill_words(self, bases: Sequence[int]) -> None:
        if bases != self._filled_for:
            np.add(np.array(bases, np.int64)[self._bases], self._distances, out=self._words)
            self._filled_for = list(bases)


def checked_value(size: Size, sizes: Mapping[Symbol, int]) -> int:
    if not -(2**63) <= (value := value_of(size, sizes)) < 2**63:
        raise AllocationError.of_overflow()
    return value


@lru_cache(maxsize=4096)
def _form(kernel: Kernel, firsts: tuple[int, ...], calls_library: bool) -> _Form:
    """Buffers in the same memory become one, so that what is read there is known to be written there too."""
    pairs = ((buffer, kernel.buffers[first]) for buffer, first in zip(kernel.buffers, firsts))
    same = {buffer: first for buffer, first in pairs if buffer is not first and buffer.dtype == first.dtype}
    return _Form(replace(kernel, body=substituted(kernel.body, same)) if same else kernel, calls_library)


@lru_cache(maxsize=4096)
def _cut(
    form: _Form,
    sizes: tuple[int, ...],
    byte_counts: tuple[int, ...],
    misalignments: tuple[int, ...],
    resident_threads: int,
) -> tuple[tuple[Operation, ...], Facts]:
    kernel = form.kernel
    capacities = {buffer: count // buffer.dtype.itemsize for buffer, count in zip(kernel.buffers, byte_counts)}
    facts = Facts(
        dict(zip(kernel.sizes, sizes)), capacities, dict(zip(kernel.buffers, misalignments)), resident_threads
    )
    return tuple(operations_of(kernel, facts, calls_library=form.calls_library)), facts
