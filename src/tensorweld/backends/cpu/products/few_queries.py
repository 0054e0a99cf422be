"""Generates attention for a few queries and many keys, as in decoding, where packing would cost more than it saves.

A task takes one part of the keys, and reads it in place for all the heads that share it. It leaves each query's peak,
total and average over that part, and a second loop weighs the parts. Averages cannot overflow.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.blocks import batch_count, enter_block, even_block, whole
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL, Generator
from tensorweld.backends.cpu.products.packing import Span, ranges
from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.scalar_functions import memory_type
from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import Accumulate, Assign, Attention, Loop, Order, Statement, Store, extent
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, Local, SizeValue, apply, literal, select
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ir.shapes.types import row_major_strides

MOST_QUERIES = 4
_PART_KEYS = 128
_MOST_SHARERS = 8


def may_have_few_queries(attention: Attention) -> bool:
    """Without a cache there are as many queries as keys, and the second form is not worth its compile time."""
    queries = extent(attention.row)
    return queries != extent(attention.key) and symbolic.interval(queries)[0] <= MOST_QUERIES


def _sharing_axis(attention: Attention) -> Symbol:
    """The one along which heads have the same keys and values, or else an axis of length 1."""
    used = attention.value.free | (attention.product.right.free if attention.product else frozenset())
    short = (each for each in attention.batch if isinstance(count := extent(each), int) and 0 < count <= _MOST_SHARERS)
    return next((each for each in short if each not in used), symbolic.loop_variable("sharer", 1))


def _set(place: Load, value: Expr) -> Store:
    return Store(place.buffer, place.offset, value)


def _finite(peak: Expr) -> Expr:
    """While every score is minus infinity, subtracting the peak would give NaN."""
    return select(peak > -math.inf, peak, literal(0, peak.dtype))


def _nonzero(total: Expr) -> Expr:
    return select(apply("equal", total, 0), literal(1, total.dtype), total)


class FewQueries:
    def __init__(self, attention: Attention) -> None:
        self._attention, self._dtype, self._sharer = attention, attention.local.dtype, _sharing_axis(attention)
        self._part = symbolic.loop_variable("part", symbolic.ceil_div(extent(attention.key), _PART_KEYS))
        self._shared = [each for each in attention.batch if each is not self._sharer]
        self._counts: dict[Buffer, Size] = {}
        axes = (*self._shared, self._part, self._sharer, attention.row)
        self._peak, self._total = self._scratch("peaks", axes), self._scratch("totals", axes)
        self._average = self._scratch("averages", (*axes, attention.column))
        self._weight = Load(Buffer("weights", self._dtype), self._sharer * _PART_KEYS + attention.key)

    def _scratch(self, name: str, axes: Sequence[Symbol]) -> Load:
        buffer, shape = Buffer(name, self._dtype), tuple(map(extent, axes))
        self._counts[buffer] = symbolic.product(shape)
        return Load(buffer, symbolic.total(map(operator.mul, axes, row_major_strides(shape))))

    def generate(self, scope: Scope) -> None:
        byte_counts = [scope.first_index(count * self._dtype.itemsize) for count in self._counts.values()]
        tasks.reserve(scope, byte_counts, scope.first_index(1))
        scope = scope.child(dict(zip(self._counts, tasks.workspace(scope, byte_counts, 0))))
        tasks.fork(scope, batch_count(scope, (*self._shared, self._part)), self._task)
        Generator(forks=True).loop(scope, self._joining())

    def _task(self, scope: Scope, number: Reg, _: Reg) -> None:
        fn, attention, element = scope.fn, self._attention, memory_type(self._dtype)
        enter_block(scope, number, (*self._shared, self._part), {})
        keys = whole(scope, attention.key)
        length = even_block(keys.stop, scope.first_index(extent(self._part)), 8)
        keys = keys.part(scope.values[self._part] * length, length)
        scope.values[self._weight.buffer] = fn.stack(element, _MOST_SHARERS * _PART_KEYS).offset(-keys.start, element)
        with fn.loop(0, whole(scope, attention.row).stop) as query:
            row = scope.child({attention.row: query})
            if product := attention.product:
                dots, stores = self._sums(product.depth, product.left, product.right, self._weight)
                SERIAL.loop(row, Loop(Order.PARALLEL, (keys.axis,), (dots, *stores)), ranges(keys))
            with fn.loop(0, whole(row, self._sharer).stop) as sharer:
                self._weigh(row.child({self._sharer: sharer}), keys)
            row.forget([self._weight.buffer])
            self._mix(row, keys)

    def _sums(self, axis: Symbol, left: Expr, right: Expr, place: Load) -> tuple[Loop, list[Statement]]:
        """A sum of products for each sharer, all in one loop, and the statements that store them."""
        count: Any = extent(self._sharer)
        totals = [Local(f"{place.buffer.name}{at}", self._dtype) for at in range(count)]
        terms = (substituted(apply("term_of_dot", left, right), {self._sharer: at}) for at in range(count))
        loop = Loop(Order.REDUCE, (axis,), tuple(Accumulate(total, "add", term) for total, term in zip(totals, terms)))
        return loop, [substituted(_set(place, total), {self._sharer: at}) for at, total in enumerate(totals)]

    def _weigh(self, scope: Scope, keys: Span) -> None:
        """Turns one query's products into weights whose sum is 1."""
        attention, cell = self._attention, self._weight
        score = substituted(attention.score, {attention.product.local: cell}) if attention.product else attention.score
        held, peak, total = (Local(name, self._dtype) for name in ("held", "peak", "total"))
        for value, combiner, local in (
            (score, "fmax", peak),
            (apply("softmax_weight", cell - _finite(peak)), "add", total),
        ):
            body = Assign(held, value), _set(cell, held), Accumulate(local, combiner, held)  # type: ignore[arg-type]
            SERIAL.loop(scope, Loop(Order.REDUCE, (keys.axis,), body), ranges(keys))
        SERIAL.loop(scope, Loop(Order.PARALLEL, (keys.axis,), (_set(cell, cell / _nonzero(total)),)), ranges(keys))
        SERIAL.run(scope, (_set(self._peak, peak), _set(self._total, total)))

    def _mix(self, scope: Scope, keys: Span) -> None:
        first, count = symbolic.symbol("first_key"), symbolic.symbol("key_count")
        inside = symbolic.loop_variable("key_in_part", count)
        weight, value = substituted((self._weight, self._attention.value), {keys.axis: first + inside})
        sums, stores = self._sums(inside, weight, value, self._average)
        inner = scope.child({first: keys.start, count: keys.length})
        SERIAL.loop(inner, Loop(Order.PARALLEL, (self._attention.column,), (sums, *stores)))

    def _joining(self) -> Loop:
        attention, part = self._attention, self._part
        peak, total, average = (Local(name, self._dtype) for name in ("top", "whole", "average"))
        share = self._total * apply("softmax_weight", self._peak - _finite(peak))
        has_no_keys = apply("equal", SizeValue(extent(attention.key)), 0)
        is_zero = apply("equal", total, 0) if attention.zero_if_masked else has_no_keys
        mixing = Loop(Order.REDUCE, (part,), (Accumulate(average, "add", self._average * (share / total)),))
        finish = substituted(attention.body, {attention.local: select(is_zero, literal(0, self._dtype), average)})
        body = (
            Loop(Order.REDUCE, (part,), (Accumulate(peak, "fmax", self._peak),)),
            Loop(Order.REDUCE, (part,), (Accumulate(total, "add", share),)),
            Loop(Order.PARALLEL, (attention.column,), (mixing, *finish)),
        )
        once = {} if self._sharer in attention.batch else {self._sharer: 0}
        return Loop(Order.PARALLEL, (*attention.batch, attention.row), substituted(body, once))
