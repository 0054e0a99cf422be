"""Convolutions whose weights have decayed to subnormal numbers take those for zero.

Intel's processors need about a hundred cycles for a product with one, which made a real model three times as slow.
Matrix products keep them, as NumPy does.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorweld.backends.llvm.builder import I32, VOID, Function
from tensorweld.ir.constant import Constant
from tensorweld.ir.dtypes import float32
from tensorweld.kernels.plan import Launch
from tensorweld.ops.convolution import patch_product

_FLUSH_TO_ZERO, _DENORMALS_ARE_ZERO = 1 << 15, 1 << 6  # Bits of x86's MXCSR.
_SMALLEST_NORMAL_BITS = 1 << 23


def is_worth_flushing(launch: Launch, weights: Constant) -> bool:
    if weights.dtype != float32 or not any(node.op is patch_product for node in launch.nodes):
        return False
    if "has subnormals" not in weights.layouts:
        shifted = weights.array.view(np.uint32) << 1  # Without the sign.
        shifted -= 1  # Zero wraps around.
        weights.layouts["has subnormals"] = shifted.min() < 2 * _SMALLEST_NORMAL_BITS - 1
    return bool(weights.layouts["has subnormals"])


@contextmanager
def flushed(fn: Function) -> Iterator[None]:
    """For the routines that the block calls."""
    saved, changed = fn.stack(I32, 1), fn.stack(I32, 1)
    fn.call("llvm.x86.sse.stmxcsr", VOID, saved)
    fn.store(fn.load(I32, saved) | (_FLUSH_TO_ZERO | _DENORMALS_ARE_ZERO), changed)
    fn.call("llvm.x86.sse.ldmxcsr", VOID, changed)
    yield
    fn.call("llvm.x86.sse.ldmxcsr", VOID, saved)
