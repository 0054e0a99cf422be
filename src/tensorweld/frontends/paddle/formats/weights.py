"""Reads stored weights. They have no names: the program says which they are, and they must fit what it says."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorweld.frontends.paddle.files import Export
from tensorweld.frontends.paddle.formats import messages
from tensorweld.frontends.paddle.program import Declaration, Variable
from tensorweld.ir import limits
from tensorweld.ir.dtypes import Array, DType, from_bytes, int64, uint8, uint32
from tensorweld.ir.graph.constant import Constant
from tensorweld.runtime.models.files import ModelFiles, Span
from tensorweld.support.errors import FileFormatError, Location, blaming

_MISMATCH = "the weights do not fit the program"


@dataclass(frozen=True)
class SelectedRows:
    rows: Constant
    values: Constant
    height: int


Weight: TypeAlias = Constant | SelectedRows


def read_weights(export: Export, files: ModelFiles, declared: Iterable[Declaration]) -> dict[Variable, Weight]:
    """From one file, where they lie in the order of their names, or from a folder with a file for each."""
    ordered = sorted(declared, key=lambda each: each.variable.name)
    if export.weights == export.program.parent:
        return {key: item for each in ordered for key, item in _read_file(files, each.variable.name, [each]).items()}
    return _read_file(files, export.weights.name, ordered) if ordered else {}


def _read_file(files: ModelFiles, name: str, declared: Sequence[Declaration]) -> dict[Variable, Weight]:
    weights = {}
    with blaming(Location(str(files.path.parent / name))):
        try:
            rest = files.span(name)
        except FileFormatError as error:
            raise FileFormatError(f"the program has weights, but {error}") from error
        if bytes(rest[:1].read()) == b"\x80":
            raise FileFormatError("expected exported weights, got a pickle, such as a training checkpoint")
        for each in declared:
            record = _Record(rest, each)
            weights[each.variable], rest = record.weight(), record.rest
        if rest:
            raise FileFormatError(f"{_MISMATCH}: {len(rest)} bytes follow the {len(declared)} that it uses")
    return weights


@dataclass
class _Record:
    """The weight at the start of `rest`, which shrinks as it is read."""

    rest: Span
    declared: Declaration

    def weight(self) -> Weight:
        self._version()
        if self.declared.is_sparse:
            rows = self._array(int64, [self._integer(int64)])
            height = self._integer(int64)
            return SelectedRows(Constant(rows), Constant(self._tensor(rows.shape + self.declared.shape[1:])), height)
        for _ in range(self._integer(int64)):  # Levels of sequence offsets, which no supported op reads.
            self._array(uint8, [self._integer(int64)])
        return Constant(self._tensor(self.declared.shape))

    def _tensor(self, expected: Sequence[int | None]) -> Array:
        self._version()
        described = messages.parse("Tensor", self._array(uint8, [self._integer(uint32)]).tobytes())
        dtype, shape = messages.dtype_of(described.dtype), list(described.shape)
        fits = len(shape) == len(expected) and all(wanted in (None, size) for wanted, size in zip(expected, shape))
        if dtype != self.declared.dtype or not fits:
            wanted = f"{self.declared.variable.name!r} to be {self.declared.dtype}{list(expected)}"
            raise FileFormatError(f"{_MISMATCH}: expected {wanted}, got {dtype}{shape}")
        limits.ELEMENTS.enforce(math.prod(filter(None, shape)))
        return self._array(dtype, shape)

    def _version(self) -> None:
        if version := self._integer(uint32):
            name = self.declared.variable.name
            raise FileFormatError(f"{name!r} has version {version}, not 0: the file is damaged, or of a newer format")

    def _integer(self, dtype: DType) -> int:
        return int(self._array(dtype, []))

    def _array(self, dtype: DType, shape: Sequence[int]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if min(shape, default=0) < 0 or size > len(self.rest):
            raise FileFormatError(f"{_MISMATCH}, or are truncated: they end before {self.declared.variable.name!r}")
        data, self.rest = self.rest[:size], self.rest[size:]
        return from_bytes(data.read(), dtype).reshape(shape)
