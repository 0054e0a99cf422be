"""Moving elements between an image's channels and its places.

With `blocks_first`, the place in a block varies slowest among the channels.
"""

from __future__ import annotations

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import divided_evenly
from tensorweld.library.splitting import part_size
from tensorweld.ops import views
from tensorweld.support.errors import ShapeError


def _require_blocks(x: Value, size: int, *divided: Size) -> None:
    if x.rank != 4 or size < 1:
        raise ShapeError(f"expected a batch of images and a positive block size, got {x.type} and {size}")
    for extent in divided:
        divided_evenly(extent, size, f"cannot make blocks of {size} from shape ", x.shape)


def depth_to_space(x: Value, side: int, *, blocks_first: bool = False) -> Value:
    _require_blocks(x, side * abs(side), *x.shape[1:2])
    batch, channels, height, width = x.shape
    depth = channels // (side * side)
    parts, order = (
        ((side, side, depth), (0, 3, 4, 1, 5, 2)) if blocks_first else ((depth, side, side), (0, 1, 4, 2, 5, 3))
    )
    moved = views.transpose(views.reshape(x, shape=(batch, *parts, height, width)), order=order)
    return views.reshape(moved, shape=(batch, depth, height * side, width * side))


def space_to_depth(x: Value, side: int, *, blocks_first: bool = False) -> Value:
    _require_blocks(x, side, *x.shape[2:])
    batch, channels, height, width = (*x.shape[:2], x.shape[2] // side, x.shape[3] // side)
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    moved = views.transpose(views.reshape(x, shape=(batch, channels, height, side, width, side)), order=order)
    return views.reshape(moved, shape=(batch, channels * side * side, height, width))


def shuffle_channels(x: Value, groups: int) -> Value:
    """The first channel of each group comes first, then the second of each, and so on."""
    grouped = views.reshape(x, shape=(x.shape[0], groups, part_size(x, 1, groups), *x.shape[2:]))
    return views.reshape(views.move_axis(grouped, 1, 2), shape=x.shape)
