"""Copies a block of any expression into scratch memory, in the order that a consumer wants to read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL
from tensorweld.backends.cpu.link.routines import call_routine
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import I64, Function, Reg
from tensorweld.backends.llvm.evaluator import Lanes
from tensorweld.backends.llvm.scalar_functions import memory_type
from tensorweld.ir.dtypes import DType, int32
from tensorweld.ir.kernel.loops import Loop, Order, Store, accesses
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Symbol, stride


@dataclass(frozen=True)
class Span:
    """A stretch of an axis."""

    axis: Symbol
    start: Reg
    stop: Reg

    @property
    def length(self) -> Reg:
        return self.stop - self.start

    def part(self, start: Reg, length: Reg | int) -> Span:
        return Span(self.axis, start, start.fn.min(start + length, self.stop))


def ranges(*spans: Span) -> dict[Symbol, tuple[Reg, Reg]]:
    return {span.axis: (span.start, span.stop) for span in spans}


def window(scope: Scope, name: str, dtype: DType, address: Reg, row_stride: Reg, rows: Span, columns: Span) -> Load:
    """Lets expressions address a block of scratch by the kernel's own row and column."""
    buffer, stride_symbol = Buffer(name, dtype), symbolic.symbol(f"{name}_stride")
    scope.forget([buffer, stride_symbol])
    scope.values[buffer] = address.offset(-(rows.start * row_stride + columns.start), memory_type(dtype))
    scope.values[stride_symbol] = row_stride
    return Load(buffer, rows.axis * stride_symbol + columns.axis)


def lies_along(expr: Expr, axis: Symbol) -> bool:
    """Whether the expression's loads are dense along this axis."""
    strides = [stride(load.offset, axis) for load in accesses(expr)]
    return all(each in (0, 1, 2) for each in strides) and any(each != 0 for each in strides)


def _dense_block(scope: Scope, expr: Expr, rows: Span, columns: Span) -> tuple[bool, Reg, Reg] | None:
    """If the block is plain memory with one contiguous axis: whether that is `rows`, its corner, and its stride."""
    if not isinstance(expr, Load):
        return None
    row_stride, column_stride = (stride(expr.offset, span.axis) for span in (rows, columns))
    if row_stride is None or column_stride is None or 1 not in (row_stride, column_stride):
        return None
    corner = scope.child({rows.axis: rows.start, columns.axis: columns.start})
    address = scope.values[expr.buffer].offset(corner.first_index(expr.offset), memory_type(expr.dtype))
    return column_stride != 1, address, corner.first_index(row_stride if column_stride == 1 else column_stride)


def _packing(generate: Callable[..., None]) -> Callable[..., None]:
    """Lets plain memory, which is most of what gets packed, share one compiled copy of this code."""

    def write(fn: Function, target: Target, dtype: DType, is_transposed: bool) -> None:
        source, source_stride, *lengths = fn.params[:4]
        buffer, step = Buffer("source", dtype), symbolic.symbol("stride", None)
        sizes = [symbolic.symbol(name) for name in ("rows", "columns")]
        spans = [
            Span(symbolic.loop_variable(f"in_{size}", size), fn.const(0, I64), n) for size, n in zip(sizes, lengths)
        ]
        outer, inner = spans[::-1] if is_transposed else spans
        scope = Scope(fn, target, {buffer: source, step: source_stride, **dict(zip(sizes, lengths))})
        generate(scope, Load(buffer, outer.axis * step + inner.axis), *spans, *fn.params[4:])

    def call(scope: Scope, expr: Expr, rows: Span, columns: Span, *destination: Reg) -> None:
        if (block := _dense_block(scope, expr, rows, columns)) is None:
            generate(scope, expr, rows, columns, *destination)
            return
        is_transposed, *source = block
        name = f"pack{generate.__name__}_{expr.dtype}" + "_transposed" * is_transposed
        options = (expr.dtype, is_transposed)
        call_routine(name, write, scope.target, options, *source, rows.length, columns.length, *destination)

    return call


