"""What a GPU is asked to do: the launches and library calls that one kernel becomes at a call's sizes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tensorweld.ir.dtypes import DType, uint32
from tensorweld.ir.kernel.loops import Body, Kernel, Loop, Store, defined_in, expressions, leaves, mentioned_in
from tensorweld.ir.kernel.nests import Bind, Iterate
from tensorweld.ir.kernel.scalar import Buffer, Checked
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.support.memo import cached_property

ENTRY = "stage"  # The name of every kernel.
WARP = 32
VECTOR_BYTES = 16  # The widest access. Addresses matter only modulo this.
RANDOM = Buffer("random", uint32)  # Stands for the stream of random words, which also come four at a time.


def checks_data(body: Body) -> bool:
    return any(isinstance(expr, Checked) for expr in expressions(body))


@dataclass(frozen=True)
class Stage:
    """A parallel loop over rows, which one launch can run because no row waits for another."""

    loop: Loop
    scratch: tuple[tuple[Buffer, Size], ...] = ()  # Private to each row.

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.loop)

    @cached_property
    def _mentioned(self) -> list[Buffer | Symbol]:
        found = mentioned_in(self.loop) | free(*(size for _, size in self.scratch))
        return sorted(found, key=lambda item: item.name)

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(item for item in self._mentioned if isinstance(item, Buffer) and item not in dict(self.scratch))

    @cached_property
    def sizes(self) -> tuple[Symbol, ...]:
        own = defined_in(self.loop)
        return tuple(it for it in self._mentioned if isinstance(it, Symbol) and it.extent is None and it not in own)

    @cached_property
    def written(self) -> frozenset[Buffer]:
        return frozenset(leaf.buffer for leaf in leaves(self.loop) if isinstance(leaf, Store))

    @cached_property
    def can_fail(self) -> bool:
        """A nest can, if only because the host may stop it."""
        return self.is_nest or checks_data((self.loop,))

    @cached_property
    def is_nest(self) -> bool:
        """Whether its rows run a loop of the program, or one iteration of it each."""
        return any(isinstance(each, Iterate | Bind) for each in leaves(self.loop))


@dataclass(frozen=True)
class Atomic(Store):
    """A store whose value reads its own place, and which other threads may be making too."""


@dataclass(frozen=True)
class Walk:
    """How a team covers an inner loop: `lanes` neighbouring elements a thread, and `steps` such vectors at once.

    With `full_steps` set, those steps are the whole loop, and so its values stay in registers for the next one.
    Steps after the first `full_steps` may reach past the end.
    """

    lanes: int = 1
    steps: int = 1
    full_steps: int | None = None


@dataclass(frozen=True)
class Schedule:
    """All that a stage's code depends on. A *team* of threads runs each row, and a block holds whole teams."""

    stage: Stage
    block: int
    team: int = 1
    is_across: bool = False  # Neighbouring threads take neighbouring rows, and not parts of one row.
    lanes: int = 1  # How many neighbouring rows a team takes as one vector.
    walks: tuple[tuple[tuple[Symbol, ...], Walk], ...] = ()  # By the axes of the row's loops.
    aligned: frozenset[tuple[Buffer, Size]] = frozenset()  # The accesses that may move whole vectors.
    has_shared_scratch: bool = False
    is_huge: bool = False  # Some loop's count needs more than 32 bits.

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.stage, self.block, self.team, self.lanes, self.walks, self.aligned))

    def __str__(self) -> str:
        rows = f"{self.lanes} at once" + (", across threads" if self.is_across else "")
        walks = "".join(f"loops over {', '.join(map(str, axes))}: {walk}\n" for axes, walk in self.walks)
        kernel = Kernel(self.stage.buffers, self.stage.sizes, self.stage.scratch, (self.stage.loop,))
        return f"blocks of {self.block}, teams of {self.team}, rows {rows}\n{walks}{kernel}"

    @property
    def teams_per_block(self) -> int:
        return self.block // self.team


@dataclass(frozen=True)
class GridLaunch:
    """A launch. Its parameters are the error record, `buffers` and `sizes`."""

    schedule: Schedule
    blocks: int
    shared_bytes: int
    buffers: tuple[Buffer, ...]
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Matrix:
    """A column-major matrix, in cuBLAS's terms. Distances are in elements."""

    buffer: Buffer
    offset: int
    leading: int
    batch_stride: int = 0
    is_transposed: bool = False


@dataclass(frozen=True)
class Gemm:
    """`d = alpha * op(a) @ op(b) + c + bias[:, None]`, where `d` is `m` by `n`, for each of `batch`."""

    batch: int
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    d: Matrix
    dtype: DType  # What is computed in.
    alpha: float = 1.0
    c: Matrix | None = None
    bias: Matrix | None = None

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        """In the order of the call's words. Absent ones stand at `d`."""
        return self.a, self.b, self.c or self.d, self.d, self.bias or self.d

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Those of `op(a)`, `op(b)`, `c` and `d`."""
        return (self.m, self.k), (self.k, self.n), (self.m, self.n), (self.m, self.n)


Operation: TypeAlias = GridLaunch | Gemm
