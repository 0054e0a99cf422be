"""The modified Bessel functions of the first kind, of orders 0 and 1. A scaled one is divided by `exp(abs(x))`."""

from __future__ import annotations

import math
import operator
from functools import partial
from itertools import accumulate

from tensorweld.ir.graph.nodes import Value
from tensorweld.library.special.series import in_float64, polynomial
from tensorweld.ops.elementwise import select
from tensorweld.ops.transcendental import exp, sqrt

# With these, the power series below the boundary and the asymptotic one above it are both exact in float64.
_BOUNDARY = 20
_POWER_TERMS = 36
_ASYMPTOTIC_TERMS = 26


def _bessel(order: int, x: Value, *, is_scaled: bool) -> Value:
    size = abs(x)
    is_small = size < _BOUNDARY
    small, large = select(is_small, x, 0), select(is_small, _BOUNDARY, size)
    powers = [1 / (4**k * math.factorial(k) * math.factorial(k + order)) for k in range(_POWER_TERMS)]
    near = polynomial(small * small, powers)
    ratios = (((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS))
    terms = list(accumulate(ratios, operator.mul, initial=1 / math.sqrt(math.tau)))
    far = polynomial(1 / large, terms) / sqrt(large)
    if order:
        near, far = near * small * 0.5, select(x < 0, -far, far)
    if is_scaled:
        return select(is_small, near * exp(-abs(small)), far)
    return select(is_small, near, far * exp(large))


i0 = in_float64(partial(_bessel, 0, is_scaled=False))
i1 = in_float64(partial(_bessel, 1, is_scaled=False))
scaled_i0 = in_float64(partial(_bessel, 0, is_scaled=True))
scaled_i1 = in_float64(partial(_bessel, 1, is_scaled=True))
