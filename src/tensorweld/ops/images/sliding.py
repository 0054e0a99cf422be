"""Sliding windows, which convolutions and pools are made of, and their adjoint.

Along each axis, tap `t` of window `o` lies at `o * stride + t * dilation - padding`. Ops name the padding
before the data and the sizes of their result. The padding after the data follows from those, so ceil mode and
"same" padding need no cases of their own, and sizes stay short expressions however many layers there are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import AXES, POSITIVE, SIZES, Contract, Needs, tuple_of
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.scalar import Expr
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, ceil_div, is_nonnegative
from tensorweld.ir.shapes.types import Index, Shape, TensorType, with_entry
from tensorweld.ops.arithmetic import floor_divide, maximum, minimum, remainder
from tensorweld.ops.creation import from_size, number, positions
from tensorweld.ops.elementwise import select, shared_dtype
from tensorweld.ops.indexing import gather
from tensorweld.ops.logic import equal
from tensorweld.ops.parts import each_part
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.views import broadcast_to, concat, narrow, reshape
from tensorweld.support.errors import ArgumentError, ShapeError

Margins: TypeAlias = Sequence[tuple[Size, Size]]  # The padding before and after the data, for each axis.

_MOST_FIXED_PADDING = 16  # Bounds a search, and so compile time.


class Sliding(TypedDict):
    """The attributes that place an op's windows, with an entry for each axis along which they slide."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Shape  # Before the data. A negative one skips elements.
    sizes: Shape  # Of the op's result.


_STEP_FORMS = {"strides": tuple_of(POSITIVE), "dilations": tuple_of(POSITIVE), "sizes": SIZES}
SLIDING_FORMS = _STEP_FORMS | {"padding": SIZES}


def spatial_axes(x: Value | TensorType) -> tuple[int, ...]:
    return tuple(range(2, x.rank))


def reach(taps: Size, dilation: int) -> Size:
    """How many elements lie between a window's first and last tap, both included."""
    return (taps - 1) * dilation + 1


def _replaced(entries: Sequence[Size], axes: Sequence[int], others: Sequence[Size]) -> Shape:
    changed = dict(zip(axes, others))
    return tuple(changed.get(axis, entry) for axis, entry in enumerate(entries))


def _spans(taps: Shape, counts: Shape, steps: Any) -> Shape:
    """How many elements this many windows cover along each axis."""
    axes = zip(taps, counts, steps["strides"], steps["dilations"])
    return tuple((count - 1) * stride + reach(size, dilation) for size, count, stride, dilation in axes)


def sliding_needs(others: Shape, image: Shape, taps: Shape, counts: Shape, sliding: Any) -> Needs:
    """Of `counts` windows over an image that has `others` for its remaining sizes."""
    for size in (*image, *taps, *counts):
        yield at_least(size, 1), "an image, a kernel and a result that are not empty"
    margins = (symbolic.maximum(before, -before) for before in sliding["padding"])
    padded = map(sum, zip(margins, image, _spans(taps, counts, sliding)))
    for shape in ((*others, *padded), (*others, *counts, *taps)):
        count = symbolic.product(size for size in shape if size != 0)
        yield at_least(limits.ELEMENTS.most, count), f"at most {limits.ELEMENTS.most:,} elements in its windows"


# Placing windows


def require_image(name: str, x: Value) -> None:
    if x.rank < 3:
        raise ShapeError(f"{name} needs a batch axis, a channel axis and at least one more, got {x.type}")


def require_window(name: str, x: Value, taps: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]) -> None:
    require_image(name, x)
    for title, entries in (("kernel size", taps), ("stride", strides), ("dilation", dilations)):
        if len(entries) != x.rank - 2:
            raise ShapeError(f"{name} needs a {title} for each spatial axis of {x.type}, got {tuple(entries)}")
        for entry in entries:
            message = (f"{name} needs each {title} to be at least 1, got ", tuple(entries))
            current_builder().require(at_least(entry, 1), ArgumentError, *message)


