"""Pools: reductions over sliding windows of images of shape (batch, channels, *spatial)."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, Unpack

import numpy as np

from tensorweld.ir.dtypes import Array, Category, int64, is_a
from tensorweld.ir.graph.contracts import SIZES, Contract, Needs
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import Combiner, identity_of
from tensorweld.ir.shapes.symbolic import is_nonnegative
from tensorweld.ir.shapes.types import Shape, TensorType, row_major_strides, with_entry
from tensorweld.ops.arithmetic import add, multiply
from tensorweld.ops.creation import from_size, positions
from tensorweld.ops.elementwise import astype, select, shared_dtype
from tensorweld.ops.images.sampling import adaptive_mean, adaptive_windows, over_taps
from tensorweld.ops.images.sliding import (
    SLIDING_FORMS,
    Margins,
    Sliding,
    changes_of_size,
    overlap_add,
    padded_windows,
    reach,
    reference_padded_windows,
    sliding_needs,
    spatial_axes,
)
from tensorweld.ops.logic import equal, isnan
from tensorweld.ops.reductions import mean, reduce_max, reduce_min, reduce_sum
from tensorweld.ops.views import broadcast_to, reshape
from tensorweld.support.errors import ShapeError

_NOWHERE = np.iinfo(int64).max


def _for_each_tap(pooled: Value, taps: Shape) -> Value:
    return broadcast_to(reshape(pooled, shape=pooled.shape + (1,) * len(taps)), pooled.shape + taps)


def _pool_needs(x: TensorType, *, taps: Shape, **sliding: Unpack[Sliding]) -> Needs:
    yield x.rank > 2, "an image"
    yield from sliding_needs(x.shape[:2], x.shape[2:], taps, sliding["sizes"], sliding)


def _pool(name: str, combiner: Combiner, reduction: Op, tap_shares: Callable[..., Value]) -> Op:
    """`tap_shares` is like a derivative, but gives the gradient of each window's taps."""

    def infer(x: TensorType, **attributes: Shape) -> TensorType:
        if {len(each) for each in attributes.values()} != {x.rank - 2}:
            raise ShapeError(f"{name} needs a window over the spatial axes of {x}, got {attributes['taps']}")
        return TensorType(shared_dtype(name, (x,)), x.shape[:2] + attributes["sizes"])

    def reference(x: Array, *, taps: tuple[int, ...], **sliding: Any) -> Any:
        patches = reference_padded_windows(x, taps, identity_of(combiner, x.dtype), **sliding)
        return getattr(np, combiner).reduce(patches, tuple(range(x.ndim, patches.ndim)), x.dtype)

    def decompose(x: Value, *, taps: Shape, **sliding: Unpack[Sliding]) -> Value:
        patches = padded_windows(x, spatial_axes(x), taps, identity_of(combiner, x.dtype), **sliding)
        return over_taps(reduction, patches, len(taps))

    def derivative(gradient: Value, y: Value, x: Value, *, taps: Shape, **sliding: Unpack[Sliding]) -> Value:
        shares = tap_shares(_for_each_tap(gradient, taps), y, x, taps, sliding)
        return overlap_add(shares, axes=spatial_axes(x), **{**sliding, "sizes": x.shape[2:]})

    return Op(
        name=name,
        kind=Kind.COMPOSITE,
        contract=Contract(1, {"taps": SIZES, **SLIDING_FORMS}, _pool_needs),
        infer=infer,
        reference=reference,
        decompose=decompose,
        derivative=derivative,
        promotes=slice(None),
        accepts=Category.REAL,
        widens=True,
    )


def _element_offsets(x: Value) -> Value:
    """Where each element lies in its flattened channel."""
    plane = (1, 1, *x.shape[2:])
    steps = (positions(plane, axis, 0, row_major_strides(plane)[axis]) for axis in spatial_axes(x))
    return reduce(add, steps)


def _tap_offsets(x: Value, taps: Shape, sliding: Sliding) -> Value:
    return padded_windows(_element_offsets(x), spatial_axes(x), taps, _NOWHERE, **sliding)


def _least_offset_of(maxima: Value, patches: Value, offsets: Value) -> Value:
    taps = patches.shape[maxima.rank :]
    is_maximum = equal(patches, _for_each_tap(maxima, taps))
    if is_a(patches.dtype, Category.FLOAT):
        is_maximum |= isnan(patches)
    return over_taps(reduce_min, select(is_maximum, offsets, _NOWHERE), len(taps))


def offsets_of_maxima(x: Value, maxima: Value, taps: Shape, sliding: Sliding) -> Value:
    """Where each result of `max_pool` first occurs in its window, as an offset into the flattened channel."""
    patches = padded_windows(x, spatial_axes(x), taps, 0, **sliding)
    return _least_offset_of(maxima, patches, _tap_offsets(x, taps, sliding))


def _to_first_maximum(gradient: Value, maxima: Value, x: Value, taps: Shape, sliding: Sliding) -> Value:
    """As in PyTorch, and unlike in `reduce_max`, ties do not share the gradient."""
    winners = _for_each_tap(offsets_of_maxima(x, maxima, taps, sliding), taps)
    return select(equal(winners, _tap_offsets(x, taps, sliding)), gradient, 0)


sum_pool = _pool("sum_pool", "add", reduce_sum, lambda gradient, *_: gradient)
max_pool = _pool("max_pool", "maximum", reduce_max, _to_first_maximum)


def average_pool(x: Value, taps: Shape, sliding: Sliding, counted: Margins | None = None) -> Value:
    """The mean of the taps that lie in the image or its `counted` margins. For floats of 32 bits or more."""
    counts = []
    for number, axis in enumerate(spatial_axes(x)):
        stride, dilation = sliding["strides"][number], sliding["dilations"][number]
        size, first = sliding["sizes"][number], -sliding["padding"][number]
        before, after = (0, 0) if counted is None else counted[number]
        low, high = -before, x.shape[axis] + after
        end = first + (size - 1) * stride + reach(taps[number], dilation)
        if is_nonnegative(first - low) and is_nonnegative(high - end):
            counts.append(from_size(taps[number]))
            continue
        table = (*with_entry((1,) * x.rank, axis, size), taps[number])
        places = positions(table, axis, first, stride) + positions(table, x.rank, 0, dilation)
        is_counted = (places >= from_size(low)) & (places < from_size(high))
        counts.append(over_taps(reduce_sum, astype(is_counted, int64), 1))
    return sum_pool(x, taps=taps, **sliding) / reduce(multiply, (astype(count, x.dtype) for count in counts))


# Adaptive pools choose their windows to give a result of these spatial sizes.


def adaptive_average_pool(x: Value, sizes: Shape) -> Value:
    """For floats of 32 bits or more."""
    changes = changes_of_size("an adaptive pool", x, sizes)
    if whole_axes := [axis for axis, size in changes if size == 1]:
        x = mean(x, whole_axes)
    for axis, size in changes:
        x = x if size == 1 else adaptive_mean(x, axis, size)
    return x


def adaptive_max_pool(x: Value, sizes: Shape) -> tuple[Value, Value]:
    """The maxima, and their offsets as from `offsets_of_maxima`."""
    changes = changes_of_size("an adaptive pool", x, sizes)
    offsets = broadcast_to(_element_offsets(x), x.shape)
    for axis, size in changes:
        patches = adaptive_windows(x, axis, size)
        x = over_taps(reduce_max, patches, 1)
        offsets = _least_offset_of(x, patches, adaptive_windows(offsets, axis, size))
    return x, offsets
