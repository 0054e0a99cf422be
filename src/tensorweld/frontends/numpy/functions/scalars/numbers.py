"""Arithmetic among Python's own numbers: ints are exact or refused, and what Python raises for is raised."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.lifting import active_trace, as_size, as_value
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer, traced_int
from tensorweld.ir.dtypes import Category, complex128, float64, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, equal, less
from tensorweld.ir.shapes.symbolic import Size, Sym
from tensorweld.library.contents import as_sizes
from tensorweld.library.elementwise.exact import excess_over_float, true_quotient
from tensorweld.ops import arithmetic, logic
from tensorweld.ops.arithmetic import floor
from tensorweld.ops.creation import size_value
from tensorweld.ops.elementwise import astype, cast, select
from tensorweld.ops.transcendental import power, sqrt
from tensorweld.support.errors import (
    AllocationError,
    ArgumentError,
    DivisionByZeroError,
    DTypeError,
    IntegerOverflowError,
    UnsupportedError,
)

_LARGEST_SYMBOLIC_POWER = 8
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)
_LARGEST_DENSE_INT = 2**53  # Up to here, every int is a float.
_MIRRORED = {operator.lt: operator.gt, operator.le: operator.ge, operator.gt: operator.lt, operator.ge: operator.le}
_BITWISE = (operator.and_, operator.or_, operator.xor)

COMPARISONS: dict[Any, Callable[[Size, Size], Condition]] = {
    operator.eq: equal,
    operator.ne: lambda a, b: ~equal(a, b),
    operator.lt: less,
    operator.le: lambda a, b: at_least(b, a),
    operator.gt: lambda a, b: less(b, a),
    operator.ge: at_least,
}


def is_python_number(item: Any) -> bool:
    if isinstance(item, Tracer):
        return item.is_weak
    return isinstance(item, int | float | complex) and not isinstance(item, np.generic)


def in_python(function: Any, operands: tuple[Any, ...]) -> Any:
    return function(*(each.concrete() if isinstance(each, TracedInt | Tracer) else each for each in operands))


def weak(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(weak, result))
    return Tracer(active_trace(), as_value(result), is_weak=True)


def refuse_if_beyond_64_bits(flag: Value) -> None:
    fail_if(flag, AllocationError, "a Python int does not fit in 64 bits")


def size_behind(value: Value) -> Size | None:
    """The size that a float was converted from."""
    source = value.node.operands[0] if value.node and value.op is cast else value
    return source.node.attributes["size"] if source.node and source.op is size_value else None


def _require_divisor(divisor: Any) -> None:
    if isinstance(divisor, int):
        size: Size | None = _as_size(divisor)
    else:
        value = as_value(divisor)
        size = size_behind(value.node.operands[0] if value.node and value.op is sqrt else value)
    if size is None:
        fail_if(logic.equal(value, 0), DivisionByZeroError, "division by zero")
    else:
        active_trace().builder.require(Condition(size, "!="), DivisionByZeroError, "division by zero")


# Ints


def _as_size(item: Any) -> Size:
    return as_sizes(astype(item.value, int64), "flag")[0] if type(item) is Tracer else as_size(item)


def _compare(condition: Condition) -> Any:
    """Libraries get a plain answer, under a guard, where there is one."""
    trace = active_trace()
    if trace.builder.with_hints(condition).truth() is not None:
        return trace.decide(condition)
    return flag if isinstance(flag := trace.flag_of(condition), bool) else weak(flag)


def _symbolic(function: Any, left: Size, right: Size = 0) -> Any:
    """None if the algebra of sizes has no result."""
    if function in COMPARISONS:
        return _compare(COMPARISONS[function](left, right))
    if function in (operator.add, operator.sub, operator.mul):
        return function(left, right)
    if function in _DIVISIONS:
        both = symbolic.divide(left, right)
        return both if function is divmod else both[function is operator.mod]
    if function is operator.and_ and isinstance(left, int):
        left, right = right, left
    if isinstance(right, int) and right >= 0:
        if function is operator.pow and right <= _LARGEST_SYMBOLIC_POWER:
            return symbolic.product([left] * right)
        if function in (operator.lshift, operator.rshift) and right < 63:
            return left * 2**right if function is operator.lshift else left // 2**right
        if function is operator.and_ and right & (right + 1) == 0 and right < 2**62:
            return left % (right + 1)
    unary = {operator.neg: -left, operator.pos: left, operator.invert: -left - 1}
    return symbolic.maximum(left, -left) if function is operator.abs else unary.get(function)


def _computed(function: Any, ufunc: Callable[..., Any], left: Size, right: Size) -> Any:
    """By a kernel, in 64 bits."""
    trace = active_trace()
    if function in (operator.lshift, operator.rshift):
        trace.builder.require(at_least(right, 0), ArgumentError, "negative shift count")
    if function in (operator.lshift, operator.pow) and _outgrows_64_bits(function, left, right):
        return function(trace.pin(left), trace.pin(right))
    a, b = (as_value(traced_int(trace, each)) for each in (left, right))
    result = as_value(ufunc(a, b))
    if function is operator.lshift:
        refuse_if_beyond_64_bits(logic.not_equal(logic.right_shift(result, b), a))
    elif function is operator.pow:
        refuse_if_beyond_64_bits(abs(power(astype(a, float64), astype(b, float64))) >= 2.0**63 - 2.0**20)
    is_natural = all(trace.truth_of(at_least(each, 0)) for each in (left, right))
    return trace.builder.define_size(result, "number", lower=0 if is_natural else None)


def _outgrows_64_bits(function: Any, left: Size, right: Size) -> bool:
    """Where guards can give Python the operands, it computes the large results itself."""
    builder = active_trace().builder
    base, exponent = builder.with_hints((left, right))
    if isinstance(base, Sym) or isinstance(exponent, Sym):
        return False
    if not isinstance(left, int) or abs(left) < 2:
        return (
            bool(base)
            and (abs(base) > 1 or function is operator.lshift)
            and (exponent > 62 or abs(function(base, exponent)) >= 2**62)
        )
    most = max(each for each in range(63) if abs(function(left, each)) < 2**62 or each == 0)
    return not builder.decide(at_least(most, right))


def _among_ints(function: Any, ufunc: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    sizes = list(map(_as_size, operands))
    if all(isinstance(size, Sym) or -(2**63) <= size < 2**63 for size in sizes):
        result = _symbolic(function, *sizes)
        return _computed(function, ufunc, *sizes) if result is None else result
    if function in COMPARISONS:
        # A symbolic int has 64 bits, so it is nearer to 0 than the constant is.
        return function(*(0 if isinstance(size, Sym) else size for size in sizes))
    return in_python(function, operands)


# Ints among floats


def _is_a_float(size: Size) -> bool:
    """Whether a float certainly holds the int. Lengths and counters are far too small to need rounding."""
    if isinstance(size, int):
        return abs(size) < 2**1023 and int(float(size)) == size
    builder = active_trace().builder
    is_modest = all(len(atoms) <= 1 and abs(by) < (16 if atoms else 2**48) for atoms, by in symbolic.terms(size))
    is_plain = all(isinstance(atom, symbolic.Symbol) for atom in symbolic.atoms_in(size))
    if is_modest and is_plain and builder.size_sources.keys().isdisjoint(symbolic.free(size)):
        return True
    low, high = symbolic.interval(size)
    if max(-low, high) <= _LARGEST_DENSE_INT:
        return True
    half = size // 2  # So that the guard has room for its own arithmetic.
    fits = less(symbolic.maximum(half, -half), _LARGEST_DENSE_INT // 2)
    return builder.is_known_on_entry(size) and builder.decide(fits, likely=True)


def _true_divide(left: Any, right: Any) -> Any:
    """Of ints, with one rounding."""
    dividend, divisor = sizes = [active_trace().fitting(_as_size(each)) for each in (left, right)]
    is_scaling = isinstance(divisor, int) and abs(divisor).bit_count() == 1 and _is_a_float(divisor)
    if not ((is_scaling and isinstance(dividend, Sym)) or all(map(_is_a_float, sizes))):
        if all(isinstance(size, Sym) or -(2**63) <= size < 2**63 for size in sizes):
            return weak(true_quotient(convert(dividend, int64), convert(divisor, int64)))
        if not all(isinstance(size, Sym) or _is_a_float(size) for size in sizes):
            return in_python(operator.truediv, (left, right))
        traced = convert(dividend if isinstance(dividend, Sym) else divisor, float64)
        fail_if(abs(traced) >= _LARGEST_DENSE_INT, UnsupportedError, "this quotient of ints needs more than 64 bits")
    return weak(convert(left, float64) / convert(right, float64))


def _compare_with_float(function: Any, ufunc: Callable[..., Any], whole: Any, other: Any) -> Any:
    """An int with a float or a complex number."""
    size = active_trace().fitting(_as_size(whole))
    is_small = type(other) is float and abs(other) < _LARGEST_DENSE_INT
    if (is_small and isinstance(size, Sym)) or _is_a_float(size):
        return ufunc(convert(whole, float64), other)
    value = as_value(other)
    if is_a(value.dtype, Category.COMPLEX):
        is_equal = _compare_with_float(operator.eq, OVERRIDES[np.equal], whole, arithmetic.real(value))
        return ufunc(as_value(is_equal) & logic.equal(arithmetic.imag(value), 0), True)
    if isinstance(size, Sym):
        return ufunc(excess_over_float(as_value(size), value), 0.0)
    nearest = float(max(-int(sys.float_info.max), min(size, int(sys.float_info.max))))
    return select(logic.equal(value, nearest), function(size, nearest), as_value(ufunc(nearest, value)))


# Floats


def _float_power(ufunc: Callable[..., Any], base: Any, exponent: Any) -> Any:
    result = as_value(ufunc(*(convert(each, float64) if isinstance(each, int) else each for each in (base, exponent))))
    if is_a(result.dtype, Category.COMPLEX):
        z, w = convert(base, complex128), convert(exponent, complex128)
        is_undefined = logic.equal(z, 0) & ((arithmetic.real(w) < 0) | logic.not_equal(arithmetic.imag(w), 0))
        fail_if(is_undefined, DivisionByZeroError, "0.0 to a negative or complex power")
        overflows = logic.isinf(result) & logic.isfinite(z) & logic.isfinite(w)
        fail_if(overflows, IntegerOverflowError, "the result of ** is too large for a complex number")
        return result
    x, y, trace = convert(base, float64), convert(exponent, float64), active_trace()
    is_constant = type(exponent) in (int, float)
    is_natural = (type(base) in (int, float) and base >= 0) or (
        type(base) is TracedInt and trace.truth_of(at_least(as_size(base), 0))
    )
    if is_constant and exponent < 0:
        _require_divisor(base)
    elif not is_constant:
        fail_if(
            logic.equal(x, 0) & (y < 0) & logic.isfinite(y),
            DivisionByZeroError,
            "0 cannot be raised to a negative power",
        )
    if not is_natural and not isinstance(exponent, int) and not (is_constant and exponent.is_integer()):
        message = "a negative Python number to a fractional power is complex; write complex(base) ** exponent"
        if type(base) is TracedInt and is_constant:
            trace.builder.require(at_least(as_size(base), 0), UnsupportedError, message)
        else:
            fail_if((x < 0) & (floor(y) < y) & logic.isfinite(x), UnsupportedError, message)
    if not (is_constant and (0 <= exponent <= 1 or (isinstance(base, int) and exponent <= 16))):
        overflows = logic.isinf(result) & logic.isfinite(x) & logic.isfinite(y)
        fail_if(overflows, IntegerOverflowError, "the result of ** is too large for a float")
    return result


def _kind(number: Any) -> Any:
    return next(kind for kind in (bool, int, float, complex) if isinstance(number, kind))


def _plain(number: Any) -> Any:
    """Python's arithmetic takes an instance of a subclass, such as an IntEnum, for its value."""
    return number if type(number) in (Tracer, TracedInt) else _kind(number)(number)


