"""A large compile leaves tens of megabytes of dead graphs, and of LLVM's heap, which the process would keep."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorweld.ir.shapes import symbolic

_LARGE_HEAP = 1_000_000  # Objects. With a library such as PyTorch loaded, a collection takes longer than our passes.


def _collect() -> None:
    if sys.getallocatedblocks() < _LARGE_HEAP:
        gc.collect()


@contextmanager
def collector(*, is_worthwhile: bool) -> Iterator[Callable[[], object]]:
    """Gives what collects the block's garbage. Older objects are frozen meanwhile, unless the user has frozen some."""
    if not is_worthwhile or gc.get_freeze_count():
        yield _collect if is_worthwhile else lambda: None
        return
    gc.freeze()
    try:
        yield gc.collect
    finally:
        gc.unfreeze()


def return_freed_memory() -> None:
    symbolic.forget_results()
    _collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
