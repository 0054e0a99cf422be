"""Operators that read an image at coordinates which come from data."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.frontends.onnx.operators.convolution import PerAxis, convolve, read_pads, read_steps
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.operands import as_float, choose, sizes_of
from tensorweld.ir import symbolic
from tensorweld.ir.conditions import equal
from tensorweld.ir.dtypes import float32
from tensorweld.ir.errors import ArgumentError, ShapeError, UnsupportedError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import Size, product
from tensorweld.ir.types import Shape, row_major_strides
from tensorweld.ops import sampling, views
from tensorweld.ops.arithmetic import ceil, copysign, floor, fmod, maximum, minimum, remainder, rint, truncating_divide
from tensorweld.ops.contents import as_sizes
from tensorweld.ops.contractions import matmul
from tensorweld.ops.convolution import kernel_size
from tensorweld.ops.creation import from_size, full, full_like, require_shape
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.indexing import check_index, element_at, gather
from tensorweld.ops.nn import with_bias
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.ops.sampling import LINEAR, Taps, counting, taps_around
from tensorweld.ops.sliding import require_image, slide

# Grids


def _nearest_tap(coordinate: Value) -> Taps:
    column = views.expand_dims(coordinate, [-1])
    return Taps(sampling.as_index(rint(column)), full_like(column, 1))


_GRID_TAPS: dict[str, Callable[[Value], Taps]] = {
    "nearest": _nearest_tap,
    **dict.fromkeys(["linear", "bilinear"], lambda coordinate: taps_around(coordinate, LINEAR)),
    **dict.fromkeys(["cubic", "bicubic"], lambda coordinate: taps_around(coordinate, sampling.cubic(-0.75))),
}


def _reflected(place: Value, extent: Value, align_corners: int) -> Value:
    """The mirrors are the first and last element's centres, or without `align_corners` their outer edges."""
    low, span = (0, extent - 1) if align_corners else (-0.5, extent)
    return select(span > 0, span - abs(span - remainder(place - low, span * 2)) + low, 0)


def _grid_taps(place: Value, size: Size, mode: str, padding_mode: str, align_corners: int) -> Taps:
    extent = sampling.float_size(place, size, place.dtype)
    coordinate = (place + 1) * 0.5 * (extent - 1) if align_corners else ((place + 1) * extent - 1) * 0.5
    if padding_mode == "reflection" and mode == "nearest":  # Ties go to the even element of the image itself.
        coordinate = _reflected(coordinate, extent, align_corners)
    elif padding_mode == "border" and "cubic" not in mode:
        coordinate = minimum(maximum(coordinate, 0), extent - 1)
    taps = choose("mode", mode, _GRID_TAPS)(coordinate)
    if padding_mode == "reflection" and mode != "nearest":
        return Taps(
            sampling.as_index(_reflected(astype(taps.position, place.dtype), extent, align_corners)), taps.weight
        )
    return taps.inside(size) if padding_mode == "zeros" else taps


