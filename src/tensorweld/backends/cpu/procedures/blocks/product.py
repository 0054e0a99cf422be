"""Multiplies rows by packed matrices. A task sums some rows times a few panels, in a block on its stack."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import islice
from typing import Any, NamedTuple

import optree

from tensorweld.backends.cpu.procedures.blocks import integers
from tensorweld.backends.cpu.procedures.blocks.panels import Format, Matrix
from tensorweld.backends.cpu.procedures.writer import Writer
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import F32, I8, I64, Function, Reg, Variable, ceil_div
from tensorweld.ir.dtypes import as_dtype, float32
from tensorweld.ir.kernel.libraries import Procedure

_PANELS, _MOST_ROWS = 4, 96
_UNPACKED_DEPTH = 128  # As floats, so many steps of the panels stay in the first-level cache.
_ROUNDING_WORK = 8  # For each element, in multiplications.


class _Rows(NamedTuple):
    """Floats row by row, or else their rounded runs: each row's first, then each row's second, and so on."""

    address: Reg
    total: Reg


class _Product(NamedTuple):
    matrix: Matrix
    result: Reg


class _Block(NamedTuple):
    first_row: Reg
    rows: Reg
    first_panel: Reg
    panels: Reg
    sums: Reg  # Each row has room for `_PANELS` vectors.


def write(fn: Function, target: Target, procedure: Procedure) -> None:
    options: Any = procedure.options
    siblings, bits, block_size, arithmetic, *dtypes = options
    format = Format(bits, block_size, target.lanes(F32), *map(as_dtype, dtypes))
    params = iter(fn.params)
    context, floats = islice(params, 2)
    weights = [list(islice(params, 1 + len(dtypes))) for _ in range(siblings)]
    results, (count, blocks, *widths) = list(islice(params, siblings)), params
    writer = Writer(fn, target, context, float32)
    products = [
        _Product(Matrix(each[0], each[1], each[-1], columns, blocks), result)
        for each, columns, result in zip(weights, widths, results)
    ]
    if arithmetic == "floats":
        return _multiply(writer, format, _in_floats, _Rows(floats, count), products)
    runs = format.run_count(products[0].matrix)
    with writer.scratch(count * runs * integers.record_bytes(format)) as (records,):
        work = runs * (format.run * _ROUNDING_WORK)
        writer.share(count, work, partial(_round_rows, format), floats, _Rows(records, count), runs)
        _multiply(writer, format, _in_integers, _Rows(records, count), products)
    return None


def _record(format: Format, rows: _Rows, row: Reg, run: Reg) -> Reg:
    return rows.address.offset((run * rows.total + row) * integers.record_bytes(format), I8)


def _round_rows(format: Format, writer: Writer, start: Reg, stop: Reg, floats: Reg, rows: _Rows, runs: Reg) -> None:
    with writer.fn.loop(start, stop) as row, writer.fn.loop(0, runs) as run:
        integers.round_run(format, writer.at(floats, (row * runs + run) * format.run), _record(format, rows, row, run))


def _owner(strip: Reg, width: int, products: list[_Product]) -> tuple[_Product, Reg]:
    """The product that has this strip of columns, counting through them all, and the strip's first column there."""
    owner = products[0]
    for other in products[1:]:
        is_beyond = strip >= (strips := ceil_div(owner.matrix.columns, width))
        strip = strip.fn.select(is_beyond, strip - strips, strip)
        owner = optree.tree_map(partial(strip.fn.select, is_beyond), other, owner)  # type: ignore[arg-type, assignment]
    return owner, strip * width


