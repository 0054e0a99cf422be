"""Ops that only move elements, and the functional forms of writing through a view."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tensorweld.frontends.torch.gradients import pulled_back
from tensorweld.frontends.torch.nodes import example_of, source_of
from tensorweld.frontends.torch.table import Context, Number, as_value, axes_of, axis_of, operator
from tensorweld.ir.dtypes import DType, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least, equal, less
from tensorweld.ir.shapes.symbolic import Size, ceil_div
from tensorweld.library import diagonals, padding, repeating, signals, splitting
from tensorweld.ops import arithmetic, indexing, views
from tensorweld.ops.creation import from_size, full, positions
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import UnsupportedError

_OPEN_END = 2**62  # Python's `x[1:]` ends at the largest integer.


@operator("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", "_to_copy")
def same(x: Value) -> Value:
    return x


@operator("prims.convert_element_type")
def converted(a: Value) -> Value:
    return a


@operator("copy", "copy_")
def copy(x: Value, src: Number) -> Value:
    return views.broadcast_to(as_value(src, x.dtype), x.shape)


@operator("view.default", "_unsafe_view", "_reshape_alias", ignores="stride")
def view(x: Value, size: Sequence[Size]) -> Value:
    return views.reshape_to(x, size)


@operator("expand")
def expand(x: Value, size: Sequence[Size]) -> Value:
    old = (1,) * (len(size) - x.rank) + x.shape
    return views.broadcast_to(x, [own if new == -1 else new for own, new in zip(old, size)])


@operator("prims.broadcast_in_dim")
def broadcast_in_axes(a: Value, shape: Sequence[Size], broadcast_dimensions: Sequence[int]) -> Value:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return views.broadcast_to(views.expand_dims(a, added), shape)


@operator("permute")
def permute(x: Value, dims: Sequence[int]) -> Value:
    return views.transpose(x, order=views.normalize_axes(dims, x.rank))


@operator("transpose.int", "t")
def swap_axes(x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    swapped = {axis_of(x, dim0): axis_of(x, dim1), axis_of(x, dim1): axis_of(x, dim0)}
    return views.transpose(x, order=tuple(swapped.get(axis, axis) for axis in range(x.rank)))


@operator("squeeze")
def squeeze(x: Value, dim: int | Sequence[int] | None = None) -> Value:
    listed = [] if dim == [] else axes_of(x, dim)
    return views.squeeze(x, [axis for axis in listed if current_builder().decide(equal(x.shape[axis], 1))])


@operator("unsqueeze")
def unsqueeze(x: Value, dim: int) -> Value:
    return views.expand_dims(x, [dim])


def _slice_range(x: Value, axis: int, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size, int]:
    """PyTorch has guarded on how the bounds lie, so the same guards cost nothing, and they keep the sizes simple."""
    builder = current_builder()
    extent, step = x.shape[axis], builder.pin(step)
    start, end = (
        0 if start is None else start,
        extent if end is None or (isinstance(end, int) and end >= _OPEN_END) else end,
    )
    if not all(
        builder.is_known_on_entry(each) and isinstance(builder.with_hints(each), int) for each in (start, end, extent)
    ):
        return *views.slice_range(extent, start, end, step), step

    def clamped(position: Size, low: Size) -> Size:
        position = position + extent if builder.decide(less(position, 0)) else position
        return (
            low
            if builder.decide(less(position, low))
            else position
            if builder.decide(at_least(extent, position))
            else extent
        )

    start = clamped(start, 0)
    return start, ceil_div(clamped(end, start) - start, step), step


@operator("slice.Tensor")
def slice_axis(x: Value, dim: int, start: Size | None, end: Size | None, step: Size) -> Value:
    return views.narrow(x, axis_of(x, dim), *_slice_range(x, axis_of(x, dim), start, end, step))


@operator("select.int")
def select_element(x: Value, dim: int, index: Size) -> Value:
    return indexing.element_at(x, axis_of(x, dim), index)


@operator("split_with_sizes")
def split(x: Value, split_sizes: Sequence[Size], dim: int) -> list[Value]:
    return list(splitting.split(x, split_sizes, axis_of(x, dim)))


@operator("diagonal")
def diagonal(x: Value, offset: int, dim1: int, dim2: int) -> Value:
    return diagonals.diagonal(x, offset, (axis_of(x, dim1), axis_of(x, dim2)))


@operator("unfold")
def unfold(x: Value, dimension: int, size: Size, step: int) -> Value:
    if x.rank == 0:
        return views.narrow(views.flatten(x), 0, 0, size)
    axis = axis_of(x, dimension)
    return views.move_axis(signals.frames(x, axis, size, current_builder().pin(step)), axis + 1, -1)


def _offsets(memory: Value, size: Sequence[Size], stride: Sequence[Size], start: Size) -> Value:
    steps = (positions(size, axis, 0, step) for axis, step in enumerate(stride))
    offsets = reduce(arithmetic.add, steps, full(size, from_size(start), int64))
    return indexing.check_index(offsets, extent=memory.shape[0], wraps=False)


@operator("as_strided", ignores="x")
def as_strided(size: Sequence[Size], stride: Sequence[Size], storage_offset: Size | None, context: Context) -> Value:
    start = example_of(source_of(context.node)).storage_offset() if storage_offset is None else storage_offset
    if storage_offset is None and not isinstance(start, int):
        raise UnsupportedError("it starts at a symbolic offset")
    return indexing.gather(memory := context.memory(), _offsets(memory, size, stride, start))


# Writing through views


@operator("slice_scatter")
def with_slice(x: Value, src: Value, dim: int, start: Size | None, end: Size | None, step: Size) -> Value:
    axis = axis_of(x, dim)
    start, length, step = _slice_range(x, axis, start, end, step)
    if (start, length, step) == (0, x.shape[axis], 1):
        return copy(x, src)
    places = indexing.coordinates(x, {axis: positions([length], 0, start, step)}, axis)
    return indexing.scatter(x, astype(src, x.dtype), *places, mode="set")


@operator("select_scatter")
def with_element(x: Value, src: Value, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    place = positions([1], 0, indexing.element_position(x, axis, index))
    row = views.expand_dims(astype(src, x.dtype), [axis])
    return indexing.scatter(x, row, *indexing.coordinates(x, {axis: place}, axis), mode="set")


@operator("slice_backward")
def slice_gradient(
    grad_output: Value, input_sizes: Sequence[Size], dim: int, start: Size, end: Size, step: Size
) -> Value:
    """Padding fuses, and a scatter does not."""
    zeros, axis = full(input_sizes, 0, grad_output.dtype), axis_of(grad_output, dim)
    if step != 1:
        return with_slice(zeros, grad_output, dim, start, end, step)
    start, length, _ = _slice_range(zeros, axis, start, end, step)
    return padding.pad_axis(grad_output, axis, start, input_sizes[axis] - start - length)


@operator("as_strided_scatter")
def with_strided(
    x: Value, src: Value, size: Sequence[Size], stride: Sequence[Size], storage_offset: Size | None, context: Context
) -> Value:
    """It writes into a copy of the whole storage, which the result then views as `x` does."""
    example, memory = example_of(source_of(context.node)), context.memory()
    own = (*example.stride(), example.storage_offset())
    if not all(isinstance(each, int) for each in own):
        raise UnsupportedError("its strides are symbolic")
    places = _offsets(memory, size, stride, own[-1] if storage_offset is None else storage_offset)
    written = indexing.scatter(memory, astype(src, x.dtype), places, mode="set")
    return indexing.gather(written, _offsets(memory, x.shape, own[:-1], own[-1]))


@operator("diagonal_scatter")
def with_diagonal(x: Value, src: Value, offset: int, dim1: int, dim2: int) -> Value:
    places = diagonals.diagonal_coordinates(x, offset, (axis_of(x, dim1), axis_of(x, dim2)))
    return indexing.scatter(x, astype(src, x.dtype), *places, mode="set")


# New arrangements


@operator("cat")
def concat(tensors: Sequence[Value], dim: int, dtype: DType) -> Value:
    """An empty vector joins anything."""
    parts = [astype(each, dtype) for each in tensors if each.shape != (0,)]
    return views.concat(*parts, axis=dim) if parts else tensors[0]


@operator("repeat")
def tile(x: Value, repeats: Sequence[Size]) -> Value:
    return repeating.tile(x, repeats)


@operator("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    return reduce(views.flip, axes_of(x, dims) if dims else [], x)


def _padded(x: Value, amounts: Sequence[Size], mode: str, fill: Number = 0) -> Value:
    """The amounts start with the last axis."""
    margins = {x.rank - 1 - at: pair for at, pair in enumerate(zip(amounts[::2], amounts[1::2])) if pair != (0, 0)}
    return padding.pad(x, margins, mode, as_value(fill, x.dtype))


@operator("constant_pad_nd")
def pad(x: Value, pad: Sequence[Size], value: Number) -> Value:
    return _padded(x, pad, "constant", value)


@operator(*(f"replication_pad{rank}d_backward" for rank in (1, 2, 3)))
def edge_padding_gradient(grad_output: Value, x: Value, padding: Sequence[Size]) -> Value:
    return pulled_back(lambda x: _padded(x, padding, "edge"), x, grad_output)
