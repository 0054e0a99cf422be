"""Normalisations that go by an image's channels. The statistics that Paddle saves for training are left out."""

from __future__ import annotations

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.images.layout import channels_first, in_format
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.networks import norms
from tensorweld.ops import nn
from tensorweld.ops.creation import number
from tensorweld.ops.elementwise import astype, widened


@operator("batch_norm", "sync_batch_norm", ignores="momentum", overwrites=None)
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    data_format: str = "NCHW",
) -> Value:
    """Where it takes the batch's own statistics, the running ones are not updated."""
    image = widened(channels_first(x, data_format))
    if not (use_global_stats or (is_test and not trainable_statistics)):
        mean, variance = nn.batch_statistics(image)
    result = nn.batch_norm(image, mean, variance, scale, bias, number(epsilon, image.dtype))
    return in_format(astype(result, x.dtype), data_format)


@operator("instance_norm")
def instance_norm(x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5) -> Value:
    return astype(norms.instance_norm(widened(x), epsilon, scale, bias), x.dtype)


@operator("group_norm")
def group_norm(
    x: Value, scale: Value | None, bias: Value | None, *, groups: int, epsilon: float = 1e-5, data_format: str = "NCHW"
) -> Value:
    result = norms.group_norm(widened(channels_first(x, data_format)), groups, epsilon, scale, bias)
    return in_format(astype(result, x.dtype), data_format)


@operator("lrn")
def local_response_norm(x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: str = "NCHW") -> Value:
    """`alpha` is not divided by the number of channels."""
    result = norms.local_response_norm(widened(channels_first(x, data_format)), n, alpha, k, beta)
    return in_format(astype(result, x.dtype), data_format)


@operator("affine_channel")
def affine_channel(x: Value, scale: Value, bias: Value, *, data_layout: str = "NCHW") -> Value:
    """This op alone takes an unspecified layout for channels last."""
    layout = "NHWC" if data_layout == "AnyLayout" else data_layout
    return in_format(norms.scaled_per_channel(channels_first(x, layout), scale, bias), layout)


for _name in ("batch_norm", "sync_batch_norm"):
    old(_name, data_format="data_layout", ignores="MomentumTensor")
old("group_norm", data_format="data_layout")
