"""The part of the runtime that generated code calls: the pool, the allocator, the workspace and the clock.

Its object code needs only the C library. A host calls each of `RESETS` once it is loaded, starts threads at
`pool.WORKER`, and fills a context with the addresses of `CONTEXT_FUNCTIONS`.
"""

from __future__ import annotations

from tensorweld.backends.cpu.runtime import allocator, polling, pool, workspace
from tensorweld.backends.cpu.runtime.abi import Context
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import Module

CONTEXT_FUNCTIONS = {
    Context.PARALLEL: pool.PARALLEL,
    Context.ALLOCATE: allocator.ALLOCATE,
    Context.RELEASE: allocator.RELEASE,
    Context.RESERVE: workspace.RESERVE,
    Context.POLL: polling.POLL,
    Context.CLOCK: polling.CLOCK,
}
RESETS = pool.RESET, allocator.RESET
EXPORTS = *CONTEXT_FUNCTIONS.values(), *RESETS, pool.WORKER, pool.PARALLEL_IN_OPENMP, pool.USE_OPENMP, allocator.TRIM


def build_core(target: Target) -> Module:
    module = target.new_module()
    pool.define_pool(module, target.is_x86)
    allocator.define_allocator(module)
    workspace.define_reserve(module)
    polling.define_clock(module)
    polling.define_poll(module)
    return module
