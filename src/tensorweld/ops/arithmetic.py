"""Arithmetic that is exact or correctly rounded. NaN, infinities and wrap-around follow NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tensorweld.ir.dtypes import Category, DType, complex64, complex128, float32, is_a, is_narrow, part_dtype
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.kernel import scalar
from tensorweld.ir.shapes import symbolic
from tensorweld.ops.creation import full_like
from tensorweld.ops.elementwise import astype, define_elementwise, flat, select, to_bool
from tensorweld.ops.logic import equal, isnan, less_equal, not_equal
from tensorweld.ops.parts import Parts, each_part

DIVISION_COST = 4


def _on_each_size(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda left, right: np.asarray(np.frompyfunc(function, 2, 1)(left, right), object)


# Complex numbers. Once they are split, `real` and `imag` remain only to read a stored complex tensor,
# and `complex` only to write one.


def _part(name: str, half: int) -> Op:
    def formula(z: scalar.Apply) -> scalar.Expr:
        return z.arguments[half]

    return define_elementwise(
        name,
        getattr(np, name),
        Category.COMPLEX,
        result=part_dtype,
        formula=formula,
        on_complex=lambda z: z[half],
        derivative=lambda gradient, *_: make_complex(0, gradient) if half else make_complex(gradient, 0),
        cost=0,
    )


def _complex_dtype(dtype: DType) -> DType:
    return complex64 if dtype == float32 else complex128


def _reference_complex(real: Any, imag: Any) -> Any:
    return np.stack([real, imag], axis=-1).view(_complex_dtype(real.dtype))[..., 0]


real, imag = _part("real", 0), _part("imag", 1)
make_complex: Op = define_elementwise(
    "complex",
    _reference_complex,
    Category.FLOAT,
    result=lambda dtype: _complex_dtype(dtype) if dtype.itemsize > 2 else complex64,
    formula=lambda real, imag: scalar.Apply("complex", (real, imag), _complex_dtype(real.dtype)),
    on_complex=Parts,
    derivative=lambda gradient, *_: (real(gradient), imag(gradient)),
    cost=0,
)
conj: Op = define_elementwise(
    "conj",
    np.conjugate,
    Category.NUMBER,
    decompose=lambda x: x,
    on_complex=lambda z: Parts(z.real, -z.imag),
    derivative=lambda gradient, *_: conj(gradient),
)


# Sums and products


def multiply_parts(a: Parts, b: Parts) -> Parts:
    return Parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide_parts(a: Parts, b: Parts) -> Parts:
    """Smith's method, which divides by the larger part so that nothing is squared."""
    is_wide = abs(b.real) >= abs(b.imag)
    large, small = select(is_wide, b.real, b.imag), select(is_wide, b.imag, b.real)
    first, second = select(is_wide, a.real, a.imag), select(is_wide, a.imag, a.real)
    is_zero = equal(large, 0) & equal(small, 0)
    ratio = small / large
    scale = select(is_zero, 0, large + small * ratio)
    crossed = second - first * ratio
    return Parts(
        select(is_zero, a.real, first + second * ratio) / scale,
        select(is_zero, a.imag, select(is_wide, crossed, -crossed)) / scale,
    )


add = define_elementwise("add", np.add, commutative=True, on_parts=each_part, on_sizes=np.add, slopes=lambda *_: (1, 1))
subtract = define_elementwise(
    "subtract",
    np.subtract,
    Category.NUMBER,
    on_parts=each_part,
    on_sizes=np.subtract,
    derivative=lambda gradient, *_: (gradient, -gradient),
)
negative = define_elementwise(
    "negative",
    np.negative,
    Category.NUMBER,
    on_parts=each_part,
    on_sizes=np.negative,
    derivative=lambda gradient, *_: -gradient,
)
multiply = define_elementwise(
    "multiply",
    np.multiply,
    commutative=True,
    on_complex=multiply_parts,
    on_sizes=np.multiply,
    slopes=lambda y, a, b: (b, a),
)
divide = define_elementwise(
    "divide",
    np.divide,
    Category.INEXACT,
    on_complex=divide_parts,
    cost=DIVISION_COST,
    slopes=lambda y, a, b: (1 / b, -y / b),
)


