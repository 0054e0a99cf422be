"""`torch.special`."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.frontends.torch.operators.elementwise import in_dtype, pointwise
from tensorweld.frontends.torch.table import operator
from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise import binary_floats
from tensorweld.library.special import bessel, gamma, normal, polynomials, zeta
from tensorweld.ops.elementwise import select
from tensorweld.ops.logic import equal, isinf
from tensorweld.ops.transcendental import sin
from tensorweld.support.errors import UnsupportedError

_LARGEST_FACTORIAL = 170

_UNARY: dict[str, Callable[[Value], Value]] = {
    "i0 special_modified_bessel_i0": bessel.i0,
    "special_i1 special_modified_bessel_i1": bessel.i1,
    "special_i0e": bessel.scaled_i0,
    "special_i1e": bessel.scaled_i1,
    "special_erfcx": normal.scaled_erfc,
    "special_log_ndtr": normal.log_normal_probability,
    "special_ndtri": normal.normal_quantile,
    "special_spherical_bessel_j0": lambda x: select(equal(x, 0), 1, select(isinf(x), 0, sin(x) / x)),
}
_POLYNOMIALS = {
    "hermite_polynomial_h": polynomials.physicists_hermite,
    "hermite_polynomial_he": polynomials.probabilists_hermite,
    "laguerre_polynomial_l": polynomials.laguerre,
    "legendre_polynomial_p": polynomials.legendre,
    **{f"chebyshev_polynomial_{kind}": family for kind, family in polynomials.CHEBYSHEV.items()},
}


def _define_unary(names: str, formula: Callable[[Value], Value]) -> None:
    pointwise(*names.split())(lambda x: formula(x))


def _define_polynomial(name: str, family: polynomials.Family) -> None:
    pointwise(f"special_{name}")(lambda x, n: family(x, n))
    if family in polynomials.CHEBYSHEV.values():
        pointwise(f"special_shifted_{name}")(lambda x, n: family(2 * x - 1, n))


for _names, _formula in _UNARY.items():
    _define_unary(_names, _formula)
for _name, _family in _POLYNOMIALS.items():
    _define_polynomial(_name, _family)


@pointwise("special_zeta")
def hurwitz_zeta(x: Value, other: Value) -> Value:
    return zeta.zeta(x, other)


@operator("polygamma")
def polygamma(n: int, x: Value, dtype: DType) -> Value:
    if not isinstance(n, int) or not 0 <= n <= _LARGEST_FACTORIAL:
        raise UnsupportedError(f"its order is {n}")
    return zeta.polygamma(n, in_dtype(x, dtype)) if n else gamma.digamma(in_dtype(x, dtype))


@operator("frexp")
def fraction_and_exponent(x: Value) -> tuple[Value, Value]:
    return binary_floats.frexp(x)
