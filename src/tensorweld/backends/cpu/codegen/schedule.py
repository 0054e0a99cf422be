"""Picks among the few ways to run a kernel, by the class of sizes that it is being built for.

Each choice goes through `Hints`, so a call from another class gets a variant of its own. Small calls all
take the default, whatever their shape, since another compile would cost more than it could save. A large model's
variant would stall its service, so its kernels are built for typical sizes, and share their rows as each call suits.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import Any

from tensorweld.backends.cpu.codegen import sorting, streaming
from tensorweld.backends.cpu.codegen.statements import FEW_TASKS
from tensorweld.backends.cpu.codegen.unrolling import MOST_UNROLLED, can_unroll, unrolled
from tensorweld.backends.cpu.codegen.vectorising import choose_vectors
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.weights import Weights, packable_weights
from tensorweld.backends.cpu.target import Target
from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Contraction,
    Convolution,
    Kernel,
    Loop,
    Order,
    Sort,
    Store,
    defined_in,
    extent,
    leaves,
)
from tensorweld.ir.kernel.scalar import Buffer, Load, Substitution
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, equal
from tensorweld.ir.shapes.hints import at_typical_sizes
from tensorweld.ir.shapes.symbolic import Size, Symbol, product, substitute
from tensorweld.ir.shapes.types import row_major_strides
from tensorweld.plan.counting import code_size, work
from tensorweld.plan.steps import Launch, Nest, Plan

_WORTHWHILE_WORK = 16_000
_FEW_ROWS = 2  # Packing the other operand would cost more than the product.
_MANY_LAUNCHES = 32
_FORKED_ROW_WORK = 20_000  # Beside this, starting tasks in each row costs little.
_LONG_ROW_WORK = 200_000
_COSTLY_FINISH, _SHORT_ROW = 12, 64


@dataclass(frozen=True)
class Schedule:
    """A kernel, perhaps rewritten, and how to run it. Launches with equal schedules share their code."""

    kernel: Kernel
    forks_inside: bool = False  # Rows run one after another, and each is split between threads.
    forks_twice: bool = False  # Each call does that if it has few rows.
    weights: Buffer | None = None  # The right operand, which arrives packed.
    factors: Factors | None = None  # Those of a contraction.
    is_nest: bool = False
    streamed_column: Symbol | None = None  # Its totals down this axis are gathered row by row.
    flushes: bool = False  # Its tiles take subnormal numbers for zero.


def schedule(launch: Launch, target: Target, plan: Plan) -> tuple[Schedule, Weights | None]:
    sizes = _Sizes(launch, plan)
    kernel = launch.kernel
    if isinstance(launch, Nest):
        return Schedule(kernel, is_nest=True), None
    if len(kernel.body) == 1 and isinstance(sort := kernel.body[0], Sort):
        return Schedule(sorting.as_loops(kernel, sort)), None
    flushes = target.is_x86 and any(node.attributes.get("flushes") for node in launch.nodes)
    if len(kernel.body) == 1 and isinstance(kernel.body[0], Convolution):
        return Schedule(kernel, flushes=flushes), None
    if len(kernel.body) == 1 and isinstance(contraction := kernel.body[0], Contraction):
        if weights := packable_weights(contraction, launch, target):
            return Schedule(kernel, weights=weights.buffer, factors=weights.factors, flushes=flushes), weights
        rows, columns, depth = map(extent, (contraction.row, contraction.column, contraction.product.depth))
        total = product(map(extent, contraction.batch)) * rows * columns * depth
        spare_rows = _FEW_ROWS - symbolic.minimum(rows, columns)
        margins = spare_rows, total - _WORTHWHILE_WORK
        if sizes.are_typical and isinstance(columns * depth, int):  # Dequantised weights have a branch for one row.
            is_thin = sizes.all_nonnegative(*margins)
        else:
            is_thin = sizes.in_this_call(*margins, default=1 in (rows, columns))
        if not is_thin and (factors := Factors.of(contraction.product, target, has_weights=False)):
            return Schedule(kernel, factors=factors), None
        kernel = replace(kernel, body=(contraction.as_reduction(),))
    if (axes := streaming.streamed_axes(kernel, target)) and sizes.all_nonnegative(*streaming.margins(*axes)):
        return Schedule(kernel, streamed_column=axes[1]), None
    kernel = _finish_rows_apart(_unroll_short_axes(kernel, sizes), target, sizes)
    if sizes.are_typical:
        return Schedule(kernel, forks_twice=_has_long_rows(kernel, sizes)), None
    return Schedule(kernel, forks_inside=_has_few_long_rows(kernel, target, sizes)), None


class _Sizes:
    """Asks the hints about a kernel's sizes, which have other names in the plan."""

    def __init__(self, launch: Launch, plan: Plan) -> None:
        self._meanings = dict(zip(launch.kernel.sizes, launch.sizes))
        self._hints, self._midway = plan.hints, plan.midway
        self.are_typical = plan.hints.is_served and len(plan.launches) >= _MANY_LAUNCHES

    def all_nonnegative(self, *sizes: Size) -> bool:
        if self.are_typical:
            return at_typical_sizes(substitute(symbolic.minimum(*sizes), self._meanings)) >= 0
        return self.in_this_call(*sizes)

    def in_this_call(self, *sizes: Size, default: bool = False) -> bool:
        """Halfway through any loops. `default` is for sizes that the data decides."""
        least = substitute(substitute(symbolic.minimum(*sizes), self._meanings), self._midway)
        return self._hints.choose(Condition(least, ">="), default)

    def fix(self, size: Size) -> int | None:
        """The size's present value, which this variant of the program will then insist on."""
        meaning = substitute(size, self._meanings)
        value = None if self.are_typical and not isinstance(meaning, int) else self._hints.value(meaning)
        return value if value is not None and self._hints.assume(equal(meaning, value)) else None