def _require_operator(function: Any, operands: tuple[Any, ...]) -> None:
    """Whether numbers have an operator depends only on their types, so Python is asked about ones."""
    try:
        function(*(1 if isinstance(each, int) else _kind(each)(1) for each in operands))
    except TypeError as error:
        fail(DTypeError, str(error))


def among_numbers(function: Any, ufunc: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """`ufunc` is what the operator means for arrays."""
    trace, operands = active_trace(), tuple(map(_plain, operands))
    _require_operator(function, operands)
    if function in _DIVISIONS:
        _require_divisor(operands[1])
    are_ints = [isinstance(each, int) for each in operands]
    if function in COMPARISONS and are_ints == [True, False]:
        return weak(_compare_with_float(function, ufunc, *operands))
    if function in COMPARISONS and are_ints == [False, True]:
        return OVERRIDES[_MIRRORED.get(function, function)](*reversed(operands))
    if all(are_ints):
        if function is operator.truediv:
            return _true_divide(*operands)
        if function in (*_BITWISE, *COMPARISONS) and all(isinstance(each, bool) for each in operands):
            return weak(ufunc(*operands))
        if function is not operator.pow or trace.decide(at_least(_as_size(operands[1]), 0)):
            return _among_ints(function, ufunc, operands)
    if function is operator.pow:
        return weak(_float_power(ufunc, *operands))
    return weak(ufunc(*(convert(each, float64) if isinstance(each, int) else each for each in operands)))
