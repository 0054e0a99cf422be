"""The method: for each row, everyone runs once, the results are checked, and then everyone takes turns."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from benchmarks.checks import WrongResultError, check_close
from benchmarks.contestants import CONTESTANTS, SUBJECT
from benchmarks.rows import Output, Row, Suite, Training
from benchmarks.runner import FirstRun
from benchmarks.worker import ContestantError, Worker

FEWEST_ROUNDS, MOST_SECONDS_PER_ROW = 3, 30


@dataclass
class Entry:
    """One contestant on one row."""

    first_run: FirstRun | None = None
    turns: list[float] = field(default_factory=list)
    error: str | None = None

    @property
    def seconds(self) -> float | None:
        return None if self.error else statistics.median(self.turns)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except (ContestantError, WrongResultError) as error:
            self.error = str(error)


@dataclass(frozen=True)
class Result:
    row: Row
    entries: dict[str, Entry]

    @property
    def ratio(self) -> float | None:
        """How many times as fast as the fastest peer tensorweld is."""
        times = {name: entry.seconds for name, entry in self.entries.items() if not entry.error}
        own = times.pop(SUBJECT, None)
        return min(times.values()) / own if own and times else None


def run_suite(suite: Suite, threads: int, rounds: int) -> list[Result]:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(name, threads))) for name in suite.contestants}
        return [_run_row(row.resolved(), workers, rounds) for row in suite.rows]


def _run_row(row: Row, workers: dict[str, Worker], rounds: int) -> Result:
    print(f"running {row.name}", file=sys.stderr)
    if isinstance(row, Training):  # Memory that an earlier row left behind would blur this one's.
        for worker in workers.values():
            worker.close()
    entries = {name: Entry() for name in workers}
    for name, entry in entries.items():
        with entry.recording_failure():
            entry.first_run = workers[name].first_run(row)
    _check(row, entries)
    names = list(workers)
    deadline = time.monotonic() + MOST_SECONDS_PER_ROW
    for number in range(rounds):
        if number >= FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        first = number % len(names)  # Rotating the order spreads any drift over everyone.
        for name in names[first:] + names[:first]:
            if not entries[name].error:
                with entries[name].recording_failure():
                    entries[name].turns.append(workers[name].take_turn())
    return Result(row, entries)


def _check(row: Row, entries: dict[str, Entry]) -> None:
    """Compares everyone with the first peer that ran, unless the row knows its own answer."""
    outputs: dict[str, Output] = {name: entry.first_run.output for name, entry in entries.items() if entry.first_run}
    reference = next((name for name in outputs if name != SUBJECT), None)
    for name, output in outputs.items():
        with entries[name].recording_failure():
            if row.expected:
                check_close(output, row.expected(row, output), "NumPy")
            elif reference:
                check_close(output, outputs[reference], CONTESTANTS[reference].title, row.least_cosine)
            else:
                print("  no peer ran, so the result is unchecked", file=sys.stderr)
