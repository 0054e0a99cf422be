"""Arithmetic without a branch on a number that is Python's on some paths and NumPy's on others.

After `total = 0.0`, a loop that adds array elements has such a total in every iteration.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

from tensorweld.frontends.numpy.flow.branching import as_flag_value, holds
from tensorweld.frontends.numpy.flow.items import Choice, class_of
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import float64, int64
from tensorweld.ops.elementwise import astype
from tensorweld.ops.logic import bitwise_or

# For floats these give the same value in Python and in NumPy, and never raise.
_ALIKE = frozenset(getattr(operator, name) for name in "abs add eq ge gt iadd imul isub le lt mul ne neg sub".split())
_PROMOTING = _ALIKE | {operator.truediv, operator.itruediv}


def _is_numpys(item: Any) -> bool:
    return type(item) is Tracer and not item.is_weak


def _is_python_float_or_float64(item: Any) -> bool:
    if type(item) is Choice:
        return item.number.dtype == float64 and all(issubclass(class_of(each), float) for each in item.options)
    return class_of(item) is float or (type(item) is int and abs(item) <= 2**53)


def as_numpys(function: Any, operands: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The operands with no choice among them, if the operator gives the same value for those."""
    choices = [each for each in operands if type(each) is Choice]
    if not choices or any(each.number is None for each in choices) or python_trace().error_modes:
        return None
    meets_its_dtype = any(_is_numpys(each) and each.dtype == choices[0].number.dtype for each in operands)
    if (function in _PROMOTING and meets_its_dtype) or (
        function in _ALIKE and all(map(_is_python_float_or_float64, operands))
    ):
        return tuple(each.number if type(each) is Choice else each for each in operands)
    return None


def typed_as_given(result: Any, operands: tuple[Any, ...]) -> Any:
    """The result is Python's on the paths where all the operands are."""
    if any(map(_is_numpys, operands)):
        return result
    flags = (as_flag_value(holds(each, _is_numpys)) for each in operands if type(each) is Choice)
    options = Tracer(result.origin, result.value, is_weak=True), result
    return Choice(astype(reduce(bitwise_or, flags), int64), options, result if result.dtype == float64 else None)
