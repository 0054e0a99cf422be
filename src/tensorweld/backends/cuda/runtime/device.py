"""What a GPU and its simulator have in common. All work is queued in one order, and memory is reused in it."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from tensorweld.backends.cuda.operations import Gemm, GridLaunch, Schedule
from tensorweld.backends.protocol import DeviceMemory
from tensorweld.ir.dtypes import Array

# Queues one operation on a stream. It reads its parameters from the words that it was made with.
Command: TypeAlias = Callable[[Any], None]
ERROR_WORDS = 4  # A flag, the site, the index and the extent.


class Device(DeviceMemory):
    capability: int  # 90 for compute capability 9.0.
    resident_threads: int

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._functions: dict[Schedule, Any] = {}
        with self:
            self.errors = self._host_words(ERROR_WORDS)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Gives other threads their turn, in the middle of this one's."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def compile(self, schedules: Iterable[Schedule], dump: Callable[[str, Callable[[], str]], None]) -> None:
        """Generates and loads the code of those that have none yet. Programs share it."""
        from tensorweld.backends.cuda.codegen import kernel, ptx

        new = [each for each in dict.fromkeys(schedules) if each not in self._functions]
        texts = [str(kernel.generate(each, self.capability)) for each in new]
        for schedule, text in zip(new, texts):
            dump("stage.txt", schedule.__str__)
            dump("stage.ll", text.__str__)
            dump("stage.ptx", partial(ptx.compile_ptx, text, self.capability))
        self._functions.update(zip(new, self._load(texts)))

    def command(self, operation: GridLaunch | Gemm, words: Array, *, tf32: bool) -> Command:
        """`words` hold the operation's addresses and sizes by the time it is queued, and now their alignments."""
        if isinstance(operation, Gemm):
            return self._product(operation, words, tf32=tf32)
        return self._launch(self._functions[operation.schedule], operation, words)

    @abstractmethod
    def _load(self, texts: Sequence[str]) -> Iterable[Any]: ...

    @abstractmethod
    def _launch(self, function: Any, call: GridLaunch, words: Array) -> Command: ...

    @abstractmethod
    def _product(self, gemm: Gemm, words: Array, *, tf32: bool) -> Command: ...

    @abstractmethod
    def _host_words(self, count: int) -> Array:
        """Zeroed words that the host and kernels both reach, at the same address."""

    @abstractmethod
    def mark(self) -> Callable[[], None]:
        """Gives a function that waits for what is queued by now, and for nothing later. One mark lives at a time."""

    @abstractmethod
    def submit(self, commands: Sequence[Command], key: Hashable, fill_words: Callable[[], None]) -> None:
        """Queues the commands after `fill_words`. Submissions with equal keys do exactly the same."""

    @abstractmethod
    def time(self, commands: Sequence[Command]) -> list[float]:
        """Runs the commands, and gives the seconds that each took."""
