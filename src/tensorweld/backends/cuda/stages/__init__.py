"""Cuts a kernel into the launches and library calls that run it at one call's sizes.

Blocks cannot wait for each other, so whatever needs that becomes several stages, which hand their values on
through a workspace. Each cut is a rewrite of the kernel IR, and its result is scheduled like any other loop.
The rewrites stay symbolic and are remembered, so a new size costs only arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Gemm, GridLaunch, Operation, Stage
from tensorweld.backends.cuda.schedule import call_of, choose
from tensorweld.backends.cuda.stages.attention import attention_stages
from tensorweld.backends.cuda.stages.collisions import without_collisions
from tensorweld.backends.cuda.stages.products import product_stages
from tensorweld.backends.cuda.stages.rows import as_stage
from tensorweld.backends.cuda.stages.sorting import sort_stages
from tensorweld.backends.cuda.stages.splitting import split_long_rows
from tensorweld.backends.cuda.stages.tails import with_tail_apart
from tensorweld.backends.cuda.stages.transposing import tiled
from tensorweld.ir.kernel.loops import Attention, Contraction, Kernel, Loop, Product, Sort

Cut = Callable[[Stage, Facts], Iterable[Stage]]
_CUTS: tuple[Cut, ...] = (without_collisions, split_long_rows, with_tail_apart, tiled)


def library_for(kernel: Kernel) -> str | None:
    """cuBLASLt gets every product of floats. A call with tiny matrices still runs as a generated reduction."""
    match kernel.body:
        case (Contraction(product=Product(local=total)),) | (Attention(local=total),) if total.dtype.kind == "f":
            return "cuBLASLt"
    return None


def operations_of(kernel: Kernel, facts: Facts, *, calls_library: bool) -> Iterator[Operation]:
    """The kernel's buffers must not overlap. Stages set sizes of their own in `facts` as they are made."""
    for part in _around_library(kernel, facts) if calls_library else _generated(kernel, facts):
        if isinstance(part, Gemm):
            yield part
        else:
            yield from _calls(part, () if part.is_nest else _CUTS, facts)


def _calls(stage: Stage, cuts: Sequence[Cut], facts: Facts) -> Iterator[GridLaunch]:
    if not facts.count(stage.loop.axes):
        return
    if not cuts:
        yield call_of(choose(stage, facts), facts)
        return
    for piece in cuts[0](stage, facts):
        yield from _calls(piece, cuts[1:], facts)


def _around_library(kernel: Kernel, facts: Facts) -> Iterator[Stage | Gemm]:
    (statement,) = kernel.body
    assert isinstance(statement, Contraction | Attention)
    return (
        product_stages(statement, facts) if isinstance(statement, Contraction) else attention_stages(statement, facts)
    )


def _generated(kernel: Kernel, facts: Facts) -> Iterator[Stage | Gemm]:
    match kernel.body:
        case (Contraction() as contraction,):
            yield as_stage((contraction.as_reduction(),))
        case (Loop() as rows,) if (stage := Stage(rows, kernel.scratch)).is_nest:
            yield stage
        case (Sort() as sort,):
            yield from sort_stages(sort, facts)
        case (_, *_):
            yield as_stage(kernel.body, kernel.scratch)
