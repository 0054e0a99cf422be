"""Finds the composites that programs and exporters spell out, by structure alone.

Requires a simplified graph. Each rule changes rounding only, and leaves float16 and bfloat16 alone, where
the spelled-out form rounds and overflows at every step.
"""

from __future__ import annotations

import math

from tensorweld.ir.dtypes import float32, float64
from tensorweld.ir.graph import Graph, Value
from tensorweld.ir.op import Kind
from tensorweld.ir.rewrite import Either, Match, Pattern, Var, rewrite, rule
from tensorweld.ir.symbolic import Sym, product
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.creation import size_value, uniform_value
from tensorweld.ops.elementwise import cast
from tensorweld.ops.nn import gelu, layer_norm, rms_norm, softmax
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.ops.transcendental import erf, exp, rsqrt, sqrt
from tensorweld.ops.views import transpose
from tensorweld.passes.fold_scales import fold_scales
from tensorweld.passes.patterns import Number, Scalar, Spread

x = Var("x")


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


def _comes_from_matmul(scores: Value) -> bool:
    """Whether only elementwise ops, such as scales and masks, lie between a matmul and these scores."""
    pending, seen = [scores], {scores}
    while pending:
        node = pending.pop().node
        if node and node.op is matmul:
            return True
        if node and (node.op.kind is Kind.ELEMENTWISE or node.op is transpose):
            pending += [operand for operand in node.operands if operand not in seen]
            seen.update(node.operands)
    return False


_RULES = (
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
    rule(_softmax, lambda x, axes: softmax(x, axes=axes), when=_is_wide),
    rule(
        Match(matmul, Match(softmax, x, axes="axes"), Var("values")),
        lambda x, values: attend(x, values, zero_if_masked=False),
        when=lambda x, axes: _is_wide(x) and axes == (x.rank - 1,) and _comes_from_matmul(x),
    ),
)


def recognise(graph: Graph) -> Graph:
    return fold_scales(rewrite(graph, _RULES))
