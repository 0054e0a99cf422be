"""Normalisations along any axes, and by an image's channels. For floats of 32 bits or more."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.library.elementwise.scaling import affine
from tensorweld.library.guards import divided_evenly
from tensorweld.ops import nn
from tensorweld.ops.creation import number
from tensorweld.ops.images.sliding import Sliding, padded_windows, spatial_axes
from tensorweld.ops.nn import per_channel, with_bias
from tensorweld.ops.reductions import mean, reduce_sum
from tensorweld.ops.transcendental import power
from tensorweld.ops.views import narrow, reshape
from tensorweld.support.errors import ArgumentError, ShapeError


def layer_norm(x: Value, axes: Sequence[int], epsilon: float, scale: Value | None, bias: Value | None) -> Value:
    return affine(nn.layer_norm(x, number(epsilon, x.dtype), axes=axes), scale, bias)


def moments(x: Value, axes: Sequence[int], epsilon: Value | float) -> tuple[Value, Value]:
    """The mean, and the inverse of the deviation."""
    centre = mean(x, axes)
    return centre, nn.inverse_rms(x - centre, epsilon, axes)


# By channel


def require_channels(x: Value) -> None:
    if x.rank < 2:
        raise ShapeError(f"expected a batch axis and a channel axis, got {x.type}")


def scaled_per_channel(x: Value, scale: Value | None, bias: Value | None) -> Value:
    return with_bias(x if scale is None else x * per_channel(scale, x), bias)


def instance_norm(x: Value, epsilon: float, scale: Value | None, bias: Value | None) -> Value:
    require_channels(x)
    return scaled_per_channel(nn.layer_norm(x, number(epsilon, x.dtype), axes=spatial_axes(x)), scale, bias)


def group_norm(x: Value, groups: int, epsilon: float, scale: Value | None, bias: Value | None) -> Value:
    """There is a scale and a bias for each channel."""
    if x.rank < 2 or groups < 1:
        raise ShapeError(f"expected a channel axis and a positive number of groups, got {x.type} and {groups}")
    channels = x.shape[1]
    members = divided_evenly(channels, groups, f"cannot make {groups} groups of ", channels)
    grouped = reshape(x, shape=(x.shape[0], groups, members, product(x.shape[2:])))
    normal = nn.layer_norm(grouped, number(epsilon, x.dtype), axes=[2, 3])
    # Scaling before the groups are merged again keeps it in the kernel that normalises them.
    scale, bias = (
        None if each is None else reshape(per_channel(each, x), shape=(*grouped.shape[1:3], 1))
        for each in (scale, bias)
    )
    normal = normal if scale is None else normal * scale
    return reshape(normal if bias is None else normal + bias, shape=x.shape)


def local_response_norm(x: Value, size: int, weight: float, bias: float, exponent: float) -> Value:
    """`x / (weight * energy + bias) ** exponent`, where the energy sums the squares of `size` channels."""
    require_channels(x)
    if size < 1:
        raise ArgumentError(f"expected a size of at least 1, got {size}")
    # The extra window keeps the rule that there is one, even without channels.
    along_channels = Sliding(strides=(1,), dilations=(1,), padding=((size - 1) // 2,), sizes=(x.shape[1] + 1,))
    neighbours = narrow(padded_windows(x * x, [1], (size,), 0, **along_channels), 1, 0, x.shape[1])
    energy = reshape(reduce_sum(neighbours, axes=[-1]), shape=x.shape)
    return x / power(energy * weight + bias, exponent)
