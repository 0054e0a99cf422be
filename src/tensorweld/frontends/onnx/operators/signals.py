"""Fourier transforms and the mel filter bank.

A short transform is a product with a matrix of roots of unity, which runs on the tuned matmul. A long one is
factored into short ones, or, if its length is prime, is a convolution of a length that can be factored.
"""

from __future__ import annotations

import math

import numpy as np

from tensorweld.frontends.onnx.operators.padding import pad_axis
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.frontends.operands import as_scalar, known_integer, size_of
from tensorweld.ir import symbolic
from tensorweld.ir.builder import Builder
from tensorweld.ir.conditions import at_least
from tensorweld.ir.dtypes import DType, float64
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import Size
from tensorweld.ops import arithmetic, indexing, logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_array, from_size, full_like, positions, require_shape
from tensorweld.ops.elementwise import astype, conjugate, select, widened
from tensorweld.ops.transcendental import expm1, log1p, sin

_LONGEST_DIRECT = 512  # The matrix then takes 2 MiB.


def _length_of(operand: Value, name: str) -> int:
    """A length picks the algorithm, so it cannot wait until the program runs."""
    length = known_integer(operand, name)
    if length < 1:
        raise ShapeError(f"expected positive {name}, got {length}")
    return length


def _roots(exponents: Value, period: Size, dtype: DType) -> Value:
    """`exp(-2 pi i exponents / period)`, read from a table with one turn of them."""
    builder = exponents.builder
    count = from_size(builder, period)
    quarters = positions(builder, [period], 0, step=4)
    turn = arithmetic.make_complex(_sine(quarters + count, count), -_sine(quarters, count))
    return indexing.gather(astype(turn, dtype), arithmetic.remainder(exponents, count))


def _sine(steps: Value, quarter: Value) -> Value:
    """With `quarter` steps to a right angle. It folds the steps first, so that zeros and symmetries are exact."""
    folded = abs(arithmetic.remainder(steps - quarter, 4 * quarter) - 2 * quarter) - quarter
    return sin(astype(folded, float64) / astype(quarter, float64) * (math.pi / 2))


def _root_matrix(builder: Builder, rows: Size, columns: Size, period: Size, dtype: DType) -> Value:
    return _roots(positions(builder, (rows, columns), 0) * positions(builder, (rows, columns), 1), period, dtype)


