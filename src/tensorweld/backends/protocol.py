"""All that the compiler and the runtime know of a back end.

Importing a back end must be quick, since a program from the cache needs little of it. So the compiler's types are
named here only for annotations.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from tensorweld.ir.dtypes import Array, DType

if TYPE_CHECKING:
    from tensorweld.ir.graph.constant import Constant
    from tensorweld.ir.graph.nodes import Graph
    from tensorweld.ir.graph.signature import Signature
    from tensorweld.passes.algorithms import Preferences
    from tensorweld.plan.planning import Habits
    from tensorweld.plan.sites import Site
    from tensorweld.plan.steps import Plan


class HostThreads(NamedTuple):
    """Another library's threads, for kernels to run on. It may change their number between calls."""

    current_count: Callable[[], int]
    openmp_library: str


Threads: TypeAlias = int | HostThreads | None

# The address of a 64-bit word. A run that starts in this context stops soon after the word becomes other than 0.
CANCEL_FLAG: ContextVar[int] = ContextVar("cancel_flag", default=0)


class Allocation(Protocol):
    """It is released when this object is dropped."""

    address: int
    is_used_elsewhere: bool  # Another library has it, and may use it on any stream.


class Caller(NamedTuple):
    """Whoever wants a run's results left on the device, in memory from `allocate`, and works on this stream."""

    allocate: Callable[[int], Allocation]
    stream: int


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


@contextmanager
def called_by(caller: Caller | None) -> Iterator[None]:
    token = CALLER.set(caller)
    try:
        yield
    finally:
        CALLER.reset(token)


class DeviceMemory(Protocol):
    """Memory that the host cannot read. Use it inside `with memory:`, which gives one thread at a time its turn."""

    name: str  # It has the ordinal if the process can see several of the kind.
    kind: str
    ordinal: int
    dlpack_device: tuple[int, int]

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None: ...

    def allocate(self, byte_count: int) -> Allocation: ...

    def upload(self, address: int, host_address: int, byte_count: int) -> None:
        """The host's memory may change as soon as this returns."""

    def download(self, host_address: int, address: int, byte_count: int) -> None:
        """Waits for everything that is queued."""

    def copy(self, target: tuple[int, int], source: tuple[int, int], row_bytes: int, row_count: int) -> None:
        """Between rows that do not overlap. Each side is its first row's address, and the distance to the next."""

    def follow(self, stream: int | None) -> None:
        """Makes what is queued from now on wait for another stream's work so far. With None, for every stream's."""

    def precede(self, stream: int | None) -> None:
        """Makes another stream wait for what is queued here. With None, the host waits."""


class Weights(Protocol):
    """Where a back end gets the contents of constants. They stay valid for as long as it holds them."""

    def arrays(self, constants: Sequence[Constant]) -> list[Array]: ...

    def on_device(self, digest: str, array: Array, memory: DeviceMemory) -> Any:
        """A `DeviceArray` with the contents of the constant that has this digest."""


class Dump(Protocol):
    @property
    def is_on(self) -> bool: ...

    def __call__(self, file_name: str, text: Callable[[], str]) -> None: ...


class Tuning(NamedTuple):
    """What the passes and the planner should do for a target."""

    algorithms: Preferences
    plans: Habits


@dataclass(frozen=True)
class Job:
    """One variant to compile. A back end without tuning gets no plan, and the graph as a front end built it."""

    graph: Graph
    plan: Plan | None
    signature: Signature
    weights: Weights
    threads: Threads
    tf32: bool
    dump: Dump


@dataclass(frozen=True)
class Image:
    """A compiled program as plain data, which the disk cache can hold. Only its back end knows what `code` is."""

    code: Any
    weights: list[Array]
    sites: list[Site]


class Port(NamedTuple):
    name: str
    dtype: DType
    shape: Sequence[int | str | None] | None


class Exported(NamedTuple):
    """A variant of a standalone library. Each parameter is one of the `inputs`, or None for the random state."""

    plan: Plan
    inputs: Sequence[int | None]
    pinned: Mapping[int, bytes]  # What some inputs must hold.


@dataclass(frozen=True)
class ExportJob:
    """`variants` are planned anew for each instruction set, in the order in which a call should try them."""

    folder: Path
    name: str
    target: str | None
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    variants: Callable[[Tuning], Iterable[Exported]]
    weights: Weights


class Executable(ABC):
    """Any number of threads may run it at once."""

    plan: Plan | None = None  # Unless it came from the cache, or interprets its graph.
    image: Image | None = None  # If its back end serialises, and could.
    constants: Sequence[Constant] = ()  # What the image's weights are, unless it came from the cache.
    # A quicker way than Python's to sum up the dtypes, shapes and strides of a call's arguments.
    fingerprint: Callable[..., Hashable] | None = None

    @abstractmethod
    def run(self, *arguments: Any) -> tuple[Any, ...] | None:
        """The results, or None if the arguments fail a guard."""

    def time_launches(self, arguments: Sequence[Any]) -> Array:
        """The seconds that each launch of its plan took in one run."""
        raise NotImplementedError


class Backend(ABC):
    makes_kernels = True
    runs_on_host_threads = False
    multiplies_narrow_floats = False  # It is fastest where float16 operands stay narrow.
    serialises = False

    def __init__(self, name: str) -> None:
        self.name = name

    # The target

    def describe(self) -> dict[str, Any]:
        """Facts about this machine, for `tensorweld info`."""
        return {}

    def is_available(self) -> bool:
        return True

    def tuning(self) -> Tuning:
        """Only if it `makes_kernels`."""
        raise NotImplementedError

    # Compiling

    def head_start(self, graph: Graph) -> AbstractContextManager[object]:
        """Work for another core, while the passes run on a large graph."""
        return nullcontext()

    @abstractmethod
    def compile(self, job: Job) -> Executable: ...

    def listings(self, plan: Plan) -> list[dict[str, str]]:
        """Each launch's code in each language that it goes through, by the language's name."""
        return [{"Kernel IR": str(launch.kernel)} for launch in plan.launches]

    def export(self, job: ExportJob) -> list[Path]:
        """Writes a library that runs without Python, and gives its files."""
        raise NotImplementedError

    # Arrays

    def memory(self) -> DeviceMemory | None:
        """None if it computes in the host's memory. A name without an ordinal means this thread's current one."""
        return None

    def can_read(self, memory: DeviceMemory) -> bool:
        return self.name in (memory.kind, f"{memory.kind}:{memory.ordinal}")

    # Serialising, if it `serialises`

    def target_key(self) -> Hashable:
        """All that an image depends on, besides the program."""
        raise NotImplementedError

    def load(self, image: Image, threads: Threads, weights: Weights) -> Executable:
        raise NotImplementedError
