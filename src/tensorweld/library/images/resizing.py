"""Resizing one axis of an image, with PyTorch's conventions.

A `step` is the scalar distance between two of the result's elements in the image.
By default it follows from the two sizes.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from tensorweld.ir.dtypes import DType, float32, float64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.repeating import repeat_evenly
from tensorweld.ops.arithmetic import floor, maximum
from tensorweld.ops.elementwise import astype
from tensorweld.ops.images import sampling

# What stays in place: the image's outer edges, the centres of its corner elements, or that of its first element.
Alignment: TypeAlias = Literal["edges", "corners", "origin"]


def even_step(x: Value, axis: int, size: Size, alignment: Alignment, dtype: DType = float64) -> Value:
    old, new = (sampling.float_size(x, each, dtype) for each in (x.shape[axis], size))
    return (old - 1) / maximum(new - 1, 1) if alignment == "corners" else old / new


def places(x: Value, axis: int, size: Size, dtype: DType) -> Value:
    return astype(sampling.counting(x, x.rank, axis, size), dtype)


def nearest(x: Value, axis: int, size: Size, step: Value | None = None) -> Value:
    """The element at or before each coordinate."""
    if step is None and isinstance(factor := symbolic.exact_quotient(size, x.shape[axis]), int):
        return repeat_evenly(x, factor, axis)
    # In float32, so that a coordinate that is all but a whole number falls as it does in PyTorch and Paddle.
    step = even_step(x, axis, size, "origin", float32) if step is None else astype(step, float32)
    return sampling.pick(x, axis, floor(places(x, axis, size, float32) * step))


def filtered(
    x: Value,
    axis: int,
    size: Size,
    mode: str,
    alignment: Alignment,
    step: Value | None = None,
    *,
    antialias: bool = False,
) -> Value:
    """For floats of 32 bits or more, and the mode "linear" or "cubic". `antialias` allows no larger step."""
    step = even_step(x, axis, size, alignment) if step is None else astype(step, float64)
    place = places(x, axis, size, float64)
    coordinate = (place + 0.5) * step - 0.5 if alignment == "edges" else place * step
    kernel = sampling.LINEAR if mode == "linear" else sampling.cubic(-0.5 if antialias else -0.75)
    if not antialias:
        return resampled(x, axis, coordinate, kernel)
    most = symbolic.ceil_div(x.shape[axis], symbolic.maximum(size, 1))
    return resampled(x, axis, coordinate, kernel, Widening(step, most), excludes_outside=True)


class Widening(NamedTuple):
    """Against aliasing, a filter is stretched by the step where that is above 1. No step is above `most`."""

    step: Value
    most: Size


def resampled(
    x: Value,
    axis: int,
    coordinate: Value,
    kernel: sampling.Filter,
    widening: Widening | None = None,
    *,
    excludes_outside: bool = False,
) -> Value:
    """Filters the image around each coordinate. A tap outside it reads the edge, unless it is excluded."""
    if widening is None:
        taps = sampling.taps_around(coordinate, kernel)
    else:
        taps = sampling.taps_around(coordinate, kernel, maximum(widening.step, 1), widening.most)
    taps = taps.inside(x.shape[axis]) if excludes_outside else taps
    return sampling.resample(x, axis, taps.normalised() if widening or excludes_outside else taps)
