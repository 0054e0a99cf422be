"""Rounds each run of a row to bytes, and multiplies those by the codes in integers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tensorweld.backends.cpu.procedures.blocks.panels import Format, Matrix
from tensorweld.backends.cpu.products.factors import Factors, x86_pair_sums, x86_widened_sums
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import F32, I8, I32, U8, Reg
from tensorweld.ir.dtypes import int8, int32, uint8

_LARGEST_BYTE = 127
_BYTES = Factors(int32, uint8, int8)


class Run(NamedTuple):
    """Of a panel, unpacked. `planes` has the codes as bytes, four to a lane: whole, or else in two halves."""

    planes: list[list[Reg]]
    scale: Reg
    zero: Reg


def record_bytes(format: Format) -> int:
    """A rounded run is its bytes, and then two floats: its scale and the negated sum of the bytes."""
    return format.run + 2 * F32.bytes


def _folded(combine: Callable[[Reg, Reg], Reg], vector: Reg) -> Reg:
    while (half := vector.lanes // 2) > 0:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def round_run(format: Format, source: Reg, record: Reg) -> None:
    """The bytes go in the order in which a mask and a shift take the codes from their words."""
    fn, fields = source.fn, 8 // format.bits
    values = fn.load(F32.vector(format.run), source)
    # As integers, NaN is the largest of all, and so reaches the result through the scale.
    largest = _folded(fn.max, abs(values).view(I32)).view(F32)
    scaled = values / fn.select(largest > 0, largest, 1) * _LARGEST_BYTE
    whole = fn.intrinsic("roundeven", fn.select(scaled.eq(scaled), scaled, 0))
    whole = fn.select(largest.eq(largest), whole, 0).to(I32)
    starts = range(0, format.run, 4 * fields)
    fn.store(
        whole.to(I8).shuffle(
            [at + fields * byte + field for at in starts for field in range(fields) for byte in range(4)]
        ),
        record,
    )
    figures = record.offset(format.run, I8)
    fn.store(largest / _LARGEST_BYTE, figures)
    fn.store((-_folded(operator.add, whole)).to(F32), figures.offset(1, F32))


def unpacked_run(target: Target, format: Format, matrix: Matrix, panel: Reg, run: Reg) -> Run:
    """x86's instruction saturates without VNNI, and Arm's is signed, so there a code of 8 bits goes in halves."""
    words, bits = format.words(matrix, panel, run), format.bits

    def field(word: Reg, start: int, width: int) -> Reg:
        return word >> start & ((1 << width) - 1) * 0x01010101

    if bits == 8 and (_sums_pairs(target) or target.has_arm_dot):
        planes = [[field(word, start, 4) for word in words] for start in (0, 4)]
    else:
        planes = [[field(word, start, bits) for word in words for start in range(0, 8, bits)]]
    return Run(planes, *format.scale_and_zero(matrix, panel, run))


def _sums_pairs(target: Target) -> bool:
    return target.is_x86 and not target.has_vnni


def _dot(target: Target, codes: Sequence[Reg], fours: Sequence[Reg]) -> Reg:
    fn, pairs = codes[0].fn, list(zip(codes, fours))
    if not _sums_pairs(target):
        total = fn.const(0, I32.vector(codes[0].lanes))
        for each, four in pairs:
            total = _BYTES.multiply_add(target, each, four, total)
        return total
    # Sixteen products of a byte and a code below 16 still fit 16 bits.
    return x86_widened_sums(reduce(operator.add, (x86_pair_sums(each.view(U8), four) for each, four in pairs)))


def add_product(target: Target, format: Format, run: Run, record: Reg, total: Reg) -> Reg:
    fn = record.fn
    fours = [fn.load(I32, record.offset(at, I8)).splat(format.lanes).view(I8) for at in range(0, format.run, 4)]
    whole, *upper = (_dot(target, plane, fours) for plane in run.planes)
    scale, less_sum = (fn.load(F32, record.offset(format.run + at * F32.bytes, I8)) for at in range(2))
    centred = fn.muladd(run.zero, less_sum, (whole + (upper[0] << 4) if upper else whole).to(F32))
    return fn.muladd(centred, run.scale * scale, total)
