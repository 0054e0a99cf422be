"""Generates a contraction: cache blocks around the register tiles, and the fused epilogue.

A task owns a block of the result. It sums that block in scratch memory, one stretch of the depth at a time,
and then runs the epilogue over it while it is still in cache. The epilogue is thus an ordinary vector
loop, compiled once, and the tiles are shared by every product in the process.
"""

from __future__ import annotations

from tensorweld.backends.cpu import tasks
from tensorweld.backends.cpu.blocks import batch_count, enter_block, even_block, wanted_tasks, whole
from tensorweld.backends.cpu.packing import dense_rows, has_plain_rows, left_operand, pack_panels, ranges, window
from tensorweld.backends.cpu.scope import Scope
from tensorweld.backends.cpu.statements import SERIAL
from tensorweld.backends.cpu.tiles import Tile
from tensorweld.backends.llvm.builder import BOOL, Reg, ceil_div
from tensorweld.backends.llvm.scalar_functions import register_type
from tensorweld.ir.loops import Contraction, Loop, Order, Store
from tensorweld.ir.scalar import Buffer, Load
from tensorweld.kernels.axes import substituted

# Chosen on the benchmark's MiniLM, matmul and encoder rows. A panel this deep fits the first-level cache.
_MOST_DEPTH = 384
_MOST_COLUMNS = 384


def _most_rows(tile: Tile, packs_only_right: bool) -> int:
    """A block of the left operand takes about half of the second-level cache.

    If it needs no packing but the right one does, streaming it is cheaper than packing the other more often.
    """
    rows = min(tile.target.l2_bytes // 2 // (_MOST_DEPTH * tile.element.bytes), 256)
    return (3 * rows if packs_only_right else rows) // tile.rows * tile.rows + tile.rows


def _plain_output(contraction: Contraction) -> Load | None:
    """Where the sums go, if the epilogue only stores them. Tiles can then write there themselves."""
    match contraction.body:
        case (Store(buffer, offset, value),) if value is contraction.product.local:
            return Load(buffer, offset)
    return None


def generate_contraction(scope: Scope, contraction: Contraction, weights: Buffer | None) -> None:
    """`weights` is the right operand's buffer if it has been packed into panels ahead of time."""
    fn, product = scope.fn, contraction.product
    tile = Tile(scope.target, register_type(product.local.dtype))
    row_count, column_count, depth = (
        whole(scope, axis).stop for axis in (contraction.row, contraction.column, product.depth)
    )
    packs_left = not has_plain_rows(product.left, contraction.row, product.depth)
    batches = batch_count(scope, contraction.batch)
    wanted = ceil_div(wanted_tasks(scope, batches * row_count * column_count * depth), fn.max(batches, 1))

    # Columns are split first: threads then read different weights, and pack nothing twice.
    row_blocks = fn.max(ceil_div(row_count, _most_rows(tile, weights is None and not packs_left)), 1)
    column_blocks = fn.min(ceil_div(wanted, row_blocks), ceil_div(column_count, 2 * tile.columns))
    block_columns = even_block(column_count, fn.max(column_blocks, ceil_div(column_count, _MOST_COLUMNS)), tile.columns)
    column_blocks = ceil_div(column_count, block_columns)
    block_rows = even_block(row_count, fn.max(row_blocks, wanted // fn.max(column_blocks, 1)), tile.rows)
    block_depth = even_block(depth, ceil_div(depth, _MOST_DEPTH), 8)
    count = batches * ceil_div(row_count, block_rows) * column_blocks

    def scratch(rows: Reg, columns: Reg, depth: Reg) -> list[Reg]:
        counts = rows * columns, rows * depth * packs_left, columns * depth * (weights is None)
        return [count * tile.element.bytes for count in counts]

    def task(scope: Scope, number: Reg, worker: Reg) -> None:
        fn = scope.fn
        block_rows, block_columns, block_depth = (scope.values[name] for name in ("rows", "columns", "depth"))
        sums, left_room, right_room = tasks.workspace(scope, scratch(block_rows, block_columns, block_depth), worker)
        blocks = {contraction.row: block_rows, contraction.column: block_columns}
        rows, columns = enter_block(scope, number, contraction.batch, blocks)
        full_depth = whole(scope, product.depth)
        total, needs_epilogue = (sums, block_columns), fn.const(True, BOOL)
        output = _plain_output(contraction)
        if output is not None and (block := dense_rows(scope, output, rows, columns)):
            needs_epilogue = (columns.length % tile.lanes).ne(0)
            total = fn.select(needs_epilogue, sums, block[0]), fn.select(needs_epilogue, block_columns, block[1])
        with fn.loop(0, fn.max(full_depth.stop, 1), block_depth) as start:
            depth = full_depth.part(start, block_depth)
            if weights is None:
                right, upcoming = pack_panels(scope, tile, product.right, depth, columns, right_room), None
            else:
                panels = scope.values[weights].offset(columns.start * full_depth.stop, tile.element)
                right = panels.offset(start * tile.columns, tile.element), full_depth.stop * tile.columns
                is_last = depth.stop.eq(full_depth.stop)
                upcoming = panels.offset(
                    fn.select(is_last, block_columns * full_depth.stop, depth.stop * tile.columns),
                    tile.element,
                )
            tile.multiply(
                rows=rows.length,
                columns=columns.length,
                depth=depth.length,
                a=left_operand(scope, product.left, rows, depth, left_room),
                b=right,
                c=total,
                accumulate=start > 0,
                upcoming=upcoming,
            )
        with fn.when(needs_epilogue):
            summed = window(scope, "sums", product.local.dtype, sums, block_columns, rows, columns)
            body = substituted(contraction.body, {product.local: summed})
            SERIAL.loop(scope, Loop(Order.PARALLEL, (rows.axis, columns.axis), body), ranges(rows, columns))

    tasks.reserve(scope, scratch(block_rows, block_columns, block_depth), count)
    tasks.fork(scope, count, task, rows=block_rows, columns=block_columns, depth=block_depth)
