"""Makes x86 take subnormal numbers for zero, in the products that `passes/convolutions.py` allows to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensorweld.backends.llvm.builder import I32, VOID, Function

_FLUSH_TO_ZERO, _DENORMALS_ARE_ZERO = 1 << 15, 1 << 6  # Bits of x86's MXCSR.


@contextmanager
def flushed(fn: Function) -> Iterator[None]:
    """For the routines that the block calls."""
    saved, changed = fn.stack(I32, 1), fn.stack(I32, 1)
    fn.call("llvm.x86.sse.stmxcsr", VOID, saved)
    fn.store(fn.load(I32, saved) | (_FLUSH_TO_ZERO | _DENORMALS_ARE_ZERO), changed)
    fn.call("llvm.x86.sse.ldmxcsr", VOID, changed)
    yield
    fn.call("llvm.x86.sse.ldmxcsr", VOID, saved)
