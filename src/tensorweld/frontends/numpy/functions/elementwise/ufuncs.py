"""Elementwise functions: NumPy's ufuncs, and their relatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.registry import ArrayFunction, array_function
from tensorweld.frontends.numpy.lifting import (
    IntOperand,
    active_trace,
    as_operand,
    as_tracer,
    as_value,
    is_beyond_64_bits,
    is_python_int,
)
from tensorweld.frontends.numpy.promotion import apply, convert, in_common_dtype, loop_dtypes, promote
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import store, writable
from tensorweld.ir.dtypes import (
    Category,
    DType,
    bfloat16,
    bool_,
    float32,
    float64,
    is_a,
    limits,
    uint64,
)
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes import symbolic
from tensorweld.library.elementwise.complex_parts import on_each_part
from tensorweld.library.elementwise.extremes import passing_over_nan
from tensorweld.library.elementwise.powers import quick_power
from tensorweld.library.elementwise.rounding import round_to_decimals
from tensorweld.library.promotion import Operand
from tensorweld.ops import arithmetic, logic, transcendental
from tensorweld.ops.creation import full_like
from tensorweld.ops.divisors import gcd
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.markers import stop_gradient
from tensorweld.support.errors import ArgumentError, DTypeError

# fmt: off
__all__ = [
    "abs", "acos", "acosh", "add", "allclose", "angle", "asin", "asinh", "atan", "atan2", "atanh",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "cbrt", "ceil", "clip", "conj", "copysign", "cos", "cosh", "divide", "equal", "erf", "exp", "exp2",
    "expm1", "floor", "floor_divide", "fmod", "greater", "greater_equal", "hypot", "imag", "isclose",
    "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "nan_to_num",
    "negative", "nextafter", "not_equal", "positive", "pow", "real", "reciprocal", "remainder", "round",
    "rsqrt", "sign", "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "where",
]
# fmt: on


def _in_dtype(name: str, compute: Callable[..., Any], operands: list[Operand], dtype: DType) -> Any:
    """A ufunc's `dtype=`, where that is the dtype of both its operands and its result."""
    sources = [dtype if operand.is_weak else operand.value.dtype for operand in operands]
    if dtype != bool_ and all(np.can_cast(source, dtype, "same_kind") for source in sources):
        result = compute(*(Operand(convert(operand, dtype)) for operand in operands))
        if isinstance(result, Value) and result.dtype == dtype:
            return result
    raise DTypeError(f"{name} cannot compute in dtype={dtype} from {sources[0]}; cast with astype")


def _mask(where: Any) -> Value:
    if (mask := as_value(where)).dtype != bool_:
        raise DTypeError(f"expected where= to be bool, got {mask.dtype}")
    return mask


def _harmless(operand: Any, mask: Value | None) -> Any:
    """The elements that `where=` excludes become 1, so that they raise no error and put no NaN in a derivative."""
    is_kept = mask is None or as_operand(operand).is_weak
    return operand if is_kept else as_tracer(select(mask, as_value(operand), 1))


def _stored(name: str, result: Any, out: Any, mask: Value | None) -> Any:
    """Without `out`, NumPy leaves whatever its memory held at the places that the mask excludes. Here that is 0."""
    if out is not None:
        return store(name, result, out, mask)
    return result if mask is None else select(mask, as_value(result), 0)


