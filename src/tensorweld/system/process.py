"""This process: its number, its children, and the system's randomness."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol


class _Lock(Protocol):
    def acquire(self) -> bool: ...

    def release(self) -> None: ...


def process_id() -> int:
    return os.getpid()


def random_int64() -> int:
    """Parent and child get different numbers after a fork."""
    return int.from_bytes(os.urandom(8), "little", signed=True)


def run_module(name: str, arguments: Sequence[str], folder: Path) -> tuple[int, str]:
    """In a Python process of its own. Gives its exit status, and all that it printed."""
    import subprocess

    command = [sys.executable, "-m", name, *arguments]
    done = subprocess.run(command, cwd=folder, input="", capture_output=True, errors="replace", check=False)
    return done.returncode, done.stdout + done.stderr


def hold_across_forks(lock: _Lock) -> None:
    """A fork waits for the lock, so the child finds it free and what it guards whole."""
    if sys.platform != "win32":
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def call_in_forked_children(function: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)
