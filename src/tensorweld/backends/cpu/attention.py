"""Generates attention without storing the scores.

A task owns a block of queries, and streams the keys past them a block at a time. Each query keeps the largest
score so far, the sum of its weights, and the weighted sum of the values; a larger score rescales both sums.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorweld.backends.cpu import tasks
from tensorweld.backends.cpu.blocks import batch_count, enter_block, even_block, wanted_tasks, whole
from tensorweld.backends.cpu.factors import Factors
from tensorweld.backends.cpu.packing import Span, has_plain_rows, left_operand, pack_panels, ranges, window
from tensorweld.backends.cpu.scope import Scope
from tensorweld.backends.cpu.statements import SERIAL
from tensorweld.backends.cpu.tiles import Tile
from tensorweld.backends.llvm.builder import BOOL, Reg, ceil_div, round_up
from tensorweld.ir.loops import Accumulate, Assign, Attention, Body, If, Loop, Order, Store, extent
from tensorweld.ir.scalar import (
    Apply,
    Buffer,
    Expr,
    Literal,
    Load,
    Local,
    SizeValue,
    apply,
    literal,
    select,
    subexpressions,
)
from tensorweld.kernels.axes import substituted

_MOST_QUERIES = 512  # Packing a block of keys and values pays off over this many.
_MOST_KEYS = 512
_STRIP_TILES = 4  # Scores are made and used for this many tiles of queries at a time, while they are in cache.
_STATE = ("peaks", "totals", "earlier_peaks")


def generate_attention(scope: Scope, attention: Attention) -> None:
    fn, product = scope.fn, attention.product
    tile = Tile(scope.target, Factors.plain(attention.local.dtype))
    query_count, key_count, width = (
        whole(scope, axis).stop for axis in (attention.row, attention.key, attention.column)
    )
    depth = scope.first_index(extent(product.depth) if product else 0)
    batches = batch_count(scope, attention.batch)
    wanted = wanted_tasks(scope, batches * query_count * key_count * (depth + width))
    blocks = fn.max(ceil_div(query_count, _MOST_QUERIES), ceil_div(wanted, fn.max(batches, 1)))
    block_queries = even_block(query_count, blocks, tile.rows)
    count = batches * ceil_div(query_count, block_queries)
    tasks.reserve(scope, _Task(scope, attention, block_queries).scratch_bytes(), count)
    tasks.fork(
        scope,
        count,
        lambda inner, *ids: _Task(inner, attention, inner.values["queries"]).run(*ids),
        queries=block_queries,
    )


class _Task:
    def __init__(self, scope: Scope, attention: Attention, block_queries: Reg) -> None:
        self._scope = scope
        self._attention = attention
        self._dtype = attention.local.dtype
        self._tile = Tile(scope.target, Factors.plain(self._dtype))
        self._keys, self._columns = whole(scope, attention.key), whole(scope, attention.column)
        self._block_queries = block_queries
        self._block_keys = even_block(self._keys.stop, ceil_div(self._keys.stop, _MOST_KEYS), self._tile.columns)
        self._strip = _STRIP_TILES * self._tile.rows
        self._width = round_up(self._columns.stop, self._tile.columns)

    def scratch_bytes(self) -> list[Reg]:
        product, queries, keys = self._attention.product, self._block_queries, self._block_keys
        depth = self._scope.first_index(extent(product.depth) if product else 0)
        packs_queries = product is not None and not has_plain_rows(product.left, self._attention.row, product.depth)
        counts = (
            depth * self._strip * packs_queries,
            depth * keys,
            keys * self._width,
            self._block_keys * self._strip,
            queries * self._width,
            *[queries] * len(_STATE),
        )
        return [count * self._tile.element.bytes for count in counts]

    def run(self, number: Reg, worker: Reg) -> None:
        scope, attention, tile = self._scope, self._attention, self._tile
        fn, product = scope.fn, attention.product
        rooms = tasks.workspace(scope, self.scratch_bytes(), worker)
        query_room, key_room, value_room, scores, outputs, *state_rooms = rooms
        (queries,) = enter_block(scope, number, attention.batch, {attention.row: self._block_queries})
        output = window(scope, "outputs", self._dtype, outputs, self._width, queries, self._columns)
        peak, total, _ = state = [Load(Buffer(name, self._dtype), attention.row) for name in _STATE]
        for place, room in zip(state, state_rooms):
            scope.values[place.buffer] = room.offset(-queries.start, tile.element)
        fn.fill(outputs, 0, queries.length * self._width * tile.element.bytes)
        self._for_each_query(scope, queries, (self._set(peak, -math.inf), self._set(total, 0)))

        with fn.loop(0, self._keys.stop, self._block_keys) as first_key:
            keys, block = self._keys.part(first_key, self._block_keys), scope.child()
            values = pack_panels(block, tile, attention.value, keys, self._columns, value_room)
            if product:
                depth = whole(block, product.depth)
                packed_keys = pack_panels(block, tile, product.right, depth, keys, key_room)
            with fn.loop(queries.start, queries.stop, self._strip) as first_query:
                strip, inner = queries.part(first_query, self._strip), block.child()
                if product:
                    tile.multiply(
                        rows=strip.length,
                        columns=keys.length,
                        depth=depth.length,
                        a=left_operand(inner, product.left, strip, depth, query_room),
                        b=packed_keys,
                        c=(scores, self._block_keys),
                        accumulate=fn.const(False, BOOL),
                    )
                self._weigh(
                    inner,
                    strip,
                    keys,
                    window(inner, "scores", self._dtype, scores, self._block_keys, strip, keys),
                    output,
                    state,
                )
                tile.multiply(
                    rows=strip.length,
                    columns=self._columns.length,
                    depth=keys.length,
                    a=(scores, self._block_keys),
                    b=values,
                    c=(
                        outputs.offset((first_query - queries.start) * self._width, tile.element),
                        self._width,
                    ),
                    accumulate=first_key > 0,
                )

        has_no_keys = apply("equal", SizeValue(extent(attention.key)), 0)
        is_zero = apply("equal", total, 0) if attention.zero_if_masked else has_no_keys
        result = select(is_zero, literal(0, self._dtype), output * (1 / total))
        epilogue = Loop(
            Order.PARALLEL,
            (attention.row, attention.column),
            substituted(attention.body, {attention.local: result}),
        )
        SERIAL.loop(scope, epilogue, ranges(queries))

    def _set(self, place: Load, value: Expr | float) -> Store:
        return Store(place.buffer, place.offset, value if isinstance(value, Expr) else literal(value, self._dtype))

    def _for_each_query(self, scope: Scope, queries: Span, body: Body) -> None:
        SERIAL.loop(scope, Loop(Order.SERIAL, (queries.axis,), body), ranges(queries))

    def _weigh(self, scope: Scope, strip: Span, keys: Span, cell: Load, output: Load, state: Sequence[Load]) -> None:
        """Turns a strip's products into weights, in place, and updates its queries' running state.

        Each step goes over the whole strip, so that the processor need not wait for one row's peak or total.
        """
        attention, (peak, total, earlier_peak) = self._attention, state
        score = substituted(attention.score, {attention.product.local: cell}) if attention.product else attention.score
        held, block_peak, shift, weight, block_total, decay = (
            Local(name, self._dtype) for name in ("score", "block_peak", "shift", "weight", "block_total", "decay")
        )
        find_peak = (
            Assign(held, _without_division(score)),
            self._set(cell, held),
            Accumulate(block_peak, "fmax", held),
        )
        with scope.fn.loop(strip.start, strip.stop) as query:
            row = scope.child({strip.axis: query})
            SERIAL.loop(row, Loop(Order.REDUCE, (keys.axis,), find_peak), ranges(keys))
            SERIAL.run(row, (self._set(earlier_peak, peak), self._set(peak, apply("fmax", peak, block_peak))))

        exponentiate = (
            Assign(weight, apply("exp_nonpositive", cell - shift)),
            self._set(cell, weight),
            Accumulate(block_total, "add", weight),
        )
        shrink = (
            Assign(decay, apply("exp_nonpositive", earlier_peak - shift)),
            self._set(total, total * decay),
            Loop(Order.PARALLEL, (attention.column,), (self._set(output, output * decay),)),
        )
        with scope.fn.loop(strip.start, strip.stop) as query:
            row = scope.child({strip.axis: query})
            # While every score is minus infinity, subtracting the peak would give NaN.
            SERIAL.run(row, (Assign(shift, select(peak > -math.inf, peak, literal(0, self._dtype))),))
            SERIAL.loop(row, Loop(Order.REDUCE, (keys.axis,), exponentiate), ranges(keys))
            SERIAL.run(row, (If(earlier_peak > -math.inf, shrink, ()), self._set(total, total + block_total)))


def _without_division(score: Expr) -> Expr:
    """Scores are often divided by a constant. A product is several times quicker, and as accurate as they are."""
    products = {
        each: each.arguments[0] * (1 / float(divisor.value))
        for each in subexpressions(score)
        if isinstance(each, Apply) and each.function == "divide" and each.dtype == score.dtype
        if isinstance(divisor := each.arguments[1], Literal) and 2**-64 < abs(divisor.value) < 2**64
    }
    return substituted(score, products)
