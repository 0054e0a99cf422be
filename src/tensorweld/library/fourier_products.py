"""The Fourier transform as matrix products, for a target that has no procedure for it.

A short transform is a product with a matrix of roots of unity. A power of two is factored into short ones, and any
other length is a convolution whose length is a power of two. Each such power gets a variant of the program.
"""

from __future__ import annotations

import math

import numpy as np

from tensorweld.ir.dtypes import DType, complex64, float64, part_dtype
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.fourier import fitted
from tensorweld.ops import arithmetic, indexing, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, conjugate, select
from tensorweld.ops.fourier import with_mirror_weights
from tensorweld.ops.transcendental import sin, sqrt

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


def _transform(x: Value, bins: Size) -> Value:
    """The first bins, along the last axis. A length that is known only mid-run cannot be factored."""
    hints, length, last = current_builder().graph.hints, x.shape[-1], x.rank - 1
    if (known := hints.value(length)) is None or hints.choose(at_least(_LONGEST_DIRECT, length)):
        return matmul(x, _root_matrix(length, bins, length, x.dtype))
    power = 1 << (known - 1).bit_length()
    if hints.assume(equal(length, power)):
        return views.narrow(_by_factors(views.assume(x, shape=(*x.shape[:-1], power)), power), last, 0, bins)
    hints.assume(at_least(power, length))
    return views.narrow(_by_chirps(x, 2 * power), last, 0, bins)


def _by_factors(x: Value, length: int) -> Value:
    """Cooley and Tukey's step: transform a grid's columns, turn each element, and transform its rows."""
    rows = 1 << length.bit_length() // 2
    columns = length // rows
    grid = views.move_axis(views.reshape(x, shape=(*x.shape[:-1], rows, columns)), -1, -2)
    turned = _transform(grid, rows) * _root_matrix(columns, rows, length, x.dtype)
    spectrum = _transform(views.move_axis(turned, -1, -2), columns)
    return views.reshape(views.move_axis(spectrum, -1, -2), shape=x.shape)


def _by_chirps(x: Value, padded: int) -> Value:
    """Bluestein's algorithm."""
    length, last, steps = x.shape[-1], x.rank - 1, positions([padded], 0)
    distances = arithmetic.minimum(steps, padded - steps)
    chirp = _roots(distances * distances, 2 * length, x.dtype)
    response = _transform(select(distances < from_size(length), conjugate(chirp), 0), padded) * (1 / padded)
    product = _transform(fitted(x, last, padded) * chirp, padded) * response
    return conjugate(_transform(conjugate(product), padded)) * chirp


def by_products(x: Value, *, axis: int, length: Size, form: str, inverse: bool, divisor: str) -> Value:
    """What the op `fourier` computes."""
    size, dtype = length if form == "to_real" else x.shape[axis], np.result_type(x.dtype, complex64)
    x = fitted(with_mirror_weights(x, axis, size), axis, size) if form == "to_real" else astype(x, dtype)
    rows = views.move_axis(x, axis, -1)
    result = conjugate(_transform(conjugate(rows), length)) if inverse else _transform(rows, length)
    result = arithmetic.real(result) if form == "to_real" else result
    if divisor != "one":
        whole = astype(from_size(size), part_dtype(dtype))
        result *= astype(1 / (sqrt(whole) if divisor == "root" else whole), result.dtype)
    return views.move_axis(result, -1, axis)