# Division with a remainder


def _differs_in_sign(rest: Value, divisor: Value) -> Value:
    return not_equal(rest, 0) & not_equal(rest < 0, divisor < 0)


def _remainder(x: Value, divisor: Value) -> Value:
    rest = fmod(x, divisor)
    moved = select(_differs_in_sign(rest, divisor), rest + divisor, rest)
    return copysign(moved, divisor) if is_a(x.dtype, Category.FLOAT) else moved


def _floor_divide(x: Value, divisor: Value) -> Value:
    rest = fmod(x, divisor)
    borrow = astype(_differs_in_sign(rest, divisor), x.dtype)
    if is_a(x.dtype, Category.INTEGER):
        return truncating_divide(x, divisor) - borrow
    # `x - rest` is a multiple of the divisor, so the quotient is an integer but for rounding.
    quotient = (x - rest) / divisor - borrow
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    return select(equal(divisor, 0), x / divisor, select(equal(quotient, 0), copysign(0, x / divisor), whole))


def _reference_truncating_divide(x: Any, divisor: Any) -> Any:
    return np.floor_divide(x - np.fmod(x, divisor), divisor)


def _on_natural_sizes(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Where the dividend is not negative and the divisor is positive, all ways to round agree."""

    def on_sizes(left: Any, right: Any) -> Any:
        is_plain = all(symbolic.is_nonnegative(size) for size in (*left.flat, *(right.ravel() - 1)))
        return _on_each_size(combine)(left, right) if is_plain else None

    return on_sizes


_size_quotient, _size_remainder = _on_natural_sizes(lambda a, b: a // b), _on_natural_sizes(lambda a, b: a % b)

# C's `/` and `%`, except that an integer divided by zero gives 0.
truncating_divide = define_elementwise(
    "truncating_divide", _reference_truncating_divide, Category.INTEGER, on_sizes=_size_quotient, cost=20
)
fmod = define_elementwise(
    "fmod",
    np.fmod,
    Category.REAL,
    cost=20,
    on_sizes=_size_remainder,
    jumps=True,
    slopes=lambda y, a, b: (1, rint((y - a) / b)),
)
floor_divide = define_elementwise(
    "floor_divide",
    np.floor_divide,
    Category.REAL,
    decompose=_floor_divide,
    jumps=True,
    slopes=flat,
    on_sizes=_size_quotient,
)
remainder = define_elementwise(
    "remainder",
    np.remainder,
    Category.REAL,
    decompose=_remainder,
    on_sizes=_size_remainder,
    jumps=True,
    slopes=lambda y, a, b: (1, rint((y - a) / b)),
)


# Signs, order and rounding


def _sign(x: Value) -> Value:
    return select(x > 0, full_like(x, 1), select(x < 0, full_like(x, 0) - 1, select(equal(x, 0), 0, x)))


def _complex_sign(z: Parts) -> Parts:
    # An infinite part decides the direction alone, unless both are.
    real_is_infinite, imag_is_infinite = (equal(abs(part), np.inf) for part in z)
    scale = select((abs(z.real) > 1) | (abs(z.imag) > 1), full_like(z.real, 0.5), 1)  # So the length fits.
    z = Parts(z.real * scale, z.imag * scale)
    length = hypot(*z)
    length = select(equal(length, 0), 1, length)
    return Parts(
        select(
            real_is_infinite & ~imag_is_infinite,
            _sign(z.real),
            select(real_is_infinite ^ imag_is_infinite, 0, z.real / length),
        ),
        select(
            imag_is_infinite & ~real_is_infinite,
            _sign(z.imag),
            select(real_is_infinite ^ imag_is_infinite, 0, z.imag / length),
        ),
    )


def _complex_extreme(largest: bool) -> Callable[[Parts, Parts], Parts]:
    def pick(a: Parts, b: Parts) -> Parts:
        assert less_equal.on_parts is not None
        keeps_first = less_equal.on_parts(less_equal, *((b, a) if largest else (a, b))) | isnan(a.real) | isnan(a.imag)
        return each_part(select, keeps_first, a, b)

    return pick


def _narrow_nextafter(x: Value, target: Value) -> Value | None:
    """Back ends only store narrow floats. So this takes a step in float32 that rounds to the neighbour."""
    if not is_narrow(x.dtype):
        return None
    info = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
    start, end = astype(x, float32), astype(target, float32)
    # More than half the spacing, and less than one and a half times it, on either side of any number.
    step = maximum(abs(start) * (0.625 * float(info.eps)), float(info.smallest_subnormal))
    moved = select(equal(abs(start), np.inf), float(info.max), start + copysign(step, end - start))
    moved = select(equal(start, 0), moved, copysign(moved, start))
    return astype(select(equal(start, end), end, select(isnan(end), end, moved)), x.dtype)


def _sign_derivative(gradient: Value, direction: Value, z: Value) -> Value | None:
    if not is_a(z.dtype, Category.COMPLEX):
        return None
    turn = select(equal(z, 0), 0, imag(conj(direction) * gradient) / abs(z))
    return direction * make_complex(0, turn)


def _extreme_derivative(gradient: Value, extreme: Value, a: Value, b: Value) -> list[Value]:
    """A tie shares the gradient equally."""
    share = select(equal(a, b), gradient * 0.5, gradient)
    return [select(equal(each, extreme), share, 0) for each in (a, b)]


def _rounding(name: str, reference: Any, accepts: Category = Category.ORDERED, **rest: Any) -> Op:
    def keep_integers(x: Value) -> Value | None:
        return None if is_a(x.dtype, Category.FLOAT) else x

    return define_elementwise(name, reference, accepts, decompose=keep_integers, jumps=True, slopes=flat, **rest)


hypot, modulus = (  # The second is for complex `abs`: faster, and not quite correctly rounded.
    define_elementwise(
        name,
        np.hypot,
        Category.FLOAT,
        commutative=True,
        cost=20,
        slopes=lambda y, *sides: tuple(select(equal(y, 0), 0, side / y) for side in sides),
    )
    for name in ("hypot", "modulus")
)
absolute = define_elementwise(
    "absolute",
    np.absolute,
    result=part_dtype,
    on_complex=lambda z: modulus(*z),
    derivative=lambda gradient, _, x: astype(gradient, x.dtype) * sign(x),
)
sign: Op = define_elementwise(
    "sign", np.sign, Category.NUMBER, decompose=_sign, jumps=True, on_complex=_complex_sign, derivative=_sign_derivative
)
copysign = define_elementwise(
    "copysign", np.copysign, Category.FLOAT, jumps=True, slopes=lambda y, x, _: sign(x) * sign(y)
)
signbit = define_elementwise(
    "signbit", np.signbit, Category.FLOAT, result=to_bool, decompose=lambda x: copysign(1, x) < 0
)
nextafter = define_elementwise(
    "nextafter", np.nextafter, Category.FLOAT, decompose=_narrow_nextafter, widens=False, cost=8, slopes=lambda *_: 1
)
maximum = define_elementwise(
    "maximum",
    np.maximum,
    commutative=True,
    on_complex=_complex_extreme(True),
    derivative=_extreme_derivative,
    on_sizes=_on_each_size(symbolic.maximum),
)
minimum = define_elementwise(
    "minimum",
    np.minimum,
    commutative=True,
    on_complex=_complex_extreme(False),
    derivative=_extreme_derivative,
    on_sizes=_on_each_size(symbolic.minimum),
)
floor, ceil, trunc = (_rounding(name, getattr(np, name)) for name in ("floor", "ceil", "trunc"))
rint: Op = _rounding("rint", np.rint, Category.INEXACT, on_parts=each_part)
