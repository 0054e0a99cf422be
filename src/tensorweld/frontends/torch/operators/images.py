"""Convolutions, pools and sampling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorweld.frontends.torch.gradients import pulled_back
from tensorweld.frontends.torch.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.images import grids
from tensorweld.ops import indexing, nn, views
from tensorweld.ops.creation import full
from tensorweld.ops.elementwise import widened
from tensorweld.ops.images import convolution, pooling
from tensorweld.ops.images.sliding import Margins, Sliding, slide
from tensorweld.ops.reductions import reduce_sum


def _per_axis(x: Value, numbers: Sequence[Size]) -> tuple[int, ...]:
    return tuple(map(current_builder().pin, numbers)) * ((x.rank - 2) // len(numbers))


@operator("convolution")
def convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Value:
    placing = weight.shape[2:], _per_axis(x, stride), _per_axis(x, dilation)
    extras = _per_axis(x, output_padding if transposed else [0])
    margins = [(each, each - extra) for each, extra in zip(_per_axis(x, padding), extras)]
    op, place = (convolution.conv_transpose, convolution.spread_out) if transposed else (convolution.conv, slide)
    result = op(
        widened(x), widened(weight), groups=current_builder().pin(groups), **place(op.name, x, *placing, margins)
    )
    return nn.with_bias(result, bias)


@operator("convolution_backward", ignores="bias_sizes output_mask")
def convolution_gradients(
    grad_output: Value,
    x: Value,
    weight: Value,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> tuple[Value, ...]:
    def forward(x: Value, weight: Value) -> Value:
        return convolve(x, weight, None, stride, padding, dilation, transposed, output_padding, groups)

    along_bias = views.flatten(reduce_sum(widened(grad_output), axes=[0, *range(2, x.rank)]))
    along_x = pulled_back(partial(forward, weight=weight), x, grad_output)
    return along_x, pulled_back(partial(forward, x), weight, grad_output), along_bias


# Pools. An image may come without its batch axis.


def _batched(x: Value, spatial_rank: int) -> Value:
    return views.expand_dims(x, [0]) if x.rank == spatial_rank + 1 else x


def _like(x: Value, result: Value) -> Value:
    return views.squeeze(result, range(result.rank - x.rank))


def _place(
    image: Value,
    taps: Sequence[Size],
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    ceil_mode: bool,
) -> tuple[Shape, Sliding, Margins]:
    taps, strides, before, dilations = (_per_axis(image, each) for each in (taps, stride or taps, padding, dilation))
    margins = list(zip(before, before))
    return taps, slide("a pool", image, taps, strides, dilations, margins, ceil_mode=ceil_mode), margins


def _define_pools(rank: int) -> None:
    @operator(f"max_pool{rank}d_with_indices")
    def max_pool(
        x: Value, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
    ) -> tuple[Value, Value]:
        image = _batched(x, rank)
        taps, sliding, _ = _place(image, kernel_size, stride, padding, dilation, ceil_mode)
        maxima = pooling.max_pool(image, taps=taps, **sliding)
        return _like(x, maxima), _like(x, pooling.offsets_of_maxima(image, maxima, taps, sliding))

    @operator(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Value, output_size: Shape) -> list[Value]:
        return [_like(x, each) for each in pooling.adaptive_max_pool(_batched(x, rank), tuple(output_size))]

    @operator(
        f"max_pool{rank}d_with_indices_backward",
        f"adaptive_max_pool{rank}d_backward",
        ignores="kernel_size stride padding dilation ceil_mode",
    )
    def max_pool_gradient(grad_output: Value, x: Value, indices: Value) -> Value:
        gradient, offsets = (
            views.reshape(each, shape=(*each.shape[:-rank], product(each.shape[-rank:])))
            for each in (widened(grad_output), indices)
        )
        zeros = full((*x.shape[:-rank], product(x.shape[-rank:])), 0, gradient.dtype)
        places = indexing.element_coordinates(zeros, offsets, -1)
        return views.reshape(indexing.scatter(zeros, gradient, *places, mode="add"), shape=x.shape)

    @operator(f"avg_pool{rank}d", f"avg_pool{rank}d_backward")
    def average_pool(
        x: Value,
        kernel_size: Shape,
        stride: Shape,
        padding: Shape,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
        grad_output: Value | None = None,
    ) -> Value:
        def forward(x: Value) -> Value:
            image = _batched(x, rank)
            taps, sliding, margins = _place(image, kernel_size, stride, padding, [1], ceil_mode)
            if divisor_override:
                return _like(x, pooling.sum_pool(image, taps=taps, **sliding) / divisor_override)
            return _like(x, pooling.average_pool(image, taps, sliding, margins if count_include_pad else None))

        return forward(widened(x)) if grad_output is None else pulled_back(forward, x, grad_output)

    @operator(f"_adaptive_avg_pool{rank}d")
    def adaptive_average_pool(x: Value, output_size: Shape) -> Value:
        return _like(x, pooling.adaptive_average_pool(_batched(widened(x), rank), tuple(output_size)))

    @operator(f"_adaptive_avg_pool{rank}d_backward")
    def adaptive_average_gradient(grad_output: Value, x: Value) -> Value:
        return pulled_back(lambda x: adaptive_average_pool(x, grad_output.shape[-rank:]), x, grad_output)

    @operator(f"grid_sampler_{rank}d")
    def sample(x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Value:
        mode, outside = (
            ("linear", "nearest", "cubic")[interpolation_mode],
            ("zeros", "border", "reflection")[padding_mode],
        )
        return grids.grid_sample(x, grid, mode, outside, align_corners)

    @operator(f"grid_sampler_{rank}d_backward", ignores="output_mask")
    def sample_gradients(
        grad_output: Value, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
    ) -> tuple[Value, Value]:
        modes = interpolation_mode, padding_mode, align_corners
        along_x = pulled_back(lambda x: sample(x, grid, *modes), x, grad_output)
        return along_x, pulled_back(lambda grid: sample(x, grid, *modes), grid, grad_output)


_define_pools(2)
_define_pools(3)
