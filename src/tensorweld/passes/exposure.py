"""Finds the values in which a small error would show. Rewrites that round differently stay away from them.

y = x / sqrt(mean(x * x))      # For x = [41, 41] this is exactly 1, and x * (1 / 41) is 0.99999994.
return floor(y)                # `floor` examines y, so the division has to stay.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tensorweld.ir.dtypes import Array, Category, is_a
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ops import arithmetic, logic, nn, reductions, transcendental
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.images import pooling
from tensorweld.ops.images.convolution import conv, conv_transpose

_SUMS = (reductions.reduce_sum, einsum, conv, conv_transpose)
# A subnormal error in an operand of one of these stays far below the rounding of any ordinary number.
_GENTLE = (
    *(arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.maximum, arithmetic.minimum),
    *(nn.gelu, nn.sigmoid, nn.silu, transcendental.tanh, pooling.max_pool, pooling.sum_pool, *_SUMS),
)
_SAMPLED_TERMS = 16
_NEGLIGIBLE_WEIGHT = 2.0**-60


def _upstream(graph: Graph, seeds: Iterable[Value], passes_on: Callable[[Node], bool]) -> set[Value]:
    """The seeds, and what they are computed from. Anything that enters a branch or loop may reach any part of it."""
    owners = {param: node for node in graph.walk() for region in node.regions for param in region.params}
    found: set[Value] = set()
    pending = list(seeds)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if (node := value.node or owners.get(value)) and passes_on(node):
                pending += [*node.operands, *(result for region in node.regions for result in region.results)]
    return found


def _is_inexact(value: Value) -> bool:
    return is_a(value.dtype, Category.INEXACT)


def _examines(node: Node) -> bool:
    """Whether it rounds to whole numbers, compares, sorts, or otherwise turns a last bit into another answer."""
    return node.op.jumps or (not node.regions and not all(map(_is_inexact, node.results)))


def _tests_a_sign(node: Node) -> bool:
    return node.op in (logic.less, logic.less_equal) and any(uniform_value(each) == 0 for each in node.operands)


def _is_sum(node: Node) -> bool:
    return node.op.kind is Kind.CONTRACTION or node.op in _SUMS


def examined(graph: Graph, *, through_sums: bool = True, by_signs: bool = True) -> set[Value]:
    """The floats that reach a comparison, a `floor`, a cast to an integer, or the like.

    Without `through_sums`, only those that do so before they are summed. Without `by_signs`, `x < 0` does not count.
    """
    examiners = (node for node in graph.walk() if _examines(node) and (by_signs or not _tests_a_sign(node)))
    seeds = (operand for node in examiners for operand in node.operands if _is_inexact(operand))
    return _upstream(graph, seeds, lambda node: through_sums or not _is_sum(node))


def visible(graph: Graph) -> set[Value]:
    """The values whose subnormal elements could matter.

    The others are hidden layers: nothing magnifies them before a convolution sums them over all their channels.
    """

    def magnified(node: Node) -> tuple[Value, ...]:
        if node.op is arithmetic.divide:
            return node.operands[1:]
        return () if node.op in _GENTLE or node.op.kind in (Kind.BROADCAST, Kind.INJECTIVE) else node.operands

    def mixes_channels(node: Node) -> bool:
        return node.op in (conv, conv_transpose) and node.attributes["groups"] == 1

    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    seeds = [each for region in regions for each in region.results]
    seeds += [each for node in graph.walk() for each in magnified(node)]
    return _upstream(graph, seeds, lambda node: not mixes_channels(node))


def has_exact_filter(filters: Array) -> bool:
    """Whether one of these rows of weights sums any zeros and ones without rounding.

    Hand-made filters do, and their users count on whole results. Trained ones have too many digits.
    """
    candidates = filters[_sum_exactly(filters[:, :_SAMPLED_TERMS])]
    is_alive = abs(candidates).max(axis=1, initial=0) > _NEGLIGIBLE_WEIGHT
    return bool(_sum_exactly(candidates[is_alive]).any())


def _sum_exactly(rows: Array) -> Array:
    digits = np.finfo(rows.dtype).nmant + 1
    with np.errstate(all="ignore"):
        _, exponents = np.frexp(abs(rows).sum(axis=1, keepdims=True, dtype=np.float64))
        in_last_places = np.ldexp(rows.astype(np.float64), digits - exponents)
    are_whole: Array = np.all(in_last_places == np.rint(in_last_places), axis=1)
    return are_whole


def are_subnormal(array: Array) -> Array:
    bits = array.view(f"u{array.itemsize}") << 1  # Without the sign.
    bits -= 1  # Zero wraps around.
    found: Array = bits < (2 << np.finfo(array.dtype).nmant) - 1
    return found
