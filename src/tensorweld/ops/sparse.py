"""Row-sparse tensors: a dense tensor, given as rows of values that are each added at a row number.

Only `row_sparse` and `add_n` make them, and whoever needs their parts takes those from `parts`. So none is
left by the time kernels are built.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import Array, float32, int64, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import SIZE, Contract, Needs, or_none
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import RowSparseType, TensorType
from tensorweld.ops.arithmetic import add
from tensorweld.ops.creation import from_size, full, positions
from tensorweld.ops.elementwise import astype, shared_dtype, widened
from tensorweld.ops.indexing import check_index, coordinates, gather, is_distinct, nonzero, scatter
from tensorweld.ops.logic import equal, not_equal
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.sorting import argsort
from tensorweld.ops.views import concat, conform, distinct, flatten, narrow, reshape
from tensorweld.support.errors import ShapeError


def is_sparse(x: Value) -> bool:
    return isinstance(x.type, RowSparseType)


def _rows_of(x: Value, rows: Value) -> Value:
    return gather(x, *coordinates(x, {0: rows}, 0))


def _add_rows(x: Value, rows: Value, values: Value) -> Value:
    """In the order given, so duplicates always round alike."""
    return scatter(x, values, *coordinates(x, {0: rows}, 0), mode="add")


def _infer_row_sparse(rows: TensorType, values: TensorType, *, height: Size) -> RowSparseType:
    if rows.dtype != int64 or rows.shape != values.shape[:1] or not values.rank:
        raise ShapeError(f"expected an i64 row number for each row of values, got {rows} and {values}")
    return RowSparseType(values.dtype, (height, *values.shape[1:]), rows.shape[0])


def _reference_row_sparse(rows: Array, values: Array, *, height: int) -> Array:
    dense = np.zeros((height, *values.shape[1:]), values.dtype)
    np.add.at(dense, rows, values)
    return dense


def _build_row_sparse(op: Op, rows: Value, values: Value, *, height: Size) -> Value:
    if rows.rank != 1 or values.rank == 0:
        raise ShapeError(f"expected a vector of row numbers and rows of values, got {rows.type} and {values.type}")
    message = ("expected one row of values for each row number, got shapes ", values.shape, " and ", rows.shape)
    values = conform(values, rows.shape + values.shape[1:], *message)
    return current_builder().emit(op, [check_index(rows, extent=height, wraps=False), values], height=height)


# The gradient of a row-sparse value is dense: it is that of the tensor that the value stands for.
row_sparse = Op(
    name="row_sparse",
    kind=Kind.COMPOSITE,
    contract=Contract(2, {"height": SIZE}, indexes=lambda *_, height: {0: height}),
    infer=_infer_row_sparse,
    reference=_reference_row_sparse,
    derivative=lambda gradient, _, rows, values, height: (None, _rows_of(gradient, rows)),
    build=_build_row_sparse,
)


def _pieces(x: Value) -> list[tuple[Value, ...]]:
    assert x.node is not None
    if x.op is row_sparse:
        return [x.node.operands]
    pieces = [piece for each in x.node.operands for piece in _pieces(each)]
    limits.NODES.enforce(len(pieces))  # A sum that is added to itself again and again doubles each time.
    return pieces


def parts(x: Value) -> tuple[Value, Value]:
    """The row numbers, which are in range but may repeat, and the values."""
    rows, values = (pieces[0] if len(pieces) == 1 else concat(*pieces, axis=0) for pieces in zip(*_pieces(x)))
    return rows, values


def _infer_add_n(*terms: TensorType) -> TensorType:
    dtype, shape = shared_dtype("add_n", terms), terms[0].shape
    if any(term.shape != shape for term in terms):
        raise ShapeError(f"add_n needs equal shapes, got {', '.join(map(str, terms))}")
    counts = [term.row_count for term in terms if isinstance(term, RowSparseType)]
    return RowSparseType(dtype, shape, sum(counts)) if len(counts) == len(terms) else TensorType(dtype, shape)


def _decompose_add_n(*terms: Value) -> Value | None:
    dense = [widened(term) for term in terms if not is_sparse(term)]
    if not dense:
        return None
    total = reduce(add, dense)
    for rows, values in (piece for term in terms if is_sparse(term) for piece in _pieces(term)):
        total = _add_rows(total, rows, widened(values))
    return astype(total, terms[0].dtype)


def _build_add_n(op: Op, *terms: Value) -> Value:
    builder, shape = current_builder(), terms[0].shape
    fitted = []
    for term in terms:
        message = ("add_n needs equal shapes, got ", shape, " and ", term.shape)
        dense = conform(full(term.shape, 0, term.dtype) if is_sparse(term) else term, shape, *message)
        if is_sparse(term) and term.shape != dense.shape:  # The sizes are equal, but spelled differently.
            rows, values = parts(term)
            term = row_sparse(rows, conform(values, rows.shape + dense.shape[1:]), height=dense.shape[0])
        fitted.append(term if is_sparse(term) else dense)
    return builder.emit(op, fitted)


def _reference_add_n(*terms: Array) -> Any:
    return reduce(np.add, (term.astype(float32) if is_narrow(term.dtype) else term for term in terms))


# Row-sparse if every operand is, and dense otherwise.
add_n = Op(
    name="add_n",
    kind=Kind.COMPOSITE,
    contract=Contract(1, is_variadic=True),
    infer=_infer_add_n,
    reference=_reference_add_n,
    decompose=_decompose_add_n,
    derivative=lambda gradient, _, *terms: [gradient] * len(terms),
    build=_build_add_n,
    promotes=slice(None),
    takes_sparse=True,
)


def to_dense(x: Value) -> Value:
    return add_n(full(x.shape, 0, x.dtype), x) if is_sparse(x) else x


def merged(x: Value) -> Value:
    """The same tensor with its rows in ascending order, and each there once. Their count is a new symbol."""
    builder, (rows, _) = current_builder(), parts(x)
    if is_distinct(rows):
        return x
    (count,), order = rows.shape, argsort(rows)
    ascending, each = gather(rows, order), positions(rows.shape, 0)
    earlier = gather(rows, gather(order, each - astype(each > 0, int64)))
    is_first = astype(equal(each, 0) | not_equal(ascending, earlier), int64)
    distinct_count = builder.define_size(reshape(reduce_sum(is_first, axes=[0]), shape=()), "rows")
    # Where each row goes, in its original place, so that the values need no sorting.
    slots = scatter(full((count,), 0, int64), cumulative(is_first, axis=0, combiner="add") - 1, order, mode="set")
    slots = check_index(slots, extent=distinct_count, wraps=False)
    total = widened(full((distinct_count, *x.shape[1:]), 0, x.dtype))
    start: Size = 0
    for _, values in _pieces(x):
        total = _add_rows(total, narrow(slots, 0, start, values.shape[0]), widened(values))
        start += values.shape[0]
    numbers = scatter(full((distinct_count,), 0, int64), rows, slots, mode="set")
    return row_sparse(distinct(numbers), astype(total, x.dtype), height=x.shape[0])


def _lookup_derivative(gradient: Value, _: Value, table: Value, ids: Value, *, padding: Size | None) -> Value:
    rows = flatten(ids)
    values = reshape(gradient, shape=rows.shape + table.shape[1:])
    if padding is not None:
        (kept,) = nonzero(not_equal(rows, from_size(padding)))
        rows, values = gather(rows, kept), _rows_of(values, kept)
    return row_sparse(rows, values, height=table.shape[0])


def _lookup_needs(table: TensorType, _: TensorType, *, padding: Size | None) -> Needs:
    yield table.rank > 0, "a table with rows"


# The table's rows at ids that are in range. Its gradient is row-sparse, and leaves out the `padding` row.
lookup = Op(
    name="lookup",
    kind=Kind.COMPOSITE,
    contract=Contract(2, {"padding": or_none(SIZE)}, _lookup_needs, lambda table, _, padding: {1: table.shape[0]}),
    infer=lambda table, ids, padding: TensorType(table.dtype, ids.shape + table.shape[1:]),
    reference=lambda table, ids, padding: table[ids],
    decompose=lambda table, ids, padding: _rows_of(table, ids),
    derivative=_lookup_derivative,
)
