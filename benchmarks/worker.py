"""The outside of a contestant's process: starts it, keeps it paused between requests, and ends it."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.rows import Row
from benchmarks.runner import FirstRun, serve

REPLY_SECONDS = 300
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
            self._process.join(EXIT_SECONDS)
            self._signal(signal.SIGKILL)
            self._process.kill()  # It may not have made its group yet.
            self._process.join()
            self._process = None
            self._scratch.cleanup()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would inherit this process's imports.
        self._scratch = tempfile.TemporaryDirectory(prefix="tensorweld-bench-", ignore_cleanup_errors=True)
        self._connection, far_end = context.Pipe()
        arguments = (far_end, self._contestant, self._threads, Path(self._scratch.name))
        self._process = context.Process(target=serve, args=arguments)
        self._process.start()
        far_end.close()
        self._reply()

    def _request(self, method: str, *arguments: object) -> Any:
        try:
            if self._process is None:
                self._start()
            self._signal(signal.SIGCONT)
            self._connection.send((method, arguments))
            return self._reply()
        except (EOFError, ConnectionError):
            self._process.join(EXIT_SECONDS)
            code = self._process.exitcode or 0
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

    def _signal(self, number: int) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)
