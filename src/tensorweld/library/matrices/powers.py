"""Products of many matrices, and the exponential."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from functools import reduce

from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, maximum
from tensorweld.library.guards import largest_size
from tensorweld.library.matrices.checks import require_square, square
from tensorweld.library.matrices.solving import Factored
from tensorweld.ops import views
from tensorweld.ops.arithmetic import add, ceil
from tensorweld.ops.contractions import matmul
from tensorweld.ops.control import repeat
from tensorweld.ops.creation import from_size, number
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.linalg.matrices import identity_like
from tensorweld.ops.logic import isfinite
from tensorweld.ops.markers import stop_gradient
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.ops.transcendental import exp2, log2

_MOST_FACTORS_AT_ONCE = 12  # The search for their best order grows quickly.
_PADE_DEGREE, _PADE_RADIUS = 13, 5.37  # Up to this norm, the approximation is exact in float64.


def matrix_power(a: Value, exponent: int) -> Value:
    """By repeated squaring. The exponent is not negative."""
    require_square(a)
    if exponent == 0:
        return identity_like(a)
    if exponent == 1:
        return a
    half = matrix_power(a, exponent // 2)
    return matmul(matmul(half, half), a) if exponent % 2 else matmul(half, half)


def chained_product(factors: Sequence[Value]) -> Value:
    """In the order that is cheapest for their sizes. They are matrices, but either end may be a vector."""
    if len(factors) > _MOST_FACTORS_AT_ONCE:
        return chained_product([chained_product(factors[:_MOST_FACTORS_AT_ONCE]), *factors[_MOST_FACTORS_AT_ONCE:]])
    fitting = [factors[0]]
    for factor in factors[1:]:  # `einsum` would broadcast an inner size of 1.
        message = "cannot multiply shapes ", fitting[-1].shape, " and ", factor.shape
        fitting.append(views.conform(factor, (fitting[-1].shape[-1], *factor.shape[1:]), *message))
    terms = [string.ascii_lowercase[at : at + 2] for at in range(len(factors))]
    terms[0], terms[-1] = terms[0][-factors[0].rank :], terms[-1][: factors[-1].rank]
    return einsum(*fitting, equation=f"{','.join(terms)}->{terms[0][:-1]}{terms[-1][1:]}")


def _pade_coefficient(power: int) -> float:
    return math.comb(_PADE_DEGREE, power) / math.perm(2 * _PADE_DEGREE, power)


def matrix_exponential(a: Value) -> Value:
    """Higham's scaling and squaring: a rational approximation at a small fraction of each matrix, which is squared."""
    a, axes = square(a), [a.rank - 2, a.rank - 1]
    norm = reduce_max(reduce_sum(abs(stop_gradient(a)), axes=axes[:1]), axes=axes[1:])
    halvings = select(isfinite(norm) & (norm > _PADE_RADIUS), ceil(log2(norm / _PADE_RADIUS)), 0)
    x = a * astype(exp2(-halvings), a.dtype)
    second = matmul(x, x)
    fourth = matmul(second, second)
    evens = identity_like(x), second, fourth, matmul(fourth, second)

    def every_other_term(first: int) -> Value:
        low, high = (
            reduce(add, (evens[at] * _pade_coefficient(start + 2 * at) for at in places))
            for start, places in ((first, range(4)), (first + 6, range(1, 4)))
        )
        return low + matmul(evens[3], high)

    even, odd = every_other_term(0), matmul(x, every_other_term(1))

    def squared(step: Size, goes_on: Value, y: Value) -> list[Value]:
        return [goes_on, select(astype(from_size(step), halvings.dtype) < halvings, matmul(y, y), y)]

    most = largest_size(astype(halvings, int64), "squarings")
    return repeat([number(True, bool_), Factored.of(even - odd).solve(even + odd)], squared, maximum(most, 0))[1]
