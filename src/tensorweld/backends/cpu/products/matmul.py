"""Generates a contraction: cache blocks around the register tiles, and the fused epilogue.

A task owns a block of the result. It sums that block in scratch memory, one stretch of the depth at a time,
and then runs the epilogue over it while it is still in cache. The epilogue is thus an ordinary vector
loop, compiled once, and the tiles are shared by every product in the process.
"""

from __future__ import annotations

from contextlib import nullcontext

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, enter_block, even_block, whole
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL
from tensorweld.backends.cpu.convolution import subnormals
from tensorweld.backends.cpu.convolution.patches import Patches
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.packing import (
    Span,
    dense_rows,
    has_plain_rows,
    left_operand,
    next_columns,
    pack,
    pack_panels,
    ranges,
    window,
)
from tensorweld.backends.cpu.products.product_blocks import EPILOGUE_VECTORS, PACKED_DEPTH, result_block
from tensorweld.backends.cpu.products.tiles import MOST_DEPTH, Tile
from tensorweld.backends.cpu.products.weights import stacking_axis
from tensorweld.backends.llvm.builder import BOOL, I64, Reg, Variable, ceil_div
from tensorweld.fusion.axes import substituted
from tensorweld.ir.dtypes import uint8
from tensorweld.ir.kernel.loops import Contraction, Loop, Order, Product, Store, extent
from tensorweld.ir.kernel.scalar import Branch, Buffer, Expr, Load, apply, cast, literal, uncast
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import loop_variable


def _plain_output(contraction: Contraction) -> Load | None:
    """Where the sums go, if the epilogue only stores them. Tiles can then write there themselves."""
    match contraction.body:
        case (Store(buffer, offset, value),) if value is contraction.product.local:
            return Load(buffer, offset)
    return None


def generate_contraction(
    scope: Scope, contraction: Contraction, factors: Factors, weights: Buffer | None, *, flushes: bool
) -> None:
    """`weights` is the right operand's buffer if it has been packed into panels ahead of time."""
    product = contraction.product
    tile, group = Tile(scope.target, factors), factors.group
    left = factors.packed_left(product, scope.target)
    row_count, column_count, depth = (
        whole(scope, axis).stop for axis in (contraction.row, contraction.column, product.depth)
    )
    packs_left = group > 1 or not has_plain_rows(product.left, contraction.row, product.depth)
    batches, most_depth = batch_count(scope, contraction.batch), MOST_DEPTH if weights else PACKED_DEPTH
    patches = Patches.of(left, product.depth, most_depth * group, group)
    block_rows, block_columns = result_block(
        scope, tile, batches, row_count, column_count, depth, has_weights=weights is not None, packs_left=packs_left
    )
    block_depth = patches.block_depth(scope) if patches else even_block(depth, ceil_div(depth, most_depth * group), 8)
    count = batches * ceil_div(row_count, block_rows) * ceil_div(column_count, block_columns)

    def scratch(rows: Reg, columns: Reg, depth: Reg) -> list[Reg]:
        left_count = rows * depth if packs_left else tile.strip_rows * tile.strip_stride(depth)
        return [
            count * tile.element.bytes for count in (rows * columns, left_count, columns * depth * (weights is None))
        ]

    def task(scope: Scope, number: Reg, worker: Reg) -> None:
        fn = scope.fn
        block_rows, block_columns, block_depth = (scope.values[name] for name in ("rows", "columns", "depth"))
        sums, left_room, right_room = tasks.workspace(scope, scratch(block_rows, block_columns, block_depth), worker)
        blocks = {contraction.row: block_rows, contraction.column: block_columns}
        rows, columns = enter_block(scope, number, contraction.batch, blocks)
        full_depth = whole(scope, product.depth)
        total, needs_epilogue = (sums, block_columns), fn.const(True, BOOL)
        output = _plain_output(contraction)
        block = None if output is None else dense_rows(scope, output, rows, columns)
        if is_direct := block is not None:
            needs_epilogue = (columns.length % tile.lanes).ne(0)
            total = fn.select(needs_epilogue, sums, block[0]), fn.select(needs_epilogue, block_columns, block[1])
        done = Variable(fn.const(0, I64))
        with fn.repeat(lambda: done.get() < fn.max(full_depth.stop, 1)):
            start = done.get()
            length = patches.block_length(scope, start, block_depth) if patches else block_depth
            depth, upcoming = full_depth.part(start, length), None
            if weights is None:
                right = _packed_right(scope, tile, product, depth, columns, right_room)
                upcoming = next_columns(scope, product.right, depth, columns)
            else:
                right, upcoming = _in_weights(
                    _own_weights(scope, contraction, weights, tile), tile, depth, full_depth, columns, block_columns
                )
            left_block = _left(scope, left, patches, group, rows, depth, left_room)
            with subnormals.flushed(fn) if flushes else nullcontext():
                tile.multiply(
                    rows=rows.length,
                    columns=columns.length,
                    depth=ceil_div(depth.length, group),
                    a=left_block,
                    b=right,
                    c=total,
                    accumulate=start > 0,
                    upcoming=upcoming,
                    is_whole=weights is None and upcoming is not None,
                    strip_room=None if packs_left else left_room,
                )
            done.set(start + length)
        if is_direct and isinstance(width := extent(contraction.column), int) and width % tile.lanes == 0:
            return
        with fn.when(needs_epilogue):
            summed = window(scope, "sums", product.local.dtype, sums, block_columns, rows, columns)
            body = substituted(contraction.body, {product.local: summed})
            SERIAL.loop(
                scope,
                Loop(Order.PARALLEL, (rows.axis, columns.axis), body),
                ranges(rows, columns),
                EPILOGUE_VECTORS * tile.lanes,
            )

    tasks.reserve(scope, scratch(block_rows, block_columns, block_depth), count)
    tasks.fork(scope, count, task, rows=block_rows, columns=block_columns, depth=block_depth)


