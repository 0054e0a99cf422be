"""Cuts a product's result into the blocks that tasks own, from the target's caches and the thread count.

The numbers were chosen on the benchmark's MiniLM, PP-OCR and matmul rows.
"""

from __future__ import annotations

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import even_block, wanted_tasks
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.llvm.builder import I64, Reg, ceil_div

EPILOGUE_VECTORS = 4  # A long chain, such as GELU's, needs this many side by side to hide its latency.
PACKED_DEPTH, _PACKED_COLUMNS = 512, range(128, 512)  # Of a right operand that each task packs for itself.
_FEWEST_STRIPS_PER_PACKED_RIGHT, _MOST_STRIPS_PER_PACKED_RIGHT = 3, 16
_MOST_COLUMNS = 384
_MOST_NARROW_STRIPS = 4


def _largest(tile: Tile, rows: Reg, breadth: Reg, *, has_weights: bool, packs_left: bool) -> tuple[Reg, Reg]:
    """Weights stream past one strip of rows, so a thread tends to get the rows that it made in the kernel before.

    Packing an operand has to pay off over many rows, and if there are few, the packed block must stay in cache.
    """
    fn = rows.fn
    if has_weights:
        columns = fn.const(_MOST_COLUMNS, I64)
        return fn.max(fn.min(columns // fn.max(breadth, 1), _MOST_NARROW_STRIPS), 1) * tile.strip_rows, columns
    strips = fn.const(_MOST_STRIPS_PER_PACKED_RIGHT // (2 if packs_left else 1), I64)
    return strips * tile.strip_rows, fn.min(fn.max(rows, _PACKED_COLUMNS.start), _PACKED_COLUMNS.stop)


def result_block(
    scope: Scope, tile: Tile, batches: Reg, rows: Reg, columns: Reg, depth: Reg, *, has_weights: bool, packs_left: bool
) -> tuple[Reg, Reg]:
    """Its rows and columns."""
    fn = scope.fn
    most_rows, most_columns = _largest(tile, rows, depth + columns, has_weights=has_weights, packs_left=packs_left)
    worthwhile = wanted_tasks(scope, batches * rows * columns * depth)
    needed = fn.min(worthwhile, tasks.thread_count(scope))
    wanted, needed = (ceil_div(each, fn.max(batches, 1)) for each in (worthwhile, needed))

    # Columns are split first: threads then read different weights, and pack none of them twice.
    row_blocks = fn.max(ceil_div(rows, most_rows), 1)
    unit = fn.max(tile.columns_at_once(rows), EPILOGUE_VECTORS * tile.lanes)
    is_repacked = (rows >= tile.rows) & packs_left
    most_blocks = ceil_div(columns, fn.select(is_repacked, _MOST_COLUMNS, unit))
    column_blocks = fn.max(fn.min(ceil_div(wanted, row_blocks), most_blocks), ceil_div(columns, most_columns))
    block_columns = even_block(columns, column_blocks, unit)

    # Thinner blocks read or pack the right operand too often, unless threads would idle.
    least_rows = tile.strip_rows // 2 if has_weights else _FEWEST_STRIPS_PER_PACKED_RIGHT * tile.strip_rows
    column_blocks = fn.max(ceil_div(columns, block_columns), 1)
    thin_blocks = fn.max(fn.min(wanted // column_blocks, rows // least_rows), ceil_div(needed, column_blocks))
    return even_block(rows, fn.max(row_blocks, thin_blocks), tile.rows), block_columns
