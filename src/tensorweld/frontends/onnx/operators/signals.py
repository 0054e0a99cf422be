"""Fourier transforms and the mel filter bank."""

from __future__ import annotations

import numpy as np

from tensorweld.frontends.common.operands import as_scalar, known_integer, size_of
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.dtypes import Category, complex64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.graph.op import Kind
from tensorweld.library import fourier, signals
from tensorweld.library.elementwise.complex_parts import as_pairs, from_pairs
from tensorweld.ops import arithmetic, indexing, logic, transcendental, views
from tensorweld.ops.elementwise import astype, cast, select, widened
from tensorweld.ops.fourier import fourier as transform
from tensorweld.support.errors import ShapeError

_KEEP_PARTS = (arithmetic.real, arithmetic.imag, cast, indexing.gather)


def _length_of(operand: Value, name: str) -> int:
    length = known_integer(operand, name)
    if length < 1:
        raise ShapeError(f"expected positive {name}, got {length}")
    return length


def _as_numbers(x: Value) -> Value:
    """From a last axis that holds either the real part or both."""
    count = current_builder().pin(x.shape[-1]) if x.rank > 1 else 0
    if count not in (1, 2):
        raise ShapeError(f"expected a signal whose last axis has 1 or 2 parts, got {x.type}")
    return from_pairs(widened(x)) if count == 2 else indexing.element_at(widened(x), x.rank - 1, 0)


def _spectrum(signal: Value, axis: int, *, onesided: int) -> Value:
    if onesided and is_a(signal.dtype, Category.FLOAT):
        return fourier.half_spectrum(signal, [axis], inverse=False, divisor="one")
    whole = fourier.transform(signal, [axis], inverse=False, divisor="one")
    return views.narrow(whole, axis, 0, signal.shape[axis] // 2 + 1) if onesided else whole


@operator("DFT")
def dft(
    x: Value, length: Value | None = None, axis: Value | int | None = None, *, inverse: int, onesided: int
) -> Value:
    signal = _as_numbers(x)
    axis = views.normalize_axis(-2 if axis is None else known_integer(axis, "axes"), x.rank)
    if axis == signal.rank:
        raise ShapeError(f"the last axis of {x.type} holds the parts, so it cannot be transformed")
    natural = 2 * signal.shape[axis] - 2 if inverse and onesided else signal.shape[axis]
    size = natural if length is None else size_of(length, "length")
    if inverse and onesided:
        half = astype(signal, np.result_type(signal.dtype, complex64))
        return astype(
            views.expand_dims(fourier.real_signal(half, [axis], size, inverse=True, divisor="size"), [-1]), x.dtype
        )
    signal = fourier.fitted(signal, axis, size)
    if inverse:
        return astype(as_pairs(fourier.transform(signal, [axis], inverse=True, divisor="size")), x.dtype)
    return astype(as_pairs(_spectrum(signal, axis, onesided=onesided)), x.dtype)


@operator("STFT")
def stft(x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int) -> Value:
    if x.rank not in (2, 3) or (window is not None and window.rank != 1):
        raise ShapeError(f"expected a signal by batch, time and part, and a vector as the window, got {x.type}")
    hop = _length_of(step, "frame steps")
    x = views.expand_dims(x, [2]) if x.rank == 2 else x  # As PyTorch exports a real signal.
    size = (
        _length_of(length, "frame lengths") if length is not None else x.shape[1] if window is None else window.shape[0]
    )
    frames = widened(signals.frames(x, 1, size, hop))
    if window is not None:
        window = views.conform(window, (size,), "expected a window of ", size, " samples, got shape ", window.shape)
        frames *= views.expand_dims(widened(window), [1])
    return astype(as_pairs(_spectrum(_as_numbers(frames), 2, onesided=onesided)), x.dtype)


@operator("Atan")
def arc_tangent(x: Value) -> Value:
    """Exporters write a spectrum's phase as `Atan(imag / real)`. An empty bin has the phase 0, as it had in the source.

    In ONNX Runtime rounding noise keeps that from being 0 / 0. Here the first and last bins are exactly real.
    """
    parts = x.node.operands if x.node and x.op is arithmetic.divide else ()
    if not parts or not all(map(_is_part_of_a_spectrum, parts)):
        return transcendental.atan(x)
    return select(logic.equal(parts[0], 0) & logic.equal(parts[1], 0), 0, transcendental.atan(x))


def _is_part_of_a_spectrum(x: Value) -> bool:
    while x.node and x.node.operands and (x.node.op.kind is Kind.INJECTIVE or x.op in _KEEP_PARTS):
        x = x.node.operands[0]
    return x.op is transform


@operator("MelWeightMatrix")
def mel_weights(bands: Value, length: Value, rate: Value, lower: Value, upper: Value, *, output_datatype: int) -> Value:
    band_count, size = size_of(bands, "bands"), size_of(length, "length")
    weights = signals.mel_filters(band_count, size, *map(as_scalar, (rate, lower, upper)))
    return astype(weights, dtype_of(output_datatype, "the result"))
