"""What a GPU and its simulator have in common. All work is queued in one order, and memory is reused in it."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from tensorweld.backends.cuda.failures import RECORD_WORDS, Record
from tensorweld.backends.cuda.operations import Gemm, GridLaunch, Schedule
from tensorweld.backends.protocol import DeviceMemory
from tensorweld.ir.dtypes import Array
from tensorweld.support.hashing import digest_of
from tensorweld.system import cache_shelves

# Queues one operation on a stream. It reads its parameters from the words that it was made with.
Command: TypeAlias = Callable[[Any], None]
MOST_IDLE_KERNELS = 256  # The latest stay loaded even if no program uses them, since the next one may.


class Loaded:
    """A kernel, which is unloaded some time after this object is dropped."""

    def __init__(self, function: Any) -> None:
        self.function = function


def stored_or_compiled(texts: Iterable[str], target: Hashable, compile: Callable[[str], bytes]) -> Iterator[bytes]:
    """The code for each text of LLVM IR, through the disk cache."""
    new = {}
    for text in texts:
        if (code := cache_shelves.read(name := digest_of(f"{target}\n{text}".encode()))) is None:
            code = new[name] = compile(text)
        yield code
    cache_shelves.write(new)


class Device(DeviceMemory):
    capability: int  # 90 for compute capability 9.0.
    resident_threads: int

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._kernels: WeakValueDictionary[Schedule, Loaded] = WeakValueDictionary()
        self._latest_kernels: deque[Loaded] = deque(maxlen=MOST_IDLE_KERNELS)
        with self:
            self.errors = self._host_words(RECORD_WORDS)
        self.errors_address = self.errors.ctypes.data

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

    def abandon_run(self) -> None:
        """Stops what is queued, so that none of it is taken for the next run's error. It may itself be interrupted."""
        self.errors[Record.STOP] = 1
        self.precede(None)
        self.errors[:] = 0

    def compile(
        self, schedules: Iterable[Schedule], dump: Callable[[str, Callable[[], str]], None]
    ) -> dict[Schedule, Loaded]:
        """Generates and loads the code of those that have none yet. Programs share it."""
        from tensorweld.backends.cuda.codegen import kernel, ptx

        found = {each: self._kernels.get(each) for each in schedules}
        new = [each for each, loaded in found.items() if loaded is None]
        texts = [str(kernel.generate(each, self.capability)) for each in new]
        for schedule, text in zip(new, texts):
            dump("stage.txt", schedule.__str__)
            dump("stage.ll", text.__str__)
            dump("stage.ptx", partial(ptx.compile_ptx, text, self.capability))
        made = dict(zip(new, self._load(texts))) if new else {}
        self._kernels.update(made)
        self._latest_kernels += made.values()
        return {each: loaded or made[each] for each, loaded in found.items()}

    def command(
        self, operation: GridLaunch | Gemm, words: Array, kernels: Mapping[Schedule, Loaded], *, tf32: bool
    ) -> Command:
        """`words` hold the operation's addresses and sizes by the time it is queued, and now their alignments."""
        if isinstance(operation, Gemm):
            return self._product(operation, words, tf32=tf32)
        return self._launch(kernels[operation.schedule], operation, words)

    @abstractmethod
    def _load(self, texts: Sequence[str]) -> list[Loaded]: ...

    @abstractmethod
    def _launch(self, kernel: Loaded, call: GridLaunch, words: Array) -> Command: ...

    @abstractmethod
    def _product(self, gemm: Gemm, words: Array, *, tf32: bool) -> Command: ...

    @abstractmethod
    def _host_words(self, count: int) -> Array:
        """Zeroed words that the host and kernels both reach, at the same address."""

    @abstractmethod
    def mark(self) -> None:
        """Notes what is queued by now. One mark lives at a time."""

    @abstractmethod
    def wait_for_mark(self) -> None:
        """It does not wait for anything later, and it cannot be interrupted."""

    @abstractmethod
    def is_before_mark(self) -> bool: ...

    @abstractmethod
    def submit(self, commands: Sequence[Command], key: Hashable, fill_words: Callable[[], None]) -> None:
        """Queues the commands after `fill_words`. Submissions with equal keys do exactly the same."""

    @abstractmethod
    def time(self, commands: Sequence[Command]) -> list[float]:
        """Runs the commands, and gives the seconds that each took."""
