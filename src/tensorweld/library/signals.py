"""Frames of a signal, and filters for its spectrum."""

from __future__ import annotations

from tensorweld.ir.dtypes import float64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.creation import from_size, positions, require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import picked
from tensorweld.ops.transcendental import expm1, log1p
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
