"""Products of many matrices."""

from __future__ import annotations

import string
from collections.abc import Sequence

from tensorweld.ir.graph.nodes import Value
from tensorweld.library.matrices.checks import require_square
from tensorweld.ops import views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.linalg.matrices import identity_like

_MOST_FACTORS_AT_ONCE = 12  # The search for their best order grows quickly.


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