def _transform(x: Value, bins: Size) -> Value:
    """The first bins of the transform along the last axis of a complex tensor."""
    builder, length = x.builder, x.shape[-1]
    # A length that is known only mid-run cannot be factored.
    if not builder.is_known_on_entry(length) or builder.decide(at_least(_LONGEST_DIRECT, length)):
        return matmul(x, _root_matrix(builder, length, bins, length, x.dtype))
    length = builder.pin(length)
    x = views.reshape(x, shape=(*x.shape[:-1], length))
    rows = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    return views.narrow(
        _by_factors(x, rows, length // rows) if rows > 1 else _by_chirps(x, length), x.rank - 1, 0, bins
    )


def _by_factors(x: Value, rows: int, columns: int) -> Value:
    """Cooley and Tukey's step: transform a grid's columns, turn each element, and transform its rows."""
    grid = views.move_axis(views.reshape(x, shape=(*x.shape[:-1], rows, columns)), -1, -2)
    turned = _transform(grid, rows) * _root_matrix(x.builder, columns, rows, rows * columns, x.dtype)
    spectrum = _transform(views.move_axis(turned, -1, -2), columns)
    return views.reshape(views.move_axis(spectrum, -1, -2), shape=x.shape)


def _by_chirps(x: Value, length: int) -> Value:
    """Bluestein's algorithm."""
    padded, last = 1 << (2 * length - 2).bit_length(), x.rank - 1
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    weights, response = (from_array(x.builder, each.astype(x.dtype)) for each in (chirp, np.fft.fft(kernel) / padded))
    product = _transform(pad_axis(x * weights, last, 0, padded - length), padded) * response
    return views.narrow(conjugate(_transform(conjugate(product), padded)), last, 0, length) * weights


def _as_complex(x: Value) -> Value:
    """From a last axis that holds either the real part or both."""
    count = x.builder.pin(x.shape[-1]) if x.rank > 1 else 0
    if count not in (1, 2):
        raise ShapeError(f"expected a signal whose last axis has 1 or 2 parts, got {x.type}")
    real, *imaginary = (indexing.element_at(widened(x), x.rank - 1, part) for part in range(count))
    return arithmetic.make_complex(real, imaginary[0] if imaginary else full_like(real, 0))


def _joined(dtype: DType, *parts: Value) -> Value:
    return views.concat(*(views.expand_dims(astype(part, dtype), [-1]) for part in parts), axis=-1)


def _fitted(x: Value, length: Size) -> Value:
    """Cut, or padded with zeros, along the last axis."""
    kept = symbolic.minimum(x.shape[-1], length)
    fitted = pad_axis(views.narrow(x, x.rank - 1, 0, kept), x.rank - 1, 0, length - kept)
    return views.reshape(fitted, shape=(*x.shape[:-1], length))


@operator("DFT")
def dft(
    x: Value, length: Value | None = None, axis: Value | int | None = None, *, inverse: int, onesided: int
) -> Value:
    signal = _as_complex(x)
    axis = views.normalize_axis(-2 if axis is None else known_integer(axis, "axes"), x.rank)
    signal = views.move_axis(signal, axis, -1)
    natural = 2 * signal.shape[-1] - 2 if inverse and onesided else signal.shape[-1]
    size = natural if length is None else _length_of(length, "lengths")
    x.builder.require(at_least(size, 1), ShapeError, "expected a positive length, got ", size)
    if inverse and onesided:
        # Each bin stands for its mirror image too, unless it is its own.
        signal = _fitted(signal, size // 2 + 1)
        is_own = logic.equal(
            arithmetic.remainder(positions(x.builder, signal.shape[-1:], 0, step=2), from_size(x.builder, size)), 0
        )
        signal = select(is_own, signal, signal + signal)
    signal = _fitted(signal, size)
    if inverse:
        spectrum = views.move_axis(_transform(conjugate(signal), size), -1, axis)
        real = arithmetic.real(spectrum)
        scale = astype(from_size(x.builder, size), real.dtype)
        return _joined(x.dtype, real / scale, *([] if onesided else [-arithmetic.imag(spectrum) / scale]))
    spectrum = views.move_axis(_transform(signal, size // 2 + 1 if onesided else size), -1, axis)
    return _joined(x.dtype, arithmetic.real(spectrum), arithmetic.imag(spectrum))


@operator("STFT")
def stft(x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int) -> Value:
    if x.rank not in (2, 3) or (window is not None and window.rank != 1):
        raise ShapeError(f"expected a signal by batch, time and part, and a vector as the window, got {x.type}")
    builder, hop = x.builder, _length_of(step, "frame steps")
    x = views.expand_dims(x, [2]) if x.rank == 2 else x  # As PyTorch exports a real signal.
    size = (
        _length_of(length, "frame lengths") if length is not None else x.shape[1] if window is None else window.shape[0]
    )
    builder.require(at_least(x.shape[1], size), ShapeError, "expected a frame of ", size, " samples, got ", x.shape[1])
    shape = ((x.shape[1] - size) // hop + 1, size)
    places = positions(builder, shape, 0, step=hop) + positions(builder, shape, 1)
    frames = widened(indexing.gather(x, *indexing.coordinates(x, {1: places}, 1)))
    if window is not None:
        window = views.conform(window, (size,), "expected a window of ", size, " samples, got shape ", window.shape)
        frames *= views.expand_dims(widened(window), [1])
    spectrum = _transform(_as_complex(frames), size // 2 + 1 if onesided else size)
    return _joined(x.dtype, arithmetic.real(spectrum), arithmetic.imag(spectrum))


@operator("MelWeightMatrix")
def mel_weights(bands: Value, length: Value, rate: Value, lower: Value, upper: Value, *, output_datatype: int) -> Value:
    """Triangles whose corners are whole bins, evenly spaced on the mel scale."""
    builder, band_count, size = bands.builder, size_of(bands, "bands"), size_of(length, "length")
    require_shape(builder, (band_count, size))
    low, high = (log1p(astype(as_scalar(edge), float64) / 700) for edge in (lower, upper))
    count = astype(from_size(builder, band_count + 2), float64)
    hertz = expm1(astype(positions(builder, [band_count + 2], 0), float64) * ((high - low) / count) + low) * 700
    samples, per_second = astype(from_size(builder, size + 1), float64), astype(as_scalar(rate), float64)
    corners = arithmetic.floor(hertz * samples / per_second)
    left, centre, right = (views.narrow(corners, 0, start, band_count) for start in range(3))
    bins = astype(positions(builder, (size // 2 + 1, band_count), 0), float64)
    slopes = select(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    weights = select(logic.equal(bins, centre), 1, select((bins > left) & (bins < right), slopes, 0))
    return astype(weights, dtype_of(output_datatype, "the result"))
