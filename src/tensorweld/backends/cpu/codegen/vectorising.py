"""Chooses the axis that a loop nest's vectors lie along, and how wide they are. All choices are legal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensorweld.backends.cpu.codegen.scope import MOST_SHUFFLED_STRIDE
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.evaluator import whole_records
from tensorweld.backends.llvm.scalar_functions import memory_type
from tensorweld.fusion.axes import is_innermost
from tensorweld.ir.kernel.loops import Accumulate, If, Loop, Order, While, accesses, expressions, extent, leaves
from tensorweld.ir.kernel.scalar import Branch, Load
from tensorweld.ir.shapes.symbolic import Symbol, free, stride
from tensorweld.plan.counting import own_work

# Unrolling hides latency in a short body, and only costs compile time in a long one.
_MOST_WORK_FOR_32_VECTORS = 4
_MOST_WORK_FOR_4_VECTORS = 32
_MOST_WORK_FOR_2_VECTORS = 200
_MOST_EXACT_WIDTHS = 3


@dataclass(frozen=True)
class Vectors:
    """The main loop takes `wide` lanes a step. What is left goes `narrow` at a time: masked, or else singly."""

    axis: Symbol
    wide: int
    narrow: int
    masks_tail: bool
    records: Mapping[Load, Load]
    exact: tuple[int, ...] = ()  # The widths that cover a known length, which then has no other tail.


def _jumps(item: Any, axis: Symbol) -> int:
    """How many accesses would have to gather or scatter, for vectors along this axis."""
    return sum(stride(access.offset, axis) not in (0, 1, -1, 2) for access in accesses(item))


def _axis_of(loop: Loop) -> Symbol | None:
    if loop.order.is_sequential or not loop.axes or any(isinstance(leaf, If | While) for leaf in leaves(loop)):
        return None
    if is_innermost(loop):
        return loop.axes[-1]
    # Vectors of rows suit inner loops that cut across memory, as a sum over columns does.
    inner = [leaf for leaf in leaves(loop.body) if isinstance(leaf, Loop) and leaf.axes and is_innermost(leaf)]
    best = min(reversed(loop.axes), key=lambda axis: _jumps(tuple(inner), axis))
    return best if _jumps(tuple(inner), best) < sum(_jumps(each, each.axes[-1]) for each in inner) else None


def _keeps_a_total(leaf: Any) -> bool:
    return isinstance(leaf, Accumulate) or (isinstance(leaf, Loop) and leaf.order is Order.SCAN)


def _fitted(vectors: Vectors, loop: Loop, target: Target, part: int | None) -> Vectors:
    """Covers a known length with a few widths and no masks, which saves both code and time."""
    length, wide = extent(vectors.axis), vectors.wide
    if not isinstance(length, int) or length == 0 or part == 1:
        return vectors
    if any(isinstance(expr, Branch) for expr in expressions(loop)):
        wide = min(wide, vectors.narrow * target.vector_registers // 2)  # Each total has a loaded vector beside it.
    wide = math.gcd(min(wide, 1 << length.bit_length() - 1), part or 0)
    # A narrower width is worth it if it leaves nothing over. Iterations that keep no totals overlap anyway.
    least = vectors.narrow if is_innermost(loop) and loop.order is Order.PARALLEL else 4 * vectors.narrow
    if math.gcd(wide, length) >= max(least, wide // 4):
        wide = math.gcd(wide, length)
    widths = (wide, *(wide >> shift for shift in range(1, wide.bit_length()) if length & wide >> shift))
    return replace(vectors, wide=wide, exact=widths) if len(widths) <= _MOST_EXACT_WIDTHS and wide > 1 else vectors


def choose_vectors(loop: Loop, target: Target, parts: Mapping[Symbol, int] | None = None) -> Vectors | None:
    """Only a stretch of each axis in `parts` is run, which is cut at multiples of that number."""
    axis = _axis_of(loop)
    if axis is None:
        return None
    moving = [access for access in accesses(loop) if stride(access.offset, axis) != 0]
    varying = [expr for expr in expressions(loop) if axis in expr.free]
    is_contiguous = all(stride(access.offset, axis) in (1, -1) for access in moving)
    is_dense = all(stride(access.offset, axis) in (1, -1, 2) for access in moving)
    has_floats = any(expr.dtype.kind == "f" and expr.dtype.itemsize <= 4 for expr in varying)
    is_64_bit = not has_floats and any(access.buffer.dtype.itemsize == 8 for access in moving)
    narrow = target.vector_bits // (64 if is_64_bit else 32)
    size = 1 + sum(map(own_work, varying))
    unroll = 4 if size <= _MOST_WORK_FOR_4_VECTORS else 2 if size <= _MOST_WORK_FOR_2_VECTORS else 1
    if not is_dense or any(isinstance(expr, Branch) and axis in free(expr.boundary) for expr in varying):
        unroll = 1
    elif not is_contiguous:
        unroll = min(unroll, 2)
    elif unroll == 4 and not is_innermost(loop) and sum(map(_keeps_a_total, leaves(loop))) == 1:
        # Each step jumps to another row, so it should take many cache lines there, even if its sums spill.
        unroll = 32 if size <= _MOST_WORK_FOR_32_VECTORS else 8
    masks_tail = is_contiguous and all(target.masks(memory_type(access.buffer.dtype)) for access in moving)
    vectors = Vectors(axis, narrow * unroll, narrow, masks_tail, whole_records(loop, axis, MOST_SHUFFLED_STRIDE))
    return _fitted(vectors, loop, target, (parts or {}).get(axis))
