"""A compiled program as plain data: machine code and packed weights, which is what the disk cache holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tensorweld.backends.cpu.link.linker import Export
from tensorweld.ir.dtypes import Array, DType
from tensorweld.plan.sites import Site


class Result(NamedTuple):
    dtype: DType
    rank: int
    donated: int  # The argument that is this result, or -1.


@dataclass(frozen=True)
class Image:
    entry: Export
    constants: list[Array]
    results: list[Result]
    sites: list[Site]