def changes_of_size(name: str, x: Value, sizes: Sequence[Size]) -> list[tuple[int, Size]]:
    """Each spatial axis that is to get another size, from the last, with that size."""
    require_image(name, x)
    if len(sizes) != x.rank - 2:
        raise ShapeError(f"{name} needs a size for each spatial axis of {x.type}, got {tuple(sizes)}")
    message = (f"{name} needs images that are not empty, but would take shape ", x.shape, " to sizes ", tuple(sizes))
    for each in (*x.shape[2:], *sizes):
        current_builder().require(at_least(each, 1), ShapeError, *message)
    return [(axis, size) for axis, size in zip(spatial_axes(x), sizes) if size != x.shape[axis]][::-1]


def same_margins(
    x: Value, taps: Sequence[Size], strides: Sequence[int], dilations: Sequence[int], *, odd_after: bool = True
) -> Margins:
    """Those that leave `ceil(size / stride)` windows. The second is negative if no window reaches the end."""
    margins = []
    for size, count, stride, dilation in zip(x.shape[2:], taps, strides, dilations):
        total = (ceil_div(size, stride) - 1) * stride + reach(count, dilation) - size
        before = (symbolic.maximum(total, 0) + (not odd_after)) // 2
        margins.append((before, total - before))
    return margins


def slide(
    name: str,
    x: Value,
    taps: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    margins: Margins,
    *,
    ceil_mode: bool = False,
) -> Sliding:
    """The windows that fit the padded image. In ceil mode the last may stick out, if it starts before the margin."""
    sizes = []
    for size, count, stride, dilation, (before, after) in zip(x.shape[2:], taps, strides, dilations, margins):
        room = before + size + after - reach(count, dilation)
        if ceil_mode:
            sizes.append(symbolic.minimum(ceil_div(room, stride) + 1, ceil_div(before + size, stride)))
        else:
            sizes.append(room // stride + 1)
    message = (f"{name} has no room for a kernel of size ", tuple(taps), f" and dilation {tuple(dilations)} in shape ")
    for size in (*x.shape[2:], *sizes):
        current_builder().require(at_least(size, 1), ShapeError, *message, x.shape, " with padding ", tuple(margins))
    padding = tuple(before for before, _ in margins)
    return Sliding(strides=tuple(strides), dilations=tuple(dilations), padding=padding, sizes=tuple(sizes))


# Reading windows


def _infer_windows(x: TensorType, *, axes: tuple[int, ...], taps: Shape, sizes: Shape, **steps: Any) -> TensorType:
    if {len(each) for each in (taps, sizes, *steps.values())} != {len(axes)} or max(axes, default=-1) >= x.rank:
        raise ShapeError(f"windows needs taps, sizes and steps for the axes {axes} of {x}, got {taps} and {sizes}")
    return TensorType(x.dtype, _replaced(x.shape, axes, sizes) + taps)


def reference_windows(x: Array, *, axes: Sequence[int], taps: Any, strides: Any, dilations: Any, sizes: Any) -> Array:
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations)]
    every = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(axes))
    starts = {axis: slice(0, size * stride, stride) for axis, size, stride in zip(axes, sizes, strides)}
    outer = (starts.get(axis, slice(None)) for axis in range(x.ndim))
    return every[(*outer, *(slice(None, None, dilation) for dilation in dilations))]


def _lower_windows(lowering: Lowering, node: Node, index: Index) -> Expr:
    (x,), axes = node.operands, node.attributes["axes"]
    moves = zip(axes, node.attributes["strides"], index[x.rank :], node.attributes["dilations"])
    source = [index[axis] * stride + tap * dilation for axis, stride, tap, dilation in moves]
    return lowering.read(x, _replaced(index[: x.rank], axes, source))