def _left(
    scope: Scope, left: Expr, patches: Patches | None, group: int, rows: Span, depth: Span, room: Reg
) -> tuple[Reg, Reg]:
    """What lies past the end of a row's last group is never written. It meets zeros."""
    steps = ceil_div(depth.length, group)
    if patches:
        patches.pack(scope, rows, depth, room, steps * group)
    elif group > 1:
        pack(scope, left, rows, depth, room, steps * group)
    else:
        return left_operand(scope, left, rows, depth, room)
    return room, steps


def _packed_right(scope: Scope, tile: Tile, product: Product, depth: Span, columns: Span, room: Reg) -> tuple[Reg, Reg]:
    factors, group = tile.factors, tile.factors.group
    if group == 1:
        return pack_panels(scope, tile, product.right, depth, columns, room)
    length = extent(product.depth)
    axis = loop_variable("group", symbolic.ceil_div(length, group))
    word = zero = literal(0, factors.right_word)
    for place in range(group):
        byte = cast(substituted(uncast(product.right), {product.depth: axis * group + place}), uint8)
        shifted = apply("left_shift", cast(byte, factors.right_word), 8 * place)
        word |= substituted(Branch(axis * group + place - length, shifted, zero), {})
    return pack_panels(scope, tile, word, Span(axis, depth.start // group, ceil_div(depth.stop, group)), columns, room)


def _own_weights(scope: Scope, contraction: Contraction, weights: Buffer, tile: Tile) -> Reg:
    if (axis := stacking_axis(contraction)) not in contraction.batch:
        return scope.values[weights]
    columns = symbolic.ceil_div(extent(contraction.column), tile.columns) * tile.columns
    steps = symbolic.ceil_div(extent(contraction.product.depth), tile.factors.group)
    return scope.values[weights].offset(scope.first_index(axis * columns * steps), tile.right_element)


def _in_weights(
    weights: Reg, tile: Tile, depth: Span, full_depth: Span, columns: Span, block_columns: Reg
) -> tuple[tuple[Reg, Reg], Reg]:
    """The block as the right operand, and the panel that will be wanted after it."""
    start, stop, steps = (ceil_div(each, tile.factors.group) for each in (depth.start, depth.stop, full_depth.stop))
    panels = weights.offset(columns.start * steps, tile.right_element)
    following = weights.fn.select(stop.eq(steps), block_columns * steps, stop * tile.columns)
    right = panels.offset(start * tile.columns, tile.right_element), steps * tile.columns
    return right, panels.offset(following, tile.right_element)
