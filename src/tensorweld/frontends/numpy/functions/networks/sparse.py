"""What keeps a `tw.RowSparse` sparse: sums, scaling, norms and clipping."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.statistics.reductions import flat_at_zero
from tensorweld.frontends.numpy.lifting import active_trace, as_items, as_operand, as_sparse, as_value
from tensorweld.frontends.numpy.promotion import apply, common_dtype, convert
from tensorweld.frontends.numpy.row_sparse import SPARSE_OVERRIDES, RowSparse, refusal
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, DType, float32, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.complex_parts import squared_magnitude
from tensorweld.ops import arithmetic, sparse
from tensorweld.ops.creation import number, uniform_value
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.views import reshape
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError

__all__ = ["add_n", "clip_by_global_norm", "global_norm"]


@array_function(name="RowSparse")
def _checked_fields(rows: Value, values: Tracer, height: Size) -> tuple[Value, Tracer, Size]:
    checked_rows, _ = sparse.parts(as_sparse(RowSparse.unchecked(rows, values, height)))
    return checked_rows, values, height


@array_function(name="to_dense")
def _to_dense(x: Any) -> Value:
    return sparse.to_dense(as_sparse(x))


@array_function(name="merged")
def _merged(x: Any) -> Value:
    return sparse.merged(as_sparse(x))


def _stored(x: Any) -> Any:
    return x.values if isinstance(x, RowSparse) else x


def _holding(x: Any, values: Value) -> Value:
    """Other values in the place of those that `x` stores."""
    return as_sparse(RowSparse.unchecked(x.rows, values, x.height)) if isinstance(x, RowSparse) else values


def _converted(x: Any, dtype: DType) -> Value:
    return _holding(x, convert(_stored(x), dtype))


@array_function(name="astype")
def _astype(x: Any, dtype: DType) -> Value:
    # Casting to whole numbers does not commute with the sum of a repeated row, even roughly.
    return _converted(x if is_a(dtype, Category.INEXACT) else x.merged(), dtype)


# Sums


@array_function()
def add_n(arrays: Any, /) -> Value:
    """The sum of a list of arrays of one shape. It is a merged `RowSparse` if each of them is a `RowSparse`."""
    if isinstance(arrays, RowSparse):
        raise DTypeError("expected a sequence of arrays, got one RowSparse")
    terms = as_items(arrays)
    dtype = common_dtype([as_operand(_stored(term)) for term in terms])
    converted = [_converted(term, dtype) for term in terms]
    total = sparse.add_n(*converted) if len(converted) > 1 else converted[0]
    return sparse.merged(total) if sparse.is_sparse(total) else total


@array_function(name="add")
def _add(x: Any, y: Any) -> Any:
    if type(x) is int and x == 0:  # Where Python's `sum` starts.
        return y
    if any(not isinstance(each, RowSparse) and as_operand(each).value.rank == 0 for each in (x, y)):
        raise refusal("adding a scalar")
    return add_n([x, y])


@array_function(name="subtract")
def _subtract(x: Any, y: Any) -> Any:
    dtype = common_dtype([as_operand(_stored(each)) for each in (x, y)])
    negated = -convert(_stored(y), dtype)
    return _add(x, RowSparse.unchecked(y.rows, negated, y.height) if isinstance(y, RowSparse) else negated)


# Scaling


@array_function(name="negative")
def _negative(x: Any) -> Value:
    return _holding(x, apply(arithmetic.negative, x.values))


def _scaled(op: Op, x: Any, factor: Any) -> Value:
    if not isinstance(x, RowSparse) or isinstance(factor, RowSparse) or as_operand(factor).value.rank:
        raise refusal(f"{op}, except by a scalar")
    return _holding(x, apply(op, x.values, factor))


@array_function(name="multiply")
def _multiply(x: Any, y: Any) -> Value:
    return _scaled(arithmetic.multiply, *((x, y) if isinstance(x, RowSparse) else (y, x)))


@array_function(name="divide")
def _divide(x: Any, y: Any) -> Value:
    return _scaled(arithmetic.divide, x, y)


# Norms


def _with_rows_merged(tree: Any) -> Any:
    return optree.tree_map(lambda leaf: leaf.merged() if isinstance(leaf, RowSparse) else leaf, tree)


def _sum_of_squares(x: Value) -> Value:
    squares = squared_magnitude(astype(x, np.promote_types(x.dtype, float32)))
    return reshape(reduce_sum(squares, axes=range(x.rank)), shape=())


def _squared_norm(merged_tree: Any) -> Value:
    sums = [_sum_of_squares(as_value(_stored(leaf))) for leaf in optree.tree_leaves(merged_tree)]
    dtype = np.result_type(float32, *(each.dtype for each in sums))
    return reduce(arithmetic.add, (astype(each, dtype) for each in sums), number(0, dtype))


@array_function()
def global_norm(tree: Any, /) -> Value:
    """The Euclidean norm of all the arrays in a nested structure together, in float32 or wider."""
    return flat_at_zero(_squared_norm(_with_rows_merged(tree)))


def _checked_limit(limit: Value) -> Value:
    if limit.rank:
        raise ShapeError(f"expected max_norm to be a scalar, got {limit.type}")
    builder, known = current_builder(), uniform_value(limit)
    is_valid = builder.define_size(astype(limit >= 0, int64), "is_valid") if known is None else int(known >= 0)
    builder.require(equal(is_valid, 1), ArgumentError, "expected max_norm to be at least 0")
    return limit


@array_function()
def clip_by_global_norm(tree: Any, max_norm: Any) -> Any:
    """Scales all the arrays in a nested structure alike, so that their `global_norm` is at most `max_norm`."""
    tree = _with_rows_merged(tree)
    norm = flat_at_zero(_squared_norm(tree))
    limit = _checked_limit(convert(max_norm, norm.dtype))
    fits = norm <= limit
    factor = select(fits, 1, limit / select(fits, 1, norm))

    def clipped(leaf: Any) -> Any:
        stored = as_operand(_stored(leaf))
        if not is_a(dtype := stored.value.dtype, Category.INEXACT):
            raise DTypeError(f"clip_by_global_norm needs float or complex arrays, got {dtype}")
        wide = np.promote_types(dtype, float32)
        scaled = astype(astype(stored.value, wide) * astype(factor, wide), dtype)
        return Tracer(active_trace(), scaled, is_weak=True) if stored.is_weak else _holding(leaf, scaled)

    return optree.tree_map(clipped, tree)


@array_function(name="norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is not None or keepdims or ord not in (None, "fro"):
        raise refusal("norms other than the Euclidean norm of all its elements")
    return np.linalg.norm(x.merged().values, ord)


SPARSE_OVERRIDES.update(
    {
        "checked_fields": _checked_fields,
        "to_dense": _to_dense,
        "merged": _merged,
        np.astype: _astype,
        np.add: _add,
        np.subtract: _subtract,
        np.negative: _negative,
        np.multiply: _multiply,
        np.divide: _divide,
        np.linalg.norm: _norm,
        np.linalg.vector_norm: _norm,
    }
)
