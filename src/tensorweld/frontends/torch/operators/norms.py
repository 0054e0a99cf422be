"""Softmax and the norms. The statistics that they also return are computed only if something reads them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.frontends.torch.table import Number, as_value, axes_of, operator
from tensorweld.ir.dtypes import DType, uint8
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.library.elementwise.scaling import affine
from tensorweld.library.networks import norms
from tensorweld.ops import logic, nn, views
from tensorweld.ops.creation import full
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import count_along, reduce_max
from tensorweld.ops.transcendental import rsqrt


@operator("_softmax", ignores="half_to_float")
def softmax(x: Value, dim: int, dtype: DType) -> Value:
    return nn.softmax(astype(x, dtype), axes=axes_of(x, dim))


@operator("_log_softmax", ignores="half_to_float")
def log_softmax(x: Value, dim: int, dtype: DType) -> Value:
    return nn.log_softmax(astype(x, dtype), axes=axes_of(x, dim))


@operator("_safe_softmax")
def masked_softmax(x: Value, dim: int, dtype: DType) -> Value:
    """A row that is masked whole gives zeros."""
    return select(logic.equal(reduce_max(x, axes=axes_of(x, dim)), -np.inf), 0, softmax(x, dim, dtype))


@operator("native_layer_norm")
def layer_norm(
    x: Value, normalized_shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: Number
) -> tuple[Value, ...]:
    x, axes = widened(x), range(x.rank - len(normalized_shape), x.rank)
    epsilon = as_value(eps, x.dtype)
    return affine(nn.layer_norm(x, epsilon, axes=axes), weight, bias), *norms.moments(x, axes, epsilon)


@operator("native_group_norm", ignores="N C HxW")
def group_norm(x: Value, weight: Value | None, bias: Value | None, group: int, eps: float) -> tuple[Value, ...]:
    grouped = views.reshape(widened(x), shape=(x.shape[0], group, x.shape[1] // group * product(x.shape[2:])))
    moments = norms.moments(grouped, [2], as_value(eps, grouped.dtype))
    return norms.group_norm(x, group, eps, weight, bias), *(views.squeeze(each, [2]) for each in moments)


@operator("_native_batch_norm_legit_no_training", ignores="momentum")
def batch_norm(
    x: Value, weight: Value | None, bias: Value | None, running_mean: Value, running_var: Value, eps: Number
) -> tuple[Value, ...]:
    x = widened(x)
    epsilon = as_value(eps, x.dtype)
    result = nn.batch_norm(x, running_mean, running_var, weight, bias, epsilon)
    return result, running_mean, rsqrt(astype(running_var, x.dtype) + epsilon)


@operator("_native_batch_norm_legit.no_stats", "_native_batch_norm_legit_functional")
def training_batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    momentum: Number,
    eps: Number,
    running_mean: Value | None = None,
    running_var: Value | None = None,
) -> Sequence[Value]:
    """The new running statistics come last. The variance in them is the unbiased one."""
    x, running = widened(x), [each for each in (running_mean, running_var) if each is not None]
    if not training:
        return [*batch_norm(x, weight, bias, running[0], running[1], eps), *running]
    centre, variance = nn.batch_statistics(x)
    count = astype(count_along(x, [0, *range(2, x.rank)]), x.dtype)
    share = as_value(momentum, x.dtype)
    updated = (
        astype(old, x.dtype) * (1 - share) + new * share
        for old, new in zip(running, (centre, variance * count / (count - 1)))
    )
    return [*batch_norm(x, weight, bias, centre, variance, eps), *updated]


@operator("_batch_norm_with_update_functional")
def updating_batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_var: Value,
    momentum: Number,
    eps: Number,
) -> Sequence[Value]:
    """Its fourth result is cuDNN's scratch memory."""
    *results, mean, variance = training_batch_norm(x, weight, bias, True, momentum, eps, running_mean, running_var)
    return *results, full([0], 0, uint8), mean, variance
