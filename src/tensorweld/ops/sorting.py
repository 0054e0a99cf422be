"""Sorting, and searching what is sorted."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, as_dtype, int64, is_a, uint64
from tensorweld.ir.graph.contracts import FLAG, Contract
from tensorweld.ir.graph.nodes import Node, Op
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.kernel.scalar import Expr, SizeValue, as_index
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.support.errors import ShapeError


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


def _lower_search_sorted(writer: KernelWriter, node: Node) -> None:
    """A bisection, which stays in range whether or not the vector is sorted."""
    ordered, values = node.operands
    with writer.loop(Order.PARALLEL, *values.shape) as index:
        wanted = writer.variable(writer.read(values, index))
        low, high = writer.variable(scalar.literal(0, int64)), writer.variable(SizeValue(ordered.shape[-1]))
        with writer.repeat(low < high):
            middle = writer.variable(scalar.apply("right_shift", low + high, 1))
            probe = writer.read(ordered, (*index[: ordered.rank - 1], as_index(middle)))
            is_before = ~_precedes(wanted, probe) if node.attributes["right"] else _precedes(probe, wanted)
            moves_up = writer.variable(is_before)
            writer.assign(low, scalar.select(moves_up, middle + 1, low))
            writer.assign(high, scalar.select(moves_up, high, middle))
        writer.assign(writer.place(node.result, index), low)


def _infer_search_sorted(ordered: TensorType, values: TensorType, *, right: bool) -> TensorType:
    shared_dtype("search_sorted", (ordered, values))
    if ordered.rank == 0 or ordered.shape[:-1] != values.shape[: ordered.rank - 1]:
        raise ShapeError(f"search_sorted needs values for each sorted row of {ordered}, got {values}")
    return TensorType(int64, values.shape)


def _reference_search_sorted(ordered: Array, values: Array, *, right: bool) -> Array:
    found = np.empty(values.shape, int64)
    for row in np.ndindex(ordered.shape[:-1]):
        found[row] = np.searchsorted(ordered[row], values[row], "right" if right else "left")
    return found


# How many elements of a sorted vector precede each value; with `right`, equal ones count too.
# Several vectors may be stacked along leading axes, which the values then have too.
search_sorted = Op(
    name="search_sorted",
    kind=Kind.OPAQUE,
    contract=Contract(2, {"right": FLAG}),
    infer=_infer_search_sorted,
    reference=_reference_search_sorted,
    lower=_lower_search_sorted,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
)
