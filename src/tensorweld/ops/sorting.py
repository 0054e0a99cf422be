"""Sorting, and searching what is sorted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, as_dtype, bool_, int64, is_a, uint64
from tensorweld.ir.graph.contracts import FLAG, Contract
from tensorweld.ir.graph.nodes import Node, Op
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.kernel.scalar import Expr, Local, SizeValue, as_index
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Index, TensorType
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.support.errors import ShapeError

_RUN = 64  # Of values whose searches each start from the one before.


def _sort_key(x: Expr) -> Expr:
    """A uint64 that is ordered as NumPy orders `x`: both zeros are equal, and NaN comes last."""
    top = 1 << (8 * x.dtype.itemsize - 1)
    if not is_a(x.dtype, Category.FLOAT):
        return scalar.cast(x, uint64) + (top if is_a(x.dtype, Category.SIGNED) else 0)
    bits = scalar.cast(scalar.Apply("bits", (x + 0,), as_dtype(f"u{x.dtype.itemsize}")), uint64)
    ordered = scalar.select(bits < top, bits + top, (2 * top - 1) - bits)
    return scalar.select(scalar.apply("equal", x, x), ordered, scalar.literal(2 * top - 1, uint64))


def _lower_argsort(writer: KernelWriter, node: Node) -> None:
    (x,) = node.operands
    with writer.sort(x.shape, lambda index: _sort_key(writer.read(x, index))) as (index, source):
        writer.assign(writer.place(node.result, index), source)


def _infer_argsort(x: TensorType) -> TensorType:
    shared_dtype("argsort", (x,))
    return TensorType(int64, x.shape)


def _reference_argsort(x: Array) -> Any:
    return np.argsort(x, axis=-1, kind="stable")


# Stable and ascending, along the last axis.
argsort = Op(
    name="argsort",
    kind=Kind.OPAQUE,
    contract=Contract(1, needs=lambda x: [(x.rank > 0, "an axis to sort along")]),
    infer=_infer_argsort,
    reference=_reference_argsort,
    lower=_lower_argsort,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
)


def _precedes(left: Expr, right: Expr) -> Expr:
    """NumPy's order, in which NaN comes last."""
    if not is_a(left.dtype, Category.FLOAT):
        return left < right
    return (left < right) | (scalar.apply("not_equal", right, right) & scalar.apply("equal", left, left))


def _bisected(writer: KernelWriter, length: Size, is_before: Callable[[Expr], Expr]) -> Local:
    """It stays in range whether or not the vector is sorted. Its number of steps does not depend on the data."""
    low, count = writer.variable(scalar.literal(0, int64)), writer.variable(SizeValue(length))
    with writer.repeat(count > 0):
        half = writer.variable(scalar.apply("right_shift", count, 1))
        moves_up = is_before(writer.variable(low + half))
        writer.assign(low, scalar.Apply("unpredictable_select", (moves_up, low + (count - half), low), int64))
        writer.assign(count, half)
    return low


def _lower_search_sorted(writer: KernelWriter, node: Node) -> None:
    ordered, values = node.operands
    length = ordered.shape[-1]

    def test_for(index: Index) -> Callable[[Expr], Expr]:
        wanted = writer.variable(writer.read(values, index))

        def is_before(position: Expr) -> Expr:
            probe = writer.read(ordered, (*index[: ordered.rank - 1], as_index(position)))
            return ~_precedes(wanted, probe) if node.attributes["right"] else _precedes(probe, wanted)

        return is_before

    if not node.attributes.get("is_gradual") or values.rank < ordered.rank:
        with writer.loop(Order.PARALLEL, *values.shape) as index:
            writer.assign(writer.place(node.result, index), _bisected(writer, length, test_for(index)))
        return
    with writer.loop(Order.PARALLEL, *values.shape[:-1], symbolic.ceil_div(values.shape[-1], _RUN)) as (*outer, run):
        found, column = writer.variable(scalar.literal(0, int64)), writer.variable(SizeValue(run * _RUN))
        with writer.repeat(column < SizeValue(symbolic.minimum((run + 1) * _RUN, values.shape[-1]))):
            is_before, is_near = (
                test_for(index := (*outer, as_index(column))),
                writer.variable(scalar.literal(0, bool_)),
            )
            with writer.when((found > 0) & (found < SizeValue(length - 2))):
                writer.assign(is_near, is_before(found - 1) & ~is_before(found + 2))
            with writer.when(is_near):
                writer.assign(
                    found, found + scalar.cast(is_before(found), int64) + scalar.cast(is_before(found + 1), int64)
                )
            with writer.otherwise():
                writer.assign(found, _bisected(writer, length, is_before))
            writer.assign(writer.place(node.result, index), found)
            writer.assign(column, column + 1)


def _infer_search_sorted(
    ordered: TensorType, values: TensorType, *, right: bool, is_gradual: bool = False
) -> TensorType:
    shared_dtype("search_sorted", (ordered, values))
    if ordered.rank == 0 or ordered.shape[:-1] != values.shape[: ordered.rank - 1]:
        raise ShapeError(f"search_sorted needs values for each sorted row of {ordered}, got {values}")
    return TensorType(int64, values.shape)


def _reference_search_sorted(ordered: Array, values: Array, *, right: bool, is_gradual: bool = False) -> Array:
    found = np.empty(values.shape, int64)
    for row in np.ndindex(ordered.shape[:-1]):
        found[row] = np.searchsorted(ordered[row], values[row], "right" if right else "left")
    return found


# How many elements of a sorted vector precede each value; with `right`, equal ones count too.
# Several vectors may be stacked along leading axes, which the values then have too.
# `is_gradual` says that neighbouring values are likely to have nearly the same answer, which is then tried first.
search_sorted = Op(
    name="search_sorted",
    kind=Kind.OPAQUE,
    contract=Contract(2, {"right": FLAG, "is_gradual": FLAG}, optional=("is_gradual",)),
    infer=_infer_search_sorted,
    reference=_reference_search_sorted,
    lower=_lower_search_sorted,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
)
