"""Brings a graph to a canonical form, and folds constants.

No rule changes a value, except that small powers round differently where they are not exact.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from tensorweld.ir.dtypes import Array, Category, DType, bool_, int32, is_a, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.checks import check
from tensorweld.ir.graph.evaluation import evaluate_node
from tensorweld.ir.graph.nodes import REGISTRY, Graph, Node, Value, sizes_in
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.graph.rewrite import Either, Match, Rule, Var, rewrite, rule
from tensorweld.ir.graph.signature import Interface
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Sym
from tensorweld.ops.arithmetic import divide, make_complex, maximum, minimum, negative
from tensorweld.ops.creation import from_array, full_like, uniform_value
from tensorweld.ops.custom_derivatives import ANNOTATIONS
from tensorweld.ops.effects import unwind
from tensorweld.ops.elementwise import astype, cast, select
from tensorweld.ops.markers import stop_gradient, watch
from tensorweld.ops.transcendental import power, sqrt
from tensorweld.ops.views import assume, broadcast, concat, reshape, strided_slice, transpose
from tensorweld.passes.branches import BRANCH_RULES
from tensorweld.passes.masks import MASK_RULES
from tensorweld.passes.patterns import Number

# Larger constants are weights, and folding those would hold them twice.
_MOST_FOLDED_ELEMENTS = 1 << 16
_FEWEST_NARROW_WEIGHTS = 1 << 10

x, y = Var("x"), Var("y")


def _is_view(node: Node) -> bool:
    return node.op.kind in (Kind.BROADCAST, Kind.INJECTIVE) and len(node.operands) == 1


def _is_small_and_fixed(node: Node) -> bool:
    count = node.result.type.element_count
    is_small = not isinstance(count, Sym) and count <= _MOST_FOLDED_ELEMENTS
    return is_small and not sizes_in((node.result.shape, *node.attributes.values()))


def known_array(value: Value) -> Array | None:
    """The contents of a small constant, or of a view of one."""
    node = value.node
    if node is None or node.regions or node.op.effect is not Effect.NONE:
        return None
    if not (_is_view(node) or not node.operands) or not _is_small_and_fixed(node):
        return None
    if node.op is reshape and node.operands[0].type.element_count != node.result.type.element_count:
        return None  # A check fails before the run gets here.
    operands = [array for operand in node.operands if (array := known_array(operand)) is not None]
    return evaluate_node(node, operands, node.attributes)[0] if len(operands) == len(node.operands) else None


def _widens_weights(node: Node) -> bool:
    """Whether the node is a cast of what could be weights, which a product reads as they are stored."""
    if node.op is not cast or sum(size != 1 for size in node.result.shape) < 2:
        return False
    source, count = node.operands[0].dtype, node.result.type.element_count
    is_large = isinstance(count, int) and count >= _FEWEST_NARROW_WEIGHTS
    return (source.itemsize == 1 and source != bool_ and node.result.dtype == int32) or (is_narrow(source) and is_large)


def _fold(node: Node) -> Value | None:
    if len(node.results) != 1 or not node.operands or _is_view(node):
        return None
    if node.op is make_complex:  # Splitting would undo it.
        return None
    if node.op.kind is Kind.ELEMENTWISE and not sizes_in(tuple(node.attributes.values())):
        uniform = [uniform_value(operand) for operand in node.operands]
        if all(each is not None for each in uniform) and node.operands[0].shape == node.result.shape:
            return full_like(node.result, evaluate_node(node, list(map(np.asarray, uniform)), node.attributes)[0])
    if _widens_weights(node):
        return None
    operands = []
    for operand in node.operands:
        if (array := known_array(operand)) is None:
            return None
        operands.append(array)
    if not _is_small_and_fixed(node):
        return None
    return from_array(np.array(evaluate_node(node, operands, node.attributes)[0], order="C"))


def _holds_exactly(narrow: DType, wide: DType) -> bool:
    is_inexact = is_a(narrow, Category.INEXACT)
    return bool(np.can_cast(narrow, wide, "safe")) and is_inexact == is_a(wide, Category.INEXACT)


def _power_by_multiplying(x: Value, y: Value) -> Value | None:
    """Rounds differently from `pow` in the last place. As in NumPy, an exponent of 0.5 is a square root."""
    exponent = uniform_value(y)
    if exponent is None or is_narrow(x.dtype):
        return None
    if exponent in (1, 2, 3, 4):
        return x if exponent == 1 else x * x if exponent == 2 else (x * x) * (x if exponent == 3 else x * x)
    if is_a(x.dtype, Category.INEXACT) and exponent in (-1, 0.5):
        return 1 / x if exponent == -1 else sqrt(x)
    return None


def _multiply_by_exact_reciprocal(x: Value, y: Value) -> Value | None:
    divisor = uniform_value(y)
    if divisor is None or not is_a(x.dtype, Category.FLOAT) or not 2.0**-14 <= abs(float(divisor)) <= 2.0**14:
        return None
    return x * (1 / float(divisor)) if abs(np.frexp(float(divisor))[0]) == 0.5 else None


def _drop_whole_slice(node: Node) -> Value | None:
    (x,) = node.operands
    is_whole = set(node.attributes["starts"]) <= {0} and set(node.attributes["steps"]) <= {1}
    return x if is_whole and x.shape == node.result.shape else None


def _known_side(condition: Value, x: Value, y: Value) -> Value | None:
    known = uniform_value(condition)
    return None if known is None else x if known else y


SIMPLIFICATIONS = (
    # Views
    rule(
        Var("result", Either(*(Match(view, x) for view in (reshape, broadcast, assume, concat, cast)))),
        lambda x: x,
        when=lambda x, result: x.type == result.type,
    ),
    rule(Match(transpose, x, order="order"), lambda x: x, when=lambda order: list(order) == sorted(order)),
    Rule((strided_slice,), _drop_whole_slice),
    rule(Match(reshape, Match(reshape, x), shape="shape"), lambda x, shape: reshape(x, shape=shape)),
    rule(Match(broadcast, Match(broadcast, x), shape="shape"), lambda x, shape: broadcast(x, shape=shape)),
    rule(
        Match(transpose, Match(transpose, x, order="first"), order="second"),
        lambda x, first, second: transpose(x, order=tuple(first[axis] for axis in second)),
    ),
    rule(Match(watch, x) | Match(stop_gradient, x), lambda x: x),
    Rule(ANNOTATIONS, lambda node: node.operands[: len(node.results)]),
    # Branches
    *BRANCH_RULES,
    *MASK_RULES,
    # Algebra
    rule(Match(select, Var("condition"), x, y), _known_side),
    Rule(tuple(op for op in REGISTRY.values() if op.reference and op.lower and not op.failure), _fold),
    rule(x * Number(1) | x / Number(1), lambda x: x),
    rule(x + Number(0) | x - Number(0), lambda x: x, when=lambda x: is_a(x.dtype, Category.INTEGER)),  # -0 + 0 is 0
    rule(Match(maximum, x, x) | Match(minimum, x, x) | Match(negative, Match(negative, x)), lambda x: x),
    rule(Match(select, y, x, x), lambda x: x),
    rule(Match(divide, x, y), _multiply_by_exact_reciprocal),
    rule(Match(power, x, y), _power_by_multiplying),
    rule(
        Match(cast, Var("y", Match(cast, x)), dtype="dtype"),
        lambda x, dtype: astype(x, dtype),
        when=lambda x, y, dtype: _holds_exactly(x.dtype, y.dtype) and (dtype == x.dtype or not is_narrow(x.dtype)),
    ),
)


def _drop_idle_unwind(guards: Collection[Condition], node: Node) -> tuple[()] | None:
    """Its condition cannot fail here if it is a guard, or has been checked on the way."""
    condition = node.attributes["condition"]
    checked = (each.attributes["condition"] for each in current_builder().nodes if each.op is check)
    return () if condition.truth() or condition in guards or condition in checked else None


def simplify(graph: Graph) -> Graph:
    unwinding = Rule((unwind,), partial(_drop_idle_unwind, Interface.of(graph).guards))
    return rewrite(graph, (*SIMPLIFICATIONS, unwinding))
