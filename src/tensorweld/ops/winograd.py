"""Winograd's 3x3 convolution, which takes 36 multiplications for a 4x4 tile of the result in place of 144.

Along each axis, six pixels and three taps are read as polynomials and evaluated at six points. The values are
multiplied, which over all channels is one matrix product for each pair of points, and interpolated again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.ir.constant import Constant
from tensorweld.ir.dtypes import Array, Category, float32
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Node, Value
from tensorweld.ir.loops import Order
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.op import Kind, Op
from tensorweld.ir.symbolic import ceil_div, product
from tensorweld.ir.types import Shape, TensorType
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import constant
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.ops.rearranging import dense
from tensorweld.ops.sliding import Sliding, padded_windows
from tensorweld.ops.views import move_axis, narrow, reshape

_TILE, _POINTS = 4, 6
# The points are 0, these with either sign, and infinity. The usual 1 and 2 round several times worse.
_NEAR, _FAR = 0.625, 1.5
# With fewer channels the transforms cost what is saved. With more, images tend to be too small to pay for reading
# four times the weights. Both were chosen on the benchmark's ResNet-50 and PP-OCR rows.
_FEWEST_CHANNELS, _MOST_WEIGHTS = 48, 256 * 256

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


def _infer(x: TensorType, *, tiles: Shape, inverse: bool) -> TensorType:
    batch, *counts = tiles
    image = (batch, *(_TILE * count + (_POINTS - _TILE) * (not inverse) for count in counts), *x.shape[-1:])
    given, made = (_POINTS**2, product(tiles), *x.shape[-1:]), image
    given, made = (given, made) if inverse else (made, given)
    if x.shape != given:
        raise ShapeError(f"expected shape {given} for {tiles} tiles, got {x}")
    return TensorType(shared_dtype("winograd_transform", (x,)), made)


def _transform(tiles: Shape, index: Sequence[Any], read: Callable[..., Any], hold: _Hold, *, inverse: bool) -> Any:
    """Yields the places and the elements that the tile at `index` has in the result."""
    (sample, down, across, channel), number = index, (index[0] * tiles[1] + index[1]) * tiles[2] + index[2]

    def among_points(row: int, column: int) -> tuple[Any, ...]:
        return row * _POINTS + column, number, channel

    def in_image(row: int, column: int) -> tuple[Any, ...]:
        return sample, down * _TILE + row, across * _TILE + column, channel

    source, target, along = (among_points, in_image, _interpolated) if inverse else (in_image, among_points, _evaluated)
    columns = [
        list(map(hold, along([hold(read(source(row, column))) for row in range(_POINTS)], hold)))
        for column in range(_POINTS)
    ]
    for row, elements in enumerate(zip(*columns)):
        for column, element in enumerate(along(elements, hold)):
            yield target(row, column), element


def _reference(x: Array, *, tiles: tuple[int, ...], inverse: bool) -> Array:
    shape: Any = _infer(TensorType(x.dtype, x.shape), tiles=tiles, inverse=inverse).shape
    result, index = np.empty(shape, x.dtype), np.indices((*tiles, x.shape[-1]))
    for place, element in _transform(tiles, list(index), x.__getitem__, np.asarray, inverse=inverse):
        result[place] = element
    return result


def _lower(writer: KernelWriter, node: Node) -> None:
    (x,), tiles, inverse = node.operands, node.attributes["tiles"], node.attributes["inverse"]
    with writer.loop(Order.PARALLEL, *tiles, x.shape[-1]) as index:
        for place, element in _transform(tiles, index, partial(writer.read, x), writer.variable, inverse=inverse):
            writer.assign(writer.place(node.result, place), element)


# Between a channels-last image that is cut into `tiles` (batch, down, across), and its values of shape
# (36, tiles, channels). It is opaque because the elements of a tile share most of their work.
winograd_transform = Op(
    name="winograd_transform",
    kind=Kind.OPAQUE,
    contract=None,
    infer=_infer,
    reference=_reference,
    lower=_lower,
    promotes=slice(None),
    accepts=Category.FLOAT,
    widens=True,
)


def _evaluated_filters(weight: Constant) -> Constant:
    """Of shape (36, channels, filters). They take over the divisions of the interpolation."""
    if winograd_transform not in weight.layouts:
        points = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR])
        spans = np.prod(points[:, None] - points + np.eye(len(points)), axis=1, keepdims=True)
        powers = np.vstack([np.vander(points, 3, increasing=True) / spans, [0, 0, 1]])
        (filters, channels), taps = weight.shape[:2], weight.array.transpose(2, 3, 1, 0).reshape(9, -1).astype(float)
        values = np.empty((_POINTS**2, channels, filters), float32)
        for matrix, factors in zip(values, np.kron(powers, powers)):
            matrix[...] = np.einsum("t,tw->w", factors, taps).reshape(channels, filters)
        weight.layouts[winograd_transform] = Constant(values)
    evaluated: Constant = weight.layouts[winograd_transform]
    return evaluated


def winograd_conv(x: Value, weight: Value, sliding: Sliding) -> Value | None:
    """For a convolution in one group, or None where it does not apply or pay."""
    if not weight.node or weight.op is not constant or weight.dtype != float32:
        return None
    data: Constant = weight.node.attributes["data"]
    filters, channels, *taps = data.shape
    is_dense = taps == [3, 3] and sliding["strides"] == sliding["dilations"] == (1, 1)
    if not is_dense or min(filters, channels) < _FEWEST_CHANNELS or filters * channels > _MOST_WEIGHTS:
        return None
    tiles = (x.shape[0], *(ceil_div(size, _TILE) for size in sliding["sizes"]))
    sizes = tuple(count * _TILE + _POINTS - _TILE for count in tiles[1:])
    whole_tiles = Sliding(strides=(1, 1), dilations=(1, 1), padding=sliding["padding"], sizes=sizes)
    padded = reshape(padded_windows(x, (2, 3), (1, 1), 0, **whole_tiles), shape=x.shape[:2] + sizes)
    values = winograd_transform(dense(move_axis(padded, 1, -1)), tiles=tiles, inverse=False)
    products = matmul(values, x.builder.emit(constant, data=_evaluated_filters(data)))
    image = move_axis(winograd_transform(products, tiles=tiles, inverse=True), -1, 1)
    return narrow(narrow(image, 2, 0, sliding["sizes"][0]), 3, 0, sliding["sizes"][1])
