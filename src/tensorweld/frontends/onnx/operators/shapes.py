"""Operators that read a shape, or rearrange elements without looking at them."""

from __future__ import annotations

from tensorweld.frontends.common.operands import Integers, choose, known_integers, sizes_of
from tensorweld.frontends.common.reshaping import reshaped
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import ceil_div, product
from tensorweld.library import repeating, splitting
from tensorweld.library.contents import from_sizes
from tensorweld.library.images import shuffling
from tensorweld.ops import views
from tensorweld.ops.creation import from_size, full
from tensorweld.support.errors import ShapeError


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return from_sizes(x.shape[start:end])


@operator("Size")
def element_count(x: Value) -> Value:
    return from_size(product(x.shape))


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return reshaped(x, shape, zero_copies=not allowzero)


@operator("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    if not -x.rank <= axis <= x.rank:
        raise ShapeError(f"axis {axis} is out of range for rank {x.rank}")
    return views.reshape(x, shape=(product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: Integers | None = None) -> Value:
    if axes is None:
        is_one = (current_builder().decide(equal(size, 1), likely=False) for size in x.shape)
        axes = tuple(axis for axis, is_dropped in enumerate(is_one) if is_dropped)
    return views.squeeze(x, known_integers(axes, "axes"))


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Integers) -> Value:
    return views.expand_dims(x, known_integers(axes, "axes"))


@operator("Transpose")
def transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return views.transpose(x, order=tuple(reversed(range(x.rank))) if perm is None else perm)


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return views.concat(*parts, axis=axis)


@operator("Split")
def split(
    x: Value, split: Integers | None = None, *, axis: int, output_count: int, num_outputs: int | None = None
) -> list[Value]:
    axis = views.normalize_axis(axis, x.rank)
    extent = x.shape[axis]
    if split is not None:
        sizes = sizes_of(split, "part")
    elif num_outputs is None:
        sizes = [extent // output_count] * output_count
    else:
        sizes = [ceil_div(extent, output_count)] * (output_count - 1)
        sizes.append(extent - sum(sizes))
    for count in (len(sizes), num_outputs):
        if count not in (None, output_count):
            raise ShapeError(f"expected a part for each of the {output_count} outputs, got {count}")
    return splitting.split(x, sizes, axis)


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    """Both shapes broadcast, so a 1 in `shape` keeps the input's size."""
    return views.broadcast_together(x, full(sizes_of(shape, "size"), 0, int64))[0]


_ARE_BLOCKS_FIRST = {"DCR": True, "CRD": False}


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return shuffling.depth_to_space(x, blocksize, blocks_first=choose("mode", mode, _ARE_BLOCKS_FIRST))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return shuffling.space_to_depth(x, blocksize, blocks_first=choose("mode", mode, _ARE_BLOCKS_FIRST))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    counts = sizes_of(repeats, "repeats")
    if len(counts) != x.rank:
        raise ShapeError(f"expected a number of repeats for each axis of {x.type}, got {len(counts)}")
    return repeating.tile(x, counts)
