"""Normalisations over groups and axes. The standard's function bodies for them cancel where the mean is large."""

from __future__ import annotations

from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.operands import choose
from tensorweld.ir.graph import Value
from tensorweld.ops import channel_norms, logic, views
from tensorweld.ops.arranging import repeat_evenly
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import mean, reduce_max, reduce_sum
from tensorweld.ops.transcendental import sqrt


@operator("GroupNormalization")
def group_norm(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float, opset: int) -> Value:
    if opset < 21 and x.rank > 1 and num_groups > 0:  # There is a scale and a bias for each group, not each channel.
        message = (f"expected {num_groups} scales and biases, got shapes ", scale.shape, " and ", bias.shape)
        scale, bias = (
            repeat_evenly(views.conform(each, (num_groups,), *message), x.shape[1] // num_groups, 0)
            for each in (scale, bias)
        )
    return astype(channel_norms.group_norm(widened(x), num_groups, epsilon, scale, bias), x.dtype)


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
    if choose("p", p, {1: False, 2: True}):
        norm = sqrt(reduce_sum(scaled * scaled, axes=[axis]))
    else:
        norm = reduce_sum(abs(scaled), axes=[axis])
    return astype(scaled / select(logic.equal(norm, 0), 1, norm), x.dtype)
