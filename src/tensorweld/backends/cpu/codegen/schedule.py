"""Picks among the few ways to run a kernel, by the class of sizes that it is being built for.

Each choice goes through `Hints`, so a call from another class gets a variant of its own. Small calls all
take the default, whatever their shape, since another compile would cost more than it could save.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tensorweld.backends.cpu.codegen import sorting
from tensorweld.backends.cpu.codegen.vectorising import choose_vectors
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.weights import Weights, packable_weights
from tensorweld.backends.cpu.target import Target
from tensorweld.fusion.axes import is_innermost, substituted
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Assign,
    Body,
    Contraction,
    Kernel,
    Loop,
    Order,
    Sort,
    Statement,
    Store,
    accesses,
    defined_in,
    extent,
    identity_of,
    leaves,
)
from tensorweld.ir.kernel.scalar import Buffer, Load, Local, Substitution, apply
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, equal
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, Symbol, product, substitute
from tensorweld.plan.counting import code_size, work
from tensorweld.plan.steps import Launch, Nest

_WORTHWHILE_WORK = 16_000
_MOST_UNROLLED = 7  # A longer axis fills a vector.
_MOST_UNROLLED_CODE = 400
_FEW_ROWS = 2  # Packing the other operand would cost more than the product.
_FEW_TASKS = 4
_LONG_ROW_WORK = 200_000


@dataclass(frozen=True)
class Schedule:
    """A kernel, perhaps rewritten, and how to run it. Launches with equal schedules share their code."""

    kernel: Kernel
    forks_inside: bool = False  # Rows run one after another, and each is split between threads.
    weights: Buffer | None = None  # The right operand, which arrives packed.
    factors: Factors | None = None  # Those of a contraction.
    is_nest: bool = False
    flushes: bool = False  # Its tiles take subnormal numbers for zero.


def schedule(launch: Launch, target: Target, hints: Hints) -> tuple[Schedule, Weights | None]:
    sizes = _Sizes(launch, hints)
    kernel = launch.kernel
    if isinstance(launch, Nest):
        return Schedule(kernel, is_nest=True), None
    if len(kernel.body) == 1 and isinstance(sort := kernel.body[0], Sort):
        return Schedule(sorting.as_loops(kernel, sort)), None
    if len(kernel.body) == 1 and isinstance(contraction := kernel.body[0], Contraction):
        if weights := packable_weights(contraction, launch, target):
            flushes = target.is_x86 and any(node.attributes.get("flushes") for node in launch.nodes)
            return Schedule(kernel, weights=weights.buffer, factors=weights.factors, flushes=flushes), weights
        rows, columns, depth = map(extent, (contraction.row, contraction.column, contraction.product.depth))
        total = product(map(extent, contraction.batch)) * rows * columns * depth
        is_thin = sizes.all_nonnegative(_FEW_ROWS - symbolic.minimum(rows, columns), total - _WORTHWHILE_WORK)
        if not is_thin and (factors := Factors.of(contraction.product, target, has_weights=False)):
            return Schedule(kernel, factors=factors), None
        kernel = replace(kernel, body=(contraction.as_reduction(),))
    kernel = _unroll_short_axes(kernel, sizes)
    return Schedule(kernel, forks_inside=_has_few_long_rows(kernel, target, sizes)), None


class _Sizes:
    """Asks the hints about a kernel's sizes, which have other names in the plan."""

    def __init__(self, launch: Launch, hints: Hints) -> None:
        self._meanings = dict(zip(launch.kernel.sizes, launch.sizes))
        self._hints = hints

    def all_nonnegative(self, *sizes: Size) -> bool:
        return self._hints.choose(Condition(substitute(symbolic.minimum(*sizes), self._meanings), ">="))

    def fix(self, size: Size) -> int | None:
        """The size's present value, which this variant of the program will then insist on."""
        meaning = substitute(size, self._meanings)
        value = self._hints.value(meaning)
        return value if value is not None and self._hints.assume(equal(meaning, value)) else None


def _has_few_long_rows(kernel: Kernel, target: Target, sizes: _Sizes) -> bool:
    loop = kernel.body[0] if len(kernel.body) == 1 else None
    if not isinstance(loop, Loop) or loop.order is not Order.PARALLEL or is_innermost(loop):
        return False
    vectors = choose_vectors(loop, target)
    rows = product(map(extent, loop.axes))
    most_rows = _FEW_TASKS * (vectors.wide if vectors else 1) - 1
    return sizes.all_nonnegative(most_rows - rows, work(loop) - _FEW_TASKS * _LONG_ROW_WORK)


