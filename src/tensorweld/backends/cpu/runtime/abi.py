"""The contract between generated code and the runtime. Every record is an array of 64-bit words.

    status = entry(context, arguments, constants, results)

`arguments` has an `Argument` record for each parameter, and `constants` an address for each constant. The
entry point fills `results` with each result's address followed by its sizes. The *host* is whoever makes this call:
Python's bridge, or any program that can call C.

A program may call its host back, with a record: the number of the call's site, and then for each operand and each
result its address, its sizes, and its strides in elements. The host fills the results.
"""

from __future__ import annotations

from enum import IntEnum, auto

from tensorweld.backends.llvm.builder import I64, Reg

MOST_ERROR_VALUES = 64


class Status(IntEnum):
    OK = 0
    GUARD_FAILED = auto()
    CHECK_FAILED = auto()  # The context's error record says which, and with what values.
    SIZE_OVERFLOW = auto()
    OUT_OF_MEMORY = auto()
    INTERRUPTED = auto()  # The host asked the run to stop.
    CANCELLED = auto()  # Its flag was set.


class Context(IntEnum):
    """One run's state. The caller provides the words before `STATUS`, and zeroes the rest."""

    THREADS = 0
    PARALLEL = auto()  # void (threads, task, frame, count), which calls task(frame, number, worker).
    ALLOCATE = auto()  # ptr (bytes, is_brief), or null. A brief block may be far larger than asked for.
    RELEASE = auto()  # void (ptr)
    RESERVE = auto()  # i64 (context, part_bytes, parts), which makes room in `WORKSPACE`, or reports why not and is 0.
    POLL = auto()  # void (context), which sets `COUNTDOWN`, and now and then calls `SHOULD_STOP`.
    CLOCK = auto()  # i64 (), in nanoseconds.
    TIMES = auto()  # Null, or a `Times` record.
    CANCEL_FLAG = auto()  # Null, or a word that any thread may set to stop the run.
    SHOULD_STOP = auto()  # Null, or the host's i64 (host). It is called on the thread that started the run.
    CALL_HOST = auto()  # The host's i64 (host, record, word_count), on that thread too. Unless it is 0, the run stops.
    HOST = auto()  # Whatever the host likes. It is only passed on.
    STATUS = auto()
    COUNTDOWN = auto()  # The kernels and iterations until the next poll.
    POLL_STRIDE = auto()
    POLLED_AT = auto()
    ASKED_AT = auto()
    WORKSPACE = auto()  # Scratch memory that the run's kernels share, in one part per worker.
    WORKSPACE_PART_BYTES = auto()
    WORKSPACE_PARTS = auto()
    ERROR_SITE = auto()
    ERROR_VALUES = auto()


CONTEXT_WORDS = Context.ERROR_VALUES + MOST_ERROR_VALUES


class Times(IntEnum):
    """Nanoseconds by launch. The number after the last launch's stands for the time between them."""

    RUNNING = 0
    SINCE = auto()
    TOTALS = auto()


class Argument(IntEnum):
    DATA = 0
    SHAPE = auto()
    STRIDES = auto()  # In bytes.
    SCALAR = auto()  # Where the data of a Python number lives.


def report(context: Reg, status: Status, site: Reg | int = 0, *values: Reg) -> None:
    """Fills the error record. Of several threads that fail at once, one wins."""
    fn = context.fn
    with fn.when(fn.atomic("xchg", context.offset(Context.STATUS, I64), status).eq(Status.OK)):
        for position, value in enumerate((site, *values[:MOST_ERROR_VALUES])):
            fn.set_word(context, Context.ERROR_SITE + position, value)
