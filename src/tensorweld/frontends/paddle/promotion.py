"""Paddle's rules for operands of mixed dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tensorweld.ir.dtypes import Category, DType, bool_, complex64, complex128, float32, float64, int64, is_a, is_narrow
from tensorweld.ir.graph.nodes import Op
from tensorweld.library.promotion import Operand, same_dtype
from tensorweld.support.errors import DTypeError

# From the lowest to the highest, each with the dtype that a Python number of that category asks for.
_CATEGORIES = {Category.BOOL: bool_, Category.INTEGER: int64, Category.FLOAT: float32, Category.COMPLEX: complex64}


def paddle_promotion(op: Op, operands: Sequence[Operand]) -> DType:
    """The rule of elementwise ops. Within a category, numbers and 0-D tensors yield to other tensors."""
    tensors = [each.value for each in operands if not each.is_weak]
    dimensioned, scalars = ([x.dtype for x in tensors if bool(x.rank) is wanted] for wanted in (True, False))
    if len(set(dimensioned)) > 1 and not all(is_a(each, Category.INEXACT) for each in dimensioned):
        dimensioned = [complex_promotion(op, [each for each in operands if each.value.rank])]
    numbers = [list(_CATEGORIES.values())[_level(each.value.dtype)] for each in operands if each.is_weak]
    return reduce(_yielding, (reduce(_wider, group) for group in (dimensioned, scalars, numbers) if group))


def complex_promotion(op: Op, operands: Sequence[Operand]) -> DType:
    """The rule of matmul: a real operand follows a complex one, and nothing else mixes."""
    dtypes = [each.value.dtype for each in operands]
    if any(is_a(each, Category.COMPLEX) for each in dtypes):
        return reduce(_wider, dtypes)
    try:
        return same_dtype(op, operands)
    except DTypeError as error:
        raise DTypeError(f"{error.message}, which Paddle does not promote") from None


def _level(dtype: DType) -> int:
    return next(level for level, category in enumerate(_CATEGORIES) if is_a(dtype, category))


def _wider(first: DType, second: DType) -> DType:
    if _level(first) != _level(second):
        return complex128 if {first, second} == {float64, complex64} else max(first, second, key=_level)
    if first != second and is_narrow(first) and is_narrow(second):
        return float32
    return np.promote_types(first, second) if _level(first) < 2 else max(first, second, key=lambda each: each.itemsize)


def _yielding(stronger: DType, weaker: DType) -> DType:
    return stronger if _level(stronger) == _level(weaker) else _wider(stronger, weaker)
