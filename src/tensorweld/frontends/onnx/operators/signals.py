"""Fourier transforms and the mel filter bank."""

from __future__ import annotations

from tensorweld.frontends.common.operands import as_scalar, known_integer, size_of
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library import fourier, signals
from tensorweld.library.elementwise.complex_parts import as_pairs
from tensorweld.library.splitting import stack
from tensorweld.ops import arithmetic, indexing, views
from tensorweld.ops.creation import from_size, full_like
from tensorweld.ops.elementwise import astype, widened
from tensorweld.support.errors import ShapeError


def _length_of(operand: Value, name: str) -> int:
    """A length picks the algorithm, so it cannot wait until the program runs."""
    length = known_integer(operand, name)
    if length < 1:
        raise ShapeError(f"expected positive {name}, got {length}")
    return length


def _as_complex(x: Value) -> Value:
    """From a last axis that holds either the real part or both."""
    count = current_builder().pin(x.shape[-1]) if x.rank > 1 else 0
    if count not in (1, 2):
        raise ShapeError(f"expected a signal whose last axis has 1 or 2 parts, got {x.type}")
    real, *imaginary = (indexing.element_at(widened(x), x.rank - 1, part) for part in range(count))
    return arithmetic.make_complex(real, imaginary[0] if imaginary else full_like(real, 0))


@operator("DFT")
def dft(
    x: Value, length: Value | None = None, axis: Value | int | None = None, *, inverse: int, onesided: int
) -> Value:
    signal = _as_complex(x)
    axis = views.normalize_axis(-2 if axis is None else known_integer(axis, "axes"), x.rank)
    signal = views.move_axis(signal, axis, -1)
    natural = 2 * signal.shape[-1] - 2 if inverse and onesided else signal.shape[-1]
    size = natural if length is None else _length_of(length, "lengths")
    current_builder().require(at_least(size, 1), ShapeError, "expected a positive length, got ", size)
    if inverse:
        whole = fourier.folded_spectrum(signal, size) if onesided else fourier.fitted(signal, size)
        result = views.move_axis(fourier.inverse_transform(whole), -1, axis)
        parts = [arithmetic.real(result), *([] if onesided else [arithmetic.imag(result)])]
        return astype(stack((part / astype(from_size(size), part.dtype) for part in parts), -1), x.dtype)
    signal = fourier.fitted(signal, size)
    spectrum = views.move_axis(fourier.transform(signal, size // 2 + 1 if onesided else size), -1, axis)
    return astype(as_pairs(spectrum), x.dtype)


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
    spectrum = fourier.transform(_as_complex(frames), size // 2 + 1 if onesided else size)
    return astype(as_pairs(spectrum), x.dtype)


@operator("MelWeightMatrix")
def mel_weights(bands: Value, length: Value, rate: Value, lower: Value, upper: Value, *, output_datatype: int) -> Value:
    band_count, size = size_of(bands, "bands"), size_of(length, "length")
    weights = signals.mel_filters(band_count, size, *map(as_scalar, (rate, lower, upper)))
    return astype(weights, dtype_of(output_datatype, "the result"))
