"""The losses that are ops. Paddle spells the others with arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.reductions import reduced
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.types import with_entry
from tensorweld.library.activations import softplus
from tensorweld.ops import indexing, logic, nn, views
from tensorweld.ops.arithmetic import maximum, trunc
from tensorweld.ops.creation import full_like
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import count_along, mean, reduce_sum
from tensorweld.ops.transcendental import exp, log, log1p
from tensorweld.support.errors import ShapeError

# What Paddle takes for the logarithm of 0, so that a weight of 0 cancels it.
_LOG_OF_ZERO, _BINARY_LOG_OF_ZERO = -1e20, -100


def _total(x: Value) -> Value:
    return reduced(reduce_sum, x)


def _picked(scores: Value, label: Value, axis: int, ignore_index: int) -> Value:
    """The score of each label's class, and 0 for an ignored label. The axis stays, with size 1."""
    shape = with_entry(scores.shape, axis, 1)
    label = views.expand_dims(label, [axis]) if label.rank == scores.rank - 1 else label
    label = views.conform(astype(label, int64), shape, "expected labels of shape ", shape, ", got ", label.shape)
    is_ignored = logic.equal(label, ignore_index)
    classes = indexing.check_index(select(is_ignored, 0, label), extent=scores.shape[axis], wraps=False)
    return select(is_ignored, 0, indexing.gather(scores, *indexing.along_axis(scores, classes, axis)))


@operator("cross_entropy_with_softmax", ignores="numeric_stable_mode")
def cross_entropy(
    input: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Value, Value]:
    """Gives the probabilities, and the loss."""
    axis, wide = views.normalize_axis(axis, input.rank), widened(input)
    logs = nn.log_softmax(wide, axes=[axis]) if use_softmax else log(wide)
    logs = select(logic.equal(logs, -np.inf), _LOG_OF_ZERO, logs)
    if soft_label:
        likelihood = reduce_sum(logs * views.broadcast_to(astype(label, wide.dtype), logs.shape), axes=[axis])
    else:
        likelihood = _picked(logs, label, axis, ignore_index)
    return nn.softmax(input, axes=[axis]) if use_softmax else input, astype(-likelihood, input.dtype)


@operator("cross_entropy")
def cross_entropy_of_probabilities(
    x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> Value:
    """The loss has the rank of the labels."""
    _, loss = cross_entropy(x, label, soft_label=soft_label, use_softmax=False, ignore_index=ignore_index)
    return loss if label.rank == x.rank else views.squeeze(loss, [-1])


@operator("nll_loss")
def negative_log_likelihood(
    input: Value, label: Value, weight: Value | None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Value:
    if input.rank < 2:
        raise ShapeError(f"expected scores by sample and class, got {input.type}")
    scores = widened(input)
    by_class = (
        full_like(scores, 1) if weight is None else views.broadcast_to(nn.per_channel(weight, scores), scores.shape)
    )
    weights, picked = (views.squeeze(_picked(each, label, 1, ignore_index), [1]) for each in (by_class, scores))
    losses, whole_weight = -picked * weights, _total(weights)
    average = _total(losses) / select(logic.equal(whole_weight, 0), 1, whole_weight)
    return astype(choose("reduction", reduction, {"none": losses, "sum": _total(losses), "mean": average}), input.dtype)


@operator("bce_loss")
def binary_cross_entropy(input: Value, label: Value) -> Value:
    of_true, of_false = (maximum(each, _BINARY_LOG_OF_ZERO) for each in (log(widened(input)), log1p(-widened(input))))
    return astype((widened(label) - 1) * of_false - widened(label) * of_true, input.dtype)


@operator("log_loss")
def log_loss(input: Value, label: Value, *, epsilon: float) -> Value:
    share, truth = widened(input), widened(label)
    return astype((truth - 1) * log(1 - share + epsilon) - truth * log(share + epsilon), input.dtype)


@operator("sigmoid_cross_entropy_with_logits")
def logistic_loss(
    x: Value, label: Value, pos_weight: Value | None, *, normalize: bool = False, ignore_index: int = -100
) -> Value:
    """`pos_weight` is already 1 where the label is 0."""
    logit, truth = widened(x), widened(label)
    if pos_weight is None:
        losses = softplus(logit) - logit * truth
    else:
        losses = (1 - truth) * logit + softplus(-logit) * widened(pos_weight)
    counts = logic.not_equal(trunc(truth), ignore_index)
    losses = select(counts, losses, 0)
    return astype(losses / maximum(_total(astype(counts, losses.dtype)), 1) if normalize else losses, x.dtype)


_DIVERGENCES: dict[str, Callable[[Value], Value]] = {
    "none": lambda terms: terms,
    "sum": _total,
    "mean": lambda terms: reduced(mean, terms),
    "batchmean": lambda terms: _total(terms) / astype(count_along(terms, range(terms.rank)[:1]), terms.dtype),
}


@operator("kldiv_loss")
def divergence(x: Value, label: Value, *, reduction: str = "mean", log_target: bool = False) -> Value:
    logs, target = widened(x), widened(label)
    terms = exp(target) * (target - logs) if log_target else select(target <= 0, 0, target * (log(target) - logs))
    return astype(choose("reduction", reduction, _DIVERGENCES)(terms), x.dtype)


@operator("huber_loss")
def huber_loss(input: Value, label: Value, *, delta: float) -> Value:
    gap = abs(widened(label) - widened(input))
    return astype(select(gap <= delta, gap * gap * 0.5, (gap - delta / 2) * delta), input.dtype)


old("softmax_with_cross_entropy", "cross_entropy_with_softmax", input="Logits", results="Softmax Loss")
old("cross_entropy2", "cross_entropy")
old("nll_loss", input="X")
old("bce_loss", input="X")
old("log_loss", input="Predicted", label="Labels", results="Loss")
old("kldiv_loss", label="Target", results="Loss")
old("huber_loss", input="X", label="Y")
