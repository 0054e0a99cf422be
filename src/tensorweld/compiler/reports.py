"""What `explain()` and `profile()` return: text to print, with the same facts as attributes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweld.backends.arrays.device_array import DeviceArray, twin_of
from tensorweld.backends.protocol import Executable
from tensorweld.compiler.structure import Structure
from tensorweld.compiler.traced import Traced
from tensorweld.ir.graph.nodes import Node
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import Attention, Contraction, Convolution, Loop, Order, leaves
from tensorweld.ir.shapes.symbolic import Size, Sym, substitute
from tensorweld.ir.text.printer import print_graph
from tensorweld.ops.views import assume, broadcast, reshape
from tensorweld.plan.counting import operation_count, traffic_bytes
from tensorweld.plan.steps import Allocate, Launch, LibraryCall, Nest, Plan
from tensorweld.support.errors import UnsupportedError

_PROFILE_SECONDS = 0.3
_PROFILE_RUNS = range(5, 200)


@dataclass(frozen=True)
class KernelReport:
    """`writes` pairs each stored value's type with the reason why it is not fused into its consumers."""

    kind: str
    ops: tuple[str, ...]
    reads: tuple[str, ...]
    holds: tuple[str, ...]  # The types of the values that it computes without storing them.
    writes: tuple[tuple[str, str], ...]
    locations: tuple[str, ...]
    library: str | None  # The library that does the work, if it is not generated code.

    @property
    def summary(self) -> str:
        ops = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in Counter(self.ops).items())
        return f"{ops} (calls {self.library})" if self.library else ops


@dataclass(frozen=True)
class KernelTiming:
    """The rates are None for a kernel whose sizes depend on the data, or that is inside a branch or a loop."""

    kernel: KernelReport
    seconds: float
    gflop_per_second: float | None
    gb_per_second: float | None


class _Report(str):
    def __repr__(self) -> str:
        return str(self)


class Explanation(_Report):
    """`kernels` are in the order in which they run. `arena_bytes` is a formula in the program's sizes.

    `loops` and `branches` describe each of those, and `effects` each return to Python.
    """

    kernels: tuple[KernelReport, ...] = ()
    arena_bytes: str = "0"
    loops: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()


class Profile(_Report):
    kernels: tuple[KernelTiming, ...] = ()


def _kind(launch: Launch) -> str:
    if isinstance(launch, Nest):
        return "nest"
    for leaf in leaves(launch.kernel.body):
        if isinstance(leaf, Contraction | Attention | Convolution):
            return {Contraction: "matmul", Attention: "attention", Convolution: "convolution"}[type(leaf)]
    if any(node.op.kind is Kind.OPAQUE for node in launch.nodes):
        return "loops"
    reduces = any(isinstance(leaf, Loop) and leaf.order is Order.REDUCE for leaf in leaves(launch.kernel.body))
    return "reduction" if reduces else "elementwise"


def _working(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.operands and node.op not in (assume, broadcast, reshape)]


def _op_names(nodes: Sequence[Node]) -> tuple[str, ...]:
    """The ops as the user would name them, with each composite once."""
    named: dict[object, str] = {}
    for node in _working(nodes):
        composite = node.location.composite if node.location else None
        named[node.location if composite else node] = composite or node.op.name
    return tuple(named.values()) or ("copy",)


def _describe(launch: Launch, plan: Plan) -> KernelReport:
    reads, writes = [], []
    for buffer, value in zip(launch.kernel.buffers, launch.values):
        if buffer in launch.kernel.written:
            writes.append((str(value.type), plan.reasons.get(value, "it is a result")))
        else:
            reads.append(f"{value.name}: {value.type}" if value.name else str(value.type))
    locations = dict.fromkeys(node.location.text for node in _working(launch.nodes) if node.location)
    inner = (
        each for node in launch.nodes if node.op is not broadcast for each in node.results if each not in launch.values
    )
    holds = dict.fromkeys(str(value.type) for value in inner if value.type.element_count != 1)
    ops, library = _op_names(launch.nodes), launch.library if isinstance(launch, LibraryCall) else None
    return KernelReport(_kind(launch), ops, tuple(reads), tuple(holds), tuple(writes), tuple(locations), library)