def _loop_over_rows(kernel: Kernel) -> Loop | None:
    loop = kernel.body[0] if len(kernel.body) == 1 else None
    return loop if isinstance(loop, Loop) and loop.order is Order.PARALLEL and not is_innermost(loop) else None


def _has_long_rows(kernel: Kernel, sizes: _Sizes) -> bool:
    loop = _loop_over_rows(kernel)
    return loop is not None and sizes.all_nonnegative(work(replace(loop, axes=())) - _FORKED_ROW_WORK)


def _has_few_long_rows(kernel: Kernel, target: Target, sizes: _Sizes) -> bool:
    if (loop := _loop_over_rows(kernel)) is None:
        return False
    vectors = choose_vectors(loop, target)
    rows = product(map(extent, loop.axes))
    most_rows = FEW_TASKS * (vectors.wide if vectors else 1) - 1
    return sizes.all_nonnegative(most_rows - rows, work(loop) - FEW_TASKS * _LONG_ROW_WORK)


def _finish_rows_apart(kernel: Kernel, target: Target, sizes: _Sizes) -> Kernel:
    """A costly function of each short row's total, as in `exp(a @ x)`, gets a loop of its own, which has vectors."""
    match kernel.body:
        case (Loop(Order.PARALLEL, axes, (Loop(Order.REDUCE) as sums, *rest)) as loop,) if not kernel.scratch:
            finish, rows = Loop(Order.PARALLEL, axes, tuple(rest)), product(map(extent, axes))
        case _:
            return kernel
    if not axes or not is_innermost(finish) or code_size(finish) < _COSTLY_FINISH or choose_vectors(loop, target):
        return kernel
    if not sizes.all_nonnegative(
        _SHORT_ROW * code_size(finish) - work(sums), rows * code_size(finish) - _WORTHWHILE_WORK
    ):
        return kernel
    place = symbolic.total(map(operator.mul, axes, row_major_strides(tuple(map(extent, axes)))))
    totals = (each.local for each in sums.body if isinstance(each, Accumulate))
    kept = {local: Load(Buffer(f"kept_{local.name}", local.dtype), place) for local in totals}
    first = Loop(Order.PARALLEL, axes, (sums, *(Store(at.buffer, place, local) for local, at in kept.items())))
    scratch = tuple((at.buffer, rows) for at in kept.values())
    return replace(kernel, scratch=scratch, body=(first, substituted(finish, kept)))


def _unroll_short_axes(kernel: Kernel, sizes: _Sizes) -> Kernel:
    lengths: dict[Size, int] = {}
    for top in kernel.body:
        if not isinstance(top, Loop) or top.order is not Order.PARALLEL:
            continue
        for loop in leaves(top):
            if not isinstance(loop, Loop) or not can_unroll(loop, is_top=loop is top):
                continue
            length = extent(loop.axes[-1])
            is_short = isinstance(length, int) or sizes.all_nonnegative(
                MOST_UNROLLED - length, length - 1, work(top) - _WORTHWHILE_WORK
            )
            value = sizes.fix(length) if is_short else None
            if value is not None and 0 < value <= MOST_UNROLLED:
                lengths[length] = value
    if not lengths:
        return kernel
    fixed: dict[Any, Any] = {size: value for size, value in lengths.items() if isinstance(size, Symbol)}
    for axis in (each for each in defined_in(kernel.body) if isinstance(each, Symbol)):
        fixed[axis] = symbolic.loop_variable(axis.name, lengths.get(extent(axis), substitute(extent(axis), fixed)))
    body = unrolled(substituted(kernel.body, fixed), is_top=True)
    return replace(kernel, body=body, scratch=Substitution(fixed)(kernel.scratch))
