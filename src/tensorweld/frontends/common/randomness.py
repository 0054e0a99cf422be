"""Keys for the random operators, which have none of their own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import element_at
from tensorweld.ops.random import key_from_seed
from tensorweld.runtime.models.demands import NeedsRandomState

# Odd and large, so that the keys of different draws, calls and iterations do not run into each other.
_STRIDE = 0x5851F42D4C957F2D


@dataclass(frozen=True)
class Keys:
    """`state` is the model's hidden input, and `iterations` are the counters of the enclosing loops."""

    state: Value | None
    iterations: tuple[Value, ...] = ()
    _draws: Iterator[int] = field(default_factory=itertools.count)

    def within(self, iteration: Value) -> Keys:
        return replace(self, iterations=(*self.iterations, iteration))

    def new(self, seed: float | None) -> Value:
        """With a seed, the key depends only on that and on how many calls the model has had."""
        if self.state is None:
            raise NeedsRandomState
        entropy, call = (element_at(self.state, 0, position) for position in (0, 1))
        mixed = entropy + next(self._draws) if seed is None else call * _STRIDE + int(np.float64(seed).view(int64))
        for iteration in self.iterations:
            mixed = mixed * _STRIDE + astype(iteration, int64)
        return key_from_seed(mixed)
