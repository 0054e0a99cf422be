"""The ops that nearly every export uses to move elements about: reshaping, joining and slicing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.frontends.common.axes import lenient_axis
from tensorweld.frontends.common.reshaping import reshaped
from tensorweld.frontends.paddle import tensor_arrays
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.frontends.paddle.items import Item, kind_of
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.frontends.paddle.tensor_arrays import Stack, TensorArray
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size, maximum, minimum, product
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import splitting
from tensorweld.library.contents import from_sizes
from tensorweld.library.guards import decided
from tensorweld.ops import views
from tensorweld.ops.indexing import element_position
from tensorweld.support.errors import FileFormatError, ShapeError

_OPEN_END = 2**31 - 1  # What Python's `x[1:]` is exported with.


def or_inferred(size: Size, inferred: Size) -> Size:
    """`inferred`, where the size is -1."""
    current_builder().require(at_least(size, -1), ShapeError, "expected a size or -1, got ", size)
    if (is_given := decided(at_least(size, 0), likely=True)) is None:
        return views.from_either_end(size, inferred + 1)
    return size if is_given else inferred


@operator("reshape")
def reshape(x: Value, shape: Shape) -> Value:
    return reshaped(x, from_sizes(shape), zero_copies=True)


@operator("flatten")
def flatten(x: Value, *, start_axis: int, stop_axis: int) -> Value:
    first, last = (lenient_axis(x, axis) for axis in (start_axis, stop_axis))
    if first > last:
        raise ShapeError(f"cannot flatten from axis {start_axis} to axis {stop_axis} of {x.type}")
    return views.reshape(x, shape=(*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :]))


@operator("flatten2")
def as_matrix(x: Value, *, axis: int = 1) -> Value:
    return views.reshape(x, shape=(product(x.shape[:axis]), product(x.shape[axis:])))


@operator("squeeze")
def squeeze(x: Value, axis: Axes = ()) -> Value:
    """A listed axis that is not of size 1 stays. Without a list, a dynamic size is dropped in calls where it is 1."""
    listed = {lenient_axis(x, each) for each in axis} or range(x.rank)
    is_one = (
        each in listed and current_builder().decide(equal(size, 1), likely=bool(axis))
        for each, size in enumerate(x.shape)
    )
    return views.squeeze(x, [each for each, is_dropped in enumerate(is_one) if is_dropped])


@operator("unsqueeze")
def unsqueeze(x: Value, axis: Axes = ()) -> Value:
    """The axes apply one after another."""
    for each in axis:
        x = views.expand_dims(x, [each])
    return x


@operator("transpose")
def transpose(x: Value, *, perm: Axes) -> Value:
    return views.transpose(x, order=views.normalize_axes(perm, x.rank))


@operator("concat")
def concat(x: list[Value], axis: int = 0) -> Value:
    """A tensor without elements is passed over if its rank is not the others'."""
    rank = max(part.rank for part in x)
    return views.concat(*(part for part in x if part.rank == rank or part.type.element_count != 0), axis=axis)


@operator("stack")
def stack(x: list[Value], *, axis: int = 0) -> Value:
    shape = x[0].shape
    if all(part.shape in ((), (1,)) for part in x):  # Lists of sizes mix the two.
        x = [views.reshape(part, shape=shape) for part in x]
    parts = (views.conform(part, shape, "stack needs equal shapes, got ", shape, " and ", part.shape) for part in x)
    return splitting.stack(parts, axis)


# Slicing


def slice_range_of(extent: Size, start: Size, end: Size, step: int) -> tuple[Size, Size]:
    """The first position and the length, by Python's rules."""

    def bound(position: Size, open_side: int) -> Size | None:
        return None if isinstance(position, int) and position * open_side >= _OPEN_END else position

    return views.slice_range(extent, bound(start, -1 if step > 0 else 1), bound(end, 1 if step > 0 else -1), step)


def from_old_ends(x: Value, axes: Axes, ends: Shape, steps: Axes) -> Shape:
    """Paddle 2 exports `x[::-1]` with an end of -1, so there that lies before the first element."""

    def converted(axis: int, end: Size) -> Size:
        is_other = minimum(maximum(end + 1, -end - 1), 1)
        return end if is_other == 1 else end - x.shape[views.normalize_axis(axis, x.rank)] * (1 - is_other)

    return tuple(converted(axis, end) if step < 0 else end for axis, end, step in zip(axes, ends, steps))


def with_old_ends(given: dict[str, Any]) -> None:
    given["has_old_ends"] = True


def _sliced(x: Value, axes: Axes, starts: Shape, ends: Shape, steps: Sequence[int], dropped: Axes) -> Value:
    """A dropped axis is one that Python indexed with a number. Its end means nothing, since that of -1 is 0."""
    if len(lengths := {len(each) for each in (axes, starts, ends, steps)}) > 1:
        raise ShapeError(f"expected as many starts, ends and strides as axes, got lists of {sorted(lengths)}")
    dropped = views.normalize_axes(dropped, x.rank)
    for axis, start, end, step in zip(views.normalize_axes(axes, x.rank), starts, ends, steps):
        if axis in dropped:
            x = views.narrow(x, axis, element_position(x, axis, start), 1)
        else:
            x = views.narrow(x, axis, *slice_range_of(current_builder().tamed(x.shape[axis]), start, end, step), step)
    return views.squeeze(x, dropped)


@operator("slice", "slice_array", ignores="infer_flags")
def slice_axes(input: Item, starts: Shape, ends: Shape, *, axes: Axes = (0,), decrease_axis: Axes = ()) -> Item:
    return strided_slice(input, starts, ends, (1,) * len(axes), axes=axes, decrease_axis=decrease_axis)


@operator("strided_slice", ignores="infer_flags")
def strided_slice(
    x: Item,
    starts: Shape,
    ends: Shape,
    strides: Axes,
    *,
    axes: Axes,
    decrease_axis: Axes = (),
    has_old_ends: bool = False,
) -> Item:
    if isinstance(x, Value):
        ends = from_old_ends(x, axes, ends, strides) if has_old_ends else ends
        return _sliced(x, axes, starts, ends, strides, decrease_axis)
    if not isinstance(x, TensorArray) or axes != (0,) or len(starts) != 1:
        raise FileFormatError(f"expected a tensor, or one slice of a tensor array, got {kind_of(x)} and axes {axes}")
    if decrease_axis:
        return tensor_arrays.read(x, starts[0])
    return Stack(_sliced(tensor_arrays.as_stack(x), axes, starts, ends, strides, ()))


for _suffix in ("", "2"):
    old(f"reshape{_suffix}", "reshape", shape="ShapeTensor Shape shape")
    old(f"squeeze{_suffix}", "squeeze", axis="axes")
    old(f"unsqueeze{_suffix}", "unsqueeze", axis="AxesTensorList AxesTensor axes")
    old(f"transpose{_suffix}", "transpose", perm="axis", ignores="data_format")
old("flatten", "flatten2")
old("flatten_contiguous_range", "flatten")
old("strided_slice", x="Input", adapt=with_old_ends)
