"""Winograd's 3x3 convolution, which takes 36 multiplications for a 4x4 tile of the result in place of 144.

Along each axis, six pixels and three taps are read as polynomials and evaluated at six points. The values are
multiplied, which over all channels is one matrix product for each pair of points, and interpolated again.

Every pixel of a tile thus takes part in all of its results, and cancels out of those whose window it is not in. It
leaves its rounding behind, or all of itself if it is NaN. So a result that is not finite, or is small beside the rest
of its tile, is computed again as a plain sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category
from tensorweld.ir.graph.constant import Constant, Derivation
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.kernel.scalar import Expr, Load, SizeValue, apply, literal, select
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.symbolic import Size, ceil_div, minimum, product
from tensorweld.ir.shapes.types import Shape, TensorType
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import constant
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.ops.images.sliding import Sliding, padded_windows
from tensorweld.ops.memory_order import dense, reordered
from tensorweld.ops.views import move_axis, narrow, reshape
from tensorweld.support.errors import ShapeError

_TILE, _POINTS = 4, 6
# The points are 0, these with either sign, and infinity. The usual 1 and 2 round several times worse.
_NEAR, _FAR = 0.625, 1.5
# Rounding leaves an error of up to about 2^-21 of the sum of a tile's 36 magnitudes. A result below the first share
# of that sum is in doubt. Ordinary data has about one such in 50,000. In its tile, the second share applies too.
_DOUBTFUL, _IMPRECISE = 2.0**-21, 2.0**-13
_GAIN = 16  # Interpolation multiplies by less than this.

_Hold = Callable[[Any], Any]


def _evaluated(pixels: Sequence[Any], hold: _Hold) -> list[Any]:
    both, either = (_NEAR * _FAR) ** 2, _NEAR**2 + _FAR**2
    first, last = (pixels[at] * both - pixels[at + 2] * either + pixels[at + 4] for at in (0, 1))
    values = [first]
    for point, other in ((_NEAR, _FAR), (_FAR, _NEAR)):
        even, odd = hold(pixels[4] - pixels[2] * other**2), hold((pixels[3] - pixels[1] * other**2) * point)
        values += [even + odd, even - odd]
    return [*values, last]


def _interpolated(values: Sequence[Any], hold: _Hold) -> list[Any]:
    near_even, far_even = hold(values[1] + values[2]), hold(values[3] + values[4])
    near_odd, far_odd = hold(values[1] - values[2]), hold(values[3] - values[4])
    return [
        values[0] + near_even + far_even,
        near_odd * _NEAR + far_odd * _FAR,
        near_even * _NEAR**2 + far_even * _FAR**2,
        near_odd * _NEAR**3 + far_odd * _FAR**3 + values[5],
    ]


def _point_shape(tiles: Shape, channels: Size) -> Shape:
    return _POINTS**2, product(tiles), channels


def _image_shape(tiles: Shape, channels: Size, margin: int = 0) -> Shape:
    return tiles[0], *(_TILE * count + margin for count in tiles[1:]), channels


def _among_points(tiles: Shape, tile: Sequence[Any], row: int, column: int, channel: Any) -> tuple[Any, ...]:
    return row * _POINTS + column, (tile[0] * tiles[1] + tile[1]) * tiles[2] + tile[2], channel


def _in_image(tile: Sequence[Any], row: Any, column: Any, channel: Any) -> tuple[Any, ...]:
    return tile[0], tile[1] * _TILE + row, tile[2] * _TILE + column, channel


def _along_both_axes(
    along: Callable[[Sequence[Any], _Hold], list[Any]], read: Callable[[int, int], Any], hold: _Hold
) -> Iterator[tuple[int, int, Any]]:
    """Yields the row, the column and the element of each result of one tile."""
    columns = [
        list(map(hold, along([hold(read(row, column)) for row in range(_POINTS)], hold))) for column in range(_POINTS)
    ]
    for row, elements in enumerate(zip(*columns)):
        for column, element in enumerate(along(elements, hold)):
            yield row, column, element


def _define(name: str, **rest: Any) -> Op:
    """They are opaque because the elements of a tile share most of their work."""
    return Op(name=name, kind=Kind.OPAQUE, contract=None, promotes=slice(None), accepts=Category.FLOAT, **rest)


# From pixels to points


def _infer_points(image: TensorType, *, tiles: Shape) -> TensorType:
    if image.shape != (expected := _image_shape(tiles, image.shape[-1], _POINTS - _TILE)):
        raise ShapeError(f"expected shape {expected} for {tiles} tiles, got {image}")
    return TensorType(shared_dtype("winograd_points", (image,)), _point_shape(tiles, image.shape[-1]))


def _reference_points(image: Array, *, tiles: tuple[int, ...]) -> Array:
    points = np.empty((_POINTS**2, math.prod(tiles), image.shape[-1]), image.dtype)
    *tile, channel = np.indices((*tiles, image.shape[-1]))
    for row, column, value in _along_both_axes(
        _evaluated, lambda y, x: image[_in_image(tile, y, x, channel)], np.asarray
    ):
        points[_among_points(tiles, tile, row, column, channel)] = value
    return points


def _lower_points(writer: KernelWriter, node: Node) -> None:
    (image,), tiles = node.operands, node.attributes["tiles"]
    with writer.loop(Order.PARALLEL, *tiles, image.shape[-1]) as (*tile, channel):

        def pixel(row: int, column: int) -> Expr:
            return writer.read(image, _in_image(tile, row, column, channel))

        for row, column, value in _along_both_axes(_evaluated, pixel, writer.variable):
            writer.assign(writer.place(node.result, _among_points(tiles, tile, row, column, channel)), value)


# From a padded, channels-last image that is cut into `tiles` (batch, down, across), to values of shape
# (36, tiles, channels).
winograd_points = _define("winograd_points", infer=_infer_points, reference=_reference_points, lower=_lower_points)


# From points to pixels


def _infer_pixels(
    products: TensorType, image: TensorType, filters: TensorType, *, tiles: Shape, **_: Any
) -> TensorType:
    count, channels = products.shape[-1], _infer_points(image, tiles=tiles).shape[-1]
    if products.shape != _point_shape(tiles, count) or filters.shape != (count, 3, 3, channels):
        raise ShapeError(f"the products {products} and the filters {filters} do not fit {tiles} tiles of {image}")
    return TensorType(shared_dtype("winograd_pixels", (products, image, filters)), _image_shape(tiles, count))


def _reference_pixels(products: Array, image: Array, filters: Array, **_: Any) -> Array:
    """What the products stand for."""
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(1, 2))
    pixels: Array = np.einsum("nhwcyx,fyxc->nhwf", windows, filters)
    return pixels


def _lower_pixels(writer: KernelWriter, node: Node) -> None:
    (products, image, filters), (tiles, sizes) = node.operands, (node.attributes[name] for name in ("tiles", "sizes"))
    count, dtype = products.shape[-1], products.dtype
    zero, one = literal(0, dtype), literal(1, dtype)
    magnitudes = writer.scratch(dtype, count)

    def is_sound(size: Expr, magnitude: Expr, share: float) -> Expr:
        least = magnitude * (share / _GAIN) + float(np.finfo(dtype).smallest_normal)
        return (least < size) | apply("equal", magnitude, 0)

    with writer.loop(Order.PARALLEL, *tiles) as tile:

        def is_wanted(row: Size, column: Size) -> Expr:
            """The last tiles reach past the result, where there are only zeros."""
            _, down, across, _ = _in_image(tile, row, column, 0)
            return SizeValue(minimum(sizes[0] - down, sizes[1] - across)) > 0

        with writer.loop(Order.REDUCE, count) as (channel,):
            magnitude, least = zero, literal(np.inf, dtype)

            def value(row: int, column: int) -> Expr:
                nonlocal magnitude
                held = writer.variable(writer.read(products, _among_points(tiles, tile, row, column, channel)))
                magnitude = writer.variable(magnitude + apply("absolute", held))
                return held

            for row, column, element in _along_both_axes(_interpolated, value, writer.variable):
                pixel = writer.variable(element)
                writer.assign(writer.place(node.result, _in_image(tile, row, column, channel)), pixel)
                size = apply("absolute", pixel) + select(is_wanted(row, column), zero, literal(np.inf, dtype))
                least = writer.variable(select(size < least, size, least))
            magnitude = writer.variable(magnitude * _GAIN)  # Infinite, if any step above could have overflowed.
            writer.assign(Load(magnitudes, channel), magnitude)
            doubts = writer.total("add", select(is_sound(least, magnitude, _DOUBTFUL), zero, one))

        def sum_plainly(row: Size, column: Size, channel: Size) -> None:
            place = writer.place(node.result, _in_image(tile, row, column, channel))
            with writer.when(~is_sound(apply("absolute", place), Load(magnitudes, channel), _IMPRECISE)):
                with writer.loop(Order.REDUCE, *filters.shape[1:]) as (down, across, depth):
                    factor = writer.read(image, _in_image(tile, row + down, column + across, depth))
                    weight = writer.read(filters, (channel, down, across, depth))
                    total = writer.total("add", apply("term_of_dot", factor, weight))
                writer.assign(place, total)

        with (
            writer.when(doubts > 0),
            writer.loop(Order.SERIAL, _TILE, _TILE) as (y, x),
            writer.when(is_wanted(y, x)),
            writer.loop(Order.SERIAL, count) as (channel,),
        ):
            sum_plainly(y, x, channel)


# From the products of the points and the evaluated filters, to a channels-last image of whole tiles, of which the
# first `sizes` are wanted. The padded image and the plain filters (filters, 3, 3, channels) serve the plain sums.
winograd_pixels = _define("winograd_pixels", infer=_infer_pixels, reference=_reference_pixels, lower=_lower_pixels)


# The whole convolution


@dataclass(frozen=True)
class EvaluatedFilters(Derivation):
    """Of shape (36, channels, filters). They take over the divisions of the interpolation."""

    def fill(self, result: Array, source: Array) -> None:
        points = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR])
        spans = np.prod(points[:, None] - points + np.eye(len(points)), axis=1, keepdims=True)
        powers = np.vstack([np.vander(points, 3, increasing=True) / spans, [0, 0, 1]])
        taps = source.transpose(2, 3, 1, 0).reshape(9, -1).astype(float)
        for matrix, factors in zip(result, np.kron(powers, powers)):
            matrix[...] = np.einsum("t,tw->w", factors, taps).reshape(matrix.shape)


def winograd_conv(x: Value, weight: Value, sliding: Sliding) -> Value:
    """For a convolution in one group, with constant 3x3 weights and neither stride nor dilation."""
    assert weight.node is not None
    data: Constant = weight.node.attributes["data"]
    evaluated = data.derived(EvaluatedFilters(data.dtype, (_POINTS**2, data.shape[1], data.shape[0])))
    tiles = (x.shape[0], *(ceil_div(size, _TILE) for size in sliding["sizes"]))
    sizes = _image_shape(tiles, 0, _POINTS - _TILE)[1:3]
    whole_tiles = Sliding(strides=(1, 1), dilations=(1, 1), padding=sliding["padding"], sizes=sizes)
    padded = reshape(padded_windows(x, (2, 3), (1, 1), 0, **whole_tiles), shape=x.shape[:2] + sizes)
    image = dense(move_axis(padded, 1, -1))
    products = matmul(winograd_points(image, tiles=tiles), constant(data=evaluated))
    pixels = winograd_pixels(products, image, reordered(weight, (0, 2, 3, 1)), tiles=tiles, sizes=sliding["sizes"])
    return narrow(narrow(move_axis(pixels, -1, 1), 2, 0, sliding["sizes"][0]), 3, 0, sliding["sizes"][1])
