"""The generated kernels for small matrices. They choose pivots and signs as LAPACK does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Node
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.kernel.scalar import Expr, SizeValue
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Index
from tensorweld.ops.linalg.matrices import shorter_side
from tensorweld.ops.linalg.scalars import Cell, MatrixCode, Number, Work, each_matrix, is_zero


def lower_lu(writer: KernelWriter, node: Node) -> None:
    """It rounds as OpenBLAS does, so that the same small matrices turn out exactly singular.

    That is, it subtracts each element's products as one sum, and multiplies by the pivot's reciprocal.
    """
    (a,) = node.operands
    rows, columns = a.shape[-2:]
    with each_matrix(writer, node) as (code, _):
        work, pivots, order = code.copy_into(node.results[0], a), *map(code.work, node.results[1:])

        def eliminate(row: Size, column: Size, steps: Size) -> None:
            total = Cell(code, Number.of(0, a.dtype))
            for earlier in code.span(0, steps):
                total.set(total.value + work[row, earlier] * work[earlier, column])
            work[row, column] -= total.value

        for (row,) in code.indices(rows):
            order[row] = Number.of_size(row)
        for step in code.span(0, shorter_side(a)):
            eliminate(step, step, step)
            largest, best = Cell(code, Number((work[step, step].magnitude,))), Cell(code, Number.of_size(step))
            for row in code.span(step + 1, rows):
                eliminate(row, step, step)
                size = Number((work[row, step].magnitude,))
                is_larger = writer.variable(size.real > largest.value.real)
                best.set(best.value.unless(is_larger, Number.of_size(row)))
                largest.set(largest.value.unless(is_larger, size))
            pivots[step] = best.value
            code.swap(order, step, best.value.real, rows)
            for column in code.span(0, columns):
                code.swap(work, step, best.value.real, rows, column)
            for column in code.span(step + 1, columns):
                eliminate(step, column, step)
            _divide_below(code, work, step, rows, largest.value.real)


def _divide_below(code: MatrixCode, work: Work, step: Size, rows: Size, pivot_size: Expr) -> None:
    """A subnormal pivot has no reciprocal, so its column is scaled up first."""
    limits, pivot = np.finfo(pivot_size.dtype), work[step, step]
    is_subnormal = pivot_size < float(limits.tiny)
    scale = code.writer.variable(scalar.select(is_subnormal, pivot.like(1 / limits.eps).real, pivot.like(1).real))
    reciprocal = code.held((pivot * scale).unless(is_zero(pivot_size), pivot.like(1)).reciprocal)
    for row in code.span(step + 1, rows):
        work[row, step] = work[row, step] * scale * reciprocal


def lower_pivot_order(writer: KernelWriter, node: Node) -> None:
    (pivots,), rows = node.operands, node.result.shape[-1]
    with writer.loop(Order.PARALLEL, *pivots.shape[:-1]) as batch:
        code = MatrixCode(writer, batch, is_unrolled=False)
        order = code.work(node.result)
        for (row,) in code.indices(rows):
            order[row] = Number.of_size(row)
        for step in code.span(0, pivots.shape[-1]):
            code.swap(order, step, writer.variable(code.read(pivots, step).real), rows)


def lower_triangular_solve(writer: KernelWriter, node: Node) -> None:
    (a, b), size = node.operands, node.operands[0].shape[-1]

    def place(step: Size) -> Size:
        return step if node.attributes["lower"] else size - 1 - step

    with each_matrix(writer, node, b.shape[-1]) as (code, (column,)):
        x = code.work(node.result, column)
        for step in code.span(0, size):
            row = place(step)
            rest = Cell(code, code.read(b, row, column))
            for earlier in code.span(0, step):
                rest.set(rest.value - code.read(a, row, place(earlier)) * x[place(earlier)])
            x[row] = rest.value if node.attributes["unit"] else rest.value / code.read(a, row, row)


def lower_cholesky(writer: KernelWriter, node: Node) -> None:
    (a,), size = node.operands, node.operands[0].shape[-1]
    with each_matrix(writer, node) as (code, _):
        work, failure = code.copy_into(node.results[0], a), Cell(code, Number.of(0, int64))

        def remainder(row: Size, column: Size) -> Number:
            rest = Cell(code, work[row, column])
            for earlier in code.span(0, column):
                rest.set(rest.value - work[row, earlier] * work[column, earlier].conjugate)
            return rest.value

        for step in code.span(0, size):
            square = remainder(step, step)
            failure.set(
                failure.value.unless((square.real <= 0) & is_zero(failure.value.real), Number.of_size(step + 1))
            )
            work[step, step] = root = code.held(square.like(scalar.apply("sqrt", square.real)))
            for row in code.span(step + 1, size):
                work[row, step], work[step, row] = remainder(row, step) / root.real, root.like(0)
        code.work(node.results[1])[()] = failure.value


def _reflect(
    code: MatrixCode, work: Work, column: Size, span: tuple[Size, Size], vectors: Callable[[Index], Number], tau: Number
) -> None:
    """Multiplies these rows of a column by `1 - tau v v*`. `v` is 1, then `vectors` below the diagonal."""
    first, stop = span
    total = Cell(code, work[first, column])
    for row in code.span(first + 1, stop):
        total.set(total.value + vectors((row, first)).conjugate * work[row, column])
    amount = code.held(total.value * tau)
    work[first, column] -= amount
    for row in code.span(first + 1, stop):
        work[row, column] -= vectors((row, first)) * amount


def lower_householder(writer: KernelWriter, node: Node) -> None:
    (a,) = node.operands
    rows, columns = a.shape[-2:]
    with each_matrix(writer, node) as (code, _):
        work, taus = code.copy_into(node.results[0], a), code.work(node.results[1])
        for step in code.span(0, shorter_side(a)):
            head = code.held(work[step, step])
            peak = Cell(code, Number((Number((head.like(0).real, *head.parts[1:])).magnitude,)))
            for row in code.span(step + 1, rows):
                peak.set(Number((scalar.apply("maximum", peak.value.real, work[row, step].magnitude),)))
            is_done = writer.variable(is_zero(peak.value.real))  # There is nothing to clear.
            scale = writer.variable(scalar.apply("maximum", peak.value.real, head.magnitude))
            squares = Cell(code, Number((head.like(0).real,)))
            for row in code.span(step, rows):
                scaled = work[row, step] / scale
                squares.set(squares.value + Number(((scaled * scaled.conjugate).real,)))
            length = scalar.apply("sqrt", squares.value.real) * scale
            beta = code.held(head.like(scalar.apply("negative", scalar.apply("copysign", length, head.real))))
            taus[step] = tau = code.held(((beta - head) / beta.real).unless(is_done, head.like(0)))
            divisor = code.held((head - beta).unless(is_done, head.like(1)))
            work[step, step] = beta.unless(is_done, head)
            for row in code.span(step + 1, rows):
                work[row, step] /= divisor
            for column in code.span(step + 1, columns):
                _reflect(code, work, column, (step, rows), lambda index: work[index], tau.conjugate)


def lower_householder_product(writer: KernelWriter, node: Node) -> None:
    (reflectors, taus), (rows, columns) = node.operands, node.result.shape[-2:]
    one, zero = (Number.of(each, taus.dtype) for each in (1, 0))
    with each_matrix(writer, node) as (code, _):
        work = code.work(node.result)
        for row, column in code.indices(rows, columns):
            work[row, column] = zero.unless(is_zero(SizeValue(row - column)), one)
        for done in code.span(0, taus.shape[-1]):
            step = taus.shape[-1] - 1 - done
            tau = code.held(code.read(taus, step))
            for column in code.span(step, columns):
                _reflect(code, work, column, (step, rows), lambda index: code.read(reflectors, *index), tau)


STANDING_IN_FOR_LAPACK = lower_lu, lower_triangular_solve, lower_cholesky, lower_householder, lower_householder_product
