"""An image's windows as the columns of a matrix of shape (batch, channels * taps, windows), and the way back."""

from __future__ import annotations

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.guards import divided_evenly
from tensorweld.ops.images.sliding import Sliding, overlap_add, padded_windows, spatial_axes
from tensorweld.ops.views import reshape, transpose
from tensorweld.support.errors import ShapeError


def _halves_swapped(x: Value) -> Value:
    """After the batch and the channels, half of the axes count windows and half count taps."""
    middle = 1 + x.rank // 2
    return transpose(x, order=(0, 1, *range(middle, x.rank), *range(2, middle)))


def unfold(x: Value, taps: Shape, sliding: Sliding) -> Value:
    blocks = _halves_swapped(padded_windows(x, spatial_axes(x), taps, 0, **sliding))
    return reshape(blocks, shape=(x.shape[0], x.shape[1] * product(taps), product(sliding["sizes"])))


def fold(x: Value, sizes: Shape, taps: Shape, sliding: Sliding) -> Value:
    """The adjoint of `unfold` for an image of these spatial sizes."""
    if x.rank != 3:
        raise ShapeError(f"expected columns of shape (batch, channels * taps, windows), got {x.type}")
    counts = sliding["sizes"]
    message = ("expected columns for ", counts, " windows of size ", taps, ", got shape ", x.shape)
    channels = divided_evenly(x.shape[1], product(taps), *message)
    current_builder().require(equal(x.shape[2], product(counts)), ShapeError, *message)
    blocks = reshape(x, shape=(x.shape[0], channels, *taps, *counts))
    return overlap_add(_halves_swapped(blocks), axes=tuple(range(2, 2 + len(sizes))), **{**sliding, "sizes": sizes})
