"""Discrete Fourier transforms along the last axis of a complex tensor. None of them divides by the length.

A short transform is a product with a matrix of roots of unity, which runs on the tuned matmul. A long one is
factored into short ones, or, if its length is prime, is a convolution of a length that can be factored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import DType, float64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import decided
from tensorweld.library.padding import pad_axis
from tensorweld.ops import arithmetic, indexing, logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_array, from_size, positions
from tensorweld.ops.elementwise import astype, conjugate, select
from tensorweld.ops.transcendental import sin

_LONGEST_DIRECT = 512  # The matrix then takes 2 MiB.


def _roots(exponents: Value, period: Size, dtype: DType) -> Value:
    """`exp(-2 pi i exponents / period)`, read from a table with one turn of them."""
    count = from_size(period)
    quarters = positions([period], 0, step=4)
    turn = arithmetic.make_complex(_sine(quarters + count, count), -_sine(quarters, count))
    return indexing.gather(astype(turn, dtype), arithmetic.remainder(exponents, count))


def _sine(steps: Value, quarter: Value) -> Value:
    """With `quarter` steps to a right angle. It folds the steps first, so that zeros and symmetries are exact."""
    folded = abs(arithmetic.remainder(steps - quarter, 4 * quarter) - 2 * quarter) - quarter
    return sin(astype(folded, float64) / astype(quarter, float64) * (math.pi / 2))


def _root_matrix(rows: Size, columns: Size, period: Size, dtype: DType) -> Value:
    return _roots(positions((rows, columns), 0) * positions((rows, columns), 1), period, dtype)


def transform(x: Value, bins: Size) -> Value:
    """The first bins of the transform."""
    length = x.shape[-1]
    # A length that is known only mid-run cannot be factored.
    if decided(at_least(_LONGEST_DIRECT, length)) is not False:
        return matmul(x, _root_matrix(length, bins, length, x.dtype))
    limits.ELEMENTS.enforce(length := current_builder().pin(length))
    x = views.reshape(x, shape=(*x.shape[:-1], length))
    rows = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    return views.narrow(
        _by_factors(x, rows, length // rows) if rows > 1 else _by_chirps(x, length), x.rank - 1, 0, bins
    )


def _by_factors(x: Value, rows: int, columns: int) -> Value:
    """Cooley and Tukey's step: transform a grid's columns, turn each element, and transform its rows."""
    grid = views.move_axis(views.reshape(x, shape=(*x.shape[:-1], rows, columns)), -1, -2)
    turned = transform(grid, rows) * _root_matrix(columns, rows, rows * columns, x.dtype)
    spectrum = transform(views.move_axis(turned, -1, -2), columns)
    return views.reshape(views.move_axis(spectrum, -1, -2), shape=x.shape)


def _by_chirps(x: Value, length: int) -> Value:
    """Bluestein's algorithm."""
    padded, last = 1 << (2 * length - 2).bit_length(), x.rank - 1
    limits.EXPANDED_BYTES.enforce(padded * x.dtype.itemsize)
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    weights, response = (from_array(each.astype(x.dtype)) for each in (chirp, np.fft.fft(kernel) / padded))
    product = transform(pad_axis(x * weights, last, 0, padded - length), padded) * response
    return views.narrow(conjugate(transform(conjugate(product), padded)), last, 0, length) * weights


def transform_axes(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = views.move_axis(transform(views.move_axis(x, axis, -1), x.shape[axis]), -1, axis)
    return x


def inverse_transform(x: Value) -> Value:
    return conjugate(transform(conjugate(x), x.shape[-1]))


def fitted(x: Value, length: Size) -> Value:
    """Cut, or padded with zeros, along the last axis."""
    kept = symbolic.minimum(x.shape[-1], length)
    padded = pad_axis(views.narrow(x, x.rank - 1, 0, kept), x.rank - 1, 0, length - kept)
    return views.reshape(padded, shape=(*x.shape[:-1], length))


def folded_spectrum(half: Value, length: Size) -> Value:
    """From the first half of a real signal's spectrum, one whose inverse has that signal as its real part."""
    half = fitted(half, length // 2 + 1)
    # Each bin stands for its mirror image too, unless it is its own.
    doubled = positions(half.shape[-1:], 0, step=2)
    is_own = logic.equal(arithmetic.remainder(doubled, from_size(length)), 0)
    return fitted(select(is_own, half, half + half), length)
