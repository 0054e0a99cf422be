"""The code of a compiled program's image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tensorweld.backends.cpu.link.linker import Export
from tensorweld.ir.dtypes import DType


class Result(NamedTuple):
    dtype: DType
    rank: int
    donated: int  # The argument that is this result, or -1.


@dataclass(frozen=True)
class Code:
    entry: Export
    results: list[Result]
