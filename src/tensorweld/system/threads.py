"""Threads for work that does not need the GIL: LLVM, copying, hashing, writing, and generated code."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import TypeVar

if sys.platform == "win32":
    from tensorweld.system import windows

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def start_native_thread(address: int, argument: int) -> bool:
    """Runs the C function at this address on a thread that Python does not know. False if the system refuses one."""
    if sys.platform == "win32":
        return windows.start_thread(address, argument)
    create = ctypes.CDLL(None).pthread_create
    create.argtypes = [ctypes.c_void_p] * 4
    return not create(ctypes.byref(ctypes.c_size_t()), None, address, argument)


def start_in_this_context(work: Callable[[], object]) -> None:
    """On a thread that sees the caller's context variables, and that does not keep the process alive."""
    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()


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


def map_as_they_come(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int) -> list[_Result]:
    """Other threads start on the items while this one produces them. Each takes the next when it is free."""
    waiting: deque[tuple[int, _Item]] = deque()
    results: dict[int, _Result] = {}

    def take() -> None:
        while True:
            try:
                position, item = waiting.popleft()
            except IndexError:
                return
            results[position] = work(item)

    helpers: list[Future[None]] = []
    with ExitStack() as running:
        for each in enumerate(items):
            waiting.append(each)
            if each[0] and sum(not helper.done() for helper in helpers) < threads - 1:  # A single item needs none.
                helpers.append(running.enter_context(meanwhile(take)))
        take()
    for helper in helpers:
        helper.result()
    return [results[position] for position in range(len(results))]


def map_on_two_threads(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    return map_as_they_come(work, items, 2)
