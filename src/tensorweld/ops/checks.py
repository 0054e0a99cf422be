"""Ops that pass their operand on, and fail the call for a value that the program's own system refuses."""

from __future__ import annotations

import numpy as np

from tensorweld.ir.dtypes import Array, Category, int64
from tensorweld.ir.graph.nodes import Node
from tensorweld.ir.kernel import scalar
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes.types import Index
from tensorweld.ops.elementwise import define_elementwise
from tensorweld.support.errors import ArgumentError, TensorweldError


def _division_by_zero(*_: int) -> TensorweldError:
    return ArgumentError("integer division or remainder by zero")


def _reference_check_divisor(divisor: Array) -> Array:
    if not np.all(divisor):
        raise _division_by_zero()
    return divisor


def _lower_check_divisor(lowering: Lowering, node: Node, index: Index) -> scalar.Expr:
    divisor = lowering.read(node.operands[0], index)
    # A zero reads as the index 1, which is out of range. Otherwise this adds 0.
    is_zero = scalar.apply("equal", divisor, scalar.literal(0, divisor.dtype))
    return divisor + scalar.cast(lowering.checked(node, scalar.cast(is_zero, int64), 1, wraps=False), divisor.dtype)


check_divisor = define_elementwise(
    "check_divisor",
    _reference_check_divisor,
    Category.INTEGER,
    lower=_lower_check_divisor,
    failure=_division_by_zero,
    cost=3,
)
