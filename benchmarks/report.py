"""Writes results as Markdown."""

import platform
import re
import statistics
import textwrap
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from benchmarks.contest import Entry, Result
from benchmarks.contestants import CONTESTANTS, SUBJECT
from benchmarks.peaks import Peaks
from benchmarks.rows import Model, Suite

MISSING = "-"

LEGEND = """\
- **Ratio** is the fastest peer's time divided by tensorweld's, so above 1 tensorweld is faster.
- **Share of peak** is tensorweld's rate against the FMA peak or, for rows without a contraction, against a
  copy of as many bytes as the row's inputs and result. A row that mostly reads can pass 100%.
- **Time to the first result** counts everything after the import, from empty caches. A suite runs in one
  process per contestant, so its first row also pays for one-off start-up and for loading a model, and later
  rows may reuse compiled code.
- **Memory** is anonymous resident memory plus mapped weights, after the first row's first run."""


def heading(command: str, suites: Sequence[Suite], peaks: Peaks, rounds: int) -> str:
    packages = [CONTESTANTS[name].package for suite in suites for name in suite.contestants]
    versions = [f"{name} {_version(name)}" for name in dict.fromkeys([*packages, "numpy", "llvmlite"])]
    facts = [
        ["Command", f"`{command}`"],
        ["Processor", f"{_processor()} ({peaks.instruction_set})"],
        ["Threads", str(len(peaks.cpus))],
        ["Measured float32 FMA peak", f"{peaks.flops_per_second / 1e9:.0f} GFLOP/s"],
        ["Rounds", f"{rounds}; a time is the median of the rounds' medians"],
        ["Versions", ", ".join([f"Python {platform.python_version()}", *versions])],
    ]
    return "\n\n".join([_table(["Setting", "Value"], facts, align="---"), LEGEND])


def section(suite: Suite, results: Sequence[Result], peaks: Peaks) -> str:
    titles = [CONTESTANTS[name].title for name in suite.contestants]
    parts = [
        f"### {suite.title}",
        _table(["Time per call", *titles, "Ratio", "Share of peak"], [_speeds(r, peaks) for r in results]),
        _summary(results),
        _table(["Time to the first result", *titles], [*map(_first_times, results), *_memory(results[0])]),
        _failures(results),
    ]
    return "\n\n".join(part for part in parts if part)


def _speeds(result: Result, peaks: Peaks) -> list[str]:
    times = [_duration(entry.seconds) for entry in result.entries.values()]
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
    footprint = sum(array.nbytes for array in [*result.row.draw_inputs().values(), entry.first_run.output])
    bandwidth = peaks.bytes_per_second(footprint)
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
    return [result.row.name, *map(_duration, times)]


def _memory(result: Result) -> list[list[str]]:
    def megabytes(entry: Entry) -> str:
        return "failed" if entry.error else f"{entry.first_run.memory_bytes / 1e6:.0f} MB"

    # Without weights, the figure would only show the size of each library.
    return [["Memory", *map(megabytes, result.entries.values())]] if isinstance(result.row, Model) else []


def _failures(results: Sequence[Result]) -> str:
    failures = [
        [result.row.name, CONTESTANTS[name].title, textwrap.shorten(entry.error, 300).replace("|", r"\|")]
        for result in results
        for name, entry in result.entries.items()
        if entry.error
    ]
    return _table(["Failed row", "Contestant", "Error"], failures, align="---") if failures else ""


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "failed"
    rounded = float(f"{seconds:.3g}")
    scale, unit = (1, "s") if rounded >= 1 else (1e3, "ms") if rounded >= 1e-3 else (1e6, "µs")
    return f"{rounded * scale:g} {unit}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str = "--:") -> str:
    """Cells are padded, so that the table also reads well in a terminal."""
    lines = [header, ["---", *[align] * (len(header) - 1)], *rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    pads = [str.ljust, *[str.rjust if align.endswith(":") else str.ljust] * (len(header) - 1)]
    padded = [[pad(cell, width) for pad, cell, width in zip(pads, line, widths)] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def _processor() -> str:
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
