"""Patterns that see through the views which explicit broadcasting puts around scalars and rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorweld.ir.dtypes import Category, is_a, is_narrow
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.graph.rewrite import Bindings, Pattern
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.views import broadcast, reshape


@dataclass
class Number(Pattern):
    """A tensor full of this number. With `roughly`, exporters may have rounded it in the last place."""

    number: float
    roughly: bool = False

    def match(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        found = uniform_value(value)
        if found is None or not is_a(value.dtype, Category.REAL):
            return
        is_rounded = self.roughly and is_a(value.dtype, Category.FLOAT) and not is_narrow(value.dtype)
        slack = float(np.finfo(value.dtype).eps) * abs(self.number) if is_rounded else 0
        if abs(float(found) - self.number) <= slack:
            yield bound


@dataclass
class Spread(Pattern):
    """`inner`, or a broadcast of it."""

    inner: Pattern

    def match(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        return self.inner.match(value.node.operands[0] if value.node and value.op is broadcast else value, bound)


@dataclass
class Scalar(Pattern):
    """A tensor full of one rank-0 value, which must fit `inner`."""

    inner: Pattern

    def match(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        while value.node and value.op in (broadcast, reshape) and value.rank:
            value = value.node.operands[0]
        return self.inner.match(value, bound) if value.rank == 0 else iter(())
