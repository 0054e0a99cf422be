"""Ops that rank elements, or that search sorted ones."""

from __future__ import annotations

from tensorweld.frontends.common.axes import finished, merged_last, reduced_shape
from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import Category, int32, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import order_statistics, ordering
from tensorweld.library.guards import require_between
from tensorweld.ops import logic, reductions, views
from tensorweld.ops.creation import from_size, full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.sorting import search_sorted
from tensorweld.support.errors import ShapeError


def _only_element(x: Value) -> tuple[Value, Value]:
    return x, full_like(x, 0, int64)


@operator("argsort", ignores="stable")
def argsort(x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return ordering.sort(x, axis, descending=descending) if x.rank else _only_element(x)


@operator("topk", ignores="sorted")
def top_k(x: Value, k: Size = 1, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    return ordering.top_k(x, k, axis, largest=largest) if x.rank else _only_element(x)


@operator("kthvalue")
def kth_value(x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    if x.rank == 0:
        return _only_element(x)
    axis = views.normalize_axis(axis, x.rank)
    require_between(k, 1, x.shape[axis], ShapeError, "expected k to be from 1 to ", x.shape[axis], f", got {k}")
    value, position = ordering.at_rank(x, k - 1, axis)
    return finished(value, [axis], keepdim), finished(position, [axis], keepdim)


@operator("mode")
def most_frequent(x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The least of the most frequent values, where it last occurs."""
    if x.rank == 0:
        return _only_element(x)
    position = views.move_axis(order_statistics.position_of_mode(views.move_axis(x, axis, -1)), -1, axis)
    return finished(ordering.in_order(x, position, axis), [axis], keepdim), finished(position, [axis], keepdim)


# Medians


def _define_median(name: str, *, skips_nan: bool) -> None:
    @operator(name)
    def translate(x: Value, *, axis: Axes = (), keepdim: bool = True, mode: str = "avg") -> tuple[Value, ...]:
        """The positions that go with an average only serve its gradient. That of a row without numbers is -1."""
        axes = views.normalize_axes(axis, x.rank) if axis and x.rank else tuple(range(x.rank))
        reductions.require_elements(x, axes, "a median")
        rows, averages = merged_last(x, axes), choose("mode", mode, {"avg": True, "min": False})
        value, position = order_statistics.median(rows, averages=averages, skips_nan=skips_nan)
        position = select(logic.isnan(value), -1, position) if skips_nan else position
        shape = reduced_shape(x, axes, keepdim)
        return tuple(views.reshape(each, shape=shape) for each in ((value,) if averages else (value, position)))


_define_median("median", skips_nan=False)
_define_median("nanmedian", skips_nan=True)


# Searching


@operator("searchsorted")
def searchsorted(sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    """A value that is not finite goes to the end, even if it is negative."""
    if sorted_sequence.rank == 0:
        raise ShapeError("expected a sorted vector or a batch of them, got a scalar")
    if sorted_sequence.rank > 1:
        message = ("expected values for each row of ", sorted_sequence.shape, ", got ", values.shape)
        values = views.conform(values, sorted_sequence.shape[:-1] + values.shape[-1:], *message)
    # As C compares them: a float of any width wins over an integer.
    dtype = max(sorted_sequence.dtype, values.dtype, key=lambda each: (is_a(each, Category.FLOAT), each.itemsize))
    found = search_sorted(astype(sorted_sequence, dtype), astype(values, dtype), right=right)
    found = select(logic.isfinite(values), found, from_size(sorted_sequence.shape[-1]))
    return astype(found, int32 if out_int32 else int64)


for _name in ("argsort", "kthvalue", "mode"):
    old(_name, results="Out Indices")
for _name in ("top_k", "top_k_v2"):
    old(_name, "topk", results="Out Indices")
