"""All that generated code knows of the C library: its functions, their constants and their records, on 64-bit Linux.

LLVM may also call `memset`, `memcpy` and `memmove`, which every system has.
"""

from __future__ import annotations

import mmap
import time
from enum import Enum, IntEnum
from typing import Literal, TypeAlias

CType: TypeAlias = Literal["void", "int", "size", "pointer"]


class CFunction(Enum):
    """Each has a symbol, the type of its result, and those of its parameters."""

    ALLOCATE = "malloc", "pointer", "size"
    FREE = "free", "void", "pointer"
    MAP = "mmap", "pointer", "pointer", "size", "int", "int", "int", "size"
    UNMAP = "munmap", "int", "pointer", "size"
    ADVISE = "madvise", "int", "pointer", "size", "int"

    READ_CLOCK = "clock_gettime", "int", "int", "pointer"

    YIELD = "sched_yield", "int"
    INIT_MUTEX = "pthread_mutex_init", "int", "pointer", "pointer"
    LOCK = "pthread_mutex_lock", "int", "pointer"
    UNLOCK = "pthread_mutex_unlock", "int", "pointer"
    INIT_CONDITION = "pthread_cond_init", "int", "pointer", "pointer"
    WAIT = "pthread_cond_wait", "int", "pointer", "pointer"
    WAKE_ALL = "pthread_cond_broadcast", "int", "pointer"

    INIT_FIBER = "getcontext", "int", "pointer"
    SET_FIBER_START = "makecontext", "void", "pointer", "pointer", "int"
    SWITCH_FIBER = "swapcontext", "int", "pointer", "pointer"

    def __init__(self, symbol: str, result: CType, *params: CType) -> None:
        self.symbol, self.result, self.params = symbol, result, params


PAGE_BYTES, HUGE_PAGE_BYTES = 4096, 2 << 20
PRIVATE_MEMORY = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0  # `MAP`'s last four.
MAP_FAILED = -1
USE_HUGE_PAGES: int | None = getattr(mmap, "MADV_HUGEPAGE", None)  # For `ADVISE`.
MONOTONIC_CLOCK = time.CLOCK_MONOTONIC

# Room enough for `pthread_mutex_t`, `pthread_cond_t` and `ucontext_t`.
MUTEX_WORDS = CONDITION_WORDS = 16
FIBER_CONTEXT_BYTES = 8 * 1024


class Time(IntEnum):
    """The words of a `timespec`."""

    SECONDS = 0
    NANOSECONDS = 1


class FiberContext(IntEnum):
    """Some words of a `ucontext_t`."""

    SUCCESSOR = 1
    STACK = 2
    STACK_BYTES = 4
