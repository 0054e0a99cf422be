"""`np.fft`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, as_axes, as_size, as_tracer, is_sequence
from tensorweld.ir.dtypes import Category, DType, complex64, float64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import fourier
from tensorweld.library.repeating import roll
from tensorweld.ops import views
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import DivisionByZeroError, DTypeError, IndexingError, ShapeError


class Transform(NamedTuple):
    """`form` is that of the op `fourier`, for the last of the axes."""

    form: str
    inverse: bool

    def __call__(self, x: Value, lengths: list[Size | None], axes: Axes, norm: Any) -> Value:
        """A length of None leaves its axis as it is."""
        divisor = fourier.divisor_for("backward" if norm is None else norm, inverse=self.inverse)
        if self.form == "from_real" and is_a(x.dtype, Category.COMPLEX):
            raise DTypeError(f"expected a real signal, got {x.dtype}; take its real part, or use the full transform")
        if any(not -x.rank <= axis < x.rank for axis in axes) or not (axes or self.form == "complex"):
            raise IndexingError(f"cannot transform axes {axes} of an array with {x.rank} axes")
        if not axes:
            return x
        source, x = x.dtype, x if is_a(x.dtype, Category.INEXACT) else astype(x, float64)
        axes, way = tuple(axis % x.rank for axis in axes), {"inverse": self.inverse, "divisor": divisor}
        if self.form == "to_real":
            x = _each_axis(astype(x, np.result_type(x.dtype, complex64)), lengths[:-1], axes[:-1], way)
            length = 2 * x.shape[axes[-1]] - 2 if lengths[-1] is None else lengths[-1]
            signal = fourier.real_signal(x, axes[-1:], length, **way)  # type: ignore[arg-type]
            return astype(signal, source) if source == np.float16 and len(axes) == 1 else signal
        if self.form == "from_real":
            x = fourier.half_spectrum(_fitted(x, axes[-1], lengths[-1]), axes[-1:], **way)  # type: ignore[arg-type]
            return _each_axis(x, lengths[-2::-1], axes[-2::-1], way)
        return _each_axis(x, lengths[::-1], axes[::-1], way)


def _fitted(x: Value, axis: int, length: Size | None) -> Value:
    return x if length is None else fourier.fitted(x, axis, length)


def _each_axis(x: Value, lengths: list[Size | None], axes: Axes, way: dict[str, Any]) -> Value:
    for length, axis in zip(lengths, axes):
        x = fourier.transform(_fitted(x, axis, length), [axis], **way)
    return x


def lengths_and_axes(x: Value, shape: Any, axes: Any) -> tuple[list[Size | None], Axes]:
    """From the `s` and `axes` of a transform over several axes. A length of -1 is the axis's own."""
    given = None if shape is None else list(shape) if is_sequence(shape) else [shape]
    listed = tuple(range(-(x.rank if given is None else len(given)), 0)) if axes is None else as_axes(axes)
    if given is None:
        return [None] * len(listed), listed
    if len(given) != len(listed):
        raise ShapeError(f"expected a length for each of the axes {listed}, got {len(given)}")
    lengths = [None if each is None else as_size(each) for each in given]
    own = [x.shape[views.normalize_axis(axis, x.rank)] for axis in listed]
    return [size if each is not None and _is_minus_one(each) else each for each, size in zip(lengths, own)], listed


def _is_minus_one(length: Size) -> bool:
    builder, condition = current_builder(), equal(length, -1)
    return condition.truth() is not False and builder.is_known_on_entry(length) and builder.decide(condition)


# By the name of the transform along one axis.
TRANSFORMS = {
    "fft": Transform("complex", inverse=False),
    "ifft": Transform("complex", inverse=True),
    "rfft": Transform("from_real", inverse=False),
    "irfft": Transform("to_real", inverse=True),
    "hfft": Transform("to_real", inverse=False),
    "ihfft": Transform("from_real", inverse=True),
}


def _define(name: str, transform: Transform) -> None:
    @array_function(getattr(np.fft, name), name=name, takes_out=True)
    def along_one(a: Value, n: Size | None = None, axis: int = -1, norm: Any = None) -> Value:
        return transform(a, [n], (axis,), norm)

    def define_over_several(name: str, default_axes: Axes | None) -> None:
        @array_function(getattr(np.fft, name), name=name, takes_out=True)
        def over_several(a: Value, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Any:
            return transform(a, *lengths_and_axes(a, s, axes), norm)

    if "h" not in name:
        define_over_several(f"{name}2", (-2, -1))
        define_over_several(f"{name}n", None)


for _name, _transform in TRANSFORMS.items():
    _define(_name, _transform)


def _shifted(x: Value, axes: Axes | None, direction: int) -> Value:
    for axis in range(x.rank) if axes is None else axes:
        x = roll(x, direction * (x.shape[views.normalize_axis(axis, x.rank)] // 2), axis)
    return x


@array_function(np.fft.fftshift)
def fftshift(x: Value, axes: Axes | None = None) -> Value:
    return _shifted(x, axes, 1)


@array_function(np.fft.ifftshift)
def ifftshift(x: Value, axes: Axes | None = None) -> Value:
    return _shifted(x, axes, -1)


def _frequencies(bins: Value, count: Size, spacing: Any, dtype: DType | None) -> Any:
    current_builder().require(~equal(count, 0), DivisionByZeroError, "float division by zero")
    frequencies = as_tracer(bins) * (1.0 / (as_tracer(from_size(count)) * spacing))
    return frequencies if dtype is None else frequencies.astype(dtype)


@array_function(np.fft.fftfreq)
def fftfreq(n: Size, d: Any = 1.0, *, dtype: DType | None = None) -> Any:
    require_shape([n])
    bins = positions([n], 0)
    return _frequencies(select(bins < from_size((n + 1) // 2), bins, bins - from_size(n)), n, d, dtype)


@array_function(np.fft.rfftfreq)
def rfftfreq(n: Size, d: Any = 1.0, *, dtype: DType | None = None) -> Any:
    require_shape([n])
    return _frequencies(positions([n // 2 + 1], 0), n, d, dtype)