def _windows_derivative(
    gradient: Value, _: Value, x: Value, *, axes: tuple[int, ...], taps: Shape, sizes: Shape, **steps: Any
) -> Value:
    return overlap_add(gradient, axes=axes, **steps, padding=(0,) * len(axes), sizes=tuple(x.shape[a] for a in axes))


def _windows_needs(x: TensorType, *, axes: tuple[int, ...], taps: Shape, sizes: Shape, **steps: Any) -> Needs:
    for size in (*taps, *sizes):
        yield at_least(size, 1), "at least one window and one tap"
    for axis, span in zip(axes, _spans(taps, sizes, steps)):
        yield at_least(x.shape[axis], span), "to stay inside its operand"


# Each of `axes` counts windows, and an axis of taps is appended for it. `padded_windows` and `slide` see to its needs.
windows: Op = Op(
    name="windows",
    kind=Kind.INJECTIVE,
    contract=Contract(1, {"axes": AXES, "taps": SIZES, **_STEP_FORMS}, _windows_needs),
    infer=_infer_windows,
    reference=reference_windows,
    lower=_lower_windows,
    derivative=_windows_derivative,
    on_parts=each_part,
)


def _extend(x: Value, axis: int, before: Size, length: Size, fill: Any) -> Value:
    """At least `length` elements along the axis, starting `before` ahead of `x`."""
    missing = length - before - x.shape[axis]
    # A little too much padding is better than an amount that depends on the image's size.
    fixed = (amount for amount in range(_MOST_FIXED_PADDING) if is_nonnegative(amount - missing))
    after = next(fixed, symbolic.maximum(missing, 0))
    filler = number(fill, x.dtype)
    front, back = (
        [] if size == 0 else [broadcast_to(filler, with_entry(x.shape, axis, size))]
        for size in (symbolic.maximum(before, 0), after)
    )
    x = current_builder().emit(concat, [*front, x, *back], axis=axis) if front or back else x
    skipped = symbolic.maximum(-before, 0)
    return x if skipped == 0 else narrow(x, axis, skipped, length)


def padded_windows(x: Value, axes: Sequence[int], taps: Shape, fill: Any, **sliding: Unpack[Sliding]) -> Value:
    """`windows`, which read `fill` wherever they leave `x`."""
    strides, dilations, sizes = sliding["strides"], sliding["dilations"], sliding["sizes"]
    for axis, count, stride, dilation, before, size in zip(axes, taps, strides, dilations, sliding["padding"], sizes):
        x = _extend(x, axis, before, (size - 1) * stride + reach(count, dilation), fill)
    if set(taps) == set(strides) == {1} and _replaced(x.shape, axes, sizes) == x.shape:
        return reshape(x, shape=x.shape + taps)
    return windows(x, axes=tuple(axes), taps=taps, strides=strides, dilations=dilations, sizes=sizes)


def reference_padded_windows(x: Array, taps: Sequence[int], fill: Any, *, padding: Any, **rest: Any) -> Array:
    """`padded_windows` over the spatial axes of an array."""
    for axis, (count, before) in enumerate(zip(taps, padding), 2):
        length = (rest["sizes"][axis - 2] - 1) * rest["strides"][axis - 2] + reach(count, rest["dilations"][axis - 2])
        margins = [(0, 0)] * x.ndim
        margins[axis] = (max(before, 0), max(length - before - x.shape[axis], 0))
        x = np.pad(x, margins, constant_values=fill)[(slice(None),) * axis + (slice(max(-before, 0), None),)]
    return reference_windows(x, axes=range(2, x.ndim), taps=taps, **rest)


# Adding windows back together


def _infer_overlap_add(x: TensorType, *, axes: tuple[int, ...], sizes: Shape, **rest: Any) -> TensorType:
    rank = x.rank - len(axes)
    if {len(each) for each in (sizes, *rest.values())} != {len(axes)} or max(axes, default=-1) >= rank:
        raise ShapeError(f"overlap_add needs taps, sizes and steps for the axes {axes} of {x}, got sizes {sizes}")
    return TensorType(shared_dtype("overlap_add", (x,)), _replaced(x.shape[:rank], axes, sizes))


