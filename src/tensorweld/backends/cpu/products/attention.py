"""Generates attention without storing the scores.

A task owns a block of queries, and streams the keys past them a block at a time. Each query keeps the largest
score so far, the sum of its weights, and the weighted sum of the values; a larger score rescales both sums.

Weights are not divided by their sum until the end, so huge values can overflow where their average would not. A task
that finds such a query runs once more, and then divides that query's weights first.

Keys that a mask hides are skipped, unless a value among them is not finite: times a weight of 0, that is NaN.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, enter_block, even_block, wanted_tasks, whole
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.few_queries import MOST_QUERIES, FewQueries, may_have_few_queries
from tensorweld.backends.cpu.products.masking import visibility, visible_keys
from tensorweld.backends.cpu.products.packing import Span, has_plain_rows, left_operand, pack_panels, ranges, window
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.llvm.builder import BOOL, Reg, Variable, ceil_div, round_up
from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import Accumulate, Assign, Attention, Body, If, Loop, Order, Store, extent
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, Local, SizeValue, apply, literal, select

_BLOCK_QUERIES = 512  # Packing a block of keys and values pays off over this many.
_MOST_KEYS = 512
_STRIP_TILES = 4  # Scores are made and used for this many tiles of queries at a time, while they are in cache.


class _State(NamedTuple):
    """Where each query's running figures are."""

    peak: Load
    total: Load
    earlier_peak: Load
    scale: Load  # Of its weights: 1, unless its sums have overflowed.


def generate_attention(scope: Scope, attention: Attention) -> None:
    if not may_have_few_queries(attention):
        return _in_tiles(scope, attention)
    few, many = partial(FewQueries(attention).generate, scope.child()), partial(_in_tiles, scope.child(), attention)
    if isinstance(extent(attention.row), int):
        return few()
    return scope.fn.either(whole(scope, attention.row).stop <= MOST_QUERIES, few, many)


