"""Picks how to run an op that has a generated kernel, by the class of sizes that the variant is built for.

The thresholds come from the batched rows of the benchmark's `linalg` suite.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Op, Value, map_sizes
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops import views
from tensorweld.ops.linalg import kernels
from tensorweld.ops.linalg.matrices import matrix_count, results_of
from tensorweld.ops.linalg.scalars import MOST_UNROLLED, is_tiny

_LARGEST_GENERATED = 12
_LARGEST_FOR_ONE_THREAD = 64  # Where there is no LAPACK. A GPU's thread would take seconds for a large matrix.
_FEWEST_WORTH_UNROLLING = 256  # Fewer matrices are done too soon to pay for a variant of their own.


def can_do_without_lapack(node: Node) -> bool:
    """Whether the node is one of those that `by_size` would hand to LAPACK only because that is faster."""
    if node.op.lower not in kernels.STANDING_IN_FOR_LAPACK:
        return False
    longest = symbolic.maximum(*node.operands[0].shape[-2:])
    is_between = symbolic.minimum(longest - MOST_UNROLLED - 1, _LARGEST_FOR_ONE_THREAD - longest)
    return current_builder().graph.hints.choose(at_least(is_between, 0))


def by_size(
    op: Op,
    operands: Sequence[Value],
    attributes: dict[str, Any],
    by_lapack: Callable[[], Sequence[Value]],
    repeats: Size = 1,
) -> Sequence[Value] | None:
    """The op's decomposition, which is None where its own kernel serves. That runs `repeats` times for each matrix."""
    a, hints = operands[0], current_builder().graph.hints
    sides = a.shape[-2:]
    if is_tiny(sides):
        return None
    longest = symbolic.maximum(*sides)
    is_short, is_worthwhile = MOST_UNROLLED - longest, matrix_count(a) * repeats - _FEWEST_WORTH_UNROLLING
    if hints.choose(at_least(symbolic.minimum(is_short, is_worthwhile), 0)):
        known = {side: value for side in sides if (value := hints.value(side)) is not None}
        if all(side in known and hints.assume(equal(side, known[side])) for side in sides):
            return _at_known_sizes(op, operands, attributes, known)
    is_small = hints.choose(
        at_least(symbolic.minimum(_LARGEST_GENERATED - longest, _FEWEST_WORTH_UNROLLING - repeats), 0)
    )
    return None if is_small else by_lapack()


def _at_known_sizes(
    op: Op, operands: Sequence[Value], attributes: dict[str, Any], known: dict[Size, int]
) -> list[Value]:
    a = operands[0]
    known = known | {symbolic.minimum(*a.shape[-2:]): min(known.values())}

    def fixed(item: Any) -> Any:
        return map_sizes(item, lambda size: known.get(size, size))

    types = op.infer(*(each.type for each in operands), **attributes)
    respelled = [views.assume(each, shape=fixed(each.shape)) for each in operands]
    results = results_of(op, *respelled, **{name: fixed(each) for name, each in attributes.items()})
    return [
        views.assume(result, shape=type.shape)
        for result, type in zip(results, types if isinstance(types, tuple) else (types,))
    ]
