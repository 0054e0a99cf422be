"""Gives a number whose type depends on the path one dtype, for a transformation such as `tw.grad`, which needs one.

After `total = 0` and a loop that adds float32 values, `total` is an int or a float32. As a loss it is a float32.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow.items import NOTHING, Choice
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_operand
from tensorweld.frontends.numpy.promotion import common_dtype, convert
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import equal


def _is_scalar(item: Any) -> bool:
    return item.ndim == 0 if type(item) is Tracer else isinstance(item, TracedInt | int | float | complex | np.number)


def promoted(item: Any) -> Any:
    """Only Python's numbers yield. Anything but a choice between scalars stays as it is."""
    if type(item) is not Choice:
        return item
    options = {at: each for at, each in enumerate(item.options) if each is not NOTHING}
    if not all(map(_is_scalar, options.values())):
        return item
    with python_trace().at_user_line(), python_trace().checker.own_checks():
        operands = {at: as_operand(each) for at, each in options.items()}
        if len({each.value.dtype for each in operands.values() if not each.is_weak}) > 1:
            return item
        dtype = common_dtype(list(operands.values()))
        value = convert(operands[min(operands)], dtype)
        for at in sorted(operands)[1:]:
            value = select(equal(item.tag, at), convert(operands[at], dtype), value)
        return Tracer(python_trace(), value, is_weak=all(each.is_weak for each in operands.values()), is_scalar=True)
