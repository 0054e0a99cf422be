"""Reading an image at coordinates that come from data. For floats of 32 bits or more."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.ir.shapes.types import Shape, row_major_strides
from tensorweld.library.guards import divided_evenly
from tensorweld.ops import views
from tensorweld.ops.arithmetic import fmod, maximum, rint, truncating_divide
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, full, full_like, require_shape
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.images import sampling
from tensorweld.ops.images.convolution import conv
from tensorweld.ops.images.sampling import LINEAR, Taps, counting, taps_around
from tensorweld.ops.images.sliding import Sliding, require_image
from tensorweld.ops.indexing import element_at
from tensorweld.support.errors import ArgumentError, ShapeError, UnsupportedError


def _one_tap(whole: Value) -> Taps:
    column = views.expand_dims(whole, [-1])
    return Taps(sampling.as_index(column), full_like(column, 1))


# "nearest" breaks ties towards the even element, and this one away from zero.
NEAREST_AWAY = "nearest, away from zero"
_GRID_TAPS: dict[str, Callable[[Value], Taps]] = {
    "nearest": lambda coordinate: _one_tap(rint(coordinate)),
    NEAREST_AWAY: lambda coordinate: _one_tap(sampling.rounded_away(coordinate)),
    **dict.fromkeys(["linear", "bilinear"], lambda coordinate: taps_around(coordinate, LINEAR)),
    **dict.fromkeys(["cubic", "bicubic"], lambda coordinate: taps_around(coordinate, sampling.cubic(-0.75))),
}


def _reflected(place: Value, extent: Value, align_corners: bool) -> Value:
    """The mirrors are the first and last element's centres, or without `align_corners` their outer edges."""
    low, span = (0, extent - 1) if align_corners else (-0.5, extent)
    turned = fmod(abs(place - low), span * 2)
    return select(span > 0, select(turned > span, span * 2 - turned, turned) + low, 0)


def _grid_taps(place: Value, size: Size, mode: str, padding_mode: str, align_corners: bool) -> Taps:
    extent = sampling.float_size(place, size, place.dtype)
    coordinate = (place + 1) * 0.5 * (extent - 1) if align_corners else ((place + 1) * extent - 1) * 0.5
    if padding_mode != "zeros" and "cubic" not in mode:  # Ties are broken, and slopes taken, in the image itself.
        if padding_mode == "reflection":
            coordinate = _reflected(coordinate, extent, align_corners)
        # On the border itself the slope is 0.
        coordinate = select(coordinate <= 0, 0, select(coordinate >= extent - 1, extent - 1, coordinate))
    taps = _GRID_TAPS[mode](coordinate)
    if padding_mode == "reflection" and "cubic" in mode:
        return Taps(
            sampling.as_index(_reflected(astype(taps.position, place.dtype), extent, align_corners)), taps.weight
        )
    return taps.inside(size) if padding_mode == "zeros" else taps


