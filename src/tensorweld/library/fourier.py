"""Fourier transforms over several axes. `divisor` says what each divides by: "one", "size" or "root"."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import with_entry
from tensorweld.library.padding import pad_axis
from tensorweld.ops import views
from tensorweld.ops.elementwise import widened
from tensorweld.ops.fourier import fourier
from tensorweld.support.errors import ArgumentError, ShapeError


def divisor_for(norm: str, *, inverse: bool) -> str:
    """`norm` names the direction that divides by the size. With "ortho", both divide by its root."""
    if norm not in ("backward", "forward", "ortho"):
        raise ArgumentError(f'expected the norm "backward", "ortho" or "forward", got {norm!r}')
    return "root" if norm == "ortho" else "size" if (norm == "backward") == inverse else "one"


def require_points(size: Size) -> None:
    current_builder().require(at_least(size, 1), ShapeError, "a Fourier transform needs at least one point, got ", size)


def fitted(x: Value, axis: int, length: Size) -> Value:
    """Cut, or padded with zeros."""
    require_points(length)
    if current_builder().resolve(length) == x.shape[axis]:
        return x
    kept = symbolic.minimum(x.shape[axis], length)
    padded = pad_axis(views.narrow(x, axis, 0, kept), axis, 0, length - kept)
    return views.reshape(padded, shape=with_entry(x.shape, axis, length))


def transform(x: Value, axes: Sequence[int], *, inverse: bool, divisor: str) -> Value:
    """Of real or complex numbers."""
    for axis in reversed(axes):
        require_points(x.shape[axis])
        form = "complex" if is_a(x.dtype, Category.COMPLEX) else "from_real"
        x = fourier(widened(x), axis=axis, length=x.shape[axis], form=form, inverse=inverse, divisor=divisor)
    return x


def half_spectrum(x: Value, axes: Sequence[int], *, inverse: bool, divisor: str) -> Value:
    """Of real numbers. Along the last of the axes, it leaves out the bins that mirror others."""
    *others, last = axes
    require_points(x.shape[last])
    half = fourier(
        widened(x), axis=last, length=x.shape[last] // 2 + 1, form="from_real", inverse=inverse, divisor=divisor
    )
    return transform(half, others, inverse=inverse, divisor=divisor)


def real_signal(half: Value, axes: Sequence[int], length: Size, *, inverse: bool, divisor: str) -> Value:
    """Undoes `half_spectrum`. The signal has this length along the last of the axes."""
    *others, last = axes
    require_points(length)
    half = transform(fitted(half, last, length // 2 + 1), others, inverse=inverse, divisor=divisor)
    return fourier(half, axis=last, length=length, form="to_real", inverse=inverse, divisor=divisor)
