"""Reductions, running totals and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tensorweld.frontends.common.axes import at_least_vector, finished
from tensorweld.frontends.torch.operators.elementwise import common_dtype
from tensorweld.frontends.torch.table import Context, Number, as_value, axes_of, axis_of, operator
from tensorweld.ir.dtypes import DType, bool_, complex64, float32, float64
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.kernel.loops import Combiner
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import order_statistics, ordering, statistics
from tensorweld.library.elementwise.complex_parts import squared_magnitude
from tensorweld.ops import arithmetic, logic, reductions, sorting, views
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.indexing import check_index, element_position, take_along_axis
from tensorweld.ops.reductions import mean, reduce_max, reduce_min, reduce_prod, reduce_sum
from tensorweld.ops.sequences import cumulative
from tensorweld.support.errors import UnsupportedError

_Dims: TypeAlias = int | Sequence[int] | None


def _define_reduction(name: str, combine: Callable[..., Value], *, as_bool: bool = False) -> None:
    @operator(name)
    def translate(x: Value, dtype: DType, dim: _Dims = None, keepdim: bool = False) -> Value:
        axes = [] if as_bool and dim == [] else axes_of(x, dim)
        x = widened(astype(x, bool_ if as_bool else dtype))
        return finished(combine(x, axes=axes), axes, keepdim) if axes else x


_define_reduction("sum", reduce_sum)
_define_reduction("nansum", lambda x, axes: reduce_sum(select(logic.isnan(x), 0, x), axes=axes))
_define_reduction("prod", reduce_prod)
_define_reduction("mean", mean)
_define_reduction("logsumexp", statistics.log_sum_exp)
_define_reduction("any", reduce_max, as_bool=True)
_define_reduction("all", reduce_min, as_bool=True)
for _name, _op in (("max", reduce_max), ("min", reduce_min)):
    _define_reduction(f"a{_name}", _op)
    _define_reduction(f"{_name}.default", _op)


@operator("var_mean.correction")
def variance_and_mean(x: Value, dim: _Dims, correction: Number | None, keepdim: bool) -> tuple[Value, Value]:
    x, axes = widened(x), axes_of(x, dim)
    centre = mean(x, axes)
    squares = reduce_sum(squared_magnitude(x - centre), axes=axes)
    lost = as_value(1 if correction is None else correction, squares.dtype)
    variance = squares / arithmetic.maximum(astype(reductions.count_along(x, axes), squares.dtype) - lost, 0)
    return finished(variance, axes, keepdim), finished(centre, axes, keepdim)


@operator("var.correction")
def variance(x: Value, dim: _Dims, correction: Number | None, keepdim: bool) -> Value:
    return variance_and_mean(x, dim, correction, keepdim)[0]


@operator("linalg_vector_norm")
def norm(x: Value, ord: Any, dim: _Dims, keepdim: bool, dtype: DType) -> Value:
    if not isinstance(ord, int | float):
        raise UnsupportedError("its order is symbolic")
    x, axes = widened(astype(x, np.promote_types(widened(x).dtype, dtype)) if dtype == float64 else x), axes_of(x, dim)
    return finished(statistics.norm_along(x, axes, ord), axes, keepdim)


# Along one axis


def along_one_axis(function: Callable[..., Any], x: Value, dim: int, keepdim: bool = True) -> Any:
    """`function(x, axis)` gives a value or a tuple of them, which keep the axis. A scalar counts as a vector."""
    axis = axis_of(x, dim)
    given = function(at_least_vector(x), axis)
    results = [
        finished(each, [axis], keepdim and x.rank > 0) for each in (given if isinstance(given, tuple) else [given])
    ]
    return results if isinstance(given, tuple) else results[0]


def _define_extreme(name: str, position_of: Op, extreme: Op, combiner: Combiner) -> None:
    @operator(f"arg{name}")
    def position(x: Value, dim: int | None, keepdim: bool) -> Any:
        if dim is None:
            return views.reshape(position_of(views.flatten(x), axis=0), shape=(1,) * x.rank * keepdim)
        return along_one_axis(lambda x, axis: position_of(x, axis=axis), x, dim, keepdim)

    @operator(f"{name}.dim")
    def with_position(x: Value, dim: int, keepdim: bool) -> Any:
        return along_one_axis(lambda x, axis: (extreme(x, axes=[axis]), position_of(x, axis=axis)), x, dim, keepdim)

    @operator(f"cum{name}")
    def running(x: Value, dim: int) -> Any:
        return along_one_axis(partial(statistics.running_extreme, combiner=combiner), x, dim)


_define_extreme("max", reductions.argmax, reduce_max, "maximum")
_define_extreme("min", reductions.argmin, reduce_min, "minimum")


def _as_running_total(x: Value, context: Context) -> Value:
    """In the dtype that PyTorch keeps one in. On the CPU that is double precision for single."""
    is_doubled = context.example.device.type == "cpu" and x.dtype in (float32, complex64)
    return astype(x, np.promote_types(x.dtype, float64)) if is_doubled else widened(x)


def _define_running(name: str, combiner: Combiner) -> None:
    @operator(name)
    def translate(x: Value, dim: int, dtype: DType, context: Context) -> Any:
        x = _as_running_total(astype(x, dtype), context)
        return along_one_axis(lambda x, axis: cumulative(x, axis=axis, combiner=combiner), x, dim)


_define_running("cumsum", "add")
_define_running("cumprod", "multiply")


@operator("logcumsumexp")
def running_log_sum_exp(x: Value, dim: int, context: Context) -> Any:
    return along_one_axis(statistics.running_log_sum_exp, _as_running_total(x, context), dim)


@operator("sort", ignores="stable")
def sort(x: Value, dim: int, descending: bool) -> Any:
    return along_one_axis(partial(ordering.sort, descending=descending), x, dim)


@operator("topk", ignores="sorted")
def top_k(x: Value, k: Size, dim: int, largest: bool) -> Any:
    return along_one_axis(lambda x, axis: tuple(ordering.top_k(x, k, axis, largest=largest)), x, dim)


@operator("kthvalue")
def kth_smallest(x: Value, k: Size, dim: int, keepdim: bool) -> Any:
    return along_one_axis(lambda x, axis: ordering.at_rank(x, element_position(x, axis, k - 1), axis), x, dim, keepdim)


def _define_median(name: str, *, skips_nan: bool) -> None:
    def middle(x: Value, axis: int) -> tuple[Value, ...]:
        found = order_statistics.median(views.move_axis(x, axis, -1), averages=False, skips_nan=skips_nan)
        return tuple(views.move_axis(each, -1, axis) for each in found)

    @operator(name)
    def translate(x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return along_one_axis(middle, views.flatten(x), 0, False)[0]
        return along_one_axis(middle, x, dim, keepdim)


_define_median("median", skips_nan=False)
_define_median("nanmedian", skips_nan=True)


@operator("searchsorted", "bucketize", ignores="out_int32")
def search_sorted(
    x: Number,
    right: bool,
    context: Context,
    side: str | None = None,
    sorted_sequence: Value | None = None,
    boundaries: Value | None = None,
    sorter: Value | None = None,
) -> Value:
    ordered = boundaries if sorted_sequence is None else sorted_sequence
    assert ordered is not None
    if boundaries is not None and boundaries.rank != 1:
        raise UnsupportedError("its boundaries are no vector")
    if sorter is not None:
        ordered = take_along_axis(ordered, sorter, -1, check=partial(check_index, wraps=False))
    dtype = common_dtype(context)
    return sorting.search_sorted(astype(ordered, dtype), as_value(x, dtype), right=right or side == "right")
