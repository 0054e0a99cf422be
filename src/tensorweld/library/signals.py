"""Frames and convolutions of a signal, windows, and filters for its spectrum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from tensorweld.ir.dtypes import float64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.extremes import clip
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.images.sliding import windows
from tensorweld.ops.indexing import gather, picked
from tensorweld.ops.memory_order import dense
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.transcendental import cos, expm1, log1p
from tensorweld.support.errors import ShapeError


def frames(x: Value, axis: int, size: Size, hop: int) -> Value:
    """The axis becomes two: the frames, which start `hop` apart, and the `size` elements of each."""
    builder, extent = current_builder(), x.shape[axis]
    if hop < 1:
        raise ShapeError(f"expected a positive step between frames, got {hop}")
    require_shape([size])
    builder.require(at_least(extent, size), ShapeError, "expected a frame of ", size, " samples, got ", extent)
    shape = ((extent - size) // hop + 1, size)
    return picked(x, positions(shape, 0, step=hop) + positions(shape, 1), axis)


def mel_filters(band_count: Size, size: Size, rate: Value, lower: Value, upper: Value) -> Value:
    """Triangles whose corners are whole bins, evenly spaced on the mel scale. In float64, by bin and band."""
    require_shape((band_count, size))
    low, high = (log1p(astype(edge, float64) / 700) for edge in (lower, upper))
    count = astype(from_size(band_count + 2), float64)
    hertz = expm1(astype(positions([band_count + 2], 0), float64) * ((high - low) / count) + low) * 700
    samples, per_second = astype(from_size(size + 1), float64), astype(rate, float64)
    corners = arithmetic.floor(hertz * samples / per_second)
    left, centre, right = (views.narrow(corners, 0, start, band_count) for start in range(3))
    bins = astype(positions((size // 2 + 1, band_count), 0), float64)
    slopes = select(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    return select(logic.equal(bins, centre), 1, select((bins > left) & (bins < right), slopes, 0))


def sliding_windows(x: Value, axis: int, size: Size) -> Value:
    """The axis counts every run of `size` elements, which is no longer than it, and a new last axis goes along each."""
    return windows(x, axes=(axis,), taps=(size,), strides=(1,), dilations=(1,), sizes=(x.shape[axis] - size + 1,))


def _by_length(a: Value, b: Value) -> tuple[Value, Value]:
    """The longer vector and the shorter, without a guard on which is which."""
    (n,), (m,) = a.shape, b.shape
    if symbolic.is_nonnegative(n - m):
        return a, b
    both, is_swapped = views.concat(a, b, axis=0), symbolic.minimum(symbolic.maximum(m - n, 0), 1)
    starts, sizes = (n * is_swapped, n - n * is_swapped), (symbolic.maximum(n, m), symbolic.minimum(n, m))
    longer, shorter = (dense(views.narrow(both, 0, start, size)) for start, size in zip(starts, sizes))
    return longer, shorter


def convolution(a: Value, b: Value, mode: str, *, is_late: Size = 0) -> Value:
    """Of two vectors that are not empty, in the mode "full", "same" or "valid".

    Where "same" cannot drop as much at one end as at the other, it drops less at the start, or more if `is_late` is 1.
    """
    signal, taps = _by_length(a, b)
    (length,), (count,) = signal.shape, taps.shape
    weights = dense(views.flip(taps, 0))

    def overhanging(first: Size, size: Size) -> Value:
        """Zeros in place of the missing elements would make NaN of an infinite weight."""
        sources = positions((size + count,), 0, first)
        near = dense(gather(signal, clip(sources, 0, from_size(length - 1))))
        overlaps = positions((size, count), 0, first) + positions((size, count), 1)
        is_inside = (overlaps >= 0) & (overlaps < from_size(length))
        terms = views.narrow(sliding_windows(near, 0, count), 0, 0, size) * weights
        return views.flatten(reduce_sum(select(is_inside, terms, 0), axes=[1]))

    inside = views.flatten(reduce_sum(sliding_windows(signal, 0, count) * weights, axes=[1]))
    if mode == "valid":
        return inside
    before = count - 1 if mode == "full" else (count - is_late) // 2
    after = count - 1 if mode == "full" else count - 1 - before
    return views.concat(overhanging(-before, before), inside, overhanging(length - count + 1, after), axis=0)


def cosine_window(ramp: Value, weights: Sequence[float]) -> Value:
    """The sum of `weights[k] * cos(k * pi * ramp)`, where the ramp runs from -1 to 1."""
    return reduce(arithmetic.add, (weight * cos(ramp * (k * math.pi)) for k, weight in enumerate(weights)))
