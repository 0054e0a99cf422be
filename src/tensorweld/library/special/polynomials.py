"""The classical orthogonal polynomials, each element at a degree of its own, by their recurrences."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorweld.ir.dtypes import bool_, float64, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, maximum
from tensorweld.library.guards import largest_size
from tensorweld.ops.control import repeat
from tensorweld.ops.creation import from_size, full_like, number
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.views import broadcast_together, expand_dims


class Family(NamedTuple):
    """That of degree 0 is 1. `following(x, k, previous, current)` gives that of degree `k + 1`."""

    first: Callable[[Value], Value]
    following: Callable[[Value, Value, Value, Value], Value]

    def __call__(self, x: Value, degree: Value) -> Value:
        """A degree is rounded towards 0, and a negative one gives 0."""
        wide, degree = broadcast_together(astype(x, float64), astype(degree, int64))

        def step(done: Size, goes_on: Value, previous: Value, current: Value) -> list[Value]:
            k = from_size(done + 1)
            return [
                goes_on,
                current,
                select(k < degree, self.following(wide, astype(k, float64), previous, current), current),
            ]

        steps = maximum(largest_size(expand_dims(degree, [0]), "degree"), 1) - 1
        _, _, found = repeat([number(True, bool_), full_like(wide, 1), self.first(wide)], step, steps)
        return astype(select(degree > 0, found, astype(degree >= 0, float64)), x.dtype)


def _chebyshev(slope: int, offset: int) -> Family:
    return Family(lambda x: x * slope + offset, lambda x, _, previous, current: 2 * x * current - previous)


CHEBYSHEV = {"t": _chebyshev(1, 0), "u": _chebyshev(2, 0), "v": _chebyshev(2, -1), "w": _chebyshev(2, 1)}
physicists_hermite = Family(lambda x: 2 * x, lambda x, k, previous, current: 2 * (x * current - k * previous))
probabilists_hermite = Family(lambda x: x, lambda x, k, previous, current: x * current - k * previous)
laguerre = Family(lambda x: 1 - x, lambda x, k, previous, current: ((2 * k + 1 - x) * current - k * previous) / (k + 1))
legendre = Family(lambda x: x, lambda x, k, previous, current: ((2 * k + 1) * x * current - k * previous) / (k + 1))
