"""What the special functions are built with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps

from tensorweld.ir.dtypes import float64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.elementwise import astype, select


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]


def in_float64(formula: Callable[..., Value]) -> Callable[..., Value]:
    """The formula for floats of any one width, which are rounded to once, at the end."""

    @wraps(formula)
    def rounded(*operands: Value) -> Value:
        return astype(formula(*(astype(each, float64) for each in operands)), operands[0].dtype)

    return rounded


def unsigned(x: Value) -> Value:
    """`abs`, with the slope that it has to the right of 0."""
    return select(x < 0, -x, x)
