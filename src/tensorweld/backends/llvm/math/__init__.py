"""Vector math, written out as LLVM IR so that generated code needs no math library.

Each function takes float32 or float64 registers of one type, with any lane count, and follows NumPy for NaN,
infinities, signed zeros and subnormal numbers. A lane's result depends on that lane's input alone.
docs/accuracy.md lists the errors.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.backends.llvm.builder import Reg
from tensorweld.backends.llvm.math.error_function import erf, erfc, normal_cdf
from tensorweld.backends.llvm.math.exact import fmod, nextafter
from tensorweld.backends.llvm.math.exponential import exp, exp2, exp_nonpositive, expm1, softmax_weight
from tensorweld.backends.llvm.math.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from tensorweld.backends.llvm.math.inverse_trigonometric import acos, asin, atan, atan2
from tensorweld.backends.llvm.math.logarithm import log, log1p, log2, log10
from tensorweld.backends.llvm.math.power import cbrt, hypot, modulus, pow
from tensorweld.backends.llvm.math.trigonometric import cos, sin, tan

_FAMILIES: list[list[Callable[..., Reg]]] = [
    [exp, exp2, expm1, exp_nonpositive, softmax_weight],
    [log, log1p, log2, log10],
    [erf, erfc, normal_cdf],
    [sin, cos, tan],
    [asin, acos, atan, atan2],
    [sinh, cosh, tanh, asinh, acosh, atanh],
    [pow, cbrt, hypot, modulus],
    [fmod, nextafter],
]

FUNCTIONS = {function.__name__: function for family in _FAMILIES for function in family}
