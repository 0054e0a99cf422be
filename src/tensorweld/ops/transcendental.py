"""Roots, powers, exponentials and trigonometry. `docs/accuracy.md` gives their error bounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld import ops  # A derivative uses ops that are defined on top of these.
from tensorweld.ir.dtypes import Array, Category, int64, is_a, part_dtype
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.kernel import scalar
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes.types import Index
from tensorweld.ops.arithmetic import (
    DIVISION_COST,
    copysign,
    hypot,
    make_complex,
    maximum,
    minimum,
    multiply_parts,
    sign,
)
from tensorweld.ops.creation import full_like, uniform_value
from tensorweld.ops.elementwise import define_elementwise, select
from tensorweld.ops.logic import equal, isfinite, isinf
from tensorweld.ops.parts import Parts, each_part
from tensorweld.support.errors import ArgumentError, TensorweldError


def _function(name: str, slopes: Any, reference: Any = None, cost: int = 20, **rest: Any) -> Op:
    accepts = Category.INEXACT if "on_complex" in rest else Category.FLOAT
    return define_elementwise(name, reference or getattr(np, name), accepts, cost=cost, slopes=slopes, **rest)


def _scaled(z: Parts, factor: float) -> Parts:
    return Parts(z.real * factor, z.imag * factor)


def _complex_sqrt(z: Parts) -> Parts:
    # Scaling by a power of 4 keeps the sum below from overflowing or losing its subnormal digits.
    is_large = (abs(z.real) > 1) | (abs(z.imag) > 1)
    scale = select(is_large, full_like(z.real, 0.25), 2.0**60)
    unscale = select(is_large, full_like(z.real, 2), 2.0**-30)
    large = sqrt((abs(z.real) * scale + hypot(z.real * scale, z.imag * scale)) * 0.5) * unscale
    large = select(isinf(z.imag), np.inf, large)
    small = select(isinf(z.imag), np.inf, select(equal(large, 0), 0, abs(z.imag) / (large * 2)))
    is_left = z.real < 0
    return Parts(select(is_left, small, large), copysign(select(is_left, large, small), z.imag))


def _times(a: Value, b: Value) -> Value:
    """A product in which zero wins over infinity and NaN, as it does on the axes of the complex plane."""
    return select(equal(a, 0) | equal(b, 0), copysign(0, a) * copysign(1, b), a * b)


def _turn_or_zero(z: Parts) -> Value:
    """The imaginary part, or 0 where it is no angle and an infinite real part makes up for that."""
    return select(isinf(z.real) & ~isfinite(z.imag), 0, z.imag)


def _complex_exp(z: Parts) -> Parts:
    # In two halves, since the length can overflow while both parts fit.
    half = exp(z.real * 0.5)
    vanishes = equal(z.imag, 0) | equal(z.real, -np.inf)
    sine = sin(z.imag)
    return Parts(half * cos(_turn_or_zero(z)) * half, select(vanishes, copysign(0, sine), half * sine * half))


def _complex_log(z: Parts) -> Parts:
    large, small = maximum(abs(z.real), abs(z.imag)), minimum(abs(z.real), abs(z.imag))
    # Near the unit circle the length's rounding error would be all of the result.
    near_one = log1p((large - 1) * (large + 1) + small * small) * 0.5
    # Elsewhere the length must neither overflow nor be rounded to a subnormal number.
    is_huge, is_tiny = large > 1e30, large < 1e-30
    scale = select(is_huge, 0.5, select(is_tiny, full_like(large, 2.0**60), 1))
    shift = select(is_huge, math.log(0.5), select(is_tiny, full_like(large, math.log(2.0**60)), 0))
    elsewhere = log(hypot(z.real * scale, z.imag * scale)) - shift
    return Parts(select((large > 0.5) & (large < 2), near_one, elsewhere), atan2(z.imag, z.real))


def _complex_power(base: Parts, exponent: Parts) -> Parts:
    result = _complex_exp(multiply_parts(exponent, _complex_log(base)))
    zero, one = full_like(base.real, 0), full_like(base.real, 1)
    is_zero = [equal(z.real, 0) & equal(z.imag, 0) for z in (base, exponent)]
    of_zero = select(exponent.real > 0, zero, np.nan)
    result = each_part(select, is_zero[0], Parts(of_zero, of_zero), result)
    return each_part(select, is_zero[1], Parts(one, zero), result)


def _hyperbolic(z: Parts, with_cosine: Op, with_sine: Op) -> Parts:
    # Far out both are half an exponential, which can overflow while the result fits. Half of it comes last.
    is_far = abs(z.real) > 40
    near, rest = select(is_far, z.real * 0.5, z.real), select(is_far, exp(abs(z.real) * 0.5), 1)
    real, imag = _times(with_cosine(near), cos(_turn_or_zero(z))), _times(with_sine(near), sin(z.imag))
    return Parts(real * rest, _times(imag, rest))


def _complex_sinh(z: Parts) -> Parts:
    return _hyperbolic(z, sinh, cosh)


def _complex_cosh(z: Parts) -> Parts:
    return _hyperbolic(z, cosh, sinh)


def _complex_tanh(z: Parts) -> Parts:
    slope, tangent, stretch = tanh(z.real), tan(_turn_or_zero(z)), cosh(z.real)
    divisor = 1 + slope * tangent * slope * tangent
    # Dividing by `cosh` twice avoids the cancellation in `1 - slope**2`.
    return Parts(
        select(equal(slope, 0), slope, slope * (1 + tangent * tangent) / divisor),
        select(equal(tangent, 0), tangent, tangent / stretch / stretch / divisor),
    )


def _times_i(z: Parts) -> Parts:
    return Parts(-z.imag, z.real)


def _over_i(z: Parts) -> Parts:
    return Parts(z.imag, -z.real)


def _complex_expm1(z: Parts) -> Parts:
    half_sine = sin(z.imag * 0.5)
    return Parts(expm1(z.real) * cos(z.imag) - 2 * half_sine * half_sine, exp(z.real) * sin(z.imag))


def _complex_log1p(z: Parts) -> Parts:
    far = _complex_log(Parts(z.real + 1, z.imag))
    near = log1p(z.real * (z.real + 2) + z.imag * z.imag) * 0.5
    return Parts(select((abs(z.real) < 0.25) & (abs(z.imag) < 0.25), near, far.real), far.imag)


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions". Far out they are logarithms.


def _is_far(z: Parts) -> Value:
    return (abs(z.real) > 1e9) | (abs(z.imag) > 1e9)


def _inverse_sine_and_cosine(z: Parts) -> tuple[Value, Value, Value]:
    """The real parts of `asin` and of `acos`, and the imaginary part of `asin`, which `acos` negates."""
    below, above = _complex_sqrt(Parts(1 - z.real, -z.imag)), _complex_sqrt(Parts(1 + z.real, z.imag))
    is_far, is_imaginary = _is_far(z), equal(z.real, 0)
    across = select(is_far, abs(z.imag), below.real * above.real - below.imag * above.imag)
    half_turn = atan2(select(is_far, abs(z.imag), below.real), select(is_far, z.real, above.real))
    logarithm = log(hypot(z.real * 0.5, z.imag * 0.5)) + 2 * _LN2
    height = select(is_far, logarithm, asinh(below.real * above.imag - below.imag * above.real))
    return (
        select(is_imaginary, z.real, atan2(z.real, across)),
        select(is_imaginary, math.pi / 2, select(is_far, half_turn, 2 * half_turn)),
        copysign(height, z.imag),
    )


def _complex_asin(z: Parts) -> Parts:
    real, _, imag = _inverse_sine_and_cosine(z)
    return Parts(real, imag)


def _complex_acos(z: Parts) -> Parts:
    _, real, imag = _inverse_sine_and_cosine(z)
    return Parts(real, -imag)


def _complex_acosh(z: Parts) -> Parts:
    _, turn, height = _inverse_sine_and_cosine(z)
    return Parts(abs(height), copysign(turn, z.imag))


def _complex_atanh(z: Parts) -> Parts:
    x, y, is_far = abs(z.real), abs(z.imag), _is_far(z)
    near = log1p(4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
    at_pole = (log(hypot(2, y)) - log(y)) * 0.5  # The square of `y` may underflow.
    length = hypot(x * 0.5, y * 0.5)
    far = select(isinf(length), 0, x * 0.25 / length / length)
    real = select(equal(x, 0), x, select(is_far, far, select(equal(x, 1) & (y < 0.5), at_pole, near)))
    turn = select(
        is_far & equal(length, length) & equal(y, y), math.pi / 2, atan2(2 * y, (1 - x) * (1 + x) - y * y) * 0.5
    )
    return Parts(copysign(real, z.real), copysign(turn, z.imag))


def _across_the_diagonal(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """Exchanging the parts turns `asin` into `asinh`, and `atanh` into `atan`."""
    return lambda z: Parts(*reversed(function(Parts(z.imag, z.real))))


def _inverse_root(x: Value) -> Value:
    return 1 / sqrt(x) if is_a(x.dtype, Category.COMPLEX) else rsqrt(x)


def _asinh_slope(_: Value, x: Value) -> Value:
    return _inverse_root(1 + x * x) if is_a(x.dtype, Category.COMPLEX) else 1 / hypot(x, 1)


def _in_float64(function: Any) -> Any:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), np.float64).astype(x.dtype)


def _angle_derivative(gradient: Value, _: Value, z: Value) -> Value | None:
    if not is_a(z.dtype, Category.COMPLEX):
        return None
    return sign(z) * make_complex(0, select(equal(z, 0), 0, gradient / abs(z)))


def _atan2_slopes(_: Value, up: Value, across: Value) -> tuple[Value, Value]:
    """Both are 0 at the origin."""
    length = hypot(up, across)
    length = select(equal(length, 0), 1, length)
    return across / length / length, -up / length / length


def normal_density(x: Value) -> Value:
    return exp_nonpositive(x * x * -0.5) * (1 / math.sqrt(math.tau))


_LN2, _LN10 = math.log(2), math.log(10)

sqrt: Op = _function("sqrt", lambda y, x: 0.5 / y, cost=DIVISION_COST, on_complex=_complex_sqrt)
rsqrt = _function("rsqrt", lambda y, x: y * y * y * -0.5, lambda x: 1 / np.sqrt(x), decompose=lambda x: 1 / sqrt(x))
cbrt = _function("cbrt", lambda y, x: 1 / (y * y * 3))
exp: Op = _function("exp", lambda y, x: y, cost=12, on_complex=_complex_exp)
exp2 = _function("exp2", lambda y, x: y * _LN2, cost=12, on_complex=lambda z: _complex_exp(_scaled(z, _LN2)))
expm1: Op = _function("expm1", lambda y, x: exp(x), on_complex=_complex_expm1)
log: Op = _function("log", lambda y, x: 1 / x, on_complex=_complex_log)
log2 = _function("log2", lambda y, x: 1 / _LN2 / x, on_complex=lambda z: _scaled(_complex_log(z), 1 / _LN2))
log10 = _function("log10", lambda y, x: 1 / _LN10 / x, on_complex=lambda z: _scaled(_complex_log(z), 1 / _LN10))
log1p: Op = _function("log1p", lambda y, x: 1 / (1 + x), on_complex=_complex_log1p)
sinh: Op = _function("sinh", lambda y, x: cosh(x), on_complex=_complex_sinh)
cosh: Op = _function("cosh", lambda y, x: sinh(x), on_complex=_complex_cosh)
tanh: Op = _function("tanh", lambda y, x: 1 - y * y, on_complex=_complex_tanh)
sin: Op = _function("sin", lambda y, x: cos(x), on_complex=lambda z: _over_i(_complex_sinh(_times_i(z))))
cos: Op = _function("cos", lambda y, x: -sin(x), on_complex=lambda z: _complex_cosh(_times_i(z)))
tan: Op = _function("tan", lambda y, x: 1 + y * y, on_complex=lambda z: _over_i(_complex_tanh(_times_i(z))))
asin = _function("asin", lambda y, x: _inverse_root((1 - x) * (1 + x)), on_complex=_complex_asin)
acos = _function("acos", lambda y, x: -_inverse_root((1 - x) * (1 + x)), on_complex=_complex_acos)
atan = _function("atan", lambda y, x: 1 / (1 + x * x), on_complex=_across_the_diagonal(_complex_atanh))
asinh: Op = _function("asinh", _asinh_slope, on_complex=_across_the_diagonal(_complex_asin))
acosh = _function("acosh", lambda y, x: _inverse_root(x - 1) * _inverse_root(x + 1), on_complex=_complex_acosh)
atanh = _function("atanh", lambda y, x: 1 / ((1 - x) * (1 + x)), on_complex=_complex_atanh)
atan2: Op = _function("atan2", _atan2_slopes, jumps=True)
erf = _function("erf", lambda y, x: exp_nonpositive(-(x * x)) * (2 / math.sqrt(math.pi)), _in_float64(math.erf))
erfc = _function("erfc", lambda y, x: exp(-(x * x)) * (-2 / math.sqrt(math.pi)), _in_float64(math.erfc), cost=40)
angle = define_elementwise(
    "angle",
    np.angle,
    Category.INEXACT,
    result=part_dtype,
    decompose=lambda x: atan2(0, x),
    on_complex=lambda z: atan2(z.imag, z.real),
    derivative=_angle_derivative,
    jumps=True,
)

# Cheaper than the general forms: `exp` for an operand that is never positive, and `(1 + erf(x/sqrt(2))) / 2`.
exp_nonpositive: Op = _function("exp_nonpositive", lambda y, x: y, np.exp, cost=10)
normal_cdf = _function(
    "normal_cdf", lambda y, x: normal_density(x), _in_float64(lambda x: math.erfc(-x / math.sqrt(2)) / 2)
)


def _reference_softmax_weight(x: Array) -> Array:
    scaled: Array = np.ldexp(np.exp(x, dtype=np.float64), np.finfo(x.dtype).nmant)
    return scaled.astype(x.dtype)


# `exp` of an operand that is never positive, times 2 to the number of fraction bits. The factor cancels in a softmax,
# and makes normal numbers of the weights that would be subnormal: they are neither lost nor slow.
softmax_weight = _function("softmax_weight", lambda y, x: y, _reference_softmax_weight, cost=10, contract=None)


def _negative_exponent(*_: int) -> TensorweldError:
    return ArgumentError("an integer cannot be raised to a negative integer power; cast it to a float first")


def _reference_power(base: Array, exponent: Array) -> Any:
    if is_a(base.dtype, Category.SIGNED) and np.any(exponent < 0):
        raise _negative_exponent()
    return np.power(base, exponent)


def _lower_power(lowering: Lowering, node: Node, index: Index) -> scalar.Expr:
    base, exponent = (lowering.read(operand, index) for operand in node.operands)
    if is_a(base.dtype, Category.SIGNED):
        # A negative exponent reads as the index 1, which is out of range. Otherwise this adds 0.
        is_negative = lowering.checked(node, scalar.cast(exponent < 0, int64), 1, wraps=False)
        exponent = exponent + scalar.cast(is_negative, exponent.dtype)
    return scalar.apply("pow", base, exponent)


def _power_slopes(y: Value, base: Value, exponent: Value) -> tuple[Value | int, Value]:
    """At a base of 0, the limits from above where they are finite."""
    is_zero = equal(base, 0)
    along_exponent = y * log(select(is_zero, 1, base))
    if (known := uniform_value(exponent)) is not None:
        return 0 if known == 0 else 1 if known == 1 else exponent * power(base, known - 1), along_exponent
    return exponent * power(base, select(is_zero & equal(exponent, 0), 1, exponent - 1)), along_exponent


power: Op = define_elementwise(
    "power",
    _reference_power,
    Category.NUMBER,
    lower=_lower_power,
    on_complex=_complex_power,
    failure=_negative_exponent,
    slopes=_power_slopes,
    cost=60,
)


def _logaddexp(a: Value, b: Value) -> Value:
    # Equal infinities would give NaN as their difference.
    return maximum(a, b) + log1p(exp(select(equal(a, b), 0, -abs(a - b))))


def _logaddexp_slopes(_: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """From the gap, since the result may be infinite, or too large to tell what it gained."""
    gap = select(equal(a, b) & isinf(a), 0, a - b)
    return ops.nn.sigmoid(gap), ops.nn.sigmoid(-gap)


logaddexp = _function("logaddexp", _logaddexp_slopes, decompose=_logaddexp, commutative=True)
