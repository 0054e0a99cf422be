"""The plan: everything that happens around the kernels in one run, for any target."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Defines, Node, Value
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.kernel.loops import Kernel
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, Symbol, substitute
from tensorweld.ir.shapes.types import Index, Shape, TensorType
from tensorweld.plan.sites import Site
from tensorweld.support.errors import Location
from tensorweld.support.memo import cached_property


@dataclass(eq=False)
class Storage:
    """A block of memory: an argument's, a constant's, a result's, or else a slot of the arena."""

    type: TensorType
    param: int | None = None
    constant: Constant | None = None
    is_result: bool = False
    is_apart: bool = False  # It needs a block of its own, which a loop will release.

    @property
    def is_temporary(self) -> bool:
        return self.param is None and self.constant is None and not self.is_result


@dataclass(eq=False)
class Launch:
    """`storages` and `sizes` go with the kernel's own; the other fields are for reports.

    Inside a loop or a branch it knows its `places`: the elements of `values` that it reads and writes, where None is
    any. The kernel computes the `fragile` sizes without a check, so whoever launches it must see that they fit.
    """

    kernel: Kernel
    storages: tuple[Storage, ...]
    sizes: tuple[Size, ...]
    values: tuple[Value, ...]
    nodes: tuple[Node, ...]
    places: Sequence[tuple[Value, Index | None]] = field(default=(), kw_only=True)
    fragile: tuple[Size, ...] = field(default=(), kw_only=True)

    @property
    def location(self) -> Location | None:
        return next((each.location for each in reversed(self.nodes) if each.location), None)

    def accesses(self) -> tuple[list[Storage], list[Storage]]:
        """What it only reads, and what it writes."""
        is_written = [buffer in self.kernel.written for buffer in self.kernel.buffers]
        reads, writes = (
            [each for each, flag in zip(self.storages, is_written) if flag is wanted] for wanted in (False, True)
        )
        return reads, writes


@dataclass(eq=False)
class LibraryCall(Launch):
    """Work that `library` does. The kernel says what that is, and has whatever generated code surrounds the call."""

    library: str


@dataclass(eq=False)
class Nest(Launch):
    """One kernel for the whole of `loop`. `ways` says how each loop in it runs, and why."""

    loop: Repeat
    ways: Mapping[Repeat, str]


@dataclass(eq=False)
class Check:
    """Raises the error of `Plan.sites[site]` unless the condition holds."""

    condition: Condition
    site: int


@dataclass(eq=False)
class ReadSize:
    symbol: Symbol
    storage: Storage


@dataclass(eq=False)
class CallHost:
    """Makes the call of `Plan.sites[site]`. Of `storages`, the host reads the operands and then fills the results.

    `types` and `strides`, in elements, go with the storages.
    """

    site: int
    storages: tuple[Storage, ...]
    types: tuple[TensorType, ...]
    strides: tuple[Shape, ...]
    operand_count: int

    def accesses(self) -> tuple[list[Storage], list[Storage]]:
        return list(self.storages[: self.operand_count]), list(self.storages[self.operand_count :])


@dataclass(eq=False)
class Slot:
    byte_count: Size
    tenants: list[Storage]


@dataclass(eq=False)
class Allocate:
    """Starts a stage: one arena for the slots, and memory of its own for each of `separate`."""

    slots: list[Slot] = field(default_factory=list)
    separate: list[Storage] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class Nested:
    """Runs plans of its own, whose parameters are `storages`.

    The block of each result in `adopted` passes to that storage, and `defines` says which of their sizes are new.
    """

    bodies: tuple[Plan, ...]
    storages: tuple[Storage, ...]
    values: tuple[Value, ...]
    adopted: dict[int, Storage]
    defines: Defines
    uses: frozenset[Symbol]
    location: Location | None

    def accesses(self) -> tuple[list[Storage], list[Storage]]:
        updated = [self.storages[position] for position in self.bodies[0].signature.donated.values()]
        return [each for each in self.storages if each not in updated], [*updated, *self.adopted.values()]


@dataclass(eq=False, kw_only=True)
class Fork(Nested):
    """Runs the first body if its first storage is true, and else the second. It may update some storages in place."""


@dataclass(eq=False, kw_only=True)
class Repeat(Nested):
    """Runs its body while its first storage is true and `counter` is below `limit`.

    The body updates its parameters in place, but for those whose sizes change: each of those is a block, which
    gives way to the result at the same position. `first_sizes` go with `defines`.
    """

    counter: Symbol
    limit: Size | None
    first_sizes: tuple[Size, ...]
    tallies: tuple[int, ...] = ()  # The positions of the integers that it only adds to.
    way: str = ""  # Why it is not one kernel, where the back end has such.


