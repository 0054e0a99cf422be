"""This process: its number, its forks, and the system's randomness."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Protocol


class _Lock(Protocol):
    def acquire(self) -> bool: ...

    def release(self) -> None: ...


def process_id() -> int:
    return os.getpid()


def random_int64() -> int:
    """Parent and child get different numbers after a fork."""
    return int.from_bytes(os.urandom(8), "little", signed=True)


def hold_across_forks(lock: _Lock) -> None:
    """A fork waits for the lock, so the child finds it free and what it guards whole."""
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def call_in_forked_children(function: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=function)
