"""A merge sort in which every element finds its own place, by bisecting the run that it merges with.

A team sorts a tile in shared memory. Longer rows then take one launch for each doubling of their runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Stage
from tensorweld.backends.cuda.stages.rows import as_stage, turn_of
from tensorweld.fusion.axes import substituted
from tensorweld.ir.dtypes import DType, int32, int64, uint64
from tensorweld.ir.kernel.loops import Loop, Order, Sort, extent
from tensorweld.ir.kernel.scalar import Branch, Buffer, Expr, Load, SizeValue, apply, as_index, cast, literal, select
from tensorweld.ir.lowering import Names, StatementWriter
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size

TILE_LEVELS = (3, 5, 7, 10)  # Tiles have two to the power of one of these elements.
_LEVEL, _HALF = symbolic.symbol("level"), symbolic.symbol("half")


@dataclass(frozen=True)
class _Pairs:
    """(key, position) pairs, from `start` on."""

    keys: Buffer
    places: Buffer
    start: Size

    def at(self, position: Size) -> tuple[Load, Load]:
        return Load(self.keys, self.start + position), Load(self.places, self.start + position)


def sort_stages(sort: Sort, facts: Facts) -> Iterator[Stage]:
    length = facts(extent(sort.column))
    needed = max(length - 1, 0).bit_length()
    levels = next((each for each in TILE_LEVELS if each >= needed), TILE_LEVELS[-1])
    buffers, (tiles, merge, finish) = _stages(sort, levels, int32 if length < 2**30 else int64)
    for buffer in buffers:
        facts.reserve(buffer, facts.count((*sort.batch, sort.column)) * (2 if needed > levels else 1))
    facts.values[_HALF] = 0
    yield tiles
    for level in range(levels, needed):
        facts.values[_LEVEL] = level
        yield merge
        facts.values[_HALF] ^= 1
    yield finish


def _merge(writer: StatementWriter, source: _Pairs, target: _Pairs, position: Size, level: Expr, length: Size) -> None:
    """Moves one element of the sorted runs of `2 ** level` to its place in a run twice as long."""
    own, end = SizeValue(position), SizeValue(length)
    width = apply("left_shift", literal(1, int64), level)
    key, place = map(writer.variable, source.at(position))
    is_second = apply("not_equal", own & width, 0)
    other = apply("minimum", apply("bitwise_xor", own, width) & (0 - width), end)
    low, high = writer.variable(other), writer.variable(apply("minimum", other + width, end))
    with writer.repeat(low < high):
        middle = writer.variable(apply("right_shift", low + high, 1))
        rival, _ = source.at(as_index(middle))
        precedes = writer.variable(select(is_second, rival <= key, rival < key))  # Equal keys keep their order.
        writer.assign(low, select(precedes, middle + 1, low))
        writer.assign(high, select(precedes, high, middle))
    for destination, value in zip(target.at(as_index((own & ~width) + (low - other))), (key, place)):
        writer.assign(destination, value)


@lru_cache(maxsize=1024)
def _stages(sort: Sort, levels: int, place_dtype: DType) -> tuple[tuple[Buffer, ...], tuple[Stage, ...]]:
    names, length, size = Names("sort"), extent(sort.column), 1 << levels
    row, everything = turn_of(sort.batch) * length, symbolic.product(map(extent, sort.batch)) * length
    buffers = names.buffer(uint64), names.buffer(place_dtype)
    current, other = (_Pairs(*buffers, half * everything + row) for half in (_HALF, 1 - _HALF))

    writer, tile = StatementWriter(names), names.axis(symbolic.ceil_div(length, size))
    scratch = writer.scratch(uint64, 2 * size), writer.scratch(place_dtype, 2 * size)
    with writer.loop(Order.PARALLEL, size) as (each,):
        column = tile * size + each
        key, place = _Pairs(*scratch, 0).at(each)
        # What fills the last tile sorts behind everything else.
        padding = literal(2**64 - 1, uint64)
        writer.assign(key, Branch(column - length, substituted(sort.value, {sort.column: column}), padding))
        writer.assign(place, cast(SizeValue(column), place_dtype))
    with writer.loop(Order.SERIAL, levels) as (level,), writer.loop(Order.PARALLEL, size) as (each,):
        source, target = (_Pairs(*scratch, (level + step) % 2 * size) for step in (0, 1))
        _merge(writer, source, target, each, SizeValue(level), size)
    with writer.loop(Order.PARALLEL, symbolic.minimum(size, length - tile * size)) as (each,):
        for destination, value in zip(current.at(tile * size + each), _Pairs(*scratch, levels % 2 * size).at(each)):
            writer.assign(destination, value)
    tiles = Loop(Order.PARALLEL, (*sort.batch, tile), tuple(writer.statements))

    merging = StatementWriter(names)
    _merge(merging, current, other, sort.column, SizeValue(_LEVEL), length)
    finish = substituted(sort.body, {sort.local: cast(current.at(sort.column)[1], int64)})
    passes = (Loop(Order.PARALLEL, (*sort.batch, sort.column), body) for body in (tuple(merging.statements), finish))
    return buffers, (Stage(tiles, tuple(writer.scratch_sizes.items())), *(as_stage((each,)) for each in passes))