def _in_tiles(scope: Scope, attention: Attention) -> None:
    fn, product = scope.fn, attention.product
    tile = Tile(scope.target, Factors.plain(attention.local.dtype))
    query_count, key_count, width = (
        whole(scope, axis).stop for axis in (attention.row, attention.key, attention.column)
    )
    depth = scope.first_index(extent(product.depth) if product else 0)
    batches = batch_count(scope, attention.batch)
    wanted = wanted_tasks(scope, batches * query_count * key_count * (depth + width))
    blocks = fn.max(ceil_div(query_count, _BLOCK_QUERIES), ceil_div(wanted, fn.max(batches, 1)))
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
            *[queries] * len(_State._fields),
        )
        return [count * self._tile.element.bytes for count in counts]

    def run(self, number: Reg, worker: Reg) -> None:
        scope, attention, tile, fn = self._scope, self._attention, self._tile, self._scope.fn
        *rooms, outputs = (all_rooms := tasks.workspace(scope, self.scratch_bytes(), worker))[: -len(_State._fields)]
        (queries,) = enter_block(scope, number, attention.batch, {attention.row: self._block_queries})
        output = window(scope, "outputs", self._dtype, outputs, self._width, queries, self._columns)
        state = _State(*(Load(Buffer(name, self._dtype), attention.row) for name in _State._fields))
        for place, room in zip(state, all_rooms[-len(state) :]):
            scope.values[place.buffer] = room.offset(-queries.start, tile.element)
        self._for_each_query(scope, queries, (self._set(state.peak, -math.inf), self._set(state.scale, 1)))

        is_done, is_last_try = Variable(fn.const(False, BOOL)), Variable(fn.const(False, BOOL))
        with fn.repeat(lambda: ~is_done.get()):
            fn.fill(outputs, 0, queries.length * self._width * tile.element.bytes)
            self._for_each_query(attempt := scope.child(), queries, (self._set(state.total, 0),))
            self._stream_keys(attempt, queries, rooms, outputs, output, state)
            overflows = self._overflows(attempt.child(), (queries, self._columns), output)
            is_done.set(is_last_try.get() | ~overflows)
            with fn.when(~is_done.get(), rarely=True):
                self._start_again(attempt, queries, output, state)
            is_last_try.set(fn.const(True, BOOL))

        has_no_keys = apply("equal", SizeValue(extent(attention.key)), 0)
        is_zero = apply("equal", state.total, 0) if attention.zero_if_masked else has_no_keys
        result = select(is_zero, literal(0, self._dtype), output / (state.total * state.scale))
        body = substituted(attention.body, {attention.local: result})
        SERIAL.loop(scope, Loop(Order.PARALLEL, (attention.row, attention.column), body), ranges(queries))

    def _stream_keys(
        self, scope: Scope, queries: Span, rooms: list[Reg], outputs: Reg, output: Load, state: _State
    ) -> None:
        fn, attention, tile, product = scope.fn, self._attention, self._tile, self._attention.product
        (query_room, key_room, value_room, scores), is_visible = rooms, visibility(attention)
        with fn.loop(0, self._keys.stop, self._block_keys) as first_key:
            packed, block = self._keys.part(first_key, self._block_keys), scope.child()
            values, value_stride = pack_panels(block, tile, attention.value, packed, self._columns, value_room)
            if product:
                depth = whole(block, product.depth)
                packed_keys, key_stride = pack_panels(block, tile, product.right, depth, packed, key_room)
            if is_visible is not None:
                must_see_all = self._overflows(block.child(), (packed, self._columns), attention.value)
            with fn.loop(queries.start, queries.stop, self._strip) as first_query:
                strip, inner, keys = queries.part(first_query, self._strip), block.child(), packed
                if is_visible is not None:
                    seen = visible_keys(inner, is_visible, strip, packed, tile.columns)
                    ends = ((packed.start, seen.start), (packed.stop, seen.stop))
                    keys = Span(keys.axis, *(fn.select(must_see_all, *pair) for pair in ends))
                skipped = keys.start - first_key
                with fn.when(keys.length > 0):
                    if product:
                        tile.multiply(
                            rows=strip.length,
                            columns=keys.length,
                            depth=depth.length,
                            a=left_operand(inner, product.left, strip, depth, query_room),
                            b=(packed_keys.offset(skipped * depth.length, tile.element), key_stride),
                            c=(scores, self._block_keys),
                            accumulate=fn.const(False, BOOL),
                        )
                    cell = window(inner, "scores", self._dtype, scores, self._block_keys, strip, keys)
                    self._weigh(inner, strip, keys, cell, output, state)
                    tile.multiply(
                        rows=strip.length,
                        columns=self._columns.length,
                        depth=keys.length,
                        a=(scores, self._block_keys),
                        b=(values.offset(skipped * tile.columns, tile.element), value_stride),
                        c=(outputs.offset((first_query - queries.start) * self._width, tile.element), self._width),
                        accumulate=first_key > 0,
                    )

    def _overflows(self, scope: Scope, spans: tuple[Span, ...], output: Expr) -> Reg:
        """Whether any of these is not finite. Times zero, that one is NaN and the others are zero."""
        probe = Local("probe", self._dtype)
        loop = Loop(Order.REDUCE, tuple(each.axis for each in spans), (Accumulate(probe, "add", output * 0),))
        SERIAL.loop(scope, loop, ranges(*spans))
        return scope.value(apply("not_equal", probe, 0))

    def _start_again(self, scope: Scope, queries: Span, output: Load, state: _State) -> None:
        """A query that overflowed keeps its peak, so its total stays valid. The others repeat their work exactly."""
        with scope.fn.loop(queries.start, queries.stop) as query:
            row = scope.child({queries.axis: query})
            sides = (self._set(state.scale, 1 / state.total), self._set(state.peak, -math.inf))
            overflows = self._overflows(row, (self._columns,), output) & row.value(state.total > 0)
            scope.fn.either(overflows, *(partial(SERIAL.run, row.child(), (side,)) for side in sides))

    def _set(self, place: Load, value: Expr | float) -> Store:
        return Store(place.buffer, place.offset, value if isinstance(value, Expr) else literal(value, self._dtype))

    def _for_each_query(self, scope: Scope, queries: Span, body: Body) -> None:
        SERIAL.loop(scope, Loop(Order.SERIAL, (queries.axis,), body), ranges(queries))

    def _weigh(self, scope: Scope, strip: Span, keys: Span, cell: Load, output: Load, state: _State) -> None:
        """Turns a strip's products into weights, in place, and updates its queries' running state.

        Each step goes over the whole strip, so that the processor need not wait for one row's peak or total.
        """
        attention, (peak, total, earlier_peak, scale) = self._attention, state
        score = substituted(attention.score, {attention.product.local: cell}) if attention.product else attention.score
        held, block_peak, shift, weight, block_total, decay = (
            Local(name, self._dtype) for name in ("score", "block_peak", "shift", "weight", "block_total", "decay")
        )
        find_peak = (
            Assign(held, score),
            self._set(cell, held),
            Accumulate(block_peak, "fmax", held),
        )
        with scope.fn.loop(strip.start, strip.stop) as query:
            row = scope.child({strip.axis: query})
            SERIAL.loop(row, Loop(Order.REDUCE, (keys.axis,), find_peak), ranges(keys))
            SERIAL.run(row, (self._set(earlier_peak, peak), self._set(peak, apply("fmax", peak, block_peak))))

        exponentiate = (
            Assign(weight, apply("softmax_weight", cell - shift)),
            self._set(cell, weight),
            Accumulate(block_total, "add", weight),
        )
        shrink = (
            Assign(decay, apply("exp", earlier_peak - shift)),
            self._set(total, total * decay),
            Loop(Order.PARALLEL, (attention.column,), (self._set(output, output * decay),)),
        )
        with scope.fn.loop(strip.start, strip.stop) as query:
            row = scope.child({strip.axis: query})
            # While every score is minus infinity, subtracting the peak would give NaN.
            SERIAL.run(row, (Assign(shift, select(peak > -math.inf, peak, literal(0, self._dtype))),))
            SERIAL.loop(row, Loop(Order.REDUCE, (keys.axis,), exponentiate), ranges(keys))
            SERIAL.run(row, (If(earlier_peak > -math.inf, shrink, ()), self._set(total, total + block_total)))
            with scope.fn.when(row.value(scale < 1), rarely=True):
                SERIAL.loop(
                    row.child(), Loop(Order.SERIAL, (keys.axis,), (self._set(cell, cell * scale),)), ranges(keys)
                )
