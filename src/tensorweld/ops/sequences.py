"""Ops that walk along an axis in order: running totals and sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld import ops  # A derivative uses ops that are defined on top of these.
from tensorweld.ir import scalar, symbolic
from tensorweld.ir.dtypes import Array, Category, int64, is_a
from tensorweld.ir.errors import DTypeError
from tensorweld.ir.graph import Node, Value
from tensorweld.ir.loops import Combiner, Order, identity_of
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.op import Kind, Op
from tensorweld.ir.scalar import Expr, Load, SizeValue, as_index
from tensorweld.ir.types import TensorType, with_entry
from tensorweld.ops.creation import full, full_like, positions
from tensorweld.ops.elementwise import select, shared_dtype
from tensorweld.ops.logic import equal
from tensorweld.ops.parts import Parts, each_part
from tensorweld.ops.views import concat, flip, move_axis, narrow


def _lower_cumulative(writer: KernelWriter, node: Node) -> None:
    (x,), axis, combiner = node.operands, node.attributes["axis"], node.attributes["combiner"]
    with writer.loop(Order.PARALLEL, *x.shape[:axis]) as outer:
        if axis == x.rank - 1:
            total = writer.variable(scalar.literal(identity_of(combiner, x.dtype), x.dtype))
            with writer.loop(Order.SERIAL, x.shape[axis]) as step:
                writer.assign(total, scalar.apply(combiner, total, writer.read(x, outer + step)))
                writer.assign(writer.place(node.result, outer + step), total)
            return
        with writer.loop(Order.PARALLEL, symbolic.minimum(x.shape[axis], 1), *x.shape[axis + 1 :]) as first:
            writer.assign(writer.place(node.result, outer + first), writer.read(x, outer + first))
        with (
            writer.loop(Order.SERIAL, x.shape[axis] - 1) as (step,),
            writer.loop(Order.PARALLEL, *x.shape[axis + 1 :]) as inner,
        ):
            previous, index = writer.place(node.result, (*outer, step, *inner)), (*outer, step + 1, *inner)
            writer.assign(writer.place(node.result, index), scalar.apply(combiner, previous, writer.read(x, index)))


def _cumulative_parts(op: Op, x: Parts, *, axis: int, combiner: Combiner) -> Parts:
    if combiner != "add":
        raise DTypeError(f"a running {combiner} does not take complex numbers; only a running sum does")
    return each_part(op, x, axis=axis, combiner=combiner)


def shifted(x: Value, axis: int, first: int) -> Value:
    """Each element's predecessor along the axis."""
    padded = concat(full(x.builder, with_entry(x.shape, axis, 1), first, x.dtype), x, axis=axis)
    return narrow(padded, axis, 0, x.shape[axis])


def products_before(x: Value, axis: int) -> Value:
    return shifted(cumulative(x, axis=axis, combiner="multiply"), axis, 1)


def _backward_recurrence(factors: Value, gradient: Value, axis: int) -> Value:
    """`r[i] = gradient[i] + factors[i + 1] * r[i + 1]`."""
    operands = (shifted(flip(factors, axis), axis, 0), flip(gradient, axis))
    return flip(move_axis(recurrence(*(move_axis(each, axis, -1) for each in operands)), -1, axis), axis)


def _cumulative_derivative(gradient: Value, y: Value, x: Value, *, axis: int, combiner: Combiner) -> Value:
    if combiner == "add":
        return flip(cumulative(flip(gradient, axis), axis=axis, combiner="add"), axis)
    if combiner == "multiply":
        return shifted(y, axis, 1) * _backward_recurrence(x, gradient, axis)
    # Each running extreme comes from the latest element that equals it.
    sources = cumulative(select(equal(x, y), positions(x.builder, x.shape, axis), 0), axis=axis, combiner="maximum")
    return ops.indexing.scatter(full_like(x, 0), gradient, *ops.indexing.along_axis(x, sources, axis), mode="add")


cumulative: Op = Op(
    name="cumulative",
    kind=Kind.OPAQUE,
    infer=lambda x, axis, combiner: x,
    reference=lambda x, axis, combiner: getattr(np, combiner).accumulate(x, axis, x.dtype),
    lower=_lower_cumulative,
    on_parts=_cumulative_parts,
    derivative=_cumulative_derivative,
    widens=True,
)


def _lower_recurrence(writer: KernelWriter, node: Node) -> None:
    factors, terms = node.operands
    with writer.loop(Order.PARALLEL, *terms.shape[:-1]) as row:
        total = writer.variable(scalar.literal(0, terms.dtype))
        with writer.loop(Order.SERIAL, terms.shape[-1]) as step:
            writer.assign(total, writer.read(factors, row + step) * total + writer.read(terms, row + step))
            writer.assign(writer.place(node.result, row + step), total)


def _reference_recurrence(factors: Array, terms: Array) -> Array:
    totals, total = np.empty_like(terms), 0
    for step in range(terms.shape[-1]):
        total = totals[..., step] = factors[..., step] * total + terms[..., step]
    return totals


