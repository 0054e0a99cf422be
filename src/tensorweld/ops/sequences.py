"""Ops that walk along an axis in order: running totals and recurrences."""

from __future__ import annotations

from functools import partial
from typing import get_args

import numpy as np

from tensorweld import ops  # A derivative uses ops that are defined on top of these.
from tensorweld.ir.dtypes import Array, Category
from tensorweld.ir.graph.contracts import NATURAL, Contract, Needs, one_of
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Combiner, Order, identity_of
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.types import TensorType, with_entry
from tensorweld.ops.creation import full, full_like, positions
from tensorweld.ops.elementwise import select, shared_dtype
from tensorweld.ops.logic import equal
from tensorweld.ops.parts import Parts, each_part
from tensorweld.ops.views import concat, flip, move_axis, narrow
from tensorweld.support.errors import DTypeError


def _lower_cumulative(writer: KernelWriter, node: Node) -> None:
    (x,), axis, combiner = node.operands, node.attributes["axis"], node.attributes["combiner"]
    with writer.loop(Order.PARALLEL, *x.shape[:axis], *x.shape[axis + 1 :]) as others:
        total = writer.variable(scalar.literal(identity_of(combiner, x.dtype), x.dtype))
        # The product of a later part alone may overflow where the running one does not, so it has no parallel form.
        is_in_order = combiner == "multiply" and x.dtype.kind == "f"
        with writer.loop(Order.SERIAL if is_in_order else Order.SCAN, x.shape[axis]) as step:
            index = others[:axis] + step + others[axis:]
            writer.assign(total, scalar.apply(combiner, total, writer.read(x, index)))
            writer.assign(writer.place(node.result, index), total)


def _cumulative_parts(op: Op, x: Parts, *, axis: int, combiner: Combiner) -> Parts:
    if combiner != "add":
        raise DTypeError(f"a running {combiner} does not take complex numbers; only a running sum does")
    return each_part(op, x, axis=axis, combiner=combiner)


def shifted(x: Value, axis: int, first: float) -> Value:
    """Each element's predecessor along the axis."""
    padded = concat(full(with_entry(x.shape, axis, 1), first, x.dtype), x, axis=axis)
    return narrow(padded, axis, 0, x.shape[axis])


def products_before(x: Value, axis: int) -> Value:
    return shifted(cumulative(x, axis=axis, combiner="multiply"), axis, 1)


def _backward_recurrence(op: Op, factors: Value, gradient: Value, axis: int) -> Value:
    """`r[i] = gradient[i] + factors[i + 1] * r[i + 1]`."""
    operands = (shifted(flip(factors, axis), axis, 0), flip(gradient, axis))
    return flip(move_axis(op(*(move_axis(each, axis, -1) for each in operands)), -1, axis), axis)


def _cumulative_derivative(gradient: Value, y: Value, x: Value, *, axis: int, combiner: Combiner) -> Value:
    if combiner == "add":
        return flip(cumulative(flip(gradient, axis), axis=axis, combiner="add"), axis)
    if combiner == "multiply":
        return shifted(y, axis, 1) * _backward_recurrence(recurrence, x, gradient, axis)
    # Each running extreme comes from the latest element that equals it.
    sources = cumulative(select(equal(x, y), positions(x.shape, axis), 0), axis=axis, combiner="maximum")
    return ops.indexing.scatter(full_like(x, 0), gradient, *ops.indexing.along_axis(x, sources, axis), mode="add")


def _cumulative_needs(x: TensorType, *, axis: int, combiner: Combiner) -> Needs:
    yield axis < x.rank, "an axis that its operand has"


cumulative: Op = Op(
    name="cumulative",
    kind=Kind.OPAQUE,
    contract=Contract(1, {"axis": NATURAL, "combiner": one_of(*get_args(Combiner))}, _cumulative_needs),
    infer=lambda x, axis, combiner: x,
    reference=lambda x, axis, combiner: getattr(np, combiner).accumulate(x, axis, x.dtype),
    lower=_lower_cumulative,
    on_parts=_cumulative_parts,
    derivative=_cumulative_derivative,
    widens=True,
)


