"""Finds the composites that programs and exporters spell out, by structure alone.

Requires a simplified graph. Each rule changes rounding only. One that could spoil an exact result is not applied
where the program examines that result. float16 and bfloat16 are left alone, since their spelled-out forms round and
overflow at every step.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from tensorweld.ir.dtypes import float32, float64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Graph, Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.rewrite import Either, Match, Pattern, Rewriter, Rule, Var, by_op, rule
from tensorweld.ir.shapes.symbolic import Sym, product
from tensorweld.ops.arithmetic import add, divide
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.creation import size_value, uniform_value
from tensorweld.ops.elementwise import cast, select
from tensorweld.ops.nn import gelu, layer_norm, rms_norm, softmax
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.ops.transcendental import erf, exp, rsqrt, sqrt
from tensorweld.ops.views import move_axis, reshape, transpose
from tensorweld.passes.exposure import examined
from tensorweld.passes.fold_scales import fold_scales
from tensorweld.passes.patterns import Number, Scalar, Spread
from tensorweld.passes.row_blocks import dwarfs_its_operands

x, y = Var("x"), Var("y")


def _is_wide(x: Value) -> bool:
    return x.dtype in (float32, float64)


def _mean(of: Pattern) -> Pattern:
    """Simplification has turned a division by a power of two into a product."""
    total = Match(reduce_sum, of, axes="axes")
    return total / Scalar(Var("count")) | total * Scalar(Var("share"))


def _counts_elements(x: Value, axes: tuple[int, ...], count: Value | None, share: Value | None) -> bool:
    expected = product(x.shape[axis] for axis in axes)
    if not isinstance(expected, Sym):
        given = uniform_value(share) if share is not None else None if count is None else uniform_value(count)
        return given is not None and (float(given) * expected == 1 if count is None else float(given) == expected)
    found = () if count is None else Match(cast, Match(size_value, size="size")).match(count, {})
    return any(bound["size"] == expected for bound in found)


_variance = _mean(x * x) + Scalar(Var("epsilon"))
_rms_norm = x / Spread(Match(sqrt, _variance)) | x * Spread(
    Match(rsqrt, _variance) | Number(1) / Match(sqrt, _variance)
)

_half = Number(0.5)
_erf_plus_one = Match(erf, x / Number(math.sqrt(2), roughly=True) | x * Number(math.sqrt(0.5), roughly=True)) + Number(
    1
)
_gelu = Either(x * _erf_plus_one * _half, x * _half * _erf_plus_one, x * (_erf_plus_one * _half))

_weights = Var("weights", Match(exp, x - Spread(Match(reduce_max, x, axes="axes"))))
_softmax = _weights / Spread(Match(reduce_sum, _weights, axes="axes"))


def _products_behind(value: Value, *also_through: Op) -> Iterator[Value]:
    """The matmuls from which only elementwise ops, such as scales and masks, lead to this value."""
    pending, seen = [value], {value}
    while pending:
        node = pending.pop().node
        if node and node.op is matmul:
            yield node.result
        elif node and (node.op.kind is Kind.ELEMENTWISE or node.op in (transpose, *also_through)):
            pending += [operand for operand in node.operands if operand not in seen]
            seen.update(node.operands)


def _comes_from_matmul(scores: Value) -> bool:
    return next(_products_behind(scores), None) is not None


def _scaled_by_multiplying(scores: Value) -> Value:
    """Attention's products are often divided by a constant, and then masked. Multiplying is several times quicker."""
    operands = scores.node.operands if scores.node and _comes_from_matmul(scores) else ()
    if operands and scores.op in (add, select):
        masked = (each if each.dtype != scores.dtype else _scaled_by_multiplying(each) for each in operands)
        return (add if scores.op is add else select)(*masked)
    divisor = uniform_value(operands[1]) if operands and scores.op is divide and operands[0].op is matmul else None
    return operands[0] * (1 / float(divisor)) if divisor is not None and 2**-64 < abs(divisor) < 2**64 else scores


def _attention(prepared: Callable[[Value], Value]) -> Rule:
    return rule(
        Match(matmul, Match(softmax, x, axes="axes"), Var("values")),
        lambda x, values: attend(prepared(x), values, zero_if_masked=False),
        when=lambda x, axes: _is_wide(x) and axes == (x.rank - 1,) and _comes_from_matmul(x),
    )


def _deepen_matmul(x: Value, y: Value, axes: tuple[int, ...], result: Value) -> Value | None:
    """A sum of products over a batch is one deeper product, as a shared weight's gradient is. It rounds differently."""
    kept = [axis for axis in range(x.rank - 2) if axis not in axes]
    if not axes or len(kept) + len(axes) != x.rank - 2:
        return None
    products = (each for operand in (x, y) for each in _products_behind(operand, softmax))
    if any(dwarfs_its_operands(each, current_builder().graph.hints) for each in products):
        return None  # Those are taken a block of rows at a time, as for keys that several heads share.

    def stacked(operand: Value) -> Value:
        moved = transpose(operand, order=(*kept, *axes, x.rank - 2, x.rank - 1))
        return reshape(moved, shape=(*moved.shape[: len(kept)], product(moved.shape[len(kept) : -1]), moved.shape[-1]))

    return reshape(matmul(move_axis(stacked(move_axis(x, -1, -2)), -1, -2), stacked(y)), shape=result.shape)


# These give the exact result wherever the spelled-out form does.
_ANYWHERE = (rule(_softmax, lambda x, axes: softmax(x, axes=axes), when=_is_wide), _attention(lambda scores: scores))
# Terms that cancel exactly may leave noise here, which a further sum hides among its own rounding.
_UNLESS_EXAMINED_DIRECTLY = (rule(Var("result", Match(reduce_sum, Match(matmul, x, y), axes="axes")), _deepen_matmul),)
# These multiply where the program divides, or are more accurate where it gives exactly 0.
_UNLESS_EXAMINED = (
    rule(
        _rms_norm,
        lambda x, epsilon, axes: rms_norm(x, epsilon, axes=axes),
        when=lambda x, axes, count, share: _is_wide(x) and _counts_elements(x, axes, count, share),
    ),
    rule(
        Match(rms_norm, x - Spread(_mean(x)), Var("epsilon"), axes="axes"),
        lambda x, epsilon, axes: layer_norm(x, epsilon, axes=axes),
        when=lambda x, axes, count, share: _is_wide(x) and _counts_elements(x, axes, count, share),
    ),
    rule(_gelu, lambda x: gelu(x), when=_is_wide),
    _attention(_scaled_by_multiplying),
)


class _Recogniser(Rewriter):
    def __init__(self, source: Graph) -> None:
        super().__init__(source)
        self._examined, self._examined_directly = examined(source), examined(source, through_sums=False)
        self._tables = [by_op(_UNLESS_EXAMINED + _UNLESS_EXAMINED_DIRECTLY + _ANYWHERE)]
        self._tables += [by_op(_UNLESS_EXAMINED_DIRECTLY + _ANYWHERE), by_op(_ANYWHERE)]

    def copy_node(self, node: Node) -> Sequence[Value]:
        caution = sum(not each.isdisjoint(node.results) for each in (self._examined, self._examined_directly))
        self.rules = self._tables[caution]
        return super().copy_node(node)


def recognise(graph: Graph) -> Graph:
    return fold_scales(_Recogniser(graph).run())
