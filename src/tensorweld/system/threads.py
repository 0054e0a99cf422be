"""Threads for work that does not need the GIL: LLVM, copying, hashing, writing, and generated code."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")


def start_native_thread(address: int, argument: int) -> bool:
    """Runs the C function at this address on a thread that Python does not know. False if the system refuses one."""
    create = ctypes.CDLL(None).pthread_create
    create.argtypes = [ctypes.c_void_p] * 4
    return not create(ctypes.byref(ctypes.c_size_t()), None, address, argument)


@contextmanager
def meanwhile(work: Callable[[], _Result]) -> Iterator[Future[_Result]]:
    """The work is done by the end of the block. An executor would refuse it once the main thread has ended."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    thread = threading.Thread(target=run)
    try:
        thread.start()
    except RuntimeError:  # The system has no thread to spare, or the interpreter is shutting down.
        run()
    try:
        yield future
    finally:
        if thread.ident is not None:
            thread.join()
