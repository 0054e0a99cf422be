"""`TENSORWELD_DUMP`: every stage of every compile, as numbered files in a folder."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from tensorweld.support.errors import ArgumentError
from tensorweld.system.process import process_id

_compile_numbers = itertools.count()


def dump_folder() -> str | None:
    return os.environ.get("TENSORWELD_DUMP")


class Dump:
    def __init__(self, program_name: str) -> None:
        root = dump_folder()
        name = re.sub(r"\W+", "_", program_name)[:64].strip("_")
        self._folder = Path(root, f"{name}-{process_id()}-{next(_compile_numbers)}") if root else None
        self._timings: list[str] = []
        self._started = time.perf_counter()

    @property
    def is_on(self) -> bool:
        return self._folder is not None

    def __call__(self, file_name: str, text: Callable[[], str]) -> None:
        """Records a stage that has just finished. `text` is called only if there is a folder to write to."""
        if self._folder is None:
            return
        self._timings.append(f"{(time.perf_counter() - self._started) * 1e3:9.1f} ms  {file_name}\n")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{len(self._timings):02}-{file_name}").write_text(text(), encoding="utf-8")
            (self._folder / "timings.txt").write_text("".join(self._timings), encoding="utf-8")
        except OSError as error:
            raise ArgumentError(f"cannot write to the TENSORWELD_DUMP folder: {error}") from error
        self._started = time.perf_counter()
