"""The plan: everything that happens around the kernels in one run, for any target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorweld.ir.checks import check, failure
from tensorweld.ir.conditions import Condition
from tensorweld.ir.constant import Constant
from tensorweld.ir.errors import TensorweldError
from tensorweld.ir.graph import Node, Value, map_sizes, sizes_in
from tensorweld.ir.hints import Hints
from tensorweld.ir.loops import Kernel
from tensorweld.ir.signature import Signature
from tensorweld.ir.symbolic import Size, Symbol, free, substitute
from tensorweld.ir.types import TensorType


@dataclass(eq=False)
class Storage:
    """A block of memory: an argument's, a constant's, a result's, or else a slot of the arena."""

    type: TensorType
    param: int | None = None
    constant: Constant | None = None
    is_result: bool = False

    @property
    def is_temporary(self) -> bool:
        return self.param is None and self.constant is None and not self.is_result


@dataclass(eq=False)
class Launch:
    """`storages` and `sizes` go with the kernel's own; the other fields are for reports."""

    kernel: Kernel
    storages: tuple[Storage, ...]
    sizes: tuple[Size, ...]
    values: tuple[Value, ...]
    nodes: tuple[Node, ...]

    def accesses(self) -> tuple[list[Storage], list[Storage]]:
        """What it only reads, and what it writes."""
        is_written = [buffer in self.kernel.written for buffer in self.kernel.buffers]
        reads, writes = (
            [each for each, flag in zip(self.storages, is_written) if flag is wanted] for wanted in (False, True)
        )
        return reads, writes


@dataclass(eq=False)
class Check:
    """Raises the error of `Plan.sites[site]` unless the condition holds."""

    condition: Condition
    site: int


def reported_symbols(node: Node) -> list[Symbol]:
    """The symbols whose values a failed check leaves in the error record."""
    return sorted(free(*sizes_in(node.attributes["message"])), key=str)


@dataclass(eq=False)
class ReadSize:
    symbol: Symbol
    storage: Storage


@dataclass(eq=False)
class Slot:
    byte_count: Size
    tenants: list[Storage]


@dataclass(eq=False)
class Allocate:
    """Starts a stage: one arena for the slots, and memory of its own for each of `separate`."""

    slots: list[Slot] = field(default_factory=list)
    separate: list[Storage] = field(default_factory=list)


Step: TypeAlias = Launch | Check | ReadSize | Allocate


@dataclass(eq=False)
class Plan:
    """A call binds the parameters' sizes and `scalars`, is refused unless `guards` hold, and runs `steps`."""

    params: list[Storage]
    signature: Signature
    scalars: list[ReadSize]
    guards: list[Condition]
    steps: list[Step]
    results: list[tuple[Storage, TensorType]]
    sites: list[Node]
    reasons: dict[Value, str]
    hints: Hints

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    def failure_at(self, site: int, values: Sequence[int]) -> TensorweldError:
        """The error for a failed check with its reported symbols, or for a bad index with its extent."""
        node = self.sites[site]
        if node.op is check:
            sizes = dict(zip(reported_symbols(node), values))
            message = map_sizes(node.attributes["message"], lambda size: substitute(size, sizes))
            error = failure(node.attributes["error"], message)
        else:
            assert node.op.failure is not None
            error = node.op.failure(*values[:2])
        error.location = node.location
        return error

    def __str__(self) -> str:
        names = {storage: f"argument{at}" for at, storage in enumerate(self.params)}
        kernels: dict[Kernel, int] = {}

        def name(storage: Storage) -> str:
            prefix = "constant" if storage.constant else "result" if storage.is_result else "temporary"
            return names.setdefault(storage, f"{prefix}{len(names)}")

        lines = [f"{name(storage)}: {storage.type}" for storage in self.params]
        for step in (*self.scalars, *self.guards, *self.steps):
            match step:
                case Condition():
                    lines.append(f"guard {step}")
                case Check(condition):
                    lines.append(f"check {condition}")
                case ReadSize(symbol, storage):
                    lines.append(f"{symbol} = read {name(storage)}")
                case Allocate(slots, separate):
                    lines += [
                        f"slot of {slot.byte_count} bytes: {', '.join(map(name, slot.tenants))}" for slot in slots
                    ]
                    lines += [f"allocate {name(storage)}: {storage.type}" for storage in separate]
                case Launch(kernel, storages, sizes):
                    arguments = ", ".join([*map(name, storages), *map(str, sizes)])
                    lines.append(f"launch kernel{kernels.setdefault(kernel, len(kernels))}({arguments})")
                    stored = (value for buffer, value in zip(kernel.buffers, step.values) if buffer in kernel.written)
                    lines += [f"  stored because {self.reasons[value]}" for value in stored if value in self.reasons]
        lines.append(f"return {', '.join(name(storage) for storage, _ in self.results)}")
        return "\n".join(
            [*lines, *(f"\nkernel{at}{str(kernel).removeprefix('kernel')}" for kernel, at in kernels.items())]
        )
