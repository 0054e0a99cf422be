"""Losses, one for each element or sample. For floats of 32 bits or more."""

from __future__ import annotations

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.types import with_entry
from tensorweld.library.networks.activations import softplus
from tensorweld.ops import indexing, logic, nn, views
from tensorweld.ops.creation import full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.transcendental import exp, log
from tensorweld.support.errors import ShapeError


def score_of_label(scores: Value, label: Value, axis: int, ignore_index: int) -> Value:
    """The score of each label's class, and 0 for an ignored label. The axis stays, with size 1."""
    shape = with_entry(scores.shape, axis, 1)
    label = views.expand_dims(label, [axis]) if label.rank == scores.rank - 1 else label
    label = views.conform(astype(label, int64), shape, "expected labels of shape ", shape, ", got ", label.shape)
    is_ignored = logic.equal(label, ignore_index)
    classes = indexing.check_index(select(is_ignored, 0, label), extent=scores.shape[axis], wraps=False)
    return select(is_ignored, 0, indexing.gather(scores, *indexing.along_axis(scores, classes, axis)))


def cross_entropy(logs: Value, shares: Value, axis: int) -> Value:
    """Between log-probabilities and a distribution over the classes. The axis stays, with size 1."""
    return -reduce_sum(logs * views.broadcast_to(astype(shares, logs.dtype), logs.shape), axes=[axis])


def negative_log_likelihood(logs: Value, label: Value, weight: Value | None, ignore_index: int) -> tuple[Value, Value]:
    """Each sample's weighted loss, and its weight. The second axis has the classes, each with its weight."""
    if logs.rank < 2:
        raise ShapeError(f"expected scores by sample and class, got {logs.type}")
    by_class = full_like(logs, 1) if weight is None else views.broadcast_to(nn.per_channel(weight, logs), logs.shape)
    weights, picked = (views.squeeze(score_of_label(each, label, 1, ignore_index), [1]) for each in (by_class, logs))
    return -picked * weights, weights


def binary_cross_entropy(log_of_true: Value, log_of_false: Value, truth: Value) -> Value:
    """Systems differ in how they keep the two logarithms finite."""
    return (truth - 1) * log_of_false - truth * log_of_true


def logistic(logit: Value, truth: Value, weight: Value | None = None) -> Value:
    """The binary cross entropy of `sigmoid(logit)`. `weight` scales the term `softplus(-logit)`."""
    if weight is None:
        return softplus(logit) - logit * truth
    return (1 - truth) * logit + softplus(-logit) * weight


def kullback_leibler(logs: Value, target: Value, *, is_log_target: bool) -> Value:
    if is_log_target:
        return exp(target) * (target - logs)
    return select(target <= 0, 0, target * (log(target) - logs))


def huber(error: Value, delta: float) -> Value:
    gap = abs(error)
    return select(gap <= delta, gap * gap * 0.5, (gap - delta / 2) * delta)
