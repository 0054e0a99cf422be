"""Reads packed weights. A *panel* has a column in each lane, and a *run* is up to 32 steps of one block's depth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.builder import F32, I8, I32, U32, Reg, ceil_div
from tensorweld.backends.llvm.scalar_functions import convert, memory_type
from tensorweld.ir.dtypes import DType, float32, uint8

_LONGEST_RUN = 32
_BYTES_AHEAD = 3072  # The hardware stops prefetching at the end of each page.


class Matrix(NamedTuple):
    codes: Reg
    scales: Reg
    zeros: Reg
    columns: Reg
    blocks: Reg


@dataclass(frozen=True)
class Format:
    bits: int
    block_size: int
    lanes: int
    scales: DType
    zeros: DType | None = None

    @property
    def run(self) -> int:
        return min(self.block_size, _LONGEST_RUN)

    def run_count(self, matrix: Matrix) -> Reg:
        return matrix.blocks * (self.block_size // self.run)

    def words(self, matrix: Matrix, panel: Reg, run: Reg) -> list[Reg]:
        """The run's codes. Each lane of a word has several neighbours along the depth, lowest bits first."""
        fn, count, vector = run.fn, self.run * self.bits // 32, U32.vector(self.lanes)
        first = matrix.codes.offset((panel * self.run_count(matrix) + run) * count, vector)
        for line in range(0, count * vector.bytes, CACHE_LINE):
            fn.prefetch(first.offset(_BYTES_AHEAD + line, I8), locality=3)
        return [fn.load(vector, first.offset(at, vector)) for at in range(count)]

    def scale_and_zero(self, matrix: Matrix, panel: Reg, run: Reg) -> tuple[Reg, Reg]:
        block = run >> (self.block_size // self.run).bit_length() - 1
        scale = self._floats(matrix.scales, panel * matrix.blocks + block, self.scales)
        if self.zeros is None:
            return scale, run.fn.const(2 ** (self.bits - 1), scale.type)
        if self.zeros != uint8:
            return scale, self._floats(matrix.zeros, panel * matrix.blocks + block, self.zeros)
        bit = block * self.bits
        byte = self._load(matrix.zeros, panel * ceil_div(matrix.blocks, 8 // self.bits) + (bit >> 3), uint8).to(I32)
        return scale, (byte >> (bit & 7).to(I32) & 2**self.bits - 1).to(F32)

    def centred(self, matrix: Matrix, panel: Reg, run: Reg) -> tuple[list[Reg], Reg]:
        """For each step of the run, the code less its zero point. Then their scale."""
        scale, zero = self.scale_and_zero(matrix, panel, run)
        codes = (
            word >> at & 2**self.bits - 1 for word in self.words(matrix, panel, run) for at in range(0, 32, self.bits)
        )
        return [each.to(I32).to(F32) - zero for each in codes], scale

    def _load(self, table: Reg, step: Reg, dtype: DType) -> Reg:
        address = table.offset(step, vector := memory_type(dtype).vector(self.lanes))
        step.fn.prefetch(address.offset(_BYTES_AHEAD // 4, I8), locality=3)
        return step.fn.load(vector, address)

    def _floats(self, table: Reg, step: Reg, dtype: DType) -> Reg:
        loaded = self._load(table, step, dtype)
        return loaded if dtype == float32 else convert(loaded, dtype, float32)