def _recurrence_derivative(gradient: Value, y: Value, factors: Value, _: Value) -> tuple[Value, Value]:
    carried = _backward_recurrence(factors, gradient, y.rank - 1)
    return carried * shifted(y, y.rank - 1, 0), carried


# `y[i] = factors[i] * y[i - 1] + terms[i]` along the last axis: what the derivatives of products are made of.
recurrence: Op = Op(
    name="recurrence",
    kind=Kind.OPAQUE,
    infer=lambda factors, terms: TensorType(shared_dtype("recurrence", (factors, terms)), terms.shape),
    reference=_reference_recurrence,
    lower=_lower_recurrence,
    derivative=_recurrence_derivative,
    promotes=slice(None),
    accepts=Category.FLOAT,
    widens=True,
)


def _precedes(left: Expr, right: Expr) -> Expr:
    """NumPy's order, in which NaN comes last."""
    if not is_a(left.dtype, Category.FLOAT):
        return left < right
    return (left < right) | (scalar.apply("not_equal", right, right) & scalar.apply("equal", left, left))


def _lower_argsort(writer: KernelWriter, node: Node) -> None:
    """A bottom-up merge sort of (key, position) pairs, between the two halves of the scratch."""
    (x,) = node.operands
    length = x.shape[-1]
    keys, places = writer.scratch(x.dtype, 2 * length), writer.scratch(int64, 2 * length)
    zero, count = scalar.literal(0, int64), SizeValue(length)

    def smaller(left: Expr, right: Expr) -> Expr:
        return scalar.apply("minimum", left, right)

    with writer.loop(Order.PARALLEL, *x.shape[:-1]) as row:
        with writer.loop(Order.PARALLEL, length) as (position,):
            writer.assign(Load(keys, position), writer.read(x, (*row, position)))
            writer.assign(Load(places, position), SizeValue(position))
        source, width = writer.variable(zero), writer.variable(zero + 1)
        with writer.repeat(width < count):
            left, output, end = writer.variable(source), writer.variable(count - source), source + count
            with writer.repeat(left < end):
                middle = writer.variable(smaller(left + width, end))
                right, stop = writer.variable(middle), writer.variable(smaller(middle + width, end))
                with writer.repeat((left < middle) | (right < stop)):
                    heads = (Load(keys, as_index(smaller(each, end - 1))) for each in (right, left))
                    takes_right = writer.variable((left >= middle) | ((right < stop) & _precedes(*heads)))
                    taken = as_index(scalar.select(takes_right, right, left))
                    for buffer in (keys, places):
                        writer.assign(Load(buffer, as_index(output)), Load(buffer, taken))
                    writer.assign(right, right + scalar.cast(takes_right, int64))
                    writer.assign(left, left + scalar.cast(~takes_right, int64))
                    writer.assign(output, output + 1)
                writer.assign(left, stop)
            writer.assign(source, count - source)
            writer.assign(width, width * 2)
        with writer.loop(Order.PARALLEL, length) as (position,):
            writer.assign(writer.place(node.result, (*row, position)), Load(places, as_index(source) + position))


def _lower_search_sorted(writer: KernelWriter, node: Node) -> None:
    """A bisection, which stays in range whether or not the vector is sorted."""
    ordered, values = node.operands
    with writer.loop(Order.PARALLEL, *values.shape) as index:
        wanted = writer.variable(writer.read(values, index))
        low, high = writer.variable(scalar.literal(0, int64)), writer.variable(SizeValue(ordered.shape[0]))
        with writer.repeat(low < high):
            middle = writer.variable(scalar.apply("right_shift", low + high, 1))
            probe = writer.read(ordered, (as_index(middle),))
            is_before = ~_precedes(wanted, probe) if node.attributes["right"] else _precedes(probe, wanted)
            moves_up = writer.variable(is_before)
            writer.assign(low, scalar.select(moves_up, middle + 1, low))
            writer.assign(high, scalar.select(moves_up, high, middle))
        writer.assign(writer.place(node.result, index), low)


def _infer_search_sorted(ordered: TensorType, values: TensorType, *, right: bool) -> TensorType:
    shared_dtype("search_sorted", (ordered, values))
    return TensorType(int64, values.shape)


# How many elements of a sorted vector precede each value; with `right`, equal ones count too.
search_sorted = Op(
    name="search_sorted",
    kind=Kind.OPAQUE,
    infer=_infer_search_sorted,
    reference=lambda ordered, values, right: np.searchsorted(ordered, values, "right" if right else "left"),
    lower=_lower_search_sorted,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
)


def _infer_argsort(x: TensorType) -> TensorType:
    shared_dtype("argsort", (x,))
    return TensorType(int64, x.shape)


def _reference_argsort(x: Array) -> Any:
    return np.argsort(x, axis=-1, kind="stable")


# Stable and ascending, along the last axis.
argsort = Op(
    name="argsort",
    kind=Kind.OPAQUE,
    infer=_infer_argsort,
    reference=_reference_argsort,
    lower=_lower_argsort,
    promotes=slice(None),
    accepts=Category.ORDERED,
    widens=True,
)
