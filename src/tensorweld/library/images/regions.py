"""Pooling over regions of interest. Tensors here have the axes (region, channel, row, column), and then taps."""

from __future__ import annotations

from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import divided_evenly, largest_size
from tensorweld.ops import views
from tensorweld.ops.arithmetic import ceil, floor, maximum, minimum
from tensorweld.ops.creation import full_like
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.images import sampling
from tensorweld.ops.images.sampling import LINEAR, Taps, counting, taps_around
from tensorweld.ops.indexing import check_index, element_at, gather
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.support.errors import ArgumentError, ShapeError


def _columns_of(x: Value, regions: Value, pooled: tuple[int, ...]) -> list[Value]:
    if x.rank != 4:
        raise ShapeError(f"expected a batch of 2-D images, got {x.type}")
    if len(pooled) != 2 or min(pooled) < 1:
        raise ArgumentError(f"expected a pooled height and width of at least 1, got {pooled}")
    message = ("expected rois of shape (regions, 4), got ", regions.shape)
    regions = widened(views.conform(regions, (*regions.shape[:1], 4), *message))
    return [views.expand_dims(element_at(regions, 1, column), [1, 2, 3]) for column in range(4)]


def _largest(counts: Value) -> Size:
    """A size, of at least 1, that none of the counts exceeds."""
    return symbolic.maximum(largest_size(counts, "samples"), 1)


def _bin_samples(start: Value, length: Value, axis: int, bins: int, extent: Size, ratio: int) -> tuple[Taps, Value]:
    """The taps of evenly spaced samples in each bin, and which of them are real, as bins differ in their number."""
    width = views.expand_dims(length / bins, [-1])
    count = full_like(width, ratio) if ratio > 0 else ceil(width)
    slots = ratio if ratio > 0 else _largest(sampling.as_index(count))
    sample, bin_number = (astype(counting(start, 5, *each), start.dtype) for each in ((4, slots), (axis, bins)))
    coordinate = views.expand_dims(start, [-1]) + bin_number * width + (sample + 0.5) * width / count
    last = sampling.float_size(start, extent - 1, start.dtype)
    is_real = sample < count
    index, weight = taps_around(minimum(maximum(coordinate, 0), last), LINEAR)
    counts = views.expand_dims(is_real & (coordinate >= -1) & (coordinate <= last + 1), [-1])

    def merged(each: Value) -> Value:
        return views.reshape(views.broadcast_to(each, index.shape), shape=(*index.shape[:4], 2 * slots))

    return Taps(merged(index), merged(select(counts, weight, 0))), merged(views.expand_dims(is_real, [-1]))


def _image_numbers(x: Value, images: Value, count: Size) -> Value:
    message = ("expected a batch index for each of ", count, " regions, got shape ", images.shape)
    return views.expand_dims(
        check_index(views.conform(images, (count,), *message), extent=x.shape[0], wraps=False), [1, 2, 3]
    )


def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    pooled: tuple[int, ...],
    scale: float,
    ratio: int,
    *,
    is_centred: bool,
    mode: str = "avg",
) -> Value:
    """Each region is (left, top, right, bottom) in the image that `images` names.

    A bin has `ratio` samples along each axis, or else about one for each element.
    The mode "max" takes the largest weighted tap, not the largest interpolated sample.
    """
    left, top, right, bottom = (each * scale - 0.5 * is_centred for each in _columns_of(x, rois, pooled))
    image = _image_numbers(x, images, left.shape[0])
    (rows, is_row), (columns, is_column) = (
        _bin_samples(start, length if is_centred else maximum(length, 1), axis, bins, x.shape[axis], ratio)
        for axis, bins, start, length in zip((2, 3), pooled, (top, left), (bottom - top, right - left))
    )
    channel = counting(x, 4, 1, x.shape[1])
    terms = sampling.weighted_taps(widened(x), [image, channel, rows, columns])
    is_real = views.expand_dims(is_row, [-1]) & views.expand_dims(is_column, [-2])
    sample_count = sampling.over_taps(reduce_sum, astype(is_real, terms.dtype), 2) / 4
    if mode == "avg":
        return astype(sampling.over_taps(reduce_sum, terms, 2) / maximum(sample_count, 1), x.dtype)
    largest = sampling.over_taps(reduce_max, select(is_real, terms, -float("inf")), 2)
    return astype(select(sample_count > 0, largest, 0), x.dtype)


def _bin_elements(
    length: Value, axis: int, bins: int, extent: Size, *, shift: Value | int = 0, origin: Value | int = 0
) -> tuple[Value, Value]:
    """Indices that cover each bin, and which of them lie in it. The edges move by `shift` before they are rounded."""
    width, number = length / bins, astype(counting(length, 4, axis, bins), length.dtype)
    start, end = (
        views.expand_dims(sampling.clamped(sampling.as_index(edge) + origin, extent + 1), [-1, -2])
        for edge in (floor(number * width + shift), ceil((number + 1) * width + shift))
    )
    index = start + counting(length, 6, axis + 2, _largest(end - start))
    return check_index(sampling.clamped(index, extent), extent=extent, wraps=False), index < end


def position_sensitive_pool(x: Value, rois: Value, images: Value, pooled: tuple[int, ...], scale: float) -> Value:
    """The mean of each bin, taken from a channel of that bin's own."""
    left, top, right, bottom = (sampling.rounded_away(each) for each in _columns_of(x, rois, pooled))
    bins = pooled[0] * pooled[1]
    count = divided_evenly(x.shape[1], bins, f"expected a multiple of {bins} channels, got ", x.shape[1])
    (rows, is_row), (columns, is_column) = (
        _bin_elements(maximum((last + 1) * scale - first * scale, 0.1), axis, size, x.shape[axis], shift=first * scale)
        for first, last, axis, size in ((top, bottom, 2, pooled[0]), (left, right, 3, pooled[1]))
    )
    channel = counting(x, 6, 1, count) * bins + counting(x, 6, 2, pooled[0]) * pooled[1] + counting(x, 6, 3, pooled[1])
    image = views.expand_dims(_image_numbers(x, images, left.shape[0]), [-1, -2])
    elements, is_inside = gather(x, *views.broadcast_together(image, channel, rows, columns)), is_row & is_column
    area = sampling.over_taps(reduce_sum, astype(is_inside, x.dtype), 2)
    return sampling.over_taps(reduce_sum, select(is_inside, elements, 0), 2) / maximum(area, 1)


def roi_pool(x: Value, rois: Value, images: Value, pooled: tuple[int, ...], scale: float) -> Value:
    """The largest element of each bin, for regions as in `roi_align`."""
    scaled = (corner * scale for corner in _columns_of(x, rois, pooled))
    left, top, right, bottom = (sampling.as_index(sampling.rounded_away(each)) for each in scaled)
    (rows, is_row), (columns, is_column) = (
        _bin_elements(astype(maximum(last - first + 1, 1), float32), axis, size, x.shape[axis], origin=first)
        for first, last, axis, size in ((top, bottom, 2, pooled[0]), (left, right, 3, pooled[1]))
    )
    image = views.expand_dims(_image_numbers(x, images, left.shape[0]), [-1, -2])
    elements = gather(x, *views.broadcast_together(image, counting(x, 6, 1, x.shape[1]), rows, columns))
    largest = sampling.over_taps(reduce_max, select(is_row & is_column, elements, -float("inf")), 2)
    return select(sampling.over_taps(reduce_max, is_row & is_column, 2), largest, 0)
