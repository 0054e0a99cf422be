"""`np.einsum`'s two ways of being called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_tracer, as_value, is_sequence
from tensorweld.frontends.numpy.promotion import apply
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.einsum import op as einsum_op
from tensorweld.ops.einsum.equation import Equation, from_sublists, parse
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import ArgumentError, DTypeError

__all__ = ["einsum"]


def _equation_and_operands(arguments: Sequence[Any]) -> tuple[Equation, Sequence[Any]]:
    if len(arguments) < 2:
        raise ArgumentError("einsum needs an equation and at least one operand")
    if isinstance(arguments[0], str):
        return parse(arguments[0]), arguments[1:]
    paired = len(arguments) // 2 * 2
    operands, sublists, outputs = arguments[:paired:2], arguments[1::2], arguments[paired:]
    if not all(map(is_sequence, (*sublists, *outputs))):
        raise ArgumentError("einsum needs an equation first, or else a list of labels after each operand")
    return from_sublists(sublists, outputs[0] if outputs else None), operands


@array_function(np.einsum, takes_out=True)
def einsum(
    *arguments: Any, dtype: DType | None = None, order: Any = "K", casting: Any = "safe", optimize: Any = None
) -> Value | Tracer:
    """`np.einsum`. The steps are always put in a good order, so `optimize` is ignored, as is `order`."""
    equation, items = _equation_and_operands(arguments)
    operands = [as_value(item) for item in items]  # Unlike a ufunc, it gives Python numbers their own dtype.
    if dtype is not None:
        for position, operand in enumerate(operands):
            if not np.can_cast(operand.dtype, dtype, casting):
                raise DTypeError(
                    f"{equation} cannot cast operand {position} from {operand.dtype} to {dtype} "
                    f"with casting={casting!r}"
                )
        operands = [astype(operand, dtype) for operand in operands]
    result = apply(einsum_op.einsum, *operands, equation=equation)
    if len(operands) == 1 and result.rank:
        (labels,), output = equation.spell_out([operands[0].shape])
        if set(labels) == set(output):  # With nothing to sum, NumPy returns a view.
            return as_tracer(items[0]).possibly_viewed(result)
    return result