def grid_sample(x: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool) -> Value:
    """The grid's coordinates run from -1 to 1 across the image."""
    require_image("sampling at a grid", x)
    if mode not in _GRID_TAPS:
        raise UnsupportedError(f"expected mode to be one of {list(_GRID_TAPS)}, got {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise UnsupportedError(f"expected padding_mode to be zeros, border or reflection, got {padding_mode!r}")
    message = ("expected a grid of shape (batch, *sizes, axes) for shape ", x.shape, ", got ", grid.shape)
    sizes = (*grid.shape[1:], *(1,) * x.rank)[: x.rank - 2]
    grid = views.expand_dims(widened(views.conform(grid, (x.shape[0], *sizes, x.rank - 2), *message)), [1])
    places: list[Value | Taps] = [counting(x, x.rank, axis, x.shape[axis]) for axis in (0, 1)]
    for axis in range(2, x.rank):  # The grid lists the last axis first.
        place = element_at(grid, x.rank, x.rank - 1 - axis)
        places.append(_grid_taps(place, x.shape[axis], mode, padding_mode, align_corners))
    return sampling.interpolate(x, places)


def affine_grid(theta: Value, shape: Sequence[Size], align_corners: bool) -> Value:
    """The grid at which `grid_sample` gives images of this shape, each transformed by its matrix."""
    if len(shape) not in (4, 5):
        raise ShapeError(f"expected the size of a 2-D or 3-D batch of images, got {len(shape)} numbers")
    require_shape(shape)
    batch, sizes, rank = shape[0], shape[2:], len(shape) - 2
    message = ("expected matrices of shape ", (batch, rank, rank + 1), ", got ", theta.shape)
    matrices = widened(views.conform(theta, (batch, rank, rank + 1), *message))
    columns = [full((*sizes, 1), 1, matrices.dtype)]
    for axis, count in enumerate(sizes):
        place = astype(counting(theta, rank + 1, axis, count), matrices.dtype)
        extent = sampling.float_size(theta, count, matrices.dtype)
        spread = place * 2 / maximum(extent - 1, 1) if align_corners else (place * 2 + 1) / extent
        columns.insert(0, views.broadcast_to(spread - 1, (*sizes, 1)))
    points = views.reshape(views.concat(*columns, axis=-1), shape=(product(sizes), rank + 1))
    moved = matmul(points, views.move_axis(matrices, 1, 2))
    return astype(views.reshape(moved, shape=(batch, *sizes, rank)), theta.dtype)


def deformable_conv(
    x: Value, weight: Value, offset: Value, mask: Value | None, groups: int, offset_groups: int, sliding: Sliding
) -> Value:
    """Samples the moved taps, and then convolves them with a kernel of size 1."""
    taps = tuple(map(current_builder().pin, weight.shape[2:]))
    if offset_groups < 1:
        raise ArgumentError(f"expected at least 1 offset group, got {offset_groups}")
    message = ("cannot split ", x.shape[1], f" channels into {offset_groups} offset groups")
    members = divided_evenly(x.shape[1], offset_groups, *message)
    (batch, channels), sizes, tap_count, rank = x.shape[:2], sliding["sizes"], product(taps), x.rank + 2

    def by_tap(name: str, operand: Value, *per_tap: int) -> Value:
        """Gives the axes (batch, offset group, channel, tap, *sizes), with `per_tap` after the tap."""
        wanted: Shape = (batch, offset_groups * tap_count * product(per_tap), *sizes)
        operand = views.conform(operand, wanted, f"expected {name} of shape ", wanted, ", got ", operand.shape)
        return views.reshape(widened(operand), shape=(batch, offset_groups, 1, tap_count, *per_tap, *sizes))

    moves, tap = by_tap("offsets", offset, len(taps)), counting(x, rank, 3, tap_count)
    grouped = views.reshape(x, shape=(batch, offset_groups, members, *x.shape[2:]))
    places: list[Value | Taps] = [counting(x, rank, axis, grouped.shape[axis]) for axis in range(3)]
    for axis, tap_stride in enumerate(row_major_strides(taps)):
        start = counting(x, rank, 4 + axis, sizes[axis]) * sliding["strides"][axis]
        step = fmod(truncating_divide(tap, from_size(tap_stride)), taps[axis]) * sliding["dilations"][axis]
        regular = start + step - from_size(sliding["padding"][axis])
        coordinate = astype(regular, moves.dtype) + element_at(moves, 4, axis)
        places.append(taps_around(coordinate, LINEAR).inside(x.shape[2 + axis]))
    samples = sampling.interpolate(grouped, places)
    samples = samples if mask is None else samples * by_tap("a mask", mask)
    filters = views.reshape(widened(weight), shape=(weight.shape[0], weight.shape[1] * tap_count, *(1,) * len(taps)))
    ones = (1,) * len(taps)
    pointwise = Sliding(strides=ones, dilations=ones, padding=(0,) * len(taps), sizes=sizes)
    return conv(
        views.reshape(samples, shape=(batch, channels * tap_count, *sizes)), filters, groups=groups, **pointwise
    )
