"""Normalisations over groups and axes. The standard's function bodies for them cancel where the mean is large."""

from __future__ import annotations

from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.operands import choose
from tensorweld.ir.conditions import equal
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import product
from tensorweld.ops import logic, nn, views
from tensorweld.ops.creation import number
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import mean, reduce_max, reduce_sum
from tensorweld.ops.transcendental import sqrt


@operator("GroupNormalization")
def group_norm(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float, opset: int) -> Value:
    if x.rank < 2 or num_groups < 1:
        raise ShapeError(f"expected a channel axis and a positive number of groups, got {x.type} and {num_groups}")
    channels, wide = x.shape[1], widened(x)
    x.builder.require(equal(channels % num_groups, 0), ShapeError, f"cannot make {num_groups} groups of ", channels)
    grouped = views.reshape(wide, shape=(x.shape[0], num_groups, channels // num_groups, product(x.shape[2:])))
    normal = nn.layer_norm(grouped, number(x.builder, epsilon, wide.dtype), axes=[2, 3])
    # Before opset 21, there is a scale and a bias for each group, and not for each channel.
    count, shape = (channels, (*grouped.shape[1:3], 1)) if opset >= 21 else (num_groups, (num_groups, 1, 1))
    scale, bias = (
        views.reshape(
            views.conform(widened(each), (count,), "expected ", count, " values, got ", each.shape), shape=shape
        )
        for each in (scale, bias)
    )
    return astype(views.reshape(normal * scale + bias, shape=x.shape), x.dtype)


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
