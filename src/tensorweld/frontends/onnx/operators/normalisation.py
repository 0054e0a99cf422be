"""Normalisations. The standard's function bodies for them cancel where the mean is large."""

from __future__ import annotations

from tensorweld.frontends.common.axes import trailing_axes
from tensorweld.frontends.common.operands import as_float, choose
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise.scaling import affine
from tensorweld.library.networks import norms
from tensorweld.library.repeating import repeat_evenly
from tensorweld.library.statistics import norm_along
from tensorweld.ops import logic, nn, views
from tensorweld.ops.creation import number
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import mean, reduce_max
from tensorweld.ops.transcendental import sqrt


@operator("LayerNormalization")
def layer_norm(x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float) -> list[Value]:
    wide, axes = widened(x), trailing_axes(x, axis)
    normal = astype(nn.layer_norm(wide, number(epsilon, wide.dtype), axes=axes), x.dtype)
    return [affine(normal, scale, bias), *(astype(each, float32) for each in norms.moments(wide, axes, epsilon))]


@operator("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int, epsilon: float) -> Value:
    wide = widened(x)
    normal = nn.rms_norm(wide, number(epsilon, wide.dtype), axes=trailing_axes(x, axis))
    return affine(astype(normal, scale.dtype), scale, None)


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return astype(norms.instance_norm(as_float(x), epsilon, as_float(scale), as_float(bias)), x.dtype)


@operator("GroupNormalization")
def group_norm(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float, opset: int) -> Value:
    if opset < 21 and x.rank > 1 and num_groups > 0:  # There is a scale and a bias for each group, not each channel.
        message = (f"expected {num_groups} scales and biases, got shapes ", scale.shape, " and ", bias.shape)
        scale, bias = (
            repeat_evenly(views.conform(each, (num_groups,), *message), x.shape[1] // num_groups, 0)
            for each in (scale, bias)
        )
    return astype(norms.group_norm(widened(x), num_groups, epsilon, scale, bias), x.dtype)


@operator("MeanVarianceNormalization")
def standardise(x: Value, *, axes: tuple[int, ...], epsilon: float = 1e-9) -> Value:
    wide, reduced = widened(x), views.normalize_axes(axes or range(x.rank), x.rank)
    centred = wide - mean(wide, reduced)
    return astype(centred / (sqrt(mean(centred * centred, reduced)) + epsilon), x.dtype)


@operator("LpNormalization")
def unit_norm(x: Value, *, axis: int, p: int) -> Value:
    """Dividing by the largest element first keeps the sum from overflowing. A row of zeros stays so."""
    wide = widened(x)
    peak = reduce_max(abs(wide), axes=[axis])
    scaled = wide / select((peak > 0) & logic.isfinite(peak), peak, 1)
    norm = norm_along(scaled, [axis], choose("p", p, {1: 1, 2: 2}))
    return astype(scaled / select(logic.equal(norm, 0), 1, norm), x.dtype)


@operator("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    return astype(norms.local_response_norm(widened(x), size, alpha / max(size, 1), bias, beta), x.dtype)


@operator("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    running_mean: Value,
    running_variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> list[Value]:
    wide = widened(x)
    statistics = nn.batch_statistics(wide) if training_mode else (running_mean, running_variance)
    result = nn.batch_norm(wide, *statistics, scale, bias, number(epsilon, wide.dtype))
    updated = [
        astype(astype(old, wide.dtype) * momentum + new * (1 - momentum), old.dtype)
        for old, new in zip((running_mean, running_variance), statistics if training_mode else ())
    ]
    return [astype(result, x.dtype), *updated]