def reference_overlap_add(x: Array, *, axes: Any, strides: Any, dilations: Any, padding: Any, sizes: Any) -> Array:
    for axis, stride, dilation, before, size in reversed(list(zip(axes, strides, dilations, padding, sizes))):
        source = np.moveaxis(x, (axis, -1), (0, 1))
        total = np.zeros((size, *source.shape[2:]), x.dtype)
        for tap in range(source.shape[1]):
            places = np.arange(len(source)) * stride + tap * dilation - before
            is_inside = (places >= 0) & (places < size)
            total[places[is_inside]] += source[is_inside, tap]
        x = np.moveaxis(total, 0, axis)
    return x


def _add_last_taps(x: Value, axis: int, stride: int, dilation: int, before: Size, size: Size) -> Value:
    """Each place looks up the taps that land on it. They are evenly spaced, so the others are never visited."""
    window_count, tap_count = x.shape[axis], x.shape[-1]
    common = math.gcd(stride, dilation)
    spacing = stride // common
    shape = (*with_entry(x.shape[:-1], axis, size), ceil_div(tap_count, spacing))
    table = tuple(extent if each in (axis, x.rank - 1) else 1 for each, extent in enumerate(shape))
    place = positions(table, axis, before)
    # The least solution of `tap * dilation = place`, modulo the stride.
    first_tap = remainder(floor_divide(place, common) * pow(dilation // common, -1, spacing), spacing)
    tap = first_tap + positions(table, x.rank - 1, 0, spacing)
    window = floor_divide(place - tap * dilation, stride)
    indices = [positions(shape, each) for each in range(x.rank)]
    real_window = minimum(maximum(window, 0), from_size(window_count - 1))
    real_tap = minimum(tap, from_size(tap_count - 1))
    indices[axis], indices[-1] = broadcast_to(real_window, shape), broadcast_to(real_tap, shape)
    lands = equal(real_window * stride + real_tap * dilation, place) & equal(real_tap, tap)
    return reshape(reduce_sum(select(lands, gather(x, *indices), 0), axes=[-1]), shape=shape[:-1])


def _decompose_overlap_add(x: Value, *, axes: tuple[int, ...], **sliding: Unpack[Sliding]) -> Value:
    for each in reversed(
        list(zip(axes, sliding["strides"], sliding["dilations"], sliding["padding"], sliding["sizes"]))
    ):
        x = _add_last_taps(x, *each)
    return x


def _overlap_add_derivative(gradient: Value, _: Value, x: Value, *, axes: tuple[int, ...], **sliding: Any) -> Value:
    sliding["sizes"] = tuple(x.shape[axis] for axis in axes)
    return padded_windows(gradient, axes, x.shape[gradient.rank :], 0, **sliding)


def _overlap_add_needs(x: TensorType, *, axes: tuple[int, ...], **sliding: Unpack[Sliding]) -> Needs:
    rank = x.rank - len(axes)
    others = tuple(size for axis, size in enumerate(x.shape[:rank]) if axis not in axes)
    return sliding_needs(others, sliding["sizes"], x.shape[rank:], tuple(x.shape[axis] for axis in axes), sliding)


# The adjoint of `padded_windows`: each tap is added to the place where it lies, if the result has that place.
overlap_add: Op = Op(
    name="overlap_add",
    kind=Kind.COMPOSITE,
    contract=Contract(1, {"axes": AXES, **SLIDING_FORMS}, _overlap_add_needs),
    infer=_infer_overlap_add,
    reference=reference_overlap_add,
    decompose=_decompose_overlap_add,
    derivative=_overlap_add_derivative,
    promotes=slice(None),
    widens=True,
)