def _lower_complex_products(writer: KernelWriter, node: Node) -> None:
    shape = node.operands[0].shape
    with writer.loop(Order.PARALLEL, *shape[:-1]) as row:
        real, imag = (writer.variable(scalar.literal(part, node.result.dtype)) for part in (1, 0))
        with writer.loop(Order.SERIAL, shape[-1]) as step:
            a, b = (writer.read(part, row + step) for part in node.operands)
            next_real = writer.variable(real * a - imag * b)
            writer.assign(imag, real * b + imag * a)
            writer.assign(real, next_real)
            for half, part in enumerate((real, imag)):
                writer.assign(writer.place(node.result, (half, *row, *step)), part)


def _reference_complex_products(reals: Array, imags: Array) -> Array:
    totals = np.empty((2, *reals.shape), reals.dtype)
    real, imag = np.ones(reals.shape[:-1], reals.dtype), np.zeros(reals.shape[:-1], reals.dtype)
    for step in range(reals.shape[-1]):
        a, b = reals[..., step], imags[..., step]
        totals[..., step] = real, imag = real * a - imag * b, real * b + imag * a
    return totals


def _equal_rows(first: TensorType, second: TensorType) -> Needs:
    yield first.shape == second.shape != (), "rows of one shape"


# From real and imaginary parts to those of the running product along the last axis, stacked on a new first axis.
complex_products = Op(
    name="complex_products",
    kind=Kind.OPAQUE,
    contract=Contract(2, needs=_equal_rows),
    infer=lambda real, imag: TensorType(shared_dtype("complex_products", (real, imag)), (2, *real.shape)),
    reference=_reference_complex_products,
    lower=_lower_complex_products,
    promotes=slice(None),
    accepts=Category.FLOAT,
    widens=True,
)


def _lower_recurrence(writer: KernelWriter, node: Node, *, restarts: bool) -> None:
    factors, terms = node.operands
    with writer.loop(Order.PARALLEL, *terms.shape[:-1]) as row:
        total = writer.variable(scalar.literal(0, terms.dtype))
        with writer.loop(Order.SERIAL, terms.shape[-1]) as step:
            carried = (factor := writer.read(factors, row + step)) * total
            if restarts:
                carried = scalar.select(scalar.apply("equal", factor, 0), factor, carried)
            writer.assign(total, carried + writer.read(terms, row + step))
            writer.assign(writer.place(node.result, row + step), total)


def _reference_recurrence(factors: Array, terms: Array, *, restarts: bool) -> Array:
    totals, total = np.empty_like(terms), np.zeros(terms.shape[:-1], terms.dtype)
    for step in range(terms.shape[-1]):
        factor = factors[..., step]
        total = totals[..., step] = np.where((factor == 0) & restarts, factor, factor * total) + terms[..., step]
    return totals


def _recurrence_op(name: str, *, restarts: bool) -> Op:
    def derivative(gradient: Value, y: Value, factors: Value, _: Value) -> tuple[Value, Value]:
        carried = _backward_recurrence(op, factors, gradient, y.rank - 1)
        return carried * shifted(y, y.rank - 1, 0), carried

    op = Op(
        name=name,
        kind=Kind.OPAQUE,
        contract=Contract(2, needs=_equal_rows),
        infer=lambda factors, terms: TensorType(shared_dtype(name, (factors, terms)), terms.shape),
        reference=partial(_reference_recurrence, restarts=restarts),
        lower=partial(_lower_recurrence, restarts=restarts),
        derivative=derivative,
        promotes=slice(None),
        accepts=Category.FLOAT,
        widens=True,
    )
    return op


# `y[i] = factors[i] * y[i - 1] + terms[i]` along the last axis: what the derivatives of products are made of.
recurrence = _recurrence_op("recurrence", restarts=False)
# The same, but a factor of 0 starts afresh even after an infinity, so one row can hold many sequences.
segmented_recurrence = _recurrence_op("segmented_recurrence", restarts=True)
