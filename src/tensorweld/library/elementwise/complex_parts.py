"""Functions of the real and imaginary parts of numbers."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.splitting import stack
from tensorweld.ops.arithmetic import imag, make_complex, real
from tensorweld.ops.views import conform, narrow, squeeze


def on_each_part(x: Value, change: Callable[[Value], Value]) -> Value:
    if is_a(x.dtype, Category.COMPLEX):
        return make_complex(change(real(x)), change(imag(x)))
    return change(x)


def squared_magnitude(x: Value) -> Value:
    if not is_a(x.dtype, Category.COMPLEX):
        return x * x
    return squared_magnitude(real(x)) + squared_magnitude(imag(x))


def as_pairs(z: Value) -> Value:
    """The real and the imaginary part, along a new last axis."""
    return stack([real(z), imag(z)], -1)


def from_pairs(x: Value) -> Value:
    pairs = conform(x, (*x.shape[:-1], 2), "expected a last axis of size 2, got shape ", x.shape)
    return squeeze(make_complex(*(narrow(pairs, x.rank - 1, half, 1) for half in (0, 1))), [-1])
