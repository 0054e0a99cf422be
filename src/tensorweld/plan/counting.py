"""How much arithmetic and memory traffic a kernel stands for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorweld.ir.graph.nodes import REGISTRY
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Attention,
    Contraction,
    Convolution,
    Loop,
    Store,
    While,
    accesses,
    expressions,
    extent,
    leaves,
)
from tensorweld.ir.kernel.scalar import Apply, Expr, Load, RandomWord
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, product, substitute
from tensorweld.plan.steps import Launch

TASK_WORK = 48_000  # Less work than this is done before another thread could start on it.
_SOFTMAX_OPERATIONS = 4  # Per score: the maximum, the shift, the exponential and the sum.
_RANDOM_WORK = 8


def own_work(expr: Expr) -> int:
    if isinstance(expr, Apply):
        op = REGISTRY.get("power" if expr.function == "pow" else expr.function)
        return op.cost if op else 1
    return _RANDOM_WORK if isinstance(expr, RandomWord) else int(isinstance(expr, Load))


def code_size(item: Any) -> int:
    """About how many instructions these statements take."""
    return 1 + sum(map(own_work, expressions(item)))


def work(loop: Loop) -> Size:
    """About how many additions the whole loop is worth."""
    inner = [each for each in loop.body if isinstance(each, Loop)]
    own = tuple(each for each in loop.body if not isinstance(each, Loop))
    # A loop that the data ends is taken to be as long as its neighbours, and to mispredict a lot.
    unknown = 64 if any(isinstance(each, While) for each in leaves(own)) else 1
    return product(map(extent, loop.axes)) * (code_size(own) + sum(map(work, inner)) * unknown)


def _iterations(depends_on: Iterable[Any]) -> Size:
    return product(extent(each) for each in set(depends_on) if isinstance(each, Symbol) and each.extent is not None)


def _in_plan_terms(size: Size, launch: Launch) -> Size:
    return substitute(size, dict(zip(launch.kernel.sizes, launch.sizes)))


def operation_count(launch: Launch) -> Size:
    """Scalar operations. A multiply-add is two, and a function such as `exp` is one."""
    body = launch.kernel.body
    count: Size = sum(_iterations(expr.free) for expr in expressions(body) if isinstance(expr, Apply))
    for leaf in leaves(body):
        if isinstance(leaf, Accumulate):
            count += _iterations(leaf.value.free)
        elif isinstance(leaf, Contraction):
            count += 2 * _iterations((*leaf.batch, leaf.row, leaf.column, leaf.product.depth))
        elif isinstance(leaf, Convolution):
            count += 2 * _iterations((*leaf.batch, leaf.row, *leaf.axes, leaf.depth))
        elif isinstance(leaf, Attention):
            widths = extent(leaf.column) + (extent(leaf.product.depth) if leaf.product else 0)
            count += _iterations((*leaf.batch, leaf.row, leaf.key)) * (2 * widths + _SOFTMAX_OPERATIONS)
    return _in_plan_terms(count, launch)


def traffic_bytes(launch: Launch) -> Size:
    """Each element that the kernel touches, once. A table that it only picks from counts by the picks."""
    touched = accesses(launch.kernel.body)
    total: Size = 0
    for buffer, storage in zip(launch.kernel.buffers, launch.storages):
        own = [each for each in touched if each.buffer is buffer]
        visits = sum(
            _iterations(free(each.offset))
            for each in own
            if isinstance(each, Store) or buffer not in launch.kernel.written
        )
        total += symbolic.minimum(_in_plan_terms(visits * buffer.dtype.itemsize, launch), storage.type.byte_count)
    return total
