"""Writes results as Markdown."""

import platform
import re
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contest import FEWEST_ROUNDS, MOST_SECONDS_PER_ROW, Entry, Result
from benchmarks.contestants import CONTESTANTS, SUBJECT, Contestant
from benchmarks.rows import Decoding, Start, Suite, Training
from tensorweld.backends.cpu.peaks import Peaks

MISSING = "-"

LEGEND = """\
- **Ratio** is the fastest peer's time divided by tensorweld's, so above 1 tensorweld is faster.
- **Share of peak** is tensorweld's rate against the FMA peak or, for rows without a contraction, against a
  copy of as many bytes as the row's inputs and result. A row that mostly reads can pass 100%.
- **Time to the first result** counts everything after the import, from empty caches. A suite runs in one
  process per contestant, so its first row also pays for one-off start-up and for loading a model, and later
  rows may reuse compiled code.
- **Memory** is anonymous resident memory plus mapped weights, after the first row's first run. A model's
  **peak memory** is the most of that over the next few calls, so it leaves out what loading needed.
- **Decoding** counts every weight as read once for each new token, against a plain read of as many bytes.
- **A new process** is timed from its start, so with Python and the imports. A warm cache is the one that an
  earlier process left. The peers run at their defaults, with none."""

TRAINING_LEGEND = """
- **Training rows** each get fresh processes, so they share no compiled code. Memory is anonymous resident
  memory, its peak is the kernel's high-water mark over a few calls after the first, and results are included.
- Their **peak memory** is the growth from just before the first call to that peak. It includes whatever a compiler
  loads and keeps in the process, but not a compiler's child processes.
- **Scratch memory** is for the calls alone: the growth to that peak from a warm process that holds its inputs,
  parameters, optimizer state and code. Before it, `malloc` returns its free pages and tensorweld forgets the
  blocks that it keeps for reuse. Buffers that a peer keeps in a pool of its own are not counted.
- **SimNet** cycles through batches of uniform random ids, and is timed after a whole cycle. Its share of peak
  counts each id's row of the table and of both moments, read and written. The check compares the losses of
  repeated steps on one batch, with the step count of Paddle's table set back by one to match the others'.
- **`torch.compile` models** are loaded before the clock starts. Their peak memory is that of the whole process.
  "Own" is tensorweld's part of the time to the first result, and nearly all the rest is Dynamo and AOTAutograd.
  Fine-tuning is timed with dropout, and the losses of five steps are checked without it.
- **The encoder layer** is timed with dropout, and each gradient is checked without it."""


def heading(command: str, suites: Sequence[Suite], peaks: Peaks, rounds: int) -> str:
    contestants = [CONTESTANTS[name] for suite in suites for name in suite.contestants]
    packages = {each.package: each for each in (*contestants, CONTESTANTS["numpy"], Contestant("", "llvmlite"))}
    versions = [f"{package} {each.version()}" for package, each in packages.items()]
    has_training = any(isinstance(row, Training) for suite in suites for row in suite.rows)
    facts = [
        ["Command", f"`{command}`"],
        ["Processor", f"{_processor()} ({peaks.instruction_set})"],
        ["Threads", str(len(peaks.cpus))],
        ["Measured float32 FMA peak", f"{peaks.flops_per_second / 1e9:.0f} GFLOP/s"],
        [
            "Rounds",
            f"{rounds}, or {FEWEST_ROUNDS} or more in {MOST_SECONDS_PER_ROW} s. A time is the median of their medians.",
        ],
        ["Versions", ", ".join([f"Python {platform.python_version()}", *versions])],
    ]
    return "\n\n".join([table(["Setting", "Value"], facts, align="---"), LEGEND + TRAINING_LEGEND * has_training])


def section(suite: Suite, results: Sequence[Result], peaks: Peaks) -> str:
    titles = [CONTESTANTS[name].title for name in suite.contestants]
    parts = [
        f"### {suite.title}",
        table(["Time per call", *titles, "Ratio", "Share of peak"], [_speeds(r, peaks) for r in results]),
        _summary(results),
        table(["Time to the first result", *titles], [*map(_first_times, results), *_memory(results)]),
        _failures(results),
    ]
    return "\n\n".join(part for part in parts if part)


def _speeds(result: Result, peaks: Peaks) -> list[str]:
    times = [duration(entry.seconds) for entry in result.entries.values()]
    return [
        result.row.name,
        *times,
        f"{result.ratio:.2f}" if result.ratio else MISSING,
        _share(result, peaks),
    ]


def _share(result: Result, peaks: Peaks) -> str:
    entry = result.entries.get(SUBJECT)
    if entry is None or entry.error:
        return MISSING
    if result.row.flops:
        return f"{result.row.flops / entry.seconds / peaks.flops_per_second:.0%} of FMA"
    if isinstance(row := result.row, Start):
        return MISSING
    if isinstance(row, Decoding):
        footprint, bandwidth = row.weight_bytes * row.new_tokens, peaks.read_bytes_per_second(row.weight_bytes)
    else:
        bandwidth = peaks.bytes_per_second(footprint := row.footprint(entry.first_run.output))
    return f"{footprint / entry.seconds / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s"


def _summary(results: Sequence[Result]) -> str:
    ratios = [result.ratio for result in results if result.ratio]
    if not ratios:
        return ""
    scope = "" if len(ratios) == len(results) else f", over only {len(ratios)} of {len(results)} rows"
    mean = statistics.geometric_mean(ratios)
    return f"Ratio: geometric mean **{mean:.2f}**, minimum **{min(ratios):.2f}**{scope}."


def _first_times(result: Result) -> list[str]:
    times = [None if entry.error else entry.first_run.seconds for entry in result.entries.values()]
    owns = [entry.first_run and entry.first_run.own_seconds for entry in result.entries.values()]
    cells = (duration(time) + (f" (own {duration(own)})" if own else "") for time, own in zip(times, owns))
    return [result.row.name, *cells]


def _memory(results: Sequence[Result]) -> list[list[str]]:
    def megabytes(entry: Entry, figure: str) -> str:
        return "failed" if entry.error else f"{entry.first_run.memory_bytes[figure] / 1e6:.1f} MB"

    lines = []
    # Other rows share a process, so only the first one's memory is its own.
    for result in results if isinstance(results[0].row, Training) else results[:1]:
        entries = result.entries.values()
        for figure in next((entry.first_run.memory_bytes for entry in entries if entry.first_run), ()):
            lines.append([f"{figure}: {result.row.name}", *(megabytes(entry, figure) for entry in entries)])
    return lines


def _failures(results: Sequence[Result]) -> str:
    failures = [
        [result.row.name, CONTESTANTS[name].title, textwrap.shorten(entry.error, 300).replace("|", r"\|")]
        for result in results
        for name, entry in result.entries.items()
        if entry.error
    ]
    return table(["Failed row", "Contestant", "Error"], failures, align="---") if failures else ""


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "failed"
    rounded = float(f"{seconds:.3g}")
    scale, unit = (1, "s") if rounded >= 1 else (1e3, "ms") if rounded >= 1e-3 else (1e6, "µs")
    return f"{rounded * scale:g} {unit}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str = "--:") -> str:
    """Cells are padded, so that the table also reads well in a terminal."""
    lines = [header, ["---", *[align] * (len(header) - 1)], *rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    pads = [str.ljust, *[str.rjust if align.endswith(":") else str.ljust] * (len(header) - 1)]
    padded = [[pad(cell, width) for pad, cell, width in zip(pads, line, widths)] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def _processor() -> str:
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()
