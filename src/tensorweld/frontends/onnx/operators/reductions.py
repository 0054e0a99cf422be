"""Reductions, the positions of extremes, and running totals."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.frontends.common.axes import finished
from tensorweld.frontends.common.operands import Integers, as_float, known_integers
from tensorweld.frontends.onnx.table import OPERATORS, Translation, operator
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.rewrite import Match, Pattern, Var
from tensorweld.ir.kernel.loops import Combiner
from tensorweld.ir.shapes import symbolic
from tensorweld.library import statistics
from tensorweld.library.networks.encodings import is_first_peak
from tensorweld.ops import nn, reductions, views
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype, cast, widened
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_prod, reduce_sum
from tensorweld.ops.transcendental import exp, log
from tensorweld.support.errors import ShapeError


def _reduction(combine: Callable[..., Value]) -> Translation:
    def translate(x: Value, axes: Integers | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Value:
        listed = [] if axes is None else known_integers(axes, "axes")
        reduced = views.normalize_axes(listed if listed or noop_with_empty_axes else range(x.rank), x.rank)
        return finished(astype(combine(widened(x), axes=reduced), x.dtype), reduced, keepdims)

    return translate


def _reduced(op: Op, operand: Pattern) -> Pattern:
    """As `_reduction` builds it, with or without widening."""
    return Match(op, operand, axes="axes") | Match(cast, Match(op, Match(cast, operand), axes="axes"))


_SHIFTED = Var("shifted", Var("x") - Match(views.broadcast, _reduced(reduce_max, Var("x"))))
_NORMALISER = _reduced(reduce_sum, Match(exp, _SHIFTED))


@operator("Log")
def logarithm(x: Value) -> Value:
    """The normaliser of a log-softmax that is spelled out keeps its small terms, as in the operator itself."""
    for found in _NORMALISER.match(x, {}):
        axes, shifted = found["axes"], found["shifted"]
        if shifted.dtype == x.dtype:
            return astype(nn.log_of_weights(widened(shifted), axes), x.dtype)
    return log(x)


def _position_of(extreme: Op) -> Translation:
    def translate(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
        axis = views.normalize_axis(axis, x.rank)
        if select_last_index:
            position = from_size(x.shape[axis] - 1) - extreme(views.flip(x, axis), axis=axis)
        else:
            position = extreme(x, axis=axis)
        return finished(position, [axis], keepdims)

    return translate


@operator("Hardmax")
def hardmax(x: Value, *, axis: int, opset: int) -> Value:
    axis = views.normalize_axis(axis, x.rank)
    # Before opset 13, the input is flattened to a matrix whose rows start at the axis.
    rows = x if opset >= 13 else views.reshape(x, shape=(*x.shape[:axis], symbolic.product(x.shape[axis:])))
    return views.reshape(astype(is_first_peak(rows, axis), x.dtype), shape=x.shape)


def _running(combiner: Combiner) -> Translation:
    def translate(x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
        axes = views.normalize_axes(known_integers(axis, "axes"), x.rank)
        if len(axes) != 1:
            raise ShapeError(f"expected one axis, got {axes}")
        return statistics.running_total(x, axes[0], combiner, exclusive=bool(exclusive), reverse=bool(reverse))

    return translate


OPERATORS.update(
    ArgMax=_position_of(reductions.argmax),
    ArgMin=_position_of(reductions.argmin),
    CumProd=_running("multiply"),
    CumSum=_running("add"),
    ReduceL1=_reduction(lambda x, axes: reduce_sum(abs(x), axes=axes)),
    ReduceL2=_reduction(lambda x, axes: statistics.norm_along(as_float(x), axes, 2)),
    ReduceLogSum=_reduction(lambda x, axes: log(reduce_sum(as_float(x), axes=axes))),
    ReduceLogSumExp=_reduction(lambda x, axes: statistics.log_sum_exp(as_float(x), axes)),
    ReduceMax=_reduction(reduce_max),
    ReduceMean=_reduction(statistics.truncated_mean),
    ReduceMin=_reduction(reduce_min),
    ReduceProd=_reduction(reduce_prod),
    ReduceSum=_reduction(reduce_sum),
    ReduceSumSquare=_reduction(lambda x, axes: reduce_sum(x * x, axes=axes)),
)
