"""Python's operators. With an array they are ufuncs, and among Python numbers they are Python's own."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import active_trace, as_size, as_tracer, as_value
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.frontends.numpy.stand_in import OVERRIDES, StandIn
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer
from tensorweld.frontends.numpy.writing import store
from tensorweld.ir.dtypes import bool_, float64, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, equal, less
from tensorweld.ir.shapes.symbolic import Size, Sym
from tensorweld.ops import logic
from tensorweld.ops.arithmetic import floor
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import ArgumentError, UnsupportedError

_LARGEST_SYMBOLIC_POWER = 8

_COMPARISONS: dict[Any, Callable[[Size, Size], Condition]] = {
    operator.eq: equal,
    operator.ne: lambda a, b: ~equal(a, b),
    operator.lt: less,
    operator.le: lambda a, b: at_least(b, a),
    operator.gt: lambda a, b: less(b, a),
    operator.ge: at_least,
}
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


def _is_python_number(item: Any) -> bool:
    if isinstance(item, Tracer):
        return item.is_weak
    return isinstance(item, int | float | complex) and not isinstance(item, np.generic)


def _in_python(function: Any, operands: tuple[Any, ...]) -> Any:
    return function(*(each.concrete() if isinstance(each, TracedInt | Tracer) else each for each in operands))


def _weak(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_weak, result))
    return Tracer(active_trace(), as_value(result), is_weak=True)


def _compare_sizes(condition: Condition) -> Any:
    builder = current_builder()
    if builder.with_hints(condition).truth() is not None:
        return active_trace().decide(condition)
    op = {"==": logic.equal, "!=": logic.not_equal, ">=": logic.less_equal}[condition.relation]
    return _weak(op(0, from_size(condition.size)))


def _on_sizes(function: Any, left: Size, right: Size = 0) -> Any:
    """The symbolic result, or None if the algebra of sizes has none."""
    if function in _COMPARISONS:
        return _compare_sizes(_COMPARISONS[function](left, right))
    if function in (operator.add, operator.sub, operator.mul):
        return function(left, right)
    if function in (operator.floordiv, operator.mod, divmod):
        current_builder().require(Condition(right, "!="), ArgumentError, "integer division by zero")
        both = symbolic.divide(left, right)
        return both if function is divmod else both[function is operator.mod]
    if isinstance(right, int) and right >= 0:
        if function is operator.pow and right <= _LARGEST_SYMBOLIC_POWER:
            return symbolic.product([left] * right)
        if function in (operator.lshift, operator.rshift) and right < 63:
            return left * 2**right if function is operator.lshift else left // 2**right
        if function is operator.and_ and right & (right + 1) == 0 and right < 2**62:
            return left % (right + 1)
    unary = {operator.neg: -left, operator.pos: left, operator.invert: -left - 1}
    return symbolic.maximum(left, -left) if function is operator.abs else unary.get(function)


def _require_real_power(base: Any, exponent: Any) -> None:
    """Python answers with a complex number here, but a trace has settled on a float by then."""
    is_whole = isinstance(exponent, int) or (type(exponent) is float and exponent.is_integer())
    if is_whole or isinstance(base, complex) or isinstance(exponent, complex):
        return
    builder = current_builder()
    if type(base) in (int, float) and base >= 0:
        return
    if type(base) is TracedInt and symbolic.is_nonnegative(base.size):
        return
    x, y = convert(base, float64), convert(exponent, float64)
    is_complex = builder.define_size(astype((x < 0) & (floor(y) < y), int64), "is_complex")
    message = "a negative Python number to a fractional power is complex; write complex(base) ** exponent"
    builder.require(equal(is_complex, 0), UnsupportedError, message)


def _among_numbers(function: Any, operands: tuple[Any, ...]) -> Any:
    is_integral = all(isinstance(each, int) for each in operands)
    has_flag = any(type(each) is Tracer and each.dtype == bool_ for each in operands)
    is_fraction = function is operator.truediv or (
        function is operator.pow and type(operands[1]) is int and operands[1] < 0
    )
    if is_integral and not is_fraction:
        if has_flag:
            is_logic = function in (operator.and_, operator.or_, operator.xor)
            if is_logic and all(isinstance(each, bool) for each in operands):
                return _weak(OVERRIDES[_UFUNCS[function]](*operands))
            return _in_python(function, operands)
        sizes = [as_size(each) for each in operands]
        if all(isinstance(size, Sym) or -(2**63) <= size < 2**63 for size in sizes):
            if (result := _on_sizes(function, *sizes)) is not None:
                return result
        elif function in _COMPARISONS:
            # A symbolic int has 64 bits, so it is nearer to 0 than the constant is.
            return function(*(0 if isinstance(size, Sym) else size for size in sizes))
        return _in_python(function, operands)
    if function is operator.pow:
        _require_real_power(*operands)
    floats = [convert(each, float64) if isinstance(each, int) else each for each in operands]
    return _weak(OVERRIDES[_UFUNCS[function]](*floats))


def _define_operator(function: Any) -> None:
    @array_function(name=function.__name__)
    def traced(*operands: Any) -> Any:
        if all(map(_is_python_number, operands)):
            return _among_numbers(function, operands)
        is_squaring = function is operator.pow and type(operands[1]) is int and operands[1] == 2
        if is_squaring and isinstance(operands[0], np.ndarray):
            return np.square(operands[0])  # Its dtype differs from that of `power` for bool.
        return OVERRIDES[_UFUNCS[function]](*operands)

    def dispatch(*operands: Any) -> Any:
        if not any(map(_is_symbolic, operands)) or _meets_sequence(operands):
            return _in_python(function, operands)
        return traced(*operands)

    OVERRIDES[function] = dispatch


def _is_symbolic(item: Any) -> bool:
    return isinstance(item.size, Sym) if isinstance(item, TracedInt) else isinstance(item, StandIn)


def _meets_sequence(operands: tuple[Any, ...]) -> bool:
    """Whether a Python number meets a list or tuple, as in `[0] * n`."""
    return any(map(_is_python_number, operands)) and any(type(each) in (list, tuple, range) for each in operands)


def _define_in_place(in_place: Any, function: Any) -> None:
    @array_function(in_place, name=in_place.__name__)
    def implementation(target: Any, other: Any) -> Any:
        result = function(target, other)
        return result if as_tracer(target).is_scalar else store(_UFUNCS[function].__name__, result, target)


for _function in _UFUNCS:
    _define_operator(_function)
    if _in_place := getattr(operator, f"i{_function.__name__.rstrip('_')}", None):
        _define_in_place(_in_place, _function)