@dataclass(eq=False, kw_only=True)
class Unwind(Nested):
    """Runs its body, which hands values to the host, only if the condition is false. It writes nothing."""

    condition: Condition


Step: TypeAlias = Launch | Check | ReadSize | CallHost | Allocate | Nested


@dataclass(eq=False)
class Plan:
    """A call binds the parameters' sizes and `scalars`, is refused unless `guards` hold, and runs `steps`."""

    params: list[Storage]
    signature: Signature
    scalars: list[ReadSize]
    guards: list[Condition]
    steps: list[Step]
    results: list[tuple[Storage, TensorType]]
    sites: list[Site]
    reasons: dict[Value, str]
    hints: Hints

    def walk(self) -> Iterator[Step]:
        """The steps, with those of nested plans."""
        for step in self.steps:
            yield step
            for body in step.bodies if isinstance(step, Nested) else ():
                yield from body.walk()

    @cached_property
    def launches(self) -> list[Launch]:
        return [step for step in self.walk() if isinstance(step, Launch)]

    @cached_property
    def midway(self) -> dict[Symbol, Size]:
        """Each counter, halfway to its limit."""
        found: dict[Symbol, Size] = {}
        for step in self.walk():
            if isinstance(step, Repeat) and step.limit is not None:
                found[step.counter] = substitute(step.limit, found) // 2
        return found

    @property
    def owners(self) -> list[Storage | Allocate]:
        """What holds a block of memory, among its own steps. An `Allocate` holds its arena."""
        found: list[Storage | Allocate] = []
        for step in self.steps:
            if isinstance(step, Allocate):
                found += [step] * bool(step.slots) + step.separate
            elif isinstance(step, Nested):
                found += step.adopted.values()
        return found

    def __str__(self) -> str:
        kernels: dict[Kernel, int] = {}
        lines = list(self._lines({}, kernels))
        return "\n".join([*lines, *(f"\nkernel{at}{str(each).removeprefix('kernel')}" for each, at in kernels.items())])

    def _lines(self, names: dict[Storage, str], kernels: dict[Kernel, int]) -> Iterator[str]:
        def name(storage: Storage) -> str:
            kind = "constant" if storage.constant else "result" if storage.is_result else "temporary"
            return names.setdefault(storage, f"{kind if storage.param is None else 'argument'}{len(names)}")

        yield from (f"{name(storage)}: {storage.type}" for storage in self.params)
        for step in (*self.scalars, *self.guards, *self.steps):
            match step:
                case Condition():
                    yield f"guard {step}"
                case Check(condition):
                    yield f"check {condition}"
                case ReadSize(symbol, storage):
                    yield f"{symbol} = read {name(storage)}"
                case Allocate(slots, separate):
                    yield from (
                        f"slot of {each.byte_count} bytes: {', '.join(map(name, each.tenants))}" for each in slots
                    )
                    yield from (f"allocate {name(storage)}: {storage.type}" for storage in separate)
                case Launch(kernel, storages, sizes):
                    arguments = ", ".join([*map(name, storages), *map(str, sizes)])
                    verb = f"call {step.library} for" if isinstance(step, LibraryCall) else "launch"
                    yield f"{verb} kernel{kernels.setdefault(kernel, len(kernels))}({arguments})"
                    stored = (value for buffer, value in zip(kernel.buffers, step.values) if buffer in kernel.written)
                    yield from (f"  stored because {self.reasons[value]}" for value in stored if value in self.reasons)
                case CallHost(site):
                    inputs, outputs = (", ".join(map(name, each)) for each in step.accesses())
                    yield f"call host for {self.sites[site].op_name} ({inputs}) -> ({outputs})"
                case Nested():
                    head = f"repeat {step.counter} < {step.limit}" if isinstance(step, Repeat) else "fork"
                    head = f"unless {step.condition}" if isinstance(step, Unwind) else head
                    inputs, outputs = (", ".join(map(name, each)) for each in (step.storages, step.adopted.values()))
                    for number, body in enumerate(step.bodies):
                        yield "else:" if number else f"{head} ({inputs}) -> ({outputs}):"
                        yield from (f"  {line}" for line in body._lines(names, kernels))
        yield f"return {', '.join(name(storage) for storage, _ in self.results)}"
