"""Python's arithmetic on symbolic numbers. Integers stay sizes, and anything else is computed as a scalar."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any

import torch

from tensorweld.frontends.common.operands import as_scalar
from tensorweld.frontends.torch.table import Context, Number, as_value, axis_of, operator
from tensorweld.ir.dtypes import Category, DType, bool_, float64, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import less
from tensorweld.ir.shapes.symbolic import Size, Sym
from tensorweld.library.contents import as_sizes
from tensorweld.library.guards import decided
from tensorweld.ops import arithmetic, logic, transcendental
from tensorweld.ops.checks import check_divisor
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.elementwise import astype


@operator("sym_size.int")
def size(x: Value, dim: int) -> Size:
    return x.shape[axis_of(x, dim)]


@operator("sym_numel")
def element_count(x: Value) -> Size:
    return x.type.element_count


@operator("_local_scalar_dense")
def item(x: Value) -> Number:
    x = as_scalar(x)
    return as_sizes(x, "item")[0] if is_a(x.dtype, Category.INTEGER) else x if x.dtype == bool_ else astype(x, float64)


def _has_dtype(number: Number, dtype: DType) -> bool:
    return isinstance(number, Value) and number.dtype == dtype


def _dividing(divide: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Python refuses a divisor of zero, even a float."""

    def on_scalars(dividend: Value, divisor: Value) -> Value:
        if not uniform_value(divisor):
            divisor = divisor * astype(check_divisor(astype(astype(divisor, bool_), int64)), divisor.dtype)
        return divide(dividend, divisor)

    return on_scalars


def _define(target: Any, on_scalars: Callable[..., Value], on_sizes: Callable[..., Size | None] | None = None) -> None:
    @operator(target)
    def translate(context: Context, *operands: Any) -> Number:
        are_sizes = all(isinstance(each, Sym) or type(each) is int for each in operands)
        if are_sizes and on_sizes and (result := on_sizes(*operands)) is not None:
            return result
        is_float = any(isinstance(each, float) or _has_dtype(each, float64) for each in operands)
        is_flag = all(isinstance(each, bool) or _has_dtype(each, bool_) for each in operands)
        dtype = float64 if is_float or isinstance(context.example, torch.SymFloat) else bool_ if is_flag else int64
        scalar = on_scalars(*(as_value(each, dtype) for each in operands))
        return as_sizes(astype(scalar, int64))[0] if isinstance(context.example, torch.SymInt | int) else scalar


def _by_positive(combine: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    """The algebra of sizes divides only by positive numbers."""

    def on_sizes(dividend: Size, divisor: Size) -> Size | None:
        return combine(dividend, divisor) if decided(less(0, divisor), likely=True) else None

    return on_sizes


def _power(base: Size, exponent: Size) -> Size | None:
    return symbolic.product([base] * exponent) if isinstance(exponent, int) and 0 <= exponent <= 8 else None


for _target in (python.add, python.sub, python.mul, python.neg):
    _define(_target, _target, _target)
for _target in (python.lt, python.le, python.gt, python.ge, python.and_, python.or_):
    _define(_target, _target)
_define(python.truediv, _dividing(python.truediv))
_define(python.floordiv, _dividing(arithmetic.floor_divide), _by_positive(python.floordiv))
_define(python.mod, _dividing(arithmetic.remainder), _by_positive(python.mod))
_define(python.pow, transcendental.power, _power)
_define(python.eq, logic.equal)
_define(python.ne, logic.not_equal)
_define(torch.sym_min, arithmetic.minimum, symbolic.minimum)
_define(torch.sym_max, arithmetic.maximum, symbolic.maximum)
_define(torch.sym_float, lambda x: x)
_define(torch.sym_not, python.invert)
for _name in ("floor", "ceil", "trunc"):
    _define(getattr(math, _name), getattr(arithmetic, _name), lambda size: size)
