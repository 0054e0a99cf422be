"""Convolving vectors, and the windows that taper them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.common.axes import at_least_vector
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.promotion import in_common_dtype
from tensorweld.ir.dtypes import float64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.signals import convolution, cosine_window
from tensorweld.library.special.bessel import i0
from tensorweld.ops.arithmetic import maximum
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, conjugate, select, widened
from tensorweld.ops.logic import equal
from tensorweld.ops.transcendental import sqrt
from tensorweld.ops.views import flip
from tensorweld.support.errors import ArgumentError, ShapeError


def _convolved(a: Value, v: Value, mode: Any, is_late: Size = 0) -> Value:
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"expected mode to be 'full', 'same' or 'valid', got {mode!r}")
    for each in (a, v):
        if each.rank != 1:
            raise ShapeError(f"expected vectors, got rank {each.rank}")
        current_builder().require(at_least(each.shape[0], 1), ShapeError, "an empty vector cannot be convolved")
    a, v = in_common_dtype(a, v)
    return astype(convolution(widened(a), widened(v), mode, is_late=is_late), a.dtype)


@array_function(np.convolve)
def convolve(a: Value, v: Value, mode: Any = "full") -> Value:
    return _convolved(at_least_vector(a), at_least_vector(v), mode)


@array_function(np.correlate)
def correlate(a: Value, v: Value, mode: Any = "valid") -> Value:
    if a.rank != 1 or v.rank != 1:
        raise ShapeError(f"correlate needs vectors, got ranks {a.rank} and {v.rank}")
    # With a longer `v`, NumPy correlates the other way round and reverses the result.
    is_reversed = symbolic.minimum(symbolic.maximum(v.shape[0] - a.shape[0], 0), 1)
    return _convolved(a, flip(conjugate(v), 0), mode, is_reversed)


def _window(size: Size, profile: Callable[[Value], Value]) -> Value:
    """`profile` takes a ramp from -1 to 1. A window of one point is 1."""
    span = from_size(size - 1)
    ramp = astype(positions((symbolic.maximum(size, 0),), 0, 1 - size, 2), float64) / astype(maximum(span, 1), float64)
    return select(equal(span, 0), 1, profile(ramp))


def _define_window(name: str, profile: Callable[[Value], Value]) -> None:
    @array_function(getattr(np, name), name=name)
    def implementation(M: Size) -> Value:
        return _window(M, profile)


_define_window("bartlett", lambda ramp: 1 - abs(ramp))
_define_window("blackman", partial(cosine_window, weights=(0.42, 0.5, 0.08)))
_define_window("hamming", partial(cosine_window, weights=(0.54, 0.46)))
_define_window("hanning", partial(cosine_window, weights=(0.5, 0.5)))


@array_function(np.kaiser)
def kaiser(M: Size, beta: Value) -> Value:
    steepness = astype(beta, float64)
    return _window(M, lambda ramp: i0(steepness * sqrt(1 - ramp * ramp)) / i0(steepness))
