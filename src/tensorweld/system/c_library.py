"""All that generated code knows of each 64-bit system's C library: its functions, their constants and their records.

LLVM may also call `memset`, `memcpy` and `memmove`, which every system has.
"""

from __future__ import annotations

from enum import Enum, IntEnum, auto
from typing import Literal, NamedTuple, TypeAlias

System: TypeAlias = Literal["linux", "windows", "macos"]
CType: TypeAlias = Literal["void", "int", "size", "pointer"]


class CFunction(Enum):
    """What generated code may ask for. The comments give what it passes."""

    ALLOCATE = auto()  # bytes
    FREE = auto()
    MAP = auto()  # bytes. It gives null or `MAP_FAILED` if there is no room.
    UNMAP = auto()  # address, bytes
    USE_HUGE_PAGES = auto()  # address, bytes

    READ_CLOCK = auto()  # Into a `Time`, or on Windows into a word of ticks.
    READ_TICKS_PER_SECOND = auto()

    YIELD = auto()
    INIT_MUTEX = auto()
    LOCK = auto()
    UNLOCK = auto()
    INIT_CONDITION = auto()
    WAIT = auto()  # condition, mutex
    WAKE_ALL = auto()

    INIT_FIBER = auto()
    SET_FIBER_START = auto()
    SWITCH_FIBER = auto()


class Spelling(NamedTuple):
    """A parameter is the type of the caller's next argument, a type with a constant, or None to drop that argument."""

    symbol: str
    result: CType
    params: tuple[CType | tuple[CType, int] | None, ...]


def _c(symbol: str, result: CType, *params: CType | tuple[CType, int] | None) -> Spelling:
    return Spelling(symbol, result, params)


_NULL: tuple[CType, int] = "pointer", 0
_STANDARD = {CFunction.ALLOCATE: _c("malloc", "pointer", "size"), CFunction.FREE: _c("free", "void", "pointer")}


def _posix(*, map_anonymous: int, monotonic_clock: int) -> dict[CFunction, Spelling]:
    read_and_write, private = 3, 2 | map_anonymous
    return _STANDARD | {
        CFunction.MAP: _c(
            "mmap", "pointer", _NULL, "size", ("int", read_and_write), ("int", private), ("int", -1), ("size", 0)
        ),
        CFunction.UNMAP: _c("munmap", "int", "pointer", "size"),
        CFunction.READ_CLOCK: _c("clock_gettime", "int", ("int", monotonic_clock), "pointer"),
        CFunction.YIELD: _c("sched_yield", "int"),
        CFunction.INIT_MUTEX: _c("pthread_mutex_init", "int", "pointer", _NULL),
        CFunction.LOCK: _c("pthread_mutex_lock", "int", "pointer"),
        CFunction.UNLOCK: _c("pthread_mutex_unlock", "int", "pointer"),
        CFunction.INIT_CONDITION: _c("pthread_cond_init", "int", "pointer", _NULL),
        CFunction.WAIT: _c("pthread_cond_wait", "int", "pointer", "pointer"),
        CFunction.WAKE_ALL: _c("pthread_cond_broadcast", "int", "pointer"),
    }


_MADV_HUGEPAGE = 14
_MEM_COMMIT_AND_RESERVE, _MEM_RELEASE, _PAGE_READWRITE, _INFINITE = 0x3000, 0x8000, 4, -1

SPELLINGS: dict[System, dict[CFunction, Spelling]] = {
    "linux": _posix(map_anonymous=0x20, monotonic_clock=1)
    | {
        CFunction.USE_HUGE_PAGES: _c("madvise", "int", "pointer", "size", ("int", _MADV_HUGEPAGE)),
        CFunction.INIT_FIBER: _c("getcontext", "int", "pointer"),
        CFunction.SET_FIBER_START: _c("makecontext", "void", "pointer", "pointer", ("int", 0)),
        CFunction.SWITCH_FIBER: _c("swapcontext", "int", "pointer", "pointer"),
    },
    "macos": _posix(map_anonymous=0x1000, monotonic_clock=6),
    "windows": _STANDARD
    | {
        CFunction.MAP: _c(
            "VirtualAlloc", "pointer", _NULL, "size", ("int", _MEM_COMMIT_AND_RESERVE), ("int", _PAGE_READWRITE)
        ),
        CFunction.UNMAP: _c("VirtualFree", "int", "pointer", None, ("size", 0), ("int", _MEM_RELEASE)),
        CFunction.READ_CLOCK: _c("QueryPerformanceCounter", "int", "pointer"),
        CFunction.READ_TICKS_PER_SECOND: _c("QueryPerformanceFrequency", "int", "pointer"),
        CFunction.YIELD: _c("SwitchToThread", "int"),
        CFunction.INIT_MUTEX: _c("InitializeSRWLock", "void", "pointer"),
        CFunction.LOCK: _c("AcquireSRWLockExclusive", "void", "pointer"),
        CFunction.UNLOCK: _c("ReleaseSRWLockExclusive", "void", "pointer"),
        CFunction.INIT_CONDITION: _c("InitializeConditionVariable", "void", "pointer"),
        CFunction.WAIT: _c("SleepConditionVariableSRW", "int", "pointer", "pointer", ("int", _INFINITE), ("int", 0)),
        CFunction.WAKE_ALL: _c("WakeAllConditionVariable", "void", "pointer"),
    },
}

PAGE_BYTES, HUGE_PAGE_BYTES = 4096, 2 << 20
MAP_FAILED = -1

# Room enough for a mutex, a condition and a `ucontext_t`, on any system.
MUTEX_WORDS = CONDITION_WORDS = 16
FIBER_CONTEXT_BYTES = 8 * 1024


def system_of(triple: str) -> System:
    return "windows" if "windows" in triple else "macos" if "apple" in triple else "linux"


class Time(IntEnum):
    """The words of a `timespec`."""

    SECONDS = 0
    NANOSECONDS = 1


class FiberContext(IntEnum):
    """Some words of Linux's `ucontext_t`."""

    SUCCESSOR = 1
    STACK = 2
    STACK_BYTES = 4
