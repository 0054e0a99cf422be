"""Elementwise functions of one tensor, and the few of several that do not promote."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.frontends.paddle.arguments import Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import Category, bool_, float32, float64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.library.elementwise.complex_parts import as_pairs, from_pairs
from tensorweld.library.elementwise.extremes import clip
from tensorweld.library.elementwise.powers import quick_power
from tensorweld.library.elementwise.rounding import round_half_away, round_to_decimals
from tensorweld.library.special import bessel, gamma, normal, zeta
from tensorweld.ops import arithmetic, logic, transcendental, views
from tensorweld.ops.creation import from_size, number
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.reductions import reduce_min
from tensorweld.support.errors import FileFormatError


def floating(x: Value) -> Value:
    """Functions whose results are fractions give float32 for integers of any width."""
    return astype(x, float32) if is_a(x.dtype, Category.BITS) else x


def _define(name: str, function: Callable[[Value], Value], prepare: Callable[[Value], Value] = lambda x: x) -> None:
    @operator(name)
    def translate(x: Value) -> Value:
        return function(prepare(x))


_SAME_NAME = "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 rsqrt sin sinh sqrt tan tanh"
_FRACTIONAL: dict[str, Callable[[Value], Value]] = {
    **{name: getattr(transcendental, name) for name in _SAME_NAME.split()},
    "angle": transcendental.angle,
    "digamma": gamma.digamma,
    "erfinv": normal.inverse_erf,
    "gammaln": gamma.log_gamma,
    "i0": bessel.i0,
    "i0e": bessel.scaled_i0,
    "i1": bessel.i1,
    "i1e": bessel.scaled_i1,
    "lgamma": gamma.log_gamma,
    "reciprocal": lambda x: 1 / x,
}
_EXACT: dict[str, Callable[[Value], Value]] = {
    "abs": arithmetic.absolute,
    "bitwise_not": logic.bitwise_not,
    "ceil": arithmetic.ceil,
    "conj": arithmetic.conj,
    "floor": arithmetic.floor,
    "imag": arithmetic.imag,
    "isfinite": logic.isfinite,
    "isinf": logic.isinf,
    "isnan": logic.isnan,
    "real": arithmetic.real,
    "sign": arithmetic.sign,
    "square": lambda x: x * x,
    "trunc": arithmetic.trunc,
}
for _name, _function in _FRACTIONAL.items():
    _define(_name, _function, floating)
for _name, _function in _EXACT.items():
    _define(_name, _function)


@operator("polygamma")
def polygamma(x: Value, *, n: int) -> Value:
    return zeta.polygamma(n, floating(x))


@operator("round")
def rounded(x: Value, *, decimals: int = 0) -> Value:
    if is_a(x.dtype, Category.BITS):
        return x
    if abs(decimals) > 308:
        raise FileFormatError(f"expected a number of decimals that a float can have, got {decimals}")
    return round_to_decimals(x, decimals)


# Paddle 2 rounds halves away from zero, and Paddle 3 to even.
_define("round_half_away", round_half_away)


@operator("pow")
def power(x: Value, *, y: Scalar) -> Value:
    """The exponent takes the tensor's dtype, so that of an integer tensor loses its fraction."""
    if y.known == 3:  # GELU is often spelled with a cube.
        return astype(widened(x) * widened(x) * widened(x), x.dtype)
    if y.known == -0.5 and is_a(x.dtype, Category.FLOAT):
        return transcendental.rsqrt(x)
    wide = widened(x)
    return astype(quick_power(wide, y.to(wide.dtype)), x.dtype)


def _bound(bound: Scalar, x: Value) -> Value:
    """A missing bound is exported as the extreme of a float, which a cast to integers would wrap."""
    if bound.known is None or not is_a(x.dtype, Category.INTEGER) or np.isnan(bound.known):
        return bound.to(x.dtype)
    limits = np.iinfo(x.dtype)
    return number(int(min(max(bound.known.item(), limits.min), limits.max)), x.dtype)


