"""Convolution and its transpose, over images of shape (batch, channels, *spatial) with any number of spatial axes.

Both stay whole until decomposition, and everything about them comes down to `conv`: the transpose decomposes
to it, and each derivative is one of the two. Neither has a bias, which is an ordinary sum after it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from tensorweld.ir.dtypes import Array, Category
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import POSITIVE, Contract, Needs
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.scalar import Expr, literal
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size, ceil_div, is_nonnegative, minimum, product
from tensorweld.ir.shapes.types import Index, Shape, TensorType, unravel, with_entry
from tensorweld.ops.contractions import has_tiles
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.ops.images.sliding import (
    SLIDING_FORMS,
    Margins,
    Sliding,
    overlap_add,
    padded_windows,
    reach,
    reference_overlap_add,
    reference_padded_windows,
    require_image,
    sliding_needs,
    spatial_axes,
)
from tensorweld.ops.memory_order import reordered
from tensorweld.ops.reductions import reduce_dot
from tensorweld.ops.views import conform, move_axis, narrow, reshape, transpose
from tensorweld.support.errors import ArgumentError, ShapeError


def kernel_size(name: str, x: Value, weight: Value) -> Shape:
    require_image(name, x)
    if weight.rank != x.rank:
        raise ShapeError(f"{name} needs a weight of the same rank as the image, got {weight.type} for {x.type}")
    return weight.shape[2:]


def _channels(name: str, weight: Shape, groups: int) -> tuple[Size, Size]:
    """How many go in, and how many come out."""
    counts = (weight[1] * groups, weight[0])
    return counts if name == "conv" else (counts[1], counts[0])


def _define(name: str, **rest: Any) -> Op:
    def infer(x: TensorType, weight: TensorType, *, groups: int, **sliding: Any) -> TensorType:
        is_aligned = x.rank == weight.rank > 2 and {len(each) for each in sliding.values()} == {x.rank - 2}
        if not is_aligned or x.shape[1] != _channels(name, weight.shape, groups)[0]:
            raise ShapeError(f"{name} in {groups} groups cannot apply the weight {weight} to {x}")
        shape = (x.shape[0], _channels(name, weight.shape, groups)[1], *sliding["sizes"])
        return TensorType(shared_dtype(name, (x, weight)), shape)

    def needs(x: TensorType, weight: TensorType, *, groups: int, **sliding: Unpack[Sliding]) -> Needs:
        yield equal(weight.shape[0] % groups, 0), "a weight that splits into its groups"
        image, counts = (x.shape[2:], sliding["sizes"])[:: 1 if name == "conv" else -1]
        yield from sliding_needs((x.shape[0], *weight.shape[:2], groups), image, weight.shape[2:], counts, sliding)

    def build(op: Op, x: Value, weight: Value, *, groups: int, **sliding: Unpack[Sliding]) -> Value:
        if groups < 1:
            raise ArgumentError(f"{name} needs at least 1 group, got {groups}")
        message = (f"{name} cannot split the first axis of a weight of shape ", weight.shape, f" into {groups} groups")
        current_builder().require(equal(weight.shape[0] % groups, 0), ShapeError, *message)
        channels = _channels(name, weight.shape, groups)[0]
        need = (f"{name} with groups={groups} and a weight of shape ", weight.shape, " needs ", channels, " channels")
        x = conform(x, with_entry(x.shape, 1, channels), *need, ", got shape ", x.shape)
        return current_builder().emit(op, [x, weight], groups=groups, **sliding)

    return Op(
        name=name,
        kind=Kind.COMPOSITE,
        contract=Contract(2, {"groups": POSITIVE, **SLIDING_FORMS}, needs),
        infer=infer,
        build=build,
        promotes=slice(None),
        accepts=Category.REAL,
        widens=True,
        **rest,
    )


# Convolution


def reference_conv(x: Array, weight: Array, *, groups: int, **sliding: Any) -> Array:
    taps, sizes, batch = weight.shape[2:], sliding["sizes"], len(x)
    patches = np.moveaxis(reference_padded_windows(x, taps, 0, **sliding), range(-len(taps), 0), range(2, x.ndim))
    depth = math.prod(weight.shape[1:])
    filters = weight.reshape(groups, len(weight) // groups, depth)
    return np.reshape(filters @ patches.reshape(batch, groups, depth, math.prod(sizes)), (batch, len(weight), *sizes))


def _infer_patch_product(x: TensorType, filters: TensorType, *, taps: Shape, **sliding: Any) -> TensorType:
    if filters.shape[:2] != (x.shape[1], product(taps) * x.shape[2]) or filters.rank != 3:
        raise ShapeError(f"patch_product cannot apply the filters {filters} to {x} with taps {taps}")
    return TensorType(shared_dtype("patch_product", (x, filters)), (*x.shape[:2], filters.shape[2], *sliding["sizes"]))


def _reference_patch_product(
    x: Array, filters: Array, *, taps: tuple[int, ...], flushes: bool, **sliding: Any
) -> Array:
    (batch, groups, channels, *sizes), count = x.shape, filters.shape[2]
    weight = np.moveaxis(filters.reshape(groups, *taps, channels, count), (-1, -2), (1, 2))
    image, weight = x.reshape(batch, groups * channels, *sizes), weight.reshape(groups * count, channels, *taps)
    return reference_conv(image, weight, groups=groups, **sliding).reshape(batch, groups, count, *sliding["sizes"])


def _lower_patch_product(lowering: Lowering, node: Node, index: Index) -> Expr:
    (x, filters), (batch, group, column, *window), given = node.operands, index, node.attributes

    def pixel(depth: Size) -> Expr:
        *taps, channel = unravel(depth, (*given["taps"], x.shape[2]))
        places, margins = [], []
        for axis, (at, tap, length) in enumerate(zip(window, taps, x.shape[3:])):
            stride, dilation, before = (given[name][axis] for name in ("strides", "dilations", "padding"))
            places.append(place := at * stride + tap * dilation - before)
            end = (given["sizes"][axis] - 1) * stride + reach(given["taps"][axis], dilation) - before
            margins += [place] * (not is_nonnegative(-before)) + [length - 1 - place] * (
                not is_nonnegative(length - end)
            )
        inside = partial(lowering.read, x, (batch, group, channel, *places))
        return lowering.branch(minimum(*margins), partial(literal, 0, x.dtype), inside) if margins else inside()

    return lowering.contract(filters.shape[1], pixel, lambda depth: lowering.read(filters, (group, depth, column)))


# What a convolution runs as: `x` is (batch, groups, channels, *spatial), `filters` are (groups, taps * channels,
# filters), and the result is (batch, groups, filters, *sizes). It is a contraction, so it shares a matmul's tiles.
# With `flushes`, a back end may take subnormal numbers for zero.
patch_product = Op(
    name="patch_product",
    kind=Kind.CONTRACTION,
    contract=None,
    infer=_infer_patch_product,
    reference=_reference_patch_product,
    lower=_lower_patch_product,
    promotes=slice(None),
    accepts=Category.REAL,
)
CHANNEL_AXIS = 2


def _conv_as_reduction(x: Value, weight: Value, groups: int, sliding: Sliding) -> Value:
    batch, sizes, taps = x.shape[0], sliding["sizes"], weight.shape[2:]
    filter_count, depth = weight.shape[0] // groups, weight.shape[1]
    patches = padded_windows(x, spatial_axes(x), taps, 0, **sliding)
    spread = reshape(patches, shape=(batch, groups, 1, depth, *sizes, *taps))
    channels_last = reordered(weight, (*range(1, weight.rank), 0), is_dense=True)
    filters = reshape(
        move_axis(channels_last, -1, 0), shape=(1, groups, filter_count, depth, *(1,) * len(sizes), *taps)
    )
    total = reduce_dot(spread, filters, axes=[3, *range(-len(taps), 0)])
    return reshape(total, shape=(batch, weight.shape[0], *sizes))


def plain_conv(x: Value, weight: Value, *, groups: int, flushes: bool = False, **sliding: Unpack[Sliding]) -> Value:
    """The decomposition of `conv`. `flushes` goes to `patch_product`."""
    # With one filter in each group, as in a depthwise convolution, tiles have nothing to reuse.
    is_depthwise = groups > 1 and current_builder().graph.hints.choose(equal(weight.shape[0], groups))
    if is_depthwise or not has_tiles(x, weight):
        return _conv_as_reduction(x, weight, groups, sliding)
    (count, channels, *taps), batch = weight.shape, x.shape[0]
    channels_last = reordered(weight, (0, *range(2, weight.rank), 1))
    filters = move_axis(reshape(channels_last, shape=(groups, count // groups, product(taps) * channels)), 1, 2)
    grouped = reshape(x, shape=(batch, groups, channels, *x.shape[2:]))
    return reshape(
        patch_product(grouped, filters, taps=tuple(taps), flushes=flushes, **sliding),
        shape=(batch, count, *sliding["sizes"]),
    )


def _weight_gradient(image: Value, features: Value, taps: Shape, groups: int, sliding: Sliding) -> Value:
    """A convolution too: `features` are its filters, the batch is its channels, and stride and dilation swap."""
    batch, channels, *sizes = image.shape
    grouped = reshape(image, shape=(batch, groups, channels // groups, *sizes))
    swapped = transpose(grouped, order=(2, 1, 0, *range(3, grouped.rank)))
    found = conv(
        reshape(swapped, shape=(channels // groups, groups * batch, *sizes)),
        move_axis(features, 0, 1),
        groups=groups,
        strides=sliding["dilations"],
        dilations=sliding["strides"],
        padding=sliding["padding"],
        sizes=taps,
    )
    return move_axis(found, 0, 1)


def _back_to(x: Value, sliding: Sliding) -> Sliding:
    return {**sliding, "sizes": x.shape[2:]}


def _conv_derivative(
    gradient: Value, _: Value, x: Value, weight: Value, *, groups: int, **sliding: Unpack[Sliding]
) -> tuple[Value, Value]:
    along_x = conv_transpose(gradient, weight, groups=groups, **_back_to(x, sliding))
    return along_x, _weight_gradient(x, gradient, weight.shape[2:], groups, sliding)


# The weight has shape (output channels, input channels / groups, *taps), and `x` is zero outside its bounds.
conv: Op = _define("conv", reference=reference_conv, decompose=plain_conv, derivative=_conv_derivative)


# Transposed convolution


def spread_out(
    name: str, x: Value, taps: Sequence[Size], strides: Sequence[int], dilations: Sequence[int], margins: Margins
) -> Sliding:
    """A window for each element of the image. The result is all that they cover, less the margins."""
    sizes = tuple(
        (size - 1) * stride + reach(count, dilation) - before - after
        for size, count, stride, dilation, (before, after) in zip(x.shape[2:], taps, strides, dilations, margins)
    )
    for size in (*x.shape[2:], *sizes):
        message = (f"{name} needs images that are not empty, but would take shape ", x.shape, " to sizes ", sizes)
        current_builder().require(at_least(size, 1), ShapeError, *message)
    padding = tuple(before for before, _ in margins)
    return Sliding(strides=tuple(strides), dilations=tuple(dilations), padding=padding, sizes=sizes)


def _reference_conv_transpose(x: Array, weight: Array, *, groups: int, **sliding: Any) -> Array:
    (batch, channels, *sizes), taps = x.shape, weight.shape[2:]
    filters = weight.reshape(groups, channels // groups, math.prod(weight.shape[1:])).mT
    products = filters @ x.reshape(batch, groups, channels // groups, math.prod(sizes))
    taps_first = products.reshape(batch, groups * weight.shape[1], *taps, *sizes)
    axes = range(2, x.ndim)
    return reference_overlap_add(np.moveaxis(taps_first, axes, range(-len(taps), 0)), axes=axes, **sliding)


def _conv_by_phase(x: Value, weight: Value, groups: int, phases: Shape, sliding: Sliding) -> Value:
    """Applies taps `r`, `r + phases` and so on backwards, for each `r`. Gives (batch, channels, *phases, *sizes)."""
    depth, filter_count = weight.shape[0] // groups, weight.shape[1]
    taps = tuple(1 if count == phase else count // phase for count, phase in zip(weight.shape[2:], phases))
    split = reshape(weight, shape=(groups, depth, filter_count, *(each for pair in zip(taps, phases) for each in pair)))
    tap_axes, phase_axes = range(3, split.rank, 2), range(4, split.rank, 2)
    for axis, count in zip(tap_axes, taps):
        split = narrow(split, axis, count - 1, count, -1) if count != 1 else split
    ordered = transpose(split, order=(0, *phase_axes, 2, 1, *tap_axes))
    filters = reshape(ordered, shape=(groups * filter_count * product(phases), depth, *taps))
    image = reshape(x, shape=with_entry(x.shape, 1, groups * depth))
    result = current_builder().emit(conv, [image, filters], groups=groups, **sliding)
    # The filters come last among the result's channels, so that they are still what lies innermost in memory.
    split = reshape(result, shape=(x.shape[0], groups, *phases, filter_count, *sliding["sizes"]))
    by_filter = move_axis(split, 2 + len(phases), 2)
    return reshape(by_filter, shape=(x.shape[0], groups * filter_count, *phases, *sliding["sizes"]))


def _interleave_phases(x: Value, weight: Value, groups: int, sliding: Sliding) -> Value:
    """The places that are equal modulo the stride meet the same taps, so they are one convolution's result."""
    strides, dilations, padding, sizes = sliding["strides"], sliding["dilations"], sliding["padding"], sliding["sizes"]
    counts = tuple(ceil_div(before % stride + size, stride) for before, stride, size in zip(padding, strides, sizes))
    lead = tuple(
        reach(taps // stride, dilation) - 1 - before // stride
        for taps, stride, dilation, before in zip(weight.shape[2:], strides, dilations, padding)
    )
    dense = Sliding(strides=(1,) * len(strides), dilations=dilations, padding=lead, sizes=counts)
    phases = _conv_by_phase(x, weight, groups, strides, dense)
    woven = transpose(phases, order=(0, 1, *(each for axis in spatial_axes(x) for each in (axis + len(sizes), axis))))
    result = reshape(woven, shape=(*phases.shape[:2], *(count * stride for count, stride in zip(counts, strides))))
    for axis, before, stride, size in zip(spatial_axes(x), padding, strides, sizes):
        result = narrow(result, axis, before % stride, size)
    return result


def has_even_phases(weight: Value, strides: Sequence[int], dilations: Sequence[int]) -> bool:
    steps = zip(weight.shape[2:], strides, dilations)
    return all(stride == 1 or (dilation == 1 and count % stride == 0) for count, stride, dilation in steps)


def transposed_by_conv(x: Value, weight: Value, *, groups: int, **sliding: Unpack[Sliding]) -> Value:
    taps = weight.shape[2:]
    if has_even_phases(weight, sliding["strides"], sliding["dilations"]):
        return _interleave_phases(x, weight, groups, sliding)
    ones, axes = (1,) * len(taps), spatial_axes(x)
    pointwise = Sliding(strides=ones, dilations=ones, padding=(0,) * len(taps), sizes=x.shape[2:])
    products = _conv_by_phase(x, weight, groups, taps, pointwise)
    return overlap_add(transpose(products, order=(0, 1, *range(x.rank, products.rank), *axes)), axes=axes, **sliding)


def _conv_transpose_derivative(
    gradient: Value, _: Value, x: Value, weight: Value, *, groups: int, **sliding: Unpack[Sliding]
) -> tuple[Value, Value]:
    along_x = conv(gradient, weight, groups=groups, **_back_to(x, sliding))
    return along_x, _weight_gradient(gradient, x, weight.shape[2:], groups, sliding)


# The adjoint of `conv` with the same weight, whose shape is here (input channels, output channels / groups, *taps).
conv_transpose: Op = _define(
    "conv_transpose",
    reference=_reference_conv_transpose,
    decompose=transposed_by_conv,
    derivative=_conv_transpose_derivative,
)