def explain(traced: Traced, plan: Plan | None) -> Explanation:
    params = ", ".join(f"{param.name}: {param.type}" for param in traced.graph.params)
    lines = [f"{traced.name}({params}) -> {', '.join(str(result.type) for result in traced.graph.results)}"]
    lines += [f"note: {note}" for note in traced.notes]
    if plan is None:
        lines += ["The reference device has no kernels. It runs:", print_graph(traced.graph)]
        return _explanation(lines, Structure.of_graph(traced.graph))
    kernels = tuple(_describe(launch, plan) for launch in plan.launches)
    arena = sum(slot.byte_count for step in plan.walk() if isinstance(step, Allocate) for slot in step.slots)
    distinct = len({launch.kernel for launch in plan.launches})
    count = "1 kernel" if len(kernels) == 1 else f"{len(kernels)} kernels ({distinct} distinct)"
    lines.append(f"{count}; bytes between kernels: {arena}")
    lines += [f"guard: {guard}" for guard in plan.guards]
    blocks = {launch: _kernel_lines(number, kernels[number]) for number, launch in enumerate(plan.launches)}
    structure = Structure()
    explanation = _explanation([*lines, *structure.outline(plan, blocks)], structure)
    explanation.kernels, explanation.arena_bytes = kernels, str(arena)
    return explanation


def _kernel_lines(number: int, kernel: KernelReport) -> list[str]:
    lines = [f"[{number}] {kernel.kind}: {kernel.summary}"]
    if kernel.locations:
        lines.append(f"    from   {' to '.join(dict.fromkeys((kernel.locations[0], kernel.locations[-1])))}")
    for verb, types in (("reads", kernel.reads), ("holds", kernel.holds)):
        lines += [f"    {verb}  {', '.join(types)}"] if types else []
    return lines + [f"    writes {type}, because {reason}" for type, reason in kernel.writes]


def _explanation(lines: Sequence[str], structure: Structure) -> Explanation:
    result = Explanation("\n".join(lines))
    result.loops, result.branches = tuple(structure.loops), tuple(structure.branches)
    result.effects = tuple(structure.effects)
    return result


def profile(traced: Traced, executable: Executable, arguments: Sequence[Any]) -> Profile:
    """The median time of each kernel over a few tenths of a second of runs."""
    if (plan := executable.plan) is None:
        raise UnsupportedError("the reference device has no kernels to profile")
    donated = set(traced.donated.values())
    runs: list[Any] = []
    while len(runs) < _PROFILE_RUNS.start or (len(runs) < _PROFILE_RUNS.stop and np.sum(runs) < _PROFILE_SECONDS):
        runs.append(
            executable.time_launches([_twin(each) if at in donated else each for at, each in enumerate(arguments)])
        )
    sizes = traced.interface.bind(arguments) or {}

    run_once = {step for step in plan.steps if not isinstance(step, Nest)}

    def rate(launch: Launch, count: Callable[[Launch], Size], seconds: float) -> float | None:
        known = substitute(count(launch), sizes)
        return None if isinstance(known, Sym) or launch not in run_once else known / max(seconds, 1e-9) / 1e9

    timings = tuple(
        KernelTiming(
            _describe(launch, plan),
            seconds,
            rate(launch, operation_count, seconds),
            rate(launch, traffic_bytes, seconds),
        )
        for launch, seconds in zip(plan.launches, np.median(runs, axis=0).tolist())
    )
    total = sum(timing.seconds for timing in timings)
    lines = [f"{'':>4} {'us':>10} {'share':>6} {'GFLOP/s':>8} {'GB/s':>8}  kernel"]
    for number, timing in enumerate(timings):
        rates = " ".join(
            f"{'?' if each is None else f'{each:.1f}':>8}" for each in (timing.gflop_per_second, timing.gb_per_second)
        )
        share = timing.seconds / max(total, 1e-9)
        title = f"{timing.kernel.kind}: {timing.kernel.summary}"
        lines.append(f"{number:>4} {timing.seconds * 1e6:>10.1f} {share:>6.1%} {rates}  {title}")
    result = Profile("\n".join([*lines, f"{'all':>4} {total * 1e6:>10.1f}"]))
    result.kernels = timings
    return result


def _twin(array: Any) -> Any:
    """A copy with the same strides, to be overwritten in the original's place."""
    if isinstance(array, DeviceArray):
        return twin_of(array)
    low, high = np.lib.array_utils.byte_bounds(array)
    twin = np.ndarray(array.shape, array.dtype, bytearray(high - low), array.ctypes.data - low, array.strides)
    twin[...] = array
    return twin
