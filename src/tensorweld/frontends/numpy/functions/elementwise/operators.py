"""Python's operators. With an array they are ufuncs, and among Python numbers they are Python's own."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.scalars.numbers import among_numbers, in_python, is_python_number
from tensorweld.frontends.numpy.lifting import active_trace, as_tracer
from tensorweld.frontends.numpy.stand_in import OVERRIDES, StandIn
from tensorweld.frontends.numpy.tracer import TracedInt
from tensorweld.frontends.numpy.writing import store
from tensorweld.ir.shapes.symbolic import Sym

_UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    divmod: np.divmod,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
}


def _define_operator(function: Any) -> None:
    @array_function(name=function.__name__)
    def traced(*operands: Any) -> Any:
        if all(map(is_python_number, operands)):
            return among_numbers(function, OVERRIDES[_UFUNCS[function]], operands)
        is_squaring = function is operator.pow and type(operands[1]) is int and operands[1] == 2
        if is_squaring and isinstance(operands[0], np.ndarray):
            return np.square(operands[0])  # Its dtype differs from that of `power` for bool.
        return OVERRIDES[_UFUNCS[function]](*operands)

    def dispatch(*operands: Any) -> Any:
        if not any(map(_is_symbolic, operands)) or _meets_sequence(operands):
            return in_python(function, operands)
        return traced(*operands)

    OVERRIDES[function] = dispatch


def _is_symbolic(item: Any) -> bool:
    return isinstance(item.size, Sym) if isinstance(item, TracedInt) else isinstance(item, StandIn)


def _meets_sequence(operands: tuple[Any, ...]) -> bool:
    """Whether a Python number meets a list or tuple, as in `[0] * n`."""
    return any(map(is_python_number, operands)) and any(type(each) in (list, tuple, range) for each in operands)


def _define_in_place(in_place: Any, function: Any) -> None:
    @array_function(in_place, name=in_place.__name__)
    def implementation(target: Any, other: Any) -> Any:
        with active_trace().writing_first():
            result = function(target, other)
            return result if as_tracer(target).is_scalar else store(_UFUNCS[function].__name__, result, target)


for _function in _UFUNCS:
    _define_operator(_function)
    if _in_place := getattr(operator, f"i{_function.__name__.rstrip('_')}", None):
        _define_in_place(_in_place, _function)