# Short inner axes. Once one is unrolled, vectors lie along the axis outside it.


def _unroll_short_axes(kernel: Kernel, sizes: _Sizes) -> Kernel:
    lengths: dict[Size, int] = {}
    for top in kernel.body:
        if not isinstance(top, Loop) or top.order is not Order.PARALLEL:
            continue
        for loop in leaves(top):
            if not isinstance(loop, Loop) or not _can_unroll(loop, is_top=loop is top):
                continue
            length = extent(loop.axes[-1])
            is_short = isinstance(length, int) or sizes.all_nonnegative(
                _MOST_UNROLLED - length, length - 1, work(top) - _WORTHWHILE_WORK
            )
            value = sizes.fix(length) if is_short else None
            if value is not None and 0 < value <= _MOST_UNROLLED:
                lengths[length] = value
    if not lengths:
        return kernel
    fixed: dict[Any, Any] = {size: value for size, value in lengths.items() if isinstance(size, Symbol)}
    for axis in (each for each in defined_in(kernel.body) if isinstance(each, Symbol)):
        fixed[axis] = symbolic.loop_variable(axis.name, lengths.get(extent(axis), substitute(extent(axis), fixed)))
    body = _unrolled(substituted(kernel.body, fixed), is_top=True)
    return replace(kernel, body=body, scratch=Substitution(fixed)(kernel.scratch))


def _can_unroll(loop: Loop, *, is_top: bool) -> bool:
    if loop.order.is_sequential or not is_innermost(loop) or code_size(loop) * _MOST_UNROLLED > _MOST_UNROLLED_CODE:
        return False
    return len(loop.axes) == 1 and not is_top if loop.order is Order.REDUCE else len(loop.axes) > is_top


def _unrolled(body: Body, *, is_top: bool) -> Body:
    result: Body = ()
    for loop in body:
        length = extent(loop.axes[-1]) if isinstance(loop, Loop) and _can_unroll(loop, is_top=is_top) else None
        if not isinstance(loop, Loop):
            result += (loop,)
        elif isinstance(length, int) and 0 < length <= _MOST_UNROLLED:
            copies = _copies(loop, length)
            result += (Loop(loop.order, loop.axes[:-1], copies),) if len(loop.axes) > 1 else copies
        else:
            result += (_forwarding_stores(replace(loop, body=_unrolled(loop.body, is_top=False))),)
    return result


def _forwarding_stores(loop: Loop) -> Loop:
    """A row whose loops are all unrolled stays in registers: each place is stored once, at the end."""
    if loop.order is not Order.PARALLEL or not is_innermost(loop):
        return loop
    held: dict[Load, Local] = {}
    assignments: list[Statement] = []
    for statement in loop.body:
        statement = substituted(statement, held)
        if isinstance(statement, Store):
            local = Local(f"held{len(assignments)}", statement.buffer.dtype)
            held[Load(statement.buffer, statement.offset)], statement = local, Assign(local, statement.value)
        assignments.append(statement)
    written = {place.buffer for place in held}
    if any(access.buffer in written for access in accesses(tuple(assignments))):
        return loop  # It reads a place that is not spelled like any that it wrote.
    return replace(loop, body=(*assignments, *(Store(at.buffer, at.offset, local) for at, local in held.items())))


def _copies(loop: Loop, length: int) -> Body:
    """Every iteration of the last axis. The stores come last, in order, so that they can share vectors."""
    own = [each.local for each in loop.body if isinstance(each, Assign)]
    statements = [
        statement
        for step in range(length)
        for statement in substituted(
            loop.body,
            {loop.axes[-1]: step} | {local: Local(f"{local.name}.{step}", local.dtype) for local in own},
        )
    ]
    totals: dict[Local, Any] = {}
    for each in statements:
        if isinstance(each, Accumulate):
            totals[each.local] = apply(
                each.combiner,
                totals.get(each.local, identity_of(each.combiner, each.local.dtype)),
                each.value,
            )
    stores = sorted((each for each in statements if isinstance(each, Store)), key=lambda store: store.buffer.name)
    return (
        *(each for each in statements if isinstance(each, Assign)),
        *(Assign(*total) for total in totals.items()),
        *stores,
    )