def _multiply(
    writer: Writer, format: Format, sum_block: Callable[..., None], rows: _Rows, products: list[_Product]
) -> None:
    width = _PANELS * format.lanes
    height = ceil_div(rows.total, writer.fn.max(ceil_div(rows.total, _MOST_ROWS), 1))
    across = reduce(Reg.__add__, (ceil_div(each.matrix.columns, width) for each in products))

    def task(
        writer: Writer, start: Reg, stop: Reg, rows: _Rows, products: list[_Product], height: Reg, across: Reg
    ) -> None:
        fn, vector = writer.fn, F32.vector(width)
        sums = fn.stack(vector, _MOST_ROWS)
        with fn.loop(start, stop) as number:
            top, ((matrix, result), left) = number // across * height, _owner(number % across, width, products)
            count, columns = fn.min(rows.total - top, height), fn.min(matrix.columns - left, width)
            block = _Block(top, count, left // format.lanes, ceil_div(columns, format.lanes), sums)
            sum_block(writer, format, rows, matrix, block)
            with fn.loop(0, count) as row:
                source, place = sums.offset(row, vector), writer.at(result, (top + row) * matrix.columns + left)
                fn.either(
                    columns.eq(width),
                    lambda: fn.store(fn.load(vector, source), place),
                    lambda: fn.copy(place, source, columns * F32.bytes),
                )

    work = height * products[0].matrix.blocks * (format.block_size * width)
    writer.share(ceil_div(rows.total, _MOST_ROWS) * across, work, task, rows, products, height, across)


def _one_row(fn: Function, format: Format, matrix: Matrix, block: _Block, add: Callable[[Reg, Reg, Reg], Reg]) -> None:
    """`add(panel, run, total)` gives the next total, which stays in a register."""
    vector = F32.vector(format.lanes)
    with fn.loop(0, block.panels) as panel:
        total = Variable(fn.const(0, vector))
        with fn.loop(0, format.run_count(matrix)) as run:
            total.set(add(block.first_panel + panel, run, total.get()))
        fn.store(total.get(), block.sums.offset(panel, vector))


def _in_integers(writer: Writer, format: Format, rows: _Rows, matrix: Matrix, block: _Block) -> None:
    fn, vector = writer.fn, F32.vector(format.lanes)
    unpack = partial(integers.unpacked_run, writer.target, format, matrix)
    add = partial(integers.add_product, writer.target, format)

    def add_run(panel: Reg, run: Reg, total: Reg) -> Reg:
        return add(unpack(panel, run), _record(format, rows, block.first_row, run), total)

    def several_rows() -> None:
        fn.fill(block.sums, 0, block.rows * (_PANELS * vector.bytes))
        with fn.loop(0, block.panels) as panel, fn.loop(0, format.run_count(matrix)) as run:
            unpacked, first = unpack(block.first_panel + panel, run), _record(format, rows, block.first_row, run)
            with fn.loop(0, block.rows) as row:
                record = first.offset(row * integers.record_bytes(format), I8)
                place = block.sums.offset(row * _PANELS + panel, vector)
                fn.store(add(unpacked, record, fn.load(vector, place)), place)

    fn.either(block.rows.eq(1), partial(_one_row, fn, format, matrix, block, add_run), several_rows)


def _in_floats(writer: Writer, format: Format, rows: _Rows, matrix: Matrix, block: _Block) -> None:
    fn, vector, tile = writer.fn, F32.vector(format.lanes), Tile(writer.target, Factors.plain(float32))
    runs, depth = format.run_count(matrix), matrix.blocks * format.block_size
    left = writer.at(rows.address, block.first_row * depth)

    def add_run(panel: Reg, run: Reg, total: Reg) -> Reg:
        (weights, scale), parts = format.centred(matrix, panel, run), [fn.const(0, vector)] * 4
        for step, each in enumerate(weights):
            parts[step % 4] = fn.muladd(fn.load(F32, writer.at(left, run * format.run + step)), each, parts[step % 4])
        return fn.muladd((parts[0] + parts[1]) + (parts[2] + parts[3]), scale, total)

    def several_rows() -> None:
        room, at_once = fn.stack(vector, _PANELS * _UNPACKED_DEPTH), _UNPACKED_DEPTH // format.run
        with fn.loop(0, runs, at_once) as first:
            count = fn.min(runs - first, at_once)
            with fn.loop(0, block.panels) as panel, fn.loop(0, count) as run:
                weights, scale = format.centred(matrix, block.first_panel + panel, first + run)
                step = panel // tile.vectors * _UNPACKED_DEPTH + run * format.run
                corner = room.offset(step * tile.vectors + panel % tile.vectors, vector)
                for at, each in enumerate(weights):
                    fn.store(each * scale, corner.offset(at * tile.vectors, vector))
            tile.multiply(
                rows=block.rows,
                columns=block.panels * format.lanes,
                depth=count * format.run,
                a=(writer.at(left, first * format.run), depth),
                b=(room, fn.const(_UNPACKED_DEPTH * tile.columns, I64)),
                c=(block.sums, fn.const(_PANELS * format.lanes, I64)),
                accumulate=first > 0,
            )

    fn.either(block.rows.eq(1), partial(_one_row, fn, format, matrix, block, add_run), several_rows)