@operator("clip")
def clipped(x: Value, min: Scalar, max: Scalar) -> Value:
    return clip(x, _bound(min, x), _bound(max, x))


@operator("logit")
def logit(x: Value, *, eps: float = 1e-6) -> Value:
    share = clip(widened(x), eps, 1 - eps) if eps else widened(x)
    return astype(transcendental.log(share / (1 - share)), x.dtype)


@operator("lerp")
def interpolated(x: Value, y: Value, weight: Value) -> Value:
    return astype(widened(x) + widened(weight) * (widened(y) - widened(x)), x.dtype)


@operator("bitwise_left_shift", ignores="is_arithmetic")
def shifted_left(x: Value, y: Value) -> Value:
    return logic.left_shift(x, y)


@operator("bitwise_right_shift")
def shifted_right(x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    if is_arithmetic:
        return logic.right_shift(x, y)
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return astype(logic.right_shift(astype(x, unsigned), astype(y, unsigned)), x.dtype)


# Complex numbers


@operator("complex")
def from_parts(real: Value, imag: Value) -> Value:
    return arithmetic.make_complex(real, imag)


_define("as_complex", from_pairs)
_define("as_real", as_pairs)


# Tests of whole tensors


def _everywhere(holds: Value) -> Value:
    return views.reshape(reduce_min(holds, axes=range(holds.rank)), shape=())


@operator("isclose")
def is_close(x: Value, y: Value, rtol: Scalar, atol: Scalar, *, equal_nan: bool = False) -> Value:
    x, y = (astype(each, float64) if is_a(each.dtype, Category.BITS) else widened(each) for each in (x, y))
    bound = atol.to(float64) + rtol.to(float64) * astype(abs(y), float64)
    result = (astype(abs(x - y), float64) <= bound) & logic.isfinite(y) | logic.equal(x, y)
    return result | (logic.isnan(x) & logic.isnan(y)) if equal_nan else result


@operator("allclose")
def are_close(x: Value, y: Value, rtol: Scalar, atol: Scalar, *, equal_nan: bool = False) -> Value:
    return _everywhere(is_close(x, y, rtol, atol, equal_nan=equal_nan))


@operator("equal_all")
def are_equal(x: Value, y: Value) -> Value:
    """Tensors of different shapes are unequal, so only what they both have is compared."""
    if x.rank != y.rank:
        return number(False, bool_)
    result = number(True, bool_)
    for axis, sizes in enumerate(zip(x.shape, y.shape)):
        result &= logic.equal(*(from_size(size) for size in sizes))
        x, y = (views.narrow(each, axis, 0, symbolic.minimum(*sizes)) for each in (x, y))
    return result & _everywhere(logic.equal(x, y))


def _tolerances(given: dict[str, Any]) -> None:
    """They are text, which keeps all their digits."""
    for name in ("rtol", "atol"):
        if isinstance(given.get(name), str):
            try:
                given[name] = float(given[name])
            except ValueError:
                raise FileFormatError(f"expected a number as {name}, got {given[name]!r}") from None


# Without `_v2`, these names ask one question of the whole tensor.
_define("any_isnan", lambda x: views.expand_dims(~_everywhere(~logic.isnan(x)), [0]))
_define("any_isinf", lambda x: views.expand_dims(~_everywhere(~logic.isinf(x)), [0]))
_define("all_isfinite", lambda x: views.expand_dims(_everywhere(logic.isfinite(x)), [0]))
for _name, _whole in {"isnan": "any_isnan", "isinf": "any_isinf", "isfinite": "all_isfinite"}.items():
    old(_name, _whole)
    old(f"{_name}_v2", _name)
for _name in ("isclose", "allclose"):
    old(_name, x="Input", y="Other", adapt=_tolerances)
old("round", "round_half_away")
old("pow", y="FactorTensor factor")
old("complex", real="X", imag="Y")
