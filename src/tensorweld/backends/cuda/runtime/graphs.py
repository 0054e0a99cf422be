"""CUDA graphs: commands that come a second time, at the same addresses, are recorded and replayed from then on."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver

from tensorweld.backends.cuda.runtime.calls import STREAM, checked
from tensorweld.backends.cuda.runtime.device import Command
from tensorweld.support.errors import AllocationError, DeviceError
from tensorweld.support.memo import cached_property

MOST_GRAPHS = 64
_FEWEST_COMMANDS = 3  # Launching fewer takes no longer than launching a graph.


class _Recording(NamedTuple):
    executable: Any  # None if it could not be made.
    commands: Sequence[Command]  # They keep their kernels loaded.

    def destroy(self) -> None:
        if self.executable is not None:
            checked(driver.cuGraphExecDestroy(self.executable))


class Graphs:
    def __init__(self) -> None:
        self._seen: OrderedDict[Hashable, _Recording | None] = OrderedDict()

    def replay(self, commands: Sequence[Command], key: Hashable, fill_words: Callable[[], None]) -> bool:
        """False if the commands are still to be queued."""
        if len(commands) < _FEWEST_COMMANDS:
            return False
        if key not in self._seen:
            self._seen[key] = None
            if len(self._seen) > MOST_GRAPHS and (oldest := self._seen.popitem(last=False)[1]):
                oldest.destroy()
            return False
        self._seen.move_to_end(key)
        if (recording := self._seen[key]) is None:
            fill_words()
            try:
                recording = _Recording(self._record(commands), commands)
            except (AllocationError, DeviceError):  # Another thread that waits for the whole GPU spoils a capture.
                recording = _Recording(None, ())
            self._seen[key] = recording
        if recording.executable is not None:
            checked(driver.cuGraphLaunch(recording.executable, STREAM))
        return recording.executable is not None

    @cached_property
    def _recorder(self) -> Any:
        """The default stream cannot be captured."""
        return checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def _record(self, commands: Sequence[Command]) -> Any:
        checked(driver.cuStreamBeginCapture(self._recorder, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for command in commands:
                command(self._recorder)
        finally:
            captured = driver.cuStreamEndCapture(self._recorder)
        executable = driver.cuGraphInstantiate(graph := checked(captured), 0)
        checked(driver.cuGraphDestroy(graph))
        return checked(executable)
