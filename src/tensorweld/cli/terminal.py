"""All that the commands print. Names come from files, so no text is ever read as markup or as an escape sequence."""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_MOST_ERROR_LINES, _LONGEST_ERROR_LINE = 12, 1000
_UNLIMITED_WIDTH = 10_000


@dataclass(frozen=True)
class Report:
    """What a command found, as `facts` for scripts and as `parts` for people. With a `failure`, the status is 1."""

    facts: dict[str, Any] = field(default_factory=dict)
    parts: Sequence[str | Table] = ()
    failure: str | None = None

    def __add__(self, other: Report) -> Report:
        return Report(self.facts | other.facts, [*self.parts, *other.parts], self.failure or other.failure)

    def show(self, as_json: bool) -> None:
        text = json.dumps(self.facts, indent=2, allow_nan=False) if as_json else "\n\n".join(map(_text, self.parts))
        print(text, flush=True)
        if self.failure is not None:
            show_error(self.failure)


def output_width() -> int:
    """Lines are wrapped for a terminal only."""
    return Console().width if sys.stdout.isatty() else _UNLIMITED_WIDTH


def _text(part: str | Table) -> str:
    if isinstance(part, str):
        return "\n".join(map(printable, part.split("\n")))
    console = Console(width=output_width())
    with console.capture() as captured:
        console.print(part)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with `>` is that of a column of numbers."""
    columns = (
        Column(each[1:], justify="right", no_wrap=True) if each.startswith(">") else Column(each, overflow="fold")
        for each in headers
    )
    result = Table(*columns, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        result.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    return result


def show_error(message: str) -> None:
    lines = f"error: {message}".split("\n")
    if len(lines) > _MOST_ERROR_LINES:
        lines[_MOST_ERROR_LINES - 2 : -1] = [f"  and {len(lines) - _MOST_ERROR_LINES + 1} more lines"]
    for line in lines:
        print(printable(line[:_LONGEST_ERROR_LINE]), file=sys.stderr)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """A spinner and a clock, on a terminal only. Its thread would disturb a timing."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), label, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        display.add_task(textwrap.shorten(printable(activity), 70), total=None)
        yield


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{1 if seconds * scale >= 100 else 2}f} {unit}"


def byte_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "any rank" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
