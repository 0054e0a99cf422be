"""The scratch memory that a run's kernels share, as LLVM IR.

It only grows during a run, so each worker keeps meeting the same, cached, memory.
"""

from __future__ import annotations

from tensorweld.backends.cpu.runtime.abi import Context, Status, report
from tensorweld.backends.llvm.builder import I64, PTR, VOID, Module

RESERVE = "tensorweld_reserve"


def define_reserve(module: Module) -> None:
    fn = module.define(RESERVE, I64, [PTR, I64, I64], exported=True)
    context, part_bytes, parts = fn.params
    held_bytes, held_parts = (
        fn.word(context, Context.WORKSPACE_PART_BYTES),
        fn.word(context, Context.WORKSPACE_PARTS),
    )
    with fn.when((part_bytes <= held_bytes) & (parts <= held_parts)):
        fn.ret(1)
    fn.call(fn.word(context, Context.RELEASE, PTR), VOID, fn.word(context, Context.WORKSPACE, PTR))
    # Many small parts and a few huge ones must not multiply.
    part_bytes = fn.select(parts <= held_parts, part_bytes, fn.max(part_bytes, fn.min(held_bytes, 1 << 22)))
    total, overflows = fn.with_overflow("smul", part_bytes, parts)
    block = fn.call(fn.word(context, Context.ALLOCATE, PTR), PTR, fn.select(overflows, -1, total), fn.const(0, I64))
    for field, value in (
        (Context.WORKSPACE, block),
        (Context.WORKSPACE_PART_BYTES, part_bytes),
        (Context.WORKSPACE_PARTS, parts),
    ):
        fn.set_word(context, field, value)
    with fn.when(block.eq(0)):
        report(context, Status.OUT_OF_MEMORY, 0, total)
    fn.ret(block.ne(0).to(I64))
