"""Reductions, norms, the positions of extremes, and running totals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorweld.frontends.common.axes import at_least_vector, finished, lenient_axis
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import Category, DType, bool_, int32, int64, is_a, part_dtype
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.kernel.loops import Combiner
from tensorweld.library import statistics
from tensorweld.library.elementwise.complex_parts import squared_magnitude
from tensorweld.ops import reductions, views
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_prod, reduce_sum
from tensorweld.ops.transcendental import sqrt
from tensorweld.support.errors import UnsupportedError


def _axes(x: Value, axis: Axes | None) -> Axes:
    """No axes mean all of them. A 0-D tensor answers to the axes of a vector."""
    listed = views.normalize_axes(axis or range(x.rank), max(x.rank, 1))
    return listed if x.rank else ()


def reduced(combine: Callable[..., Value], x: Value, axis: Axes | None = None, keepdim: bool = False) -> Value:
    """`combine(x, axes=...)` works in float32 or wider. Its result has the dtype of `x`, or of its parts."""
    axes = _axes(x, axis)
    result = combine(widened(x), axes=axes)
    result = astype(result, x.dtype if is_a(result.dtype, Category.COMPLEX) else part_dtype(x.dtype))
    return finished(result, axes, keepdim)


def _same(x: Value) -> Value:
    return x


def _summable(x: Value) -> Value:
    """Narrower integers keep their dtype, and wrap around."""
    return astype(x, int64) if x.dtype in (bool_, int32) else x


def _define(name: str, combine: Callable[..., Value], prepare: Callable[[Value], Value] = _same) -> None:
    @operator(name)
    def translate(
        x: Value, axis: Axes | None, *, dtype: DType | None, keepdim: bool = False, reduce_all: bool = False
    ) -> Value:
        x = prepare(x) if dtype is None else astype(x, dtype)
        return reduced(combine, x, None if reduce_all else axis, keepdim)


def _extreme(op: Op) -> Callable[..., Value]:
    def combine(x: Value, axes: Axes) -> Value:
        reductions.require_elements(x, axes, op.name)
        return op(x, axes=axes)

    return combine


_define("sum", reduce_sum, _summable)
_define("mean", statistics.truncated_mean)
_define("prod", reduce_prod)
_define("logsumexp", statistics.log_sum_exp)
_define("all", reduce_min, partial(astype, dtype=bool_))
_define("any", reduce_max, partial(astype, dtype=bool_))
for _name, _op in {"max": reduce_max, "amax": reduce_max, "min": reduce_min, "amin": reduce_min}.items():
    _define(_name, _extreme(_op))


@operator("mean_all")
def mean_of_all(x: Value) -> Value:
    return reduced(statistics.truncated_mean, x)


# Norms


def _norm(x: Value, order: float, axis: Axes | None = None, keepdim: bool = False) -> Value:
    return reduced(partial(statistics.norm_along, order=order), x, axis, keepdim)


@operator("p_norm", ignores="epsilon")
def p_norm(x: Value, *, porder: float = 2, axis: int = -1, keepdim: bool = False, asvector: bool = False) -> Value:
    return _norm(x, porder, None if asvector else (axis,), keepdim)


@operator("frobenius_norm")
def frobenius_norm(x: Value, axis: Axes | None, *, keep_dim: bool = False, reduce_all: bool = False) -> Value:
    return _norm(x, 2, None if reduce_all else axis, keep_dim)


@operator("dist")
def distance(x: Value, y: Value, *, p: float = 2) -> Value:
    return _norm(x - y, p)


@operator("norm", ignores="is_test")
def normalized(x: Value, *, axis: int, epsilon: float = 1e-10) -> Value:
    length = sqrt(reduce_sum(squared_magnitude(widened(x)), axes=[axis]) + epsilon)
    return astype(widened(x) / length, x.dtype)


@operator("renorm")
def within_norm(x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    """Each slice along the axis is scaled down until its norm is at most `max_norm`."""
    others = [each for each in range(x.rank) if each != views.normalize_axis(axis, x.rank)]
    length = statistics.norm_along(widened(x), others, p)
    return astype(widened(x) * select(length > max_norm, max_norm / length, 1), x.dtype)


# Along one axis


def _along(x: Value, axis: int, flatten: bool = False) -> tuple[Value, int]:
    """A tensor that has axes, and the one to walk along."""
    if flatten:
        return views.flatten(x), 0
    return at_least_vector(x), lenient_axis(x, axis)


def _shaped_like(result: Value, x: Value, flatten: bool = False) -> Value:
    return result if flatten or x.rank else views.reshape(result, shape=())


def _define_position(op: Op) -> None:
    @operator(op.name)
    def translate(x: Value, axis: int, *, keepdims: bool = False, flatten: bool = False, dtype: DType | None) -> Value:
        rows, axis = _along(x, axis, flatten)
        position = astype(op(rows, axis=axis), int64 if dtype is None else dtype)
        if flatten or x.rank == 0:
            return views.reshape(position, shape=(1,) * x.rank if keepdims else ())
        return finished(position, [axis], keepdims)


_define_position(reductions.argmax)
_define_position(reductions.argmin)


@operator("cumsum")
def running_sum(
    x: Value, axis: int = -1, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    totals = statistics.running_total(*_along(x, axis, flatten), "add", exclusive=exclusive, reverse=reverse)
    return _shaped_like(totals, x, flatten)


@operator("cumprod")
def running_product(x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    return _shaped_like(statistics.running_total(*_along(x, dim), "multiply", exclusive=exclusive, reverse=reverse), x)


@operator("logcumsumexp")
def running_log_sum_exp(
    x: Value, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    if exclusive or reverse:
        raise UnsupportedError("an exclusive or reversed logcumsumexp is not supported")
    totals = statistics.running_log_sum_exp(*_along(widened(x), axis, flatten))
    return _shaped_like(astype(totals, x.dtype), x, flatten)


def _define_running_extreme(name: str, combiner: Combiner) -> None:
    @operator(name)
    def translate(x: Value, *, axis: int = -1, dtype: DType) -> tuple[Value, Value]:
        extremes, sources = statistics.running_extreme(*_along(x, axis), combiner)
        return _shaped_like(extremes, x), _shaped_like(astype(sources, dtype), x)

    old(name, results="out indices")


_define_running_extreme("cummax", "maximum")
_define_running_extreme("cummin", "minimum")

_OLD_AXES = "AxisTensor AxisTensorList dim"
for _name in ("sum", "mean", "prod", "max", "min", "amax", "amin", "all", "any"):
    old(f"reduce_{_name}", _name, axis=_OLD_AXES, keepdim="keep_dim", dtype="out_dtype", ignores="in_dtype")
old("frobenius_norm", axis=_OLD_AXES, ignores="in_dtype out_dtype")
old("mean", "mean_all")
old("arg_max", "argmax")
old("arg_min", "argmin")