def _rows(scope: Scope, expr: Expr, rows: Span, columns: Span, address: Reg, row_stride: Reg) -> None:
    """Writes the block row by row. If memory runs the other way, squares of it are transposed in registers."""
    fn, scope = scope.fn, scope.child()
    place = window(scope, "packed", expr.dtype, address, row_stride, rows, columns)
    plain = Loop(Order.PARALLEL, (rows.axis, columns.axis), (Store(place.buffer, place.offset, expr),))
    if lies_along(expr, columns.axis) or not lies_along(expr, rows.axis):
        SERIAL.loop(scope, plain, ranges(rows, columns))
        return
    element = memory_type(expr.dtype)
    side = min(scope.target.lanes(element), 8)
    whole_rows, whole_columns = (span.start + (span.length & -side) for span in (rows, columns))
    lanes = Lanes(rows.axis, side, frozenset([rows.axis]))
    with fn.loop(columns.start, whole_columns, side) as column, fn.loop(rows.start, whole_rows, side) as row:
        loaded = [scope.child({rows.axis: row, columns.axis: column + step}, lanes).value(expr) for step in range(side)]
        for step, vector in enumerate(_transposed([each.to(element).splat(side) for each in loaded])):
            fn.store(vector, scope.values[place.buffer].offset((row + step) * row_stride + column, element))
    with fn.loop(columns.start, columns.stop) as column:
        first_left = fn.select(column < whole_columns, whole_rows, rows.start)
        with fn.loop(first_left, rows.stop) as row:
            SERIAL.run(scope.child({rows.axis: row, columns.axis: column}), plain.body)


def _transposed(vectors: Sequence[Reg]) -> Sequence[Reg]:
    """Exchanges one bit of the vector's number with the same bit of the lane's, for each bit."""
    side = len(vectors)
    vectors = list(vectors)
    for bit in (1 << power for power in range(side.bit_length() - 1)):
        for low in (at for at in range(side) if not at & bit):
            pair = vectors[low], vectors[low + bit]
            vectors[low] = pair[0].shuffle([at - bit + side if at & bit else at for at in range(side)], pair[1])
            vectors[low + bit] = pair[0].shuffle([at + side if at & bit else at + bit for at in range(side)], pair[1])
    return vectors


def _panels(scope: Scope, expr: Expr, depth: Span, columns: Span, address: Reg) -> None:
    # Words of bytes are as many to a panel as the 32-bit sums that they go into.
    fn, element = scope.fn, memory_type(expr.dtype)
    width = Tile(scope.target, Factors.plain(expr.dtype if expr.dtype.kind == "f" else int32)).columns
    panel_stride = depth.length * width
    first_unpacked = columns.start
    if lies_along(expr, columns.axis):  # Follow the source's rows, which the hardware prefetches.
        first_unpacked += columns.length & -width
        lanes = Lanes(columns.axis, width, frozenset([columns.axis]))
        with fn.loop(depth.start, depth.stop) as k, fn.loop(columns.start, first_unpacked, width) as column:
            vector = scope.child({depth.axis: k, columns.axis: column}, lanes).value(expr).splat(width)
            fn.store(
                vector,
                address.offset((column - columns.start) * depth.length + (k - depth.start) * width, element),
            )
    with fn.loop(first_unpacked, columns.stop, width) as column:
        panel = address.offset((column - columns.start) * depth.length, element)
        with fn.when(column + width > columns.stop):  # Stale bits could be subnormal numbers, which are slow.
            fn.fill(panel, 0, panel_stride * element.bytes)
        _rows(scope, expr, depth, columns.part(column, width), panel, fn.const(width, I64))


pack, _pack_panels = _packing(_rows), _packing(_panels)


def pack_panels(scope: Scope, tile: Tile, expr: Expr, depth: Span, columns: Span, address: Reg) -> tuple[Reg, Reg]:
    """Writes the block as the right operand of `Tile.multiply`, and returns that operand."""
    _pack_panels(scope, expr, depth, columns, address)
    return address, depth.length * tile.columns


def next_columns(scope: Scope, expr: Expr, depth: Span, columns: Span) -> Reg | None:
    """This block's share of the next columns, if the operand lies column by column as a linear layer's does."""
    if (block := _dense_block(scope, expr, depth, columns)) is None or not block[0]:
        return None
    _, corner, column_stride = block
    return corner.offset(columns.length * (column_stride + depth.start) - depth.start, memory_type(expr.dtype))


def has_plain_rows(expr: Expr, row: Symbol, depth: Symbol) -> bool:
    """Whether `Tile.multiply` can read this left operand where it lies."""
    return isinstance(expr, Load) and stride(expr.offset, depth) == 1 and stride(expr.offset, row) is not None


def dense_rows(scope: Scope, expr: Expr, rows: Span, columns: Span) -> tuple[Reg, Reg] | None:
    """The block's corner and row stride, if it is plain memory with contiguous rows."""
    block = _dense_block(scope, expr, rows, columns)
    return None if block is None or block[0] else block[1:]


def left_operand(scope: Scope, expr: Expr, rows: Span, depth: Span, room: Reg) -> tuple[Reg, Reg]:
    """The block as the left operand of `Tile.multiply`: in place if possible, and else packed into `room`."""
    if in_place := dense_rows(scope, expr, rows, depth):
        return in_place
    pack(scope, expr, rows, depth, room, depth.length)
    return room, depth.length