@operator("GridSample")
def grid_sample(x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    require_image("GridSample", x)
    if padding_mode not in ("zeros", "border", "reflection"):
        raise UnsupportedError(f"expected padding_mode to be zeros, border or reflection, got {padding_mode!r}")
    message = ("expected a grid of shape (batch, *sizes, axes) for shape ", x.shape, ", got ", grid.shape)
    sizes = (*grid.shape[1:], *(1,) * x.rank)[: x.rank - 2]
    grid = views.expand_dims(widened(views.conform(grid, (x.shape[0], *sizes, x.rank - 2), *message)), [1])
    places: list[Value | Taps] = [counting(x, x.rank, axis, x.shape[axis]) for axis in (0, 1)]
    for axis in range(2, x.rank):  # The grid lists the last axis first.
        place = element_at(grid, x.rank, x.rank - 1 - axis)
        places.append(_grid_taps(place, x.shape[axis], mode, padding_mode, align_corners))
    return astype(sampling.interpolate(as_float(x), places), x.dtype)


@operator("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int) -> Value:
    shape = sizes_of(size, "size")
    if len(shape) not in (4, 5):
        raise ShapeError(f"expected the size of a 2-D or 3-D batch of images, got {len(shape)} numbers")
    require_shape(theta.builder, shape)
    batch, sizes, rank = shape[0], shape[2:], len(shape) - 2
    message = ("expected matrices of shape ", (batch, rank, rank + 1), ", got ", theta.shape)
    matrices = widened(views.conform(theta, (batch, rank, rank + 1), *message))
    columns = [full(theta.builder, (*sizes, 1), 1, matrices.dtype)]
    for axis, count in enumerate(sizes):
        place = astype(counting(theta, rank + 1, axis, count), matrices.dtype)
        extent = sampling.float_size(theta, count, matrices.dtype)
        spread = place * 2 / maximum(extent - 1, 1) if align_corners else (place * 2 + 1) / extent
        columns.insert(0, views.broadcast_to(spread - 1, (*sizes, 1)))
    points = views.reshape(views.concat(*columns, axis=-1), shape=(product(sizes), rank + 1))
    moved = matmul(points, views.move_axis(matrices, 1, 2))
    return astype(views.reshape(moved, shape=(batch, *sizes, rank)), theta.dtype)


@operator("DeformConv")
def deformable_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Value:
    """Samples the moved taps, and then convolves them with a kernel of size 1."""
    builder, taps = x.builder, kernel_size("DeformConv", x, weight)
    taps = tuple(map(builder.pin, taps))
    if kernel_shape and tuple(kernel_shape) != taps:
        raise ShapeError(f"expected a weight with the kernel_shape {kernel_shape}, got {weight.type}")
    if offset_group < 1:
        raise ArgumentError(f"expected an offset_group of at least 1, got {offset_group}")
    message = ("cannot split ", x.shape[1], f" channels into {offset_group} offset groups")
    builder.require(equal(x.shape[1] % offset_group, 0), ShapeError, *message)
    sliding = slide("DeformConv", x, taps, *read_steps("DeformConv", x, taps, strides, dilations), read_pads(x, pads))
    (batch, channels), sizes, tap_count, rank = x.shape[:2], sliding["sizes"], product(taps), x.rank + 2

    def by_tap(name: str, operand: Value, *per_tap: int) -> Value:
        """Gives the axes (batch, offset group, channel, tap, *sizes), with `per_tap` after the tap."""
        wanted: Shape = (batch, offset_group * tap_count * product(per_tap), *sizes)
        operand = views.conform(operand, wanted, f"expected {name} of shape ", wanted, ", got ", operand.shape)
        return views.reshape(widened(operand), shape=(batch, offset_group, 1, tap_count, *per_tap, *sizes))

    moves, tap = by_tap("offsets", offset, len(taps)), counting(x, rank, 3, tap_count)
    grouped = views.reshape(widened(x), shape=(batch, offset_group, channels // offset_group, *x.shape[2:]))
    places: list[Value | Taps] = [counting(x, rank, axis, grouped.shape[axis]) for axis in range(3)]
    for axis, tap_stride in enumerate(row_major_strides(taps)):
        start = counting(x, rank, 4 + axis, sizes[axis]) * sliding["strides"][axis]
        step = fmod(truncating_divide(tap, from_size(builder, tap_stride)), taps[axis]) * sliding["dilations"][axis]
        regular = start + step - from_size(builder, sliding["padding"][axis])
        coordinate = astype(regular, moves.dtype) + element_at(moves, 4, axis)
        places.append(taps_around(coordinate, LINEAR).inside(x.shape[2 + axis]))
    samples = sampling.interpolate(grouped, places)
    samples = samples if mask is None else samples * by_tap("a mask", mask)
    filters = views.reshape(widened(weight), shape=(weight.shape[0], weight.shape[1] * tap_count, *(1,) * len(taps)))
    result = convolve(views.reshape(samples, shape=(batch, channels * tap_count, *sizes)), filters, group=group)
    return astype(with_bias(result, bias), x.dtype)


# Regions of interest. Tensors here have the axes (region, channel, row, column), and then axes of taps.


def _columns_of(x: Value, regions: Value, count: int, pooled: tuple[int, ...]) -> list[Value]:
    if x.rank != 4:
        raise ShapeError(f"expected a batch of 2-D images, got {x.type}")
    if len(pooled) != 2 or min(pooled) < 1:
        raise ArgumentError(f"expected a pooled height and width of at least 1, got {pooled}")
    message = (f"expected rois of shape (regions, {count}), got ", regions.shape)
    regions = widened(views.conform(regions, (*regions.shape[:1], count), *message))
    return [views.expand_dims(element_at(regions, 1, column), [1, 2, 3]) for column in range(count)]


def _largest(counts: Value) -> Size:
    """A size, of at least 1, that none of the counts exceeds."""
    return symbolic.maximum(as_sizes(reduce_max(counts, axes=range(counts.rank)), "samples")[0], 1)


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


@operator("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    """The mode "max" takes the largest weighted tap, not the largest interpolated sample."""
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise UnsupportedError(f"the modes {mode!r} and {coordinate_transformation_mode!r} are not supported together")
    is_centred, pooled = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    left, top, right, bottom = (each * spatial_scale - 0.5 * is_centred for each in _columns_of(x, rois, 4, pooled))
    message = ("expected a batch index for each of ", left.shape[0], " regions, got shape ", batch_indices.shape)
    image = check_index(views.conform(batch_indices, left.shape[:1], *message), extent=x.shape[0], wraps=False)
    (rows, is_row), (columns, is_column) = (
        _bin_samples(start, length if is_centred else maximum(length, 1), axis, bins, x.shape[axis], sampling_ratio)
        for axis, bins, start, length in zip((2, 3), pooled, (top, left), (bottom - top, right - left))
    )
    channel = counting(x, 4, 1, x.shape[1])
    terms = sampling.weighted_taps(widened(x), [views.expand_dims(image, [1, 2, 3]), channel, rows, columns])
    is_real = views.expand_dims(is_row, [-1]) & views.expand_dims(is_column, [-2])
    sample_count = sampling.over_taps(reduce_sum, astype(is_real, terms.dtype), 2) / 4
    if mode == "avg":
        return astype(sampling.over_taps(reduce_sum, terms, 2) / maximum(sample_count, 1), x.dtype)
    largest = sampling.over_taps(reduce_max, select(is_real, terms, -float("inf")), 2)
    return astype(select(sample_count > 0, largest, 0), x.dtype)


def _bin_elements(first: Value, last: Value, axis: int, bins: int, extent: Size) -> tuple[Value, Value]:
    """Indices that cover each bin, and which of them lie in it."""
    width = astype(maximum(last - first + 1, 1), float32) / bins
    number = astype(counting(first, 4, axis, bins), float32)
    start, end = (
        views.expand_dims(sampling.clamped(sampling.as_index(edge) + first, extent + 1), [-1, -2])
        for edge in (floor(number * width), ceil((number + 1) * width))
    )
    index = start + counting(first, 6, axis + 2, _largest(end - start))
    return check_index(sampling.clamped(index, extent), extent=extent, wraps=False), index < end


@operator("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: tuple[int, ...], spatial_scale: float) -> Value:
    image, *corners = _columns_of(x, rois, 5, pooled_shape)
    scaled = (corner * spatial_scale for corner in corners)
    left, top, right, bottom = (sampling.as_index(copysign(floor(abs(each) + 0.5), each)) for each in scaled)
    rows, is_row = _bin_elements(top, bottom, 2, pooled_shape[0], x.shape[2])
    columns, is_column = _bin_elements(left, right, 3, pooled_shape[1], x.shape[3])
    image = views.expand_dims(check_index(sampling.as_index(image), extent=x.shape[0], wraps=False), [-1, -2])
    elements = gather(x, *views.broadcast_together(image, counting(x, 6, 1, x.shape[1]), rows, columns))
    largest = sampling.over_taps(reduce_max, select(is_row & is_column, elements, -float("inf")), 2)
    return select(sampling.over_taps(reduce_max, is_row & is_column, 2), largest, 0)