def define_ufunc(ufunc: np.ufunc, compute: Callable[..., Any]) -> ArrayFunction:
    """`compute` gets the operands before promotion."""
    name = ufunc.__name__

    def implementation(*operands: Any, out: Any = None, where: Any = True, dtype: DType | None = None) -> Any:
        given = operands[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
        if len(operands) < ufunc.nin or len(given) > ufunc.nout:
            raise ArgumentError(f"{name} takes {ufunc.nin} operands, got {len(operands)}")
        if where is True and all(each is None for each in given):
            lifted = [as_operand(each) for each in operands[: ufunc.nin]]
            return compute(*lifted) if dtype is None else _in_dtype(name, compute, lifted, dtype)
        mask = None if where is True else _mask(where)
        results = OVERRIDES[ufunc](*(_harmless(each, mask) for each in operands[: ufunc.nin]), dtype=dtype)
        pairs = zip_longest(results if ufunc.nout > 1 else [results], given)
        stored = tuple(_stored(name, result, target, mask) for result, target in pairs)
        return stored if ufunc.nout > 1 else stored[0]

    implementation.__doc__ = f"`np.{name}`, elementwise."
    return array_function(ufunc, name=name)(implementation)


def _op(op: Op) -> ArrayFunction:
    return define_ufunc(getattr(np, op.name), lambda *operands: apply(op, *operands))


def composite(ufunc: np.ufunc, formula: Callable[..., Any]) -> ArrayFunction:
    """`formula` gets values of the dtypes in which the ufunc computes."""
    return define_ufunc(ufunc, lambda *operands: formula(*map(convert, operands, loop_dtypes(ufunc, operands))))


def _in_float32(formula: Callable[..., Value]) -> Callable[..., Value]:
    """The formula, with one rounding to a narrow float at its end."""
    return lambda *values: astype(formula(*map(widened, values)), values[0].dtype)


# Arithmetic

add, subtract, multiply = map(_op, (arithmetic.add, arithmetic.subtract, arithmetic.multiply))
divide, _numpys_floor_divide = map(_op, (arithmetic.divide, arithmetic.floor_divide))
remainder, fmod, negative = map(_op, (arithmetic.remainder, arithmetic.fmod, arithmetic.negative))
abs, sign, conj = map(_op, (arithmetic.absolute, arithmetic.sign, arithmetic.conj))
copysign, signbit, nextafter = map(_op, (arithmetic.copysign, arithmetic.signbit, arithmetic.nextafter))
maximum, minimum, hypot = map(_op, (arithmetic.maximum, arithmetic.minimum, arithmetic.hypot))
floor, ceil, trunc, rint = map(_op, (arithmetic.floor, arithmetic.ceil, arithmetic.trunc, arithmetic.rint))


def _reciprocal(x: Value) -> Value:
    if is_a(x.dtype, Category.INEXACT):
        return 1 / x
    return arithmetic.truncating_divide(1, x)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return select(logic.equal(x, 0), at_zero, select(logic.isnan(x), x, astype(x > 0, x.dtype)))


def _lcm(a: Value, b: Value) -> Value:
    unsigned = np.dtype(f"u{a.dtype.itemsize}")
    first, second = (astype(arithmetic.absolute(each), unsigned) for each in (a, b))
    return astype(arithmetic.truncating_divide(first, gcd(first, second)) * second, a.dtype)


def _logaddexp2(a: Value, b: Value) -> Value:
    gap = select(logic.equal(a, b), 0, -arithmetic.absolute(a - b))
    return arithmetic.maximum(a, b) + transcendental.log1p(transcendental.exp2(gap)) * (1 / math.log(2))


positive = composite(np.positive, lambda x: x)
square = composite(np.square, lambda x: x * x)
reciprocal = composite(np.reciprocal, _reciprocal)
composite(np.fabs, arithmetic.absolute)
composite(np.fmax, passing_over_nan(arithmetic.maximum))
composite(np.fmin, passing_over_nan(arithmetic.minimum))
composite(np.divmod, lambda a, b: (arithmetic.floor_divide(a, b), arithmetic.remainder(a, b)))
composite(np.gcd, gcd)
composite(np.lcm, _lcm)
composite(np.heaviside, _heaviside)
composite(np.float_power, transcendental.power)
composite(np.logaddexp2, _in_float32(_logaddexp2))
OVERRIDES[np.radians] = composite(np.deg2rad, _in_float32(lambda x: x * (math.pi / 180)))
OVERRIDES[np.degrees] = composite(np.rad2deg, _in_float32(lambda x: x * (180 / math.pi)))


# Roots, powers and trigonometry

sqrt, cbrt, logaddexp = map(_op, (transcendental.sqrt, transcendental.cbrt, transcendental.logaddexp))
exp, exp2, _numpys_expm1 = map(_op, (transcendental.exp, transcendental.exp2, transcendental.expm1))
log, log1p = map(_op, (transcendental.log, transcendental.log1p))
log2, log10 = map(_op, (transcendental.log2, transcendental.log10))
sin, cos, tan = map(_op, (transcendental.sin, transcendental.cos, transcendental.tan))
sinh, cosh, tanh = map(_op, (transcendental.sinh, transcendental.cosh, transcendental.tanh))
asin, acos, atan = map(_op, (transcendental.asin, transcendental.acos, transcendental.atan))
asinh, acosh, atanh = map(_op, (transcendental.asinh, transcendental.acosh, transcendental.atanh))
atan2 = _op(transcendental.atan2)


pow = define_ufunc(np.power, lambda *operands: quick_power(*promote(transcendental.power, *operands)))


@array_function()
def rsqrt(x: Operand, /) -> Value:
    """`1 / sqrt(x)`."""
    return apply(transcendental.rsqrt, x)


@array_function()
def erf(x: Operand, /) -> Value:
    """The error function."""
    return apply(transcendental.erf, x)


# Comparisons and logic


def _fits(operand: Operand, dtype: DType) -> bool:
    low, high = limits(dtype)
    return isinstance(operand, IntOperand) and isinstance(operand.size, int) and low <= operand.size <= high


def _compare(op: Op, left: Operand, right: Operand) -> Value:
    """Integers compare exactly, even those that no one dtype holds."""
    is_integral = all(is_a(each.value.dtype, Category.BITS) for each in (left, right))
    if not is_integral or _fits(left, right.value.dtype) or _fits(right, left.value.dtype):
        return apply(op, left, right)
    assert op.reference is not None
    if is_beyond_64_bits(left) or is_beyond_64_bits(right):
        sizes = (np.array(getattr(each, "size", 0), object) for each in (left, right))
        return full_like((right if left.is_weak else left).value, op.reference(*sizes), bool_)
    a, b = left.value, right.value
    if np.result_type(a.dtype, b.dtype) != float64:
        return apply(op, a, b)
    as_unsigned = op(astype(a, uint64), astype(b, uint64))
    if a.dtype == uint64:
        return select(b < 0, bool(op.reference(0, -1)), as_unsigned)
    return select(a < 0, bool(op.reference(-1, 0)), as_unsigned)


equal = define_ufunc(np.equal, lambda a, b: _compare(logic.equal, a, b))
not_equal = define_ufunc(np.not_equal, lambda a, b: _compare(logic.not_equal, a, b))
less = define_ufunc(np.less, lambda a, b: _compare(logic.less, a, b))
less_equal = define_ufunc(np.less_equal, lambda a, b: _compare(logic.less_equal, a, b))
greater = define_ufunc(np.greater, lambda a, b: _compare(logic.less, b, a))
greater_equal = define_ufunc(np.greater_equal, lambda a, b: _compare(logic.less_equal, b, a))


def _logical(ufunc: np.ufunc, op: Op) -> ArrayFunction:
    return define_ufunc(ufunc, lambda *operands: op(*(convert(operand, bool_) for operand in operands)))


logical_and = _logical(np.logical_and, logic.bitwise_and)
logical_or = _logical(np.logical_or, logic.bitwise_or)
logical_xor = _logical(np.logical_xor, logic.bitwise_xor)
logical_not = _logical(np.logical_not, logic.bitwise_not)
bitwise_and, bitwise_or, bitwise_xor = map(_op, (logic.bitwise_and, logic.bitwise_or, logic.bitwise_xor))
bitwise_left_shift, bitwise_right_shift = map(_op, (logic.left_shift, logic.right_shift))
bitwise_invert, isnan, isinf, isfinite = map(_op, (logic.bitwise_not, logic.isnan, logic.isinf, logic.isfinite))


@array_function(np.isposinf)
def isposinf(x: Value, /) -> Value:
    return logic.isinf(x) & ~apply(arithmetic.signbit, x)


@array_function(np.isneginf)
def isneginf(x: Value, /) -> Value:
    return logic.isinf(x) & apply(arithmetic.signbit, x)


@array_function(np.isclose)
def isclose(a: Operand, b: Operand, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, elementwise."""
    if is_a(b.value.dtype, Category.BITS):
        b = Operand(convert(b, float64), b.is_weak)
    size = Operand(arithmetic.absolute(b.value), b.is_weak)
    is_weak = b.is_weak and all(as_operand(each).is_weak for each in (rtol, atol))
    bound = Operand(apply(arithmetic.add, atol, apply(arithmetic.multiply, rtol, size)), is_weak)
    distance = arithmetic.absolute(apply(arithmetic.subtract, a, b))
    result = apply(logic.less_equal, distance, bound) & logic.isfinite(b.value) | apply(logic.equal, a, b)
    return result | (logic.isnan(a.value) & logic.isnan(b.value)) if equal_nan else result


@array_function(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tracer:
    """Whether `isclose` holds everywhere."""
    return Tracer(active_trace(), isclose(a, b, rtol, atol, equal_nan).all().value, is_weak=True)


@array_function(np.where)
def where(condition: Value, x: Operand | None = None, y: Operand | None = None, /) -> Any:
    """`x` where the condition holds and `y` elsewhere. With neither, it is `nonzero`."""
    if x is None and y is None:
        return np.nonzero(Tracer(active_trace(), condition))
    if x is None or y is None:
        raise ArgumentError("where needs both x and y, or neither")
    return Tracer(active_trace(), apply(select, astype(condition, bool_), x, y))


def _clip_bound(x: Value, bound: Operand | None, side: int) -> Operand | None:
    """A Python int beyond the dtype's range on its own side clips nothing."""
    if not isinstance(bound, IntOperand) or not is_a(x.dtype, Category.INTEGER):
        return bound
    limit = int(limits(x.dtype)[side])
    if not isinstance(bound.size, int) and limit in (-(2**63), 2**63 - 1, 2**64 - 1):
        return bound
    return as_operand((symbolic.maximum, symbolic.minimum)[side](bound.size, limit))


@array_function(np.clip, takes_out=True)
def clip(
    x: Value,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
) -> Value:
    """`x`, raised to `min` and then lowered to `max`."""
    bounds = {
        op: bound
        for side, (op, given) in enumerate([(arithmetic.maximum, min or a_min), (arithmetic.minimum, max or a_max)])
        if (bound := _clip_bound(x, given, side)) is not None
    }
    result, *limiting = in_common_dtype(x, *bounds.values())
    for op, limit in zip(bounds, limiting):
        result = op(result, limit)
    # NumPy has no bfloat16 loop for two bounds.
    return astype(result, float32) if result.dtype == bfloat16 and len(bounds) == 2 else result


@array_function(np.round, np.around, takes_out=True)
def round(x: Value, /, decimals: int = 0) -> Value:
    """Rounds halves to even."""
    if is_a(x.dtype, Category.INTEGER) and decimals >= 0:
        return x
    if decimals == 0:
        return apply(arithmetic.rint, x)
    if x.dtype == bool_:
        raise DTypeError("round takes bool only with decimals=0")
    return astype(round_to_decimals(astype(x, float64) if is_a(x.dtype, Category.INTEGER) else x, decimals), x.dtype)


@array_function(np.fix, takes_out=True)
def fix(x: Any) -> Any:
    return trunc(x)


@array_function(np.nan_to_num)
def nan_to_num(
    x: Tracer, /, copy: bool = True, nan: Any = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Any:
    """Replaces NaN and the infinities, which by default become the largest finite numbers."""
    if not issubclass(x.dtype.type, np.inexact):
        return x.value if copy or x.is_scalar else x
    largest = float(np.finfo(x.dtype).max)

    def replaced(part: Value) -> Value:
        result = select(logic.isnan(part), convert(nan, part.dtype), part)
        result = select(logic.equal(part, np.inf), convert(posinf or largest, part.dtype), result)
        return select(logic.equal(part, -np.inf), convert(neginf or -largest, part.dtype), result)

    result = on_each_part(x.value, replaced)
    return result if copy or x.ndim == 0 else store("nan_to_num", result, x)


# Complex numbers


def _part(x: Any, op: Op) -> Any:
    if is_python_int(x):
        return x if op is arithmetic.real else 0
    array = as_tracer(x)
    if is_a(array.dtype, Category.COMPLEX) and array.is_scalar:
        part = Tracer(array.origin, op(array.value), is_scalar=True)
    elif is_a(array.dtype, Category.COMPLEX):
        part = array.viewed(lambda value: value)
        part.part = op
    elif op is arithmetic.real:
        part = array
    else:
        part = Tracer(array.origin, full_like(array.value, 0), is_scalar=array.is_scalar, is_writable=False)
    return Tracer(part.origin, part.value, is_weak=True) if isinstance(x, Tracer) and x.is_weak else part


@array_function(np.real)
def real(x: Any, /) -> Any:
    """The real part."""
    return _part(x, arithmetic.real)


@array_function(np.imag)
def imag(x: Any, /) -> Any:
    """The imaginary part."""
    return _part(x, arithmetic.imag)


def _assign_part(z: Any, value: Any, is_real: bool) -> None:
    if not is_real and not is_a(z.dtype, Category.COMPLEX):
        raise DTypeError(f"an array of {z.dtype} has no imaginary part to assign to")
    (real if is_real else imag)(writable(z))[...] = value


array_function(np.ndarray.real, name="real")(lambda z, value: _assign_part(z, value, is_real=True))
array_function(np.ndarray.imag, name="imag")(lambda z, value: _assign_part(z, value, is_real=False))


@array_function(np.ndarray.conj, np.ndarray.conjugate, name="conj")
def _conj_method(x: Tracer, /) -> Any:
    return conj(x) if is_a(x.dtype, Category.COMPLEX) else x


@array_function(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return not_equal(imag(x), 0)


@array_function(np.isreal)
def isreal(x: Any) -> Any:
    return imag(x) == 0


@array_function(np.real_if_close)
def real_if_close(a: Tracer, tol: Any = 100) -> Any:
    """The dtype of its result depends on the data, so what follows it is compiled for both."""
    if not is_a(a.dtype, Category.COMPLEX):
        return np.asarray(a, like=a)
    bound = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return np.asarray(real(a) if np.all(abs(imag(a)) < bound) else a, like=a)


@array_function(np.angle)
def angle(z: Value, /, deg: bool = False) -> Value:
    """The argument of a complex number, from -pi to pi."""
    radians = apply(transcendental.angle, astype(z, float64) if z.dtype == bool_ else z)
    return radians * (180 / math.pi) if deg else radians


# Where the array API standard and NumPy differ, `tw.name` follows the first and `np.name` the second.


def _by_the_standard(numpys: ArrayFunction, mend: Callable[..., Value]) -> ArrayFunction:
    """`mend` gets NumPy's result, and the operands in its dtype."""

    def implementation(*operands: Any, out: Any = None, where: Any = True, dtype: DType | None = None) -> Any:
        count, mask = getattr(np, numpys.__name__).nin, None if where is True else _mask(where)
        (out,), operands = operands[count:] or (out,), operands[:count]
        result = as_value(numpys(*operands, where=where, dtype=dtype))
        result = mend(result, *(convert(as_operand(each), result.dtype) for each in operands))
        return _stored(numpys.__name__, result, out[0] if isinstance(out, tuple) else out, mask)

    implementation.__doc__ = f"`np.{numpys.__name__}`, with the array API standard's results at infinities."
    return array_function(name=numpys.__name__)(implementation)


def _floor_at_infinities(result: Value, a: Value, b: Value) -> Value:
    is_float = is_a(result.dtype, Category.INEXACT)
    return select(logic.isinf(a) | logic.isinf(b), stop_gradient(a / b), result) if is_float else result


def _expm1_at_infinities(result: Value, z: Value) -> Value:
    is_complex = is_a(z.dtype, Category.COMPLEX)
    return (
        select(logic.isfinite(z) & logic.not_equal(z, 0), result, transcendental.exp(z) - 1) if is_complex else result
    )


floor_divide = _by_the_standard(_numpys_floor_divide, _floor_at_infinities)
expm1 = _by_the_standard(_numpys_expm1, _expm1_at_infinities)
