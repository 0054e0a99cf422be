"""The outside of a contestant's process: starts it, keeps it paused between requests, and ends it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.contestants import CONTESTANTS
from benchmarks.rows import Row
from benchmarks.runner import FirstRun

ROOT = Path(__file__).parent.parent
REPLY_SECONDS = 900
EXIT_SECONDS = 5


class ContestantError(Exception):
    """A contestant raised, crashed or hung."""


class Worker:
    """Starts on the first request, with empty caches, and again after a crash."""

    def __init__(self, contestant: str, threads: int) -> None:
        self._contestant = contestant
        self._threads = threads
        self._process = None

    def first_run(self, row: Row) -> FirstRun:
        return self._request("first_run", row)

    def take_turn(self) -> float:
        return self._request("take_turn")

    def close(self) -> None:
        if self._process is not None:
            # A chance to exit by itself lets it release its semaphores.
            self._connection.close()
            self._signal(signal.SIGCONT)
            self._await_exit()
            self._signal(signal.SIGKILL)
            self._process.wait()
            self._process = None
            self._scratch.cleanup()

    def _start(self) -> None:
        python = CONTESTANTS[self._contestant].python
        if not Path(python).exists():
            raise ContestantError("its virtual environment is missing; `make bench` creates it")
        self._scratch = tempfile.TemporaryDirectory(prefix="tensorweld-bench-", ignore_cleanup_errors=True)
        self._connection, far_end = multiprocessing.Pipe()
        arguments = (far_end.fileno(), self._contestant, self._threads, self._scratch.name)
        command = [python, "-c", f"from benchmarks.runner import serve; serve{arguments}"]
        with far_end:
            # In a group of its own, pausing the process also pauses any that it starts.
            self._process = subprocess.Popen(command, cwd=ROOT, pass_fds=[far_end.fileno()], process_group=0)

    def _request(self, method: str, *arguments: object) -> Any:
        try:
            if self._process is None:
                self._start()
            self._signal(signal.SIGCONT)
            self._connection.send((method, arguments))
            return self._reply()
        except (EOFError, ConnectionError):
            self._await_exit()
            code = self._process.returncode or 0
            self.close()
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise ContestantError(f"its process ended: {cause}") from None
        finally:
            # Idle thread pools spin, and would take the CPUs from whoever is timed next.
            self._signal(signal.SIGSTOP)

    def _reply(self) -> Any:
        if not self._connection.poll(REPLY_SECONDS):
            self.close()
            raise ContestantError(f"no answer in {REPLY_SECONDS} s")
        error, value = self._connection.recv()
        if error:
            raise ContestantError(error)
        return value

    def _await_exit(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)

    def _signal(self, number: int) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)
